"""Notices when a run is of little use as it is set up, and says what to change."""

import logging
import shlex
from collections import Counter
from collections.abc import Mapping

import numpy as np

from hdda_stream.features.rows import Rows
from hdda_stream.history.row_store import RowStore
from hdda_stream.memory import Array

log = logging.getLogger("hdda_stream")

_ENOUGH_DECISIONS = 100
_SUGGESTED_SHARE = 0.01
_RECENT_SCORES = 50_000
_CHANGES_COMPARED = 200


class Advice:
    """Looks at a run's steps as they pass. It never affects a result, and is not stored."""

    def __init__(self) -> None:
        self._scores = np.zeros(0)
        self._given: set[str] = set()
        #: The numbers of some recent events whose entity had changed, and of the event before each.
        self._changes = np.zeros((0, 2), np.int64)
        self._returns = self._changed = 0

    def see(self, steps: Array, first: int) -> None:
        observed = steps["observed"]
        if "flags" not in self._given and steps["flagged"].any():
            self._given.add("flags")
        if "flags" not in self._given:
            self._scores = np.append(self._scores, steps["score"][observed])[-_RECENT_SCORES:]
        returning = np.flatnonzero(observed & (steps["previous"] > 0))
        changed = returning[steps["changed"][returning]]
        self._returns += len(returning)
        self._changed += len(changed)
        some = changed[:: len(changed) // (_CHANGES_COMPARED // 4) + 1]
        pairs = np.column_stack([steps["previous"][some], first + some])
        self._changes = np.concatenate([self._changes, pairs])[-_CHANGES_COMPARED:]

    def on_counts(self, counts: Mapping[str, int], threshold: float) -> None:
        """Advise on a run, given its counts so far."""
        if counts["decisions"] < _ENOUGH_DECISIONS:
            return
        if not counts["labels"]:
            self._say(
                "labels",
                f"No label came with or after {counts['decisions']:,} decisions, so the model is "
                "not learning. Name the label column with --label, learn a history with --warmup, "
                "or send some clear entities to review with --explore 0.01.",
            )
        elif not counts["flagged_entities"] and len(self._scores) and np.ptp(self._scores):
            suggested = np.quantile(self._scores[len(self._scores) // 2 :], 1 - _SUGGESTED_SHARE)
            self._say(
                "flags",
                f"Nothing has been flagged at the threshold {threshold:g}. --threshold "
                f"{suggested:.2g} would flag about {_SUGGESTED_SHARE:.0%} of recent events, and "
                "--capacity N would set it for N reviews a period.",
            )

    def on_changes(self, store: RowStore) -> None:
        """Name a column that alone made most returning entities count as changed."""
        culprits: Counter[str] = Counter()
        compared = 0
        for pair in self._changes.tolist():
            events = [next(store.chain(number), None) for number in pair]
            rows = [event.row for event in events if event and event.fact["observed"]]
            if len(rows) == 2:
                compared += 1
                columns = _differing_columns(*rows)
                culprits.update(columns if len(columns) == 1 else ())
        for column, count in culprits.most_common(1):
            share = count / compared * self._changed / self._returns
            if share > 0.5 and compared >= 10:
                self._say(
                    "changes",
                    f"The column {column!r} alone made about {share:.0%} of returning entities "
                    "count as changed, so their verdicts did not hold. If it changes by itself, "
                    f"as an age does, add --volatile {shlex.quote(column)}.",
                )

    def _say(self, topic: str, message: str) -> None:
        if topic not in self._given:
            self._given.add(topic)
            log.warning(message)


def _differing_columns(before: Rows, after: Rows) -> set[str]:
    differing = next(before.dicts()).items() ^ next(after.dicts()).items()
    return {str(name).partition("=")[0] for name, _ in differing}
