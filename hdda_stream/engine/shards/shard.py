"""A worker's part: take one period's events through a shard, against that period's snapshot."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec import json
from numpy.typing import NDArray

from hdda_stream.checkpoint import Checkpoint, Durable
from hdda_stream.engine.capacity import Contenders
from hdda_stream.engine.events import Events
from hdda_stream.engine.learners import Learner
from hdda_stream.engine.loop import Engine, Standing
from hdda_stream.engine.model_specs import Model, ModelSpec
from hdda_stream.engine.periods import Clock, Piece, Split
from hdda_stream.engine.sample import RowSample
from hdda_stream.engine.settings import Settings
from hdda_stream.engine.shards.chain import Chain, PackedArray
from hdda_stream.engine.shards.handover import Handover, Notes
from hdda_stream.engine.shards.log import Log, framed
from hdda_stream.engine.shards.manifest import Head
from hdda_stream.engine.shards.queued import Queued
from hdda_stream.engine.shards.routing import Route, shards_of_events
from hdda_stream.engine.shards.rows import LoggedRows
from hdda_stream.engine.shards.storage import Storage
from hdda_stream.features.rows import Rows
from hdda_stream.history.ledger import Ledger
from hdda_stream.history.roc import Histogram
from hdda_stream.memory import Array

MODEL = "model"
_EVENTS_AT_ONCE = 1 << 16


class Report(NamedTuple):
    """A shard after a round. It counts only once a manifest names its files."""

    shard: int
    head: Head
    #: The batch's decisions so far.
    outbox: Log
    handover: Handover


@dataclass(frozen=True, kw_only=True)
class Round:
    """One period's share of a batch. Running a task twice leaves only files that nothing names."""

    storage: Storage
    settings: Settings
    route: Route
    spec: ModelSpec
    snapshot: Chain
    period: int
    #: The period's length, and the time at the round's end.
    clock: Clock
    threshold: float | None
    #: The oldest period whose rows are kept.
    oldest: int
    heads: list[Head]
    outboxes: list[Log]
    block_size: int

    def run(self, task: int, mail: Iterable[bytes]) -> list[Report]:
        """Take the events in a task's box through its shards."""
        arrived: dict[int, Queued] = {}
        if parts := [Queued.unpack(packed) for packed in mail]:
            queued = Queued.merged(parts)
            arrived = dict(queued.grouped(shards_of_events(queued.events, self.route.shards)))
            del parts, queued
        numbers, reports, roc = self.route.shards_of(task), [], Histogram()
        for number in _warm.keys() - numbers:
            del _warm[number]
        for number in numbers:
            head = self.heads[number]
            if number in arrived or (head.oldest is not None and head.oldest < self.oldest):
                shard = _warm.pop(number, None)  # so that one that fails halfway is gone
                if not shard or (shard.head, shard.engine.settings) != (head, self.settings):
                    shard = Shard(self.storage, self.settings, self.spec, head)
                reports.append(shard.take(number, arrived.pop(number, None), self, roc))
                _warm[number] = shard
        return reports


class Shard:
    """An ordinary engine for some of the entities, whose model only scores."""

    def __init__(self, storage: Storage, settings: Settings, spec: ModelSpec, head: Head) -> None:
        self.head, self._rows = head, LoggedRows(storage, head.rows)
        self._scorer = _Scorer()
        # A shard's engine never advances or saves its model.
        self.engine = Engine(Model(spec, cast(Learner, self._scorer)), settings, self._rows)
        self.engine.casebook.ledger = _LedgerWithoutRoc()
        head.books.load(storage, self._books)

    def take(self, number: int, queued: Queued | None, round_: Round, roc: Histogram) -> Report:
        """`roc` is lent empty, and is left empty."""
        storage, book = round_.storage, self.engine.casebook
        before = book.ledger.counts
        clock = _StoppedClock(round_.clock.period, round_.clock.now)
        self.engine.standing = Standing(clock, begun=True, threshold=round_.threshold)
        book.ledger.period, book.ledger.roc = round_.period, roc
        book.expire(self._rows.first_of(round_.oldest) or book.ledger.next_event)
        decisions = []
        if queued:
            self._scorer.snapshot = _snapshot(
                storage.url, json.encode(round_.spec), round_.snapshot
            )
            for start in range(0, len(queued), _EVENTS_AT_ONCE):
                records = self.engine.process(queued.events[start : start + _EVENTS_AT_ONCE])
                if records and round_.settings.out:
                    decisions.append(framed(records.serialize()))
        lessons = self._scorer.take_lessons(queued) if queued else None
        handover = Handover.write(storage, self._take_notes(before), lessons, round_.block_size)
        rows, books = self._rows.flush(storage), self.head.books.plus(storage, self._books)
        self.head = Head(books, rows, len(book.entities), self._rows.oldest)
        outbox = round_.outboxes[number].plus(storage, b"".join(decisions))
        return Report(number, self.head, outbox, handover)

    @property
    def _books(self) -> dict[str, Durable]:
        book = self.engine.casebook
        return {"entities": book.entities, "ledger": book.ledger, "rows": self._rows.index}

    def _take_notes(self, before: dict[str, int]) -> Notes:
        """Give up what spans the shards, which is the coordinator's to keep."""
        engine, ledger = self.engine, self.engine.casebook.ledger
        _, bins, bin_counts = ledger.roc.patch()
        ledger.roc.counts[bins] = 0
        contenders = engine.contenders.checkpoint().patches
        notes = Notes(
            counts={name: count - before[name] for name, count in ledger.counts.items()},
            late=engine.standing.clock.late,
            misdated=engine.standing.clock.misdated,
            bins=PackedArray.of(np.asarray(bins)),
            bin_counts=PackedArray.of(bin_counts),
            sample=engine.sample.items,
            contenders={name: PackedArray.of(patch.values) for name, patch in contenders.items()},
        )
        engine.sample, engine.contenders = RowSample(), Contenders()
        return notes


class _LedgerWithoutRoc(Ledger):
    def checkpoint(self) -> Checkpoint:
        header, patches = super().checkpoint()
        return Checkpoint(header, {"entries": patches["entries"]})

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        super().restore(header, arrays | {"roc": self.roc.counts[:0]})


class _StoppedClock(Clock):
    """Counts late and misdated events, and ends no period."""

    def split(self, events: Events, file: str | None = None) -> Split:
        now = self.now
        late, self.now = super().split(events, file).late, now
        return Split([Piece(slice(0, len(events)), False, now, now)], late)


class _Scorer:
    """Stands in for the learner: it scores with the snapshot, and sets the lessons aside."""

    snapshot: Learner

    def __init__(self) -> None:
        self._taught: list[Events] = []

    @property
    def max_new_flags(self) -> float | None:
        return self.snapshot.max_new_flags

    def replay(
        self, rows: Rows, labels: NDArray[np.int8], weights: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        self._taught.append(Events.of(rows, labels=labels, weights=weights))
        return self.snapshot.replay(rows, np.zeros_like(labels), weights)

    def take_lessons(self, queued: Queued) -> Queued | None:
        """What the events taught, each lesson at the place of the event that brought it."""
        taught, self._taught = self._taught, []
        labelled = np.flatnonzero(np.concatenate([part.labels for part in taught]))
        if not len(labelled):
            return None
        parts = [part.take(np.flatnonzero(part.labels)) for part in taught if part.labels.any()]
        return Queued(Events.concat(parts), queued.turns[labelled], queued.ranks[labelled])


def load_learner(storage: Storage, spec: ModelSpec, chain: Chain) -> Learner:
    learner: Learner = spec.build()
    chain.load(storage, {MODEL: learner})
    return learner


@lru_cache(1)
def _snapshot(url: str, spec: bytes, chain: Chain) -> Learner:
    return load_learner(Storage(url), json.decode(spec, type=ModelSpec), chain)


#: The shards of this process's last task. One that has since run elsewhere is loaded again.
_warm: dict[int, Shard] = {}
