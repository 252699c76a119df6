"""A second model that scores and learns beside the live one, and affects no decision."""

import numpy as np
from numpy.typing import NDArray

from hdda_stream.engine.casebook import Lessons, replay
from hdda_stream.engine.events import Events
from hdda_stream.engine.model_specs import Model
from hdda_stream.history.entries import EVER_FLAGGED
from hdda_stream.history.figures import Figures
from hdda_stream.history.ledger import Ledger, new_steps
from hdda_stream.history.policy import Policy
from hdda_stream.memory import Array


class Challenger:
    """It learns the live model's lessons, and has a ledger of its own from the day it joins."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.ledger = Ledger()

    def shadow(self, events: Events, live: Array, taught: list[Lessons], policy: Policy) -> None:
        """Take the events that the live model has just taken, with its steps and lessons."""
        steps = new_steps(live["slot"], live["fingerprint"], events.observed, events.labels)
        start = 0
        for lessons in taught:
            scores = replay(self.model.learner, lessons, events, start)
            steps["score"][start : start + len(scores)] = scores
            start += len(scores)
        self.ledger.reserve(int(steps["slot"].max()) + 1)
        self.ledger.follow(steps)
        self.ledger.decide(steps, policy._replace(explore=0.0))

    def figures(self, live: Ledger) -> Figures:
        alone = len(flagged_alone(self.ledger.entries, live.entries))
        return {"model": self.model.spec.name, "flagged_alone": alone} | self.ledger.figures()


def flagged_alone(challenger: Array, live: Array) -> NDArray[np.int64]:
    """The slots that only the challenger has ever flagged, given both ledgers' entries."""
    return np.flatnonzero(challenger["marks"] & ~live["marks"][: len(challenger)] & EVER_FLAGGED)
