"""What the linear classifiers share: River's methods, the engine's, and explanations."""

import abc
import inspect
import os
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from hdda_stream.checkpoint import Checkpoint
from hdda_stream.features.encoder import AS_GIVEN, Expansion
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.rows import Rows
from hdda_stream.features.slots import FIRST_FEATURE, INTERCEPT
from hdda_stream.features.vocabulary import Name, Positions
from hdda_stream.memory import Array
from hdda_stream.models import options
from hdda_stream.models.fast_lane import DECLINED
from hdda_stream.models.frames import labels_like, probabilities_like, rows_of
from hdda_stream.models.inputs import label_of, labels_of, weight_of, weights_of
from hdda_stream.models.learner import Labels, LinearLearner, Terms
from hdda_stream.models.live import Changes, LiveModel, Vector
from hdda_stream.models.losses import Objective, sigmoid
from hdda_stream.models.serving import Serving

#: Whether the engine and its reader leave no core idle.
_CROWDED = (os.cpu_count() or 1) <= 2


class LinearClassifier(base.Classifier):
    """A subclass stores its arguments under their own names, and then calls `_start`."""

    loss: str
    radius: float | None
    penalty: str | None
    alpha: float
    feedback: float
    average: str | float | None
    period: int | None
    serve: str
    max_new_flags: float | None
    max_features: int

    #: What each option may be. Those that the subclass does not take are skipped.
    _allowed: ClassVar[dict[str, options.Allowed]] = options.SHARED
    _learner: LinearLearner

    @abc.abstractmethod
    def _make_live(self, changes: Changes) -> LiveModel: ...

    @abc.abstractmethod
    def _retune(self) -> None:
        """Hand the mutable options to the live model, or refuse them."""

    def _learner_type(self) -> type[LinearLearner]:
        return LinearLearner

    def _expansion(self) -> Expansion:
        return AS_GIVEN

    def _share_out(self, terms: Terms) -> Vector:
        """Each of a row's own features' part of its log-odds, with those of the derived ones."""
        return terms.weights * terms.values

    def _names(self, slots: Positions) -> list[Name]:
        return self._learner.vocabulary.names(slots)

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        label, weight = label_of(y), w if type(w) is float and w == 1.0 else weight_of(w)
        if self._learner.lock.call(id(x), label, weight) == DECLINED:
            self._learner.learn_one(x, label, weight)

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        probability = self._learner.lock.call(id(x), UNLABELLED, 0.0)
        if probability == DECLINED:
            probability = sigmoid(self._learner.margin_one(x))
        return {False: 1.0 - probability, True: probability}

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> bool:
        return self.predict_proba_one(x)[True] > 0.5

    def learn_many(self, X: Any, y: Any, w: Any = 1) -> None:
        """The same as `learn_one` on each row in turn. A bad row stops it before it starts."""
        rows = rows_of(X)
        self._learner.learn(rows, labels_of(y, len(rows)), weights_of(w, len(rows)))

    def predict_proba_many(self, X: Any) -> Any:
        return probabilities_like(X, self._probabilities(X))

    def predict_many(self, X: Any) -> Any:
        return labels_like(X, self._probabilities(X) > 0.5)

    def replay(self, rows: Rows, labels: Labels, weights: Vector) -> Vector:
        """Score each row and then, if its label is 1 or -1 and not 0, learn it. Never advances."""
        if not len(rows) == len(labels) == len(weights):
            raise ValueError("replay takes one label and one weight for each row")
        return self._learner.replay(rows, labels, weights, _CROWDED)

    def advance(self, sample: Any = None, threshold: float = 0.5) -> None:
        """End a period: move the anchor, the average and the snapshot.

        There is no anchor until both classes are learned. `max_new_flags` holds on `sample` at
        `threshold`, and with no sample on the latest rows learned.
        """
        options.check("threshold", threshold, options.SHARE)
        self._learner.advance(None if sample is None else rows_of(sample), threshold)

    @property
    def weights(self) -> dict[Name, float]:
        """Each feature's served weight, as a new dict."""
        with self._learner.lock:
            slots = np.arange(FIRST_FEATURE, len(self._learner.vocabulary))
            weights = self._learner.served_weights(slots).tolist()
            return dict(zip(self._names(slots), weights, strict=True))

    @property
    def intercept(self) -> float:
        return float(self._learner.served_weights(np.array([INTERCEPT]))[0])

    @property
    def n_features(self) -> int:
        """How many features the model holds. It never passes `max_features`."""
        with self._learner.lock:
            return len(self._learner.vocabulary) - FIRST_FEATURE

    @property
    def n_forgotten(self) -> int:
        """How many features it has dropped to stay within `max_features`."""
        return self._learner.forgotten

    def contributions(self, X: Any) -> list[dict[Name, float]]:
        """Each row's served log-odds by feature. A row's parts and `intercept` add up to them."""
        rows = rows_of(X)
        with self._learner.lock:
            parts = [
                self._share_out(self._learner.terms(rows[i : i + 1])) for i in range(len(rows))
            ]
        return [
            dict(zip(x, row.tolist(), strict=True))
            for x, row in zip(rows.dicts(), parts, strict=True)
        ]

    def debug_one(self, x: dict[Any, Any], decimals: int = 5) -> str:
        """A table of each feature's part of the log-odds, the most positive first."""
        from river.utils.pretty import print_table

        rows = rows_of([x])
        with self._learner.lock:
            [values], [parts], intercept = rows.dicts(), self.contributions(rows), self.intercept
        lines = [(str(name), values[name], part) for name, part in parts.items()]
        lines = sorted([*lines, ("Intercept", 1.0, intercept)], key=lambda line: -line[2])
        cells = [
            [name, *(f"{n:,.{decimals}f}" for n in (value, part / value if value else 0, part))]
            for name, value, part in lines
        ]
        columns = [list(column) for column in zip(*cells, strict=True)]
        return print_table(["Name", "Value", "Weight", "Contribution"], columns)

    def checkpoint(self) -> Checkpoint:
        """What changed since the last checkpoint, as plain arrays and JSON."""
        return self._learner.checkpoint()

    def forget_checkpoints(self) -> None:
        """Make the next checkpoint whole, for a store that has none of the earlier ones."""
        self._learner.forget_checkpoints()

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        """Become the model, made with the same options, whose checkpoints add up to these."""
        self._learner.restore(header, arrays, saved=True)

    def clone(self, new_params: Any = None, include_attributes: bool = False) -> Self:
        clone = super().clone(new_params)
        if include_attributes:
            header, arrays = self._learner.state()
            clone._learner.restore(header, arrays, saved=False)
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_learner": self._learner.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()
        header, arrays = state["_learner"]
        self._learner.restore(header, arrays, saved=False)

    def __setattr__(self, name: str, value: Any) -> None:
        """River's `mutate` sets options directly, so they are checked and applied here."""
        if not hasattr(self, "_learner") or name not in inspect.signature(type(self)).parameters:
            super().__setattr__(name, value)
            return
        if name not in self._mutable_attributes:
            raise AttributeError(
                f"{name} is fixed. Make a new model with clone({{{name!r}: ...}})."
            )
        options.check(name, value, self._allowed[name])
        with self._learner.lock:
            before = getattr(self, name)
            super().__setattr__(name, value)
            try:
                self._retune()
            except ValueError:
                super().__setattr__(name, before)
                raise
            self._learner.period = self.period

    @property
    def _mutable_attributes(self) -> set[str]:
        mutable = {"loss", "lr", "l2", "radius", "penalty", "alpha", "feedback", "period"}
        return mutable & vars(self).keys()

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}
        yield {"radius": 0.05, "period": 10, "penalty": "distill", "average": 0.5}
        yield {"max_new_flags": 0.05, "period": 20}

    def _start(self) -> None:
        for name in self._allowed.keys() & vars(self).keys():
            options.check(name, getattr(self, name), self._allowed[name])
        serving = Serving(self.average, self.serve == "snapshot" or self.max_new_flags is not None)
        self._learner = self._learner_type()(
            self._make_live, self._expansion(), serving, self.max_new_flags, int(self.max_features)
        )
        self._learner.period = self.period

    def _objective(self) -> Objective:
        alphas = [float(self.alpha) * (self.penalty == p) for p in ("squared", "hinge", "distill")]
        return Objective(
            self.loss == "hinge", alphas[0], alphas[1], alphas[2], float(self.feedback)
        )

    def _probabilities(self, X: Any) -> Vector:
        rows = rows_of(X)
        return self._learner.replay(rows, np.zeros(len(rows), np.int8), np.zeros(len(rows)))
