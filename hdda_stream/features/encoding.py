"""Rows with real names to batches of slots, one row after another.

Names are added in the order of the rows, so the vocabulary does not depend on the batch size.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdda_stream.compiled import inline
from hdda_stream.compiled.blocks import BLOCK, load_block, next_bit, within
from hdda_stream.compiled.intrinsics import prefetch, signed
from hdda_stream.compiled.vectors import bits
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.rows import Rows
from hdda_stream.features.slots import (
    NUMBER,
    UNKNOWN,
    Slots,
    expect_text,
    hash_number,
    known_slot,
    name_hash,
    number_slot,
    outgrows_cache,
    prefetch_texts,
    text_slot,
)
from hdda_stream.features.texts import Texts

#: Larger values count as this one, so that no product or square of them overflows.
LARGEST_VALUE = 1e50

#: Kernels may read this many entries past the end of a batch, whatever those hold.
_SPARE = 64

_NAMES_AT_ONCE = 128
_PER_LINE, _ENTRIES_AHEAD, _STREAM_AHEAD = map(np.uint64, (8, 256, 768))


class Batch(NamedTuple):
    """Reusable buffers for rows in CSR form over slots. Only rows with no label hold UNKNOWN."""

    indptr: NDArray[np.int64]
    slots: NDArray[np.int64]
    values: NDArray[np.float64]
    labels: NDArray[np.int8]
    weights: NDArray[np.float64]
    margins: NDArray[np.float64]  # for a model to fill

    @classmethod
    def with_room(cls, rows: int, entries: int) -> "Batch":
        return cls(
            np.zeros(rows + 1, np.int64),
            np.zeros(entries + _SPARE, np.int64),
            np.zeros(entries + _SPARE),
            np.zeros(rows, np.int8),
            np.zeros(rows),
            np.zeros(rows),
        )

    def rows(self, count: int) -> Rows:
        """A view of the first rows, with slots for columns."""
        return Rows(self.indptr[: count + 1], self.slots, self.values, None)


class Source(NamedTuple):
    """`Rows` and their labels, as a kernel takes them."""

    indptr: NDArray[np.int64]
    columns: NDArray[Any]
    values: NDArray[np.float64]
    labels: NDArray[np.int8]
    weights: NDArray[np.float64]
    named: bool
    names: Texts
    #: By column, its slot if that is known, and its hash. One row of zeros stands for all columns.
    found: NDArray[np.int64]
    unsearched: bool  # whether `found` is yet to be filled


#: `expand(recipe, slots, batch, hashes, start, stop, adding)` sees one row in the batch's entries
#: `start` to `stop`, with the hashes of their names in `hashes[: stop - start]`. It may change
#: their values and append derived entries. It returns the row's new end.
Expand = Callable[[Any, Slots, Batch, NDArray[np.uint64], int, int, bool], int]


@inline
def bounded(value: float) -> float:
    return min(max(value, -LARGEST_VALUE), LARGEST_VALUE)


@inline
def _look_up(
    slots: Slots, names: Texts, column: Any, hashing: bool, adding: bool
) -> tuple[Any, Any]:
    start, stop = names.offsets[column], names.offsets[column + np.uint64(1)]
    digest = name_hash(names.data, start, stop) if hashing else np.uint64(0)
    return text_slot(slots, names.data, start, stop, adding), digest


@inline
def _find_all(slots: Slots, source: Source, digests: NDArray[np.uint64], hashing: bool) -> None:
    """Look up every name once, many at a time, so that they wait for memory together."""
    found, (data, offsets) = source.found, source.names
    step = np.uint64(min(len(digests), _NAMES_AT_ONCE))
    for first in range(np.uint64(0), np.uint64(len(found)), step):
        count = min(step, np.uint64(len(found)) - first)
        if outgrows_cache(slots):
            for i in range(count):
                start, stop = offsets[first + i], offsets[first + i + np.uint64(1)]
                digests[i] = expect_text(slots, data, start, stop)
            prefetch_texts(slots, digests, signed(count))
        for column in range(first, first + count):
            found[column, 0], found[column, 1] = _look_up(
                slots, source.names, column, hashing, False
            )


@inline
def _copy_row(
    slots: Slots, source: Source, row: int, batch: Batch, hashes: Any, hashing: bool
) -> None:
    """With no branch between them, the known features' look-ups wait for memory together."""
    # Unsigned positions spare numba its check for negative ones.
    first, to = np.uint64(source.indptr[row]), np.uint64(batch.indptr[row])
    count = np.uint64(source.indptr[row + 1]) - first
    columns, found, adding = source.columns, source.found, source.labels[row] != UNLABELLED
    for entry in range(first, first + count, _PER_LINE):
        prefetch(columns, entry + _STREAM_AHEAD)
        prefetch(source.values, entry + _STREAM_AHEAD)
    for i in range(count):
        batch.values[to + i] = bounded(source.values[first + i])
    ahead = first + min(_ENTRIES_AHEAD, np.uint64(len(columns)) - first - count)
    if not source.named:
        for i in range(count):
            prefetch(slots.by_number, np.uint64(columns[ahead + i]))
            batch.slots[to + i] = known_slot(slots, columns[first + i])
        for i in range(count if hashing else np.uint64(0)):
            hashes[i] = hash_number(columns[first + i])
    else:
        for i in range(count):
            column = np.uint64(columns[first + i] if len(found) > 1 else 0)
            batch.slots[to + i], hashes[i] = found[column, 0], found[column, 1]
    for block in range(np.uint64(0), count, BLOCK):
        unknown = within(bits(load_block(batch.slots, to + block) == UNKNOWN), count - block)
        while unknown:
            i, unknown = next_bit(block, unknown)
            if not source.named:
                batch.slots[to + i] = number_slot(slots, columns[first + i], NUMBER, adding)
                continue
            column = np.uint64(columns[first + i])
            batch.slots[to + i], hashes[i] = _look_up(slots, source.names, column, hashing, adding)
            if len(found) > 1:
                found[column, 0], found[column, 1] = batch.slots[to + i], hashes[i]


@inline
def encode_rows(
    expand: Expand,
    hashing: bool,
    recipe: Any,
    slots: Slots,
    batch: Batch,
    hashes: NDArray[np.uint64],
    source: Source,
    row: int,
    limit: int,
) -> int:
    """Encode the source from `row` on, and return the first row not done.

    It stops at a row for which the vocabulary is cramped, and after one that takes it past `limit`.
    `expand` gets the names' hashes only if `hashing`.
    """
    status = slots.status[0]
    if source.unsearched:
        _find_all(slots, source, hashes, hashing)
    while row < len(source.labels):
        start, label = batch.indptr[row], source.labels[row]
        stop = start + source.indptr[row + 1] - source.indptr[row]
        _copy_row(slots, source, row, batch, hashes, hashing)
        stop = expand(recipe, slots, batch, hashes, start, stop, label != UNLABELLED)
        if status.cramped:
            break
        batch.indptr[row + 1] = stop
        batch.labels[row], batch.weights[row] = label, source.weights[row]
        row += 1
        if label != UNLABELLED and status.size > limit:
            break
    return row
