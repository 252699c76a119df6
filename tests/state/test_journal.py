"""The patch log against plain copies of the array."""

from contextlib import closing

import numpy as np
import pytest

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.engine.state import journal as journal_module
from hdda_stream.engine.state import patch_table
from hdda_stream.engine.state.database import Database
from hdda_stream.engine.state.journal import Journal


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "_LEAST_WASTE", 2000)
    monkeypatch.setattr(journal_module, "_CHEAP_WASTE", 0)
    monkeypatch.setattr(patch_table, "_CHUNK_BYTES", 200)
    with closing(Database(tmp_path, writable=True)) as database:
        yield database


@pytest.mark.parametrize(("hurried", "most_stored"), [(False, 40), (True, 60)])
@pytest.mark.parametrize(("seed", "reads"), [(0, 1), (1, 1), (2, 0.2), (3, 0.03), (4, 0.01)])
def test_every_pinned_step_reads_back_through_squashes(database, seed, reads, hurried, most_stored):
    rng, journal = np.random.default_rng(seed), Journal(database)
    array, copies = np.zeros((30, 2)), {}
    for turn in range(400):
        length = max(len(array) + rng.integers(-3, 5), 1)
        array = np.concatenate([array, np.zeros((5, 2))])[:length]
        where = np.unique(rng.integers(length, size=rng.integers(6)))
        array[where] = rng.random((len(where), 2))
        patch = Patch.whole(array) if rng.random() < 0.01 else Patch.at(array, where)
        journal.save("part", Checkpoint({}, {"a": patch}))
        if rng.random() < 0.03:
            copies = dict([*copies.items(), (journal.step, array.copy())][-3:])
            journal.pinned = {"part": list(copies)}
        if rng.random() > reads and turn < 399:
            continue
        journal.flush(hurried and turn < 399)  # in a hurry, reads come in the middle of a squash
        for step, copy in [*copies.items(), (journal.step, array)]:
            assert np.array_equal(journal.array("part", "a", step), copy)
    (stored,) = database.connection.execute("SELECT count(DISTINCT step) FROM patches").fetchone()
    assert stored < most_stored


def test_hurried_commits_stay_small_and_a_crash_in_a_squash_loses_nothing(database):
    rng, journal, array = np.random.default_rng(0), Journal(database), np.zeros((2000, 2))
    size_query = "SELECT coalesce(sum(length(data)), 0) FROM patches"
    journal.save("part", Checkpoint({}, {"a": Patch.whole(array)}))
    sizes = []
    for turn in range(600):
        where = np.unique(rng.integers(len(array), size=30))
        array[where] = rng.random((len(where), 2))
        journal.save("part", Checkpoint({}, {"a": Patch.at(array, where)}))
        journal.flush(hurried=True)
        database.connection.commit()
        sizes.append(database.connection.execute(size_query).fetchone()[0])
        if turn % 97 == 96:
            journal = Journal(database)  # all that a crash leaves
        if turn % 7 == 0:
            assert np.array_equal(journal.array("part", "a"), array)
            assert np.array_equal(journal.row("part", "a", turn), array[turn])
    assert max(np.diff(sizes)) < array.nbytes / 8
    assert min(np.diff(sizes)) < 0
    assert max(sizes) < 6 * array.nbytes


@pytest.mark.parametrize("length", [255, 256, 257, 65_536, 65_537])
def test_positions_are_stored_in_a_width_that_holds_the_last_row(database, length):
    journal, array = Journal(database), np.zeros(length)
    where = np.array([0, 7, length - 1])
    array[where] = 1, 2, 3
    journal.save("part", Checkpoint({}, {"a": Patch.at(array, where)}))
    assert np.array_equal(journal.array("part", "a"), array)


def test_small_stretches_between_pins_wait_until_their_pins_go(database, monkeypatch):
    monkeypatch.setattr(journal_module, "_CHEAP_WASTE", 8000)
    rng, journal, array, copies = np.random.default_rng(0), Journal(database), np.zeros(300), {}
    for turn in range(300):
        where = np.unique(rng.integers(len(array), size=10))
        array[where] = rng.random(len(where))
        journal.save("part", Checkpoint({}, {"a": Patch.at(array, where)}))
        if turn % 4 == 0:
            copies = dict([*copies.items(), (journal.step, array.copy())][-3:])
            journal.pinned = {"part": list(copies)}
        journal.flush()
        query = "SELECT count(DISTINCT step) FROM patches WHERE step > ?"
        assert database.connection.execute(query, (min(copies),)).fetchone() == (
            journal.step - min(copies),
        )
        assert database.connection.execute(query, (0,)).fetchone()[0] < 60
        assert all(np.array_equal(journal.array("part", "a", s), c) for s, c in copies.items())
