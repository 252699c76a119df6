"""SciPy and NumPy matrices as sparse rows, whose features are named by their column numbers."""

from typing import Any

import numpy as np

from hdda_stream.compiled import kernel
from hdda_stream.errors import InputError
from hdda_stream.features.faults import infinite
from hdda_stream.features.rows import Rows
from hdda_stream.memory import Array


def rows_from_matrix(matrix: Any) -> Rows:
    """NaN is missing, and entries that repeat in a row add up, as SciPy reads them.

    >>> list(rows_from_matrix(np.array([[0.5, np.nan, 2]])).dicts())
    [{0: 0.5, 2: 2.0}]
    """
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"X must be a matrix of numbers, not {matrix.ndim}-D of {matrix.dtype}.")
    return _dense(matrix) if isinstance(matrix, np.ndarray) else _sparse(matrix.tocsr())


def _dense(matrix: Any) -> Rows:
    count, width = matrix.shape
    values = np.ma.filled(matrix.astype(np.float64, copy=False), np.nan)
    indptr, columns = np.arange(count + 1) * width, np.tile(np.arange(width), count)
    rows = Rows(indptr, columns, np.require(np.ravel(values), None, ["C", "W"]), None)
    return rows if np.isfinite(rows.values).all() else _without_missing(rows)


def _sparse(matrix: Any) -> Rows:
    # SciPy checks little when it builds a matrix, and kernels trust what they are given.
    indptr = np.require(matrix.indptr, np.int64, ["C", "W"])
    size, is_narrow = indptr[-1], matrix.indices.dtype == np.int32
    columns = np.require(matrix.indices[:size], np.int32 if is_narrow else np.int64, ["C", "W"])
    values = np.require(matrix.data[:size], np.float64, ["C", "W"])
    is_whole = indptr[0] == 0 and size == len(columns) == len(values)
    if not is_whole or (np.diff(indptr) < 0).any():
        raise InputError("X is no valid CSR matrix: indptr decreases, or does not fit the data.")
    is_negative, is_unsorted, is_finite = survey(indptr, columns, values)
    if is_negative:
        raise InputError("X is no valid CSR matrix: an index is negative.")
    if is_unsorted:
        matrix = matrix.copy()
        matrix.sum_duplicates()
        return _sparse(matrix)
    rows = Rows(indptr, columns, values, None)
    return rows if is_finite else _without_missing(rows)


def _without_missing(rows: Rows) -> Rows:
    for entry in np.flatnonzero(np.isinf(rows.values))[:1]:
        row = rows.indptr.searchsorted(entry, "right")
        raise InputError(f"row {row}: {infinite(str(rows.columns[entry]))}")
    present = ~np.isnan(rows.values)
    indptr = np.concatenate([[0], np.cumsum(present)])[rows.indptr]
    return Rows(indptr, rows.columns[present], rows.values[present], None)


@kernel
def survey(indptr: Array, columns: Array, values: Array) -> tuple[bool, bool, bool]:
    """Whether any column is negative, whether any fails to rise, and whether all values are finite.

    It is one pass with no branch, since memory is slower than any of the tests.
    """
    one, negatives, falls, others = np.uint64(1), 0, 0, 0
    for i in range(one, np.uint64(len(columns))):
        negatives += columns[i] < 0
        falls += columns[i] <= columns[i - one]
        others += not abs(values[i]) < np.inf
    for row in range(len(indptr) - 1):
        start = indptr[row]
        if start < indptr[row + 1]:
            falls -= start > 0 and columns[start] <= columns[start - 1]
            negatives += columns[start] < 0
            others += not abs(values[start]) < np.inf
    return negatives > 0, falls > 0, others == 0
