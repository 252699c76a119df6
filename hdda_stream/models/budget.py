"""How far a served model may move before too many rows turn from clear to flagged."""

import logging
import math
from typing import Any

import numpy as np

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.features.rows import Rows
from hdda_stream.features.slots import UNKNOWN
from hdda_stream.features.vocabulary import Positions
from hdda_stream.memory import Array, grown
from hdda_stream.models.live import Vector

#: How many of the latest learned rows stand in for a sample.
SAMPLE_ROWS = 10_000

_ROUNDING = 1e-9
_STUCK = 1e-6


def allowed_move(old: Vector, new: Vector, bar: float, budget: float) -> float:
    """The largest t in [0, 1] at which old + t·(new - old) newly flags at most the budget's share.

    A row is flagged above the bar, which it crosses at t = (bar - old) / (new - old).

    >>> round(allowed_move(np.array([-1.0, -3.0]), np.array([3.0, 1.0]), bar=0, budget=0.5), 6)
    0.75
    """
    crosses = (old <= bar + _ROUNDING) & (new > bar - _ROUNDING) & (new > old)
    allowed = math.floor(budget * len(old) + _ROUNDING)
    if crosses.sum() <= allowed:
        return 1.0
    start, end = old[crosses], new[crosses]
    crossings = (bar - _ROUNDING * (1 + np.abs(start)) - start) / (end - start)
    move = max(0.0, float(np.partition(crossings, allowed)[allowed]))
    if move < _STUCK:
        logging.getLogger("hdda_stream").warning(
            f"The served model did not move: max_new_flags={budget:g} allows {allowed:,} new flags "
            f"in a sample of {len(old):,} rows, and more would turn at once. Raise it if need be."
        )
    return move


class RecentRows:
    """The latest SAMPLE_ROWS rows that a model learned, with slots for columns."""

    _indptr: Positions
    _slots: Positions
    _values: Vector
    _count: int
    _saved: dict[str, int]

    def __init__(self) -> None:
        self._hold(Rows.empty(0))

    def rows(self) -> Rows:
        held = Rows(self._indptr[: self._count + 1], self._slots, self._values, None)
        return held[-SAMPLE_ROWS:]

    def add(self, rows: Rows) -> None:
        count, start = self._count + len(rows), self._indptr[self._count]
        indptr = rows.indptr + (start - rows.indptr[0])
        stop = indptr[-1]
        self._indptr = grown(self._indptr, count + 1)
        self._slots, self._values = grown(self._slots, stop), grown(self._values, stop)
        self._indptr[self._count : count + 1] = indptr
        self._slots[start:stop] = rows.columns[rows.entries]
        self._values[start:stop] = rows.values[rows.entries]
        self._count = count
        if count > 2 * SAMPLE_ROWS:
            self._hold(self.rows().compact())

    def keep(self, slots: Positions, length: int) -> None:
        """Follow a vocabulary of `length` slots that kept only these."""
        renumbered = np.full(length, UNKNOWN)
        renumbered[slots] = np.arange(len(slots))
        rows = self.rows().compact()
        self._hold(Rows(rows.indptr, renumbered[rows.columns], rows.values, None))

    def arrays(self) -> dict[str, Array]:
        entries = self._indptr[self._count]
        return {
            "recent_indptr": self._indptr[: self._count + 1],
            "recent_slots": self._slots[:entries],
            "recent_values": self._values[:entries],
        }

    def checkpoint(self) -> Checkpoint:
        arrays = self.arrays()
        patches = {name: Patch.tail(arrays[name], self._saved.get(name, 0)) for name in arrays}
        self._saved = {name: len(array) for name, array in arrays.items()}
        return Checkpoint({}, patches)

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        indptr, slots, values = (arrays[name] for name in self.arrays())
        self._hold(Rows(indptr, slots, values, None))
        self._saved = {name: len(array) for name, array in self.arrays().items()}

    def _hold(self, rows: Rows) -> None:
        self._indptr, self._slots, self._values = rows.indptr, rows.columns, rows.values
        self._count, self._saved = len(rows), {}
