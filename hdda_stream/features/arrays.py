"""Conversions between Arrow and NumPy.

pyarrow's own (`pa.array`, `to_numpy`, any Python scalar as an argument) import pandas where it is
installed, which takes longer than a small run.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from hdda_stream.features.texts import Texts
from hdda_stream.memory import Array

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]


def to_arrow(values: Array, valid: Mask | None = None) -> pa.Array:
    """Numbers or booleans as an Arrow array, null where `valid` is False."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(array: pa.Array, dtype: DTypeLike, null: float = 0) -> Array:
    """A writable copy of an array of numbers or booleans, with `null` in place of each null."""
    kind = np.dtype(np.uint8 if dtype is bool else dtype)
    array = array.cast(pa.from_numpy_dtype(kind), safe=False)
    if array.null_count == len(array):
        return np.full(len(array), null, dtype)
    values = np.frombuffer(array.buffers()[1], kind, len(array), array.offset * kind.itemsize)
    copy = values.astype(dtype)
    if array.null_count:
        copy[to_numpy(array.is_null(), bool)] = null
    return copy


def text_array(texts: Iterable[str | bytes]) -> pa.LargeStringArray:
    parts = [text.encode(errors="replace") if isinstance(text, str) else text for text in texts]
    return binary_array(parts).view(pa.large_string())


def binary_array(parts: Sequence[bytes]) -> pa.LargeBinaryArray:
    offsets = np.zeros(len(parts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)), out=offsets[1:])
    return (
        Texts(np.frombuffer(b"".join(parts), np.uint8), offsets).to_arrow().view(pa.large_binary())
    )


def text_scalar(text: str) -> pa.LargeStringScalar:
    return text_array([text])[0]


def take(array: pa.Array, positions: Positions) -> pa.Array:
    return array.take(to_arrow(positions))


def joined(*parts: pa.LargeStringArray | str) -> pa.LargeStringArray:
    """Texts end to end, element by element."""
    import pyarrow.compute as pc

    arguments = [text_scalar(part) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*arguments)


def byte_lengths(texts: pa.LargeStringArray) -> Positions:
    return np.diff(Texts.of(texts).offsets)


def bytes_of(texts: pa.LargeStringArray) -> NDArray[np.uint8]:
    """All the texts' bytes, end to end."""
    data, offsets = Texts.of(texts)
    return data[offsets[0] : offsets[-1]]


def is_ascii(texts: pa.LargeStringArray) -> bool:
    return bool(bytes_of(texts).max(initial=0) < 128)


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
