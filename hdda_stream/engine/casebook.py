"""Takes events through the ledger and a model: score, decide, record, and only then learn."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdda_stream.engine.events import Events
from hdda_stream.engine.learners import Learner
from hdda_stream.engine.river_learner import RowError
from hdda_stream.errors import InputError
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.rows import Rows
from hdda_stream.features.text_index import TextIndex
from hdda_stream.history.entries import Cause
from hdda_stream.history.ledger import Ledger
from hdda_stream.history.policy import Policy
from hdda_stream.history.row_store import FACT, RowStore
from hdda_stream.memory import Array


class Lessons(NamedTuple):
    """A model's input for a run of events. A late label brings the row that the reviewer saw."""

    rows: Rows
    labels: NDArray[np.int8]
    weights: NDArray[np.float64]


class Casebook:
    """A set of entities: their ids, their ledger, and the events kept for them."""

    def __init__(self, store: RowStore | None = None) -> None:
        self.entities = TextIndex()
        self.ledger = Ledger()
        self.store = store or RowStore()

    def process(
        self, events: Events, steps: Array, learner: Learner, policy: Policy
    ) -> list[Lessons]:
        """Fill in `steps` for events of one period, and return what the learner was given.

        The ledger looks ahead for the longest run whose lessons are known, and the learner takes
        that run in one call. The result is that of taking the events one by one.
        """
        self.ledger.reserve(len(self.entities))
        first, taught, start = self.ledger.next_event, [], 0
        while start < len(steps):
            run = slice(start, start + self.ledger.follow(steps[start:], policy))
            taught.append(self._lessons(events, steps, first, run, policy.explore))
            steps["score"][run] = replay(learner, taught[-1], events, start)
            self.ledger.decide(steps[run], policy)
            start = run.stop
        if events.entities is not None:  # no label can come later for a row with no id
            self.store.append(first, self.ledger.period, _facts(events, steps), events.rows)
        return taught

    def expire(self, horizon: int) -> None:
        for slots, first in self.store.expire(horizon):
            self.ledger.expire(slots, first)

    def _lessons(
        self, events: Events, steps: Array, first: int, run: slice, explore: float
    ) -> Lessons:
        rows, weights = events.rows[run], events.weights[run].copy()
        partners, only_label = steps["partner"][run], ~events.observed[run]
        labels = np.where(only_label & (partners == 0), np.int8(UNLABELLED), steps["lesson"][run])
        paired = np.flatnonzero(partners)
        if len(paired):
            late = only_label[paired]
            facts, source, positions = self._recall(partners[paired], events, steps, first, run)
            weights[paired] = _weights(weights[paired], facts, late, explore)
            order = positions[: len(rows)]
            order[paired[late]] = positions[len(rows) :][late]
            rows = source.take(order)
        weights[np.isnan(weights)] = 1.0
        return Lessons(rows, labels, weights)

    def _recall(
        self, numbers: NDArray[np.int64], events: Events, steps: Array, first: int, run: slice
    ) -> tuple[Array, Rows, NDArray[np.int64]]:
        """Earlier events' facts, and rows with the positions of the run's and then of theirs.

        They come from the store, or else from these events, which are not yet stored.
        """
        here, stored = np.maximum(numbers - first, 0), np.flatnonzero(numbers < first)
        facts = np.zeros(len(numbers), FACT)
        facts["weight"], facts["cause"] = events.weights[here], steps["cause"][here]
        positions = np.concatenate([np.arange(run.start, run.stop), here])
        if not len(stored):
            return facts, events.rows, positions
        distinct, which = np.unique(numbers[stored], return_inverse=True)
        kept_facts, kept_rows = self.store.fetch(distinct)
        facts[stored] = kept_facts.take(which)
        rows = Rows.concat([events.rows.take(positions), kept_rows])
        positions = np.arange(len(positions))
        positions[run.stop - run.start + stored] = len(positions) + which
        return facts, rows, positions


def replay(learner: Learner, lessons: Lessons, events: Events, start: int) -> NDArray[np.float64]:
    """The learner's scores for the events from `start` on."""
    try:
        return learner.replay(*lessons)
    except RowError as error:
        raise InputError(f"{events.locate(start + error.row)}: {error}") from error


def rows_taught(events: Events, steps: Array, first: int) -> NDArray[np.int64] | None:
    """For each event, the number of the kept event whose row was its lesson, if any are kept."""
    if events.entities is None:
        return None
    return np.where(events.observed, first + np.arange(len(steps)), steps["partner"])


def _weights(own: Array, partners: Array, late: Array, explore: float) -> Array:
    """The label's weight, or else the observation's, and more where few like it get a label."""
    theirs = partners["weight"]
    weights: Array = np.where(np.isnan(theirs) | (late & ~np.isnan(own)), own, theirs)
    if explore:
        weights[np.isnan(weights)] = 1.0
        weights[partners["cause"] == Cause.EXPLORE] /= explore
    return weights


def _facts(events: Events, steps: Array) -> Array:
    facts = np.empty(len(steps), FACT)
    facts["time"], facts["weight"], facts["label"] = events.times, events.weights, events.labels
    for field in ("slot", "previous", "score", "observed", "flagged", "review", "cause"):
        facts[field] = steps[field]
    return facts
