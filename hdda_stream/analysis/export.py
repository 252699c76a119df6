"""The ledger as a table, one row an entity."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from hdda_stream.engine.challenger import flagged_alone
from hdda_stream.engine.connectors import Context, open_sink
from hdda_stream.engine.state.reader import StateReader
from hdda_stream.engine.state.shelf import CHALLENGER
from hdda_stream.engine.state.store import CHALLENGER_LEDGER
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import to_arrow
from hdda_stream.features.labels import POSITIVE, UNLABELLED
from hdda_stream.history import entries as mark
from hdda_stream.memory import Array

LEDGER = pa.schema(
    [
        ("entity", pa.large_string()),
        ("scored", pa.bool_()),
        ("flagged", pa.bool_()),
        ("ever_flagged", pa.bool_()),
        ("verdict", pa.bool_()),
        ("verdict_period", pa.int32()),
        ("false_positive", pa.bool_()),
        ("positive", pa.bool_()),
        ("caught", pa.bool_()),
        ("challenger_only", pa.bool_()),
    ]
)

_BATCH = 1 << 17


def export_ledger(state: StateReader, url: str, challenger_only: bool = False) -> int:
    """Write the ledger, or the entities that only the challenger has flagged, and count rows."""
    if challenger_only and not state.shelf.spec(CHALLENGER):
        raise InputError("The state has no challenger. Start one with: run --challenger MODEL")
    count = 0
    with ExitStack() as on_failure:
        sink = open_sink(url, Context(), LEDGER, None)
        on_failure.callback(sink.abort)
        for records in _batches(state):
            kept = records.filter(records["challenger_only"]) if challenger_only else records
            sink.write(kept)
            count += len(kept)
        sink.close()
        on_failure.pop_all()
    return count


def _batches(state: StateReader) -> Iterator[pa.RecordBatch]:
    alone = np.zeros(len(state.entries), np.bool_)
    if state.shelf.spec(CHALLENGER):
        theirs = state.journal.array(CHALLENGER_LEDGER, "entries")
        alone[flagged_alone(theirs, state.entries)] = True
    for start in range(0, len(state.entries), _BATCH):
        span = slice(start, start + _BATCH)
        entries = state.entries[span]
        columns = [state.ids[span], *_columns(entries), to_arrow(alone[span])]
        records = pa.RecordBatch.from_arrays(columns, schema=LEDGER)
        yield records.filter(to_arrow(entries["marks"] & mark.ERASED == 0))


def _columns(entries: Array) -> list[pa.Array]:
    marks, verdicts, periods = entries["marks"], entries["verdict"], entries["verdict_period"]
    standing = np.empty_like(marks)
    mark.close_spans(entries, standing)
    judged = verdicts != UNLABELLED
    return [
        *(to_arrow(marks & m != 0) for m in (mark.OBSERVED, mark.NOW_FLAGGED, mark.EVER_FLAGGED)),
        to_arrow(verdicts == POSITIVE, judged),
        to_arrow(periods, judged & (periods >= 0)),
        *(
            to_arrow(standing & m != 0)
            for m in (mark.WAS_FALSE_POSITIVE, mark.WAS_POSITIVE, mark.WAS_CAUGHT)
        ),
    ]
