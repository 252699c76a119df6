"""Reads a sharded state as of one commit, as if it were one process's."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hdda_stream.engine.model_specs import Model, ModelSpec
from hdda_stream.engine.settings import Settings
from hdda_stream.engine.shards.chain import Chain
from hdda_stream.engine.shards.manifest import Manifest
from hdda_stream.engine.shards.routing import shard_of
from hdda_stream.engine.shards.rows import LoggedRows
from hdda_stream.engine.shards.shard import load_learner
from hdda_stream.engine.shards.storage import Storage
from hdda_stream.engine.shards.totals import Totals
from hdda_stream.engine.state.reader import StateReader, slot_among
from hdda_stream.engine.state.shelf import LIVE
from hdda_stream.engine.state.store import parts
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import text_array
from hdda_stream.features.texts import Texts
from hdda_stream.history.entries import ENTRY
from hdda_stream.history.figures import Figures
from hdda_stream.history.row_store import KeptEvent, Segment
from hdda_stream.memory import Array

#: Each shard numbers its own events. Here a number's high bits tell the shard.
_EVENT_BITS = 48


class _Books(NamedTuple):
    ids: pa.LargeStringArray
    entries: Array
    rows: LoggedRows


class ShardedReader(StateReader):
    """Slots run through one shard after another, and only the shard in use is in memory."""

    folder: Any
    shelf: Any
    store: Any
    ids: Any
    entries: Any

    def __init__(self, storage: Storage) -> None:
        if (manifest := Manifest.latest(storage)) is None:
            raise InputError(f"The state in {storage.url} is empty: no run has committed to it.")
        self._storage, self._manifest = storage, manifest
        self._starts = np.cumsum([0, *(head.entities for head in manifest.shards)])
        self._books = lru_cache(1)(self._load)
        self.folder, self.settings = storage.url, Settings.of(manifest.settings)
        self.shelf = _Shelf(storage, manifest)
        self.store = _Rows(len(manifest.shards), lambda shard: self._books(shard).rows)
        self.ids = _Column(self._starts, lambda shard: self._books(shard).ids, pa.concat_arrays)
        self.entries = _Column(
            self._starts, lambda shard: self._books(shard).entries, np.concatenate
        )

    def slot(self, entity: str) -> int:
        shard = int(shard_of(text_array([entity]), len(self._manifest.shards))[0])
        return int(self._starts[shard]) + slot_among(self._books(shard).ids, entity)

    def entry(self, slot: int) -> Any:
        return self.entries[slot]

    def summary(self) -> Figures:
        totals = Totals(self.model, self.settings)
        self._manifest.totals.load(self._storage, parts(totals))
        return totals.summary()

    def _load(self, shard: int) -> _Books:
        head = self._manifest.shards[shard]
        rows = LoggedRows(self._storage, head.rows)
        if not (saved := head.books.read(self._storage)):
            return _Books(text_array([]), np.zeros(0, ENTRY), rows)
        rows.index.restore(*saved["rows"])
        entries = saved["ledger"].arrays["entries"]
        for field in ("latest", "evidence"):
            entries[field][entries[field] > 0] += shard << _EVENT_BITS
        return _Books(Texts(**saved["entities"].arrays).to_arrow(), entries, rows)


class _Column:
    """The shards' arrays, end to end. It takes a slot, or a slice of slots."""

    def __init__(self, starts: Array, part: Callable[[int], Any], join: Callable[..., Any]) -> None:
        self._starts, self._part, self._join = starts, part, join

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, slots: int | slice) -> Any:
        if not isinstance(slots, slice):
            return self[slots : slots + 1][0]
        start, stop, _ = slots.indices(len(self))
        first, last = np.searchsorted(self._starts[1:-1], [start, max(start, stop - 1)], "right")
        pieces = (
            self._part(shard)[max(start - before, 0) : stop - before]
            for shard, before in enumerate(self._starts[first : last + 1].tolist(), int(first))
        )
        return self._join(list(pieces))


class _Rows:
    """The shards' row stores, as far as they are read."""

    def __init__(self, shards: int, of_shard: Callable[[int], LoggedRows]) -> None:
        self._shards, self._of_shard = shards, cache(of_shard)

    def chain(self, latest: int) -> Iterator[KeptEvent]:
        shard, number = divmod(latest, 1 << _EVENT_BITS)
        return self._of_shard(shard).chain(number)

    def periods(self) -> dict[int, list[int]]:
        firsts: dict[int, list[int]] = {}
        for shard in range(self._shards):
            for period, its in self._of_shard(shard).periods().items():
                firsts.setdefault(period, []).extend((shard << _EVENT_BITS) + n for n in its)
        return firsts

    def segment(self, first: int) -> Segment:
        shard, number = divmod(first, 1 << _EVENT_BITS)
        return self._of_shard(shard).segment(number)


class _Shelf:
    """The live model and its versions. There is no challenger, and no model that runs code."""

    def __init__(self, storage: Storage, manifest: Manifest) -> None:
        self._storage, self._manifest = storage, manifest
        self.versions = dict.fromkeys(manifest.versions, manifest.spec)

    def spec(self, role: str) -> ModelSpec | None:
        return self._manifest.spec if role == LIVE else None

    def load(self, role: str, like: Any = None) -> Model:
        return self._model(self._manifest.model)

    def load_version(self, name: str, like: Any = None) -> Model:
        if name not in self.versions:
            kept = ", ".join(self.versions) or "none yet"
            raise InputError(f"The state has no version {name}. It keeps: {kept}.")
        return self._model(self._manifest.versions[name])

    def _model(self, chain: Chain) -> Model:
        spec = self._manifest.spec
        return Model(spec, lambda: load_learner(self._storage, spec, chain))
