"""Large arrays, where the cost is in fresh pages and cache misses: making, growing and copying."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from hdda_stream.compiled import kernel
from hdda_stream.compiled.intrinsics import copy_bytes, frozen, prefetch

Array = NDArray[Any]

_LARGE_BYTES, _LEAP, _LEAP_BYTES = 1 << 23, 32, 1 << 28
_CACHE_LINE = 64
_ROWS_AHEAD = 64


def pooled(count: int, dtype: DTypeLike) -> Array:
    """Like `np.empty`, but from Arrow's pool, which reuses large blocks without page faults."""
    return np.frombuffer(pa.allocate_buffer(int(count) * np.dtype(dtype).itemsize), dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no row of 32 or 64 bytes straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _CACHE_LINE)


def row_bytes(array: Array) -> int:
    return max(array.itemsize * math.prod(array.shape[1:]), 1)


def room_for(length: int, array: Array) -> int:
    """The rows to allocate once `array` has to hold `length`.

    Spare rows cost no memory until they are written, but each copy faults in all its pages. So an
    array that has become large leaps ahead.
    """
    leap = min(_LEAP * len(array), _LEAP_BYTES // row_bytes(array))
    return max(length, 3 * len(array), leap if array.nbytes >= _LARGE_BYTES else 0)


def grown(array: Array, length: int) -> Array:
    """`array`, or a zero-padded copy with room for at least `length` rows."""
    return array if length <= len(array) else padded(array, room_for(length, array))


def padded(array: Array, length: int) -> Array:
    """A copy with zeros up to `length` rows."""
    larger = aligned_zeros((length, *array.shape[1:]), array.dtype)
    put_rows(larger, 0, array)
    return larger


def take_rows(array: Array, positions: Array) -> Array:
    """A copy of the rows at some positions."""
    shape = len(positions), *array.shape[1:]
    rows = pooled(math.prod(shape), array.dtype).reshape(shape)
    _move(np.ascontiguousarray(array), positions, rows, taking=True)
    return rows


def put_rows(array: Array, where: int | Array, rows: Array) -> None:
    """Set a contiguous array's rows at some positions, or those from one position on."""
    rows = np.ascontiguousarray(rows, array.dtype)
    if isinstance(where, int):
        _bytes(array)[where : where + len(rows)] = _bytes(rows)
    else:
        _move(array, where, rows, taking=False)


def _bytes(array: Array) -> Array:
    """A view with the bytes of each row. NumPy copies those several times as fast as records."""
    return array.reshape(-1).view(np.uint8).reshape(-1, row_bytes(array))


def _move(array: Array, positions: Array, rows: Array, taking: bool) -> None:
    array, rows = _bytes(array), _bytes(rows)
    source, target = (array, rows) if taking else (rows, array)
    source.flags.writeable = False  # so that the kernel compiles for one type
    positions = np.require(positions, np.int64, ["C", "W"])
    fits = source.shape[1] == target.shape[1] and len(positions) == len(rows)
    if not fits or not _copy_rows(source, target, positions, taking):
        raise IndexError("the rows do not fit the array at these positions")


@kernel
def _copy_rows(source: Array, target: Array, positions: Array, taking: bool) -> bool:
    """`target[:] = source[positions]`, or `target[positions] = source`. False if out of range."""
    for i in range(len(positions)):
        coming = positions[min(i + _ROWS_AHEAD, len(positions) - 1)]
        prefetch(source if taking else frozen(target), coming)
        taken, put = (positions[i], i) if taking else (i, positions[i])
        if not (0 <= taken < len(source) and 0 <= put < len(target)):
            return False
        copy_bytes(target[put], source[taken])
    return True
