"""A list whose checkpoint holds only the items added since the last one."""

from typing import Any, Generic, TypeVar

import numpy as np
from msgspec import msgpack

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.memory import Array

T = TypeVar("T")

_SIZE = 8  # bytes in an item's length prefix


class Logbook(Generic[T]):
    """Items that MessagePack can hold. They are appended, or replaced all at once."""

    def __init__(self, kind: Any) -> None:
        self.items: list[T] = []
        self._kind = kind
        self._saved_items = self._saved_bytes = 0

    def replace(self, items: list[T]) -> None:
        self.items, self._saved_items, self._saved_bytes = items, 0, 0

    def checkpoint(self) -> Checkpoint:
        encoded = map(msgpack.encode, self.items[self._saved_items :])
        data = b"".join(len(item).to_bytes(_SIZE) + item for item in encoded)
        start = self._saved_bytes
        self._saved_items, self._saved_bytes = len(self.items), start + len(data)
        patch = Patch(self._saved_bytes, start, np.frombuffer(data, np.uint8))
        return Checkpoint({}, {"items": patch})

    def restore(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        data, start = arrays["items"].data, 0
        while start < len(data):
            stop = start + _SIZE + int.from_bytes(data[start : start + _SIZE])
            self.items.append(msgpack.decode(data[start + _SIZE : stop], type=self._kind))
            start = stop
        self._saved_items, self._saved_bytes = len(self.items), len(data)
