"""Records and events as keyed JSON messages."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_connectors.formats.writing import json_texts
from hdda_connectors.kafka.client import Outgoing
from hdda_stream.engine.events import NO_TIME, Events
from hdda_stream.features import limits
from hdda_stream.features.arrays import byte_lengths, text_array, to_arrow
from hdda_stream.features.interning import numbered
from hdda_stream.features.labels import POSITIVE
from hdda_stream.features.rows import Rows

# Together these keep a reject under a broker's default limit of a megabyte.
_READABLE_CHARACTERS = 4096
_BASE64_BYTES = 960_000


def encode_records(records: pa.RecordBatch) -> Outgoing:
    """Decisions or rejects, keyed by entity, or by id where there is none."""
    if "original" in records.schema.names:
        records = _fitted(records)
    keys = records["id"]
    if "entity" in records.schema.names:
        keys = pc.coalesce(records["entity"], keys)
    return Outgoing(keys, json_texts(records))


def encode_events(events: Events, first_number: int) -> Outgoing:
    """Events in the form that a source reads with no options, keyed by entity or else by number."""
    keys = events.entities
    if keys is None:
        keys = numbered("", np.arange(len(events)) + first_number)
    return Outgoing(keys, text_array(map(msgspec.json.encode, _event_dicts(events))))


def _fitted(rejects: pa.RecordBatch) -> pa.RecordBatch:
    """A reject too large to send would stop the stream. Its offset still leads to the original."""
    columns = dict(zip(rejects.schema.names, rejects.columns, strict=True))
    columns["original"] = pc.utf8_slice_codeunits(columns["original"], 0, _READABLE_CHARACTERS)
    fits = byte_lengths(exact := columns["original_base64"]) <= _BASE64_BYTES
    columns["original_base64"] = exact.take(to_arrow(np.arange(len(exact)), fits))
    return pa.RecordBatch.from_arrays(list(columns.values()), schema=rejects.schema)


def _event_dicts(events: Events) -> Iterator[dict[str, Any]]:
    entities = None if events.entities is None else events.entities.to_pylist()
    times = np.datetime_as_string(events.times.view("datetime64[us]"), timezone="UTC").tolist()
    for i, features in enumerate(_feature_dicts(events.rows)):
        event: dict[str, Any] = {} if entities is None else {"entity": entities[i]}
        if events.times[i] != NO_TIME:
            event["time"] = times[i]
        if events.labels[i]:
            event["label"] = int(events.labels[i] == POSITIVE)
        if events.weights[i] >= 0:
            event["weight"] = float(events.weights[i])
        if events.observed[i]:
            event["features"] = features
        yield event


def _feature_dicts(rows: Rows) -> Iterator[dict[Any, Any]]:
    if rows.names is None or byte_lengths(rows.names).max(initial=0) <= limits.MAX_NAME_BYTES:
        return rows.dicts()
    return map(_with_long_categories_as_values, rows.dicts())


def _with_long_categories_as_values(features: dict[str, float]) -> dict[str, Any]:
    """`column=value` may be longer than a field's name is allowed to be."""
    fitted: dict[str, Any] = {}
    for name, value in features.items():
        if len(name.encode()) > limits.MAX_NAME_BYTES:
            column, _, category = name.partition("=")
            fitted.setdefault(column, []).append(category)
        else:
            fitted[name] = value
    return fitted
