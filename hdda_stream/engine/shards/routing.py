"""Sends each event of a batch to its period and its shard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hdda_stream.engine.events import NO_TIME, Events
from hdda_stream.engine.periods import Clock, Piece
from hdda_stream.engine.shards.parcels import NO_TURN, Outline, Parcel
from hdda_stream.engine.shards.queued import Numbers, Queued
from hdda_stream.errors import InputError, RunError
from hdda_stream.features.arrays import joined
from hdda_stream.features.interning import numbered
from hdda_stream.features.rows import Rows
from hdda_stream.features.texts import Texts


class _Ticket(NamedTuple):
    """What comes before a parcel: the events, the decisions, and its lane's latest turn."""

    events: int
    decisions: int
    turn: int
    checksum: int


@dataclass(frozen=True)
class Route:
    """A batch runs as one round for each of its periods, and a round as `tasks` tasks."""

    tickets: dict[tuple[Any, ...], _Ticket]
    #: The turn at which each round after the first begins.
    cuts: Numbers
    shards: int
    tasks: int

    @property
    def boxes(self) -> int:
        return (len(self.cuts) + 1) * self.tasks

    def box(self, round_: Any, task: Any) -> Any:
        return round_ * self.tasks + task

    def shards_of(self, task: int) -> range:
        return range(task, self.shards, self.tasks)

    def scatter(self, parcel: Parcel) -> Iterator[tuple[int, bytes]]:
        """A parcel's events, packed, by the number of the box that they go to."""
        ticket = self.tickets.get(parcel.outline.place)
        if ticket is None or ticket.checksum != parcel.outline.checksum:
            raise changed_input()
        if not parcel.outline.events:
            return
        queued = Queued.unpack(parcel.packed)
        events, turns = queued.events, np.maximum(queued.turns, ticket.turn)
        if events.ids is None:
            numbers = ticket.decisions + np.cumsum(events.observed)
            events = replace(events, ids=numbered("", numbers))
        rounds = np.searchsorted(self.cuts, turns, side="right")
        boxes = self.box(rounds, shards_of_events(events, self.shards) % self.tasks)
        for box, its in Queued(events, turns, ticket.events + queued.ranks).grouped(boxes):
            yield box, its.pack()


def plan(
    outlines: Sequence[Outline], clock: Clock, decided: int, shards: int, tasks: int
) -> tuple[list[Piece], Route]:
    """The periods that a batch's events fall in, and their route. The clock moves past them."""
    tickets, latest, landmarks, events = {}, dict[str, int](), [np.zeros(0, np.int64)], 0
    for outline in sorted(outlines, key=lambda outline: outline.place):
        turn = latest.get(outline.lane or "", NO_TURN)
        tickets[outline.place] = _Ticket(events, decided, turn, outline.checksum)
        events, decided = events + outline.events, decided + outline.decisions
        landmarks.append(np.maximum(outline.landmarks, turn))
        if outline.lane:
            latest[outline.lane] = int(outline.landmarks.max(initial=turn))
    pieces = _pieces(np.concatenate(landmarks) >> 1, clock) if events else []
    cuts = np.array([2 * piece.first for piece in pieces[1:]], np.int64)
    return pieces, Route(tickets, cuts, shards, min(tasks, shards))


def shard_of(entities: pa.LargeStringArray, shards: int) -> Numbers:
    """By a hash's low half, since a shard's table of ids places them by the high half."""
    return (Texts.of(entities).hashes().astype(np.uint32) % shards).astype(np.int64)


def shards_of_events(events: Events, shards: int) -> Numbers:
    if events.entities is not None:
        return shard_of(events.entities, shards)
    return shard_of(joined("row-", events.ids), shards)


def changed_input() -> RunError:
    return RunError(
        "A part of the batch was read a second time and differed, so nothing of it was committed.\n"
        "Give a source that reads the same each time, and run the command again."
    )


def _pieces(times: Numbers, clock: Clock) -> list[Piece]:
    """The current period comes first, as events with no time may belong to it."""
    if clock.now != NO_TIME:
        times = np.append(times[times > clock.now], clock.now)
    if not len(times):
        raise untimed()
    times = np.unique(times)
    return clock.split(Events.of(Rows.empty(len(times)), times=times)).pieces


def untimed(where: str = "These events") -> InputError:
    return InputError(
        f"{where} have no time, and on Spark periods are by time: shards cannot count events "
        "together.\nName the time column with --time, or run without --spark."
    )
