"""CUFP at equal recall, with its noise.

Flagging nothing gives a CUFP of zero. So each model's threshold is moved until it catches as much
as a reference does, in two senses:

- prompt: positive observations, flagged the first time that they are scored;
- eventual: positive entities, flagged at any time.
"""

from typing import Any, NamedTuple

import numpy as np

from hdda_stream.analysis.backtest.schedule import Schedule
from hdda_stream.analysis.backtest.trial import Scores, Trial
from hdda_stream.features.arrays import Mask, Positions
from hdda_stream.features.labels import NEGATIVE, POSITIVE, UNLABELLED
from hdda_stream.history.figures import Figures
from hdda_stream.history.roc import area
from hdda_stream.memory import Array

SENSES = ("prompt", "eventual")
RESAMPLES, CONFIDENCE = 400, 0.95

_CURVE_RECALLS = np.concatenate([np.arange(1, 45) / 50, np.arange(90, 100) / 100])


class Ranking(NamedTuple):
    """Rising claims, and the entity that makes each."""

    claims: Scores
    entities: Positions

    @classmethod
    def of(cls, claims: Scores, entities: Positions) -> "Ranking":
        order = np.argsort(claims, kind="stable")
        return cls(claims[order], entities[order])

    @classmethod
    def of_peaks(cls, claims: Scores, entities: Positions) -> "Ranking":
        """Only each entity's highest claim."""
        peaks = np.full(entities.max() + 1, -np.inf)
        np.maximum.at(peaks, entities, claims)
        present = np.flatnonzero(peaks > -np.inf)
        return cls.of(peaks[present], present)

    def flagged(self, threshold: float, copies: Array | None = None) -> int:
        """How many claims pass the threshold, in a sample with so many copies of each entity."""
        passing = self.entities[np.searchsorted(self.claims, threshold, side="right") :]
        return len(passing) if copies is None else int(copies[passing].sum())

    def threshold_for(self, count: int, copies: Array | None = None) -> float:
        """The highest threshold that flags at least `count`."""
        if not count:
            return np.inf
        if copies is not None:
            count = 1 + int(np.searchsorted(np.cumsum(copies[self.entities[::-1]]), count))
        return float(np.nextafter(self.claims[-count], -np.inf))


class Standings(NamedTuple):
    """All of a trial that its recall and CUFP depend on, at any threshold."""

    positives: dict[str, Ranking]  # by sense
    negatives: Ranking

    @classmethod
    def of(cls, schedule: Schedule, claims: Scores) -> "Standings":
        def among(chosen: Mask) -> tuple[Scores, Positions]:
            return claims[chosen], schedule.entity[chosen]

        positive = schedule.truth == POSITIVE
        prompt = Ranking.of(*among(positive & schedule.fresh))
        positives = {"prompt": prompt, "eventual": Ranking.of_peaks(*among(positive))}
        return cls(positives, Ranking.of_peaks(*among(schedule.truth == NEGATIVE)))

    def wrong_when_catching(self, count: int, sense: str, copies: Array | None = None) -> int:
        return self.negatives.flagged(self.positives[sense].threshold_for(count, copies), copies)


class Comparison:
    """Measures trials at the recall that the reference has at `threshold`.

    A trial is boiled down as it is added, so that only one need be in memory.
    """

    def __init__(self, schedule: Schedule, name: str, reference: Trial, threshold: float) -> None:
        self._schedule, self._threshold = schedule, threshold
        self._reference = Standings.of(schedule, reference.claims)
        self._standings: dict[str, Standings] = {}
        self._figures: dict[str, Figures] = {}
        self.add(name, reference)

    def add(self, name: str, trial: Trial) -> None:
        schedule = self._schedule
        standings = self._standings[name] = Standings.of(schedule, trial.claims)
        aucs = auc_figures(schedule, trial.scores)
        self._figures[name] = {"name": name, **aucs, "curve": self._curve(standings)}
        for sense, positives in standings.positives.items():
            threshold = positives.threshold_for(self._caught(sense))
            self._figures[name][sense] = figures_at(schedule, trial.claims, threshold, standings)

    def results(self, seed: int = 0) -> dict[str, Figures]:
        """Figures by name. `ratio` and `saved` set the reference against that trial."""
        wrong, entities = self._resampled(seed)
        reference = next(iter(self._figures.values()))
        for row, figures in enumerate(self._figures.values()):
            for column, sense in enumerate(SENSES):
                ours, theirs = (f[sense]["false_positive_entities"] for f in (reference, figures))
                low, high = _interval(wrong[:, row, column] - wrong[:, 0, column])
                figures[sense] |= {
                    "cufp_interval": _interval(wrong[:, row, column] / entities),
                    "ratio": ours / theirs if theirs else None,
                    "saved": theirs - ours,
                    "saved_interval": [low, high],
                    "outcome": "win" if low > 0 else "loss" if high < 0 else "noise",
                }
        return self._figures

    def _caught(self, sense: str, copies: Array | None = None) -> int:
        return self._reference.positives[sense].flagged(self._threshold, copies)

    def _curve(self, standings: Standings) -> list[list[float]]:
        """Pairs of prompt recall and CUFP."""
        positives = standings.positives["prompt"]
        count, entities = len(positives.claims), int(self._schedule.entities[-1])
        needed = np.unique(np.ceil(_CURVE_RECALLS * count).astype(int)).tolist()
        return [
            [positives.flagged(t) / count, standings.negatives.flagged(t) / entities]
            for t in map(positives.threshold_for, needed)
        ]

    def _resampled(self, seed: int) -> tuple[Array, Array]:
        """A Poisson bootstrap over entities: false positives by resample, trial and sense.

        Each resample matches the recalls anew, since most of the noise is in the thresholds.
        """
        rng, schedule = np.random.default_rng(seed % 2**63), self._schedule
        tested = np.unique(schedule.entity[schedule.fresh])
        copies = np.zeros(tested[-1] + 1, np.uint8)
        wrong = np.empty((RESAMPLES, len(self._standings), len(SENSES)), np.int64)
        entities = np.empty(RESAMPLES, np.int64)
        for i in range(RESAMPLES):
            copies[tested] = rng.poisson(size=len(tested))
            entities[i] = max(1, copies.sum())
            for column, sense in enumerate(SENSES):
                caught = self._caught(sense, copies)
                wrong[i, :, column] = [
                    standings.wrong_when_catching(caught, sense, copies)
                    for standings in self._standings.values()
                ]
        return wrong, entities


def best_of(results: list[Figures], name: str) -> Figures:
    """One model tuned with hindsight: in each sense, the setting with the lowest CUFP."""
    best = {sense: min(results, key=lambda figures: figures[sense]["cufp"]) for sense in SENSES}
    senses = {sense: best[sense][sense] | {"setting": best[sense]["name"]} for sense in SENSES}
    return best["prompt"] | senses | {"name": name}


def figures_at(
    schedule: Schedule, claims: Scores, threshold: float, standings: Standings | None = None
) -> Figures:
    """CUFP, overall and by the end of each period, beside both recalls."""
    standings = standings or Standings.of(schedule, claims)
    wrong = schedule.entities_so_far((claims > threshold) & (schedule.truth == NEGATIVE)).tolist()
    cufps = [w / n if n else None for w, n in zip(wrong, schedule.entities.tolist(), strict=True)]
    return {
        "threshold": min(max(threshold, 0.0), 1.0),
        "cufp": cufps[-1],
        "false_positive_entities": wrong[-1],
        **{
            f"{sense}_recall": positives.flagged(threshold) / len(positives.claims)
            for sense, positives in standings.positives.items()
        },
        "cufp_by_period": cufps,
    }


def auc_figures(schedule: Schedule, scores: Scores) -> Figures:
    """The AUC of each observation's first score, overall and within each period."""
    judged = np.flatnonzero(schedule.fresh & (schedule.truth != UNLABELLED))
    periods = np.split(judged, np.searchsorted(judged, schedule.edges[1:-1]))
    overall, *by_period = (_auc(scores[some], schedule.truth[some]) for some in (judged, *periods))
    return {"auc": overall, "auc_by_period": by_period}


def _auc(scores: Scores, truth: Array) -> float | None:
    distinct, ranks = np.unique(scores, return_inverse=True)
    counts = np.bincount(2 * ranks + (truth == POSITIVE), minlength=2 * len(distinct))
    return area(counts.reshape(-1, 2))


def _interval(draws: Array) -> list[Any]:
    tail = (1 - CONFIDENCE) / 2
    return list(np.quantile(draws, [tail, 1 - tail], method="nearest").tolist())
