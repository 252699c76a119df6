"""Hurried commits save lessons in place of weights, and a crash after any of them loses nothing."""

import shutil
from contextlib import closing
from dataclasses import replace
from itertools import count, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from hdda_stream import AnchoredClassifier, load_model
from hdda_stream.engine import loop
from hdda_stream.engine.runner import new_engine
from hdda_stream.engine.settings import Settings
from hdda_stream.engine.state import journal, lesson_log, patch_table
from hdda_stream.engine.state.reader import read_state
from hdda_stream.engine.state.requests import request
from hdda_stream.engine.state.store import State
from hdda_stream.features.from_matrix import rows_from_matrix
from tests.streams import as_events, feed, tangled

EVENTS, BATCH = tangled(0, 900, days=3), 50
OPTIONS = [
    {"challenger": "anchored", "explore": 0.1},
    {"model": "anchored", "params": {"radius": 0.3, "max_new_flags": 0.02}},
    {"params": {"max_features": 200}},
]


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """Each batch seems to take a hundredth of a second."""
    monkeypatch.setattr(loop, "time", SimpleNamespace(thread_time=count(0, 0.01).__next__))
    monkeypatch.setattr(lesson_log, "_AT_ONCE", 17)


def until_a_crash(folder, events, options, model=None):
    """The decisions for events that are each committed in a hurry, and whether a log is left."""
    with closing(State(folder, options, model)) as state:
        decisions = []
        for start in range(0, len(events), BATCH):
            decisions += feed(state.engine, events[start : start + BATCH])
            state.commit(hurried=True)
        return decisions, state.shelf.is_behind


@pytest.mark.parametrize("options", OPTIONS)
def test_readers_and_later_runs_find_all_that_was_learned(tmp_path, options):
    unbroken = new_engine(Settings.of(options))
    for part in (EVENTS[:250], EVENTS[250:500], EVENTS[500:]):
        assert until_a_crash(tmp_path, part, options) == (feed(unbroken, part), True)
        assert load_model(tmp_path).weights == unbroken.model.classifier.weights
        with read_state(tmp_path) as reader:
            assert reader.summary() == unbroken.summary()


@pytest.mark.parametrize(
    ("operation", "arguments"), [("erase", {"entity": "e7"}), ("promote", {}), ("rollback", None)]
)
def test_an_operation_after_a_crash_keeps_the_lessons(tmp_path, operation, arguments):
    until_a_crash(tmp_path, EVENTS, OPTIONS[0])
    weights = load_model(tmp_path).weights
    request(tmp_path, operation, **{"version": "1"} if arguments is None else arguments)
    if operation != "erase":
        assert load_model(tmp_path).weights != weights
        request(tmp_path, "rollback", version="undo")
    assert load_model(tmp_path).weights == weights
    with read_state(tmp_path) as reader:
        assert not len(lesson_log.saved_lines(reader.journal))


def test_a_new_challenger_does_not_learn_the_log(tmp_path):
    until_a_crash(tmp_path, EVENTS, OPTIONS[0])
    with closing(State(tmp_path, {"challenger": "experts"})) as state:
        state.commit(hurried=True)
    with closing(State(tmp_path, {})) as state:
        assert not state.engine.challenger.model.classifier.weights


@pytest.mark.parametrize("options", OPTIONS)
def test_a_crash_at_any_point_of_a_slow_save_loses_nothing(tmp_path, monkeypatch, options):
    monkeypatch.setattr(lesson_log, "_LONG", 0.035)
    monkeypatch.setattr(patch_table, "_CHUNK_BYTES", 512)
    monkeypatch.setattr(journal, "_PACE", 1)
    monkeypatch.setattr(journal, "_LEAST_WASTE", 20_000)
    monkeypatch.setattr(journal, "_CHEAP_WASTE", 0)
    options, saving, lengths = options | {"period": "2d"}, [], []
    with closing(State(tmp_path / "running", options)) as state:
        for start in range(0, len(EVENTS), 15):
            feed(state.engine, EVENTS[start : start + 15])
            state.commit(hurried=True)
            saving.append(state.journal.is_saving_slowly)
            lengths.append(len(lesson_log.saved_lines(state.journal)))
            weights = [model.classifier.weights for model in state.engine.models]
            assert load_model(tmp_path / "running").weights == weights[0]

            crashed = shutil.copytree(tmp_path / "running", tmp_path / str(start))
            for _ in range(2):
                with closing(State(crashed, {})) as later:
                    assert [model.classifier.weights for model in later.engine.models] == weights
                    later.commit()
    assert (True, True) in pairwise(saving)
    assert any(before > after > 0 for before, after in pairwise(lengths))


def test_one_slow_save_after_another_leaves_time_for_merges(tmp_path, monkeypatch):
    monkeypatch.setattr(lesson_log, "_LONG", 0.005)
    monkeypatch.setattr(patch_table, "_CHUNK_BYTES", 512)
    monkeypatch.setattr(journal, "_PACE", 1)
    monkeypatch.setattr(journal, "_LEAST_WASTE", 0)
    with closing(State(tmp_path, {"period": 10**6})) as state:
        for start in range(0, len(EVENTS), 2):
            feed(state.engine, EVENTS[start : start + 2])
            state.commit(hurried=True)
        query = "SELECT count(DISTINCT step) FROM patches WHERE array = 'entries'"
        (steps,) = state.database.connection.execute(query).fetchone()
    assert steps < len(EVENTS) / 10


def test_a_late_label_names_a_numbered_row_the_same_way_again(tmp_path):
    numbered = rows_from_matrix(np.ones((1, 2)))
    with closing(State(tmp_path, {"model": "anchored"})) as state:
        state.engine.process(replace(as_events([{"entity": "a", "features": {}}]), rows=numbered))
        state.commit()
        feed(state.engine, [{"entity": "b", "features": {"x": 1.0}}, {"entity": "a", "label": 1}])
        state.commit(hurried=True)
        assert state.shelf.is_behind
        assert load_model(tmp_path).weights == state.engine.model.classifier.weights


def test_a_log_that_is_too_long_gives_way_to_the_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(lesson_log, "_TOO_LONG", 0.005)
    assert not until_a_crash(tmp_path, EVENTS, {})[1]


def test_a_model_given_as_an_object_is_always_saved(tmp_path):
    assert not until_a_crash(tmp_path, EVENTS, {}, AnchoredClassifier())[1]


def test_rows_that_are_not_kept_are_saved_as_weights(tmp_path):
    with closing(State(tmp_path, {"period": 10**6})) as state:
        for start in range(0, 200, BATCH):
            state.engine.process(replace(as_events(EVENTS[start : start + BATCH]), entities=None))
            state.commit(hurried=True)
        assert load_model(tmp_path).weights == state.engine.model.classifier.weights
