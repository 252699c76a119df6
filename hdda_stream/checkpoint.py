"""How a part hands its state to the store, at a cost that follows what changed."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hdda_stream.compiled import kernel
from hdda_stream.compiled.intrinsics import lowest_bit
from hdda_stream.memory import Array, grown, put_rows, take_rows


class Patch(NamedTuple):
    """New values for some rows of an array that is now `length` rows long.

    `where` is the rows' positions, or the first position of a run of them. Rows that no patch has
    set are zero. `values` is a copy: the store may write it long after it was taken.
    """

    length: int
    where: int | NDArray[np.int64]
    values: Array

    @classmethod
    def whole(cls, array: Array) -> "Patch":
        return cls.tail(array, 0)

    @classmethod
    def tail(cls, array: Array, start: int) -> "Patch":
        """The rows from `start` on, for an array that only grows."""
        values = np.empty_like(array[start:], order="C")
        put_rows(values, 0, array[start:])
        return cls(len(array), start, values)

    @classmethod
    def at(cls, array: Array, positions: NDArray[np.int64]) -> "Patch":
        return cls(len(array), positions, take_rows(array, positions))

    def apply(self, array: Array) -> None:
        put_rows(array, self.where, self.values)


class Checkpoint(NamedTuple):
    """A small JSON header, always whole, and a patch for each array that changed."""

    header: dict[str, Any]
    patches: dict[str, Patch]


class Durable(Protocol):
    """A part whose state outlives the process."""

    def checkpoint(self) -> Checkpoint:
        """What changed since the last checkpoint or restore, or since the part was made.

        Taking a checkpoint never changes a later result.
        """

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        """Become the part that gave these patches. `self` is new, and may keep the arrays."""


class ChangedRows:
    """The positions of an array's rows that were written since they were last taken."""

    def __init__(self) -> None:
        self._marks = np.zeros(0, np.uint64)  # one bit a row
        self._used = np.zeros(1, np.int64)  # the words of `_marks` that are not zero, and a spare
        self._count = 0

    def add(self, positions: NDArray[np.int64], length: int) -> None:
        """Note `positions` in an array of `length` rows. Negative ones are ignored."""
        self._marks = grown(self._marks, length // 64 + 1)
        self._used = grown(self._used, len(self._marks) + 1)
        self._count = _mark(self._marks, self._used, self._count, positions)

    def take(self) -> NDArray[np.int64]:
        """The noted positions, in order. They are then forgotten."""
        used, self._count = np.sort(self._used[: self._count]), 0
        positions = np.empty(np.bitwise_count(self._marks[used]).sum(dtype=np.int64), np.int64)
        _unmark(self._marks, used, positions)
        return positions


@kernel
def _mark(marks: Array, used: Array, count: int, positions: Array) -> int:
    for position in positions:
        if position >= 0:
            word = np.uint64(position >> 6)
            if not marks[word]:
                used[count], count = word, count + 1
            marks[word] |= np.uint64(1) << np.uint64(position & 63)
    return count


@kernel
def _unmark(marks: Array, used: Array, positions: Array) -> None:
    count = 0
    for word in used:
        found, marks[word] = marks[word], 0
        while found:
            positions[count], count = 64 * word + np.int64(lowest_bit(found)), count + 1
            found &= found - np.uint64(1)
