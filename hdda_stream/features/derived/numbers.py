"""A number's derived features: a line, a curve through knots, and a bucket."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdda_stream.compiled import inline
from hdda_stream.compiled.intrinsics import signed
from hdda_stream.features.derived.tags import (
    BUCKET,
    BUCKET_SHIFT,
    CODE_BITS,
    KNOT,
    KNOT_SHIFT,
    OFFSET,
    SLOPE,
    append,
    leading_bits,
    recalled,
)
from hdda_stream.features.encoding import Batch
from hdda_stream.features.slots import UNKNOWN, Slots, derived_slot
from hdda_stream.memory import Array, aligned_zeros

#: Once a row ends with this many numbers known, later ones get no derived features and are only
#: squashed. So a table of any width has them all, and a million tf-idf weights stay cheap.
MAX_NUMBERS = 256
_CENSUS = np.dtype([("numbers", np.int64), ("before_row", np.int64), ("last_slope", np.int64)])

NO_NUMBER = -1

#: The derived slots of one number between two knots, in the size of a cache line.
_MEMO = np.dtype([("key", np.int64), ("slots", np.uint32, 14)], align=True)
_MEMO_BITS = 13
_SLOPE, _OFFSET, _LOW_KNOT, _HIGH_KNOT, _FIRST_BUCKET = range(5)


class Numbers(NamedTuple):
    census: Array  # one _CENSUS
    memos: Array  # of _MEMO, each holding the last key that hashed to it

    @classmethod
    def none(cls) -> "Numbers":
        return cls(np.zeros(1, _CENSUS), aligned_zeros((1 << _MEMO_BITS,), _MEMO))

    def start_over(self, slopes: NDArray[np.int64]) -> None:
        self.census[0] = len(slopes), len(slopes), slopes.max(initial=0)
        self.memos["slots"] = UNKNOWN


@inline
def _slope_of(numbers: Numbers, slots: Slots, slot: int, adding: bool) -> Any:
    """The slot of a number's slope, or NO_NUMBER if it has none and can get none."""
    census = numbers.census[0]
    has_room, size = census.before_row < MAX_NUMBERS, slots.status[0].size
    slope = derived_slot(slots, slot, SLOPE << CODE_BITS, adding and has_room)
    if slope == size:
        census.numbers, census.last_slope = census.numbers + 1, slope
    return slope if has_room or slope != UNKNOWN else NO_NUMBER


@inline
def find_memo(numbers: Numbers, slots: Slots, slot: int, x: float, adding: bool) -> Any:
    """The position of a memo for this value that has the number's slope, or NO_NUMBER."""
    census = numbers.census[0]
    if slot > census.last_slope and census.before_row >= MAX_NUMBERS:  # slopes follow their parents
        return NO_NUMBER
    key = slot << 12 | leading_bits(x, KNOT_SHIFT)
    at = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _MEMO_BITS)
    memo = numbers.memos[at]
    if memo.key != key or memo.slots[_SLOPE] == UNKNOWN:
        slope = _slope_of(numbers, slots, slot, adding)
        if slope == NO_NUMBER:
            return NO_NUMBER
        for i in range(len(memo.slots)):
            memo.slots[i] = UNKNOWN
        memo.key, memo.slots[_SLOPE] = key, slope
    return signed(at)


@inline
def line_slots(known: Array, slots: Slots, parent: int, adding: bool) -> tuple[Any, Any]:
    """The slots of the slope and the offset, given those of a memo."""
    return known[_SLOPE], recalled(known, _OFFSET, slots, parent, OFFSET << CODE_BITS, adding)


@inline
def add_steps(
    known: Array, slots: Slots, batch: Batch, at: Any, parent: int, x: float, adding: bool
) -> Any:
    """Append the two knots around the value, and its bucket."""
    knot, bucket = leading_bits(x, KNOT_SHIFT), leading_bits(x, BUCKET_SHIFT)
    toward_next = (leading_bits(x, 0) & (1 << KNOT_SHIFT) - 1) / (1 << KNOT_SHIFT)
    low = recalled(known, _LOW_KNOT, slots, parent, KNOT << CODE_BITS | knot, adding)
    high = recalled(known, _HIGH_KNOT, slots, parent, KNOT << CODE_BITS | knot + 1, adding)
    place = _FIRST_BUCKET + (bucket & 7)
    within = recalled(known, place, slots, parent, BUCKET << CODE_BITS | bucket, adding)
    at = append(batch, append(batch, at, low, 1 - toward_next), high, toward_next)
    return append(batch, at, within, 1.0)
