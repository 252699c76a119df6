"""Which groups a feature belongs to: by its prefix, by patterns and lists, or by a function."""

import fnmatch
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from hdda_stream.compiled import inline
from hdda_stream.compiled.intrinsics import frozen
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import text_array
from hdda_stream.features.limits import MAX_NAME_BYTES
from hdda_stream.features.slots import TEXT, Slots
from hdda_stream.features.text_index import Table, TextIndex, digest_of, number_of
from hdda_stream.features.vocabulary import Name
from hdda_stream.memory import Array

#: Features of any further groups join the ungrouped ones.
MAX_GROUPS = 32
#: How many groups a function may give one feature.
MAX_OVERLAP = 4
UNGROUPED = 0
_EQUALS, _DOT = b"=."

Members = Name | Collection[Name]
GroupSpec = Mapping[str, Members] | Collection[Members] | Callable[[Any], Any] | None


class Groups:
    """Numbers the groups from 1, as they are first met.

    >>> groups = Groups({"who": ["sender", "ip"], "counts": "*_count"})
    >>> groups.of("sender.mail_count"), groups.of("ip=10.0.0.1"), groups.of("size")
    ([1, 2], [2], [0])
    """

    def __init__(self, spec: GroupSpec) -> None:
        #: Where this is true, compiled code calls `prefix_group` in place of `of`.
        self.by_prefix = spec is None
        #: The most groups that one feature can be in.
        self.overlap = 1
        self._find: Callable[[Any], Any] = lambda name: None
        if callable(spec):
            self._find, self.overlap = spec, MAX_OVERLAP
        elif spec is not None:
            named = _named(spec)
            self._find, self.overlap = _Patterns(named), len(named)
        self.restore([""])

    def names(self) -> list[str]:
        """By number. The ungrouped features' group has the empty name."""
        names: list[str] = self._index.texts().to_pylist()
        return names

    def restore(self, names: list[str]) -> None:
        self._index = TextIndex()
        self._numbers: dict[str, int] = dict(
            zip(names, self._index.add(text_array(names)).tolist(), strict=True)
        )
        self._index.reserve(MAX_GROUPS, MAX_GROUPS * MAX_NAME_BYTES)
        self.table = self._index.table

    def of(self, name: Name) -> list[int]:
        found = self._find(name)
        if found is None or isinstance(found, str) or not isinstance(found, Collection):
            found = [] if found is None else [found]
        numbers = {self._number(group) for group in sorted(map(str, found))}
        if len(numbers) > self.overlap:
            raise InputError(
                f"groups put {name!r} in {len(numbers)} groups, and a function may give "
                f"{MAX_OVERLAP} at most. Use a dict of patterns for more."
            )
        return sorted(numbers) or [UNGROUPED]

    def _number(self, group: str) -> int:
        if group not in self._numbers and len(self._numbers) <= MAX_GROUPS:
            self._numbers[group] = self._index.add_one(group)
        return self._numbers.get(group, UNGROUPED)


class _Patterns:
    """A member with a `*` is a glob. Any other is a name, and covers its fields and categories."""

    def __init__(self, groups: dict[str, list[str]]) -> None:
        self._by_name: dict[str, set[str]] = {}
        self._globs: dict[str, re.Pattern[str]] = {}
        for group, members in groups.items():
            for name in members:
                self._by_name.setdefault(name, set()).add(group)
            if globs := [fnmatch.translate(member) for member in members if "*" in member]:
                self._globs[group] = re.compile("|".join(globs))

    def __call__(self, name: Name) -> set[str]:
        text = str(name)
        column = text.partition("=")[0]
        stems = [text, column, *(column[: dot.start()] for dot in re.finditer(r"\.", column))]
        found = {group for group, glob in self._globs.items() if glob.match(text)}
        return found.union(*(self._by_name.get(stem, ()) for stem in stems))


def _named(spec: Any) -> dict[str, list[str]]:
    if isinstance(spec, list | tuple):
        spec = {m if isinstance(m, str) else f"group {i}": m for i, m in enumerate(spec)}
    if not isinstance(spec, Mapping) or not 0 < len(spec) <= MAX_GROUPS:
        raise InputError(
            f"groups must be None, a function, or a dict or list of 1 to {MAX_GROUPS} groups, "
            'such as {"who": ["sender", "ip"], "counts": "*_count"}.'
        )
    return {str(group): _members(group, members) for group, members in spec.items()}


def _members(group: Any, members: Any) -> list[str]:
    if isinstance(members, str) or not isinstance(members, Collection):
        members = [members]
    for member in members:
        if not isinstance(member, str | int | np.integer):
            raise InputError(f"group {group!r} holds {member!r}. Give names or patterns.")
    return [str(member) for member in members]


@inline
def prefix_group(groups: Table, slots: Slots, slot: int) -> Any:
    """The group named by what stands before the first dot. A dot in a category does not count."""
    if slots.kinds[slot] != TEXT:
        return UNGROUPED
    data: Array = frozen(slots.texts.data)
    start, stop = slots.texts.offsets[slots.keys[slot]], slots.texts.offsets[slots.keys[slot] + 1]
    for end in range(start, min(stop, start + MAX_NAME_BYTES)):
        if data[end] == _EQUALS:
            break
        if data[end] == _DOT:
            digest = digest_of(groups.secret, data, start, end)
            has_room = groups.count[0] <= MAX_GROUPS
            return max(UNGROUPED, number_of(groups, data, start, end, digest, has_room))
    return UNGROUPED
