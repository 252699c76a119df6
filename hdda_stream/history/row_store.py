"""The events kept for late labels and explanations, in SQLite, so that they spill to disk."""

import sqlite3
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from hdda_stream.features.packing import PackedRows
from hdda_stream.features.rows import Rows
from hdda_stream.memory import Array

#: What is kept of an event beside its features. `previous` chains one entity's events together.
FACT = np.dtype(
    [
        ("slot", np.uint32),
        ("previous", np.int64),
        ("time", np.int64),
        ("weight", np.float64),
        ("score", np.float64),
        ("observed", np.bool_),
        ("label", np.int8),
        ("flagged", np.bool_),
        ("review", np.bool_),
        ("cause", np.int8),
    ]
)

SCHEMA = """CREATE TABLE IF NOT EXISTS segments (
    first INTEGER PRIMARY KEY, period INTEGER NOT NULL, facts BLOB NOT NULL, rows BLOB NOT NULL
)"""

# A late label reads one segment, and a write pays a fixed price for each.
_SEGMENT_EVENTS, _SEGMENT_ENTRIES = 2048, 32_768
_CACHED_SEGMENTS = 256


class Segment(NamedTuple):
    """Consecutive events of one period, numbered from `first`."""

    first: int
    period: int
    facts: Array
    rows: Rows


class KeptEvent(NamedTuple):
    number: int
    period: int
    fact: np.void
    row: Rows


class RowStore:
    """Events by number. It writes in the caller's transaction, or else to a temporary file."""

    def __init__(self, connection: sqlite3.Connection | None = None) -> None:
        if connection is None:
            connection = sqlite3.connect("", check_same_thread=False)
            connection.executescript(f"PRAGMA page_size=65536; PRAGMA journal_mode=OFF; {SCHEMA}")
        self._connection = connection
        self._segment = lru_cache(_CACHED_SEGMENTS)(self._read)

    def append(self, first: int, period: int, facts: Array, rows: Rows) -> None:
        start = 0
        while start < len(rows):
            fitting = int(np.searchsorted(rows.indptr, rows.indptr[start] + _SEGMENT_ENTRIES))
            span = slice(start, min(fitting, start + _SEGMENT_EVENTS))
            self._write(Segment(first + start, period, facts[span], rows[span]))
            start = span.stop

    def fetch(self, numbers: NDArray[np.int64]) -> tuple[Array, Rows]:
        """The facts and rows of kept events, whose `numbers` are in rising order."""
        facts, rows, start = [], [], 0
        while start < len(numbers):
            segment = self._holding(int(numbers[start]))
            if segment is None:
                raise LookupError(f"event {numbers[start]} is missing from the row store")
            stop = int(np.searchsorted(numbers, segment.first + len(segment.facts)))
            positions = numbers[start:stop] - segment.first
            facts.append(segment.facts.take(positions))
            rows.append(segment.rows.take(positions))
            start = stop
        return np.concatenate(facts, dtype=FACT), Rows.concat(rows)

    def chain(self, latest: int) -> Iterator[KeptEvent]:
        """One entity's events from `latest` backwards, as far as they are kept."""
        number = latest
        while segment := self._holding(number):
            i = number - segment.first
            yield KeptEvent(number, segment.period, segment.facts[i], segment.rows[i : i + 1])
            number = int(segment.facts[i]["previous"])

    def periods(self) -> dict[int, list[int]]:
        """The first event of each segment, by period."""
        firsts: dict[int, list[int]] = {}
        for period, first in self._connection.execute("SELECT period, first FROM segments"):
            firsts.setdefault(period, []).append(first)
        return firsts

    def segment(self, first: int) -> Segment:
        return self._segment(first)

    def expire(self, before: int) -> Iterator[tuple[NDArray[np.int64], int]]:
        """Drop the segments that start before an event, giving each one's slots and start."""
        query = "SELECT first, facts FROM segments WHERE first < ?"
        for first, facts in self._connection.execute(query, (before,)):
            yield np.frombuffer(facts, FACT)["slot"].astype(np.int64), first
        self._connection.execute("DELETE FROM segments WHERE first < ?", (before,))

    def erase(self, latest: int) -> int:
        """Blank one entity's events from `latest` backwards, and count them."""
        count = 0
        while segment := self._holding(latest):
            first, period, facts, rows = segment
            facts = facts.copy()
            theirs = facts["slot"] == facts["slot"][latest - first]
            latest = int(facts["previous"][theirs][0])
            for field in set(FACT.names or ()) - {"slot"}:
                facts[field][theirs] = 0
            blank = np.where(theirs, len(rows), np.arange(len(rows)))
            self._write(
                Segment(first, period, facts, Rows.concat([rows, Rows.empty(1)]).take(blank))
            )
            count += int(theirs.sum())
        self._segment.cache_clear()
        return count

    def _holding(self, number: int) -> Segment | None:
        query = "SELECT max(first) FROM segments WHERE first <= ?"
        (first,) = self._connection.execute(query, (number,)).fetchone()
        segment = None if first is None else self._segment(first)
        return segment if segment and number < first + len(segment.facts) else None

    def _read(self, first: int) -> Segment:
        query = "SELECT period, facts, rows FROM segments WHERE first = ?"
        period, facts, rows = self._connection.execute(query, (first,)).fetchone()
        unpacked = msgpack.decode(rows, type=PackedRows).unpack()
        return Segment(first, period, np.frombuffer(facts, FACT), unpacked)

    def _write(self, segment: Segment) -> None:
        first, period, facts, rows = segment
        self._connection.execute(
            "INSERT OR REPLACE INTO segments VALUES (?, ?, ?, ?)",
            (first, period, facts.tobytes(), msgpack.encode(PackedRows.of(rows))),
        )
