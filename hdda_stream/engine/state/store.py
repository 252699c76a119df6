"""An engine kept in a state directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hdda_stream.checkpoint import Durable
from hdda_stream.engine.challenger import Challenger
from hdda_stream.engine.loop import Engine
from hdda_stream.engine.model_specs import Model, ModelSpec, challenger_spec, chosen_model
from hdda_stream.engine.periods import parse_period
from hdda_stream.engine.settings import Settings, contradiction, resumed, to_save
from hdda_stream.engine.state.database import Database
from hdda_stream.engine.state.journal import Journal
from hdda_stream.engine.state.lesson_log import LessonLog
from hdda_stream.engine.state.shelf import CHALLENGER, LIVE, ROLES, Shelf
from hdda_stream.history.row_store import RowStore

CHALLENGER_LEDGER = "challenger-ledger"


class State:
    """Opens or creates a state as its only writer, and builds the engine that it holds.

    `given` has the options that the user named. `classifier` is a model given as an object.
    Models of the user's own are loaded only if `given` names them.
    """

    def __init__(self, folder: Path, given: Mapping[str, Any], classifier: Any = None) -> None:
        self.database = Database(folder, writable=True)
        try:
            self.journal = Journal(self.database)
            self.shelf = Shelf(self.database, self.journal)
            self.shelf.trusted = {given.get("model", ""), given.get("challenger", "")}
            self.shelf.drop_unfinished_saves()
            self.engine = self._open(given, classifier)
        except BaseException:
            self.database.close()
            raise
        self._lessons = LessonLog(self.journal)
        self._has_given_model = classifier is not None
        self.engine.on_period, self.engine.on_lessons = self._keep_version, self._lessons.add

    def commit(self, hurried: bool = False) -> None:
        """Make durable, in one transaction, all that has happened since the last commit."""
        engine = self.engine
        for name, part in parts(engine).items():
            self.journal.save(name, part.checkpoint())
        if hurried and self._lessons.can_stand_in and self._can_relearn:
            self._let_lessons_stand_in()
        else:
            self._save_models()
        self._lessons.save()
        self.database.put("settings", to_save(engine.settings))
        self.shelf.flush()
        self.journal.flush(hurried)
        self.database.connection.commit()

    def close(self) -> None:
        self.database.close()

    def drop_challenger(self) -> None:
        self.engine.challenger = None
        self.shelf.assign(CHALLENGER, None)
        self.journal.drop(CHALLENGER_LEDGER)

    @property
    def _can_relearn(self) -> bool:
        """A user's own model may learn at random, and one given as an object may be changed."""
        return not self._has_given_model and all(m.spec.built_in for m in self.engine.models)

    def _save_models(self) -> None:
        for role, model in zip(ROLES, self.engine.models, strict=False):
            self.shelf.save(role, model)
        self._lessons.restart()

    def _let_lessons_stand_in(self) -> None:
        """Once the log is long, the models are saved over many commits, and it is then cut."""
        if not self.shelf.is_behind:  # the last commit saved them whole
            self.shelf.leave_behind()
        if self._lessons.is_marked and not self.journal.is_saving_slowly:  # a slow save has ended
            self.shelf.leave_behind()
            self._lessons.cut()
        if self._lessons.is_long and self.journal.is_idle:
            self._lessons.mark()
            for role, model in zip(ROLES, self.engine.models, strict=False):
                self.shelf.save_slowly(role, model)

    def _keep_version(self, version: int) -> None:
        self.shelf.keep(str(version), self.engine.model)
        self._lessons.give_up()

    def _open(self, given: Mapping[str, Any], classifier: Any) -> Engine:
        saved = self.database.get("settings", {})
        # Until a state has learned something, a first try with wrong options binds nobody.
        settled = bool(self.shelf.versions or self.database.get("warmed up"))
        settings = resumed(saved, given) if settled else Settings.of({**saved, **given})
        named = classifier is not None or given.keys() & {"model", "params", "baseline"}
        spec = self.shelf.spec(LIVE)
        if spec and (settled or not named):
            # A service's fixed options go on naming the first model after a promotion.
            first = msgspec.convert(self.database.get("first model"), ModelSpec)
            check_model([spec, first], settings, given, classifier)
            model = self.shelf.load(LIVE, classifier)
        else:
            model = chosen_model(settings, classifier)
            self.shelf.assign(LIVE, model.spec)
            self.database.put("first model", msgspec.to_builtins(model.spec))

        self.engine = engine = Engine(model, settings, RowStore(self.database.connection))
        self._open_challenger(settings)
        for name, part in parts(engine).items():
            if self.journal.has(name):
                self.journal.load(name, part)
        clock, period = engine.standing.clock, parse_period(settings.period)
        if engine.standing.begun and period not in (None, clock.period):
            raise contradiction("--period", clock.period, period)
        clock.period = clock.period if engine.standing.begun else period
        return engine

    def _open_challenger(self, settings: Settings) -> None:
        saved = self.shelf.spec(CHALLENGER)
        wanted = challenger_spec(settings, saved)
        if saved and wanted and not _differs(saved, wanted.name, wanted.params):
            self.engine.challenger = Challenger(self.shelf.load(CHALLENGER))
            return
        self.drop_challenger()
        if wanted:
            self.engine.challenger = Challenger(Model.new(wanted))
            self.shelf.assign(CHALLENGER, self.engine.challenger.model.spec)


def parts(engine: Engine) -> dict[str, Durable]:
    """Everything but the models, by its name in the journal."""
    return {
        "engine": engine,
        "entities": engine.casebook.entities,
        "ledger": engine.casebook.ledger,
        "periods": engine.past_periods,
        "sample": engine.sample,
        "contenders": engine.contenders,
        **({CHALLENGER_LEDGER: engine.challenger.ledger} if engine.challenger else {}),
    }


def check_model(
    saved: list[ModelSpec], settings: Settings, given: Mapping[str, Any], classifier: Any
) -> None:
    name, params = given.get("model"), settings.params
    if classifier is not None:
        name, params = msgspec.structs.astuple(ModelSpec.of(classifier))
    differences = [_differs(spec, name, params) for spec in saved]
    if differences[0] and all(differences):
        raise contradiction(*differences[0])


def _differs(
    saved: ModelSpec, name: str | None, params: dict[str, Any]
) -> tuple[str, Any, Any] | None:
    """The first option that asks for another model than the saved one, and both its values."""
    if name not in (None, saved.name):
        return "--model", saved.name, name
    for key, value in msgspec.json.decode(msgspec.json.encode(params)).items():
        if saved.params.get(key) != value:
            return "--set", f"{key}={saved.params.get(key)}", f"{key}={value}"
    return None
