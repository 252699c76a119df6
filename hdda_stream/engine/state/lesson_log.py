"""What the models have learned since they were last saved, by the numbers of the kept events.

A row changes kilobytes of weights, and its line here takes 17 bytes. So a hurried commit writes
these, and whoever loads a model teaches them to it again.
"""

import math

import numpy as np

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.engine.casebook import Lessons
from hdda_stream.engine.learners import Learner
from hdda_stream.engine.state.journal import Journal
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.history.row_store import RowStore
from hdda_stream.memory import Array

_PART = "lessons"
_LINE = np.dtype([("event", np.int64), ("weight", np.float64), ("label", np.int8)])
#: Loading a model may take about this much longer for its lessons.
_MOST_SECONDS = 1.0
_AT_ONCE = 20_000


class LessonLog:
    """It can stand in for the models from `restart` until `give_up`, or until it is too long."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._unsaved: list[Array] = []
        self._length, self._seconds = 0, math.inf

    @property
    def can_stand_in(self) -> bool:
        return self._seconds < _MOST_SECONDS

    def add(self, taught: list[Lessons], events: Array | None, seconds: float) -> None:
        """Note lessons that took so long, whose rows are those of `events` if they are kept."""
        self._seconds += seconds
        if events is None or not self.can_stand_in:
            self.give_up()
            return
        lines = np.empty(len(events), _LINE)
        lines["event"] = events
        lines["weight"] = np.concatenate([lessons.weights for lessons in taught])
        lines["label"] = np.concatenate([lessons.labels for lessons in taught])
        self._unsaved.append(lines.compress(lines["label"] != UNLABELLED))

    def give_up(self) -> None:
        """Hear that the models have changed in a way that no line can tell."""
        self._unsaved, self._seconds = [], math.inf

    def save(self) -> None:
        lines, start = np.concatenate([np.empty(0, _LINE), *self._unsaved]), self._length
        self._unsaved, self._length = [], start + len(lines)
        self._journal.save(_PART, Checkpoint({}, {"lines": Patch(self._length, start, lines)}))

    def restart(self) -> None:
        """Hear that the models are saved as they stand."""
        self._journal.drop(_PART)
        self._unsaved, self._length, self._seconds = [], 0, 0.0


def relearn(journal: Journal, store: RowStore, learner: Learner) -> None:
    """Teach the saved log to a model that was saved where it starts."""
    log = journal.array(_PART, "lines")
    for start in range(0, len(log), _AT_ONCE):
        lines = log[start : start + _AT_ONCE]
        events, which = np.unique(lines["event"], return_inverse=True)
        _, rows = store.fetch(events)
        learner.replay(rows.take(which), lines["label"].copy(), lines["weight"].copy())
