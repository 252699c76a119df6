"""Who the experts are, and the arrays that hold them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdda_stream.features.groups import MAX_GROUPS
from hdda_stream.memory import Array
from hdda_stream.models.losses import Objective

#: The first three experts see every feature. The baseline's repeats another model, the constant
#: always says 1, and one for each group follows.
PRESENCE, LINEAR, RICH, BASELINE_EXPERT, CONSTANT, FIRST_GROUP = range(6)
MAX_EXPERTS = FIRST_GROUP + 1 + MAX_GROUPS

#: A slot has a lane for each expert that sees it: the first three, and then its groups. Its row of
#: the table holds each lane's weight, and then each lane's evidence, which sizes its next step.
FIRST_GROUP_LANE = 3

#: A slot's row of the traits is its role, and then the expert of each group lane, or NOBODY.
ROLE = 0
NOBODY = 0

#: By role and lane: the prior variance of a weight or, for RICH, its share of `lr`.
#: An expert does not see a role whose entry is zero.
PRIORS = np.array(
    [  # PRESENCE, LINEAR, RICH, a group
        [0.2, 0.02, 1.0, 3.0],  # PRESENT
        [0.003, 0.1, 0.3, 0.03],  # SLOPE
        [0.0, 0.0, 0.0, 0.0],  # OFFSET, which follows from the slope
        [0.0, 0.0, 1.0, 0.1],  # KNOT
        [0.0, 0.0, 0.5, 0.0],  # BUCKET
        [0.0, 0.0, 1.0, 0.0],  # CROSS
        [0.0, 0.0, 0.0, 0.0],  # BASELINE
    ]
)
INTERCEPT_PRIOR = 4.0
#: The share of its evidence on a feature that LINEAR drops each time it meets it, to follow drift.
LINEAR_FORGETTING = 1e-4

LASTING = ("weight", "intercept", "evidence", "dot_anchor")
PER_ROW = ("score", "score_so_far", "variance", "step", "curvature", "gain")
EXPERT = np.dtype([(name, np.float64) for name in LASTING + PER_ROW], align=True)

STATUS = np.dtype(
    [
        ("experts", np.int64),  # how many are in use
        ("frozen", np.int64),  # only the mixture learns
        ("recent_weights", np.float64),  # a decaying sum over the rows learned
        ("recent_squares", np.float64),  # the same for the weights' squares
        ("has_anchor", np.int64),
        ("anchor_anchor", np.float64),
        ("peak", np.float64),  # the largest square that has passed through `gram`
    ]
)


class Panel(NamedTuple):
    table: NDArray[np.float64]
    traits: NDArray[np.uint8]
    anchor: NDArray[np.float64]  # by slot
    priors: NDArray[np.float64]  # as in PRIORS
    experts: Array  # of EXPERT
    covariance: NDArray[np.float64]  # of the experts' weights in the mixture
    gram: NDArray[np.float64]  # the experts' dot products, kept only while there is an anchor
    status: Array  # one STATUS
    #: The lanes' numbers. A tuple's length is part of its type, so kernels know the table's width.
    lanes: tuple[int, ...]


class Rule(NamedTuple):
    objective: Objective
    lr: float
    radius: float  # infinite where there is no ball


class Lesson(NamedTuple):
    """What a labelled row says, beside its features."""

    y: int
    weight: float
    has_anchor: bool
    anchor_margin: float
