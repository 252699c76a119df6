"""How a kernel numbers the names that it builds, when it cannot know their total size.

It writes them on a tape, and stops at the row that does not fit. They are then looked up together,
which hides the index's cache misses.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hdda_stream.compiled import inline, kernel
from hdda_stream.compiled.intrinsics import frozen
from hdda_stream.features.arrays import Positions, bytes_of
from hdda_stream.features.text_index import TextIndex
from hdda_stream.features.texts import PIECE, Bytes, Texts, copy
from hdda_stream.memory import pooled

_ZERO = np.uint64(ord("0"))


class Tape(NamedTuple):
    """Texts that a kernel writes one after another. Text `i` starts at `offsets[i]`."""

    data: Bytes
    offsets: Positions

    @classmethod
    def of(cls, count: int, size: int) -> "Tape":
        tape = cls(pooled(size, np.uint8), pooled(count + 1, np.int64))
        tape.offsets[0] = 0
        return tape

    def first(self, count: int) -> pa.LargeStringArray:
        return Texts(self.data[: self.offsets[count]], self.offsets[: count + 1]).to_arrow()


def prefixed(prefix: str, texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """Each text after the prefix, in a fifth of the time that Arrow's join takes."""
    start, size = prefix.encode(), len(bytes_of(texts))
    tape = Tape.of(len(texts), size + len(start) * len(texts))
    _write_prefixed(
        np.frombuffer(start + bytes(PIECE), np.uint8), len(start), Texts.of(texts), tape
    )
    return tape.first(len(texts))


def numbered(prefix: str, numbers: Positions) -> pa.LargeStringArray:
    """Each number, from 0 up, in digits after the prefix.

    >>> numbered("row-", np.array([0, 99, 100])).to_pylist()
    ['row-0', 'row-99', 'row-100']
    """
    start = prefix.encode()
    tape = Tape.of(len(numbers), len(numbers) * (len(start) + len(str(numbers.max(initial=0)))))
    _write_numbered(np.frombuffer(start + bytes(PIECE), np.uint8), len(start), numbers, tape)
    return tape.first(len(numbers))


def number_names(
    scan: Callable[[int, Tape], int], indptr: Positions, numbers: Positions
) -> pa.LargeStringArray:
    """Fill in each entry's name's number, and return the distinct names.

    `scan(row, tape)` writes the names from `row` on, fills `indptr`, and returns where it stopped.
    """
    index, row, tape = TextIndex(), 0, Tape.of(2**15, 2**19)
    while row < len(indptr) - 1:
        reached = scan(row, tape)
        if reached == row:
            tape = Tape.of(4 * len(tape.offsets), 4 * len(tape.data))
        start, stop, row = indptr[row], indptr[reached], reached
        numbers[start:stop] = index.add(tape.first(stop - start))
    return index.texts()


@inline
def add_name(tape: Tape, number: int, name: Bytes, size: int) -> bool:
    """Write `name[:size]` as text `number`, if it fits."""
    start = tape.offsets[number]
    if number + 2 > len(tape.offsets) or start + size > len(tape.data):
        return False
    tape.offsets[number + 1] = copy(tape.data, start, frozen(name), 0, size)
    return True


@inline
def append_digits(data: Bytes, size: int, number: int) -> int:
    """Write a number from 0 up after the `size` bytes in `data`, and return its new size."""
    ten, left = np.uint64(10), np.uint64(number)
    end, power = size + 1, ten
    while power <= left:
        end, power = end + 1, power * ten
    for at in range(end - 1, size - 1, -1):
        data[np.uint64(at)], left = _ZERO + left % ten, left // ten
    return end


@kernel
def _write_numbered(prefix: Bytes, size: int, numbers: Positions, tape: Tape) -> None:
    for i in range(len(numbers)):
        end = copy(tape.data, tape.offsets[i], prefix, 0, size)
        tape.offsets[i + 1] = append_digits(tape.data, end, numbers[i])


@kernel
def _write_prefixed(prefix: Bytes, size: int, texts: Texts, tape: Tape) -> None:
    for i in range(len(texts.offsets) - 1):
        end = copy(tape.data, tape.offsets[i], prefix, 0, size)
        tape.offsets[i + 1] = copy(
            tape.data, end, texts.data, texts.offsets[i], texts.offsets[i + 1]
        )
