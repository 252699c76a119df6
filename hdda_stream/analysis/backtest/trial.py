"""Takes one model through a schedule, with the engine's own learning, ledger and policy."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import structs
from numpy.typing import NDArray

from hdda_stream.analysis.backtest.schedule import Schedule
from hdda_stream.analysis.backtest.timeline import MOST_EVENTS, Timeline
from hdda_stream.compiled import kernel
from hdda_stream.engine.casebook import Lessons, replay
from hdda_stream.engine.events import Events
from hdda_stream.engine.learners import Learner
from hdda_stream.engine.loop import Engine
from hdda_stream.engine.model_specs import Model
from hdda_stream.engine.settings import Settings
from hdda_stream.features.arrays import Positions, to_numpy
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.rows import Rows
from hdda_stream.history.ledger import Ledger, new_steps
from hdda_stream.history.policy import Policy
from hdda_stream.memory import Array

Scores = NDArray[np.float64]

_ROWS_A_CALL = 1 << 17


class Contender(NamedTuple):
    name: str
    make: Callable[[], Model]
    #: The policy that it runs under, and in a feedback trial its threshold and exploration.
    settings: Settings
    #: The options that make `run` use it, or None for a peer from outside.
    options: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Trial:
    """What a model said of the test half, with one element for each scoring."""

    scores: Scores
    #: Under the contender's policy, a scoring is flagged at any threshold below its claim.
    claims: Scores
    #: For each period: the training half's review queue, and the experts' weights at its end.
    reviews: list[int]
    expert_weights: list[dict[str, float]]


def run_trial(
    schedule: Schedule,
    contender: Contender,
    delay: int | None = None,
    on_period: Callable[[int], None] = lambda period: None,
) -> Trial:
    """The training half's labels come as they did in the input, unless there is a `delay`.

    With one, the periods before scoring starts are a labelled history. After them the model hears
    only the verdicts on its own review queue, that many periods late.
    """
    timeline, model = schedule.timeline, contender.make()
    # The schedule ends each period, so the engine gets one that is too long to end by itself.
    engine = Engine(model, structs.replace(contender.settings, period=MOST_EVENTS, capacity=None))
    queues: deque[Positions] = deque()
    scores: list[Scores] = []
    reviews, weights = [], []
    for period, learned in enumerate(schedule.learned):
        on_period(period)
        scores += _scores(model.learner, timeline.events, schedule.scored[period])
        if delay is None:
            queue = _arrive(engine, timeline.events.take(learned), learned)
        else:
            labelled = period < schedule.first
            queue = _arrive(engine, *_observations(timeline, learned, labelled))
            queues.append(queue[:0] if labelled else queue)
            if len(queues) > delay:
                engine.process(_verdicts(timeline, queues.popleft()))
        engine.advance()
        reviews.append(len(queue))
        experts = getattr(model.classifier, "expert_weights", {})
        weights.append({str(name): float(weight) for name, weight in experts.items()})
    all_scores = np.concatenate(scores)
    return Trial(all_scores, claims_of(schedule, all_scores, engine.policy), reviews, weights)


def claims_of(schedule: Schedule, scores: Scores, policy: Policy) -> Scores:
    """For each scoring, the threshold below which `policy` flags it."""
    if not policy.remembers:
        return scores
    timeline, ledger, claims = schedule.timeline, Ledger(), np.empty(len(scores))
    ledger.reserve(len(timeline.id_hashes))
    standing = np.zeros(len(timeline.id_hashes))
    for start, events in zip(schedule.edges, schedule.scored, strict=False):
        span, slots = slice(start, start + len(events)), timeline.slots[events]
        observed, labels = np.ones(len(events), np.bool_), np.zeros(len(events), np.int8)
        steps = new_steps(slots, timeline.fingerprints[events], observed, labels)
        ledger.follow(steps)
        steps["score"] = scores[span]
        # Where nothing is ever flagged, the ledger gives each step the claim of a clear entity.
        ledger.decide(steps, policy._replace(threshold=1.0, explore=0.0))
        claims[span] = steps["claim"]
        _keep_flags(slots, scores[span], claims[span], standing)
    return claims


@kernel
def _keep_flags(slots: Array, scores: Array, claims: Array, standing: Array) -> None:
    """At a threshold that has already flagged an entity, its bare score keeps it flagged."""
    for i in range(len(slots)):
        claims[i] = standing[slots[i]] = max(claims[i], min(scores[i], standing[slots[i]]))


def _scores(learner: Learner, events: Events, positions: Positions) -> Iterator[Scores]:
    for start in range(0, len(positions), _ROWS_A_CALL):
        part = events.take(positions[start : start + _ROWS_A_CALL])
        unlabelled = Lessons(part.rows, np.zeros(len(part), np.int8), np.ones(len(part)))
        yield replay(learner, unlabelled, part, 0)


def _arrive(engine: Engine, events: Events, positions: Positions) -> Positions:
    """Give events to the engine, and return the positions of those that it queues for review."""
    decisions: pa.RecordBatch | None = engine.process(events)
    queued = np.zeros(0, np.bool_) if decisions is None else to_numpy(decisions["review"], bool)
    return positions[events.observed][queued]


def _observations(timeline: Timeline, among: Positions, labelled: bool) -> tuple[Events, Positions]:
    positions = among[timeline.events.observed[among]]
    labels = timeline.truth[positions] if labelled else np.zeros(len(positions), np.int8)
    return replace(timeline.events.take(positions), labels=labels), positions


def _verdicts(timeline: Timeline, queue: Positions) -> Events:
    """Label-only events for a review queue, as far as the input knows the answers."""
    known = queue[timeline.truth[queue] != UNLABELLED]
    return replace(
        timeline.events.take(known),
        labels=timeline.truth[known],
        observed=np.zeros(len(known), np.bool_),
        rows=Rows.empty(len(known)),
    )
