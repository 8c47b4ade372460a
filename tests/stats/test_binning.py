import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.stats import samples
from tests.stats.samples import (
    DTYPES,
    FLOATS,
    LARGEST,
    LAYOUTS,
    LENGTHS,
    random_array,
    rng,
    tensorboard,
    with_nonfinite,
)
from tfnb.stats import count_between, histogram

pytestmark = pytest.mark.usefixtures("path")


def assert_as_tensorboard(array, buckets=30):
    found = histogram(array, buckets)
    assert found.dtype == np.float64
    assert_array_equal(found, tensorboard(array, buckets))


def around(points, dtype):
    """The points and their three neighbours on either side."""
    below = above = near = np.asarray(points).astype(dtype)
    for _ in range(3):
        below, above = np.nextafter(below, dtype(-np.inf)), np.nextafter(above, dtype(np.inf))
        near = np.concatenate([near, below, above])
    return near


def spaced_out(values, filler):
    """No two of the values in one vector, so that one's slow path can't hide another's wrong guess."""
    spaced = np.full((values.size, 17), filler, values.dtype)
    spaced[:, 0] = values
    return spaced


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_length_agrees_with_tensorboard(dtype):
    for length in LENGTHS:
        assert_as_tensorboard(random_array(dtype, length))


@pytest.mark.parametrize("buckets", [0, 1, 2, 7, 31, 32, 33, 100, 513, 2049, 70_000])
def test_any_number_of_buckets_agrees_with_tensorboard(buckets):
    for dtype in FLOATS[2:]:
        assert_as_tensorboard(with_nonfinite(random_array(dtype, 3001 if buckets < 5000 else 100)), buckets)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("buckets", [3, 30, 32, 85])
def test_values_on_and_beside_edges_agree_with_tensorboard(dtype, buckets):
    ends = [
        (0, 1),
        (-1, 1),
        (0, 255),
        (-0.1, 0.7),
        (1000, 1000.01),
        (-3e38, 3e38),
        (1e-44, 1e-40),
        (-1e-30, 1e30),
    ]
    for low, high in np.array([*ends, *np.sort(rng().normal(size=(6, 2)))], dtype):
        values = around(np.linspace(float(low), float(high), buckets + 1), dtype).clip(low, high)
        assert_as_tensorboard(spaced_out(values, low), buckets)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_in_memory_does_not_matter(layout):
    edges = np.linspace(-4, 4, 12)
    for dtype in map(np.dtype, ["int8", "float16", "bfloat16", "float32", "uint32", "float64"]):
        array = LAYOUTS[layout](random_array(dtype, (11, 23, 29)))
        assert_as_tensorboard(array)
        assert_array_equal(count_between(array, edges), np.histogram(samples.finite(array), edges)[0])


@given(samples.any_numbers(), st.integers(1, 40))
def test_any_numbers_agree_with_tensorboard(array, buckets):
    assume(samples.within_tensorboards_reach(array, buckets))
    with np.errstate(over="ignore"):
        assert_as_tensorboard(array, buckets)


def test_threads_lose_no_count():
    part = with_nonfinite(random_array(np.dtype(np.float32), 30_011))
    for buckets in (30, 100):
        assert_array_equal(histogram(np.tile(part, 40), buckets), tensorboard(part, buckets) * [1, 1, 40])


def test_counts_are_right_beyond_2_to_the_24():
    array = np.zeros(2**24 + 4, np.uint8)
    array[12345] = 1
    assert histogram(array, 2).tolist() == [[0, 0.5, 2**24 + 3], [0.5, 1, 1]]


def test_a_constant_is_all_in_the_last_bucket_with_equal_edges():
    assert histogram([2.5, np.nan, 2.5], 3).tolist() == [[2.5, 2.5, 0], [2.5, 2.5, 0], [2.5, 2.5, 2]]
    assert histogram(7, 1).tolist() == [[7, 7, 1]]


@pytest.mark.parametrize("nothing", [[], np.zeros((2, 0, 3), np.int32), [np.nan, np.inf, -np.inf]])
def test_without_finite_values_all_is_zero(nothing):
    assert_array_equal(histogram(nothing), np.zeros((30, 3)))
    assert_array_equal(histogram(nothing, range=(1, None)), np.zeros((30, 3)))
    assert histogram(nothing, 2, (0, 1)).tolist() == [[0, 0.5, 0], [0.5, 1, 0]]


def test_ranges_that_overflow_or_underflow_tensorboards_arithmetic_are_binned():
    huge = np.tile([-LARGEST, -1e308, -1e300, 1e300, LARGEST], 200)
    half = LARGEST / 2
    expected = [[-LARGEST, -half, 400], [-half, 0, 200], [0, half, 200], [half, LARGEST, 200]]
    np.testing.assert_allclose(histogram(huge, 4), expected, rtol=1e-15)
    tiny = histogram(np.tile([0, 5e-324, 1e-323], 300), 30)
    assert (tiny[0, 0], tiny[-1, 1]) == (0, 1e-323)
    assert tiny[[0, 15, 29], 2].tolist() == [300, 300, 300]


@pytest.mark.parametrize(
    ("ends", "rows"),
    [
        ((2, 6), [[2, 4, 4], [4, 6, 5]]),
        ((None, 4), [[0, 2, 2], [2, 4, 7]]),
        ((4, None), [[4, 6, 6], [6, 8, 3]]),
        ((None, None), [[0, 4, 4], [4, 8, 5]]),
        ((-10, -2), [[-10, -6, 0], [-6, -2, 9]]),
        ((3, 3), [[3, 3, 3], [3, 3, 6]]),
        ((20, None), [[20, 20, 9], [20, 20, 0]]),
        ((None, -1), [[-1, -1, 0], [-1, -1, 9]]),
    ],
)
def test_values_outside_the_range_go_to_the_end_buckets(ends, rows):
    assert histogram(np.float32([*range(9), np.nan, np.inf, -np.inf]), 2, ends).tolist() == rows


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ends", [(-0.1, 0.7), (1000.00001, 1000.003), (-1e300, 1e300), (1e-60, 1e-50)])
def test_a_range_is_tensorboards_histogram_of_clipped_values(dtype, ends):
    values = np.append(around(np.linspace(*ends, 31).clip(-3e38, 3e38), dtype), dtype([-3e38, 3e38]))
    array = spaced_out(values, 3e38)
    expected = tensorboard(np.append(array.astype(np.float64).clip(*ends), ends))
    expected[[0, -1], 2] -= 1
    assert_array_equal(histogram(array, range=ends), expected)


def test_lists_scalars_and_complex_numbers_are_accepted():
    assert histogram([[1, 2], [3, 10**30]], 1).tolist() == [[1, 1e30, 4]]
    assert histogram(np.float32(2), np.int64(1)).tolist() == [[2, 2, 1]]
    assert histogram([3 + 4j, 1j], 1).tolist() == [[1, 5, 2]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((["a"],), TypeError, "needs numbers, not strings"),
        ((np.array([b"a"], object),), TypeError, "needs numbers, not strings"),
        (([1, None],), TypeError, "needs numbers, not NoneType"),
        (([1], -1), ValueError, "must not be negative, but is -1"),
        (([1], 2.5), TypeError, "whole number, not 2.5"),
        (([1], 3, (2, 1)), ValueError, "low <= high"),
        (([1], 3, (0, np.inf)), ValueError, "must be finite"),
        (([1], 3, (np.nan, None)), ValueError, "must be finite"),
        (([1], 3, 5), TypeError, r"must be \(low, high\)"),
        (([1], 3, (1, 2, 3)), TypeError, r"must be \(low, high\)"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        histogram(*arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [2, 5, 6, 7, 31, 120, 1000])
def test_counts_between_edges_agree_with_numpy(dtype, count):
    even = np.linspace(-3, 5, count)
    for edges in (
        even,
        np.sinh(even * 4),
        np.round(even),
        np.sort(rng().normal(size=count)),
        1000 + even / 1e4,
    ):
        array = with_nonfinite(np.append(around(edges, dtype), rng().normal(0, 3, 3000).astype(dtype)))
        assert_array_equal(count_between(array, edges), np.histogram(samples.finite(array), edges)[0])


@given(
    samples.any_numbers(),
    st.lists(st.floats(allow_nan=False), min_size=2, max_size=6),
    st.sampled_from([1, 150]),
)
def test_counts_between_any_edges_agree_with_numpy(array, edges, repeats):
    edges = np.sort(edges * repeats)
    assert_array_equal(count_between(array, edges), np.histogram(samples.finite(array), edges)[0])


@pytest.mark.parametrize("edges", [[], [1], [2, 1], [0, np.nan], [[0, 1]]])
def test_edges_must_rise(edges):
    with pytest.raises(ValueError, match="two or more rising numbers"):
        count_between(np.ones(3), edges)
