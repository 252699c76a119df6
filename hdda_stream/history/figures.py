"""From counts to the figures that people read. An undefined figure is None, with its reason."""

from typing import Any

from hdda_stream.history.roc import area
from hdda_stream.memory import Array

Figures = dict[str, Any]
Counts = dict[str, int]

LOW_FALSE_POSITIVE_RATE = 0.1
CAUSES = ("first_seen", "entity_changed", "model_changed")

_TOTALS = (
    "entities",
    "flagged_entities",
    "false_positive_entities",
    "unjudged_flagged_entities",
    "positive_entities",
    "caught_entities",
)
_FLOWS = ("events", "decisions", "labels", "appeals", "explored")
_WAITS = ("waiting_labels", "expired_labels", "expired_rows", "labels_without_row")
_REASONS = {
    "cufp": "no entity was scored",
    "caught": "no entity is labelled positive",
    "precision": "no flag got a label",
    "recall": "no label was positive",
    "auc": "it needs both a positive and a negative label",
    "partial_auc": "it needs both a positive and a negative label",
}


def cufp(counts: Counts) -> float | None:
    return _share(counts["false_positive_entities"], counts["entities"])


def caught(counts: Counts) -> float | None:
    return _share(counts["caught_entities"], counts["positive_entities"])


def overall_figures(counts: Counts, roc: Array) -> Figures:
    return _figures(counts, counts, roc) | {name: counts[name] for name in _WAITS}


def period_figures(version: int, before: Counts, after: Counts, roc: Array) -> Figures:
    """CUFP, caught and the entity counts as of the period's end, and the rest within it."""
    within = {name: after[name] - before[name] for name in after}
    return {"version": version} | _figures(after, within, roc)


def _figures(totals: Counts, flows: Counts, roc: Array) -> Figures:
    hits = flows["true_positives"]
    rates = {
        "cufp": cufp(totals),
        "caught": caught(totals),
        "precision": _share(hits, hits + flows["false_positives"]),
        "recall": _share(hits, hits + flows["false_negatives"]),
        "auc": area(roc),
        "partial_auc": area(roc, LOW_FALSE_POSITIVE_RATE),
    }
    return {
        **{name: flows[name] for name in _FLOWS},
        **{name: totals[name] for name in _TOTALS},
        **rates,
        "new_flags": {cause: flows[cause] for cause in CAUSES},
        "undefined": {name: _REASONS[name] for name, rate in rates.items() if rate is None},
    }


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
