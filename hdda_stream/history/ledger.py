"""The per-entity ledger, which knows neither models nor ids: only slots, scores and labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdda_stream.checkpoint import ChangedRows, Checkpoint, Patch
from hdda_stream.history import corrections
from hdda_stream.history.decisions import decide
from hdda_stream.history.entries import CONTESTED, ENTRY, ERASED, STEP, TALLY, UNDECIDED
from hdda_stream.history.figures import Figures, overall_figures, period_figures
from hdda_stream.history.policy import Policy
from hdda_stream.history.roc import Histogram
from hdda_stream.history.spans import follow_spans
from hdda_stream.memory import Array, grown

Slots = NDArray[np.int64]


def new_steps(slots: Slots, fingerprints: Array, observed: Array, labels: Array) -> Array:
    """Events in the form that the ledger takes, and fills in."""
    steps = np.zeros(len(slots), STEP)
    steps["slot"], steps["fingerprint"] = slots, fingerprints
    steps["observed"], steps["label"] = observed, labels
    return steps


class Ledger:
    """Each entity's span, flags and verdict, and the exact counts that follow from them.

    Events go through `follow`, get their scores, and go through `decide`.
    """

    def __init__(self) -> None:
        self.period = 0
        self.roc = Histogram()
        self._entries = np.zeros(0, ENTRY)
        self._size = 0
        self._tally = np.zeros(1, TALLY)
        self._period_start = self.counts
        self._unsaved: ChangedRows | None = None  # tracked only once there is a store

    @property
    def entries(self) -> Array:
        return self._entries[: self._size]

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(TALLY.names or (), self._tally.item(), strict=True))

    @property
    def next_event(self) -> int:
        return int(self._tally.item()[0]) + 1

    def reserve(self, entities: int) -> None:
        """Make room for slots below `entities`."""
        self._size = max(self._size, entities)
        self._entries = grown(self._entries, entities)

    def follow(self, steps: Array, policy: Policy | None = None) -> int:
        """Follow spans through `steps`, and return through how many.

        Given the policy, it halts before a lesson that depends on a decision not yet made.
        """
        halt_on = 0 if policy is None else CONTESTED | (UNDECIDED if policy.explore else 0)
        return follow_spans(self._entries, steps, self.next_event, halt_on)

    def decide(self, steps: Array, policy: Policy) -> None:
        """Decide the steps that were last followed, now that they have scores."""
        with self.roc.writing(len(steps)) as roc:
            decide(self._entries, steps, self.next_event, policy, self.period, self._tally, roc)
        self._changed(steps["slot"])

    def figures(self) -> Figures:
        return overall_figures(self.counts, self.roc.overall())

    def period_figures(self) -> Figures:
        """The figures of the current period so far."""
        return period_figures(self.period, self._period_start, self.counts, self.roc.period())

    def end_period(self) -> None:
        self.roc.end_period()
        self._period_start = self.counts
        self.period += 1

    def expire(self, slots: Slots, first: int) -> None:
        """Forget the events numbered from `first`, which belong to `slots`."""
        corrections.expire(self._entries, slots, first, self._tally)
        self._changed(slots)

    def seed(self, slots: Slots, flagged: NDArray[np.bool_], verdicts: NDArray[np.int8]) -> int:
        """Take over another system's flags and verdicts. Returns how many entities that is."""
        self._changed(slots)
        return corrections.seed(self._entries, slots, flagged, verdicts, self._tally)

    def set_verdicts(self, slots: Slots, verdicts: NDArray[np.int8]) -> None:
        with self.roc.writing(len(slots)) as roc:
            corrections.set_verdicts(self._entries, slots, verdicts, self._tally, roc)
        self._changed(slots)

    def erase(self, slot: int) -> None:
        """Drop what ties a slot to its entity. Its place in the counts stays."""
        entry, slots = self._entries[slot], np.array([slot])
        if entry["evidence"]:
            self.expire(slots, int(entry["evidence"]))
        entry["fingerprint"] = entry["latest"] = 0
        entry["marks"] |= ERASED
        self._changed(slots)

    def checkpoint(self) -> Checkpoint:
        if self._unsaved is None:
            self._unsaved, entries = ChangedRows(), Patch.whole(self.entries)
        else:
            entries = Patch.at(self.entries, self._unsaved.take())
        header = {"period": self.period, "counts": self.counts, "period_start": self._period_start}
        return Checkpoint(header, {"entries": entries, "roc": self.roc.patch()})

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        self.period, self._period_start = header["period"], header["period_start"]
        for name, count in header["counts"].items():
            self._tally[name] = count
        self.roc = Histogram(arrays["roc"])
        self._entries, self._size = arrays["entries"], len(arrays["entries"])
        self._unsaved = ChangedRows()

    def _changed(self, slots: Slots) -> None:
        if self._unsaved is not None:
            self._unsaved.add(np.ascontiguousarray(slots), self._size)
