"""A map with whole-number keys gives what the same map with text keys does, however it is cut."""

import math
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hdda_connectors.formats import tables
from hdda_stream import AnchoredClassifier, InputError, run
from tests.streams import read_jsonl

ODD = {
    "none": [],
    "unsorted": [[(9, 1.0), (2, 0.5)], [(4, 1.0), (4, 1.0)]],
    "missing": [[(1, None), (2, math.nan), (3, 2.0)], [(1, None)]],
    "negative": [[(-3, 1.0), (2, 1.0)]],
    "bad": [[(1, math.inf)], [(4, 1.0), (4, 2.0)]],
}


def table(odd, keys, count=200):
    rng = random.Random(0)
    maps = [
        [(key, rng.choice([1.0, 0.0, 2.5])) for key in sorted(rng.sample(range(8), i % 3))]
        for i in range(count)
    ]
    maps[7::10] = [None] * len(maps[7::10])
    maps[101 : 101 + len(odd)] = odd
    features = pa.array(maps, pa.map_(pa.int32(), pa.float64())).cast(pa.map_(keys, pa.float64()))
    labels = [[True, False, None, False][i * i % 7 % 4] for i in range(count)]
    return pa.table(
        {"entity": [i % 21 for i in range(count)], "label": labels, "features": features}
    )


@pytest.fixture(autouse=True)
def small_batches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tables, "BATCH_ROWS", 30)


@pytest.mark.parametrize("options", [{}, {"drop": "3"}, {"volatile": "2"}, {"no_entity": True}])
@pytest.mark.parametrize("odd", ODD)
def test_number_keys_and_text_keys_give_the_same_run(odd, options):
    def outcome(keys):
        summary = run(table(ODD[odd], keys), out="out.jsonl", rejects="bad.jsonl", **options)
        return summary, read_jsonl("out.jsonl"), [bad["reason"] for bad in read_jsonl("bad.jsonl")]

    summary, decisions, reasons = outcome("int64")
    assert (summary, decisions, reasons) == outcome("string")
    assert len(reasons) == 2 * (odd == "bad")


def test_the_keys_stay_numbers_in_a_batch_that_is_read_by_name():
    model = AnchoredClassifier()
    run(table([[(9, 1.0), (2, 0.5)]] * 7, "int32"), model=model)
    assert set(model.weights) == {*range(8), 9}


@pytest.mark.parametrize("odd", ["none", "negative"])
def test_a_file_may_grow_and_be_cut_otherwise_but_not_change(odd, monkeypatch):
    whole = table(ODD[odd], "int32")
    pq.write_table(whole[:150], "events.parquet")
    run("events.parquet", state="state")
    monkeypatch.setattr(tables, "BATCH_ROWS", 70)
    pq.write_table(whole, "events.parquet")
    assert run("events.parquet", state="state") == run("events.parquet")
    pq.write_table(table([[(5, 7.0)]], "int32", 300), "events.parquet")
    with pytest.raises(InputError, match="rewritten"):
        run("events.parquet", state="state")
