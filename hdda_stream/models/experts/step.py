"""One row through all the experts, in O(non-zeros): score it, learn the mixture, learn each."""

import math
from typing import Any

import numpy as np

from hdda_stream.compiled import inline, kernel
from hdda_stream.compiled.intrinsics import assume, prefetch
from hdda_stream.compiled.vectors import Quad, lane, load_quad, quad, root, store, where
from hdda_stream.features.derived.tags import OFFSET
from hdda_stream.features.encoding import Batch
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.memory import Array
from hdda_stream.models.experts.ball import anchor_margin, share_inside, tally
from hdda_stream.models.experts.layout import (
    FIRST_GROUP,
    FIRST_GROUP_LANE,
    INTERCEPT_PRIOR,
    LINEAR,
    LINEAR_FORGETTING,
    NOBODY,
    PRESENCE,
    RICH,
    ROLE,
    Lesson,
    Panel,
    Rule,
)
from hdda_stream.models.experts.mixture import learn_mixture, mixed_margin
from hdda_stream.models.experts.scaling import restore_units, standardize
from hdda_stream.models.experts.updates import bayes, descent, tempered
from hdda_stream.models.fours import FOUR, ONE, TWO, column, four, prefetch_entry, set_column, span

_RICH = np.uint64(RICH)


@inline
def _role(traits: Array, slot: Any) -> Any:
    return np.uint64(traits[slot, ROLE])


@inline
def _lanes(panel: Panel) -> Any:
    return np.uint64(len(panel.lanes))


@inline
def _count_numbers(panel: Panel, batch: Batch, start: Any, stop: Any) -> Any:
    """A row ends with its numbers' slopes, and then with as many offsets."""
    entry = stop
    while entry > start and panel.traits[np.uint64(batch.slots[entry - ONE]), ROLE] == OFFSET:
        entry -= ONE
    return stop - entry


@inline
def _variance(prior: Any, evidence: Any, x: float) -> Any:
    """x·S·x, where a Bayesian lane's evidence is the share of its prior variance that is gone."""
    return prior * (1 - evidence) * (x * x)


@inline
def _credit(expert: Any, scores: Quad, variances: Quad, k: int) -> None:
    expert.score += lane(scores, k)
    expert.variance += lane(variances, k)


@inline
def _add_up(panel: Panel, batch: Batch, start: Any, stop: Any, ahead: Any, learning: bool) -> None:
    """Add these entries to each expert's score w·x and, for learning, to its variance."""
    table, traits, priors, experts = panel.table, panel.traits, panel.priors, panel.experts
    scores = variances = quad(0, 0, 0, 0)
    lanes, group = _lanes(panel), np.uint8(NOBODY)
    for entry in range(start, stop):
        prefetch(traits, batch.slots[entry + ahead])
        if not learning:
            prefetch(table, batch.slots[entry + ahead])
        slot, x = np.uint64(batch.slots[entry]), batch.values[entry]
        if traits[slot, 1] != group:
            _credit(experts[group], scores, variances, FIRST_GROUP_LANE)
            shared, group = quad(0, 1, 2, 3) != FIRST_GROUP_LANE, traits[slot, 1]
            scores, variances = where(shared, scores, 0), where(shared, variances, 0)
        scores += load_quad(table, slot, 0) * x
        if learning:
            prior = load_quad(priors, traits[slot, ROLE], 0)
            variances += _variance(prior, load_quad(table, slot, lanes), x)
    _credit(experts[group], scores, variances, FIRST_GROUP_LANE)
    for e in range(FIRST_GROUP_LANE):
        _credit(experts[e], scores, variances, e)
    for k in range(FOUR, lanes):
        for entry in range(start, stop):
            slot, x = np.uint64(batch.slots[entry]), batch.values[entry]
            expert, prior = experts[traits[slot, k - TWO]], priors[traits[slot, ROLE], -1]
            expert.score += table[slot, k] * x
            if learning and traits[slot, k - TWO] != NOBODY:
                expert.variance += _variance(prior, table[slot, lanes + k], x)


@inline
def _plan_steps(panel: Panel, rule: Rule, lesson: Lesson) -> None:
    """Set each expert's step from its own score, and move its intercept."""
    for e in range(panel.status[0].experts):
        expert = panel.experts[e]
        if e == RICH:
            expert.step = descent(rule.objective, lesson, expert.score, 1.0)
            expert.evidence += expert.step**2
            expert.intercept += rule.lr * expert.step / math.sqrt(1 + expert.evidence)
        # A group starts with its first feature, and not when a batch brings its name.
        elif e < RICH or (e >= FIRST_GROUP and (expert.variance or expert.evidence)):
            variance = INTERCEPT_PRIOR * (1 - expert.evidence)
            expert.step, expert.curvature = bayes(
                rule.objective, lesson, expert.score, expert.variance + variance
            )
            expert.intercept += variance * expert.step
            expert.evidence += (1 - expert.evidence) * variance * expert.curvature
            if e == LINEAR:
                expert.evidence *= 1 - LINEAR_FORGETTING
        else:
            expert.step = expert.curvature = 0


@inline
def _bayes_step(prior: Any, evidence: Any, x: float, g: Any, h: Any) -> tuple[Any, Any]:
    """mean += S·x·g, and S -= S·x·h·x·S. Returns the mean's move, and the new evidence."""
    doubt_x = (1 - evidence) * x
    gain = prior * doubt_x
    return gain * g, evidence + gain * (doubt_x * h)


@inline
def _with_group(experts: Array, group: Any) -> tuple[Quad, Quad]:
    """g and h for the first four lanes, which leave RICH as it is."""
    a, b, c = experts[PRESENCE], experts[LINEAR], experts[group]
    return quad(a.step, b.step, 0, c.step), quad(a.curvature, b.curvature, 0, c.curvature)


@inline
def _step_bayesians(panel: Panel, batch: Batch, start: Any, stop: Any, ahead: Any) -> None:
    table, traits, lanes = panel.table, panel.traits, _lanes(panel)
    kept, group = quad(1, 1 - LINEAR_FORGETTING, 1, 1), np.uint8(NOBODY)
    g, h = _with_group(panel.experts, group)
    for entry in range(start, stop):
        prefetch(table, batch.slots[entry + ahead | ONE])  # the next row's odd entries
        slot, x = np.uint64(batch.slots[entry]), batch.values[entry]
        if traits[slot, 1] != group:
            group = traits[slot, 1]
            g, h = _with_group(panel.experts, group)
        if x:
            prior = load_quad(panel.priors, traits[slot, ROLE], 0)
            move, evidence = _bayes_step(prior, load_quad(table, slot, lanes), x, g, h)
            store(load_quad(table, slot, 0) + move, table, slot, 0)
            store(evidence * kept, table, slot, lanes)


@inline
def _step_rich(panel: Panel, lr: float, batch: Batch, start: Any, stop: Any, ahead: Any) -> None:
    """AdaGrad: w += lr·g / sqrt(1 + Σ g²)"""
    table, traits, evidence = panel.table, panel.traits, _lanes(panel) + _RICH
    step = panel.experts[RICH].step
    for entry in range(start, stop, FOUR):
        prefetch_entry(batch, entry + TWO * ahead)
        even = entry + ahead & ~ONE
        prefetch(table, batch.slots[even])
        prefetch(table, batch.slots[even + TWO])
        slots, x = four(batch, entry, stop)
        a, b, c, d = slots
        roles = _role(traits, a), _role(traits, b), _role(traits, c), _role(traits, d)
        g = step * x
        squares = column(table, slots, evidence) + g * g
        set_column(table, slots, evidence, squares)
        move = lr * column(panel.priors, roles, _RICH) * g / root(1 + squares)
        set_column(table, slots, _RICH, column(table, slots, _RICH) + move)


@inline
def _step_further_groups(panel: Panel, batch: Batch, start: Any, stop: Any) -> None:
    table, traits, lanes = panel.table, panel.traits, _lanes(panel)
    for k in range(FOUR, lanes):
        for entry in range(start, stop):
            slot, x = np.uint64(batch.slots[entry]), batch.values[entry]
            role, group = traits[slot, ROLE], traits[slot, k - TWO]
            if group != NOBODY:
                g, h = panel.experts[group].step, panel.experts[group].curvature
                move, evidence = _bayes_step(
                    panel.priors[role, -1], table[slot, lanes + k], x, g, h
                )
                table[slot, k], table[slot, lanes + k] = table[slot, k] + move, evidence


@inline
def _score(panel: Panel, batch: Batch, row: int, learning: bool) -> Any:
    """Set each expert's score, note how it stood before the slopes, and count those."""
    (start, stop, ahead), experts = span(batch, row), panel.experts
    for e in range(np.uint64(panel.status[0].experts)):
        experts[e].score, experts[e].variance = experts[e].intercept, 0
    numbers = _count_numbers(panel, batch, start, stop)
    slopes = stop - TWO * numbers
    _add_up(panel, batch, start, slopes, ahead, learning)
    if numbers:
        for e in range(np.uint64(panel.status[0].experts)):
            experts[e].score_so_far = experts[e].score
        _add_up(panel, batch, slopes, stop, ahead, False)
    return numbers


@inline
def _learn_experts(
    panel: Panel, rule: Rule, lesson: Lesson, batch: Batch, row: int, numbers: Any
) -> None:
    (start, stop, ahead), experts = span(batch, row), panel.experts
    slopes, offsets = stop - TWO * numbers, stop - numbers
    if numbers:
        for entry in range(slopes, offsets):
            standardize(panel.table, batch, entry, entry + numbers)
        for e in range(np.uint64(panel.status[0].experts)):
            experts[e].score = experts[e].score_so_far
        _add_up(panel, batch, slopes, offsets, ahead, True)
    _plan_steps(panel, rule, lesson)
    _step_bayesians(panel, batch, start, offsets, ahead)
    _step_further_groups(panel, batch, start, offsets)
    _step_rich(panel, rule.lr, batch, start, offsets, ahead)
    for entry in range(slopes, offsets):
        restore_units(panel.table, batch, entry, entry + numbers)


@kernel
def replay(panel: Panel, rule: Rule, batch: Batch, count: int) -> None:
    """For each of the first rows, set its margin and then, if it has a label, learn it."""
    assume(panel.table.shape[1] == 2 * len(panel.lanes))
    assume(panel.traits.shape[1] == len(panel.lanes) - 2)
    assume(panel.priors.shape[1] == 4)
    status = panel.status[0]
    has_anchor = status.has_anchor != 0
    has_ball = has_anchor and rule.radius < math.inf
    for row in range(count):
        start, stop, y = batch.indptr[row], batch.indptr[row + 1], batch.labels[row]
        learning = y != UNLABELLED and batch.weights[row] > 0
        numbers = _score(panel, batch, row, learning)
        m, a = mixed_margin(panel), anchor_margin(panel, batch, row) if has_anchor else 0.0
        batch.margins[row] = a + share_inside(panel, rule.radius) * (m - a) if has_ball else m
        if not learning:
            continue
        for_mixture, for_experts = tempered(status, batch.weights[row])
        learn_mixture(panel, rule.objective, Lesson(y, for_mixture, has_anchor, a))
        if status.frozen:
            continue
        if has_ball:
            tally(panel, batch.slots, start, stop, -1.0)
        _learn_experts(panel, rule, Lesson(y, for_experts, has_anchor, a), batch, row, numbers)
        if has_ball:
            tally(panel, batch.slots, start, stop, 1.0)
