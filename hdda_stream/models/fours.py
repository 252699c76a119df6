"""A row's entries four at a time, so that one square root or division serves all four.

Positions are unsigned, which spares numba its check for negative ones.
"""

from typing import Any

import numpy as np

from hdda_stream.compiled import inline
from hdda_stream.compiled.intrinsics import prefetch
from hdda_stream.compiled.vectors import Quad, lane, load_quad, quad, where
from hdda_stream.features.encoding import Batch
from hdda_stream.features.slots import UNKNOWN
from hdda_stream.memory import Array

Four = tuple[Any, Any, Any, Any]

ONE, TWO, THREE, FOUR = map(np.uint64, range(1, 5))
#: So many reads must be under way at once, for memory to keep up.
LOOKAHEAD = 128


@inline
def span(batch: Batch, row: int) -> tuple[Any, Any, Any]:
    """Where the row starts and stops, and how far ahead of an entry a kernel should prefetch."""
    start, stop = batch.indptr[row], batch.indptr[row + 1]
    ahead = min(max(2 * (stop - start), LOOKAHEAD), len(batch.slots) - 4 - stop)
    return np.uint64(start), np.uint64(stop), np.uint64(ahead)


@inline
def prefetch_entry(batch: Batch, entry: Any) -> None:
    """A batch is larger than the nearest caches, and may have been written on another core."""
    prefetch(batch.slots, entry)
    prefetch(batch.values, entry)


@inline
def four(batch: Batch, entry: Any, stop: Any) -> tuple[Four, Quad]:
    """The slots and values from `entry` on. Past `stop` they are UNKNOWN and 0."""
    slots, x = batch.slots, load_quad(batch.values, entry)
    a, b, c, d = slots[entry], slots[entry + ONE], slots[entry + TWO], slots[entry + THREE]
    left = np.int64(stop - entry)
    if left < 4:
        b, c, d = b * (left > 1), c * (left > 2), UNKNOWN
        x = where(left > quad(0, 1, 2, 3), x, 0)
    return (np.uint64(a), np.uint64(b), np.uint64(c), np.uint64(d)), x


@inline
def column(table: Array, slots: Four, number: Any) -> Quad:
    a, b, c, d = slots
    return quad(table[a, number], table[b, number], table[c, number], table[d, number])


@inline
def set_column(table: Array, slots: Four, number: Any, values: Quad) -> None:
    a, b, c, d = slots
    table[a, number], table[b, number] = lane(values, 0), lane(values, 1)
    table[c, number], table[d, number] = lane(values, 2), lane(values, 3)
