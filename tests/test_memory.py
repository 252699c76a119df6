"""The compiled row copies do what NumPy's indexing does."""

import numpy as np
import pytest

from hdda_stream.history.entries import ENTRY
from hdda_stream.memory import put_rows, take_rows


@pytest.mark.parametrize(("dtype", "shape"), [(np.uint8, ()), (np.float64, (8,)), (ENTRY, ())])
@pytest.mark.parametrize("count", [0, 1, 150])
def test_rows_are_taken_and_put_as_by_numpy(dtype, shape, count):
    rng = np.random.default_rng(0)
    array, target, expected = (np.zeros((200, *shape), dtype) for _ in range(3))
    array.view(np.uint8)[:] = rng.integers(100, size=array.view(np.uint8).shape)
    positions = rng.permutation(200)[:count]
    rows = take_rows(array, positions)
    np.testing.assert_array_equal(rows, array[positions])

    put_rows(target, positions, rows)
    expected[positions] = array[positions]
    np.testing.assert_array_equal(target, expected)
    assert array.flags.writeable


@pytest.mark.parametrize("position", [-1, 5])
def test_a_position_outside_the_array_is_refused(position):
    with pytest.raises(IndexError):
        take_rows(np.zeros(5), np.array([position]))
    with pytest.raises(IndexError):
        put_rows(np.zeros(5), np.array([position]), np.ones(1))
