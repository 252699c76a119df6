"""The ledger's second pass: decide each observation, and only then apply its label."""

from typing import Any

from hdda_stream.compiled import inline, kernel
from hdda_stream.compiled.intrinsics import prefetch
from hdda_stream.features.labels import NEGATIVE, POSITIVE, UNLABELLED
from hdda_stream.history.entries import (
    CLEARED,
    CONTESTED,
    EVER_FLAGGED,
    EXPLORED,
    FLAGGED,
    FLAGGED_IN_TIME,
    INHERITED,
    NOW_FLAGGED,
    OBSERVED,
    SEEDED,
    UNDECIDED,
    Cause,
    count_entity,
    with_span_closed,
)
from hdda_stream.history.policy import Policy, is_drawn, strength
from hdda_stream.history.roc import NO_BIN, Bins, count_score, recount_score, score_bin
from hdda_stream.history.spans import LOOKAHEAD
from hdda_stream.memory import Array


@kernel
def decide(
    entries: Array, steps: Array, first: int, policy: Policy, period: int, tallies: Array, roc: Bins
) -> None:
    """Decide events that were followed and scored, and keep the counts."""
    tally = tallies[0]
    for i in range(len(steps)):
        steps[i].score_bin = score_bin(steps[i].score)
    for i in range(len(steps)):
        coming = steps[min(i + LOOKAHEAD, len(steps) - 1)]
        prefetch(entries, coming.slot)
        prefetch(roc.counts, coming.score_bin * (coming.label != UNLABELLED))
        step = steps[i]
        entry = entries[step.slot]
        verdict = step.verdict
        count_entity(tally, entry.marks, verdict, -1)
        if step.observed:
            _decide_observation(entry, step, first + i, policy)
            _count_decision(tally, step)
            verdict = UNLABELLED if step.opens else verdict
        if step.label != UNLABELLED:
            _judge(entry, step, verdict, period, tally, roc)
            verdict = step.label
        count_entity(tally, entry.marks, verdict, +1)
        entry.marks &= ~(UNDECIDED | CONTESTED)
    tally.events += len(steps)


@inline
def _decide_observation(entry: Any, step: Any, number: int, policy: Policy) -> None:
    marks = entry.marks
    if step.opens and marks & OBSERVED:
        marks = with_span_closed(marks, step.verdict)
    elif step.opens:
        marks &= ~INHERITED
    unjudged = step.opens or step.verdict == UNLABELLED

    if not marks & (FLAGGED | EXPLORED):
        _take_as_evidence(entry, step, number, unjudged)
    if policy.remembers and not step.changed and step.verdict != UNLABELLED:
        marks = _repeat_verdict(step, marks)
    elif _weigh(step, marks, policy):
        if marks & EXPLORED:
            _take_as_evidence(entry, step, number, unjudged)
        marks = _flag(step, marks, unjudged)
    elif step.changed and not marks & (FLAGGED | EXPLORED) and is_drawn(policy, step):
        step.review, step.cause = True, Cause.EXPLORE
        marks |= EXPLORED
    if step.label != UNLABELLED:
        entry.score_bin = step.score_bin
    entry.marks = marks & ~NOW_FLAGGED | OBSERVED | (NOW_FLAGGED if step.flagged else 0)


@inline
def _take_as_evidence(entry: Any, step: Any, number: int, unjudged: bool) -> None:
    entry.evidence = number
    if unjudged:
        entry.score_bin = step.score_bin


@inline
def _repeat_verdict(step: Any, marks: int) -> int:
    if step.verdict == POSITIVE:
        step.flagged, step.cause = True, Cause.VERDICT
        marks |= INHERITED if step.opens else 0
    return marks


@inline
def _is_news(marks: int) -> bool:
    """Whether a flag would put the entity in the review queue."""
    return marks & EVER_FLAGGED == 0 or marks & CLEARED != 0


@inline
def _weigh(step: Any, marks: int, policy: Policy) -> bool:
    """Whether the score earns a flag."""
    claim = strength(policy, step, marks)
    flagged: bool = claim > policy.threshold
    # New and changed entities stand for others like them. An unchanged one is queued only once.
    if _is_news(marks) and (step.changed or not flagged):
        step.claim = claim
    return flagged


@inline
def _flag(step: Any, marks: int, unjudged: bool) -> int:
    step.flagged, step.first_flag, step.review = True, marks & EVER_FLAGGED == 0, _is_news(marks)
    if step.review and not marks & (OBSERVED | SEEDED):
        step.cause = Cause.FIRST_SEEN
    elif step.review:
        step.cause = Cause.ENTITY_CHANGED if step.changed else Cause.MODEL_CHANGED
    marks |= EVER_FLAGGED | FLAGGED | (FLAGGED_IN_TIME if unjudged else 0)
    return marks & ~(CLEARED | EXPLORED)


@inline
def _count_decision(tally: Any, step: Any) -> None:
    tally.decisions += 1
    tally.flagged_entities += step.first_flag
    tally.first_seen += step.cause == Cause.FIRST_SEEN
    tally.entity_changed += step.cause == Cause.ENTITY_CHANGED
    tally.model_changed += step.cause == Cause.MODEL_CHANGED
    tally.explored += step.cause == Cause.EXPLORE


@inline
def _judge(entry: Any, step: Any, verdict: int, period: int, tally: Any, roc: Bins) -> None:
    """Apply a label to the current span, whose verdict so far is `verdict`."""
    if step.label != verdict:
        entry.verdict_period = period
    if not entry.marks & (OBSERVED | SEEDED):
        return
    tally.labels += 1
    tally.labels_without_row += not step.observed and step.lesson != 0 and step.partner == 0
    if step.label == NEGATIVE:
        entry.marks |= CLEARED
    if verdict == UNLABELLED and entry.marks & OBSERVED:
        _count_outcome(tally, entry.marks, step.label)
        count_score(roc, entry.score_bin, step.label)
    elif verdict == -step.label:
        tally.appeals += 1
        if step.label == POSITIVE:
            entry.marks &= ~CLEARED
        if entry.score_bin != NO_BIN:
            recount_score(roc, entry.score_bin, verdict, step.label)


@inline
def _count_outcome(tally: Any, marks: int, label: int) -> None:
    if not marks & INHERITED:
        flagged, positive = marks & FLAGGED_IN_TIME != 0, label == POSITIVE
        tally.true_positives += flagged and positive
        tally.false_positives += flagged and not positive
        tally.false_negatives += positive and not flagged
        tally.true_negatives += not (flagged or positive)
