"""A `features` map from whole numbers to values. As in svmlight, its keys need not become text."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from hdda_stream.features import limits
from hdda_stream.features.arrays import bytes_of, to_numpy
from hdda_stream.features.from_matrix import survey
from hdda_stream.features.rows import Rows

_is = pa.types


def is_numbered_map(kind: pa.DataType) -> bool:
    if not _is.is_map(kind) or not _is.is_integer(kind.key_type) or kind.key_type == pa.uint64():
        return False
    return bool(_is.is_floating(kind.item_type) or _is.is_integer(kind.item_type))


def clean_rows(maps: pa.MapArray) -> Rows | None:
    """The maps as they are, if each has rising keys from 0 up and only finite values."""
    indptr = to_numpy(maps.offsets, np.int64)
    keys, items = maps.values[indptr[0] : indptr[-1]].flatten()
    rows = Rows(
        indptr - indptr[0], to_numpy(keys, np.int64), to_numpy(items, np.float64, np.nan), None
    )
    widths = np.diff(indptr)
    if widths.max(initial=0) > limits.MAX_FEATURES or widths[to_numpy(maps.is_null(), bool)].any():
        return None
    is_negative, is_unsorted, is_finite = survey(rows.indptr, rows.columns, rows.values)
    return rows if is_finite and not is_negative and not is_unsorted else None


def with_numbers(rows: Rows) -> Rows:
    """Rows that were read from such maps by name, numbered again unless a key is negative."""
    if rows.names is None or ord("-") in bytes_of(rows.names):
        return rows
    return replace(rows, columns=to_numpy(rows.names, np.int64)[rows.columns], names=None)
