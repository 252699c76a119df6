"""Messages as events, rejects and tombstones."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hdda_connectors.formats.json import MessageDecoder
from hdda_connectors.kafka.backlog import Decoded
from hdda_connectors.kafka.client import Messages, Partition
from hdda_connectors.kafka.registry import MAGIC, BadFrame, Registry
from hdda_connectors.kafka.settings import Settings
from hdda_stream.engine.connectors import Reject
from hdda_stream.engine.events import NO_TIME, Events
from hdda_stream.engine.reading import Reading
from hdda_stream.features.arrays import Positions
from hdda_stream.features.faults import Faults
from hdda_stream.features.interning import numbered
from hdda_stream.features.texts import Texts

_YEAR_10000_MS = 253_402_300_800_000


class Parcel(NamedTuple):
    """Some of one partition's messages."""

    partition: Partition
    id_prefix: str
    messages: Messages


class Decoder:
    def __init__(self, reading: Reading, settings: Settings, label_topics: Collection[str]) -> None:
        self._decoders = {only: MessageDecoder(reading, labels_only=only) for only in (False, True)}
        self._label_topics = label_topics
        self._max_bytes = settings.max_message_bytes
        url = settings.schema_registry
        self._registry = Registry(url, settings) if url else None

    def decode(self, parcels: Sequence[Parcel]) -> Iterator[tuple[Partition, Decoded]]:
        """All partitions go through the decoder together, as each call has a fixed cost."""
        for labels_only, group in groupby(sorted(parcels, key=self._is_labels), self._is_labels):
            together = list(group)
            messages = Messages.concat([parcel.messages for parcel in together])
            events, good, faults = self._read(messages, self._decoders[labels_only])
            bad = np.array(sorted(faults), np.int64)
            start = 0
            for parcel in together:
                stop = start + len(parcel.messages)
                its_good = slice(*np.searchsorted(good, [start, stop]).tolist())
                its_bad = bad[slice(*np.searchsorted(bad, [start, stop]))].tolist()
                reasons = {position - start: faults[position] for position in its_bad}
                yield (
                    parcel.partition,
                    _sorted_out(parcel, events[its_good], good[its_good] - start, reasons),
                )
                start = stop

    def _is_labels(self, parcel: Parcel) -> bool:
        return parcel.partition.topic in self._label_topics

    def _read(
        self, messages: Messages, decoder: MessageDecoder
    ) -> tuple[Events, Positions, Faults]:
        faults, unusual = Faults(), self._unusual(messages.values)
        values, keys = messages.values.to_pylist() if unusual else messages.values, messages.keys
        for row in unusual:
            try:
                values[row] = self._as_json(values[row])
            except BadFrame as fault:
                faults.add(row, str(fault))
                values[row] = b""
        if self._registry:
            keys = [self._registry.plain_key(key) for key in keys.to_pylist()]
        stamps = messages.timestamps
        times = np.where((stamps >= 0) & (stamps < _YEAR_10000_MS), 1000 * stamps, NO_TIME)
        events, good, its_faults = decoder.decode(values, keys, times)
        return events, good, Faults(its_faults | faults)

    def _unusual(self, values: pa.LargeBinaryArray) -> list[int]:
        """The messages that cannot go to the JSON decoder as they are."""
        data, offsets = Texts.of(values.view(pa.large_string()))
        sizes = np.diff(offsets)
        unusual = (sizes == 0) | (sizes > self._max_bytes)
        unusual[~unusual] = data[offsets[:-1][~unusual]] == MAGIC[0]
        return list(np.flatnonzero(unusual).tolist())

    def _as_json(self, value: bytes | None) -> bytes:
        if not value:
            raise BadFrame("the message is empty.")
        if len(value) > self._max_bytes:
            raise BadFrame(f"the message is over max_message_bytes, which is {self._max_bytes:,}.")
        if not self._registry:
            raise BadFrame(
                "the message looks framed for a schema registry."
                " Set schema_registry under [kafka] in --config."
            )
        return self._registry.to_json(value)


def _sorted_out(parcel: Parcel, events: Events, good: Positions, bad: dict[int, str]) -> Decoded:
    (topic, number), id_prefix, messages = parcel
    offsets = messages.offsets[good]
    events = replace(
        events,
        ids=numbered(id_prefix, offsets),
        locate=lambda i: f"topic {topic}, partition {number}, offset {offsets[i]}",
    )
    rejects, tombstones = [], []
    for row, reason in bad.items():
        offset, value = int(messages.offsets[row]), messages.values[row].as_py()
        if value is None:
            tombstones.append(offset)
        else:
            rejects.append(Reject(topic, reason, value, partition=number, offset=offset))
    return Decoded(events, offsets, rejects, tombstones)
