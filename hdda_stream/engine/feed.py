"""Reads the sources one after another, on a thread, ahead of the engine."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import groupby
from os import PathLike, fspath
from queue import Empty, Full, Queue
from typing import Any, NamedTuple, Self

from hdda_stream.engine.connectors import (
    Batch,
    Context,
    Position,
    Source,
    factory,
    open_source,
    scheme_of,
)

_POLL_SECONDS = 0.1
_READ_AHEAD = 2  # batches
_MEMORY = "memory"


class Arrival(NamedTuple):
    batch: Batch
    scheme: str
    live: bool


class Feed:
    """Iterating gives each batch, and None whenever a tenth of a second passes without one."""

    def __init__(
        self, sources: Sequence[Any], context: Context, positions: dict[str, Position]
    ) -> None:
        self._sources, self._context, self._positions = sources, context, dict(positions)
        self._queue: Queue[Arrival | BaseException | None] = Queue(_READ_AHEAD)
        self._committed: dict[str, Position] = {}
        self._closing, self._taken = threading.Event(), threading.Event()
        # A daemon, since a read of standard input cannot be interrupted.
        self._thread = threading.Thread(target=self._work, name="reader", daemon=True)

    def __enter__(self) -> Self:
        # Two threads that import one package can deadlock, so connectors load before there are two.
        for scheme in dict.fromkeys(map(_scheme, self._sources)):
            factory("sources", scheme)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(timeout=3)

    def __iter__(self) -> Iterator[Arrival | None]:
        while True:
            try:
                item = self._queue.get(timeout=_POLL_SECONDS)
            except Empty:
                yield None
                continue
            self._taken.set()
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            yield item

    def committed(self, positions: dict[str, Position]) -> None:
        """Pass the committed positions on to the sources, on their own thread."""
        self._committed = dict(positions)

    def _work(self) -> None:
        try:
            with ExitStack() as finished:
                for scheme, source in self._opened():
                    finished.enter_context(closing(source))
                    # A source stays open until the end, to hear of the last commit.
                    finished.callback(self._tell, scheme, source)
                    while not self._closing.is_set() and (batch := source.read()) is not None:
                        self._positions[scheme] = batch.position
                        self._put(Arrival(batch, scheme, source.live))
                        self._tell(scheme, source)
                        if source.live and not batch.is_behind:
                            self._wait_until_taken()
                self._put(None)
                self._closing.wait()
        except BaseException as error:
            self._put(error)

    def _opened(self) -> Iterator[tuple[str, Source]]:
        for scheme, group in groupby(self._sources, _scheme):
            if self._closing.is_set():
                return
            if scheme == _MEMORY:
                make = partial(factory("sources", _MEMORY), context=self._context)
                yield from ((scheme, make(data)) for data in group)
            else:
                position = self._positions.get(scheme, {})
                yield scheme, open_source([*map(fspath, group)], self._context, position)

    def _tell(self, scheme: str, source: Source) -> None:
        if (position := self._committed.pop(scheme, None)) is not None:
            source.committed(position)

    def _wait_until_taken(self) -> None:
        """Wait for the queue to empty. What arrives meanwhile then joins one batch."""
        while not self._queue.empty() and not self._closing.is_set():
            self._taken.wait(_POLL_SECONDS)
            self._taken.clear()

    def _put(self, item: Arrival | BaseException | None) -> None:
        while not self._closing.is_set():
            with suppress(Full):
                return self._queue.put(item, timeout=_POLL_SECONDS)
        return None


def is_url(source: Any) -> bool:
    return isinstance(source, str | PathLike)


def _scheme(source: Any) -> str:
    return scheme_of(fspath(source)) if is_url(source) else _MEMORY
