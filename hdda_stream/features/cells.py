"""The form that every table and message takes on its way to sparse rows."""

import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hdda_stream.compiled import kernel
from hdda_stream.compiled.intrinsics import load_word
from hdda_stream.features import limits
from hdda_stream.features.arrays import (
    Mask,
    Positions,
    byte_lengths,
    is_ascii,
    joined,
    take,
    text_array,
    to_arrow,
)
from hdda_stream.features.faults import Faults, category_too_long, infinite, repeated
from hdda_stream.features.interning import Tape
from hdda_stream.features.rows import Rows
from hdda_stream.features.text_index import TextIndex
from hdda_stream.features.texts import Texts, copy
from hdda_stream.memory import Array

#: The field whose keys are features under their own names.
FEATURES = "features"

_PREFIX = np.uint64(int.from_bytes(FEATURES.encode(), "little"))
_DOT = ord(".")
_LOWER_CASE = np.uint64(0x2020202020202020)


@dataclass(frozen=True, slots=True)
class Cells:
    """Named values row by row, before they are validated. Each step may overwrite the arrays.

    Cell `i` belongs to the field `names[fields[i]]`. It is a number if `values[i]` is not NaN, and
    then `texts[spellings[i]]` may hold the number as it was typed. Otherwise it is that text, or
    is missing if the text is empty.
    """

    indptr: Positions
    fields: Positions
    values: NDArray[np.float64]
    spellings: Positions
    names: pa.LargeStringArray
    texts: pa.LargeStringArray
    #: Whether it is known that no two fields have the same name.
    distinct: bool = False

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def rows_of(self, cells: Positions) -> Positions:
        return np.searchsorted(self.indptr, cells, side="right") - 1

    def name_of(self, cell: int) -> str:
        return str(self.names[self.fields[cell]].as_py())

    def texts_of(self, cells: Positions) -> pa.LargeStringArray:
        return take(self.texts, self.spellings[cells])

    def in_fields(self, chosen: Mask) -> Positions:
        """The cells of the chosen fields."""
        return np.flatnonzero(chosen.take(self.fields) if chosen.any() else [])

    def words(self, used: Mask) -> Positions:
        """The cells of the used fields that hold text and no number."""
        cells = np.flatnonzero(np.isnan(self.values))
        cells = cells[used[self.fields[cells]]]
        offsets, spellings = Texts.of(self.texts).offsets, self.spellings[cells]
        return cells[offsets[spellings + 1] > offsets[spellings]]

    def unprefixed(self, used: Mask | None = None) -> tuple["Cells", Mask]:
        """The cells with `features.` taken off their names, and the fields that had it.

        `distinct` then speaks only of the `used` fields.
        """
        names, had = Texts.of(self.names), np.empty(len(self.names), bool)
        tape = Tape.of(len(had), len(names.data))
        is_lower_case = _strip_prefix(names, tape, had)
        among = had if used is None else had[used]
        distinct = self.distinct and bool((is_lower_case and among.all()) or not among.any())
        return replace(self, names=tape.first(len(had)), distinct=distinct), had


def composed(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """Texts in Unicode's composed form, so that an accent is the same however it was stored."""
    if is_ascii(texts):
        return texts
    foreign = pc.invert(pc.string_is_ascii(texts))
    forms = (unicodedata.normalize("NFC", text) for text in texts.filter(foreign).to_pylist())
    return pc.replace_with_mask(texts, foreign, text_array(forms))


def rows_from_cells(
    cells: Cells, faults: Faults, used: Mask | None = None, summing: bool = False
) -> Rows:
    """The used fields as features: a number as it is, and a text as `field=text`.

    A name that repeats in a row must repeat its value, unless `summing` adds the values up.
    A row that is listed in `faults` afterwards has arbitrary entries.
    """
    used = np.ones(len(cells.names), bool) if used is None else used
    overlong = used & (byte_lengths(cells.names) > limits.MAX_NAME_BYTES)
    for row in cells.rows_of(cells.in_fields(overlong)):
        faults.add(row, limits.NAME_TOO_LONG)
    used = used & ~overlong

    columns, names = _number_columns(cells, used, faults)
    indptr, culprits = cells.indptr.copy(), np.full(len(cells), -1)
    _collect(
        indptr, cells.fields, cells.values, columns, np.full(len(names), -1), summing, culprits
    )
    rows = Rows(indptr, cells.fields[: indptr[-1]], cells.values[: indptr[-1]], names)
    for row in np.flatnonzero(culprits >= 0):
        column, is_infinite = divmod(int(culprits[row]), 2)
        faults.add(row, (infinite if is_infinite else repeated)(names[column].as_py()))
    for row in np.flatnonzero(np.diff(indptr) > limits.MAX_FEATURES):
        faults.add(row, limits.TOO_WIDE)
    return rows


def _number_columns(
    cells: Cells, used: Mask, faults: Faults
) -> tuple[Positions, pa.LargeStringArray]:
    """Each field's column or -1, and the columns' names. Each word becomes a field of its own."""
    names = cells.names if used.all() else cells.names.filter(to_arrow(used))
    columns, words = np.full(len(used), -1), cells.words(used)
    if cells.distinct and not len(words):
        columns[used] = np.arange(len(names))
        return columns, names
    index = TextIndex()
    columns[used] = index.add(names)
    if len(words):
        categories = index.add(_category_names(cells, words, faults))
        cells.fields[words] = np.arange(len(columns), len(columns) + len(words))
        cells.values[words] = 1.0
        columns = np.concatenate([columns, categories])
    return columns, index.texts()


def _category_names(cells: Cells, words: Positions, faults: Faults) -> pa.LargeStringArray:
    texts = cells.texts_of(words)
    overlong = words[byte_lengths(texts) > limits.MAX_CATEGORY_BYTES]
    for row, cell in zip(cells.rows_of(overlong), overlong, strict=True):
        faults.add(row, category_too_long(cells.name_of(cell)))
    return joined(take(cells.names, cells.fields[words]), "=", composed(texts))


@kernel
def _strip_prefix(names: Texts, tape: Tape, had: Array) -> bool:
    """True if each prefix that it took off was in small letters."""
    is_lower_case = True
    for i in range(len(had)):
        start, stop = names.offsets[i], names.offsets[i + 1]
        had[i] = (
            stop - start > 8
            and load_word(names.data, start) | _LOWER_CASE == _PREFIX
            and names.data[start + 8] == _DOT
        )
        is_lower_case &= not had[i] or load_word(names.data, start) == _PREFIX
        tape.offsets[i + 1] = copy(tape.data, tape.offsets[i], names.data, start + 9 * had[i], stop)
    return is_lower_case


@kernel
def _collect(
    indptr: Array,
    fields: Array,
    values: Array,
    columns: Array,
    latest: Array,
    summing: bool,
    culprits: Array,
) -> None:
    """Turn cells into entries in place, without the missing, the unused and exact repeats.

    A bad row's culprit is twice the column at fault, plus one if its value is infinite.
    """
    count = start = 0
    for row in range(len(culprits)):
        first, stop = count, indptr[row + 1]
        for cell in range(start, stop):
            column, value = columns[fields[cell]], values[cell]
            if column < 0 or np.isnan(value):
                continue
            if latest[column] < first:
                latest[column], fields[count], values[count] = count, column, value
                count += 1
            elif summing:
                value = values[latest[column]] = values[latest[column]] + value
            elif values[latest[column]] != value:
                culprits[row] = 2 * column
            if np.isinf(value):
                culprits[row] = 2 * column + 1
        start, indptr[row + 1] = stop, count
