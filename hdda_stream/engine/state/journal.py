"""Parts' arrays as a log of patches, so that a commit costs what changed."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from hdda_stream.checkpoint import Checkpoint, Durable, Patch
from hdda_stream.engine.overlay import Overlay, is_whole
from hdda_stream.engine.state.database import Database
from hdda_stream.engine.state.patch_table import ROW_OVERHEAD, PatchTable, Steps
from hdda_stream.memory import Array, row_bytes

LATEST = 2**62

_LEAST_WASTE = 1 << 20
#: So much is quick to read back, and spares a small, busy array most of its merges.
_CHEAP_WASTE = 64 << 20
#: A hurried flush does this many bytes of slow work for each that it writes, so that work keeps up.
_PACE = 3


class Journal:
    """Each part has a header and arrays. Each save is a step, and a pinned one can be read back.

    Patches between pinned steps are merged: in memory until they are written, and on disk once an
    array has been overwritten by as many bytes as it holds. So merging costs a constant factor of
    the writes, and the log stays near the arrays' size.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._table = database, PatchTable(database)
        self.step: int = database.get("step", 0)
        #: By part, the steps that must stay readable, in rising order.
        self.pinned: dict[str, list[int]] = {}
        self._unwritten: dict[tuple[str, str], list[tuple[int, Patch | Overlay]]] = {}
        self._lengths: dict[tuple[str, str], int] = {}  # as written
        self._waste: Counter[str] = Counter(database.get("waste", {}))
        self._slow_saves: dict[tuple[str, str], Iterator[int]] = {}
        self._squashes: dict[tuple[str, str], Iterator[int]] = {}

    @property
    def unwritten_bytes(self) -> int:
        """About how much the next flush will write, besides what is saved before it."""
        held = (item for items in self._unwritten.values() for _, item in items)
        return sum(item.values.nbytes for item in held if isinstance(item, Patch))

    @property
    def is_saving_slowly(self) -> bool:
        return bool(self._slow_saves)

    @property
    def is_idle(self) -> bool:
        """Whether a slow save may begin. It holds up squashes, so it waits for those pending."""
        return not self._slow_saves and not self._squashes

    def has(self, part: str) -> bool:
        return self.header(part) is not None

    def header(self, part: str) -> Any:
        return self._database.get(f"part {part}")

    def save(self, part: str, checkpoint: Checkpoint) -> None:
        self._begin_step(part, checkpoint.header)
        pinned = self.pinned.get(part, [])
        for array, patch in checkpoint.patches.items():
            held = [*self._unwritten.get((part, array), ()), (self.step, patch)]
            runs = groupby(held, key=lambda item: bisect_left(pinned, item[0]))
            self._unwritten[part, array] = [_merged(list(run)) for _, run in runs]

    def save_slowly(self, part: str, checkpoint: Checkpoint) -> None:
        """Save over several hurried flushes. Meanwhile only the part's pinned steps can be read."""
        self._begin_step(part, checkpoint.header)
        self._write()
        for array, patch in checkpoint.patches.items():
            self._slow_saves[part, array] = self._adding(part, array, self.step, patch)

    def flush(self, hurried: bool = False) -> None:
        """Write what was saved, before a commit. In a hurry, slow work is spread over flushes."""
        written = self._write()
        allowance = _PACE * written if hurried else math.inf
        for tasks in (self._slow_saves, self._squashes):  # a squash must not meet half a patch
            for key, task in list(tasks.items()):
                while allowance > 0 and key in tasks:
                    if (cost := next(task, None)) is None:
                        del tasks[key]
                    allowance -= cost or 0
        self._database.put("step", self.step)
        self._database.put("waste", self._waste)

    def load(self, part: str, into: Durable) -> None:
        arrays = self.arrays(part)
        self._lengths |= {(part, name): len(array) for name, array in arrays.items()}
        into.restore(self.header(part), arrays)

    def arrays(self, part: str, upto: int = LATEST) -> dict[str, Array]:
        self._write()
        return {name: self.array(part, name, upto) for name in self._table.arrays(part, upto)}

    def array(self, part: str, name: str, upto: int = LATEST) -> Array:
        self._write()
        return self._table.merged(Steps(part, name, 0, upto)).values

    def row(self, part: str, name: str, position: int) -> Any:
        """One row of an array that never shrinks, or None if it was never written."""
        self._write()
        return self._table.row(Steps(part, name, 0, LATEST), position)

    def copy(self, part: str, upto: int, header: Any, to: str) -> None:
        """Start a new part as another stood after a step."""
        self._write()
        self._table.copy_part(part, upto, to)
        self._database.put(f"part {to}", header)

    def truncate(self, part: str, upto: int) -> None:
        """Delete a part's patches after a step, before it is loaded."""
        self._table.delete_part(part, upto)

    def drop(self, part: str) -> None:
        self._finish_slow_save(part)
        self._write()
        self._table.delete_part(part)
        self._squashes = {key: squash for key, squash in self._squashes.items() if key[0] != part}
        self._database.drop(f"part {part}")
        self._lengths = {key: length for key, length in self._lengths.items() if key[0] != part}

    def _begin_step(self, part: str, header: Any) -> None:
        self._finish_slow_save(part)
        self.step += 1
        self._database.put(f"part {part}", header)

    def _finish_slow_save(self, part: str) -> None:
        for key in [key for key in self._slow_saves if key[0] == part]:
            sum(self._slow_saves.pop(key))

    def _write(self) -> int:
        written = 0
        while self._unwritten:
            (part, array), held = self._unwritten.popitem()
            for step, item in held:
                written += sum(self._adding(part, array, step, _as_patch(item)))
        return written

    def _adding(self, part: str, array: str, step: int, patch: Patch) -> Iterator[int]:
        before = self._lengths.get((part, array))
        if not len(patch.values) and patch.length == before:
            return
        self._lengths[part, array] = patch.length
        edges = [0, *(pin for pin in self.pinned.get(part, ()) if pin < step), step]
        if is_whole(patch):
            self._squashes.pop((part, array), None)
            self._table.delete(Steps(part, array, *edges[-2:]))
        yield from self._table.inserting(part, array, step, patch, fresh=is_whole(patch))

        key, size = f"{part} {array}", row_bytes(patch.values)
        overwritten = len(patch.values) - (patch.length - (before or 0))
        self._waste[key] += max(overwritten, 0) * size + ROW_OVERHEAD
        total = patch.length * size
        if self._waste[key] > total + min(4 * total, _CHEAP_WASTE) + _LEAST_WASTE:
            self._squashes.setdefault((part, array), self._squashing(part, array, total))

    def _squashing(self, part: str, array: str, total: int) -> Iterator[int]:
        """A small stretch between pins is left alone. It is merged once its pins are dropped."""
        key, now = f"{part} {array}", self.step
        waste, edges = self._waste[key], [0, *self.pinned.get(part, ()), now]
        for after, upto in pairwise(edges):
            steps = Steps(part, array, after, upto)
            if not after or self._table.size(steps) > min(total, _CHEAP_WASTE // 4):
                yield from self._table.squashing(steps)
        self._waste[key] -= waste


def _merged(run: list[tuple[int, Patch | Overlay]]) -> tuple[int, Patch | Overlay]:
    """Consecutive patches as one, under the last one's step."""
    if len(run) == 1:
        return run[0]
    first = run[0][1]
    overlay = first if isinstance(first, Overlay) else Overlay(whole=False)
    for _, item in run:
        if item is not overlay:
            overlay.add(_as_patch(item))
    return run[-1][0], overlay


def _as_patch(item: Patch | Overlay) -> Patch:
    return item.patch() if isinstance(item, Overlay) else item
