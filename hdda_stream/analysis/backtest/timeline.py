"""A whole history in memory: its events, their periods, and what each turned out to be."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdda_stream.engine.connectors import Batch, Context
from hdda_stream.engine.events import NO_TIME, Events
from hdda_stream.engine.feed import Feed
from hdda_stream.engine.order import OrderCheck
from hdda_stream.engine.periods import Clock, Length, parse_period
from hdda_stream.engine.settings import Settings
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import Positions
from hdda_stream.features.interning import numbered
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.text_index import TextIndex
from hdda_stream.features.texts import Texts
from hdda_stream.history.fingerprints import fingerprints
from hdda_stream.history.ledger import Ledger, new_steps
from hdda_stream.memory import Array

MOST_EVENTS, MOST_VALUES = 20_000_000, 300_000_000

_FEWEST_PERIODS, _MOST_PERIODS, _EVENTS_A_PERIOD = 4, 30, 100
_TIMES = "12mo 6mo 3mo 2mo 1mo 2w 1w 4d 2d 1d 12h 6h 3h 1h 30m 15m 5m 1m 15s 5s 1s"


@dataclass(frozen=True)
class Timeline:
    """Each array has one element an event. Every event has an entity, and every feature a name."""

    events: Events
    slots: Positions
    #: A hash of each entity's id, by slot.
    id_hashes: NDArray[np.uint64]
    fingerprints: NDArray[np.uint64]
    #: The final verdict on each observation's span, whenever that came.
    truth: NDArray[np.int8]
    #: The periods' length as `--period` spells it, and each one's events and start.
    period: str
    spans: list[slice]
    starts: list[str | None]

    @classmethod
    def read(cls, sources: Sequence[Any], settings: Settings) -> "Timeline":
        """Any sources that `run` takes, read as `settings` say."""
        context = Context(reading=settings.reading, until_end=True)
        return cls.of(read_batches(sources, context), settings)

    @classmethod
    def of(cls, batches: list[Batch], settings: Settings) -> "Timeline":
        """With no period in `settings`, it picks one that gives up to 30 periods."""
        batches = [batch for batch in batches if len(batch.events)]
        if not batches:
            raise InputError("The input has no events, so there is nothing to backtest.")
        events = Events.concat(list(_identified(batches)))
        period = parse_period(settings.period) or _fitting_period(events)
        firsts, starts = zip(*_beginnings(batches, period), strict=True)
        spans = [slice(*pair) for pair in zip(firsts, [*firsts[1:], len(events)], strict=True)]
        index = TextIndex()
        slots = index.add(events.entities)
        digests = fingerprints(events.entities, events.rows, settings.volatile)
        truth = _truth(new_steps(slots, digests, events.observed, events.labels), len(index))
        hashes = Texts.of(index.texts()).hashes()
        return cls(events, slots, hashes, digests, truth, period, spans, list(starts))


def read_batches(
    sources: Sequence[Any], context: Context, on_batch: Callable[[Batch], None] = lambda _: None
) -> list[Batch]:
    batches, events, values = [], 0, 0
    with Feed(sources, context, {}) as feed:
        for batch in (arrival.batch for arrival in feed if arrival):
            entries = batch.events.rows.entries
            events, values = events + len(batch.events), values + entries.stop - entries.start
            if events > MOST_EVENTS or values > MOST_VALUES:
                raise InputError(
                    f"A backtest holds its input in memory, up to {MOST_EVENTS:,} events and "
                    f"{MOST_VALUES:,} feature values.\nGive it a sample of the entities, each with "
                    "all its events."
                )
            on_batch(batch)
            batches.append(batch)
    return batches


def _identified(batches: list[Batch]) -> Iterator[Events]:
    count = 0
    for events in (batch.events for batch in batches):
        if events.entities is None:
            entities = numbered("row-", count + 1 + np.arange(len(events)))
            observed = np.ones(len(events), np.bool_)
            events = replace(events, entities=entities, observed=observed)
        count += len(events)
        yield replace(events, rows=events.rows.compact().named(), ids=None)


def _fitting_period(events: Events) -> str:
    """The length that gives the most periods within a limit: a time if possible, else a count."""
    count = int(events.observed.sum())
    most = min(max(count // _EVENTS_A_PERIOD, _FEWEST_PERIODS), _MOST_PERIODS)
    times = np.unique(events.times[events.times != NO_TIME])
    fitting, periods = None, 1
    for length in _TIMES.split():
        found = 1 + np.count_nonzero(np.diff(Length.parse(length, "--period").floor(times)))
        if found > most and fitting:
            break
        if found > periods:
            fitting, periods = length, int(found)
    round_counts = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    return fitting or str(next(length for length in round_counts if length * most >= count))


def _beginnings(batches: list[Batch], period: str) -> Iterator[tuple[int, str | None]]:
    """Each period's first event and start, as a run would cut them."""
    clock, order, before = Clock(period), OrderCheck(), 0
    for batch in batches:
        split = clock.split(batch.events, batch.file)
        order.see(batch.events, split, batch.file)
        for piece in split.pieces:
            if piece.begins or before + piece.span.start == 0:
                yield before + piece.span.start, clock.start_of_period(piece.first, piece.last)
        before += len(batch.events)
    order.finish()


def _truth(steps: Array, entities: int) -> NDArray[np.int8]:
    """Have a ledger follow the spans, and give each observation its span's last label."""
    ledger = Ledger()
    ledger.reserve(entities)
    ledger.follow(steps)
    order = np.argsort(steps["slot"], kind="stable")
    spans = np.cumsum((steps["opens"] | (steps["previous"] == 0))[order])
    labels = steps["label"][order]
    labelled = np.flatnonzero(labels != UNLABELLED)
    last = labelled[np.diff(spans[labelled], append=-1) != 0]
    verdicts, truth = np.zeros(spans[-1] + 1, np.int8), np.empty(len(steps), np.int8)
    verdicts[spans[last]] = labels[last]
    truth[order] = verdicts[spans]
    truth[~steps["observed"]] = UNLABELLED
    return truth
