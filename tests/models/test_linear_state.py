"""Neither batch sizes nor checkpoints nor pickles change a result, to the last bit."""

import pickle
import signal
import threading
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp

from hdda_stream import AnchoredClassifier, FeatureGroupClassifier, run
from hdda_stream.engine.learners import Learner
from hdda_stream.features.from_dicts import rows_from_dicts
from tests.models.samples import Store, linear_kinds, option_mixes, scores, stream

XS, YS = stream(900)
ROWS = rows_from_dicts(XS)
LABELS = (np.where(YS, 1, -1) * (np.arange(900) % 3 > 0)).astype(np.int8)
WEIGHTS = 1 + np.arange(900) % 2 / 2


def replayed(model, size, between=lambda model: model):
    """The scores of a replay in slices, with an advance every 180 rows, and the last model."""
    found = []
    for start in range(0, len(ROWS), size):
        if start % 180 == 0:
            model.advance()
        span = slice(start, start + size)
        found += model.replay(ROWS[span], LABELS[span], WEIGHTS[span]).tolist()
        model = between(model)
    return found, model.weights, model.intercept


@linear_kinds
@option_mixes
def test_the_size_of_a_slice_changes_nothing(kind, options):
    assert isinstance(kind(), Learner)
    whole = replayed(kind(**options), 180)
    assert replayed(kind(**options), 1) == whole
    assert replayed(kind(**options), 36) == whole


@linear_kinds
@option_mixes
def test_a_restored_model_goes_on_identically(kind, options):
    store, calls = Store(), iter(range(1000))

    def save_and_sometimes_restart(model):
        store.save(model)
        return model if next(calls) % 4 else store.load(kind(**options))

    unbroken = replayed(kind(**options), 180)
    assert replayed(kind(**options), 20, save_and_sometimes_restart) == unbroken


@linear_kinds
@option_mixes
def test_a_pickle_or_a_full_clone_goes_on_identically(kind, options):
    unbroken = replayed(kind(**options), 180)
    assert replayed(kind(**options), 60, lambda m: pickle.loads(pickle.dumps(m))) == unbroken
    assert replayed(kind(**options), 60, lambda m: m.clone(include_attributes=True)) == unbroken


@linear_kinds
@option_mixes
def test_one_row_many_rows_and_replay_give_one_model(kind, options):
    one, many, engine = (kind(period=150, **options) for _ in range(3))
    before_learning = []
    for x, y, w in zip(XS, YS, WEIGHTS, strict=True):
        before_learning += scores(one, [x])
        one.learn_one(x, y, w)
    for span in (slice(0, 410), slice(410, None)):
        many.learn_many(XS[span], YS[span], WEIGHTS[span])
    replay_scores = []
    for start in range(0, 900, 150):
        span = slice(start, start + 150)
        replay_scores += engine.replay(
            ROWS[span], np.where(YS[span], 1, -1), WEIGHTS[span]
        ).tolist()
        engine.advance()
    assert one.weights == many.weights == engine.weights
    assert before_learning == replay_scores


@linear_kinds
def test_rows_learned_one_at_a_time_reach_the_next_checkpoint(kind):
    model, store = kind(radius=0.01, period=70), Store()
    for _ in range(3):
        for x, y in zip(XS[:50] * 2, [*YS[:50]] * 2, strict=True):
            model.learn_one(x, y)
        store.save(model)
    assert store.load(kind(radius=0.01)).weights == model.weights


@linear_kinds
def test_the_first_checkpoint_after_a_pickle_is_whole(kind):
    model, store = kind(average="uniform", period=100), Store()
    model.learn_many(XS, YS)
    model.checkpoint()
    store.save(pickle.loads(pickle.dumps(model)))
    assert scores(store.load(model.clone()), XS) == scores(model, XS)


@linear_kinds
def test_scoring_changes_nothing(kind):
    model = kind(max_new_flags=0.1, period=100)
    model.learn_many(XS[:300], YS[:300])
    before = pickle.dumps(model)
    scores(model, XS)
    model.predict_many(XS)
    model.contributions(XS[-5:])
    assert pickle.dumps(model) == before


@linear_kinds
def test_a_checkpoint_and_an_advance_write_only_what_was_learned(kind):
    model, store = kind(), Store()
    X = sp.csr_matrix((np.ones(200_000), np.arange(200_000), np.arange(0, 200_001, 100)))
    model.learn_many(X, np.arange(2000) % 2)
    model.advance()
    whole = store.save(model)
    model.predict_many(X)
    model.learn_many(X[:5], [0, 1, 0, 1, 0])
    model.advance()
    assert store.save(model) < whole / 100


def test_decay_is_folded_in_across_checkpoints():
    options = {"optimizer": "sgd", "l2": 9.99, "radius": 0.01}
    store = Store()

    def restarted(model):
        store.save(model)
        return store.load(model.clone())

    unbroken = replayed(AnchoredClassifier(**options), 180)
    assert replayed(AnchoredClassifier(**options), 9, restarted) == unbroken


def test_replay_refuses_labels_of_another_length():
    with pytest.raises(ValueError, match="one label"):
        AnchoredClassifier().replay(ROWS, LABELS[:5], WEIGHTS)


def encode_on_a_second_thread(monkeypatch):
    monkeypatch.setattr("hdda_stream.features.encoder._FIRST_CHUNK", 32)
    monkeypatch.setattr("hdda_stream.models.linear._CROWDED", False)


@linear_kinds
@option_mixes
def test_encoding_ahead_on_a_second_thread_changes_nothing(kind, options, monkeypatch):
    in_one_piece = replayed(kind(**options), 180)
    encode_on_a_second_thread(monkeypatch)
    assert replayed(kind(**options), 180) == in_one_piece


@linear_kinds
@option_mixes
@pytest.mark.parametrize("max_features", [20, 10_000])
def test_encoding_past_the_end_of_a_period_changes_nothing(
    kind, options, max_features, monkeypatch
):
    encode_on_a_second_thread(monkeypatch)
    one, many = (kind(**options | {"period": 37, "max_features": max_features}) for _ in range(2))
    for x, y in zip(XS, YS, strict=True):
        one.learn_one(x, y)
    many.learn_many(XS[:50], YS[:50])
    many.learn_many(XS[50:], YS[50:])
    assert (many.weights, many.intercept) == (one.weights, one.intercept)


@linear_kinds
def test_a_batch_can_be_learned_after_ctrl_c_in_one(kind, monkeypatch):
    encode_on_a_second_thread(monkeypatch)
    model, unbroken = kind(), kind()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model._learner.live, "replay", Mock(side_effect=KeyboardInterrupt))
        model.replay(ROWS, LABELS, WEIGHTS)
    assert model.n_features > 0
    assert np.allclose(model.replay(ROWS, LABELS, WEIGHTS), unbroken.replay(ROWS, LABELS, WEIGHTS))


@linear_kinds
@pytest.mark.parametrize("in_batch", [False, True])
def test_a_checkpoint_after_ctrl_c_holds_the_model(kind, in_batch, monkeypatch):
    model, store = kind(), Store()
    model.learn_many(XS[:3], YS[:3])
    store.save(model)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if in_batch:
            patch.setattr(model._learner, "_note_batch", Mock(side_effect=KeyboardInterrupt))
            model.learn_many(XS, YS)
        else:
            patch.setattr(model._learner.live, "admit", Mock(side_effect=KeyboardInterrupt))
            model.learn_one({"new.name": 3}, True)
    store.save(model)
    model.learn_one({"new.name": 5}, False)
    store.save(model)
    restored = store.load(model.clone())
    for each in model, restored:
        each.learn_many([*XS, {"new.name": 4}], [*YS, True])
    assert restored.weights == model.weights


@linear_kinds
def test_ctrl_c_while_forgetting_leaves_each_name_its_weight(kind, monkeypatch):
    xs = [{f"name{n}": 1} for n in range(40)]
    model, unbroken, learned = kind(max_features=30), kind(max_features=30), 0
    keep = model._learner.live.keep

    def interrupted_keep(slots):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        keep(slots)

    monkeypatch.setattr(model._learner.live, "keep", interrupted_keep)
    with pytest.raises(KeyboardInterrupt):
        for learned, x in enumerate(xs):
            model.learn_one(x, learned % 2)
    unbroken.learn_many(xs[: learned + 1], np.arange(learned + 1) % 2)
    assert model.n_forgotten > 0
    assert model.weights == unbroken.weights


@linear_kinds
@option_mixes
def test_arrays_that_leap_ahead_change_nothing(kind, options, monkeypatch):
    expected = replayed(kind(**options), 20)
    monkeypatch.setattr("hdda_stream.memory._LARGE_BYTES", 100)
    assert replayed(kind(**options), 20) == expected


@linear_kinds
def test_the_engine_learns_the_same_model(kind):
    alone, in_engine = kind(radius=0.5, period=200), kind(radius=0.5)
    alone.learn_many(XS, YS)
    run(zip(XS, YS.tolist(), strict=True), model=in_engine, period=200)
    assert scores(in_engine, XS) == scores(alone, XS)


@pytest.mark.parametrize("groups", [None, {"even": "*[02468].*"}, lambda name: name[:2]])
def test_groups_that_first_appear_in_single_rows_are_those_of_a_batch(groups):
    xs = [x | {f"g{i // 15}.a": 1 + i % 2} for i, x in enumerate(XS)]
    one, many = FeatureGroupClassifier(groups), FeatureGroupClassifier(groups)
    for x, y in zip(xs, YS, strict=True):
        one.learn_one(x, y)
    many.learn_many(xs, YS)
    assert (one.expert_weights, one.weights) == (many.expert_weights, many.weights)
