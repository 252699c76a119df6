"""Merges an array's consecutive patches into one."""

import numpy as np

from hdda_stream.checkpoint import Patch
from hdda_stream.memory import Array, aligned_zeros, grown


def is_whole(patch: Patch) -> bool:
    return isinstance(patch.where, int) and len(patch.values) == patch.length


class Overlay:
    """Patches laid one over another.

    With `whole`, they lie on zeros and give the array itself. `room` is a length that it will
    reach, if that is known, so that it need not be copied to grow.
    """

    def __init__(self, whole: bool, room: int = 0) -> None:
        self._room, self._length = room, 0
        self._values: Array | None = None
        self._written = None if whole else np.zeros(0, np.bool_)

    def add(self, patch: Patch) -> None:
        if is_whole(patch):
            self._values, self._written, self._length = None, None, 0
        first = self._values is None
        if self._values is None:
            shape = max(self._room, patch.length), *patch.values.shape[1:]
            self._values = aligned_zeros(shape, patch.values.dtype)
        self._values = grown(self._values, patch.length)
        before, self._length = self._length, patch.length
        self._values[patch.length : before] = 0
        patch.apply(self._values)
        if self._written is not None:
            self._written = grown(self._written, patch.length)
            # Rows that return after a shrink are zero, whatever lies under the overlay.
            self._written[before : patch.length] = not first
            patch._replace(values=np.ones(len(patch.values), np.bool_)).apply(self._written)

    def patch(self) -> Patch:
        """The one patch that does what all of them do. At least one must have been added."""
        assert self._values is not None
        values = self._values[: self._length]
        if self._written is None:
            return Patch(self._length, 0, values)
        return Patch.at(values, np.flatnonzero(self._written[: self._length]))
