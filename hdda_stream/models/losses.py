"""What a labelled row asks of a margin m, given its label y = ±1 and the anchor's margin a."""

import math
from typing import NamedTuple

from hdda_stream.compiled import inline


class Objective(NamedTuple):
    hinge_loss: bool  # or else log loss
    squared: float  # the weight of each penalty, of which at most one is not zero
    hinge: float
    distill: float
    feedback: float

    @property
    def needs_anchor(self) -> bool:
        return any((self.squared, self.hinge, self.distill, self.feedback))


@inline
def sigmoid(margin: float) -> float:
    """1 / (1 + exp(-margin)), without overflow."""
    odds = math.exp(-abs(margin))
    return (1.0 if margin >= 0 else odds) / (1 + odds)


def logit(probability: float) -> float:
    if 0 < probability < 1:
        return math.log(probability / (1 - probability))
    return math.inf if probability else -math.inf


@inline
def sign(margin: float) -> int:
    return 1 if margin > 0 else -1


@inline
def hinge_slope(m: float, y: int) -> float:
    """d/dm max(0, 1 - y·m)"""
    return -y if y * m < 1 else 0.0


@inline
def log_slope(m: float, y: int) -> float:
    """d/dm log(1 + exp(-y·m))"""
    return -y * sigmoid(-y * m)


@inline
def loss_slope(objective: Objective, m: float, y: int) -> float:
    return hinge_slope(m, y) if objective.hinge_loss else log_slope(m, y)


@inline
def anchored_slope(objective: Objective, m: float, a: float, y: int) -> float:
    """The slope of the loss and of the penalty for leaving the anchor's prediction."""
    slope = loss_slope(objective, m, y)
    slope += objective.squared * 2 * (m - a) + objective.hinge * hinge_slope(m, sign(a))
    if objective.distill:
        slope += objective.distill * (sigmoid(m) - sigmoid(a))
    is_new_error = sign(a) == y != sign(m)
    return slope * (1 + objective.feedback) if is_new_error else slope
