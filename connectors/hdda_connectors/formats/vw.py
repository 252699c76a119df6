"""Vowpal Wabbit text: `[label [importance [base]]] [tag]|namespace[:scale] name[:value] ...`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hdda_connectors.formats.layout import Layout
from hdda_connectors.formats.numbers import plain_numbers, read_numbers
from hdda_connectors.formats.scanning import (
    COLON,
    POINT,
    peek,
    skip_spaces,
    token_end,
    write,
)
from hdda_connectors.formats.text import Block, Spans, lines
from hdda_stream.compiled import inline, kernel
from hdda_stream.engine.events import Events
from hdda_stream.features import limits
from hdda_stream.features.arrays import Positions, byte_lengths, take
from hdda_stream.features.cells import Cells
from hdda_stream.features.faults import Faults, quoted
from hdda_stream.features.interning import Tape, add_name, number_names
from hdda_stream.features.limits import MAX_FEATURES, MAX_NAME_BYTES
from hdda_stream.features.texts import Bytes, copy
from hdda_stream.memory import Array, pooled

BAR, APOSTROPHE = b"|'"
_FINE, _NO_BAR, _LONG_HEAD, _TOO_WIDE, _LONG_NAME, _NO_ROOM = range(6)
_REASONS = {
    _NO_BAR: "the line has no | before its features.",
    _LONG_HEAD: "only a label, an importance, a base and a tag may come before the first |.",
    _TOO_WIDE: limits.TOO_WIDE,
    _LONG_NAME: limits.NAME_TOO_LONG,
}


class _Out(NamedTuple):
    indptr: Positions
    fields: Positions
    #: For each cell, the numbers of the texts of its value and its namespace's scale.
    spellings: Positions
    scales: Positions
    #: Text 0 is empty and text 1 is "1". Row `i`'s texts start at `first_texts[i]`.
    tape: Tape
    first_texts: Positions
    #: For each row, the numbers of the texts of its label, importance and tag.
    heads: Positions
    codes: Positions


class VwFormat:
    """Namespaces are groups, the tag is the entity, and importance is the weight.

    As in Vowpal Wabbit, a repeated feature adds up, and `name:text` is a category.
    """

    start = 0
    open_ended = True
    unit = "line"

    def __init__(self, head: bytes, layout: Layout, settled: dict[str, Any]) -> None:
        self._layout, self._settled = layout, settled

    def read(self, block: Block, faults: Faults) -> tuple[Spans, Events]:
        spans = lines(block)
        out, names = _scan_lines(block.data, spans)
        for row in np.flatnonzero(out.codes):
            faults.add(row, _REASONS[out.codes[row]])
        cells = _cells(out, names, faults)
        labels, weights, tags = (take(cells.texts, numbers) for numbers in out.heads.T)
        columns = {"label": labels} | ({"weight": weights} if out.heads[:, 1].any() else {})
        if not self._layout.reading.no_entity and self._tagged(byte_lengths(tags) > 0, faults):
            columns["entity"] = tags
        events = self._layout.events(cells, columns, np.ones(len(names), bool), faults, True)
        return spans, replace(events, observed=events.observed | (not self._layout.labels_only))

    def finish(self) -> None:
        pass

    def _tagged(self, has_tag: Array, faults: Faults) -> bool:
        """Whether the file's rows have tags, as its first good row settles."""
        if good := [row for row in range(min(len(has_tag), len(faults) + 1)) if row not in faults]:
            self._settled.setdefault("tagged", bool(has_tag[good[0]]))
        tagged: bool = self._settled.get("tagged", False)
        for row in np.flatnonzero(has_tag != tagged):
            faults.add(
                row,
                "a tag is the entity, and only some rows have one."
                " Tag every row, or ignore the tags with --no-entity.",
            )
        return tagged


def _scan_lines(data: Bytes, spans: Spans) -> tuple[_Out, pa.LargeStringArray]:
    count, most = len(spans.starts), len(data) // 2 + 2
    indptr, first_texts = np.zeros((2, count + 1), np.int64)
    fields, spellings, scales = (pooled(most, np.int64) for _ in range(3))
    heads, codes = np.zeros((count, 3), np.int64), np.zeros(count, np.int64)
    tape = Tape.of(2 * most + 2, len(data) + 1)
    tape.data[0], tape.offsets[:3], first_texts[0] = ord("1"), (0, 0, 1), 2
    out = _Out(indptr, fields, spellings, scales, tape, first_texts, heads, codes)
    name = np.empty(MAX_NAME_BYTES + 1, np.uint8)
    return out, number_names(
        lambda row, tape: _scan(data, spans.starts, spans.stops, row, name, tape, out),
        indptr,
        fields,
    )


def _cells(out: _Out, names: pa.LargeStringArray, faults: Faults) -> Cells:
    size, texts = out.indptr[-1], out.tape.first(out.first_texts[-1])
    numbers = plain_numbers(texts)
    spellings, scales = out.spellings[:size], out.scales[:size]
    values = numbers.take(spellings) * numbers.take(scales)
    cells = Cells(out.indptr, out.fields[:size], values, spellings, names, texts, distinct=True)
    odd = np.flatnonzero(np.isnan(values))
    for cell in odd[np.isnan(numbers[scales[odd]])]:
        reason = f"the namespace's scale {quoted(texts[scales[cell]])} is not a number."
        faults.add(int(cells.rows_of(cell)), reason)
    special, unreadable = read_numbers(cells.texts_of(odd))
    spellings[odd[np.isnan(special) & ~unreadable]] = 0
    values[odd[np.isinf(special)]] = np.inf
    return cells


@inline
def _head(data: Bytes, at: int, bar: int, out: _Out, row: int, text: int) -> tuple[int, int]:
    """Read what comes before the first bar. Return a code and the next text's number."""
    position, at = 0, skip_spaces(data, at, bar)
    while at < bar:
        end = token_end(data, at, bar, BAR, BAR)
        marked, following = peek(data, at, bar) == APOSTROPHE, skip_spaces(data, end, bar)
        is_tag = end == bar or (marked and following == bar)
        if not is_tag and position > 2:
            return _LONG_HEAD, text
        if is_tag or position < 2:
            write(out.tape, text, data, at + (marked and is_tag), end)
            out.heads[row, 2 if is_tag else position] = text
            text += 1
        position, at = position + 1, following
    return _FINE, text


@inline
def _line(
    data: Bytes, start: int, stop: int, name: Bytes, names: Tape, out: _Out, row: int, first: int
) -> tuple[int, int, int]:
    """Read a line onto a tape of names that starts at the cell `first`.

    Return a code, and the numbers of the next cell and the next text.
    """
    cell, at = out.indptr[row], start
    while at < stop and peek(data, at, stop) != BAR:
        at += 1
    if at == stop:
        return _NO_BAR, cell, out.first_texts[row]
    code, text = _head(data, start, at, out, row, out.first_texts[row])
    stem, scale = 0, 1
    while at < stop and not code:
        opens = peek(data, at, stop) == BAR
        at, stem = at + opens, 0 if opens else stem
        end = token_end(data, at, stop, BAR, COLON)
        if stem + end - at > MAX_NAME_BYTES:
            return _LONG_NAME, cell, text
        size, spelling = copy(name, stem, data, at, end), 1
        if peek(data, end, stop) == COLON:
            at, end = end + 1, token_end(data, end + 1, stop, BAR, BAR)
            write(out.tape, text, data, at, end)
            spelling, text = text, text + 1
        if opens:
            name[size], stem, scale = POINT, size + (size > 0), spelling
        else:
            if cell - out.indptr[row] == MAX_FEATURES:
                return _TOO_WIDE, cell, text
            if not add_name(names, cell - first, name, size):
                return _NO_ROOM, cell, text
            out.spellings[cell], out.scales[cell] = spelling, scale
            cell += 1
        at = skip_spaces(data, end, stop)
    return code, cell, text


@kernel
def _scan(
    data: Bytes, starts: Array, stops: Array, first: int, name: Bytes, names: Tape, out: _Out
) -> int:
    """Read the lines from `first` on. Return the one at which `names` is full."""
    for row in range(first, len(starts)):
        code, cell, text = _line(
            data, starts[row], stops[row], name, names, out, row, out.indptr[first]
        )
        if code == _NO_ROOM:
            return row
        out.codes[row], out.indptr[row + 1], out.first_texts[row + 1] = code, cell, text
    return len(starts)
