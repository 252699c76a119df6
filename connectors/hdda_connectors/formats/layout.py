"""From a batch's cells to its events: the one place where the reading options take effect."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_connectors.formats import understanding
from hdda_connectors.formats.fields import read_entities, read_labels, read_weights
from hdda_connectors.formats.names import listed, matching
from hdda_connectors.formats.numbers import read_numbers
from hdda_connectors.formats.roles import MAP, NULL_MAP, ROLES, Columns, Roles
from hdda_connectors.formats.times import TimeReader
from hdda_stream.engine.events import Events
from hdda_stream.engine.reading import Reading
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import (
    Mask,
    Positions,
    byte_lengths,
    text_array,
    to_arrow,
    to_numpy,
)
from hdda_stream.features.cells import Cells, rows_from_cells
from hdda_stream.features.faults import Faults, quoted
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.rows import Rows

log = logging.getLogger("hdda_stream.input")


class Layout:
    """How one stream's fields become events.

    `memory` is JSON that holds what earlier input settled, such as the types of CSV columns. A
    layout learns only from the first batch after `begin`. Without `begin`, each row is read alone.
    """

    def __init__(
        self, reading: Reading, memory: dict[str, Any] | None = None, labels_only: bool = False
    ) -> None:
        if reading.decimal not in (None, ".", ","):
            raise InputError('--decimal is "." or ",".')
        if reading.thousands not in (None, ".", ",", " ", "'", "_"):
            raise InputError("--thousands is a point, comma, space, apostrophe or underscore.")
        self.reading, self.labels_only = reading, labels_only
        self.memory = {} if memory is None else memory
        self.roles = Roles(reading, self.memory, labels_only)
        self.source = "the input"
        self.decimal = self._given_decimal()
        self._times = TimeReader(reading.time_format, self.memory)
        self._learning = self._described = self._noted = False

    def begin(self, source: str) -> None:
        """Start on a file or a table."""
        self.source, self.decimal, self._learning = source, self._given_decimal(), True

    def check_columns(self, names: list[str]) -> None:
        """Refuse a table that lacks a column that it needs."""
        self.roles.require(names, self.source)
        if not self._described and not self.roles.has_met("label") and not self.reading.labels:
            log.warning(
                f"{self.source} has no label column, so its rows are only scored."
                " If it has labels, name their column with --label."
            )

    def check_options(self, names: pa.LargeStringArray, complete: bool) -> None:
        """Point out column options that match nothing. If the names are `complete`, refuse them."""
        if unmatched := ", ".join(self.roles.unmatched(names)):
            if complete:
                columns = listed(names.to_pylist(), 40)
                raise InputError(f"{unmatched} matches no column of {self.source}: {columns}.")
            log.warning(f"{unmatched} matches no field in the first rows of {self.source}.")

    def note_ignored(self, names: list[str]) -> None:
        if not self._noted:
            log.warning(
                f"{self.source}: the features are those in `features`, and not {listed(names)}."
                " To use every field, give --pick '*'."
            )
        self._noted = True

    @property
    def looks_at_names(self) -> bool:
        """Whether an option chooses among the features, or changes their type."""
        r = self.reading
        return bool(r.pick or r.drop or r.category or r.number or r.text)

    def wanted(self, names: pa.LargeStringArray) -> Mask:
        """The fields that --pick and --drop leave."""
        if self.labels_only:
            return np.zeros(len(names), bool)
        kept = ~matching(names, self.reading.drop)
        return kept & matching(names, self.reading.pick) if self.reading.pick else kept

    def worded(self, names: pa.LargeStringArray) -> Mask:
        """The fields whose numbers count as text."""
        return matching(names, self.reading.category + self.reading.text)

    def retyped(self, names: pa.LargeStringArray) -> Mask:
        return self.worded(names) | matching(names, self.reading.number)

    def named(self, names: pa.LargeStringArray) -> Mask:
        """The fields that an option asks for, which are features even beside a `features` map."""
        return self.retyped(names) | matching(names, self.reading.pick)

    def events(
        self, cells: Cells, columns: Columns, free: Mask, faults: Faults, summing: bool = False
    ) -> Events:
        """One event for each row, bad or not. `free` masks the fields that have no role."""
        events = self._without_features(Rows.empty(len(cells)), columns, faults)
        used = free & self.wanted(cells.names)
        split = matching(cells.names, self.reading.text) & used
        self._retype(cells, used, faults)
        asked = self.named(cells.names)
        cells, in_map = cells.unprefixed(used)
        if ignored := _leave_out_beside_map(cells, columns, used & ~in_map & ~asked):
            self.note_ignored(ignored)
        kinds = None
        if self._describing():
            shown = used & ~to_numpy(pc.is_in(cells.names, text_array(ignored)), bool)
            kinds = understanding.kinds_of(cells, shown, split, self.worded(cells.names))

        observed = _is_observation(events, columns)
        if split.any():
            from hdda_stream.features.tokens import tokenized

            texts = cells.words(split)
            observed[cells.rows_of(texts)] = True
            cells = tokenized(cells, texts)
            used = np.concatenate([used, np.ones(len(cells.names) - len(used), bool)])
        rows = rows_from_cells(cells, faults, used, summing)
        observed |= np.diff(rows.indptr) > 0
        events = replace(events, rows=rows, observed=observed & (not self.labels_only))
        return self._finish(events, columns, kinds, faults)

    def numbered_events(self, rows: Rows, columns: Columns, faults: Faults) -> Events:
        """Events whose features need no reading."""
        events = self._without_features(rows, columns, faults)
        events = replace(events, observed=_is_observation(events, columns))
        return self._finish(events, columns, understanding.Kinds(), faults)

    def read_as_numbers(self, cells: Cells, words: Positions, faults: Faults) -> None:
        texts = cells.texts_of(words)
        values, unreadable = read_numbers(texts, self.decimal, self.reading.thousands)
        cells.values[words] = values
        cells.spellings[words[np.isnan(values)]] = 0
        for i, row in zip(
            np.flatnonzero(unreadable), cells.rows_of(words[unreadable]), strict=True
        ):
            name, text = cells.name_of(words[i]), texts[i].as_py()
            marks = ", or name its marks with --decimal and --thousands" * text[-1:].isdigit()
            faults.add(
                row,
                f"{quoted(text)} is not a number, but column {quoted(name)} holds numbers."
                f" Make the column a category with --category {quoted(name)}{marks}.",
            )

    def _given_decimal(self) -> str:
        return self.reading.decimal or ("," if self.reading.thousands == "." else ".")

    def _describing(self) -> bool:
        return self._learning and not self._described

    def _retype(self, cells: Cells, used: Mask, faults: Faults) -> None:
        if self.reading.number:
            words = cells.words(used & matching(cells.names, self.reading.number))
            self.read_as_numbers(cells, words, faults)
        cells.values[cells.in_fields(used & self.worded(cells.names))] = np.nan

    def _without_features(self, rows: Rows, columns: Columns, faults: Faults) -> Events:
        entities = times = labels = weights = None
        if "entity" in columns and not self.reading.no_entity:
            entities = read_entities(columns["entity"], self.roles.names["entity"], faults)
        if "time" in columns:
            if self._learning:
                self._times.learn(columns["time"], self.source)
            times = self._times.read(columns["time"], faults)
        if "label" in columns:
            labels = read_labels(columns["label"], self.reading.positive, self.decimal, faults)
        if "weight" in columns:
            weights = read_weights(columns["weight"], self.decimal, faults)
        return Events.of(rows, entities=entities, times=times, labels=labels, weights=weights)

    def _finish(
        self, events: Events, columns: Columns, kinds: understanding.Kinds | None, faults: Faults
    ) -> Events:
        if self._describing() and kinds is not None and len(events):
            self._described = True
            found = {role: self.roles.names[role] for role in ROLES if role in columns}
            understanding.report(self.source, self.reading, found, kinds)
            if "label" in columns and not faults:
                understanding.check_labels(self.source, self.reading, columns["label"], events)
        self._learning &= not len(events)
        return events


def _is_observation(events: Events, columns: Columns) -> Mask:
    """The events that are more than a label, even if they turn out to have no feature."""
    observed: Mask = (events.labels == UNLABELLED) | (events.entities is None)
    if MAP in columns:
        observed |= to_numpy(columns[MAP].is_valid(), bool)
    return observed


def _leave_out_beside_map(cells: Cells, columns: Columns, others: Mask) -> list[str]:
    """Blank the other fields of each row that has a `features` map, and return their names."""
    mapped = np.zeros(len(cells), bool)
    if MAP in columns:
        mapped |= to_numpy(columns[MAP].is_valid(), bool)
    if NULL_MAP in columns:
        null = columns[NULL_MAP]
        mapped |= to_numpy(null.is_valid(), bool) & (byte_lengths(null) == 0)
    if not mapped.any():
        return []
    beside = cells.in_fields(others)
    beside = beside[mapped[cells.rows_of(beside)]]
    held = beside[byte_lengths(cells.texts_of(beside)) > 0]
    cells.values[beside], cells.spellings[beside] = np.nan, 0
    return list(cells.names.take(to_arrow(np.unique(cells.fields[held]))).to_pylist())
