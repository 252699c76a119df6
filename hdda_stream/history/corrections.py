"""Changes to the ledger that come from no event: expiry, seeding, and withdrawn verdicts."""

from hdda_stream.compiled import kernel
from hdda_stream.features.labels import NEGATIVE, POSITIVE, UNLABELLED
from hdda_stream.history.entries import (
    CLEARED,
    EVER_FLAGGED,
    INHERITED,
    NOW_FLAGGED,
    OBSERVED,
    SEEDED,
    count_entity,
)
from hdda_stream.history.roc import NO_BIN, Bins, recount_score
from hdda_stream.memory import Array


@kernel
def expire(entries: Array, slots: Array, first: int, tallies: Array) -> None:
    """Forget the events numbered from `first`, which belong to `slots`."""
    tally = tallies[0]
    for i in range(len(slots)):
        entry = entries[slots[i]]
        if entry.evidence != first + i:
            continue
        entry.evidence = 0
        if entry.marks & OBSERVED:
            tally.expired_rows += 1
        elif entry.verdict != UNLABELLED and not entry.marks & SEEDED:
            entry.verdict = UNLABELLED
            tally.waiting_labels -= 1
            tally.expired_labels += 1


@kernel
def seed(entries: Array, slots: Array, flagged: Array, verdicts: Array, tallies: Array) -> int:
    """Give another system's flags and verdicts to entities not yet scored, and count those."""
    count = 0
    for i in range(len(slots)):
        entry = entries[slots[i]]
        if entry.marks & OBSERVED or not (flagged[i] or verdicts[i] != UNLABELLED):
            continue
        count_entity(tallies[0], entry.marks, entry.verdict, -1)
        count += not entry.marks & SEEDED
        if verdicts[i] != UNLABELLED:
            entry.verdict, entry.verdict_period = verdicts[i], -1
        marks = entry.marks & EVER_FLAGGED | SEEDED | (EVER_FLAGGED if flagged[i] else 0)
        if entry.verdict == NEGATIVE:
            marks |= CLEARED
        elif entry.verdict == POSITIVE:
            marks |= INHERITED
        elif flagged[i]:
            marks |= NOW_FLAGGED
        entry.marks = marks
    return count


@kernel
def set_verdicts(entries: Array, slots: Array, verdicts: Array, tallies: Array, roc: Bins) -> None:
    """Replace the verdicts on current spans. UNLABELLED withdraws one."""
    for i in range(len(slots)):
        entry = entries[slots[i]]
        count_entity(tallies[0], entry.marks, entry.verdict, -1)
        if entry.score_bin != NO_BIN:
            recount_score(roc, entry.score_bin, entry.verdict, verdicts[i])
        entry.verdict = verdicts[i]
        count_entity(tallies[0], entry.marks, entry.verdict, +1)
