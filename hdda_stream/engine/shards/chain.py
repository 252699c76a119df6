"""Durable parts in a log: one whole checkpoint, and then what changed."""

import itertools
from ast import literal_eval
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, msgpack
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from hdda_stream.checkpoint import Checkpoint, Durable, Patch
from hdda_stream.engine.overlay import Overlay
from hdda_stream.engine.shards.log import Log, framed
from hdda_stream.engine.shards.storage import Storage
from hdda_stream.memory import Array

#: Reading a checkpoint back costs about as much as reading this many bytes, beside its own.
_OVERHEAD = 32 << 10
_LEAST_WASTE = 1 << 20


class PackedArray(Struct, array_like=True):
    """An array, ready for MessagePack."""

    layout: str
    shape: tuple[int, ...]
    data: memoryview

    @classmethod
    def of(cls, array: Array) -> "PackedArray":
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        return cls(repr(dtype_to_descr(array.dtype)), array.shape, data)

    def unpack(self) -> Array:
        return np.frombuffer(self.data, _dtype(self.layout)).reshape(self.shape).copy()


_Encoded = dict[str, tuple[dict[str, Any], dict[str, tuple[int, int | PackedArray, PackedArray]]]]


class Saved(NamedTuple):
    """A part as `Durable.restore` takes it."""

    header: dict[str, Any]
    arrays: dict[str, Array]


class Chain(Struct, frozen=True, array_like=True):
    """Once the changes outweigh the whole checkpoint, they are compacted into a new one."""

    log: Log = Log()
    whole_bytes: int = 0
    links: int = 0

    def plus(self, storage: Storage, parts: Mapping[str, Durable]) -> "Chain":
        """This chain, and what has changed in the parts since it was saved or loaded."""
        record = _encode({name: part.checkpoint() for name, part in parts.items()})
        frame = framed(record)
        if not self.links:
            return Chain(Log().plus(storage, frame), len(frame), 1)
        cost = self.log.end + len(frame) + self.links * _OVERHEAD
        if cost <= 2 * self.whole_bytes + _LEAST_WASTE:
            return Chain(self.log.plus(storage, frame), self.whole_bytes, self.links + 1)
        frame = framed(_encode({n: _whole(p) for n, p in self._fold(storage, record).items()}))
        return Chain(Log().plus(storage, frame), len(frame), 1)

    def read(self, storage: Storage) -> dict[str, Saved]:
        return self._fold(storage)

    def load(self, storage: Storage, parts: Mapping[str, Durable]) -> None:
        """Restore new parts. An empty chain leaves them as they are."""
        for name, saved in self.read(storage).items():
            parts[name].restore(*saved)

    def _fold(self, storage: Storage, *later: bytes) -> dict[str, Saved]:
        headers: dict[str, dict[str, Any]] = {}
        arrays: defaultdict[str, dict[str, Overlay]] = defaultdict(dict)
        for record in itertools.chain(self.log.records(storage), later):
            for part, (header, patches) in _decode(record).items():
                headers[part] = header
                for name, patch in patches.items():
                    arrays[part].setdefault(name, Overlay(whole=True)).add(patch)
        return {
            part: Saved(header, {name: its.patch().values for name, its in arrays[part].items()})
            for part, header in headers.items()
        }


@lru_cache
def _dtype(layout: str) -> np.dtype[Any]:
    return descr_to_dtype(literal_eval(layout))


def _whole(saved: Saved) -> Checkpoint:
    return Checkpoint(saved.header, {n: Patch(len(a), 0, a) for n, a in saved.arrays.items()})


def _encode(checkpoints: Mapping[str, Checkpoint]) -> bytes:
    def encode(patch: Patch) -> tuple[int, int | PackedArray, PackedArray]:
        where = patch.where if isinstance(patch.where, int) else PackedArray.of(patch.where)
        return int(patch.length), where, PackedArray.of(patch.values)

    return msgpack.encode(
        {
            part: (header, {name: encode(patch) for name, patch in patches.items()})
            for part, (header, patches) in checkpoints.items()
        }
    )


def _decode(record: bytes) -> dict[str, Checkpoint]:
    def decode(length: int, where: int | PackedArray, values: PackedArray) -> Patch:
        return Patch(length, where if isinstance(where, int) else where.unpack(), values.unpack())

    return {
        part: Checkpoint(header, {name: decode(*patch) for name, patch in patches.items()})
        for part, (header, patches) in msgpack.decode(record, type=_Encoded).items()
    }
