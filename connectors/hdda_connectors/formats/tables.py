"""Arrow tables as events."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hdda_connectors.formats.layout import Layout
from hdda_connectors.formats.names import folded
from hdda_connectors.formats.numbered_maps import clean_rows, is_numbered_map, with_numbers
from hdda_connectors.formats.roles import MAP, Columns, nested
from hdda_stream.engine.events import Events
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import text_array
from hdda_stream.features.cells import FEATURES
from hdda_stream.features.faults import Faults
from hdda_stream.features.from_arrow import cells_from_table, is_map, whole

BATCH_ROWS = 2**16
BATCH_VALUES = 2**20
#: The row numbers that pandas saves with a frame that was filtered or sorted.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class TableFormat:
    """Reads the batches of one table. `needed` lists the top-level columns that it uses."""

    def __init__(self, schema: pa.Schema, layout: Layout) -> None:
        self._layout = layout
        maps = [f.name for f in schema if folded(f.name) == FEATURES and _holds_features(f.type)]
        self._map = maps[0] if maps else None
        paths = [(field.name, *path) for field in schema for path in _paths(field.name, field.type)]
        names = [name for _, name, _ in paths]
        layout.check_columns(names)
        is_open = any(pa.types.is_nested(kind) for *_, kind in paths)
        if not is_open:
            layout.check_options(text_array(names), complete=True)
        self._unchecked = names if is_open else []

        self._roles: dict[str, str] = {}
        for _, name, kind in paths:
            if role := layout.roles.of(name):
                if pa.types.is_nested(kind):
                    raise InputError(f"{layout.source}: {nested(role, name)}")
                if self._roles.setdefault(role, name) != name or names.count(name) > 1:
                    raise InputError(f"{layout.source} has two {role} columns. Rename one.")
        self._features = self._choose_features(paths)
        used = self._features | set(self._roles.values())
        tops = [top for top, name, _ in paths if name in used or top == self._map]
        self.needed = list(dict.fromkeys(tops))
        self._is_numbered = (
            self._features == {self._map}
            and is_numbered_map(schema.field(self._map).type)
            and not layout.looks_at_names
        )

    def events(self, batch: pa.RecordBatch, faults: Faults) -> Events:
        table = pa.Table.from_batches([batch])
        columns: Columns = {MAP: whole(table[self._map])} if self._map else {}
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
        columns |= {role: whole(table[name]) for role, name in self._roles.items()}
        if not self._is_numbered:
            return self._named_events(table, columns, faults)
        if (rows := clean_rows(columns[MAP])) is not None:
            return self._layout.numbered_events(rows, columns, faults)
        events = self._named_events(table, columns, faults)
        return replace(events, rows=with_numbers(events.rows))

    def _named_events(self, table: pa.Table, columns: Columns, faults: Faults) -> Events:
        layout, names = self._layout, table.schema.names
        table = table.select([i for i, name in enumerate(names) if name in self._features])
        table = (
            table.rename_columns([name.strip() for name in table.schema.names])
            if table.num_columns
            else table
        )
        cells = cells_from_table(table, lambda names: bool(layout.worded(names).any()))
        if self._unchecked:
            layout.check_options(
                pa.concat_arrays([text_array(self._unchecked), cells.names]), False
            )
            self._unchecked = []
        return layout.events(cells, columns, np.ones(len(cells.names), bool), faults)

    def _choose_features(self, paths: list[tuple[str, str, pa.DataType]]) -> set[str]:
        layout = self._layout
        names = text_array(name for _, name, _ in paths)
        chosen, ignored = set(), []
        for (top, name, kind), wanted, named in zip(
            paths, layout.wanted(names), layout.named(names), strict=True
        ):
            # A pattern may pick keys inside a map or list, whose names are not known yet.
            wanted |= bool(layout.reading.pick) and pa.types.is_nested(kind)
            if layout.labels_only or not wanted or name in self._roles.values():
                continue
            if _UNNAMED_INDEX.fullmatch(name) and not named:
                continue
            if self._map in (None, top) or named or layout.reading.pick:
                chosen.add(name)
            else:
                ignored.append(name)
        if ignored:
            layout.note_ignored(ignored)
        return chosen


def _holds_features(kind: pa.DataType) -> bool:
    return bool(is_map(kind) or pa.types.is_struct(kind) or pa.types.is_null(kind))


def _paths(name: str, kind: pa.DataType) -> list[tuple[str, pa.DataType]]:
    """A column's dotted names and types, with its structs opened."""
    if not pa.types.is_struct(kind):
        return [(name, kind)]
    return [path for field in kind for path in _paths(f"{name}.{field.name}", field.type)]


def batch_rows(rows: int, values: int, columns: int) -> int:
    """How many rows of a table make a batch of bounded size."""
    least = min(columns // 8 + 1, 1024)  # Each column costs a batch some calls into Arrow.
    return int(np.clip(BATCH_VALUES * rows // max(values, 1), least, BATCH_ROWS))


def original_row(batch: pa.RecordBatch) -> Callable[[int], bytes]:
    """A function that gives a row as JSON, for a reject."""

    def original(row: int) -> bytes:
        values = {}
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            try:
                values[name] = column[row].as_py(maps_as_pydicts="strict")
            except (KeyError, ValueError, OverflowError):  # a repeated key, or a year past 9999
                values[name] = column[row : row + 1].to_string(window=2**30, skip_new_lines=True)
        return json.dumps(values, default=str, ensure_ascii=False).encode()

    return original
