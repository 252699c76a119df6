"""CSV records as texts, in compiled code.

Arrow's reader tells neither the line nor the bytes of a record. Errors, rejects and resuming need
both.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hdda_connectors.formats.scanning import CR, END, LF, QUOTE, SPACE, TAB, peek
from hdda_connectors.formats.text import Spans
from hdda_stream.compiled import inline, kernel
from hdda_stream.compiled.intrinsics import lowest_bit, signed
from hdda_stream.compiled.vectors import bits
from hdda_stream.features.arrays import Positions
from hdda_stream.features.interning import Tape
from hdda_stream.features.texts import PIECE, Bytes, copy, piece_at

#: The widths of a record whose quote never closes, and of one whose quote runs on into the middle
#: of a value on a later line.
UNCLOSED, RUNAWAY = -1, -2


class Records(NamedTuple):
    """Record `i` is texts `indptr[i] + 1` to `indptr[i + 1]`. Text 0 is empty."""

    spans: Spans
    indptr: Positions
    #: Each record's number of fields, without the empty ones past `width`.
    widths: Positions
    texts: pa.LargeStringArray


class _Out(NamedTuple):
    starts: Positions
    stops: Positions
    indptr: Positions
    widths: Positions
    tape: Tape


def scan_records(data: Bytes, final: bool, delimiter: str, width: int | None) -> Records:
    """The whole records that are not blank. Given a `width`, one of any other has no texts."""
    starts, stops, indptr, widths = np.empty((4, len(data) // 2 + 2), np.int64)
    out = _Out(starts, stops, indptr, widths, Tape.of(len(data) + 3, len(data)))
    indptr[0] = out.tape.offsets[1] = 0
    count, end = _scan(data, final, ord(delimiter), width or 0, out)
    spans = Spans(starts[:count].copy(), stops[:count].copy(), end)
    return Records(spans, indptr[: count + 1], widths[:count], out.tape.first(indptr[count] + 1))


@inline
def _is_padding(byte: int, delimiter: int) -> bool:
    return (byte == SPACE or byte == TAB) and byte != delimiter  # noqa: SIM109


@inline
def _field(data: Bytes, at: int, delimiter: int, text: Bytes, size: int) -> tuple[int, int, bool]:
    """Append a field to `text`, without its padding and quotes.

    Return its end or END, the size of `text`, and whether its quote is a runaway.
    """
    stop, broken = len(data), False
    while _is_padding(peek(data, at, stop), delimiter):
        at += 1
    while peek(data, at, stop) == QUOTE:
        at += 1
        while peek(data, at, stop) != QUOTE:
            if at == stop:
                return END, size, False
            byte = peek(data, at, stop)
            text[np.uint64(size)] = byte
            broken |= (byte == LF) | (byte == CR)
            at, size = at + 1, size + 1
        at += 1
        if peek(data, at, stop) == QUOTE:
            text[size], size = QUOTE, size + 1
    start, length = at, PIECE
    while length == PIECE and at < stop:
        piece = piece_at(data, at, stop)
        ends = bits((piece == delimiter) | (piece == LF) | (piece == CR)) | np.uint64(1 << PIECE)
        length = signed(lowest_bit(ends))
        at += length
    at = end = min(at, stop)
    while end > start and _is_padding(peek(data, end - 1, stop), delimiter):
        end -= 1
    return at, copy(text, size, data, start, end), broken and end > start


@kernel
def _scan(data: Bytes, final: bool, delimiter: int, width: int, out: _Out) -> tuple[int, int]:
    """Return the number of records, and where the next block starts."""
    offsets, stop = out.tape.offsets, len(data)
    count = start = 0
    while start < stop:
        first = out.indptr[count] + 1
        at, size, fields, filled = start - 1, offsets[first], 0, 0
        runaway = False
        while fields == 0 or (at != END and peek(data, at, stop) == delimiter):
            before = size
            at, size, ran_on = _field(data, at + 1, delimiter, out.tape.data, size)
            fields, runaway = fields + 1, runaway | ran_on
            offsets[np.uint64(first + fields)] = size
            filled = fields if size > before else filled
        if at == END:
            at, fields, filled = stop, UNCLOSED, UNCLOSED
        elif runaway:
            fields = filled = RUNAWAY
        if at + (peek(data, at, stop) == CR) >= stop and not final:
            break
        if filled:
            fields = max(filled, width) if fields > width > 0 else fields
            out.starts[count], out.stops[count], out.widths[count] = start, at, fields
            good = fields == width or (not width and fields > 0)
            out.indptr[count + 1] = out.indptr[count] + (fields if good else 0)
            count += 1
        start = at + 1 + (peek(data, at, stop) == CR and peek(data, at + 1, stop) == LF)
    return count, min(start, stop)
