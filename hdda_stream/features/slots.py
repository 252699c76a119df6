"""A vocabulary as compiled code sees it: from a text, a number or a derived key to a slot.

A slot is a feature's row in a model's arrays. Slots are handed out in order of first learning.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdda_stream.compiled import inline, kernel, rare
from hdda_stream.compiled.intrinsics import prefetch
from hdda_stream.features.text_index import (
    CACHED_TEXTS,
    Table,
    digest_of,
    likely_number,
    number_of,
    prefetch_cell,
    prefetch_text,
)
from hdda_stream.features.texts import PIECE, Bytes, hash_bytes, mix
from hdda_stream.memory import Array

#: The slot of every name that was never learned. Its weights stay zero.
UNKNOWN = 0
INTERCEPT = 1
FIRST_FEATURE = 2

#: How a slot was named. DIGITS is a number that first came as text: "7" and 7 are one feature.
NUMBER, DIGITS, TEXT, DERIVED = 1, 2, 3, 4

#: Numbers below this are looked up by position, and the others by hash.
SMALL = 1 << 24
TAG_BITS = 24

_LARGE_TABLE = 1 << 22
_ZERO, _NINE = b"09"

STATUS = np.dtype(
    [
        ("size", np.int64),  # slots in use
        ("hashed", np.int64),  # how many of them are in `cells`
        ("cramped", np.int64),  # an addition found no room, and all fail until Python makes some
        ("wanted_bytes", np.int64),
        ("wanted_number", np.int64),
    ]
)


class Slots(NamedTuple):
    keys: NDArray[np.int64]  # by slot: the number, the text's number in `texts`, or a derived key
    kinds: NDArray[np.uint8]  # by slot
    by_number: NDArray[np.uint32]  # the slots of small numbers
    cells: NDArray[np.uint32]  # an open-addressed table of the slots of other keys
    by_text: NDArray[np.uint32]  # the slot of each of `texts`
    texts: Table
    status: Array  # one STATUS


@inline
def _claim(slots: Slots, key: int, kind: int, fits: bool) -> Any:
    """The next free slot, or UNKNOWN if it or the key's own table needs more room."""
    status = slots.status[0]
    if status.cramped or not fits or status.size == len(slots.keys):
        status.cramped = True
        return UNKNOWN
    slots.keys[status.size], slots.kinds[status.size] = key, kind
    status.size += 1
    return status.size - 1


@inline
def hash_number(number: Any) -> Any:
    return mix(np.uint64(number) + np.uint64(0x9E3779B97F4A7C15))


@inline
def _cell_of(cells: Array, keys: Array, key: int) -> Any:
    """The position of the key's cell, or of the empty one where it belongs."""
    digest = np.uint64(key ^ key >> 29) * np.uint64(0x9E3779B97F4A7C15)
    at = (digest >> np.uint64(32)) * np.uint64(len(cells)) >> np.uint64(32)
    while cells[at] != UNKNOWN and keys[cells[at]] != key:
        at = at + np.uint64(1) & np.uint64(len(cells) - 1)
    return at


@inline
def has_room_for(count: int, cells: int) -> bool:
    """Small tables stay emptier, as a look-up that needs a second try costs three that do not."""
    return (4 if cells < _LARGE_TABLE else 2) * count <= cells


@inline
def _hashed_slot(slots: Slots, key: int, kind: int, adding: bool) -> Any:
    at, status = _cell_of(slots.cells, slots.keys, key), slots.status[0]
    if adding and slots.cells[at] == UNKNOWN:
        fits = has_room_for(status.hashed + 1, len(slots.cells))
        slots.cells[at] = _claim(slots, key, kind, fits)
        status.hashed += slots.cells[at] != UNKNOWN
    return np.int64(slots.cells[at])


@inline
def known_slot(slots: Slots, number: int) -> Any:
    """A quick first try at `number_slot`, which may give UNKNOWN for a number that has a slot."""
    last = np.uint64(len(slots.by_number) - 1)
    return slots.by_number[np.uint64(number) & last] * (np.uint64(number) <= last)


@inline
def number_slot(slots: Slots, number: int, kind: int, adding: bool) -> Any:
    """The slot of a numbered feature, from 0 to 2^63 - 1."""
    if number < len(slots.by_number):
        at = np.uint64(number)
        if adding and slots.by_number[at] == UNKNOWN:
            slots.by_number[at] = _claim(slots, number, kind, True)
        return np.int64(slots.by_number[at])
    if number >= SMALL:
        return _hashed_slot(slots, number, kind, adding)
    if adding:
        status = slots.status[0]
        status.cramped, status.wanted_number = True, number
    return UNKNOWN


@rare
def derived_slot(slots: Slots, parent: int, tag: int, adding: bool) -> Any:
    """The slot of a feature that a model derives from another. It is forgotten with its parent.

    `tag` is below 2^TAG_BITS. A feature with no single parent takes INTERCEPT as its parent.
    """
    return _hashed_slot(slots, ~(parent << TAG_BITS | tag), DERIVED, adding)


@inline
def spelled_number(data: Bytes, start: int, stop: int) -> Any:
    """The number that `str` spells exactly so, or a negative one if there is none below 2^63."""
    if not 0 < stop - start <= 19 or (data[start] == _ZERO and stop - start > 1):
        return -1
    number = np.uint64(0)
    for i in range(start, stop):
        if not _ZERO <= data[i] <= _NINE:
            return -1
        number = number * np.uint64(10) + np.uint64(data[i] - _ZERO)
    return np.int64(number)


@inline
def _has_room(slots: Slots, size: int) -> Any:
    """Whether one more text of `size` bytes fits, by the rules of `TextIndex.reserve`."""
    cells, data, offsets, count, _ = slots.texts
    return (
        count[0] + 2 <= min(len(offsets), len(slots.by_text))
        and 4 * (count[0] + 1) <= 3 * len(cells)
        and offsets[count[0]] + size + PIECE <= len(data)
    )


@inline
def name_hash(data: Bytes, start: int, stop: int) -> Any:
    """A lasting hash of the name in `data[start:stop]`, whatever its letter case."""
    number = spelled_number(data, start, stop)
    return hash_number(number) if number >= 0 else hash_bytes(data, start, stop, True)


@inline
def text_slot(slots: Slots, data: Bytes, start: int, stop: int, adding: bool) -> Any:
    """The slot of the name in `data[start:stop]`."""
    number = spelled_number(data, start, stop)
    if number >= 0:
        return number_slot(slots, number, DIGITS, adding)
    digest = digest_of(slots.texts.secret, data, start, stop)
    number = number_of(slots.texts, data, start, stop, digest, False)
    if number >= 0:
        return np.int64(slots.by_text[np.uint64(number)])
    slot = UNKNOWN
    if adding:
        status = slots.status[0]
        status.wanted_bytes = max(status.wanted_bytes, stop - start)
        slot = _claim(slots, slots.texts.count[0], TEXT, _has_room(slots, stop - start))
        if slot != UNKNOWN:
            slots.by_text[number_of(slots.texts, data, start, stop, digest, True)] = slot
    return slot


@inline
def outgrows_cache(slots: Slots) -> Any:
    return slots.status[0].size > CACHED_TEXTS


@inline
def expect_text(slots: Slots, data: Bytes, start: int, stop: int) -> Any:
    """Begin to fetch a name's cell, and return its digest for `prefetch_texts`."""
    number = spelled_number(data, start, stop)
    if number >= 0:
        prefetch(slots.by_number, number)
        return np.uint64(0)
    digest = digest_of(slots.texts.secret, data, start, stop)
    prefetch_cell(slots.texts, digest)
    return digest


@inline
def prefetch_texts(slots: Slots, digests: NDArray[np.uint64], count: int) -> None:
    """After a cell, a look-up reads an offset and then bytes. Fetch each for a row at once."""
    for i in range(np.uint64(count)):
        digests[i] = likely_number(slots.texts, digests[i])
        prefetch(slots.texts.offsets, digests[i])
        prefetch(slots.by_text, digests[i])
    for i in range(np.uint64(count)):
        prefetch_text(slots.texts, digests[i])


@kernel
def fill_cells(cells: Array, keys: Array, hashed: NDArray[np.int64]) -> None:
    for slot in hashed:
        cells[_cell_of(cells, keys, keys[slot])] = slot
