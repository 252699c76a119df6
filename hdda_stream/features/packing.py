"""Rows as bytes, for the stores."""

from typing import Any

import numpy as np
from msgspec import Struct

from hdda_stream.features.arrays import Positions, byte_lengths, bytes_of
from hdda_stream.features.rows import Rows
from hdda_stream.features.texts import Texts
from hdda_stream.memory import Array


class PackedRows(Struct, array_like=True, frozen=True):
    """Rows in their narrowest exact form, ready for MessagePack."""

    indptr: Any
    columns: Any
    column_type: str
    #: A bit for each value that is not 1, and those values. With no bits, all are listed.
    listed: Any
    values: Any
    name_sizes: Any
    size_type: str
    name_data: Any

    @classmethod
    def of(cls, rows: Rows) -> "PackedRows":
        rows = rows.compact()
        columns = _narrowed(rows.columns)
        is_listed = rows.values != 1
        listed, values = b"", rows.values
        if np.count_nonzero(is_listed) < 0.9 * len(values):
            listed, values = np.packbits(is_listed).tobytes(), values.compress(is_listed)
        sizes, data = np.zeros(0, np.uint8), None
        if rows.names is not None:
            sizes, data = _narrowed(byte_lengths(rows.names)), bytes_of(rows.names).data
        entries = columns.data, columns.dtype.str, listed, values.data
        return cls(rows.indptr.data, *entries, sizes.data, sizes.dtype.str, data)

    def unpack(self) -> Rows:
        columns = np.frombuffer(self.columns, self.column_type).astype(np.int64)
        values = np.frombuffer(self.values).copy()
        if len(self.listed):
            is_listed = np.unpackbits(np.frombuffer(self.listed, np.uint8), count=len(columns))
            listed, values = values, np.ones(len(columns))
            values[np.flatnonzero(is_listed)] = listed
        names = None
        if self.name_data is not None:
            sizes = np.frombuffer(self.name_sizes, self.size_type)
            offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
            names = Texts(np.frombuffer(self.name_data, np.uint8), offsets).to_arrow()
        return Rows(np.frombuffer(self.indptr, np.int64).copy(), columns, values, names)


def _narrowed(numbers: Positions) -> Array:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))
