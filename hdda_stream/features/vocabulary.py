"""The exact map between feature names and the rows of a model's arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.features.arrays import take
from hdda_stream.features.slots import (
    DERIVED,
    DIGITS,
    FIRST_FEATURE,
    NUMBER,
    SMALL,
    STATUS,
    TAG_BITS,
    TEXT,
    Slots,
    fill_cells,
    has_room_for,
)
from hdda_stream.features.text_index import TextIndex
from hdda_stream.memory import Array, grown

Name = str | int
Positions = NDArray[np.int64]

_TAG_MASK = (1 << TAG_BITS) - 1


class Vocabulary:
    """Real names, never hashed together. Compiled code adds to it through `slots`.

    A number costs 13 to 41 bytes whatever its size, and a text 32 to 43 bytes beside its own.
    """

    slots: Slots
    _texts: TextIndex
    _saved: int
    _size: memoryview
    _cramped: memoryview

    def __init__(self) -> None:
        self._index(
            np.zeros(FIRST_FEATURE, np.int64), np.zeros(FIRST_FEATURE, np.uint8), TextIndex()
        )

    def __len__(self) -> int:
        """The number of slots, the two reserved ones included."""
        size: int = self._size[0]
        return size

    def names(self, slots: Positions) -> list[Name]:
        """The names of real features, each as it first came: as a number or as text."""
        keys, kinds = self.slots.keys[slots], self.slots.kinds[slots]
        names = keys.astype(object)
        names[kinds == DIGITS] = [str(number) for number in names[kinds == DIGITS]]
        names[kinds == TEXT] = take(self._texts.texts(), keys[kinds == TEXT]).to_pylist()
        return list(names)

    def origins(self, slots: Positions) -> tuple[Positions, Positions]:
        """Each slot's parent and tag. A slot that is not derived is its own parent, with tag -1."""
        derived, codes = self.slots.kinds[slots] == DERIVED, ~self.slots.keys[slots]
        return np.where(derived, codes >> TAG_BITS, slots), np.where(derived, codes & _TAG_MASK, -1)

    def make_room(self) -> bool:
        """Grow whatever stopped an addition. False if nothing did."""
        if not self._cramped[0]:
            return False
        keys, kinds, by_number, cells, by_text, _, status = self.slots
        _, hashed, _, wanted_bytes, wanted_number = status.item()
        self._texts.reserve(1, wanted_bytes)
        if not has_room_for(hashed + 1, len(cells)):
            cells = _cells(keys, np.sort(cells[cells > 0]).astype(np.int64))
        if wanted_number >= len(by_number):
            by_number = np.pad(by_number, (0, _room_for(wanted_number) - len(by_number)))
        keys = grown(keys, len(self) + 1)
        self.slots = Slots(
            keys,
            grown(kinds, len(keys)),
            by_number,
            cells,
            grown(by_text, len(self._texts) + 2),
            self._texts.table,
            status,
        )
        status[0] = len(self), hashed, False, 0, 0
        return True

    def keep_best(self, merits: NDArray[np.float64], count: int) -> Positions:
        """Forget all but `count` features, and return the old slots of those that remain.

        The newer of two equal features stays. A feature stays as long as one derived from it does.
        """
        parents, tags = self.origins(np.arange(len(self)))
        merits = merits.copy()
        np.maximum.at(merits, parents, merits.copy())
        ranking = np.lexsort((tags < 0, merits))
        best = ranking[ranking >= FIRST_FEATURE][-count:]
        kept = np.concatenate([np.arange(FIRST_FEATURE), np.sort(best)])

        keys, kinds, texts = self.slots.keys[kept], self.slots.kinds[kept], TextIndex()
        keys[kinds == TEXT] = texts.add(take(self._texts.texts(), keys[kinds == TEXT]))
        derived = kept[kinds == DERIVED]
        moved_parents = np.searchsorted(kept, parents[derived])
        keys[kinds == DERIVED] = ~(moved_parents << TAG_BITS | tags[derived])
        self._index(keys, kinds, texts)
        return kept

    def arrays(self) -> dict[str, Array]:
        """Views of all that `restore` needs."""
        table, count = self._texts.table, len(self._texts)
        return {
            "keys": self.slots.keys[: len(self)],
            "kinds": self.slots.kinds[: len(self)],
            "offsets": table.offsets[: count + 1],
            "data": table.data[: table.offsets[count]],
        }

    def checkpoint(self) -> Checkpoint:
        arrays, start, self._saved = self.arrays(), self._saved, len(self)
        patches = {name: Patch.tail(arrays[name], start) for name in ("keys", "kinds")}
        return Checkpoint({}, patches | self._texts.checkpoint().patches)

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        texts = TextIndex()
        texts.restore(header, arrays)
        self._index(arrays["keys"], arrays["kinds"], texts)
        self._saved = len(self)

    def _index(self, keys: Positions, kinds: NDArray[np.uint8], texts: TextIndex) -> None:
        """Build the look-up tables from each slot's key."""
        numbered = (kinds == NUMBER) | (kinds == DIGITS)
        small = np.flatnonzero(numbered & (keys < SMALL))
        hashed = np.flatnonzero((numbered & (keys >= SMALL)) | (kinds == DERIVED))
        by_number = np.zeros(_room_for(int(keys[small].max(initial=0))), np.uint32)
        by_number[keys[small]] = small
        by_text = np.flatnonzero(kinds == TEXT).astype(np.uint32)
        status = np.array([(len(keys), len(hashed), False, 0, 0)], STATUS)

        cells = _cells(keys, hashed)
        self.slots = Slots(keys, kinds, by_number, cells, by_text, texts.table, status)
        self._texts, self._saved = texts, 0
        # Reading a memoryview takes a fifth of the time of reading an array.
        self._size, self._cramped = status["size"].data, status["cramped"].data


def _room_for(number: int) -> int:
    """A power of two, so that its bits are a mask and it never passes SMALL."""
    return 1 << number.bit_length()


def _cells(keys: Positions, hashed: Positions) -> NDArray[np.uint32]:
    """A table of the `hashed` slots, with room for one more."""
    size = 16
    while not has_room_for(len(hashed) + 1, size):
        size *= 2
    cells = np.zeros(size, np.uint32)
    if len(hashed):
        fill_cells(cells, keys, hashed)
    return cells
