"""The arrays of `anchored_step`, and the rare work on them that costs more than a row."""

from typing import Any

import numpy as np

from hdda_stream.compiled import inline
from hdda_stream.features.calling import Unchecked, kernel_with_gil
from hdda_stream.features.encoder import as_given
from hdda_stream.features.encoding import Batch
from hdda_stream.features.slots import FIRST_FEATURE, INTERCEPT
from hdda_stream.features.vocabulary import Positions, Vocabulary
from hdda_stream.memory import Array, grown, padded, room_for, take_rows
from hdda_stream.models.anchored_step import (
    ANCHOR,
    SCALARS,
    SQUARES,
    UNIT,
    Rule,
    V,
    Weights,
    absorb,
    fold,
    is_adaptive,
    replay,
)
from hdda_stream.models.fast_lane import Gate, pass_through
from hdda_stream.models.live import Changes, Vector


@inline
def _replay_one(model: tuple[Weights, Rule], _: Any, first_new: int, batch: Batch) -> None:
    weights, rule = model
    if replay(weights, rule, batch, 0, 1):
        fold(weights)


@kernel_with_gil
def _pass_through(gate: Gate, packed: Any, x: int, label: int, w: float) -> float:
    return pass_through(as_given, False, _replay_one, gate, packed, x, label, w)


class AnchoredWeights:
    """A `LiveModel` with one weight for each feature."""

    def __init__(self, rule: Rule, adaptive: bool, changes: Changes) -> None:
        self._rule, self._changes = rule, changes
        scalars = np.zeros(1, SCALARS)
        self._w = scalars[0]
        self._w["c"] = self._w["s"] = 1
        columns = (ANCHOR, V, SQUARES, UNIT) if adaptive else (ANCHOR, V)
        self._weights = Weights(np.zeros((0, 0)), np.zeros(0, np.int64), scalars, columns)
        self._replay = Unchecked(replay)
        self._adopt(np.zeros((FIRST_FEATURE, len(columns))))

    def follow(self, rule: Rule) -> None:
        """Go on under other options."""
        before, self._rule = self._rule, rule
        if rule.tethered and not before.tethered:
            self._tether()
        if rule.l2 and not before.l2:
            self._measure()

    def start_from(self, slots: Positions, weights: Vector) -> None:
        """Make these weights the anchor of a new model."""
        self._table[slots, ANCHOR] = weights
        self._w["has_anchor"] = True
        self._measure()

    def admit(self, vocabulary: Vocabulary, size: int) -> None:
        self._size = size
        if self._size > len(self._weights.table):
            self._hold(padded(self._weights.table, room_for(size, self._table)), self._moved)

    def replay(self, batch: Batch, count: int) -> None:
        row = 0
        while row := self._replay.call(self._weights, self._rule, batch, row, count):
            self._changes.add(self._moved, self._size)
            fold(self._weights)

    def fast_lane(self) -> tuple[Any, Any, int]:
        return _pass_through, (self._weights, self._rule), len(self._weights.table)

    def weights(self, slots: Positions | slice) -> Vector:
        rows = self._table[slots]
        weights: Vector = self._w["c"] * rows[:, ANCHOR] + self._w["s"] * rows[:, V]
        is_intercept = (np.arange(self._size) if isinstance(slots, slice) else slots) == INTERCEPT
        weights[is_intercept] = self._table[INTERCEPT, ANCHOR] + self._table[INTERCEPT, V]
        return weights

    def move_anchor(self) -> None:
        """Costs O(features that moved), O(features) with L2, and nothing while untethered."""
        w, table = self._w, self._table
        if not self._rule.tethered:
            w["has_anchor"] = w["is_stale"] = True
            return
        if w["c"] != 1:
            table[FIRST_FEATURE:, ANCHOR] *= w["c"]
            self._changes.everything = True
        absorb(table, self._moved, w["s"])
        absorb(table, np.array([INTERCEPT]), 1.0)
        self._changes.add(self._moved, self._size)
        self._weights.scalars[0] = 1, 1, 0, 0, 0, True, False, 0
        if self._rule.l2:
            self._measure()

    def merits(self) -> Vector:
        """The size of each feature's part of a margin, and more for one that was much learned."""
        merits = np.abs(self.weights(slice(None)))
        if is_adaptive(self._weights):
            merits *= np.maximum(1, self._table[:, UNIT]) * np.sqrt(1 + self._table[:, SQUARES])
        return merits

    def keep(self, slots: Positions) -> None:
        self._adopt(take_rows(self._table, slots))
        self._measure()

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = dict(zip(SCALARS.names or (), self._w.item(), strict=True))
        return header | {"moved": 0, "tethered": self._rule.tethered}, {"weights": self._table}

    def restore(self, header: dict[str, Any], tables: dict[str, Array]) -> None:
        for name in SCALARS.names or ():
            self._w[name] = header[name]
        self._adopt(tables["weights"])
        if self._rule.tethered and not header["tethered"]:  # a clone with other options
            self._tether()

    @property
    def _table(self) -> Array:
        return self._weights.table[: self._size]

    @property
    def _moved(self) -> Positions:
        return self._weights.moved[: self._w["moved"]]

    def _tether(self) -> None:
        """Catch up on what was not tracked. For a stale anchor, the live weights stand in."""
        self._adopt(self._table)
        if self._w["is_stale"]:
            self.move_anchor()
        self._measure()

    def _adopt(self, table: Array) -> None:
        moved = FIRST_FEATURE + np.flatnonzero(table[FIRST_FEATURE:, V].view(np.uint64))
        self._size, self._w["moved"] = len(table), len(moved)
        self._hold(table, moved)

    def _hold(self, table: Array, moved: Positions) -> None:
        self._weights = self._weights._replace(table=table, moved=grown(moved, len(table)))

    def _measure(self) -> None:
        anchor, u = (
            self._table[FIRST_FEATURE:, ANCHOR],
            self._w["s"] * self._table[FIRST_FEATURE:, V],
        )
        self._w["anchor_anchor"] = (anchor * anchor).sum()
        self._w["anchor_u"], self._w["u_u"] = (anchor * u).sum(), (u * u).sum()
