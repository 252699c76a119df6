import random

import numpy as np
import pyarrow as pa
import pytest
from msgspec import msgpack

from hdda_stream.features.packing import PackedRows
from hdda_stream.features.rows import Rows
from hdda_stream.features.text_index import ABSENT, TextIndex


def test_matches_a_dict_through_growth():
    rng, index, twin = random.Random(0), TextIndex(), {}
    for _ in range(40):
        words = [
            "".join(rng.choices("aé\0", k=rng.randrange(20))) for _ in range(rng.randrange(300))
        ]
        array = pa.array(["skipped", *words], pa.large_string())[1:]
        assert index.find(array).tolist() == [twin.get(word, ABSENT) for word in words]
        assert index.add(array).tolist() == [twin.setdefault(word, len(twin)) for word in words]
    assert index.texts().to_pylist() == list(twin)


@pytest.mark.parametrize("first_use", ["find", "add", "add_one", "restore"])
def test_distinct_texts_are_found_though_they_were_not_hashed(first_use):
    index, words = TextIndex(), [f"row-{n}" for n in range(500)]
    for start, stop in (0, 0), (0, 3), (3, 400):
        numbers = index.add_distinct(pa.array(words, pa.large_string())[start:stop])
        assert numbers.tolist() == list(range(start, stop))
    if first_use == "restore":
        arrays = {}
        for name, patch in index.checkpoint().patches.items():
            arrays[name] = np.zeros(patch.length, patch.values.dtype)
            patch.apply(arrays[name])
        index = TextIndex()
        index.restore({}, arrays)
    elif first_use == "add_one":
        assert index.add_one("row-7") == 7
    else:
        assert getattr(index, first_use)(pa.array(["row-7"])).tolist() == [7]
    assert index.add_distinct(pa.array(words[400:])).tolist() == list(range(400, 500))
    assert index.find(pa.array(words)).tolist() == list(range(500))


def test_an_erased_text_is_gone_and_can_return():
    index = TextIndex()
    index.add(pa.array(["ann", "bob"]))
    index.erase(0)
    assert "ann" not in index.texts().to_pylist()
    assert index.add(pa.array(["ann", "bob"])).tolist() == [2, 1]


def test_rows_keep_their_names_through_slices_and_joins():
    named = Rows(np.array([0, 1, 3]), np.array([1, 0, 1]), np.arange(3.0), pa.array(["a", "7"]))
    numbered = Rows(np.array([0, 2]), np.array([2**40, 7]), np.ones(2), None)
    joined = Rows.concat([named[1:], Rows.empty(1), numbered]).take(np.array([2, 0, 1]))
    assert list(joined.dicts()) == [{str(2**40): 1, "7": 1}, {"a": 1, "7": 2}, {}]


def test_long_texts_that_differ_in_one_byte_stay_apart():
    words = [f"{'x' * at}y".ljust(size, "x") for size in range(1, 100) for at in range(size)]
    index = TextIndex()
    for _ in range(2):
        assert index.add(pa.array(words)).tolist() == list(range(len(words)))
    assert [index.add_one(word) for word in words] == list(range(len(words)))


@pytest.mark.parametrize("share_of_ones", [0, 0.5, 1])
def test_packed_rows_come_back_exactly(share_of_ones):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(21) < share_of_ones, 1, rng.normal(size=21))
    names = pa.array(["", "é", "n" * 300, *"abcd"], pa.large_string())
    rows = Rows(np.array([0, 7, 7, 14, 21]), np.tile(np.arange(7), 3), values, names)[1:]
    unpacked = msgpack.decode(msgpack.encode(PackedRows.of(rows)), type=PackedRows).unpack()
    assert list(unpacked.dicts()) == list(rows.dicts())
