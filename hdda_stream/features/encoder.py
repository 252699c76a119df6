"""Feeds rows and dicts through a vocabulary, into buffers that stay in the processor's cache."""

from collections import deque
from collections.abc import Callable, Generator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hdda_stream.compiled import inline, kernel
from hdda_stream.errors import InputError
from hdda_stream.features.calling import Unchecked, kernel_with_gil
from hdda_stream.features.encoding import Batch, Source, encode_rows
from hdda_stream.features.encoding_dicts import CRAMPED, NOT_PLAIN, encode_dict
from hdda_stream.features.from_dicts import flatten, rows_from_dicts
from hdda_stream.features.rows import Rows
from hdda_stream.features.slots import FIRST_FEATURE, Slots
from hdda_stream.features.texts import Texts
from hdda_stream.features.vocabulary import Vocabulary
from hdda_stream.helper import ahead
from hdda_stream.memory import Array

_INTEGERS = int, np.integer
#: The learner waits for the first chunk, so that one is small. Later ones double.
_FIRST_CHUNK, _CHUNK = 1 << 14, 1 << 17
_CHUNKS_AHEAD = 3
_ROW_COST = 8  # in entries
_NAMES_PER_ENTRY = 16
_NO_NAMES = Texts.of(pa.nulls(0, pa.large_string()))
_NOTHING_FOUND = np.zeros((1, 2), np.int64)


class Expansion(NamedTuple):
    """How a model derives more features from each row. See `encoding.Expand`."""

    rows_kernel: Callable[..., int]  # `encode_rows`, given its first argument
    dict_kernel: Callable[..., int]  # `encode_dict`, likewise
    recipe: Any = 0
    growth: int = 1  # a row of n entries becomes at most growth * (n + 2)


@inline
def as_given(
    _: Any, slots: Slots, batch: Batch, hashes: Any, start: int, stop: int, adding: bool
) -> int:
    return stop


@kernel
def _encode_rows(
    recipe: Any, slots: Slots, batch: Batch, hashes: Any, source: Source, row: int, limit: int
) -> int:
    return encode_rows(as_given, False, recipe, slots, batch, hashes, source, row, limit)


@kernel_with_gil
def _encode_dict(
    recipe: Any, slots: Slots, batch: Batch, hashes: Any, x: int, label: int, weight: float
) -> int:
    return encode_dict(as_given, False, recipe, slots, batch, hashes, x, label, weight)


AS_GIVEN = Expansion(_encode_rows, _encode_dict)


class Chunk(NamedTuple):
    """Encoded rows."""

    batch: Batch
    rows: int
    slots: int  # the length of the vocabulary after them


class _Names:
    """One batch's names, and their slots in one numbering of the vocabulary."""

    def __init__(self, array: pa.LargeStringArray | None, numbering: Any) -> None:
        self.array, self.numbering = array, numbering
        self.texts = _NO_NAMES if array is None else Texts.of(array)
        self.found, self._entries = _NOTHING_FOUND, 0

    def note(self, entries: int) -> bool:
        """Count entries that use these names. True when it first pays to look them all up."""
        self._entries += entries
        count = len(self.texts.offsets) - 1
        if self.found is not _NOTHING_FOUND or not 1 < count <= _NAMES_PER_ENTRY * self._entries:
            return False
        self.found = np.zeros((count, 2), np.int64)
        return True


class Encoder:
    """Fills `batch`. Labelled rows add their names to `vocabulary`, and other rows never do."""

    def __init__(self, vocabulary: Vocabulary, expansion: Expansion, max_features: int) -> None:
        self.vocabulary = vocabulary
        self.limit = FIRST_FEATURE + max_features
        self.batch = Batch.with_room(0, 0)
        #: The hashes of the names in the row encoded last.
        self.hashes = np.zeros(0, np.uint64)
        self._expansion, self._recipe = expansion, expansion.recipe
        self._names = _Names(None, None)
        self._rows_kernels = {size: Unchecked(expansion.rows_kernel) for size in (4, 8)}
        self._dict_kernel = Unchecked(expansion.dict_kernel)
        self._spares = deque([(self.batch, self.hashes)] * _CHUNKS_AHEAD)  # too small to use
        self._reserve(1, 16)

    def rows(
        self,
        rows: Rows,
        labels: NDArray[np.int8],
        weights: NDArray[np.float64],
        chunk: int = _CHUNK,
    ) -> int:
        """Encode the first rows, up to `chunk` entries but at least one row, and say how many.

        A row that takes the vocabulary past its limit is the last.
        """
        indptr, count = rows.indptr, min(len(labels), chunk // _ROW_COST)
        if indptr[count] - indptr[0] > chunk:
            count = max(1, int(indptr.searchsorted(indptr[0] + chunk)) - 1)
        entries = int(indptr[count] - indptr[0])
        self._reserve(count, entries)
        names = self._names_of(rows)
        unsearched = names.note(entries)
        source = Source(
            _writable(indptr, np.int64),
            _writable(rows.columns, np.int32 if rows.columns.dtype == np.int32 else np.int64),
            _writable(rows.values, np.float64),
            _writable(labels[:count], np.int8),
            _writable(weights[:count], np.float64),
            rows.names is not None,
            names.texts,
            names.found,
            unsearched,
        )
        done, compiled = 0, self._rows_kernels[source.columns.itemsize]
        while True:
            done = compiled.call(*self.buffers(), source, done, self.limit)
            if not self.vocabulary.make_room():
                return int(done)
            source = source._replace(unsearched=False)

    def chunks(
        self,
        rows: Rows,
        labels: NDArray[np.int8],
        weights: NDArray[np.float64],
        stops: range,
        crowded: bool,
    ) -> Generator[Chunk, None, None]:
        """The rows in chunks, which end at each of `stops`, and for good once past the limit.

        While the caller learns one, a second thread may encode the next ones. So until the
        generator is closed, the caller may look only at a chunk's own part of the vocabulary.
        Where no core is idle, it is `crowded`, and light work is not worth handing over.
        """
        size = rows.indptr[-1] - rows.indptr[0] + _ROW_COST * len(rows)
        is_light = rows.names is None and self._expansion is AS_GIVEN
        least = 2 * (_CHUNK if crowded else _FIRST_CHUNK) * (1 + len(stops))
        if size <= least or (crowded and is_light):
            return self._chunks(rows, labels, weights, stops, overlap=False)
        chunks = self._chunks(rows, labels, weights, stops, overlap=True)
        return ahead(chunks, _CHUNKS_AHEAD, "encoder")

    def one(self, x: Any, label: int, weight: float) -> bool:
        """Encode one dict. True if the vocabulary may have grown."""
        outcome: int = self._dict_kernel.call(
            self._recipe, self.vocabulary.slots, self.batch, self.hashes, id(x), label, weight
        )
        if outcome >= CRAMPED:
            self._retry(outcome, x, label, weight)
        return outcome > 0

    def _chunks(
        self, rows: Rows, labels: Array, weights: Array, stops: range, overlap: bool
    ) -> Generator[Chunk, None, None]:
        done, entries = 0, _FIRST_CHUNK if overlap else _CHUNK
        for stop in chain(stops, [len(rows)]):
            while done < stop:
                if overlap:
                    self._spares.append((self.batch, self.hashes))
                    self.batch, self.hashes = self._spares.popleft()
                rest = slice(done, stop)
                count = self.rows(rows[rest], labels[rest], weights[rest], entries)
                yield Chunk(self.batch, count, len(self.vocabulary))
                if len(self.vocabulary) > self.limit:
                    return
                done, entries = done + count, min(2 * entries, _CHUNK)

    def _names_of(self, rows: Rows) -> _Names:
        numbering = self.vocabulary.slots.status  # a new array whenever slots are numbered anew
        if rows.names is not self._names.array or numbering is not self._names.numbering:
            self._names = _Names(rows.names, numbering)
        return self._names

    def _retry(self, outcome: int, x: Any, label: int, weight: float) -> None:
        plain = _flattened(x) if outcome == NOT_PLAIN else x
        self._reserve(1, len(plain))
        while outcome >= CRAMPED:
            self.vocabulary.make_room()
            outcome = self._dict_kernel.call(*self.buffers(), id(plain), label, weight)
            if outcome == NOT_PLAIN:
                if plain is not x:
                    self.rows(rows_from_dicts([x]), np.array([label]), np.array([weight]))
                    return
                self._retry(outcome, x, label, weight)
                return

    def buffers(self) -> tuple[Any, ...]:
        """The kernels' first arguments. Encoding may replace them with larger ones."""
        return self._recipe, self.vocabulary.slots, self.batch, self.hashes

    def _reserve(self, rows: int, entries: int) -> None:
        if rows > len(self.batch.labels) or entries > len(self.hashes):
            rows = max(len(self.batch.labels), 1 << (rows - 1).bit_length())
            entries = max(len(self.hashes), 1 << (entries - 1).bit_length())
            self.batch = Batch.with_room(rows, self._expansion.growth * (entries + 2 * rows))
            self.hashes = np.zeros(entries, np.uint64)


def _flattened(x: Any) -> dict[Any, float]:
    """`flatten(x)`, where features that were numbered still are."""
    if not hasattr(x, "items"):
        raise InputError(f"x must map feature names to values, and is a {type(x).__name__}.")
    flat = flatten(x)
    numbers = {
        str(int(key)): int(key) for key in x if isinstance(key, _INTEGERS) and 0 <= key < 2**63
    }
    return {numbers.get(name, name): value for name, value in flat.items()} if numbers else flat


def _writable(array: Array, dtype: type) -> Array:
    """The one type of array that the kernel is compiled for. It is rarely a copy."""
    return array if array.dtype == dtype and array.flags.carray else np.array(array, dtype)
