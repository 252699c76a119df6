"""Patches as rows of SQLite's `patches` table."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from hdda_stream.checkpoint import Patch
from hdda_stream.engine.overlay import Overlay
from hdda_stream.engine.state.database import Database, damaged
from hdda_stream.memory import Array, row_bytes

_CHUNK_BYTES = 1 << 20
#: What a patch costs beside its values, in bytes.
ROW_OVERHEAD = 256
#: By this factor, reading or deleting a byte is quicker than writing it.
_CHEAPER = 4
_WITHIN = "part = ? AND array = ? AND step > ? AND step <= ?"
#: Parts that hold ids or rows. What is deleted from them is overwritten, so that erasure is real.
_PERSONAL = ("entities", "sample")


class Steps(NamedTuple):
    """One array's patches after one step, and up to another."""

    part: str
    array: str
    after: int
    upto: int


class PatchTable:
    def __init__(self, database: Database) -> None:
        self._folder, self._sql = database.folder, database.connection.execute

    def arrays(self, part: str, upto: int) -> list[str]:
        query = "SELECT DISTINCT array FROM patches WHERE part = ? AND step <= ?"
        return [name for (name,) in self._sql(query, (part, upto))]

    def inserting(
        self, part: str, array: str, step: int, patch: Patch, fresh: bool
    ) -> Iterator[int]:
        """Write a patch in chunks, so that reading it needs little memory. Yields their bytes."""
        length, where, values = patch
        if not isinstance(where, int) and len(where) and (np.diff(where) == 1).all():
            where = int(where[0])
        if not isinstance(where, int):
            where = where.astype(np.min_scalar_type(length))
        layout = json.dumps([dtype_to_descr(values.dtype), values.shape[1:]])
        size = max(_CHUNK_BYTES // row_bytes(values), 1)
        for i in range(0, max(len(values), 1), size):
            data = _bytes(values[i : i + size])
            start, positions = (
                (where + i, b"") if isinstance(where, int) else (None, _bytes(where[i : i + size]))
            )
            crc = crc32c(data, crc32c(positions))
            self._sql(
                "INSERT INTO patches VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (part, array, step, layout, length, fresh, start, crc, positions, data),
            )
            yield len(data) + ROW_OVERHEAD

    def size(self, steps: Steps) -> int:
        query = f"SELECT total(length(data) + {ROW_OVERHEAD}) FROM patches WHERE {_WITHIN}"
        return int(self._sql(query, steps).fetchone()[0])

    def merged(self, steps: Steps) -> Patch:
        """One patch that does what these do: whole if it can be, or else sparse."""
        overlay, steps = self._blank_overlay(steps)
        for number in self._numbers(steps):
            overlay.add(self._read(steps.part, number))
        return overlay.patch()

    def row(self, steps: Steps, position: int) -> Any:
        """One row of the array, or None if no patch sets it. Only patches that might are read."""
        query = (
            f"SELECT id FROM patches WHERE {_WITHIN} AND coalesce(start, 0) <= ? AND "
            "(start IS NULL OR start + length(data) / ? > ?) ORDER BY step DESC, id DESC"
        )
        size = row_bytes(self._read(steps.part, self._numbers(steps)[-1]).values)
        for (number,) in self._sql(query, (*steps, position, size, position)).fetchall():
            _, where, values = self._read(steps.part, number)
            found = (
                [position - where] if isinstance(where, int) else np.flatnonzero(where == position)
            )
            if len(found):
                return values[found[-1]]
        return None

    def squashing(self, steps: Steps) -> Iterator[int]:
        """Replace these patches with their merger, a little at a time. Yields the bytes handled.

        The merger goes in behind them and changes nothing, and they then go, oldest first. So a
        commit or a crash may come at any point. Nothing else may delete these patches meanwhile.
        """
        query = f"SELECT min(step), max(step) FROM patches WHERE {_WITHIN}"
        first, last = self._sql(query, steps).fetchone()
        if first == last:
            return
        old, (overlay, needed) = self._numbers(steps), self._blank_overlay(steps)
        for number in self._numbers(needed):
            overlay.add(patch := self._read(steps.part, number))
            yield patch.values.nbytes // _CHEAPER + ROW_OVERHEAD
        yield from self.inserting(steps.part, steps.array, last, overlay.patch(), fresh=False)
        for number in old:
            query = "SELECT length(data) FROM patches WHERE id = ?"
            (size,) = self._sql(query, (number,)).fetchone()
            self._delete(steps.part, "id = ?", (number,))
            yield size // _CHEAPER + ROW_OVERHEAD

    def delete(self, steps: Steps) -> None:
        self._delete(steps.part, _WITHIN, steps)

    def delete_part(self, part: str, after: int = 0) -> None:
        self._delete(part, "part = ? AND step > ?", (part, after))

    def copy_part(self, part: str, upto: int, to: str) -> None:
        columns = "array, step, layout, length, fresh, start, crc, positions, data"
        self._sql(
            f"INSERT INTO patches (part, {columns}) SELECT ?, {columns} FROM patches "
            "WHERE part = ? AND step <= ? ORDER BY id",
            (to, part, upto),
        )

    def _delete(self, part: str, condition: str, values: tuple[Any, ...]) -> None:
        self._sql(f"PRAGMA secure_delete = {part in _PERSONAL}")
        self._sql(f"DELETE FROM patches WHERE {condition}", values)
        self._sql("PRAGMA secure_delete = True")

    def _blank_overlay(self, steps: Steps) -> tuple[Overlay, Steps]:
        """What to lay these patches on, and those of them that no later one wipes out."""
        query = f"SELECT max(step) FROM patches WHERE {_WITHIN} AND fresh"
        (fresh,) = self._sql(query, steps).fetchone()
        whole = fresh is not None or steps.after == 0
        steps = steps if fresh is None else steps._replace(after=fresh - 1)
        (longest,) = self._sql(f"SELECT max(length) FROM patches WHERE {_WITHIN}", steps).fetchone()
        if longest is None:
            raise damaged(self._folder, f"the {steps.array} of its {steps.part} are missing")
        return Overlay(whole, longest), steps

    def _numbers(self, steps: Steps) -> list[int]:
        query = f"SELECT id FROM patches WHERE {_WITHIN} ORDER BY step, id"
        return [number for (number,) in self._sql(query, steps)]

    def _read(self, part: str, number: int) -> Patch:
        query = "SELECT layout, length, start, crc, positions, data FROM patches WHERE id = ?"
        layout, length, start, crc, positions, data = self._sql(query, (number,)).fetchone()
        if crc32c(data, crc32c(positions)) != crc:
            raise damaged(self._folder, f"its {part} fails a checksum")
        descr, shape = json.loads(layout)
        values = np.frombuffer(data, descr_to_dtype(_as_descr(descr)))
        values = values.reshape(len(values) // max(math.prod(shape), 1), *shape)
        if start is not None:
            return Patch(length, start, values)
        size = len(positions) // len(values) if len(values) else 1
        return Patch(length, np.frombuffer(positions, f"<u{size}").astype(np.int64), values)


def _bytes(array: Array) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data if array.size else b""


def _as_descr(descr: Any) -> Any:
    """JSON has turned the tuples of a NumPy type's description into lists."""
    if isinstance(descr, str):
        return descr
    return [(name, _as_descr(kind), *map(tuple, shape)) for name, kind, *shape in descr]
