"""Arrow tables as sparse rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_stream.compiled import kernel
from hdda_stream.errors import InputError
from hdda_stream.features import limits
from hdda_stream.features.arrays import Positions, joined, take, text_array, to_arrow, to_numpy
from hdda_stream.features.cells import Cells, rows_from_cells
from hdda_stream.features.faults import Faults, quoted
from hdda_stream.features.interning import prefixed
from hdda_stream.features.rows import Rows
from hdda_stream.features.text_index import TextIndex
from hdda_stream.memory import Array

_is = pa.types
_LISTS = pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray, pa.ListViewArray


class _Leaf(NamedTuple):
    """A flat array of values: `counts[row]` of them for each row, each named `names[fields[i]]`."""

    counts: Positions
    fields: Positions
    names: pa.LargeStringArray
    values: pa.Array
    distinct: bool = False  # whether no name is there twice


def rows_from_table(table: pa.Table | pa.RecordBatch) -> Rows:
    """Every column of a table as features.

    >>> table = pa.table({"n": [2], "user": [{"os": "ios"}], "tags": [["a"]], "v": [[0.5]]})
    >>> list(rows_from_table(table).dicts())
    [{'n': 2.0, 'user.os=ios': 1.0, 'tags=a': 1.0, 'v.0': 0.5}]
    """
    faults = Faults()
    rows = rows_from_cells(cells_from_table(table).unprefixed()[0], faults)
    faults.raise_first()
    return rows


def cells_from_table(
    table: pa.Table | pa.RecordBatch,
    spelled: Callable[[pa.LargeStringArray], bool] = lambda names: False,
) -> Cells:
    """A table's values row by row. Numbers keep their text if their names are `spelled`."""
    ones, zeros = np.ones(len(table), np.int64), np.zeros(len(table), np.int64)
    leaves = [
        leaf
        for name, column in zip(table.schema.names, table.columns, strict=True)
        for leaf in _leaves(_Leaf(ones, zeros, text_array([name]), whole(column)), 1)
    ]
    indptr = np.zeros(len(table) + 1, np.int64)
    np.cumsum(sum((leaf.counts for leaf in leaves), zeros), out=indptr[1:])
    if len(leaves) == 1 and _is_number(leaves[0].values.type) and not spelled(leaves[0].names):
        _, fields, only_names, numbers, distinct = leaves[0]  # a map of numbers is in order already
        spellings = np.zeros(len(fields), np.int64)
        return Cells(
            indptr,
            fields.copy(),
            _numbers(numbers),
            spellings,
            only_names,
            text_array([""]),
            distinct,
        )
    return _interleaved(leaves, indptr, spelled)


def _interleaved(
    leaves: list[_Leaf], indptr: Positions, spelled: Callable[[pa.LargeStringArray], bool]
) -> Cells:
    fields, values = np.empty(indptr[-1], np.int64), np.empty(indptr[-1])
    spellings, cursors = np.zeros(indptr[-1], np.int64), indptr[:-1].copy()
    names, texts, named, written = [text_array([])], [text_array([""])], 0, 1
    for leaf in leaves:
        numeric = _is_number(leaf.values.type)
        if not numeric or spelled(leaf.names):
            texts.append(_spell(leaf))
            _scatter(leaf.counts, cursors, np.arange(len(leaf.fields)), written, spellings)
            written += len(leaf.fields)
        numbers = _numbers(leaf.values) if numeric else np.full(len(leaf.fields), np.nan)
        _scatter(leaf.counts, cursors, numbers.view(np.int64), 0, values.view(np.int64))
        _scatter(leaf.counts, cursors, leaf.fields, named, fields)
        names.append(leaf.names)
        named += len(leaf.names)
        cursors += leaf.counts
    return Cells(indptr, fields, values, spellings, *map(pa.concat_arrays, (names, texts)))


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array of its plain type."""
    if isinstance(column, pa.ChunkedArray):
        chunks = column.chunks or [pa.nulls(0, column.type)]
        column = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if isinstance(column, pa.ExtensionArray) and not isinstance(column.type, pa.UuidType):
        return whole(column.storage)
    if isinstance(column, pa.DictionaryArray):
        values = column.dictionary
        values = values.cast(pa.large_string()) if _is.is_string_view(values.type) else values
        return whole(values.take(column.indices))
    return column


def as_text(array: pa.Array) -> pa.LargeStringArray:
    """Flat values as text, with the number 7.0 as `7` and NaN as null."""
    if isinstance(array.type, pa.UuidType):
        texts = text_array(str(value or "") for value in array.to_pylist())
        return texts.take(to_arrow(np.arange(len(array)), to_numpy(array.is_valid(), bool)))
    if not _is.is_floating(array.type):
        return array.cast(pa.large_string())
    values = to_numpy(array, np.float64, np.nan)
    integral = (np.abs(values) < 2.0**63) & (values == np.floor(values))
    integers = to_arrow(np.where(integral, values, 0).astype(np.int64))
    others = to_arrow(values, ~np.isnan(values) & ~integral)
    return pc.if_else(to_arrow(integral), as_text(integers), others.cast(pa.large_string()))


def is_map(kind: pa.DataType) -> bool:
    """Whether it is a map, or the list of keys and values that some libraries make of one."""
    items = kind.value_type if _is.is_list(kind) or _is.is_large_list(kind) else None
    is_pairs = items is not None and _is.is_struct(items) and items.names == ["key", "value"]
    return bool(is_pairs or _is.is_map(kind))


def _leaves(node: _Leaf, depth: int) -> Iterator[_Leaf]:
    array = node.values
    if depth > limits.MAX_DEPTH:
        raise InputError(f"Column {quoted(node.names[0])}: {limits.TOO_DEEP}")
    if isinstance(array, pa.StructArray):
        for field, child in zip(array.type, array.flatten(), strict=True):
            names = joined(node.names, f".{field.name}")
            yield from _leaves(node._replace(names=names, values=whole(child)), depth + 1)
    elif isinstance(array, _LISTS):
        yield from _leaves(_elements(node), depth + 1)
    else:
        yield node


def _elements(node: _Leaf) -> _Leaf:
    """The contents of a map or list. A list's texts share its name, and the rest add a position."""
    array = node.values
    if isinstance(array, pa.MapArray):  # Arrow flattens only a plain list.
        offsets = to_arrow(to_numpy(array.offsets, np.int32))
        array = pa.ListArray.from_arrays(offsets, array.values, mask=array.is_null())
    lengths = to_numpy(array.value_lengths(), np.int64)
    ends = np.concatenate([[0], np.cumsum(lengths)])
    counts = np.diff(ends[np.concatenate([[0], np.cumsum(node.counts)])])
    items = whole(array.flatten())

    if is_map(node.values.type):
        keys = items.flatten()[0]
        # Nothing keeps a dictionary's values from repeating.
        (codes, suffixes), distinct = _encoded(keys), not isinstance(keys, pa.DictionaryArray)
        items = whole(items.flatten()[1])
    elif _is_number(items.type) or _is.is_nested(items.type):
        codes = np.arange(ends[-1]) - np.repeat(ends[:-1], lengths)
        suffixes, distinct = as_text(to_arrow(np.arange(lengths.max(initial=0)))), True
    else:
        return _Leaf(counts, np.repeat(node.fields, lengths), node.names, items)

    if len(node.names) == 1:
        return _Leaf(counts, codes, prefixed(f"{node.names[0]}.", suffixes), items, distinct)
    pairs = np.repeat(node.fields, lengths) * len(suffixes) + codes
    pairs, fields = np.unique(pairs, return_inverse=True)
    parents, codes = np.divmod(pairs, max(len(suffixes), 1))
    names = joined(take(node.names, parents), ".", take(suffixes, codes))
    return _Leaf(counts, fields, names, items)


def _encoded(keys: pa.Array) -> tuple[Positions, pa.LargeStringArray]:
    if _is.is_integer(keys.type):
        keys = keys.dictionary_encode()
    if isinstance(keys, pa.DictionaryArray) and not keys.null_count:
        return to_numpy(keys.indices, np.int64), as_text(keys.dictionary)
    index, texts = TextIndex(), as_text(whole(keys))
    # In parts, as the index makes room for every text that it is given to be new.
    codes = [index.add(texts[at : at + 2**15]) for at in range(0, len(texts) + 1, 2**15)]
    return np.concatenate(codes), index.texts()


def _is_number(kind: pa.DataType) -> bool:
    tests = _is.is_floating, _is.is_integer, _is.is_boolean, _is.is_decimal, _is.is_duration
    return any(test(kind) for test in tests)


def _numbers(array: pa.Array) -> Array:
    if _is.is_decimal(array.type):
        array = as_text(array)  # Arrow's direct cast is not correctly rounded.
    elif _is.is_duration(array.type):
        per_second = 1000 ** ["s", "ms", "us", "ns"].index(array.type.unit)
        return _numbers(array.view(pa.int64())) / float(per_second)
    return to_numpy(array, np.float64, np.nan)


def _spell(leaf: _Leaf) -> pa.LargeStringArray:
    try:
        return pc.coalesce(as_text(leaf.values), text_array([""])[0])
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"Column {quoted(leaf.names[0])} holds {leaf.values.type} values that are neither"
            " numbers nor UTF-8 text. Leave it out with --drop."
        ) from error


@kernel
def _scatter(counts: Array, cursors: Array, source: Array, shift: int, target: Array) -> None:
    """Copy each row's run of `source`, plus `shift`, to where the row's cursor points."""
    start = 0
    for row in range(len(counts)):
        for i in range(counts[row]):
            target[np.uint64(cursors[row] + i)] = source[np.uint64(start + i)] + shift
        start += counts[row]
