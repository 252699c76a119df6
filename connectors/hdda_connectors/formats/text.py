"""What the text formats share: a block of bytes goes in, and its whole records come out."""

from typing import NamedTuple, Protocol

import numpy as np

from hdda_connectors.formats.scanning import CR, LF, WINDOW, skip_spaces, window_at
from hdda_stream.compiled import kernel
from hdda_stream.compiled.intrinsics import lowest_bit
from hdda_stream.compiled.vectors import bits
from hdda_stream.engine.events import Events
from hdda_stream.features.arrays import Positions
from hdda_stream.features.faults import Faults
from hdda_stream.features.texts import Bytes
from hdda_stream.memory import Array, pooled

NOT_UTF8 = "the text is not UTF-8. Name a file's encoding, as in --encoding cp1252."


class Block(NamedTuple):
    """Valid UTF-8 that starts between two records. It is read-only."""

    data: Bytes
    #: The position of each line's last byte.
    line_ends: Positions
    #: Whether the input ends here.
    final: bool


class Spans(NamedTuple):
    """Where a block's records are. The next block starts at `end`."""

    starts: Positions
    stops: Positions
    end: int

    def holding(self, positions: Positions) -> Positions:
        """The records that hold any of these bytes."""
        if not len(positions):
            return positions
        return np.flatnonzero(
            np.searchsorted(positions, self.starts) < np.searchsorted(positions, self.stops)
        )


class TextFormat(Protocol):
    #: The offset of the first record, after any header.
    start: int
    #: Whether more bytes could extend a record that ends where the input does.
    open_ended: bool
    #: What messages count: "line", or "record" where all are on one line.
    unit: str

    def read(self, block: Block, faults: Faults) -> tuple[Spans, Events]:
        """The block's whole records, and one event for each, bad or not."""

    def finish(self) -> None:
        """Hear that the input has ended."""


def valid_utf8(data: Bytes) -> tuple[Bytes, Positions]:
    """The bytes with `?` for each one that is not UTF-8, and the positions of those."""
    if data.max(initial=0) > 127:
        try:
            str(data.data, "utf-8")
        except UnicodeDecodeError:
            text = str(data.data, "utf-8", "surrogateescape")
            valid = np.frombuffer(text.encode(errors="replace"), np.uint8)
            return valid, np.flatnonzero(valid != data)
    return data, np.zeros(0, np.int64)


def line_ends(data: Bytes, final: bool) -> Positions:
    """Each LF, and each CR that no LF follows."""
    ends = pooled(len(data), np.int32)
    return ends[: _find_line_ends(data, final, ends)].astype(np.int64)


def lines(block: Block, comment: int = LF) -> Spans:
    """The lines that are neither blank nor start with the `comment` byte."""
    stops = block.line_ends
    if block.final:
        stops = np.append(stops, len(block.data))
    starts = np.append(0, stops + 1)
    end, starts = min(int(starts[-1]), len(block.data)), starts[:-1]
    filled = np.empty(len(starts), bool)
    _find_filled(block.data, starts, stops, comment, filled)
    return Spans(starts[filled], stops[filled], end)


@kernel
def _find_line_ends(data: Bytes, final: bool, ends: Array) -> int:
    count, size = 0, len(data)
    for start in range(0, size, WINDOW):
        window = window_at(data, start)
        found = bits((window == LF) | (window == CR))
        while found:
            at = start + np.int64(lowest_bit(found))
            found &= found - np.uint64(1)
            if data[at] == LF or (data[at + 1] != LF if at + 1 < size else final):
                ends[count] = at
                count += 1
    return count


@kernel
def _find_filled(data: Bytes, starts: Array, stops: Array, comment: int, filled: Array) -> None:
    for line in range(len(starts)):
        at = skip_spaces(data, starts[line], stops[line])
        filled[line] = at < stops[line] and data[at] != comment
