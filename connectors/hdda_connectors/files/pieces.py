"""A run of one file's events, and the marks that say how far the file has been read."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hdda_stream.compiled import kernel
from hdda_stream.engine.connectors import Context, Reject
from hdda_stream.engine.events import Events
from hdda_stream.errors import InputError
from hdda_stream.features.faults import Faults
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.texts import Texts, mix
from hdda_stream.memory import Array

#: How far one file has been read, as JSON. It is empty before the first row.
Mark = dict[str, Any]


class Piece(NamedTuple):
    events: Events
    rejects: list[Reject]
    #: The mark that follows these events.
    mark: Mark
    #: The share of the file read so far.
    progress: float


class RewrittenError(InputError):
    def __init__(self, name: str, change: str = "the rows already read have changed") -> None:
        super().__init__(
            f"{name} was rewritten since this state read it: {change}.\n"
            "A file may only grow. Restore it, save the new rows under another name, or start a"
            " new --state."
        )


def sift(
    events: Events,
    faults: Faults,
    context: Context,
    source: str,
    unit: str,
    numbers: Array,
    original: Callable[[int], bytes],
) -> tuple[Events, list[Reject]]:
    """The good events and the rejects. Event `i` is from the `unit` (line or row) `numbers[i]`."""
    events = replace(events, locate=lambda i: f"{source}, {unit} {numbers[i]}")
    if faults and not context.set_aside:
        row = min(faults)
        raise InputError(
            f"{events.locate(row)}: {faults[row]}\nOr set bad rows aside with --rejects FILE."
        )
    rejects = [Reject(source, faults[i], original(i), int(numbers[i])) for i in sorted(faults)]
    good = events.observed | (events.labels != UNLABELLED)
    good[list(faults)] = False
    return events if good.all() else events.take(np.flatnonzero(good)), rejects


def fingerprint(events: Events, start: int, before: int) -> int:
    """A hash of all events so far, given that of the `start` events before these.

    It depends on their content and order, and not on how they were stored or batched.
    """
    (rows, names), count = events.rows.hashed(), len(events)
    entities = np.zeros(count, np.uint64)
    if events.entities is not None:
        entities = Texts.of(events.entities).hashes()
    fields = np.stack([entities, events.times.view(np.uint64), events.labels.astype(np.uint64)], 1)
    values = rows.values.view(np.uint64)
    return (before + int(_hash(fields, rows.indptr, rows.columns, values, names, start))) % 2**63


@kernel
def _hash(
    fields: Array, indptr: Array, columns: Array, values: Array, names: Array, start: int
) -> Any:
    total = np.uint64(0)
    for row in range(len(fields)):
        digest = np.uint64(start + row + 1)
        for field in range(3):
            digest = mix(digest) ^ fields[row, field]
        for entry in range(indptr[row], indptr[row + 1]):
            digest += mix(names[columns[entry]] ^ values[entry])
        total += mix(digest)
    return total
