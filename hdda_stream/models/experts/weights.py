"""The experts' arrays, and the work on them that is not done for every row."""

import math
from typing import Any

import numpy as np

from hdda_stream.compiled import inline, kernel
from hdda_stream.features.calling import Unchecked, kernel_with_gil
from hdda_stream.features.derived.expansion import Recipe, expand
from hdda_stream.features.derived.tags import BASELINE, CODE_BITS, CROSS, OFFSET, SLOPE
from hdda_stream.features.encoding import Batch
from hdda_stream.features.groups import UNGROUPED, Groups, prefix_group
from hdda_stream.features.rows import Rows
from hdda_stream.features.slots import DERIVED, FIRST_FEATURE, TAG_BITS, Slots
from hdda_stream.features.text_index import Table
from hdda_stream.features.vocabulary import Positions, Vocabulary
from hdda_stream.memory import Array, padded, room_for, take_rows
from hdda_stream.models.experts import ball, mixture
from hdda_stream.models.experts.baseline import BASELINE_SLOT
from hdda_stream.models.experts.layout import (
    BASELINE_EXPERT,
    CONSTANT,
    EXPERT,
    FIRST_GROUP,
    FIRST_GROUP_LANE,
    LASTING,
    MAX_EXPERTS,
    NOBODY,
    PRIORS,
    RICH,
    ROLE,
    STATUS,
    Panel,
    Rule,
)
from hdda_stream.models.experts.scaling import units
from hdda_stream.models.experts.step import replay
from hdda_stream.models.fast_lane import Gate, pass_through
from hdda_stream.models.live import Changes, Vector

_SHARED_NAMES = "(presence)", "(linear)", "(rich)"


class ExpertWeights:
    """A `LiveModel` whose weights are a mixture of its experts' weights."""

    def __init__(self, rule: Rule, groups: Groups, recipe: Recipe, changes: Changes) -> None:
        self._rule, self._groups, self._recipe, self._changes = rule, groups, recipe, changes
        changes.append_only |= {"traits", "anchor"}  # a new anchor changes everything
        self._size, self._has_baseline = FIRST_FEATURE, False
        self._replay, self._describe = Unchecked(replay), Unchecked(_describe)
        self._panel = Panel(
            np.zeros((self._size, 2 * (FIRST_GROUP_LANE + groups.overlap))),
            np.zeros((self._size, 1 + groups.overlap), np.uint8),
            np.zeros(self._size),
            PRIORS.copy(),
            np.zeros(MAX_EXPERTS, EXPERT),
            mixture.PRIOR_VARIANCE * np.eye(MAX_EXPERTS),
            np.zeros((MAX_EXPERTS, MAX_EXPERTS)),
            np.zeros(1, STATUS),
            tuple(range(FIRST_GROUP_LANE + groups.overlap)),
        )
        self._experts, self._status = self._panel.experts, self._panel.status[0]
        self._status["experts"] = FIRST_GROUP + 1
        self._experts["intercept"][CONSTANT] = 1
        self.mixture[:FIRST_GROUP_LANE] = 1 / FIRST_GROUP_LANE

    @property
    def mixture(self) -> Vector:
        """A view of the weight of each expert, by number."""
        return self._experts["weight"][: self._status["experts"]]

    def numbers(self) -> dict[str, int]:
        """The number of each expert that is at work, by name."""
        numbers = {name: e for e, name in enumerate(_SHARED_NAMES)}
        if self._has_baseline:
            numbers["(baseline)"] = BASELINE_EXPERT
        groups = [(name, FIRST_GROUP + g) for g, name in enumerate(self._groups.names())]
        started = self._experts["evidence"] > 0
        return numbers | {name or "(ungrouped)": e for name, e in sorted(groups) if started[e]}

    def follow(self, rule: Rule) -> None:
        """Go on under other options."""
        gains_ball = rule.radius < self._rule.radius == math.inf
        self._rule = rule
        if not self._needs_anchor:
            self._status["has_anchor"] = False
        elif gains_ball:
            self._measure()

    def trust_baseline(self) -> None:
        """Make the baseline an expert of its own, and at first the only one that counts."""
        self._has_baseline = True
        self._panel.traits[BASELINE_SLOT] = NOBODY
        self._panel.traits[BASELINE_SLOT, :2] = BASELINE, BASELINE_EXPERT
        self._panel.table[BASELINE_SLOT, FIRST_GROUP_LANE] = 1
        self.mixture[:] = 0
        self.mixture[BASELINE_EXPERT] = 1

    def freeze(self, frozen: bool) -> None:
        self._status["frozen"] = frozen
        if frozen:  # the rows to come are from elsewhere, so the mixture is unsure again
            self._panel.covariance[:] = mixture.PRIOR_VARIANCE * np.eye(MAX_EXPERTS)

    def admit(self, vocabulary: Vocabulary, size: int) -> None:
        start, stop = self._size, size
        if stop == start:
            return
        if stop > len(self._panel.table):
            room = room_for(stop, self._panel.table[:start])
            self._hold(*(padded(array[:start], room) for array in self._panel[:3]))
        self._size, groups = stop, self._groups
        try:
            if not groups.by_prefix:
                self._ask_groups(vocabulary, start, stop)
        finally:
            names, traits = groups.table, self._panel.traits
            self._describe.call(traits, vocabulary.slots, names, groups.by_prefix, start, stop)
            self._status["experts"] = FIRST_GROUP + names.count[0]

    def replay(self, batch: Batch, count: int) -> None:
        self._replay.call(self._panel, self._rule, batch, count)

    def fast_lane(self) -> tuple[Any, Any, int] | None:
        """None with a baseline, whose values Python must check. Nor can it call `Groups.of`."""
        room = len(self._panel.table) if self._groups.by_prefix else 0
        model = self._panel, self._rule, self._groups.table
        return None if self._has_baseline else (_pass_through, model, room)

    def weights(self, slots: Positions | slice) -> Vector:
        chosen = np.arange(*slots.indices(self._size)) if isinstance(slots, slice) else slots
        weights = np.empty(len(chosen))
        self._weigh(np.ascontiguousarray(chosen, np.int64), weights)
        return weights

    def scores(self, rows: Rows) -> Vector:
        """Each expert's log-odds for rows over slots, by expert and row."""
        slots, values = rows.columns[rows.entries], rows.values[rows.entries]
        row = np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
        scores = np.repeat(self._experts["intercept"][: len(self.mixture), None], len(rows), axis=1)
        owners = [*range(FIRST_GROUP_LANE), *self._panel.traits[slots, 1:].T]
        for lane, experts in enumerate(owners):
            np.add.at(scores, (experts, row), self._panel.table[slots, lane] * values)
        return scores

    def move_anchor(self) -> None:
        """Costs O(features) where an option needs the anchor, and nothing otherwise."""
        if self._needs_anchor:
            self._weigh(np.arange(self._size), self._panel.anchor)
            self._status["has_anchor"] = self._changes.everything = True
            self._measure()

    def merits(self) -> Vector:
        """The size of each weight, and more for one that has had to be learned."""
        table, roles = self._panel.table[: self._size], self._panel.traits[: self._size, ROLE]
        merits: Vector = np.abs(self.weights(slice(None)))
        merits *= np.sqrt(1 + np.where(roles == OFFSET, 0, table[:, table.shape[1] // 2 + RICH]))
        # A slope and its offset are of no use apart, and count as if the number were standardized.
        slopes = np.flatnonzero((roles[:-1] == SLOPE) & (roles[1:] == OFFSET))
        paired = merits[slopes] * units(table[slopes + 1])
        merits[(roles == SLOPE) | (roles == OFFSET)] = 0
        merits[slopes] = merits[slopes + 1] = paired
        merits[roles == BASELINE] = math.inf
        return merits

    def keep(self, slots: Positions) -> None:
        self._size = len(slots)
        self._hold(*(take_rows(array, slots) for array in self._panel[:3]))
        self._count_numbers()
        self._measure()

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        panel, used = self._panel, slice(self._status["experts"])
        header = {
            "status": list(self._status.item()),
            "has_baseline": self._has_baseline,
            "groups": self._groups.names(),
            "experts": {field: self._experts[field][used].tolist() for field in LASTING},
            "covariance": panel.covariance[used, used].tolist(),
            "gram": panel.gram[used, used].tolist() if self._has_ball else 0,
        }
        tables: dict[str, Array] = {"weights": panel.table, "traits": panel.traits}
        if self._status["has_anchor"]:
            tables["anchor"] = panel.anchor
        return header, {name: array[: self._size] for name, array in tables.items()}

    def restore(self, header: dict[str, Any], tables: dict[str, Array]) -> None:
        self._panel.status[0] = tuple(header["status"])
        used, self._size = slice(self._status["experts"]), len(tables["weights"])
        self._has_baseline = header["has_baseline"]
        self._groups.restore(header["groups"])
        for field, values in header["experts"].items():
            self._experts[field][used] = values
        self._panel.covariance[used, used] = header["covariance"]
        self._panel.gram[used, used] = header["gram"]
        anchor = tables["anchor"] if self._status["has_anchor"] else np.zeros(self._size)
        self._hold(tables["weights"], tables["traits"], anchor)
        self._count_numbers()

    @property
    def _needs_anchor(self) -> bool:
        return self._rule.radius < math.inf or self._rule.objective.needs_anchor

    @property
    def _has_ball(self) -> bool:
        return bool(self._status["has_anchor"]) and self._rule.radius < math.inf

    def _hold(self, *by_slot: Array) -> None:
        self._panel = Panel._make((*by_slot, *self._panel[3:]))

    def _weigh(self, slots: Positions, weights: Vector) -> None:
        radius = self._rule.radius if self._has_ball else math.inf
        ball.live_weights(self._panel, radius, slots, weights)

    def _count_numbers(self) -> None:
        self._recipe.start_over(np.flatnonzero(self._panel.traits[: self._size, ROLE] == SLOPE))

    def _ask_groups(self, vocabulary: Vocabulary, start: int, stop: int) -> None:
        slots = start + np.flatnonzero(vocabulary.slots.kinds[start:stop] != DERIVED)
        if not len(slots):
            return
        traits = self._panel.traits
        traits[slots, 1] = FIRST_GROUP + UNGROUPED  # in case the user's function fails
        for slot, name in zip(slots.tolist(), vocabulary.names(slots), strict=True):
            for k, group in enumerate(self._groups.of(name), 1):
                traits[slot, k] = FIRST_GROUP + group

    def _measure(self) -> None:
        """Add up the ball's sums from nothing."""
        if self._has_ball:
            anchor = self._panel.anchor[FIRST_FEATURE : self._size]
            self._panel.gram[:] = self._experts["dot_anchor"] = self._status["peak"] = 0
            self._status["anchor_anchor"] = np.square(anchor).sum()
            ball.tally_all(self._panel, np.arange(FIRST_FEATURE, self._size))


@inline
def _replay_one(model: tuple[Panel, Rule, Table], slots: Slots, new: int, batch: Batch) -> None:
    panel, rule, groups = model
    if new < slots.status[0].size:
        _describe(panel.traits, slots, groups, True, new, slots.status[0].size)
        panel.status[0].experts = FIRST_GROUP + groups.count[0]
    replay(panel, rule, batch, 1)


@kernel_with_gil
def _pass_through(gate: Gate, packed: Any, x: int, label: int, w: float) -> float:
    return pass_through(expand, True, _replay_one, gate, packed, x, label, w)


@kernel
def _describe(
    traits: Array, slots: Slots, groups: Table, by_prefix: bool, start: int, stop: int
) -> None:
    """Give new slots their roles and groups. A number's derived features share its groups."""
    for slot in range(start, stop):
        if slots.kinds[slot] == DERIVED:
            parent, tag = divmod(~slots.keys[slot], 1 << TAG_BITS)
            traits[slot, ROLE] = tag >> CODE_BITS
            for k in range(1, 0 if traits[slot, ROLE] == CROSS else traits.shape[1]):
                traits[slot, k] = traits[parent, k]
        elif by_prefix:
            traits[slot, 1] = FIRST_GROUP + prefix_group(groups, slots, slot)
