"""Conjunctions of a few of a row's features, chosen by MinHash.

Rows that share most features share some crosses, and a table's crosses are fixed sets of columns.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdda_stream.compiled import inline
from hdda_stream.compiled.intrinsics import prefetch, signed
from hdda_stream.compiled.vectors import lane, larger, loader
from hdda_stream.features.derived.tags import (
    CODE_BITS,
    CROSS,
    KNOT_SHIFT,
    append,
    leading_bits,
    recalled,
)
from hdda_stream.features.encoding import Batch
from hdda_stream.features.slots import INTERCEPT, Slots
from hdda_stream.features.texts import mix
from hdda_stream.memory import Array

#: A feature's ticket in the draws: 24 bits of its name's hash, a bit for a number, and its octave.
Tickets = NDArray[np.uint64]
_NAME, IS_NUMBER, _OCTAVE_OF_ONE = np.uint32(0xFFFFFF00), np.uint32(0x80), np.uint32(0x3F)

#: Cross i joins the features that win draws `_DRAWS[i]` to `_DRAWS[i + 1]`.
_DRAWS = np.cumsum([0, 2, 2, 3, 3, 3, 3, 4, 4])
CROSSES = len(_DRAWS) - 1
_CROSS_BITS = 14  # each cross is hashed into this many bits, which bounds their memory
CODES = CROSSES << _CROSS_BITS

#: One for each draw, and spares, as a vector of another length would not stay in registers.
_SHUFFLES = (mix(np.arange(1, 33, dtype=np.uint64)) | np.uint64(1)).astype(np.uint32)
_load_draws = loader(len(_SHUFFLES))


@inline
def ticket_for_one(name_hash: Any) -> Any:
    return name_hash >> np.uint64(32) & _NAME | _OCTAVE_OF_ONE


@inline
def with_octave(ticket: Any, x: float) -> Any:
    """The ticket for another value: its sign, and the low six bits of its exponent."""
    return ticket & _NAME | np.uint32(leading_bits(x, KNOT_SHIFT) & 0x3F | 0x40 * (x < 0))


@inline
def _lots(ticket: Any, shuffles: Any) -> Any:
    """The name decides which lot is highest, and the low byte rides along."""
    return shuffles * np.uint32(ticket & _NAME) | np.uint32(ticket & ~_NAME)


@inline
def add_crosses(
    known: Array, slots: Slots, batch: Batch, at: Any, tickets: Tickets, adding: bool
) -> Any:
    """Append the row's crosses. `known` has a place for each of the CODES."""
    shuffles = _load_draws(_SHUFFLES, 0)
    winners = shuffles * 0
    for i in range(np.uint64(len(tickets))):
        winners = larger(winners, _lots(tickets[i], shuffles))
    for cross in range(CROSSES):
        digest = np.uint64(0)
        for draw in range(_DRAWS[cross], _DRAWS[cross + 1]):
            digest = mix(digest ^ lane(winners, draw))
        code = cross << _CROSS_BITS | signed(digest >> np.uint64(64 - _CROSS_BITS))
        batch.slots[at + np.uint64(cross)] = code
        prefetch(known, code)
    for _ in range(CROSSES):
        code = batch.slots[at]
        slot = recalled(known, code, slots, INTERCEPT, CROSS << CODE_BITS | code, adding)
        at = append(batch, at, slot, 1.0)
    return at


def members(cross: int, tickets: Tickets) -> Array:
    """The positions of the features that a cross joins."""
    shuffles = _SHUFFLES[_DRAWS[cross] : _DRAWS[cross + 1]]
    return np.unique(_lots(tickets[:, None], shuffles).argmax(axis=0))
