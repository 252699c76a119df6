"""How far the mixed model is from its anchor, without visiting every feature.

With mixture weights m, |Σ m·w - anchor|² = m·G·m - 2·m·(w·anchor) + |anchor|², where G holds
the experts' dot products. A row changes only its own slots' terms of those sums.
"""

import math
from typing import Any

import numpy as np

from hdda_stream.compiled import inline, kernel, rare
from hdda_stream.compiled.intrinsics import assume, prefetch
from hdda_stream.compiled.vectors import Quad, lane, larger, load_quad, quad, store, where
from hdda_stream.features.encoding import Batch
from hdda_stream.features.slots import INTERCEPT
from hdda_stream.memory import Array
from hdda_stream.models.experts.layout import FIRST_GROUP_LANE, NOBODY, Panel
from hdda_stream.models.fours import span

#: What rounding may have hidden of the squared distance, as a share of the largest term so far.
_ROUNDING = 1e-14


@inline
def _expert_of(traits: Array, slot: Any, k: int) -> Any:
    """An unused lane holds the weight zero, so it does no harm that it passes for expert 0's."""
    if k < FIRST_GROUP_LANE:
        return np.uint64(k)
    return np.uint64(traits[slot, 1 + k - FIRST_GROUP_LANE])


@inline
def _add_products(gram: Array, e: Any, products: Quad) -> None:
    """Add to one expert's dot products with the first three."""
    store(load_quad(gram, e, 0) + products, gram, e, 0)


@rare
def tally(panel: Panel, slots: Array, start: int, stop: int, sign: float) -> None:
    """Add these slots' terms to the sums, or with the sign -1 take them out."""
    table, traits, gram, experts = panel.table, panel.traits, panel.gram, panel.experts
    assume(table.shape[1] == 2 * len(panel.lanes))
    # The three experts that see every slot add up in registers.
    with_0 = with_1 = with_2 = with_anchor = peaks = quad(0, 0, 0, 0)
    for i in range(np.uint64(start), np.uint64(stop)):
        slot = np.uint64(slots[i])
        shared = where(quad(0, 1, 2, 3) < FIRST_GROUP_LANE, load_quad(table, slot, 0), 0)
        with_0 += shared * table[slot, 0]
        with_1 += shared * table[slot, 1]
        with_2 += shared * table[slot, 2]
        with_anchor += shared * panel.anchor[slot]
        peaks = larger(peaks, shared * shared)
        for k in range(FIRST_GROUP_LANE, len(panel.lanes)):
            e, weight = _expert_of(traits, slot, k), table[slot, k]
            if e == NOBODY:
                continue
            peaks = larger(peaks, weight * weight)
            experts[e].dot_anchor += sign * weight * panel.anchor[slot]
            gram[e, e] += sign * weight * weight
            twice = 2 * sign * weight  # m·G·m is the same with both products in one triangle
            _add_products(gram, e, shared * twice)
            for other in range(FIRST_GROUP_LANE, k):
                gram[e, _expert_of(traits, slot, other)] += table[slot, other] * twice
    status = panel.status[0]
    for e, products in enumerate((with_0, with_1, with_2)):
        _add_products(gram, e, products * sign)
        experts[e].dot_anchor += sign * lane(with_anchor, e)
        status.peak = max(status.peak, lane(peaks, e))


@kernel
def tally_all(panel: Panel, slots: Array) -> None:
    tally(panel, slots, 0, len(slots), 1.0)


@inline
def anchor_margin(panel: Panel, batch: Batch, row: int) -> float:
    start, stop, ahead = span(batch, row)
    margin: float = panel.anchor[INTERCEPT]
    for entry in range(start, stop):
        prefetch(panel.anchor, batch.slots[entry + ahead])
        margin += panel.anchor[np.uint64(batch.slots[entry])] * batch.values[entry]
    return margin


@rare
def share_inside(panel: Panel, radius: float) -> float:
    """How much of the way from the anchor to the mixed model lies inside the ball."""
    experts, status = panel.experts, panel.status[0]
    squared, intercept = status.anchor_anchor, 0.0
    for e in range(status.experts):
        weight = experts[e].weight
        intercept += weight * experts[e].intercept
        squared -= 2 * weight * experts[e].dot_anchor
        for other in range(status.experts):
            squared += weight * panel.gram[e, other] * experts[other].weight
    squared = max(squared, 0) + (intercept - panel.anchor[INTERCEPT]) ** 2 + _ROUNDING * status.peak
    return 1.0 if squared <= radius * radius else radius / math.sqrt(squared)


@kernel
def live_weights(panel: Panel, radius: float, slots: Array, weights: Array) -> None:
    """Set `weights` to the mixed model's at these slots, projected onto the ball."""
    table, experts = panel.table, panel.experts
    inside = share_inside(panel, radius) if radius < math.inf else 1.0
    for i in range(len(slots)):
        slot, weight = np.uint64(slots[i]), 0.0
        for k in range(len(panel.lanes)):
            weight += experts[_expert_of(panel.traits, slot, k)].weight * table[slot, k]
        for e in range(panel.status[0].experts if slot == INTERCEPT else 0):
            weight += experts[e].weight * experts[e].intercept
        anchor = panel.anchor[slot]
        weights[i] = weight if inside == 1 else anchor + inside * (weight - anchor)
