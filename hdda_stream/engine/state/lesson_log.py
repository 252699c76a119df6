"""What the models have learned since they were last saved, by the numbers of the kept events.

A row changes kilobytes of weights, and its line here takes 17 bytes. So a hurried commit writes
these, and whoever loads a model teaches them to it again.
"""

import math

import numpy as np

from hdda_stream.engine.casebook import Lessons
from hdda_stream.engine.learners import Learner
from hdda_stream.engine.logbook import Logbook
from hdda_stream.engine.state.journal import Journal
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.history.row_store import RowStore
from hdda_stream.memory import Array

_PART = "lessons"
_LINE = np.dtype([("event", np.int64), ("weight", np.float64), ("label", np.int8)])
#: Seconds of the engine's work, which a load then repeats in part.
_LONG, _TOO_LONG = 1.0, 3.0
_AT_ONCE = 20_000


class LessonLog:
    """It can stand in for the models from a `restart` on, until it has to give up."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._book: Logbook[bytes] = Logbook(bytes)
        #: The work since the last mark, or infinity if some is not listed, as a warm-up is not.
        self._seconds = math.inf
        #: Where the models stood when a save of them began that has not yet ended.
        self._mark: int | None = None

    @property
    def can_stand_in(self) -> bool:
        return self._seconds < _TOO_LONG

    @property
    def is_long(self) -> bool:
        return self._seconds > _LONG

    @property
    def is_marked(self) -> bool:
        return self._mark is not None

    def add(self, taught: list[Lessons], events: Array | None, seconds: float) -> None:
        """Note lessons that took so long, whose rows are those of `events` if they are kept."""
        self._seconds += seconds
        is_named = all(lessons.rows.names is not None for lessons in taught)  # as `relearn` has it
        if events is None or not is_named or not self.can_stand_in:
            self.give_up()
            return
        lines = np.empty(len(events), _LINE)
        lines["event"] = events
        lines["weight"] = np.concatenate([lessons.weights for lessons in taught])
        lines["label"] = np.concatenate([lessons.labels for lessons in taught])
        self._book.items.append(lines.compress(lines["label"] != UNLABELLED).tobytes())

    def give_up(self) -> None:
        """Hear that the models have changed in a way that no line can tell."""
        self._seconds = math.inf

    def mark(self) -> None:
        """Hear that a save of the models has begun."""
        self._mark, self._seconds = len(self._book.items), 0.0

    def cut(self) -> None:
        """Hear that it has ended, and forget what it holds."""
        self._book.replace(self._book.items[self._mark :])
        self._mark = None

    def restart(self) -> None:
        """Hear that the models are saved as they stand."""
        self.mark()
        self.cut()

    def save(self) -> None:
        self._journal.save(_PART, self._book.checkpoint())


def saved_lines(journal: Journal) -> Array:
    book: Logbook[bytes] = Logbook(bytes)
    book.restore({}, journal.arrays(_PART))
    return np.frombuffer(b"".join(book.items), _LINE)


def relearn(log: Array, store: RowStore, learner: Learner) -> None:
    """Teach saved lines to a model that was saved where they start."""
    for start in range(0, len(log), _AT_ONCE):
        lines = log[start : start + _AT_ONCE]
        events, which = np.unique(lines["event"], return_inverse=True)
        _, rows = store.fetch(events)
        learner.replay(rows.take(which).named(), lines["label"].copy(), lines["weight"].copy())
