"""Event times, from every ordinary way to write them."""

import contextlib
import logging
import re
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_connectors.formats.fields import read_distinct, texts_of
from hdda_connectors.formats.numbers import is_missing, plain_numbers
from hdda_stream.engine.events import NO_TIME
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import byte_lengths, take, to_arrow, to_numpy
from hdda_stream.features.faults import Faults, quoted
from hdda_stream.memory import Array

log = logging.getLogger("hdda_stream.input")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_1, _YEAR_10000 = -62_135_596_800e6, 253_402_300_800e6
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "excel": 86_400e6}
_EXCEL_1970, _EXCEL_1990, _EXCEL_2050 = 25_569, 32_874, 54_789
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_LAST = re.compile(r"(\d\d?)[-./](\d\d?)[-./](\d{4})\b,?(.*)")
_YEAR_FIRST = re.compile(r"(\d{4})[-./](\d\d?)[-./](\d\d?)(?!\d),?(.*)")
_CLOCKS = "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"
_NAMED = [
    date + clock
    for date in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
    for clock in ("", *(f" {clock}" for clock in _CLOCKS))
]


class TimeReader:
    """Reads times as microseconds since 1970. A time with no zone is in UTC.

    `memory` holds what `learn` decided, as JSON.
    """

    def __init__(self, time_format: str | None, memory: dict[str, Any]) -> None:
        if time_format and time_format not in _MICROSECONDS and "%" not in time_format:
            raise InputError(
                f"--time-format {quoted(time_format)} is neither a strptime pattern such as"
                f" %d/%m/%Y nor one of {', '.join(_MICROSECONDS)}."
            )
        self._given, self._memory = time_format, memory

    def learn(self, column: pa.Array, source: str) -> None:
        """Settle from a file's first rows what no single value can."""
        if self._given or pa.types.is_temporal(column.type):
            return
        texts = texts_of(column)
        texts = take(texts, np.flatnonzero(~is_missing(texts)))
        if not len(texts):
            return
        first = texts[0].as_py().strip()
        if _YEAR_LAST.match(first) and "day_first" not in self._memory:
            self._learn_order(texts.unique().to_pylist(), source)
        elif re.fullmatch(r"[0-9]+(\.[0-9]*)?", first) and "compact" not in self._memory:
            self._learn_number(first, source)

    def read(self, column: pa.Array, faults: Faults) -> Array:
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            column, unit = column.view(pa.int64()), column.type.unit
            return _from_numbers(to_numpy(column, np.int64, NO_TIME), unit, column, faults)
        pattern = self._given or self._memory.get("compact")
        texts = texts_of(column)
        if not pattern:
            filled = texts.take(to_arrow(np.arange(len(texts)), byte_lengths(texts) > 0))
            first = filled.drop_null()[:1]
            for zone in (None, "UTC"):
                with contextlib.suppress(pa.ArrowInvalid):
                    first.cast(pa.timestamp("us", zone))  # Failing on many is slow.
                    return self.read(filled.cast(pa.timestamp("us", zone)), faults)
        numbers = np.full(len(texts), np.nan)
        if not pattern or pattern in _MICROSECONDS:
            numbers = plain_numbers(pc.ascii_trim_whitespace(texts))
        times = _from_numbers(numbers, pattern, texts, faults)
        rest, found = np.flatnonzero(np.isnan(numbers) & ~is_missing(texts)), Faults()
        if len(rest):
            times[rest] = read_distinct(take(texts, rest), lambda t: self._one(t, pattern), found)
        for row, reason in found.items():
            faults.add(rest[row], reason)
        return times

    def _learn_number(self, first: str, source: str) -> None:
        pattern = _COMPACT.get(len(first)) if first[:2] in ("19", "20") else None
        self._memory["compact"] = pattern if pattern and _parsed(first, [pattern]) else None
        if _EXCEL_1990 <= float(first) < _EXCEL_2050:
            raise InputError(
                f"{source}: time {first} could be a spreadsheet's serial date or seconds."
                " Give --time-format excel or --time-format s."
            )
        if float(first) < 1e8 and not self._memory["compact"]:
            log.info(
                f"{source}: time {first} is read as seconds. For other units, see --time-format."
            )

    def _learn_order(self, texts: list[str], source: str) -> None:
        pairs = [(int(m[1]), int(m[2])) for text in texts if (m := _YEAR_LAST.match(text.strip()))]
        for first, second in pairs:
            if max(first, second) > 12:
                self._memory["day_first"] = first > 12
                return
        if any(first != second for first, second in pairs):
            raise InputError(f"{source}: {_ambiguous(texts[0])}")

    def _one(self, text: str, pattern: str | None) -> int:
        if not text:
            return int(NO_TIME)
        patterns = [pattern] if pattern else _NAMED
        moment = (None if pattern else self._numeric_date(text)) or _parsed(text, patterns)
        if moment is None:
            raise ValueError(
                f"time {quoted(text)} does not match {quoted(pattern)}."
                if pattern
                else f"time {quoted(text)} is not a date that can be read."
                " Give its strptime pattern with --time-format."
            )
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        return (moment - _EPOCH) // timedelta(microseconds=1)

    def _numeric_date(self, text: str) -> datetime | None:
        if match := _YEAR_FIRST.fullmatch(text):
            year, month, day, clock = match.groups()
        elif match := _YEAR_LAST.fullmatch(text):
            month, day, year, clock = match.groups()
            either = int(month) != int(day) and max(int(month), int(day)) <= 12
            if either and "day_first" not in self._memory:
                raise ValueError(_ambiguous(text))
            if self._memory.get("day_first", int(month) > 12):
                month, day = day, month
        else:
            year = month = day = clock = ""
        date = f"{year}-{month:0>2}-{day:0>2}"
        iso = (date + clock if year else text).upper().removesuffix(" UTC").removesuffix(" GMT")
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(iso)
        return _parsed(iso, [f"%Y-%m-%d {pattern}" for pattern in _CLOCKS])


def _ambiguous(text: str) -> str:
    example = re.sub(r"^\d+(.)\d+(.)\d+", r"%d\1%m\2%Y", text.strip())
    example = re.sub(r"\d+:\d+", "%H:%M", re.sub(r"\d+:\d+:\d+", "%H:%M:%S", example))
    swapped = example.replace("%m", "%d", 1).replace("%d", "%m", 1)
    return (
        f"time {quoted(text)} could have the day or the month first."
        f" Give --time-format {quoted(example)} or {quoted(swapped)}."
    )


def _parsed(text: str, patterns: list[str]) -> datetime | None:
    for pattern in patterns:
        with contextlib.suppress(ValueError, re.error):
            return datetime.strptime(text, pattern)
    return None


def _from_numbers(numbers: Array, unit: str | None, column: pa.Array, faults: Faults) -> Array:
    """Times since 1970. With no unit, each is in the largest one that puts it before 5138."""
    present = numbers != NO_TIME if numbers.dtype == np.int64 else ~np.isnan(numbers)
    if unit in _MICROSECONDS:
        scale: Any = _MICROSECONDS[unit]
    else:
        scale = np.array([1e6, 1e3, 1, 1e-3])[np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers))]
    with np.errstate(over="ignore"):
        times = (numbers - _EXCEL_1970 if unit == "excel" else numbers) * scale
    valid = present & (times >= _YEAR_1) & (times < _YEAR_10000)
    for row in np.flatnonzero(present & ~valid):
        faults.add(row, f"time {quoted(column[row])} is outside the years 1 to 9999.")
    if numbers.dtype == np.int64:  # A double would lose the last digits.
        return np.where(valid, numbers // 1000 if unit == "ns" else numbers * int(scale), NO_TIME)
    return np.where(valid, np.rint(times), NO_TIME).astype(np.int64)
