import dataclasses
import math
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

from tests.stats import samples
from tests.stats.samples import DTYPES, FLOATS, LARGEST, LAYOUTS, LENGTHS, random_array, rng, with_nonfinite
from tfnb.stats import Stats, shift, stats_of

pytestmark = pytest.mark.usefixtures("path")


def assert_agrees_with_numpy(array):
    found, values, good = stats_of(array), array.astype(np.float64), samples.finite(array)
    bad = np.argwhere(~np.isfinite(values))
    assert (found.size, found.min, found.max) == (array.size, good.min(), good.max())
    assert found.mean == pytest.approx(good.mean(), rel=0, abs=1e-13 * abs(good).max())
    assert found.std == pytest.approx(good.std(), rel=1e-11)
    counts = [
        (values == 0).sum(),
        np.isnan(values).sum(),
        (values == np.inf).sum(),
        (values == -np.inf).sum(),
    ]
    assert [found.zeros, found.nan, found.posinf, found.neginf] == counts
    assert found.first_nonfinite == (tuple(bad[0]) if len(bad) else None)


def assert_accurate(array):
    found, (mean, std) = stats_of(array), samples.exact_mean_and_std(array)
    assert found.mean == pytest.approx(mean, rel=0, abs=1e-13 * max(-found.min, found.max) + 5e-324)
    assert found.std == pytest.approx(std, rel=1e-9, abs=5e-324)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_length_agrees_with_numpy(dtype):
    for length in LENGTHS:
        assert_agrees_with_numpy(random_array(dtype, length))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nonfinite_values_are_counted_apart(dtype):
    for length in LENGTHS[3:]:
        assert_agrees_with_numpy(with_nonfinite(random_array(dtype, length)))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_each_16_bit_pattern_is_read_as_numpy_reads_it(dtype):
    patterns = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        for run in patterns.reshape(-1, 256):
            assert repr(stats_of(run)) == repr(stats_of(run.astype(np.float32)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_in_memory_does_not_matter(layout):
    for shape in [(3, 5, 7), (11, 23, 29)]:
        for dtype in FLOATS:
            assert_agrees_with_numpy(LAYOUTS[layout](with_nonfinite(random_array(dtype, shape))))
        for dtype in map(np.dtype, ["int8", "uint16", "int32", "int64"]):
            assert_agrees_with_numpy(LAYOUTS[layout](random_array(dtype, shape)))


@pytest.mark.parametrize("shape", [(11, 97, 83), (40_000, 2, 2), (2, 3, 20_000)])
def test_strided_arrays_are_read_across_pieces(shape):
    array = random_array(np.dtype(np.float32), shape).T
    array[-1, 1, -2] = np.nan
    assert_agrees_with_numpy(array)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_lone_nonfinite_value_is_found_anywhere(dtype):
    array = random_array(np.dtype(dtype), 70_001)
    for place in [0, 1, 15, 16, 2047, 2048, 4095, 4096, 65535, 65536, 69_999, 70_000]:
        spoilt = array.copy()
        spoilt[place] = [np.nan, np.inf, -np.inf][place % 3]
        assert_agrees_with_numpy(spoilt)


def test_threads_find_the_first_nonfinite_value_and_not_a_later_one():
    array = random_array(np.dtype(np.float32), (1200, 1001))
    array[700:, 5] = np.inf
    array[800:900] = np.nan
    assert_agrees_with_numpy(array)
    assert len({stats_of(array) for _ in range(5)}) == 1


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [("float32", 25), ("float32", 1e6), ("float64", 25), ("float64", 1e9), ("float64", -1e15)],
)
def test_std_is_accurate_far_from_zero(dtype, offset):
    steps = np.rint(rng().normal(size=150_000) * 8) / 8
    assert_accurate((offset + steps).astype(dtype))
    assert_accurate((offset + np.sort(steps)).astype(dtype))


def test_std_is_accurate_when_the_first_value_is_an_outlier():
    assert_accurate(np.append(0, 1e9 + rng().integers(0, 50, 100_000) / 7))


@pytest.mark.parametrize(
    "values",
    [
        [LARGEST, -LARGEST],
        [LARGEST, LARGEST, LARGEST / 2],
        [LARGEST] * 3,
        [1e200, 3e200, 0],
        [1e-200, 3e-200, 0],
        [5e-324, 1e-322, 3e-320],
        np.float32([3e38, -3e38, 1e38]),
        np.float32([1e-45, 4e-42, 0]),
        np.int64([2**62, 2**62 + 1, 2**62 + 5]),
        np.int64([-(2**63), 2**63 - 1, 0]),
        np.int64([-(2**63), -(2**63) + 2]),
        np.uint64([2**64 - 1, 2**64 - 4]),
    ],
    ids=str,
)
def test_mean_and_std_survive_extreme_ranges(values):
    assert_accurate(np.array(values))
    assert_accurate(np.tile(values, 3001))


@given(samples.any_numbers())
def test_any_numbers_agree_with_exact_arithmetic(array):
    good, found = samples.finite(array), stats_of(array)
    assert found.size - found.nan - found.posinf - found.neginf == good.size
    if good.size:
        assert (found.min, found.max) == (good.min(), good.max())
        assert found.min <= found.mean <= found.max
        assert_accurate(array)


def test_a_constant_has_no_spread_at_all():
    for size in (1, 7, 100_001):
        found = stats_of(np.full(size, 0.1))
        assert (found.min, found.max, found.mean, found.std) == (0.1, 0.1, 0.1, 0.0)


@pytest.mark.parametrize(
    "array",
    [np.zeros((3, 0)), np.zeros(0, np.int32), np.float32([np.nan, np.inf]), np.array([b"a", b""], object)],
)
def test_without_finite_values_there_is_no_mean(array):
    found = stats_of(array)
    assert all(map(math.isnan, (found.min, found.max, found.mean, found.std)))
    assert (found.size, found.zeros) == (array.size, 0)


def test_a_scalar_has_the_empty_index():
    assert stats_of(np.array(np.nan, np.float32)).first_nonfinite == ()
    assert stats_of(np.array(-0.0)) == Stats(1, 0.0, 0.0, 0.0, 0.0, 1, 0, 0, 0, None)


def test_complex_numbers_count_as_their_magnitude():
    found = stats_of(np.complex64([3 + 4j, 0, complex(np.nan, 1), -10j]))
    assert (found.min, found.max, found.mean, found.zeros, found.first_nonfinite) == (0, 10, 5, 1, (2,))
    assert stats_of(np.complex64([3e38 + 3e38j])).posinf == 0


def test_any_nonzero_byte_is_a_true_boolean():
    assert stats_of(np.uint8([0, 1, 2, 255]).view(bool)).mean == 0.75


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4, np.longdouble]
)
def test_rare_dtypes_are_numbers_too(dtype):
    assert_agrees_with_numpy(np.array([1, 0, -2, 6]).astype(dtype))


def test_quantised_tensors_give_their_stored_integers():
    assert stats_of(np.int8([-4, 8]).view([("qint8", np.int8)])).mean == 2


def test_stats_are_ordinary_frozen_data():
    found = stats_of(np.float32([[1, np.inf], [3, 0]]))
    types = [int, *[float] * 4, *[int] * 4, tuple, type(None)]
    assert [type(value) for value in dataclasses.astuple(found)] == types
    assert type(found.first_nonfinite[0]) is int
    assert pickle.loads(pickle.dumps(found)) == found
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.min = 0


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("mask", [0, -np.inf])
def test_the_first_nan_is_found_in_row_major_order_behind_any_infinities(dtype, order, mask):
    array = np.ones((300, 400), dtype, order)
    array[:, -1] = mask
    assert stats_of(array).first_nan is None
    array[[250, 251], [40, 3]] = np.nan
    assert stats_of(array).first_nan == (250, 40)


@pytest.mark.parametrize("size", [0, *LENGTHS, 900_001])
def test_a_shift_agrees_with_numpy_in_any_layout(size):
    before, after = rng().normal(size=(2, size)).astype("float32")
    moves = after.astype(float) - before
    expected = abs(moves).max(initial=0), np.linalg.norm(moves), np.linalg.norm(before.astype(float)), True
    for one, other in ((before, after), (samples.unaligned(before), after.repeat(2)[::2])):
        assert tuple(shift(one, other)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("size", [3, 70_001])
def test_a_shift_leaves_out_a_mask_but_not_a_new_nan(size):
    before, after = np.zeros(size, "float32"), np.zeros(size, "float32")
    before[0], after[0], before[-1], after[-1] = 4, 7, -np.inf, -np.inf
    assert shift(before, after) == (3, 3, 4, False)
    before[-1], after[-1] = 0, np.nan
    assert math.isnan(shift(before, after).ratio)
