"""The engine: batches of events in, decisions out, one period after another."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from hdda_stream.checkpoint import Checkpoint
from hdda_stream.engine.advice import Advice
from hdda_stream.engine.capacity import Contenders
from hdda_stream.engine.casebook import Casebook, Lessons, rows_taught
from hdda_stream.engine.challenger import Challenger
from hdda_stream.engine.columns import check_columns
from hdda_stream.engine.events import NO_TIME, Events
from hdda_stream.engine.logbook import Logbook
from hdda_stream.engine.model_specs import Model
from hdda_stream.engine.order import OrderCheck
from hdda_stream.engine.periods import Clock, Length, Piece, parse_period
from hdda_stream.engine.records import decision_records
from hdda_stream.engine.retention import End, Retention, keep_length
from hdda_stream.engine.sample import RowSample
from hdda_stream.engine.settings import Settings
from hdda_stream.errors import InputError
from hdda_stream.features.interning import numbered, prefixed
from hdda_stream.features.texts import Texts
from hdda_stream.history.figures import Figures
from hdda_stream.history.fingerprints import fingerprints
from hdda_stream.history.ledger import new_steps
from hdda_stream.history.policy import Policy
from hdda_stream.history.row_store import RowStore
from hdda_stream.memory import Array


class Standing(msgspec.Struct):
    """The small part of the engine's state, saved whole at each commit."""

    clock: Clock
    order: OrderCheck = msgspec.field(default_factory=OrderCheck)
    retention: Retention = msgspec.field(default_factory=Retention)
    #: Whether the first period has begun, and the current one's start and latest time.
    begun: bool = False
    start: int = int(NO_TIME)
    now: int = int(NO_TIME)
    #: The threshold that `capacity` has set.
    threshold: float | None = None
    rejected: int = 0
    source_counts: dict[str, int] = {}


class Engine:
    """Runs one model over one stream. How the stream is cut into batches never changes a result."""

    def __init__(self, model: Model, settings: Settings, store: RowStore | None = None) -> None:
        if settings.keep is not None:
            Length.parse(settings.keep, "--keep")
        if settings.capacity is not None and settings.capacity < 1:
            raise InputError(f"--capacity is {settings.capacity}. Give a number from 1 up.")
        self.model, self.settings = model, settings
        self.challenger: Challenger | None = None
        self.casebook = Casebook(store)
        self.standing = Standing(Clock(parse_period(settings.period)))
        self.past_periods: Logbook[Figures] = Logbook(Figures)
        self.sample, self.contenders = RowSample(), Contenders()
        self.advice = Advice()
        #: Called with a period's number as it begins, when the model is that version.
        self.on_period: Callable[[int], None] = lambda version: None
        #: Called with the models' lessons, their `rows_taught`, and the seconds that they took.
        self.on_lessons: Callable[[list[Lessons], Array | None, float], None] | None = None
        s = settings
        self._policy = Policy.of(s.policy, s.threshold, s.margin, s.explore, s.seed)

    @property
    def policy(self) -> Policy:
        found = self.standing.threshold if self.settings.capacity else None
        return self._policy if found is None else self._policy._replace(threshold=found)

    def process(
        self, events: Events, file: str | None = None, quiet: bool = False
    ) -> pa.RecordBatch | None:
        """Take a batch from `file`, and return its decisions, unless it is empty or `quiet`."""
        if not len(events):
            return None
        if events.entities is None:  # with no id to find an earlier row by, a label has its own
            events = replace(events, observed=np.ones(len(events), np.bool_))
        split = self.standing.clock.split(events, file)
        self.standing.order.see(events, split, file)
        if not self.standing.begun:
            keep_length(self.settings.keep, self.standing.clock.now)
        if events.observed.any() and not self.casebook.ledger.counts["decisions"]:
            check_columns(self.settings, events.rows, from_file=file is not None)
        before = self.casebook.ledger.counts["decisions"]
        entities = _ids(events, before, "row-") if events.entities is None else events.entities
        steps = self._steps(events, entities)
        versions = np.empty(len(events), np.int64)
        for piece in split.pieces:
            self._enter(piece)
            self._take(events[piece.span], steps[piece.span])
            versions[piece.span] = self.casebook.ledger.period
        if quiet:
            return None
        wanted = steps["review"] if self.settings.review_only else events.observed
        return decision_records(_ids(events, before), entities, steps, versions, wanted)

    def summary(self) -> Figures:
        """Every figure so far, as `run --json` prints them."""
        ledger, standing = self.casebook.ledger, self.standing
        current = [self._period_figures()] if standing.begun else []
        return {
            **ledger.figures(),
            "rejected": standing.rejected,
            "late": standing.clock.late,
            "misdated": standing.clock.misdated,
            "source_counts": standing.source_counts,
            "model": self.model.spec.name,
            "policy": self.settings.policy,
            "threshold": self.policy.threshold,
            "period": standing.clock.period,
            "challenger": self.challenger.figures(ledger) if self.challenger else None,
            "periods": self.past_periods.items + current,
        }

    def rewind_clock(self) -> None:
        """Let the next event set the clock, after a mistyped time has moved it too far."""
        self.standing.clock.now = int(NO_TIME)
        self.standing.order = OrderCheck()

    def advise(self) -> None:
        """Log, once each, the signs that the settings should change."""
        self.advice.on_counts(self.casebook.ledger.counts, self.policy.threshold)
        self.advice.on_changes(self.casebook.store)

    def advance(self) -> None:
        """Have the models end a period."""
        sample = self.sample.take()
        for model in self.models:
            model.learner.advance(sample, self.policy.threshold)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(msgspec.to_builtins(self.standing), {})

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        self.standing = msgspec.convert(header, Standing)

    @property
    def models(self) -> list[Model]:
        return [self.model, self.challenger.model] if self.challenger else [self.model]

    @property
    def _samples(self) -> bool:
        return any(model.learner.max_new_flags is not None for model in self.models)

    def _steps(self, events: Events, entities: pa.Array) -> Array:
        index = self.casebook.entities
        if events.entities is None:  # such a row never comes again
            slots, digests = index.add_distinct(entities), Texts.of(entities).hashes()
        else:
            digests = fingerprints(entities, events.rows, self.settings.volatile)
            slots = index.add(entities)
        return new_steps(slots, digests, events.observed, events.labels)

    def _enter(self, piece: Piece) -> None:
        standing = self.standing
        if piece.begins and standing.begun:
            self._end_period()
        if piece.begins or not standing.begun:
            standing.begun, standing.start = True, piece.first
            self.on_period(self.casebook.ledger.period)
        standing.now = piece.last

    def _take(self, events: Events, steps: Array) -> None:
        policy, first, began = self.policy, self.casebook.ledger.next_event, time.thread_time()
        taught = self.casebook.process(events, steps, self.model.learner, policy)
        if self.challenger:
            self.challenger.shadow(events, steps, taught, policy)
        if self.on_lessons:
            self.on_lessons(taught, rows_taught(events, steps, first), time.thread_time() - began)
        self.advice.see(steps, first)
        if self._samples:
            self.sample.add(steps["fingerprint"], events.rows, events.observed)
        if self.settings.capacity:
            self.contenders.add(steps, self.settings.capacity)

    def _end_period(self) -> None:
        ledger, standing, capacity = self.casebook.ledger, self.standing, self.settings.capacity
        self.past_periods.items.append(self._period_figures())
        ledger.end_period()
        if self.challenger:
            self.challenger.ledger.end_period()
        if capacity and (threshold := self.contenders.take_threshold(capacity)) is not None:
            standing.threshold = threshold
        self.advance()
        end = End(ledger.period, ledger.next_event, standing.now)
        if horizon := standing.retention.end_period(end, self.settings.keep):
            self.casebook.expire(horizon)

    def _period_figures(self) -> Figures:
        figures = self.casebook.ledger.period_figures()
        start = self.standing.clock.start_of_period(self.standing.start, self.standing.now)
        figures |= {"start": start, "threshold": self.policy.threshold}
        if self.model.spec.name == "experts":
            experts = self.model.classifier.expert_weights
            figures["expert_weights"] = {str(name): float(w) for name, w in experts.items()}
        return figures


def _ids(events: Events, before: int, prefix: str = "") -> pa.Array:
    """The source's ids, or else each decision's number, given how many came before."""
    if events.ids is None:
        return numbered(prefix, before + np.cumsum(events.observed))
    return prefixed(prefix, events.ids) if prefix else events.ids
