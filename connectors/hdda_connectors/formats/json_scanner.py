"""JSON objects as cells, in compiled code.

Unlike a general parser it makes no Python object, keeps each number as it was typed, and reads the
NaN and Infinity that Python's own `json` writes.
"""

# ruff: noqa: SIM109 (numba compiles `in` to a loop)

from typing import NamedTuple

import numpy as np

from hdda_connectors.formats.json_tokens import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COMMA,
    OPEN_LIST,
    OPEN_OBJECT,
    read_scalar,
    read_string,
)
from hdda_connectors.formats.numbers import round_exactly
from hdda_connectors.formats.scanning import COLON, END, POINT, QUOTE, peek, skip_spaces
from hdda_connectors.formats.text import Spans
from hdda_stream.compiled import inline, kernel
from hdda_stream.features import limits
from hdda_stream.features.arrays import Positions
from hdda_stream.features.cells import Cells
from hdda_stream.features.faults import Faults, quoted
from hdda_stream.features.interning import Tape, add_name, append_digits, number_names
from hdda_stream.features.limits import MAX_DEPTH, MAX_FEATURES, MAX_NAME_BYTES
from hdda_stream.features.texts import Bytes, copy
from hdda_stream.memory import Array, pooled

_FINE, _INVALID, _NOT_OBJECT, _TOO_DEEP, _TOO_WIDE, _LONG_NAME, _NO_ROOM = range(7)
_REASONS = {
    _NOT_OBJECT: "an event is a JSON object, and this is not one.",
    _TOO_DEEP: limits.TOO_DEEP,
    _TOO_WIDE: limits.TOO_WIDE,
    _LONG_NAME: limits.NAME_TOO_LONG,
}
#: Room in a row for the cells that are not features.
_OTHER_CELLS = 100


class _Out(NamedTuple):
    """The cells. Cell `i` has text `i + 1`, as text 0 is the empty one."""

    indptr: Positions
    fields: Positions
    values: Array
    tape: Tape
    #: For each row, what went wrong and where.
    codes: Positions
    places: Positions


class _Path(NamedTuple):
    """The dotted name of the value being read, and the containers around it."""

    name: Bytes
    #: By depth: the length of the container's name, and a list's next index or -1 for an object.
    stems: Positions
    indices: Positions


def scan_objects(data: Bytes, spans: Spans, faults: Faults) -> tuple[Cells, Positions]:
    """One row for each span, with no cells if it is bad. Also the cells that were typed as NaN."""
    count, most = len(spans.starts), len(data) // 2 + 2
    indptr, codes, places = np.zeros((3, count + 1), np.int64)
    out = _Out(
        indptr,
        pooled(most, np.int64),
        pooled(most, np.float64),
        Tape.of(most + 1, len(data)),
        codes,
        places,
    )
    out.tape.offsets[1] = 0
    stems, indices = np.zeros((2, MAX_DEPTH + 1), np.int64)
    path = _Path(np.empty(8 * MAX_NAME_BYTES, np.uint8), stems, indices)
    names = number_names(
        lambda row, tape: _scan(data, spans.starts, spans.stops, row, path, tape, out),
        indptr,
        out.fields,
    )

    for row in np.flatnonzero(codes):
        rest = data[places[row] : spans.stops[row]][:24].tobytes().strip()
        where = f"at {quoted(rest)}" if rest else "as it ends too soon"
        faults.add(row, _REASONS.get(codes[row], f"the JSON is not valid, {where}."))
    size = int(indptr[-1])
    texts, values = out.tape.first(size + 1), out.values[:size]
    cells = Cells(
        indptr, out.fields[:size], values, np.arange(1, size + 1), names, texts, distinct=True
    )
    hard = np.flatnonzero(np.isinf(values))
    values[hard] = round_exactly(cells.texts_of(hard))
    nans = hard[np.isnan(values[hard])]
    cells.spellings[nans] = 0
    return cells, nans


@inline
def _member(data: Bytes, at: int, stop: int, path: _Path, depth: int) -> tuple[int, int]:
    """Name a container's next member. Return where its value is or END, and the name's size."""
    name, stems, indices = path
    size = stems[depth] + (depth > 0)
    name[stems[depth]] = POINT
    if indices[depth] >= 0:
        indices[depth] += 1
        if peek(data, at, stop) == QUOTE:  # A list's texts share its name.
            return at, size - 1
        return at, append_digits(name, size, indices[depth] - 1)
    if peek(data, at, stop) != QUOTE:
        return END, size
    # No character is longer than its escape, so `name` cannot overflow within this reach.
    at, size = read_string(data, at, min(stop, at + len(name) - size), name, size)
    if at == END:
        return END, size
    at = skip_spaces(data, at, stop)
    return skip_spaces(data, at + 1, stop) if peek(data, at, stop) == COLON else END, size


@inline
def _value(data: Bytes, at: int, stop: int, out: _Out, cell: int) -> int:
    """Write a value as a cell, which is missing for a container. Return where to go on, or END."""
    byte, value, written = peek(data, at, stop), np.nan, out.tape.offsets[cell + 1]
    if byte == OPEN_OBJECT or byte == OPEN_LIST:
        end = at + 1
    elif byte == QUOTE:
        end, written = read_string(data, at, stop, out.tape.data, written)
    else:
        end, value = read_scalar(data, at, stop)
        if not np.isnan(value):
            written = copy(out.tape.data, written, data, at, end)
    out.values[cell], out.tape.offsets[cell + 2] = value, written
    return end


@inline
def _object(
    data: Bytes, at: int, stop: int, path: _Path, names: Tape, out: _Out, row: int, first: int
) -> tuple[int, int, int]:
    """Write an object's cells, whose names go on a tape that starts at the cell `first`.

    Return a code, where reading stopped, and the next cell.
    """
    cell, at = out.indptr[row], skip_spaces(data, at, stop)
    if peek(data, at, stop) != OPEN_OBJECT:
        return _NOT_OBJECT, at, cell
    depth, opened, at, most = 0, True, at + 1, cell + MAX_FEATURES + _OTHER_CELLS
    path.stems[0], path.indices[0] = 0, -1
    while cell < most:
        at = skip_spaces(data, at, stop)
        if depth < 0:
            return _FINE if at == stop else _INVALID, at, cell
        byte = peek(data, at, stop)
        if byte == (CLOSE_OBJECT if path.indices[depth] < 0 else CLOSE_LIST):
            depth, opened, at = depth - 1, False, at + 1
            continue
        if not opened and byte != COMMA:
            return _INVALID, at, cell

        start, size = _member(data, skip_spaces(data, at + (not opened), stop), stop, path, depth)
        if size > MAX_NAME_BYTES:
            return _LONG_NAME, at, cell
        end = END if start == END else _value(data, start, stop, out, cell)
        if end == END:
            return _INVALID, max(at, start), cell
        at, byte = end, peek(data, start, stop)
        opened = byte == OPEN_OBJECT or byte == OPEN_LIST
        if opened:
            depth += 1
            if depth >= MAX_DEPTH:
                return _TOO_DEEP, at, cell
            path.stems[depth], path.indices[depth] = size, -1 if byte == OPEN_OBJECT else 0
            path.name[size], size = byte, size + 1  # the mark of a top-level container
        if not opened or depth == 1:
            if not add_name(names, cell - first, path.name, size):
                return _NO_ROOM, at, cell
            cell += 1
    return _TOO_WIDE, at, cell


@kernel
def _scan(
    data: Bytes, starts: Array, stops: Array, first: int, path: _Path, names: Tape, out: _Out
) -> int:
    """Read the records from `first` on. Return the one at which `names` is full."""
    for row in range(first, len(starts)):
        code, at, cell = _object(
            data, starts[row], stops[row], path, names, out, row, out.indptr[first]
        )
        if code == _NO_ROOM:
            return row
        out.codes[row], out.places[row] = code, at
        out.indptr[row + 1] = out.indptr[row] if code else cell
    return len(starts)
