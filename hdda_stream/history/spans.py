"""The ledger's first pass: follow spans, and say what each event teaches.

Spans depend on features and labels but never on scores. So this pass runs ahead of the model, which
can then score and learn a long run of events in one call.
"""

from typing import Any

from hdda_stream.compiled import inline, kernel
from hdda_stream.compiled.intrinsics import prefetch
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.history.entries import (
    CONTESTED,
    EXPLORED,
    FLAGGED,
    FOLLOWED,
    SEEDED,
    UNDECIDED,
)
from hdda_stream.memory import Array

LOOKAHEAD = 48


@kernel
def follow_spans(entries: Array, steps: Array, first: int, halt_on: int) -> int:
    """Follow events numbered from `first`, and return how many.

    It halts before a late label whose entity has one of the marks `halt_on`: what that label
    teaches is known only once the events before it are decided.
    """
    for i in range(len(steps)):
        slot = steps[min(i + LOOKAHEAD, len(steps) - 1)].slot
        prefetch(entries, slot)
        prefetch(entries, slot + 1)  # an entry may end in the next cache line
        step = steps[i]
        entry = entries[step.slot]
        if not step.observed and entry.marks & halt_on:
            return i
        step.previous, step.verdict = entry.latest, entry.verdict
        entry.latest = first + i
        if step.observed:
            _follow_observation(entry, step)
        else:
            _follow_label(entry, step)
    return len(steps)


@inline
def _follow_observation(entry: Any, step: Any) -> None:
    followed = entry.marks & FOLLOWED != 0
    if followed or entry.marks & SEEDED:
        step.changed = followed and step.fingerprint != entry.fingerprint
        step.opens = entry.verdict != UNLABELLED and (step.changed or step.label != UNLABELLED)
    else:
        step.changed = step.opens = True
        if step.label == UNLABELLED:
            step.label, step.partner = entry.verdict, entry.evidence

    if step.opens or not entry.marks & (UNDECIDED | FLAGGED | EXPLORED):
        entry.evidence = entry.latest
        entry.marks = entry.marks & ~CONTESTED | UNDECIDED
    elif entry.marks & (UNDECIDED | EXPLORED):
        entry.marks |= CONTESTED

    if step.opens or step.label != UNLABELLED:
        entry.verdict = step.label
    step.lesson = step.label
    entry.fingerprint = step.fingerprint
    entry.marks |= FOLLOWED


@inline
def _follow_label(entry: Any, step: Any) -> None:
    if not entry.marks & FOLLOWED:
        entry.evidence = entry.latest
    elif step.label != entry.verdict:
        step.lesson, step.partner = step.label, entry.evidence
    entry.verdict = step.label
