"""What the ledger holds for one entity, for one event, and in total."""

from enum import IntEnum
from typing import Any

import numpy as np

from hdda_stream.compiled import inline, kernel
from hdda_stream.features.labels import NEGATIVE, POSITIVE, UNLABELLED
from hdda_stream.memory import Array

#: One entity. Events are numbered from 1, so an entry of zeros is an entity never met.
ENTRY = np.dtype(
    [
        ("fingerprint", np.uint64),  # of its latest features
        ("latest", np.int64),  # its latest event
        ("evidence", np.int64),  # the observation that a label would teach from, or a waiting label
        ("score_bin", np.int32),  # where the evidence's score falls in the ROC histogram
        ("verdict_period", np.int32),
        ("marks", np.uint16),
        ("verdict", np.int8),  # on the current span, or waiting for the first
    ]
)

# Marks on the entity as a whole.
OBSERVED = 1 << 0
EVER_FLAGGED = 1 << 1
NOW_FLAGGED = 1 << 2
CLEARED = 1 << 3  # judged negative since its last flag
SEEDED = 1 << 4  # has a history from another system
ERASED = 1 << 5
# Marks left by its closed spans.
WAS_FALSE_POSITIVE = 1 << 6
WAS_POSITIVE = 1 << 7
WAS_CAUGHT = 1 << 8
# Marks on its current span.
FLAGGED = 1 << 9
FLAGGED_IN_TIME = 1 << 10  # before the span's label
EXPLORED = 1 << 11
INHERITED = 1 << 12  # was known to be positive when it began
SPAN_MARKS = FLAGGED | FLAGGED_IN_TIME | EXPLORED | INHERITED
# Marks that belong to the pass which follows spans before scores exist.
FOLLOWED = 1 << 13  # OBSERVED, as that pass sees it
UNDECIDED = 1 << 14  # the evidence has no score yet
CONTESTED = 1 << 15  # which observation is the evidence depends on scores yet to come


class Cause(IntEnum):
    """Why an entity is in the review queue, or that its flag only repeats a verdict."""

    NONE = 0
    FIRST_SEEN = 1
    ENTITY_CHANGED = 2
    MODEL_CHANGED = 3
    VERDICT = 4
    EXPLORE = 5

    @property
    def text(self) -> str | None:
        return self.name.lower() if self else None


#: One event on its way through the ledger.
STEP = np.dtype(
    [
        # Given.
        ("slot", np.int64),
        ("fingerprint", np.uint64),
        ("observed", np.bool_),
        ("label", np.int8),  # becomes the label that takes effect, which may have been waiting
        # Found by following spans.
        ("previous", np.int64),  # the entity's event before this one
        ("partner", np.int64),  # a late label's observation, or an observation's early label
        ("verdict", np.int8),  # in force when the event came
        ("lesson", np.int8),  # the label to learn
        ("changed", np.bool_),
        ("opens", np.bool_),
        # Decided.
        ("score", np.float64),
        ("claim", np.float64),  # the threshold below which a like event would enter the queue
        ("score_bin", np.int32),
        ("flagged", np.bool_),
        ("first_flag", np.bool_),
        ("review", np.bool_),
        ("cause", np.int8),
    ],
    align=True,
)

#: Running counts. Those of separate ledgers add up.
TALLY = np.dtype(
    [
        (name, np.int64)
        for name in (
            "events",
            "decisions",
            "labels",
            "appeals",
            "entities",
            "flagged_entities",
            "false_positive_entities",
            "unjudged_flagged_entities",
            "positive_entities",
            "caught_entities",
            "first_seen",
            "entity_changed",
            "model_changed",
            "explored",
            "true_positives",
            "false_positives",
            "false_negatives",
            "true_negatives",
            "waiting_labels",
            "expired_labels",
            "expired_rows",
            "labels_without_row",
        )
    ]
)


@inline
def with_span_closed(marks: int, verdict: int) -> int:
    """The marks that an entity would keep if its current span ended now."""
    if verdict == NEGATIVE and marks & FLAGGED:
        marks |= WAS_FALSE_POSITIVE
    if verdict == POSITIVE and not marks & INHERITED:
        marks |= WAS_POSITIVE | (WAS_CAUGHT if marks & FLAGGED_IN_TIME else 0)
    return marks & ~SPAN_MARKS


@kernel
def close_spans(entries: Array, marks: Array) -> None:
    """Write `with_span_closed` of each scored entity to `marks`."""
    for i in range(len(entries)):
        scored = entries[i].marks & OBSERVED
        marks[i] = with_span_closed(entries[i].marks, entries[i].verdict) if scored else 0


@inline
def count_entity(tally: Any, marks: int, verdict: int, sign: int) -> None:
    """Add an entity's standing to the tally, or with `sign=-1` take it out."""
    if marks & OBSERVED:
        standing = with_span_closed(marks, verdict)
        tally.entities += sign
        tally.false_positive_entities += sign * (standing & WAS_FALSE_POSITIVE != 0)
        tally.positive_entities += sign * (standing & WAS_POSITIVE != 0)
        tally.caught_entities += sign * (standing & WAS_CAUGHT != 0)
        tally.unjudged_flagged_entities += sign * (marks & FLAGGED != 0 and verdict == UNLABELLED)
    elif verdict != UNLABELLED and not marks & SEEDED:
        tally.waiting_labels += sign
