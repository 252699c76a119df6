"""Slopes are learned on standardized numbers, and stored as weights on the numbers as given.

w·(x - mean) / deviation is a slope on x plus an offset. So no scaler stands between a row and its
score, and a snapshot of the weights holds its own scaling.

A number has a SLOPE entry and, as its partner, an OFFSET. The offset takes no steps of its own, so
the last of its evidence columns hold the number's running statistics.
"""

import math
from typing import Any

import numpy as np

from hdda_stream.compiled import inline
from hdda_stream.compiled.vectors import lane, load_quad, quad, store
from hdda_stream.features.encoding import Batch
from hdda_stream.memory import Array
from hdda_stream.models.fours import FOUR

_COUNT, _MEAN, _SQUARES, _PER_UNIT = range(4)

#: The deviation is at least this share of the mean, or slope and offset would cancel to noise.
_FINEST = 1e-6
_SMALLEST_VARIANCE = 1e-100


def units(offsets: Array) -> Array:
    """The size of one standard unit, from the rows of numbers' offsets. Zero where unknown."""
    per_unit = offsets[:, _PER_UNIT - 4]
    return np.asarray(np.divide(1, per_unit, out=np.zeros(len(offsets)), where=per_unit > 0))


@inline
def _set_weights(table: Array, slot: Any, source: Any, factor: float) -> None:
    """Set each lane's weight to a multiple of another slot's."""
    store(load_quad(table, source, 0) * factor, table, slot, 0)
    for further in range(FOUR, np.uint64(table.shape[1] // 2)):
        table[slot, further] = table[source, further] * factor


@inline
def standardize(table: Array, batch: Batch, entry: Any, partner: Any) -> None:
    """Count the number at `entry`, and put it and its slopes in standard units."""
    slope, offset, x = np.uint64(batch.slots[entry]), batch.slots[partner], batch.values[entry]
    old = load_quad(table, offset, table.shape[1] - 4)
    _set_weights(table, slope, slope, 1 / lane(old, _PER_UNIT) if lane(old, _PER_UNIT) else 0.0)

    count, gap = lane(old, _COUNT) + 1, x - lane(old, _MEAN)
    share = 1 / count
    mean = lane(old, _MEAN) + gap * share
    squares = lane(old, _SQUARES) + gap * (x - mean)
    variance = squares * share + (_FINEST * mean) ** 2 + _SMALLEST_VARIANCE
    # A deviation from few values may be far too small, so it is trusted only in part.
    per_unit = (count - 1) / ((count + 5) * math.sqrt(variance))
    store(quad(count, mean, squares, per_unit), table, offset, table.shape[1] - 4)
    batch.values[entry], batch.values[partner] = (x - mean) * per_unit, x


@inline
def restore_units(table: Array, batch: Batch, entry: Any, partner: Any) -> None:
    """Undo `standardize`, which left the number as given in the offset's entry."""
    slope, offset = np.uint64(batch.slots[entry]), np.uint64(batch.slots[partner])
    statistics = load_quad(table, offset, table.shape[1] - 4)
    _set_weights(table, slope, slope, lane(statistics, _PER_UNIT))
    _set_weights(table, offset, slope, -lane(statistics, _MEAN))
    batch.values[entry], batch.values[partner] = batch.values[partner], 1
