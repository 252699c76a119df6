"""One run: it owns the order of read, process, commit and publish."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from hdda_stream.engine.connectors import Batch, Context, Position
from hdda_stream.engine.feed import Arrival, Feed
from hdda_stream.engine.loop import Engine
from hdda_stream.engine.outlets import Outlets
from hdda_stream.engine.records import reject_records
from hdda_stream.engine.reject_watch import RejectWatch
from hdda_stream.engine.state.requests import serve_requests
from hdda_stream.engine.state.store import State
from hdda_stream.engine.stopping import Interrupted, Stop

log = logging.getLogger("hdda_stream")

# With a backlog, a commit comes after this long, or after enough work to dwarf its cost.
_FILE_SECONDS, _LIVE_SECONDS, _LONGEST_SECONDS = 0.5, 0.1, 30.0
_WORK_PER_COMMIT = 10
_BYTES_PER_SECOND = 200e6
_ADVICE_SECONDS = 600


class Pulse(NamedTuple):
    """What a run tells those who watch it, after each batch and while it waits for one."""

    engine: Engine
    batch: Batch | None
    commit_seconds: float


Watcher = Callable[[Pulse], None]


class Job:
    """Takes sources through an engine. Nothing is published before it is committed."""

    def __init__(
        self, engine: Engine, state: State | None, context: Context, stop: Stop, allow_bad: bool
    ) -> None:
        self._engine, self._state, self._context, self._stop = engine, state, context, stop
        self._reject_watch = None if allow_bad else RejectWatch()
        self._positions: dict[str, Position] = state.database.get("sources", {}) if state else {}
        self._outlets = Outlets(state.database if state else None, context, stop)
        self._live = self._behind = self._unsaved = False
        self._committed_at, self._commit_seconds = time.monotonic(), 0.0
        self._advise_at = time.monotonic() + _ADVICE_SECONDS

    def go(self, sources: Sequence[Any], watchers: Sequence[Watcher]) -> None:
        with ExitStack() as stack:
            stack.callback(self._outlets.abort)
            feed = stack.enter_context(Feed(sources, self._context, self._positions))
            for arrival in feed:
                if arrival:
                    self._outlets.open(self._engine.settings)
                    self._take(arrival)
                self._between_batches(feed)
                for watch in watchers:
                    watch(Pulse(self._engine, arrival and arrival.batch, self._commit_seconds))
                if self._stop:
                    self._end_early(feed)
                    return
            self._outlets.open(self._engine.settings)
            self._engine.standing.order.finish()
            if self._reject_watch:
                self._reject_watch.finish()
            self._end(feed)

    def _take(self, arrival: Arrival) -> None:
        batch, standing = arrival.batch, self._engine.standing
        if self._reject_watch:
            self._reject_watch.see(batch)
        quiet = not self._outlets.wants_decisions
        if decisions := self._engine.process(batch.events, batch.file, quiet):
            self._outlets.add_decisions(decisions)
        if batch.rejects:
            self._outlets.add_rejects(reject_records(batch.rejects))
        standing.rejected += len(batch.rejects)
        standing.source_counts = dict(Counter(standing.source_counts) + Counter(batch.counts))
        moved = batch.position != self._positions.get(arrival.scheme)
        self._unsaved |= moved or bool(len(batch.events) or batch.rejects or batch.counts)
        self._positions[arrival.scheme] = batch.position
        self._live = arrival.live
        self._behind = batch.is_behind
        if self._live and time.monotonic() > self._advise_at:  # such a run has no end to wait for
            self._advise_at = time.monotonic() + _ADVICE_SECONDS
            self._engine.advise()

    def _between_batches(self, feed: Feed) -> None:
        self._outlets.poll()
        if not self._state or self._engine.standing.order.in_doubt:
            return
        for change in serve_requests(self._state, commit=lambda: self._commit(feed)):
            log.info(change)
        due = time.monotonic() - self._committed_at > self._commit_interval(self._state)
        acknowledged = self._outlets.is_open and self._state.database.connection.in_transaction
        awaited = self._unsaved and self._live and not self._behind
        if awaited or (due and (self._unsaved or acknowledged)):
            self._commit(feed, hurried=self._live)

    def _commit_interval(self, state: State) -> float:
        cost = max(self._commit_seconds, state.journal.unwritten_bytes / _BYTES_PER_SECOND)
        least = _LIVE_SECONDS if self._live else _FILE_SECONDS
        return min(max(least, _WORK_PER_COMMIT * cost), _LONGEST_SECONDS)

    def _commit(self, feed: Feed, hurried: bool = False) -> None:
        if not self._state:
            return
        began = time.monotonic()
        self._engine.standing.order.note_commit()
        self._state.database.put("sources", self._positions)
        self._state.commit(hurried)
        self._committed_at, self._unsaved = time.monotonic(), False
        self._commit_seconds = self._committed_at - began
        feed.committed(self._positions)
        self._outlets.publish()

    def _end(self, feed: Feed) -> None:
        self._commit(feed)
        self._outlets.close()
        if self._state:
            self._state.database.connection.commit()

    def _end_early(self, feed: Feed) -> None:
        number = self._stop.signal_number
        if not self._state:
            raise Interrupted(number, "Stopped. With --state, a run can be resumed.")
        if self._live:
            self._end(feed)
            return
        # A finite output stays unfinished, so that it does not look whole.
        if not self._engine.standing.order.in_doubt:
            self._commit(feed)
        raise Interrupted(number, "Stopped. Run the same command to go on.")
