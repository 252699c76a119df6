"""Projected gradient descent around an anchor, in O(non-zeros) a step.

The weights are w = c·anchor + s·v. Decay and projection then change only c and s, and the
distance from the anchor follows from |anchor|², anchor·u and |u|² for u = s·v, which are tracked.
The intercept does not decay, so it is simply anchor + v.

While no option needs the anchor, the sums and the list of moved slots are not kept up.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdda_stream.compiled import inline, kernel
from hdda_stream.compiled.intrinsics import assume, prefetch
from hdda_stream.compiled.vectors import (
    Mask,
    Quad,
    as_words,
    bits,
    lane,
    larger,
    magnitude,
    quad,
    root,
    total,
    where,
)
from hdda_stream.features.encoding import Batch
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.slots import INTERCEPT, UNKNOWN
from hdda_stream.memory import Array
from hdda_stream.models.fours import (
    FOUR,
    LOOKAHEAD,
    ONE,
    TWO,
    Four,
    column,
    four,
    prefetch_entry,
    set_column,
    span,
)
from hdda_stream.models.losses import Objective, anchored_slope, loss_slope

#: The table's columns. The last two belong to the adaptive optimizer.
ANCHOR, V, SQUARES, UNIT = range(4)

SCALARS = np.dtype(
    [
        ("c", np.float64),
        ("s", np.float64),
        ("anchor_anchor", np.float64),
        ("anchor_u", np.float64),
        ("u_u", np.float64),
        ("has_anchor", np.int64),
        ("is_stale", np.int64),  # an advance has passed since the anchor last moved
        ("moved", np.int64),  # the length of the list of moved slots
    ]
)

# Below this, s is folded into v. With the limits on slopes and values, that keeps v finite.
_SMALLEST_SCALE = 1e-200
_STEEPEST = 1e30

_NEGLIGIBLE = 1e-70

_FIRST_SQUARES = 0.1
_UNIT_DECAY = 0.999
_OUTLIER = 1e12
_LARGEST_PART = 8.0

_ONLY_INTERCEPT = INTERCEPT, UNKNOWN, UNKNOWN, UNKNOWN


class Weights(NamedTuple):
    table: NDArray[np.float64]
    moved: NDArray[np.int64]  # the slots whose v is not +0.0, and room for one more
    scalars: Array  # one SCALARS
    #: The numbers of the table's columns. A tuple's length is part of its type, so kernels know it.
    columns: tuple[int, ...]


class Rule(NamedTuple):
    objective: Objective
    lr: float
    l2: float
    radius: float  # infinite where there is no ball
    tethered: bool  # some option needs the anchor, or changes s. Otherwise v is all that moves.


@inline
def is_adaptive(weights: Weights) -> bool:
    return len(weights.columns) > SQUARES


@inline
def _prefetch_two(table: Array, batch: Batch, entry: Any) -> None:
    """Scoring fetches half of the next row and learning the rest, so memory is never idle."""
    prefetch(table, batch.slots[entry])
    prefetch(table, batch.slots[entry + ONE])


@inline
def margins(weights: Weights, batch: Batch, row: int) -> tuple[float, float]:
    """w·x and anchor·x"""
    table, w, only_scored = weights.table, weights.scalars[0], batch.labels[row] == UNLABELLED
    start, stop, ahead = span(batch, row)
    anchor_x = v_x = quad(0, 0, 0, 0)
    for entry in range(start, stop, FOUR):
        prefetch_entry(batch, entry + TWO * ahead)
        _prefetch_two(table, batch, entry + ahead)
        if only_scored:
            _prefetch_two(table, batch, entry + ahead + TWO)
        slots, x = four(batch, entry, stop)
        anchor_x += column(table, slots, ANCHOR) * x
        v_x += column(table, slots, V) * x
    intercept, a = table[INTERCEPT, ANCHOR] + table[INTERCEPT, V], total(anchor_x)
    return w.c * a + w.s * total(v_x) + intercept, a + table[INTERCEPT, ANCHOR]


@inline
def adagrad(table: Array, slots: Four, squares: Quad, gradient: Quad) -> Quad:
    """g / sqrt(Σ g²), over the gradients that each slot has seen."""
    squares += gradient * gradient
    set_column(table, slots, SQUARES, squares)
    return gradient / root(_FIRST_SQUARES + squares)


@inline
def normalized_step(weights: Weights, slots: Four, x: Quad, lr: float, slope: float) -> Quad:
    """AdaGrad on x / unit, where the unit is the feature's largest recent size, and at least 1.

    After Ross, Mineiro and Langford, "Normalized Online Learning". Only the step is rescaled, so
    the model stays linear in the values as given.
    """
    table, scalars, size = weights.table, weights.scalars[0], magnitude(x)
    squares, old_unit = column(table, slots, SQUARES), column(table, slots, UNIT)
    if not bits(larger(size, old_unit) > 1):
        return -lr * adagrad(table, slots, squares, slope * x)
    unit = larger(1, _UNIT_DECAY * old_unit)
    w = scalars.c * column(table, slots, ANCHOR) + scalars.s * column(table, slots, V)
    # A weight that was learned on small values must not decide alone on a large one.
    too_large, cut = (size > unit) & (magnitude(w) * size > _LARGEST_PART), quad(0, 0, 0, 0)
    if bits(too_large):
        cut = where(too_large, w * (larger(unit, _LARGEST_PART / magnitude(w)) / size - 1), 0)
    # One wild value must not end a feature's learning, so it starts again.
    restarts = (unit > _OUTLIER * larger(size, 1)) & (size > 0)
    unit, squares = larger(where(restarts, 1, unit), size), where(restarts, 0, squares)
    set_column(table, slots, UNIT, where(size > 0, unit, old_unit))
    return cut - lr * adagrad(table, slots, squares, slope * x / unit) / unit


@inline
def _list_moved(weights: Weights, count: Any, slots: Four, joining: Mask) -> Any:
    """Add to the `count` slots in the list, without a branch, and return its new length."""
    for i in range(FOUR):
        weights.moved[count] = slots[i]
        count += bits(joining) >> i & ONE
    return count


@inline
def descend(weights: Weights, rule: Rule, batch: Batch, row: int, slope: float) -> None:
    """w -= lr·slope·x, or the adaptive optimizer's step."""
    table, w = weights.table, weights.scalars[0]
    start, stop, ahead = span(batch, row)
    s, per_s, moved = w.s, 1 / w.s, np.uint64(w.moved)
    anchor_u = u_u = quad(0, 0, 0, 0)
    for entry in range(start, stop, FOUR):
        _prefetch_two(table, batch, entry + ahead + TWO)
        slots, x = four(batch, entry, stop)
        if is_adaptive(weights):
            step = normalized_step(weights, slots, x, rule.lr, slope)
        else:
            step = -rule.lr * slope * x
        old = column(table, slots, V)
        new = old + step * per_s
        if rule.tethered:
            anchor_u += column(table, slots, ANCHOR) * step
            u_u += (2 * s * old + step) * step
            moved = _list_moved(weights, moved, slots, (as_words(old) == 0) & (x != 0))
            new = where(new == 0, where(x == 0, old, -0.0), new)  # only the unlisted hold +0.0
        set_column(table, slots, V, new)
    w.moved, w.anchor_u, w.u_u = moved, w.anchor_u + total(anchor_u), w.u_u + total(u_u)
    if is_adaptive(weights):
        squares, gradient = quad(table[INTERCEPT, SQUARES], 0, 0, 0), quad(slope, 0, 0, 0)
        slope = lane(adagrad(table, _ONLY_INTERCEPT, squares, gradient), 0)
    table[INTERCEPT, V] -= rule.lr * slope


@inline
def _scale_u(w: Any, factor: float) -> None:
    w.s, w.anchor_u, w.u_u = w.s * factor, w.anchor_u * factor, w.u_u * factor * factor


@inline
def decay(weights: Weights, factor: float) -> None:
    """w *= factor, in O(1)."""
    weights.scalars[0].c *= factor
    _scale_u(weights.scalars[0], factor)


@inline
def project(weights: Weights, radius: float) -> None:
    """Pull the weights back onto the ball around the anchor, in O(1)."""
    table, w = weights.table, weights.scalars[0]
    decayed = (w.c - 1) * ((w.c - 1) * w.anchor_anchor + 2 * w.anchor_u)
    squared_distance = decayed + w.u_u + table[INTERCEPT, V] ** 2
    if squared_distance > radius * radius:
        shrink = radius / math.sqrt(squared_distance)
        w.c = 1 + (w.c - 1) * shrink
        _scale_u(w, shrink)
        table[INTERCEPT, V] *= shrink


@kernel
def replay(weights: Weights, rule: Rule, batch: Batch, first: int, count: int) -> int:
    """Score and learn rows. Returns 0, or the row at which to go on once s has been folded."""
    assume(weights.table.shape[1] == len(weights.columns))
    w, objective = weights.scalars[0], rule.objective
    for row in range(first, count):
        m, a = margins(weights, batch, row)
        batch.margins[row], y = m, batch.labels[row]
        if y == UNLABELLED:
            continue
        slope = anchored_slope(objective, m, a, y) if w.has_anchor else loss_slope(objective, m, y)
        slope = min(max(slope * batch.weights[row], -_STEEPEST), _STEEPEST)
        decay(weights, 1 - rule.lr * rule.l2)
        if slope:
            descend(weights, rule, batch, row, slope)
        if w.has_anchor:
            project(weights, rule.radius)
        if w.s < _SMALLEST_SCALE:
            return row + 1
    return 0


@kernel
def fold(weights: Weights) -> None:
    """v *= s, and s = 1.

    Slots that have shrunk to nothing leave the list, so each step pays for only a few folds.
    """
    table, moved, w = weights.table, weights.moved, weights.scalars[0]
    count = 0
    for i in range(w.moved):
        prefetch(table, moved[min(i + LOOKAHEAD, w.moved - 1)])
        slot = moved[count] = moved[i]
        v = w.s * table[slot, V]
        stays = abs(v) > _NEGLIGIBLE
        table[slot, V] = v if stays else 0.0
        count += stays
    w.moved, w.s = count, 1.0


@kernel
def absorb(table: Array, moved: NDArray[np.int64], s: float) -> None:
    """anchor += s·v, and v = 0."""
    for i, slot in enumerate(moved):
        prefetch(table, moved[min(i + LOOKAHEAD, len(moved) - 1)])
        table[slot, ANCHOR] += s * table[slot, V]
        table[slot, V] = 0
