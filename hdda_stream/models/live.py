"""The part of a linear classifier that learns. All else is shared: see `linear.py`."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hdda_stream.checkpoint import ChangedRows, Patch
from hdda_stream.features.encoding import Batch
from hdda_stream.features.slots import INTERCEPT
from hdda_stream.features.vocabulary import Positions, Vocabulary
from hdda_stream.memory import Array

Vector = NDArray[np.float64]


class Changes:
    """The slots written since the last checkpoint. Before the first, no list is kept."""

    def __init__(self) -> None:
        self.everything = True
        #: The arrays whose rows never change once admitted, and how many rows are saved.
        self.append_only: set[str] = set()
        self.saved = 0
        self._slots = ChangedRows()

    def add(self, slots: Positions, length: int) -> None:
        if not self.everything:
            self._slots.add(slots, length)

    def patches(self, tables: dict[str, Array], length: int) -> dict[str, Patch]:
        """The changed rows of arrays that have a row for each slot. They are then forgotten."""
        self.add(np.array([INTERCEPT]), length)
        slots, everything, self.everything = self._slots.take(), self.everything, False
        saved, self.saved = self.saved, length

        def patch(name: str, table: Array) -> Patch:
            if everything:
                return Patch.whole(table)
            return Patch.tail(table, saved) if name in self.append_only else Patch.at(table, slots)

        return {name: patch(name, table) for name, table in tables.items()}


class LiveModel(Protocol):
    """Weights by slot, and the rule that updates them. Calls come one at a time.

    The intercept and the slots of learned rows are noted as changed. The model notes any others
    that it writes in the `Changes` that it was made with.
    """

    def admit(self, vocabulary: Vocabulary, size: int) -> None:
        """Make room for the first `size` slots. Another thread may be adding later ones."""

    def replay(self, batch: Batch, count: int) -> None:
        """For each of the first rows, set its margin and then, if it has a label, learn it."""

    def fast_lane(self) -> tuple[Any, Any, int] | None:
        """A kernel around `pass_through`, the tuple that is its `model`, and the slots that fit."""

    def weights(self, slots: Positions | slice) -> Vector:
        """The live weights, inside the ball, as a new array."""

    def move_anchor(self) -> None:
        """Make the live weights the anchor."""

    def merits(self) -> Vector:
        """For each slot, how much would be lost by forgetting it."""

    def keep(self, slots: Positions) -> None:
        """Forget all other slots, and number these from zero."""

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A JSON header, and views of the arrays that have one row for each slot."""

    def restore(self, header: dict[str, Any], tables: dict[str, Array]) -> None:
        """Take back what `state` gave. `tables` may hold other parts' arrays too."""
