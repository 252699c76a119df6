"""svmlight and LIBSVM text: `label [qid:n] index:value ... # comment`."""

from typing import Any, NamedTuple

import numpy as np

from hdda_connectors.formats.layout import Layout
from hdda_connectors.formats.numbers import read_numbers
from hdda_connectors.formats.scanning import (
    COLON,
    END,
    HARD,
    POINT,
    WINDOW,
    non_digits,
    peek,
    read_digits,
    read_number,
    skip_spaces,
    spaces,
    token_end,
    value_of,
    write,
)
from hdda_connectors.formats.text import Block, Spans, lines
from hdda_stream.compiled import inline, kernel
from hdda_stream.compiled.blocks import BLOCK, load_block, next_bit, within
from hdda_stream.compiled.intrinsics import bit_count, load_word, lowest_bit, signed
from hdda_stream.compiled.vectors import bits, lane, load_quad, quad, store, where, words
from hdda_stream.engine.events import Events
from hdda_stream.errors import InputError
from hdda_stream.features import limits
from hdda_stream.features.arrays import Mask, Positions, bytes_of
from hdda_stream.features.faults import Faults, infinite, quoted
from hdda_stream.features.interning import Tape
from hdda_stream.features.rows import Rows
from hdda_stream.features.texts import Bytes, short_word
from hdda_stream.memory import Array, pooled

HASH = ord("#")
_QID = np.uint64(int.from_bytes(b"qid:", "little"))
_ONE = np.uint64(int.from_bytes(b":1", "little"))
_ZEROS = np.uint64(int.from_bytes(b"0" * 8, "little"))
_1 = np.uint64(1)
_MAX_DIGITS = 19


class _Out(NamedTuple):
    indptr: Positions
    columns: Positions
    values: Array
    labels: Tape
    #: The values left for Python to read, and their entries.
    hard: Tape
    hard_entries: Positions
    #: For each row, where its first bad pair starts or END, and whether its indices rise.
    culprits: Positions
    rising: Mask
    #: Scratch space for one line: where each word ends, after where the one before them did.
    ends: Array


class SvmlightFormat:
    """Indices are names, kept as they are, so files may count from 0 or from 1."""

    start = 0
    open_ended = True
    unit = "line"

    def __init__(self, head: bytes, layout: Layout, settled: dict[str, Any]) -> None:
        self._layout = layout

    def read(self, block: Block, faults: Faults) -> tuple[Spans, Events]:
        data, spans = block.data, lines(block, comment=HASH)
        count, longest = len(spans.starts), (spans.stops - spans.starts).max(initial=0)
        # A pair and its space take four bytes. A bad line's shorter words are only passed through.
        most = len(data) // 4 + longest // 2 + 2 * int(BLOCK)
        out = _Out(
            np.zeros(count + 1, np.int64),
            pooled(most, np.int64),
            pooled(most, np.float64),
            Tape.of(count, len(data)),
            Tape.of(most, len(data)),
            pooled(most, np.int64),
            np.empty(count, np.int64),
            np.empty(count, bool),
            pooled(longest // 2 + WINDOW, np.uint64),
        )
        hard = _scan(data, spans.starts, spans.stops, out)
        for row in np.flatnonzero(out.culprits != END):
            pair = data[out.culprits[row] : spans.stops[row]][:80].tobytes().split()[0]
            faults.add(row, f"{quoted(pair)} is not index:value with an index from 0 to 2^63 - 1.")
        for row in np.flatnonzero(np.diff(out.indptr) > limits.MAX_FEATURES):
            faults.add(row, limits.TOO_WIDE)
        size = out.indptr[-1]
        rows = Rows(out.indptr, out.columns[:size], out.values[:size], None)
        if hard:
            rows = _with_hard_values(rows, out, hard, faults)
        if not out.rising.all():
            rows = _sorted(rows, faults)
        rows = self._chosen(rows)
        labels = out.labels.first(count)
        commas = np.flatnonzero(bytes_of(labels) == ord(","))
        for row in np.searchsorted(out.labels.offsets, commas, side="right") - 1:
            faults.add(row, f"label {quoted(labels[row])} is several labels, and one is needed.")
        return spans, self._layout.numbered_events(rows, {"label": labels}, faults)

    def finish(self) -> None:
        pass

    def _chosen(self, rows: Rows) -> Rows:
        reading = self._layout.reading
        if reading.category or reading.text:
            raise InputError("svmlight holds only numbers, so --category and --text do not apply.")
        if not reading.pick and not reading.drop:
            return rows
        named = rows.named()
        return _only(rows, self._layout.wanted(named.names)[named.columns])


def _only(rows: Rows, kept: Mask) -> Rows:
    indptr = np.concatenate([[0], np.cumsum(kept)])[rows.indptr]
    return Rows(indptr, rows.columns[kept], rows.values[kept], None)


def _with_hard_values(rows: Rows, out: _Out, count: int, faults: Faults) -> Rows:
    texts, entries = out.hard.first(count), out.hard_entries[:count]
    values, unreadable = read_numbers(texts)
    rows.values[entries] = values
    for i in np.flatnonzero(unreadable | np.isinf(values)):
        name = str(rows.columns[entries[i]])
        not_number = f"the value {quoted(texts[i])} of feature {name} is not a number."
        row = np.searchsorted(rows.indptr, entries[i], side="right") - 1
        faults.add(int(row), not_number if unreadable[i] else infinite(name))
    return _only(rows, ~np.isnan(rows.values)) if np.isnan(values).any() else rows


def _sorted(rows: Rows, faults: Faults) -> Rows:
    """Each row in the order of its indices, so that the order in a file changes no score."""
    owners = np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
    span = int(rows.columns.max(initial=0)) + 1
    if span * len(rows) < 2**63:
        order = np.argsort(owners * span + rows.columns)
    else:
        order = np.lexsort((rows.columns, owners))
    columns = rows.columns[order]
    for entry in np.flatnonzero((columns[1:] == columns[:-1]) & (owners[1:] == owners[:-1])):
        faults.add(owners[entry], f"index {columns[entry]} is there twice.")
    return Rows(rows.indptr, columns, rows.values[order], None)


@inline
def _features_start(data: Bytes, start: int, stop: int, labels: Tape, row: int) -> int:
    """Write down a line's label, and pass its qid."""
    start = skip_spaces(data, start, stop)
    at = token_end(data, start, stop, HASH, COLON)
    if peek(data, at, stop) == COLON:  # a row with no label
        at = start
    write(labels, row, data, start, at)
    at = skip_spaces(data, at, stop)
    has_qid = short_word(data, at, min(at + 4, stop)) == _QID
    return token_end(data, at, stop, HASH, HASH) if has_qid else at


@inline
def _find_ends(data: Bytes, start: int, stop: int, ends: Array) -> Any:
    """Write down where each word of a line ends, and count them (after simdjson's first stage)."""
    count = in_word = np.uint64(0)
    ends[0] = start - 1
    for window in range(start, stop + 1, WINDOW):
        letters = ~spaces(data, window)
        if stop - window < WINDOW:
            letters &= np.uint64((1 << stop - window) - 1)
        found, in_word = (letters << _1 | in_word) & ~letters, letters >> np.uint64(WINDOW - 1)
        at, count = count, count + bit_count(found)
        while at < count:  # A fixed number at a time, as a wrong guess costs more than spare work.
            for _ in range(9):
                at += _1
                ends[at], found = np.uint64(window) + lowest_bit(found), found & found - _1
    for spare in range(count, count + np.uint64(3)):
        ends[spare + _1] = ends[count]
    return count


@inline
def _words_before(data: Bytes, ends: Any, distance: Any) -> Any:
    a, b, c, d = lane(ends, 0), lane(ends, 1), lane(ends, 2), lane(ends, 3)
    a, b, c, d = a - distance, b - distance, c - distance, d - distance
    return words(load_word(data, a), load_word(data, b), load_word(data, c), load_word(data, d))


@inline
def _indicators(data: Bytes, ends: Array, i: Any) -> Any:
    """For four words: the index of a pair such as `123:1`, or END for any other word.

    Most pairs in sparse data are such, with one space before them and at most eight digits.
    """
    previous, end = load_quad(ends, i), load_quad(ends, i + _1)
    spare = 11 - (end - previous)
    if ends[i + _1] < 10:  # too near the block's start to read that far back
        return words(END, END, END, END)
    digits = (
        (_words_before(data, end, np.uint64(10)) ^ _ZEROS) >> (spare * 8 & 63) << (spare * 8 & 63)
    )
    is_one = _words_before(data, end, np.uint64(8)) >> 48 == _ONE
    return where(is_one & (spare < 8) & (non_digits(digits) == 0), value_of(digits), END)


@inline
def _pair(data: Bytes, at: int, end: int) -> tuple[Any, int, Any]:
    """A pair's index or END, the start of its value, and the value, which is HARD if unread."""
    colon, digits = read_digits(data, at, end, np.uint64(0))
    if peek(data, colon, end) != COLON or not 0 < colon - at <= _MAX_DIGITS or colon + 1 == end:
        return END, at, HARD
    last, value = read_number(data, colon + 1, end, POINT)
    return signed(digits), colon + 1, value if last == end else HARD


@inline
def _rises(columns: Array, first: Any, stop: Any) -> bool:
    rising = True
    for entry in range(first + _1, stop):
        rising &= columns[entry] > columns[entry - _1]
    return rising


@inline
def _read_others(data: Bytes, count: Any, out: _Out, row: int, hard: int) -> tuple[Any, int]:
    """Read the words that are no indicators. Return the row's length, and the new `hard`."""
    first = np.uint64(out.indptr[row])
    for block in range(np.uint64(0), count, BLOCK):
        others = within(bits(load_block(out.columns, first + block) == END), count - block)
        while others:
            i, others = next_bit(block, others)
            end = signed(out.ends[i + _1])
            at = skip_spaces(data, signed(out.ends[i]) + 1, end)
            index, start, value = _pair(data, at, end)
            out.columns[first + i], out.values[first + i] = index, value
            if value == HARD or index < 0:
                comment = token_end(data, at, end, HASH, HASH)
                if index < 0 or comment == start:
                    out.culprits[row] = END if comment == at else at
                    return i, hard
                write(out.hard, hard, data, start, comment)
                out.hard_entries[hard], hard = first + i, hard + 1
                if comment < end:
                    return i + _1, hard
    return count, hard


@kernel
def _scan(data: Bytes, starts: Array, stops: Array, out: _Out) -> int:
    """Read each line into `out`, and count the hard values."""
    hard = 0
    for row in range(len(starts)):
        first, out.culprits[row] = np.uint64(out.indptr[row]), END
        begin = _features_start(data, starts[row], stops[row], out.labels, row)
        count = _find_ends(data, begin, stops[row], out.ends)
        for i in range(np.uint64(0), count, np.uint64(4)):
            store(_indicators(data, out.ends, i), out.columns, first + i)
            store(quad(1, 1, 1, 1), out.values, first + i)
        count, hard = _read_others(data, count, out, row, hard)
        out.indptr[row + 1] = first + count
        out.rising[row] = _rises(out.columns, first, first + count)
    return hard
