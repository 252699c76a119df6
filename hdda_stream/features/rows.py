"""The batch of sparse rows that readers make, models score and the row store keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hdda_stream.compiled import kernel
from hdda_stream.features.arrays import to_arrow
from hdda_stream.features.interning import numbered
from hdda_stream.features.text_index import TextIndex
from hdda_stream.features.texts import Texts
from hdda_stream.memory import Array


@dataclass(frozen=True, slots=True)
class Rows:
    """Validated sparse rows in CSR form, with the real names of their columns.

    Row `i` holds entries `indptr[i]` to `indptr[i + 1]`, and `indptr[0]` need not be zero. Values
    are finite, and no row names a feature twice. A missing value has no entry, a zero may have
    one, and a category is the entry `column=value` with the value 1.

    Columns are positions in `names`, which are distinct and belong to this batch alone, so a
    reader needs no model's vocabulary. Where `names` is None, as for svmlight and CSR input, each
    column number is itself the feature's name.

    All arrays are contiguous and writable, so that kernels compile for one type. Columns have 64
    bits, but a SciPy matrix's may keep their 32, which spares a copy.
    """

    indptr: NDArray[np.int64]
    columns: Array
    values: NDArray[np.float64]
    names: pa.LargeStringArray | None = field(repr=False)

    @classmethod
    def empty(cls, count: int) -> "Rows":
        """`count` rows with no features."""
        return cls(np.zeros(count + 1, np.int64), np.zeros(0, np.int64), np.zeros(0), None)

    @classmethod
    def concat(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        columns, names = [part.columns[part.entries] for part in parts], parts[0].names
        if any(part.names is not names for part in parts):
            index, parts = TextIndex(), [part.compact() for part in parts]
            columns = [index.add(p.names)[p.columns] for p in map(Rows.named, parts)]
            names = index.texts()
        indptr = np.cumsum(np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]))
        values = np.concatenate([part.values[part.entries] for part in parts])
        return cls(indptr, np.concatenate(columns), values, names)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, span: slice) -> "Rows":
        """A run of rows, without a copy."""
        start, stop, _ = span.indices(len(self))
        return Rows(self.indptr[start : stop + 1], self.columns, self.values, self.names)

    @property
    def entries(self) -> slice:
        """The part of `columns` and `values` that these rows use."""
        return slice(int(self.indptr[0]), int(self.indptr[-1]))

    def take(self, positions: NDArray[np.int64]) -> "Rows":
        starts = self.indptr[positions]
        indptr = np.zeros(len(positions) + 1, np.int64)
        np.cumsum(self.indptr[positions + 1] - starts, out=indptr[1:])
        taken = Rows(indptr, np.empty(indptr[-1], np.int64), np.empty(indptr[-1]), self.names)
        _gather(self.columns, self.values, starts, indptr, taken.columns, taken.values)
        return taken

    def compact(self) -> "Rows":
        """The same rows, with only the entries and names that they use."""
        columns, names = self.columns[self.entries], self.names
        if names is not None:
            columns, used = columns.copy(), np.empty(min(len(names), len(columns)), np.int64)
            count = _renumber(columns, np.zeros(len(names), np.int64), used)
            names = names.take(to_arrow(used[:count]))
        return Rows(self.indptr - self.indptr[0], columns, self.values[self.entries], names)

    def named(self) -> "Rows":
        """The same rows, with numbered features named by their digits."""
        if self.names is not None:
            return self
        used, columns = np.unique(self.columns, return_inverse=True)
        return Rows(self.indptr, columns, self.values, to_arrow(used).cast(pa.large_string()))

    def hashed(self) -> tuple["Rows", NDArray[np.uint64]]:
        """The same rows over other columns, and a lasting hash of each one's name or digits."""
        if self.names is not None:
            return self, Texts.of(self.names).hashes()
        digits = numbered("", self.columns[self.entries].astype(np.int64, copy=False))
        return replace(self.compact(), columns=np.arange(len(digits))), Texts.of(digits).hashes()

    def dicts(self) -> Iterator[dict[Any, float]]:
        """Each row as River takes it."""
        rows = self.compact()
        keys = rows.columns
        if rows.names is not None:
            keys = np.array(rows.names.to_pylist(), dtype=object)[keys]
        for start, stop in zip(rows.indptr[:-1].tolist(), rows.indptr[1:].tolist(), strict=True):
            yield dict(
                zip(keys[start:stop].tolist(), rows.values[start:stop].tolist(), strict=True)
            )


@kernel
def _gather(
    columns: Array, values: Array, starts: Array, indptr: Array, to_columns: Array, to_values: Array
) -> None:
    for row in range(len(starts)):
        shift = starts[row] - indptr[row]
        for entry in range(indptr[row], indptr[row + 1]):
            to_columns[entry] = columns[entry + shift]
            to_values[entry] = values[entry + shift]


@kernel
def _renumber(columns: Array, ranks: Array, used: Array) -> int:
    """Number the columns by first use, list the old numbers in `used`, and count them."""
    count = 0
    for entry in range(len(columns)):
        column = columns[entry]
        if not ranks[column]:
            used[count] = column
            count += 1
            ranks[column] = count
        columns[entry] = ranks[column] - 1
    return count
