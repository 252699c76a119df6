"""The models in a state: the live one, a challenger, and the versions to roll back to."""

from typing import Any

import msgspec

from hdda_stream.engine.learners import Learner
from hdda_stream.engine.model_specs import OBJECT, Model, ModelSpec, as_learner
from hdda_stream.engine.state.database import Database
from hdda_stream.engine.state.journal import Journal
from hdda_stream.engine.state.lesson_log import relearn, saved_lines
from hdda_stream.errors import InputError
from hdda_stream.history.row_store import RowStore

KEPT_VERSIONS = 12
ROLES = LIVE, CHALLENGER = "live", "challenger"
#: The version that the last rollback or promotion replaced.
UNDO = "undo"


class Version(msgspec.Struct):
    """A model as it stood after one step of the journal."""

    part: str
    step: int
    header: dict[str, Any]


class Index(msgspec.Struct):
    roles: dict[str, str] = {}
    specs: dict[str, ModelSpec] = {}
    versions: dict[str, Version] = {}
    #: By part, the models that are such a version and then the lesson log.
    behind: dict[str, Version] = {}


class Shelf:
    """Each model is a part of the journal. A role or a version only points at one."""

    def __init__(self, database: Database, journal: Journal) -> None:
        self._database, self._journal = database, journal
        self._index = msgspec.convert(database.get("models", {}), Index)
        #: Models of the user's own that this process may unpickle, by name.
        self.trusted: set[str] = set()
        self._pin()

    @property
    def versions(self) -> dict[str, ModelSpec]:
        return {name: self._index.specs[v.part] for name, v in self._index.versions.items()}

    @property
    def is_behind(self) -> bool:
        return bool(self._index.behind)

    def spec(self, role: str) -> ModelSpec | None:
        part = self._index.roles.get(role)
        return self._index.specs[part] if part else None

    def load(self, role: str, like: Any = None) -> Model:
        """The model in a role. One that was given as an object needs one `like` it."""
        part = self._index.roles[role]

        if part in self._index.behind:  # at once, before an erasure can change the kept rows
            model = self._model_at(self._index.behind[part], like)
            relearn(saved_lines(self._journal), RowStore(self._database.connection), model.learner)
            return model

        def restored() -> Learner:
            learner = self._blank(part, like)
            self._journal.load(part, learner)
            return learner

        return Model(self._index.specs[part], restored)

    def load_version(self, name: str, like: Any = None) -> Model:
        return self._model_at(self._version(name), like)

    def assign(self, role: str, spec: ModelSpec | None) -> None:
        """Give a role to a new, empty part, or to none."""
        self._index.roles.pop(role, None)
        if spec:
            self._journal.step += 1
            part = self._index.roles[role] = f"model-{self._journal.step}"
            self._index.specs[part] = spec

    def save(self, role: str, model: Model) -> None:
        if model.loaded:
            self._journal.save(self._index.roles[role], model.learner.checkpoint())
            self._index.behind.pop(self._index.roles[role], None)
            self._pin()

    def save_slowly(self, role: str, model: Model) -> None:
        """Begin to save a model that is behind. It counts from the next `leave_behind`."""
        self._journal.save_slowly(self._index.roles[role], model.learner.checkpoint())

    def leave_behind(self) -> None:
        """From now on, each model in a role is what was last saved of it, and the lesson log."""
        self._index.behind = {part: self._latest(part) for part in self._index.roles.values()}
        self._pin()

    def drop_unfinished_saves(self) -> None:
        for version in self._index.behind.values():
            self._journal.truncate(version.part, version.step)

    def keep(self, name: str, live: Model) -> None:
        """Keep the live model, as it stands, as a version."""
        self.save(LIVE, live)
        versions = self._index.versions
        versions[name] = self._latest(self._index.roles[LIVE])
        for old in [name for name in versions if name != UNDO][:-KEPT_VERSIONS]:
            del versions[old]
        self._pin()

    def roll_back(self, name: str, live: Model) -> Model:
        """Make a copy of a version the live model, and keep the one that it replaces."""
        version = self._version(name)
        like = live.classifier if live.loaded else None
        if live.loaded:  # a run will go on with it, so refuse before anything changes
            self._blank(version.part, like)
        self.save(LIVE, live)
        replaced = self._index.roles[LIVE]
        self.assign(LIVE, self._index.specs[version.part])
        self._journal.copy(version.part, version.step, version.header, self._index.roles[LIVE])
        self._keep_for_undo(replaced)
        return self.load(LIVE, like)

    def promote(self, live: Model) -> None:
        """Make the challenger the live model, and keep the one that it replaces."""
        self.save(LIVE, live)
        roles = self._index.roles
        self._keep_for_undo(roles[LIVE])
        roles[LIVE] = roles.pop(CHALLENGER)

    def flush(self) -> None:
        """Drop the parts that nothing points at, and store the index."""
        index = self._index
        wanted = {*index.roles.values(), *(version.part for version in index.versions.values())}
        for part in index.specs.keys() - wanted:
            self._journal.drop(part)
            del index.specs[part]
            index.behind.pop(part, None)
        self._database.put("models", msgspec.to_builtins(index))

    def _keep_for_undo(self, part: str) -> None:
        self._index.versions[UNDO] = self._latest(part)
        self._pin()

    def _latest(self, part: str) -> Version:
        return Version(part, self._journal.step, self._journal.header(part))

    def _model_at(self, version: Version, like: Any) -> Model:
        learner = self._blank(version.part, like)
        learner.restore(version.header, self._journal.arrays(version.part, version.step))
        return Model(self._index.specs[version.part], learner)

    def _pin(self) -> None:
        self._journal.pinned = {}
        wanted = *self._index.versions.values(), *self._index.behind.values()
        for version in sorted(wanted, key=lambda version: version.step):
            self._journal.pinned.setdefault(version.part, []).append(version.step)

    def _version(self, name: str) -> Version:
        if name not in self._index.versions:
            kept = ", ".join(self._index.versions) or "none yet"
            raise InputError(f"The state has no version {name}. It keeps: {kept}.")
        return self._index.versions[name]

    def _blank(self, part: str, like: Any) -> Learner:
        spec = self._index.specs[part]
        if spec.built_in or (spec.name in self.trusted and spec.name != OBJECT):
            return as_learner(spec.build())
        if spec.name == OBJECT and like is not None:
            return as_learner(like.clone())
        option = "--challenger" if self._index.roles.get(CHALLENGER) == part else "--model"
        how = (
            "Pass a model like it as model=" if spec.name == OBJECT else f"Add {option} {spec.name}"
        )
        raise InputError(
            f"The state in {self._database.folder} holds a Python model of its maker's own, and "
            f"loading that runs code.\n{how} if you trust the state."
        )
