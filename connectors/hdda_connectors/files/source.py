"""The source for paths, globs, folders and standard input."""

import copy
import logging
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hdda_connectors.files.claims import Claim
from hdda_connectors.files.paths import expand
from hdda_connectors.files.sequence import FileSequence
from hdda_connectors.formats.layout import Layout
from hdda_stream.engine.connectors import Batch, Context, Position, Reject, scheme_of
from hdda_stream.engine.events import NO_TIME, Events
from hdda_stream.errors import InputError
from hdda_stream.features.rows import Rows
from hdda_stream.memory import Array

log = logging.getLogger("hdda_stream.input")

_DAY = 86_400


class FileSource:
    """Files in order, with those of `reading.labels` merged in by time.

    A label comes after every event of its own time or earlier, so none is seen early.
    """

    live = False

    def __init__(self, urls: Sequence[str], context: Context, position: Position) -> None:
        reading = context.reading
        if any(scheme_of(url) != "file" for url in reading.labels):
            raise InputError("Where the events are in files, --labels must name files too.")
        files, label_files = expand(urls), expand(reading.labels)
        if shared := {file.key for file in files} & {file.key for file in label_files}:
            raise InputError(f"{shared.pop() or 'A pipe'} is both a source and given to --labels.")
        self._claim = Claim((f.path for f in files + label_files if f.path), writing=False)
        self._marks = dict(position.get("files", {}))
        self._memory = copy.deepcopy(position.get("memory", {"events": {}, "labels": {}}))
        self._saved = position.get("files", {})
        layout = Layout(reading, self._memory["events"])
        self._events = FileSequence(files, context, layout, self._marks)
        self._labels = None
        if label_files:
            layout = Layout(reading, self._memory["labels"], labels_only=True)
            self._labels = FileSequence(label_files, context, layout, self._marks)
        self._warned = False

    def read(self) -> Batch | None:
        events = self._events.peek()
        labels = self._labels.peek() if self._labels else None
        if self._labels and labels is not None:
            taken = self._merge(events, labels, self._labels)
        elif events is not None:
            taken = self._events.take(len(events))
        elif self._marks != self._saved:
            taken = Events.of(Rows.empty(0)), []
        else:
            return None
        self._saved = dict(self._marks)
        memory = {
            stream: {key: copy.copy(value) for key, value in settled.items()}
            for stream, settled in self._memory.items()
        }
        return Batch(
            events=taken[0],
            rejects=taken[1],
            position={"files": self._saved, "memory": memory},
            file=self._events.file.name,
            progress=self._events.progress,
        )

    def committed(self, position: Position) -> None:
        pass

    def close(self) -> None:
        self._claim.release()
        self._events.close()
        if self._labels:
            self._labels.close()

    def _merge(
        self, events: Events | None, labels: Events, label_files: FileSequence
    ) -> tuple[Events, list[Reject]]:
        """As much of both as can be ordered without reading further."""
        self._check(events, labels)
        if events is None or not len(labels):
            return label_files.take(len(labels))
        if not len(events):
            return self._events.take(0)
        event_clock, label_clock = _clock(events), _clock(labels)
        event_count = int(np.searchsorted(event_clock, label_clock[-1], side="right"))
        label_count = int(np.searchsorted(label_clock, event_clock[-1], side="left"))
        events, rejects = self._events.take(event_count)
        labels, label_rejects = label_files.take(label_count)
        if label_count:
            labels = replace(labels, rows=replace(Rows.empty(label_count), names=events.rows.names))
            clock = np.concatenate([event_clock[:event_count], label_clock[:label_count]])
            events = Events.concat([events, labels]).take(np.argsort(clock, kind="stable"))
        return events, rejects + label_rejects

    def _check(self, events: Events | None, labels: Events) -> None:
        if any(
            part is not None and len(part) and part.entities is None for part in (events, labels)
        ):
            raise InputError("--labels needs entities, to match each label to its events.")
        for part in (events, labels):
            if part is not None and NO_TIME in part.times:
                raise InputError(
                    f"{part.locate(int(np.argmin(part.times)))}: there is no time, and --labels"
                    " merges by time. Name its column with --time."
                )
        late = np.flatnonzero(labels.times < np.maximum.accumulate(labels.times))
        if len(late) and not self._warned:
            self._warned = True
            log.warning(
                f"{labels.locate(int(late[0]))}: the labels are not in time order, so some are"
                " seen later than their time. Sort the file by time."
            )


def _clock(events: Events) -> Array:
    """The latest time so far. A time that is mistyped into the future does not move it."""
    plausible = events.times <= (time.time() + _DAY) * 1e6
    return np.maximum.accumulate(np.where(plausible, events.times, NO_TIME))
