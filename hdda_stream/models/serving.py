"""The served model: a share of the live weights, plus weights that change only at an advance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.compiled import kernel
from hdda_stream.features.rows import Rows
from hdda_stream.features.slots import FIRST_FEATURE, INTERCEPT, UNKNOWN
from hdda_stream.features.vocabulary import Positions
from hdda_stream.memory import Array
from hdda_stream.models.live import Vector
from hdda_stream.models.losses import sigmoid


class Serving:
    """served = live_share·live + frozen, where `frozen` is zero past its end."""

    def __init__(self, average: str | float | None, snapshot: bool) -> None:
        self.is_live = average is None and not snapshot
        self._snapshot = snapshot
        self._decay = 1.0 if average == "uniform" else float(average or 0)
        self._frozen = np.zeros(FIRST_FEATURE)
        self._total = np.zeros(FIRST_FEATURE)  # Σ decay^k·w over the advances
        self._terms = 0.0  # Σ decay^k
        self._saved = False

    @property
    def live_share(self) -> float:
        return 0.0 if self._snapshot else 1 / (1 + self._decay * self._terms)

    def advance(self, live: Vector, allowed: Callable[[Vector, Vector], float] | None) -> None:
        """Take in one period's last weights. `allowed(old, new)` is how far a snapshot may move."""
        total = live
        if self._decay:
            total = self._total = live + self._decay * _padded(self._total, len(live))
        self._terms, self._saved = 1 + self._decay * self._terms, False
        if not self._snapshot:
            self._frozen = self._decay * self.live_share * total
            return
        old, new = _padded(self._frozen, len(live)), total / self._terms
        move = 1.0 if allowed is None else allowed(old, new)
        self._frozen = new if move == 1 else old + move * (new - old)

    def margins(self, rows: Rows, live: Vector) -> Vector:
        """The served log-odds of rows over slots, given the live ones."""
        return self.live_share * live + dot(self._frozen, rows)

    def weights(self, slots: Positions, live: Vector) -> Vector:
        return self.live_share * live + _at(self._frozen, slots)

    def keep(self, slots: Positions) -> None:
        if not self.is_live:
            self._frozen, self._total = _at(self._frozen, slots), _at(self._total, slots)
            self._saved = False

    def header(self) -> dict[str, Any]:
        return {"terms": self._terms}

    def arrays(self) -> dict[str, Array]:
        return {"frozen": self._frozen, "total": self._total}

    def checkpoint(self) -> Checkpoint:
        header, arrays = self.header(), self.arrays()
        saved, self._saved = self._saved, True
        return Checkpoint(header, {} if saved else {k: Patch.whole(v) for k, v in arrays.items()})

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        self._terms, self._frozen, self._total = header["terms"], arrays["frozen"], arrays["total"]
        self._saved = True


def dot(weights: Vector, rows: Rows) -> Vector:
    """The log-odds that these weights give to rows over slots."""
    margins = np.empty(len(rows))
    _dot(weights, rows.indptr, rows.columns, rows.values, margins)
    return margins


def _padded(weights: Vector, length: int) -> Vector:
    return np.pad(weights, (0, length - len(weights)))


def _at(weights: Vector, slots: Positions) -> Vector:
    return weights[np.where(slots < len(weights), slots, UNKNOWN)]


@kernel
def _dot(weights: Vector, indptr: Array, slots: Array, values: Vector, margins: Vector) -> None:
    for row in range(len(margins)):
        margin = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            if slots[entry] < len(weights):
                margin += weights[slots[entry]] * values[entry]
        margins[row] = margin + weights[INTERCEPT]


@kernel
def to_probabilities(margins: Vector) -> None:
    for row in range(len(margins)):
        margins[row] = sigmoid(margins[row])
