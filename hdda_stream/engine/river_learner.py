"""Runs any River classifier or pipeline in the engine, one row at a time."""

import inspect
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.errors import InputError
from hdda_stream.features.labels import POSITIVE
from hdda_stream.features.rows import Rows
from hdda_stream.memory import Array


class RowError(InputError):
    """A model failed on one row of a batch. The caller knows where that row came from."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class RiverLearner:
    """A `Learner` around a model that has only River's one-row methods.

    The model sees numbers by name, and a category as the indicator `column=value`. Its state is a
    pickle, so a commit costs as much as the model is large.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._changed = True
        *_, self._last = model.steps.values() if hasattr(model, "steps") else [model]
        if hasattr(self._last, "advance") and hasattr(self._last, "period"):
            self._last.period = None  # only the engine advances
        parameters = inspect.signature(self._last.learn_one).parameters.values()
        self._takes_weight = any(p.name == "w" or p.kind is p.VAR_KEYWORD for p in parameters)

    @property
    def max_new_flags(self) -> float | None:
        return getattr(self._last, "max_new_flags", None)

    def replay(
        self, rows: Rows, labels: NDArray[np.int8], weights: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        self._changed |= bool(labels.any())
        scores: list[float] = []
        try:
            for x, label, w in zip(rows.dicts(), labels.tolist(), weights.tolist(), strict=True):
                score = self._score(x)
                if label and w:
                    self._learn(x, label == POSITIVE, w)
                scores.append(score)
        except Exception as error:
            problem = f"the model {self.model} failed ({type(error).__name__}: {error})."
            raise RowError(len(scores), problem) from error
        return np.array(scores, np.float64)

    def advance(self, sample: Rows | None = None, threshold: float = 0.5) -> None:
        if not hasattr(self._last, "advance"):
            return
        self._changed = True
        if len(inspect.signature(self._last.advance).parameters) < 2:
            self._last.advance()
        elif sample is None or self._last is self.model:
            self._last.advance(sample, threshold)
        else:
            self._last.advance([self.model.transform_one(x) for x in sample.dicts()], threshold)

    def checkpoint(self) -> Checkpoint:
        changed, self._changed = self._changed, False
        if not changed:
            return Checkpoint({}, {})
        try:
            pickled = np.frombuffer(pickle.dumps(self.model), np.uint8)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"A state cannot keep the model {self.model}, as it does not pickle: {error}.\n"
                "Use functions from a module's top level in place of lambdas."
            ) from error
        return Checkpoint({}, {"pickle": Patch.whole(pickled)})

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        RiverLearner.__init__(self, pickle.loads(arrays["pickle"].data))

    def _score(self, x: dict[Any, float]) -> float:
        try:
            score = float(self.model.predict_proba_one(x).get(True, 0.0))
        except NotImplementedError:
            score = float(bool(self.model.predict_one(x)))
        if not -1e-9 <= score <= 1 + 1e-9:
            raise ValueError(f"it gave the probability {score}")
        return min(max(score, 0.0), 1.0)

    def _learn(self, x: dict[Any, float], y: bool, w: float) -> None:
        if w == 1:
            self.model.learn_one(x, y)
        elif self._takes_weight:
            self.model.learn_one(x, y, w=w)
        else:
            raise TypeError(f"this row has the weight {w:g}, and learn_one takes none")
