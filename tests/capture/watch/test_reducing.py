"""The statistics of a sample's tensors, against NumPy. The CPU's kernels run an accelerator's ops here."""

import numpy as np
import pytest
import tensorflow as tf

from tfnb.stats import stats_of
from tfnb.watch.observers.measuring import flat_shares, moments
from tfnb.watch.observers.reducing import reduced


@pytest.mark.parametrize("seed", range(12))
def test_they_are_those_of_the_whole_tensor(seed):
    rng = np.random.default_rng(seed)
    dtype, scale = (np.float16, 10.0) if seed % 3 == 0 else (np.float32, 10.0 ** rng.integers(-20, 37))
    array = ((rng.normal(size=(rng.integers(300, 900), 257)) + seed % 2 * 5) * scale).astype(dtype)
    for special in rng.choice([0, np.nan, np.inf, -np.inf], seed):
        array.flat[rng.integers(0, array.size, 3)] = special
    found, expected = reduced(tf.constant(array)), stats_of(array)
    exact = "size", "min", "max", "zeros", "nan", "posinf", "neginf", "first_nonfinite", "first_nan"
    assert [getattr(found.stats, name) for name in exact] == [getattr(expected, name) for name in exact]
    assert (found.stats.mean, found.stats.std) == pytest.approx(
        (expected.mean, expected.std), abs=1e-4 * scale
    )
    counts = np.histogram(array[np.isfinite(array)].astype(float), 32)[0]
    np.testing.assert_allclose(
        found.sketch.histogram(32)[:, 2], counts, rtol=0.02, atol=3
    )  # Some lie on an edge.


@pytest.mark.parametrize("value", [0, 3, np.nan])
def test_a_tensor_of_one_value(value):
    found = reduced(tf.fill([70_000], np.float32(value)))
    assert (found.stats.nan, found.sketch.histogram()[:, 2].sum()) == (
        (70_000, 0) if value != value else (0, 70_000)
    )


@pytest.mark.parametrize("width", [1, 3, 32, 256, 257, 1500])
def test_each_unit_is_measured_over_all_rows(width):
    rng = np.random.default_rng(width)
    array = (
        rng.normal(rng.normal(size=width), size=(rng.integers(3, 9), 401, width)).clip(0).astype("float32")
    )
    array[..., 1::7] = 0  # Dead units.
    table = array.reshape(-1, width).astype(float)
    np.testing.assert_allclose(moments(tf.constant(array)), (table.mean(0), table.var(0)), 1e-3, 1e-6)
    np.testing.assert_allclose(flat_shares(tf.constant(array), "relu")[1], (table == 0).mean(0))
    np.testing.assert_allclose(flat_shares(tf.constant(array), "softmax")[1], [np.mean(table.max(1) > 0.99)])
