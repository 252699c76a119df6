"""Finds the threshold at which about N entities a period enter the review queue."""

from typing import Any

import numpy as np

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.memory import Array


class Contenders:
    """The entities with the period's strongest claims to a place in the queue."""

    def __init__(self) -> None:
        self._slots, self._claims = np.zeros(0, np.int64), np.zeros(0)
        self._changed = True

    def add(self, steps: Array, capacity: int) -> None:
        weakest = self._claims[capacity] if len(self._claims) > capacity else 0.0
        strong = np.flatnonzero(steps["claim"] > weakest)
        if not len(strong):
            return
        slots = np.append(self._slots, steps["slot"][strong])
        claims = np.append(self._claims, steps["claim"][strong])
        by_claim = np.argsort(-claims, kind="stable")
        each_entity = np.sort(np.unique(slots[by_claim], return_index=True)[1])
        kept = by_claim[each_entity[: capacity + 1]]
        self._slots, self._claims, self._changed = slots[kept], claims[kept], True

    def take_threshold(self, capacity: int) -> float | None:
        """The threshold that would have let in `capacity` of them, or None if too few came."""
        claims = self._claims
        self._slots, self._claims, self._changed = self._slots[:0], claims[:0], True
        return float(claims[capacity]) if len(claims) > capacity else None

    def checkpoint(self) -> Checkpoint:
        changed, self._changed = self._changed, False
        arrays = {"slots": self._slots, "claims": self._claims} if changed else {}
        return Checkpoint({}, {name: Patch.whole(array) for name, array in arrays.items()})

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        self._slots, self._claims = arrays["slots"], arrays["claims"]
