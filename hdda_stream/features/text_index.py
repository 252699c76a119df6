"""An exact, compact map from text to consecutive numbers, for feature names and entity ids."""

import secrets
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.compiled import inline, kernel
from hdda_stream.compiled.intrinsics import folded_product, frozen, prefetch
from hdda_stream.compiled.vectors import as_words, lane
from hdda_stream.errors import InputError
from hdda_stream.features.texts import PIECE, Bytes, Texts, copy, piece_at, same_bytes
from hdda_stream.memory import Array, grown

ABSENT = -1
MAX_TEXTS = 2**31
#: So many texts stay in the processor's cache, and need no prefetching.
CACHED_TEXTS = 50_000

_LOOKAHEAD = 32
_HALF = np.uint64(32)
_LOW = np.uint64(0xFFFFFFFF)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Table(NamedTuple):
    """An open-addressed hash table beside the texts that it holds."""

    cells: NDArray[np.uint64]  # 0, or the hash's high half and then the text's number + 1
    data: Bytes
    offsets: NDArray[np.int64]
    count: NDArray[np.int64]  # type: ignore[assignment]  # one element
    secret: int  # the hash's key, so that nobody can choose ids that all collide


class TextIndex:
    """Numbers texts in the order in which they are first added.

    A text costs its own bytes and 19 to 30 more.

    >>> index = TextIndex()
    >>> index.add(pa.array(["007", "7", "007"]))
    array([0, 1, 0])
    >>> index.find(pa.array(["7", "8"]))
    array([ 1, -1])
    """

    def __init__(self) -> None:
        self.table = Table(
            np.zeros(16, np.uint64),
            np.zeros(64, np.uint8),
            np.zeros(16, np.int64),
            np.zeros(1, np.int64),
            secrets.randbits(63),
        )
        self._saved = 0
        self._unhashed = 0  # how many texts have no cell yet: all of them, or none

    def __len__(self) -> int:
        return int(self.table.count[0])

    def find(self, texts: pa.LargeStringArray) -> NDArray[np.int64]:
        """Each text's number, or ABSENT."""
        self._hash_all()
        return self._numbers(Texts.of(texts), adding=False)

    def add(self, texts: pa.LargeStringArray) -> NDArray[np.int64]:
        """Each text's number, after adding the new ones."""
        view = Texts.of(texts)
        self.reserve(len(texts), int(view.offsets[-1] - view.offsets[0]))
        return self._numbers(view, adding=True)

    def add_distinct(self, texts: pa.LargeStringArray) -> NDArray[np.int64]:
        """`add`, for texts that `add_distinct` never got before. It puts off hashing them."""
        start, (data, offsets) = len(self), Texts.of(texts)
        if self._unhashed < start:
            return self.add(texts)
        stop = self._unhashed = start + len(texts)
        self._make_room(len(texts), int(offsets[-1] - offsets[0]))
        ends = self.table.offsets[start : stop + 1]
        ends[:] = offsets + (ends[0] - offsets[0])
        self.table.data[ends[0] : ends[-1]] = data[offsets[0] : offsets[-1]]
        self.table.count[0] = stop
        return np.arange(start, stop)

    def add_one(self, text: str) -> int:
        data = np.frombuffer(text.encode(), np.uint8)
        self.reserve(1, len(data))
        return _add_one(self.table, data)

    def erase(self, number: int) -> None:
        """Overwrite a text with control characters. If it comes again, it gets a new number."""
        start, stop = self.table.offsets[number : number + 2]
        digits = np.frombuffer(f"{number:08x}"[::-1].encode(), np.uint8)
        self.table.data[start:stop] = np.resize(digits % 32, stop - start)
        self._saved = 0

    def texts(self) -> pa.LargeStringArray:
        """All texts by number, without a copy."""
        count, table = len(self), self.table  # in this order, as another thread may be adding
        return Texts(table.data, table.offsets[: count + 1]).to_arrow()

    def reserve(self, texts: int, size: int) -> None:
        """Make room for `texts` more, of `size` bytes in all, as `number_of` requires."""
        self._hash_all()
        self._make_room(texts, size)
        cells, needed = self.table.cells, len(self) + texts
        if 4 * needed > 3 * len(cells):
            self.table = self.table._replace(cells=_cells_for(needed))
            _move_cells(cells, self.table.cells)

    def checkpoint(self) -> Checkpoint:
        offsets = self.table.offsets[: len(self) + 1]
        data = self.table.data[: offsets[-1]]
        start, self._saved = self._saved, len(self)
        patches = {
            "offsets": Patch.tail(offsets, start + 1),
            "data": Patch.tail(data, int(offsets[start])),
        }
        return Checkpoint({}, patches)

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        count = self._saved = self._unhashed = len(arrays["offsets"]) - 1
        parts = _cells_for(0), arrays["data"], arrays["offsets"], np.array([count])
        self.table = Table(*parts, self.table.secret)
        self._hash_all()

    def _make_room(self, texts: int, size: int) -> None:
        cells, data, offsets, count, secret = self.table
        if len(self) + texts > MAX_TEXTS:
            raise InputError(f"One process holds at most {MAX_TEXTS:,} distinct names or ids.")
        data = grown(data, int(offsets[len(self)]) + size + PIECE)
        self.table = Table(cells, data, grown(offsets, len(self) + texts + 1), count, secret)

    def _hash_all(self) -> None:
        if self._unhashed:
            cells = _cells_for(len(self))
            _fill_cells(cells, self._digests(Texts.of(self.texts())))
            self.table, self._unhashed = self.table._replace(cells=cells), 0

    def _numbers(self, texts: Texts, adding: bool) -> NDArray[np.int64]:
        numbers = np.empty(len(texts.offsets) - 1, np.int64)
        numbers[: 2 * _LOOKAHEAD] = 0  # the first texts get no guess
        _look_up(self.table, texts, self._digests(texts), adding, numbers)
        return numbers

    def _digests(self, texts: Texts) -> NDArray[np.uint64]:
        digests = np.empty(len(texts.offsets) - 1, np.uint64)
        _digest_all(self.table.secret, texts, digests)
        return digests


def _cells_for(count: int) -> NDArray[np.uint64]:
    """An empty table whose size is a power of two, which `count` texts fill at most 3/4."""
    return np.zeros(1 << max(4, (4 * count // 3).bit_length()), np.uint64)


@inline
def digest_of(secret: int, data: Bytes, start: int, stop: int) -> Any:
    """A quick keyed hash, after wyhash. It decides only where in a table a text lies."""
    key = np.uint64(secret)
    digest = key ^ np.uint64(stop - start) * _ODD
    while True:
        piece = as_words(piece_at(data, start, stop)) ^ key
        first = folded_product(lane(piece, 0) ^ _ODD, lane(piece, 1) + digest)
        digest = folded_product(first ^ folded_product(lane(piece, 2), lane(piece, 3) + _ODD), _ODD)
        start += PIECE
        if start >= stop:
            return digest


@inline
def _home(cells: NDArray[np.uint64], digest: Any) -> Any:
    """Where probing starts. It rises with the hash, so a table moves to a larger one in order."""
    return (digest >> _HALF) * np.uint64(len(cells)) >> _HALF


@inline
def _next(cells: NDArray[np.uint64], at: Any) -> Any:
    return at + np.uint64(1) & np.uint64(len(cells) - 1)


@inline
def _tagged(cells: NDArray[np.uint64], at: Any, digest: Any) -> Any:
    """The first cell from `at` on that is empty or has the digest's high half."""
    while cells[at] and cells[at] >> _HALF != digest >> _HALF:
        at = _next(cells, at)
    return at


@inline
def _probe(table: Table, data: Bytes, start: int, stop: int, digest: Any) -> Any:
    """The position of the text's cell, or of the empty one where it belongs."""
    at = _home(table.cells, digest)
    while True:
        at = _tagged(table.cells, at, digest)
        after = table.cells[at] & _LOW
        if not after:
            return at
        first, size = table.offsets[after - np.uint64(1)], stop - start
        if table.offsets[after] - first == size and same_bytes(
            frozen(table.data), first, data, start, size
        ):
            return at
        at = _next(table.cells, at)


@inline
def _number(cell: Any) -> Any:
    return np.int64(cell & _LOW) - 1


@inline
def _cell(digest: Any, number: Any) -> Any:
    return digest & ~_LOW | np.uint64(number + 1)


@inline
def number_of(table: Table, data: Bytes, start: int, stop: int, digest: Any, adding: bool) -> Any:
    """The number of the text in `data[start:stop]`, or ABSENT. For `adding`, reserve room first."""
    at = _probe(table, data, start, stop, digest)
    if adding and not table.cells[at]:
        number = table.count[0]
        table.offsets[number + 1] = copy(table.data, table.offsets[number], data, start, stop)
        table.cells[at] = _cell(digest, number)
        table.count[0] += 1
    return _number(table.cells[at])


@inline
def likely_number(table: Table, digest: Any) -> Any:
    """A guess at the number of the text with this digest, to prefetch by. It is never negative."""
    at = _tagged(table.cells, _home(table.cells, digest), digest)
    return np.uint64(max(0, _number(table.cells[at])))


@inline
def prefetch_cell(table: Table, digest: Any) -> None:
    home = _home(table.cells, digest)
    prefetch(table.cells, home)
    prefetch(table.cells, home + np.uint64(3))  # probing may run into the next cache line


@inline
def prefetch_text(table: Table, number: Any) -> None:
    prefetch(table.data, table.offsets[number])
    prefetch(table.data, table.offsets[number] + PIECE - 1)


@inline
def _place(cells: NDArray[np.uint64], cell: Any) -> None:
    at = _home(cells, cell)
    while cells[at]:
        at = _next(cells, at)
    cells[at] = cell


@kernel
def _look_up(table: Table, texts: Texts, hashes: Array, adding: bool, numbers: Array) -> None:
    last, is_large = len(hashes) - 1, table.count[0] > CACHED_TEXTS
    for i in range(len(hashes)):
        prefetch_cell(table, hashes[np.uint64(min(i + 3 * _LOOKAHEAD, last))])
        if is_large:  # A hit reads a cell, then an offset, then bytes.
            likely = likely_number(table, hashes[np.uint64(min(i + 2 * _LOOKAHEAD, last))])
            prefetch(table.offsets, likely)
            prefetch(table.offsets, likely + np.uint64(1))
            numbers[np.uint64(min(i + 2 * _LOOKAHEAD, last))] = likely
            prefetch_text(table, np.uint64(numbers[np.uint64(min(i + _LOOKAHEAD, last))]))
        start, stop = texts.offsets[np.uint64(i)], texts.offsets[np.uint64(i + 1)]
        numbers[i] = number_of(table, texts.data, start, stop, hashes[i], adding)


@kernel
def _digest_all(secret: int, texts: Texts, digests: Array) -> None:
    for i in range(np.uint64(len(digests))):
        start, stop = texts.offsets[i], texts.offsets[i + np.uint64(1)]
        digests[i] = digest_of(secret, texts.data, start, stop)


@kernel
def _add_one(table: Table, data: Bytes) -> int:
    digest = digest_of(table.secret, data, 0, len(data))
    number: int = number_of(table, data, 0, len(data), digest, True)
    return number


@kernel
def _move_cells(old: Array, new: Array) -> None:
    for cell in old:
        if cell:
            _place(new, cell)


@kernel
def _fill_cells(cells: Array, hashes: Array) -> None:
    for number in range(len(hashes)):
        prefetch(cells, _home(cells, hashes[min(number + _LOOKAHEAD, len(hashes) - 1)]))
        _place(cells, _cell(hashes[number], number))
