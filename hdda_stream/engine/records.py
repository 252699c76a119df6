"""The records that a run sends out."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hdda_stream.engine.connectors import Reject
from hdda_stream.features.arrays import text_array, to_arrow
from hdda_stream.history.entries import Cause
from hdda_stream.memory import Array

DECISIONS = pa.schema(
    [
        ("id", pa.large_string()),
        ("entity", pa.large_string()),
        ("score", pa.float64()),
        ("flagged", pa.bool_()),
        ("first_flag", pa.bool_()),
        ("review", pa.bool_()),
        ("cause", pa.large_string()),
        ("version", pa.int64()),
    ]
)

REJECTS = pa.schema(
    [
        ("id", pa.large_string()),
        ("source", pa.large_string()),
        ("line", pa.int64()),
        ("partition", pa.int64()),
        ("offset", pa.int64()),
        ("reason", pa.large_string()),
        ("original", pa.large_string()),  # readable, with any invalid UTF-8 replaced
        ("original_base64", pa.large_string()),  # exact
    ]
)

_CAUSES = text_array([cause.text or "" for cause in Cause])


def decision_records(
    ids: pa.Array, entities: pa.Array, steps: Array, versions: Array, wanted: Array
) -> pa.RecordBatch:
    """The decisions of the events that are `wanted`."""
    causes = np.ascontiguousarray(steps["cause"])
    columns = [
        ids,
        entities,
        to_arrow(steps["score"]),
        *(to_arrow(steps[field]) for field in ("flagged", "first_flag", "review")),
        _CAUSES.take(to_arrow(causes, valid=causes != Cause.NONE)),
        to_arrow(versions),
    ]
    records = pa.RecordBatch.from_arrays(columns, schema=DECISIONS)
    return records if wanted.all() else records.filter(to_arrow(wanted))


def reject_records(rejects: Sequence[Reject]) -> pa.RecordBatch:
    def record(reject: Reject) -> dict[str, Any]:
        place = (reject.line, reject.partition, reject.offset)
        return reject._asdict() | {
            "id": "/".join([reject.source, *(str(part) for part in place if part is not None)]),
            "original": reject.original.decode(errors="replace"),
            "original_base64": b64encode(reject.original).decode(),
        }

    return pa.RecordBatch.from_pylist([record(reject) for reject in rejects], schema=REJECTS)
