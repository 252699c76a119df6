"""What a derived feature is, how it is named, and how it joins a row."""

from typing import Any

import numpy as np

from hdda_stream.compiled import inline
from hdda_stream.compiled.intrinsics import signed
from hdda_stream.features.encoding import Batch
from hdda_stream.features.slots import UNKNOWN, Slots, derived_slot
from hdda_stream.memory import Array

#: What a slot is to a model. A derived slot's tag is its role and then a code.
PRESENT, SLOPE, OFFSET, KNOT, BUCKET, CROSS, BASELINE = range(7)
CODE_BITS = 20

#: Knots are the powers of two, and eight buckets lie between two of them. Either's code is the
#: leading bits of the float.
KNOT_SHIFT, BUCKET_SHIFT = 52, 49


@inline
def leading_bits(x: float, shift: int) -> int:
    return signed(np.float64(x).view(np.uint64) >> np.uint64(shift))


@inline
def recalled(known: Array, i: Any, slots: Slots, parent: int, tag: Any, adding: bool) -> Any:
    """A derived slot, which `known[i]` keeps once it is found. That saves a walk of the table."""
    if known[np.uint64(i)] == UNKNOWN:
        known[np.uint64(i)] = derived_slot(slots, parent, signed(tag), adding)
    return known[np.uint64(i)]


@inline
def append(batch: Batch, at: Any, slot: Any, value: float) -> Any:
    batch.slots[at], batch.values[at] = slot, value
    return at + np.uint64(1)


def derived_name(parent: str | int, tag: int) -> str:
    """
    >>> derived_name("amount", KNOT << CODE_BITS | 1029)
    'amount [near 64.0]'
    """
    role, code = divmod(tag, 1 << CODE_BITS)
    if role == CROSS:
        return f"[cross {code}]"
    if role == KNOT:
        return f"{parent} [near {_float_of(code << KNOT_SHIFT)}]"
    if role == BUCKET:
        low, high = (_float_of(edge << BUCKET_SHIFT) for edge in (code, code + 1))
        return f"{parent} [{low} to {high}]"
    return f"{parent} [{'slope' if role == SLOPE else 'offset'}]"


def _float_of(bits: int) -> float:
    return float(np.uint64(bits).view(np.float64))
