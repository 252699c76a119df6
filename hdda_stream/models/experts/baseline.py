"""Refuses a baseline that is no probability, before any state changes."""

from functools import cached_property
from typing import Any

import numpy as np

from hdda_stream.errors import InputError
from hdda_stream.features.arrays import text_scalar
from hdda_stream.features.from_dicts import flatten
from hdda_stream.features.rows import Rows
from hdda_stream.features.slots import FIRST_FEATURE
from hdda_stream.models.learner import Labels, LinearLearner
from hdda_stream.models.live import Vector

#: The baseline is the first feature that a model meets, and it is never forgotten.
BASELINE_SLOT = FIRST_FEATURE


class BaselineLearner(LinearLearner):
    def margin_one(self, x: Any) -> float:
        self._check_one(x)
        return super().margin_one(x)

    def learn_one(self, x: Any, label: int, weight: float) -> None:
        self._check_one(x)
        super().learn_one(x, label, weight)

    def replay(self, rows: Rows, labels: Labels, weights: Vector, crowded: bool = False) -> Vector:
        self._check_rows(rows)
        return super().replay(rows, labels, weights, crowded)

    def learn(self, rows: Rows, labels: Labels, weights: Vector) -> None:
        self._check_rows(rows)
        super().learn(rows, labels, weights)

    @cached_property
    def _name(self) -> str:
        return str(self.vocabulary.names(np.array([BASELINE_SLOT]))[0])

    def _check_one(self, x: Any) -> None:
        self._check(flatten(x).get(self._name, 0.5))

    def _check_rows(self, rows: Rows) -> None:
        if rows.names is not None:
            column = rows.names.index(text_scalar(self._name)).as_py()
        else:
            column = int(self._name) if self._name.isdecimal() else -1
        values = rows.values[rows.entries][rows.columns[rows.entries] == column]
        self._check(values.min(initial=0))
        self._check(values.max(initial=0))

    def _check(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise InputError(
                f"The baseline {self._name!r} is {value:g}, and must be a probability from 0 to 1. "
                "Convert a score of another kind, or leave it as an ordinary feature."
            )
