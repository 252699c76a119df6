"""JSON events, from a file or as messages."""

import datetime
import json
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_connectors.formats.fields import bad_weight
from hdda_connectors.formats.json_scanner import scan_objects
from hdda_connectors.formats.json_values import top_level_values
from hdda_connectors.formats.layout import Layout, log
from hdda_connectors.formats.names import listed
from hdda_connectors.formats.roles import LIST, OBJECT, ROLES, Columns
from hdda_connectors.formats.text import NOT_UTF8, Block, Spans, lines, valid_utf8
from hdda_stream.engine.events import NO_TIME, Events
from hdda_stream.engine.reading import Reading
from hdda_stream.errors import InputError
from hdda_stream.features import limits
from hdda_stream.features.arrays import (
    Mask,
    Positions,
    binary_array,
    byte_lengths,
    bytes_of,
    take,
    text_array,
    to_arrow,
    to_numpy,
)
from hdda_stream.features.cells import Cells
from hdda_stream.features.faults import Faults
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.texts import Bytes

Binaries: TypeAlias = Sequence[bytes | None] | pa.LargeBinaryArray

_WATCHED = 1000
#: JSON lines that only begin like an array, or like an indented object.
_BAD_FIRST_LINE = re.compile(rb"\s*+(\{|\[[^{\n]*\])[ \t\r]*+\n\s*+\{")


class JsonFormat:
    """JSON lines, one JSON array of objects, or objects printed over several lines each."""

    start = 0
    open_ended = False

    def __init__(self, head: bytes, layout: Layout, settled: dict[str, Any]) -> None:
        self._layout = layout
        bad_start = bool(_BAD_FIRST_LINE.match(head))
        self._is_array = head.lstrip().startswith(b"[") and not bad_start
        self._by_line = bad_start or not re.match(rb"\s*(\[|\{\s*[\r\n])", head)
        self.unit = "record" if self._is_array and b"\n" not in head.strip() else "line"
        self._names: list[str] = []
        self._numbers: pa.LargeStringArray | None = None

    def read(self, block: Block, faults: Faults) -> tuple[Spans, Events]:
        spans = lines(block) if self._by_line else top_level_values(block.data, block.final)
        closed = block.data[spans.end :].tobytes().rstrip().endswith(b"]")
        if self._is_array and block.final and not closed:
            raise InputError(f"{self._layout.source} ends inside its JSON array: it is cut short.")
        return spans, self.events(block.data, spans, faults)

    def events(self, data: Bytes, spans: Spans, faults: Faults) -> Events:
        layout = self._layout
        cells, columns, free = _scan(data, spans, layout, faults)
        if not self._names and len(cells.fields):
            names = cells.names[:1000].to_pylist()
            self._names = [name for name in names if not name.endswith((OBJECT, LIST))]
            layout.check_options(cells.names, complete=False)
        if self._names and len(faults) < len(cells) and not layout.roles.has_met("entity"):
            layout.roles.require(self._names, layout.source, ["entity"])
        self._watch_numbers(cells, free)
        return layout.events(cells, columns, free, faults)

    def _watch_numbers(self, cells: Cells, free: Mask) -> None:
        """Warn once if a field that began as numbers turns to text."""
        layout = self._layout
        if self._numbers is None:
            numeric = np.bincount(cells.fields[~np.isnan(cells.values)], minlength=len(free)) > 0
            names = cells.names.filter(to_arrow(numeric & free))[:_WATCHED]
            self._numbers = names.filter(to_arrow(layout.wanted(names) & ~layout.retyped(names)))
        elif len(self._numbers):
            worded = take(cells.names, np.flatnonzero(np.bincount(cells.fields[cells.words(free)])))
            if turned := worded.filter(pc.is_in(worded, self._numbers)).to_pylist():
                self._numbers = self._numbers[:0]
                log.warning(
                    f"{layout.source}: {listed(turned)} turns from numbers to text, and each text"
                    " is a category. Give --category or --number."
                )

    def finish(self) -> None:
        roles = self._layout.roles
        if self._names:
            roles.require(
                self._names, self._layout.source, [r for r in ROLES if not roles.has_met(r)]
            )


class Decoded(NamedTuple):
    #: The good messages' events, and their positions among the messages.
    events: Events
    positions: Positions
    #: The reason against each other message, by position.
    faults: Faults


class MessageDecoder:
    """Reads one event a message, with no regard to any other message. A bad one never raises.

    >>> decoder = MessageDecoder(Reading())
    >>> events, _, faults = decoder.decode([b'{"entity": 7, "amount": 1.5}', b"[]"])
    >>> events.entities.to_pylist(), list(events.rows.dicts()), faults
    (['7'], [{'amount': 1.5}], {1: 'an event is a JSON object, and this is not one.'})
    """

    def __init__(self, reading: Reading, labels_only: bool = False) -> None:
        self._layout = Layout(reading, labels_only=labels_only)

    def decode(
        self,
        messages: Binaries,
        keys: Binaries | None = None,
        times: Positions | None = None,
        locate: Callable[[int], str] = lambda position: f"message {position + 1}",
    ) -> Decoded:
        """JSON messages as events. `keys` and `times` stand in for a missing entity and time."""
        return self._decode(messages, keys, times, locate, Faults())

    def decode_dicts(
        self,
        messages: Iterable[Any],
        keys: Binaries | None = None,
        times: Positions | None = None,
        locate: Callable[[int], str] = lambda position: f"message {position + 1}",
    ) -> Decoded:
        """The same for messages that are already Python objects."""
        faults = Faults()
        return self._decode(as_json(messages, faults), keys, times, locate, faults)

    def _decode(
        self,
        messages: Binaries,
        keys: Binaries | None,
        times: Positions | None,
        locate: Callable[[int], str],
        faults: Faults,
    ) -> Decoded:
        cells, columns, free = _scan(*packed(messages, faults), self._layout, faults)
        if keys is not None:
            columns["entity"] = _or_keys(columns["entity"], keys)
        events = self._layout.events(cells, columns, free, faults)
        if times is not None:
            events = replace(events, times=np.where(events.times == NO_TIME, times, events.times))
        if self._layout.labels_only:
            for row in np.flatnonzero(events.labels == UNLABELLED):
                faults.add(row, "the message has no label.")
        good = np.delete(np.arange(len(events)), list(faults))
        events = replace(events, locate=locate)
        return Decoded(events.take(good) if faults else events, good, faults)


def packed(messages: Binaries, faults: Faults) -> tuple[Bytes, Spans]:
    """Messages as one block of valid UTF-8."""
    texts = _as_arrow(messages).view(pa.large_string())
    sizes = byte_lengths(texts)
    stops = np.cumsum(sizes)
    data, invalid = valid_utf8(bytes_of(texts))
    spans = Spans(stops - sizes, stops, len(data))
    for row in np.flatnonzero(sizes > limits.MAX_RECORD_BYTES):
        faults.add(row, limits.TOO_LARGE)
        spans.stops[row] = spans.starts[row]
    starts = spans.starts[sizes > 0]
    cuts = starts[data[starts] >> 6 == 0b10]  # two halves of a character would pass as a whole
    for row in spans.holding(np.sort(np.concatenate([invalid, cuts - 1, cuts]))):
        faults.add(row, NOT_UTF8)
    return data, spans


def as_json(objects: Iterable[Any], faults: Faults) -> list[bytes]:
    """Python objects as JSON, so that they are read exactly as the same messages would be."""
    encode, messages = json.JSONEncoder(default=_plain, separators=(",", ":")).encode, []
    for item in objects:
        try:
            messages.append(encode(item).encode())
        except (TypeError, ValueError, RecursionError) as error:
            faults.add(len(messages), f"the event cannot be read: {error}.")
            messages.append(repr(type(item)).encode())
    return messages


def _plain(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, datetime.date | datetime.time | uuid.UUID | np.datetime64):
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} is not a number or a text")


def _scan(data: Bytes, spans: Spans, layout: Layout, faults: Faults) -> tuple[Cells, Columns, Mask]:
    cells, nans = scan_objects(data, spans, faults)
    columns, free = layout.roles.split(cells, faults)
    for cell in nans[~free[cells.fields[nans]]]:
        if layout.roles.of(cells.name_of(cell)) == "weight":
            faults.add(int(cells.rows_of(cell)), bad_weight("NaN"))
    layout.roles.meet(columns)
    columns.setdefault("entity", pa.nulls(len(cells), pa.large_string()))
    return cells, columns, free


def _as_arrow(items: Binaries) -> pa.LargeBinaryArray:
    return items if isinstance(items, pa.Array) else binary_array([item or b"" for item in items])


def _or_keys(entities: pa.LargeStringArray, keys: Binaries) -> pa.LargeStringArray:
    """The entities, with its key for each that is missing. A key that is not text is in hex."""
    lacking = to_numpy(pc.binary_length(entities), np.int64) == 0
    if not lacking.any():
        return entities
    wanted = take(_as_arrow(keys), np.flatnonzero(lacking))
    texts = text_array(_key_text(key or b"") for key in wanted.to_pylist())
    return pc.replace_with_mask(entities, to_arrow(lacking), texts)


def _key_text(key: bytes) -> str:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return f"0x{key.hex()}"
