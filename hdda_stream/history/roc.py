"""The ROC curve in bounded memory: a histogram of scores by class, which merges by addition.

Bins are even in the logarithm of the log-odds' size, 4,096 to a doubling. So they are as fine among
scores that all sit near 0.5 as among scores that all sit near 0.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdda_stream.checkpoint import ChangedRows, Patch
from hdda_stream.compiled import inline, kernel
from hdda_stream.features.labels import NEGATIVE, POSITIVE
from hdda_stream.memory import Array, aligned_zeros

NO_BIN = 0

_PLACE_BITS = 12
_PER_DOUBLING = 1 << _PLACE_BITS
_FINEST, _WIDEST = 2.0**-16, 1000.0
_MIDDLE = 26 * _PER_DOUBLING + 1
BIN_COUNT = 2 * _MIDDLE

#: The columns of `Bins.counts`: negatives and positives, over all time and in the current period.
OVERALL, PERIOD = slice(0, 2), slice(2, 4)


class Bins(NamedTuple):
    """The histogram, and a list of the bins that were written since the list was last emptied."""

    counts: NDArray[np.int64]
    written: NDArray[np.int64]
    written_count: NDArray[np.int64]  # one element


@inline
def score_bin(score: float) -> int:
    """The bin of a probability, from 1 up. A higher score never has a lower bin."""
    log_odds = math.log(score / (1 - score)) if 0 < score < 1 else (2 * score - 1) * _WIDEST
    # A float's leading bits are its exponent and then its place within that doubling.
    leading = int(np.float64(1 + abs(log_odds) / _FINEST).view(np.int64)) >> 52 - _PLACE_BITS
    distance = leading - 1023 * _PER_DOUBLING
    return _MIDDLE + distance if log_odds >= 0 else _MIDDLE - 1 - distance


@inline
def _note(roc: Bins, bin_: int) -> None:
    roc.written[roc.written_count[0]] = bin_
    roc.written_count[0] += 1


@inline
def count_score(roc: Bins, bin_: int, label: int) -> None:
    """Count a score whose label has just come."""
    column = 1 if label == POSITIVE else 0
    roc.counts[bin_, column] += 1
    roc.counts[bin_, 2 + column] += 1
    _note(roc, bin_)


@inline
def recount_score(roc: Bins, bin_: int, old: int, new: int) -> None:
    """Change or withdraw the label of a score that is counted. Past periods stay as reported."""
    roc.counts[bin_, 0] += int(new == NEGATIVE) - int(old == NEGATIVE)
    roc.counts[bin_, 1] += int(new == POSITIVE) - int(old == POSITIVE)
    _note(roc, bin_)


class Histogram:
    """Owns the bins, and finds a period's share of them at a cost that follows its labels."""

    def __init__(self, counts: Array | None = None) -> None:
        self.counts = aligned_zeros((BIN_COUNT, 4), np.int64) if counts is None else counts
        self._in_period, self._unsaved = ChangedRows(), ChangedRows()
        if counts is not None:
            self._in_period.add(np.flatnonzero(counts[:, PERIOD].any(axis=1)), BIN_COUNT)

    @contextmanager
    def writing(self, most: int) -> Iterator[Bins]:
        """The bins, for a kernel that counts at most `most` scores."""
        bins = Bins(self.counts, np.empty(most, np.int64), np.zeros(1, np.int64))
        yield bins
        if count := bins.written_count[0]:
            self._in_period.add(bins.written[:count], BIN_COUNT)
            self._unsaved.add(bins.written[:count], BIN_COUNT)

    def overall(self) -> Array:
        """The counts of the bins in use."""
        return _in_use(self.counts[:, OVERALL])

    def period(self) -> Array:
        """The counts of the bins that the current period uses."""
        used = self._in_period.take()
        self._in_period.add(used, BIN_COUNT)
        return _in_use(self.counts.take(used, axis=0)[:, PERIOD])

    def end_period(self) -> None:
        used = self._in_period.take()
        self.counts[used, 2] = self.counts[used, 3] = 0
        self._unsaved.add(used, BIN_COUNT)

    def patch(self) -> Patch:
        return Patch.at(self.counts, self._unsaved.take())


def _in_use(counts: Array) -> Array:
    used: Array = counts.take(np.flatnonzero(counts[:, 0] | counts[:, 1]), axis=0)
    return used


def area(counts: Array, max_fpr: float = 1.0) -> float | None:
    """The area under the curve up to a false-positive rate, over that rate. None if undefined.

    `counts` has the negatives and positives of each bin, by rising score.

    >>> area(np.array([[1, 0], [1, 1], [0, 1]]))
    0.875
    """
    found = _area(np.array(counts, np.float64, order="C"), float(max_fpr))
    return None if math.isnan(found) else found


@kernel
def _area(counts: Array, max_fpr: float) -> float:
    negatives = positives = 0.0
    for i in range(len(counts)):
        negatives, positives = negatives + counts[i, 0], positives + counts[i, 1]
    false = true = total = 0.0
    for i in range(len(counts) - 1, -1, -1):
        width, rise, room = counts[i, 0], counts[i, 1], max_fpr * negatives - false
        if room < width:
            total += room * (true + rise * room / width / 2)
            break
        total += width * (true + rise / 2)
        false, true = false + width, true + rise
    return total / (max_fpr * negatives * positives)
