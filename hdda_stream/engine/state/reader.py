"""Reads a state as of one commit, even during a run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_stream.engine.challenger import Challenger
from hdda_stream.engine.loop import Engine
from hdda_stream.engine.model_specs import Model
from hdda_stream.engine.settings import Settings
from hdda_stream.engine.shards.storage import Storage
from hdda_stream.engine.state.database import Database, explained
from hdda_stream.engine.state.journal import Journal
from hdda_stream.engine.state.shelf import CHALLENGER, LIVE, Shelf
from hdda_stream.engine.state.store import parts
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import text_scalar
from hdda_stream.features.texts import Texts
from hdda_stream.history.entries import ENTRY
from hdda_stream.history.figures import Figures
from hdda_stream.history.row_store import RowStore
from hdda_stream.memory import Array


class StateReader:
    """Each piece is loaded when it is first asked for."""

    def __init__(self, database: Database, trust: str | None = None) -> None:
        self.folder = database.folder
        self.journal = Journal(database)
        self.shelf = Shelf(database, self.journal)
        self.shelf.trusted = {trust or ""}
        self.store = RowStore(database.connection)
        self.settings = Settings.of(database.get("settings", {}))
        if self.shelf.spec(LIVE) is None:
            raise InputError(f"The state in {self.folder} is empty: no run has committed to it.")

    @cached_property
    def model(self) -> Model:
        return self.shelf.load(LIVE)

    @cached_property
    def ids(self) -> pa.LargeStringArray:
        """The entities' ids, by slot."""
        return Texts(**self.journal.arrays("entities")).to_arrow()

    @cached_property
    def entries(self) -> Array:
        """The ledger's entries, by slot."""
        return self.journal.array("ledger", "entries")

    def slot(self, entity: str) -> int:
        return slot_among(self.ids, entity)

    def entry(self, slot: int) -> Any:
        """One of the `entries`, without loading the others."""
        entry = self.journal.row("ledger", "entries", slot)
        return np.zeros(1, ENTRY)[0] if entry is None else entry

    def summary(self) -> Figures:
        """The figures that the last run would print."""
        engine = Engine(self.model, self.settings, self.store)
        if self.shelf.spec(CHALLENGER):
            engine.challenger = Challenger(self.shelf.load(CHALLENGER))
        for name, part in parts(engine).items():
            if name != "entities":
                self.journal.load(name, part)
        return engine.summary()


def slot_among(ids: pa.LargeStringArray, entity: str) -> int:
    slot: int = pc.index(ids, text_scalar(entity)).as_py()
    if slot < 0:
        raise InputError(f"The state has no entity {entity!r}. Ids are text, so 007 and 7 differ.")
    return slot


@contextmanager
def read_state(folder: str | PathLike[str], trust: str | None = None) -> Iterator[StateReader]:
    """Open a state for reading. `trust` names a model of the user's own that may be loaded."""
    if (storage := Storage.at(folder)).is_sharded_state:
        from hdda_stream.engine.shards.reader import ShardedReader

        yield ShardedReader(storage)
        return
    with explained(Path(folder)), closing(Database(Path(folder))) as database:
        yield StateReader(database, trust)


def load_model(state: str | PathLike[str], version: int | None = None, model: Any = None) -> Any:
    """A state's served model, or an earlier version of it, as an ordinary River classifier.

    A model of your own is stored as a pickle, and is loaded only if `model` names it as `--model`
    did, or is an object like the one that `run` was given.
    """
    trust, like = (model, None) if isinstance(model, str) else (None, model)
    with read_state(state, trust) as reader:
        if version is None:
            return reader.shelf.load(LIVE, like).classifier
        return reader.shelf.load_version(str(version), like).classifier
