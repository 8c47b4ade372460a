import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.stats import samples
from tests.stats.samples import DTYPES, LAYOUTS, random_array, rng, sketched, tensorboard, with_nonfinite
from tfnb.stats import Sketch, count_between, histogram, kernels, quantiles, stats_of, summarise_pieces

pytestmark = pytest.mark.usefixtures("path")

SHARES = np.array([0.001, 0.01, 0.07, 0.16, 0.31, 0.5, 0.69, 0.84, 0.93, 0.99, 0.999])
NORMAL = rng().normal(size=100_000)
SHAPES = {
    "normal": NORMAL.astype(np.float32),
    "relu": np.maximum(NORMAL, 0).astype(np.float32),
    "offset": (1000 + NORMAL).astype(np.float32),
    "outlier": np.append(NORMAL, 1e6).astype(np.float32),
    "offset and outlier": np.append(1000 + NORMAL, [-1e9, 1e12]).astype(np.float32),
    "offset and outlier in float64": np.append(1e9 + NORMAL / 1000, 1e300),
    "attention mask": np.where(np.arange(NORMAL.size) % 5 < 1, -1e9, NORMAL).astype(np.float32),
    "heavy tails": rng().standard_cauchy(100_000).astype(np.float32),
    "many magnitudes": (np.exp(4 * NORMAL) * 1e-12).astype(np.float32),
    "denormal": (NORMAL * 1e-40).astype(np.float32),
    "timestamps": (1.7e15 + NORMAL * 1e6).astype(np.int64),
}


def misplaced(found, exact):
    """The share of the values in view that are in a wrong bar."""
    return abs(found - exact).sum() / 2 / exact.sum()


@samples.remembered
def sketched_by_numpy(array):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "compiled", None)
        return sketched(array)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_usual_histogram_is_tensorboards_exactly(dtype):
    for length in (0, 1, 2, 17, 300, 2049, 65_553):
        array = random_array(dtype, length)
        found = sketched(array)
        for buckets in (30, 15, 60) if length < 5000 else (30,):
            assert found.is_exact(buckets, None)
            assert_array_equal(found.histogram(buckets), tensorboard(array, buckets))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("center", [0, 0.3, -1000])
def test_values_where_bins_of_either_grid_meet_are_sketched_alike_on_every_path(dtype, center):
    offsets = np.append(np.linspace(-1, 1, 3841), np.outer([-1, 1], np.arange(64, 128) / 2**12))
    points = (center + offsets).astype(dtype)
    near = np.concatenate([points, np.nextafter(points, dtype(-np.inf)), np.nextafter(points, dtype(np.inf))])
    spaced = np.full((near.size, 17), center, dtype)
    spaced[:, 0] = near.clip(points.min(), points.max())
    assert sketched(spaced) == sketched_by_numpy(spaced)
    assert_array_equal(sketched(spaced).histogram(), tensorboard(spaced))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_path_gives_the_same_bytes(shape):
    assert sketched(SHAPES[shape]) == sketched_by_numpy(SHAPES[shape])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_in_memory_does_not_matter(layout):
    array = LAYOUTS[layout](with_nonfinite(random_array(np.dtype(np.float32), (11, 23, 29))))
    assert sketched(array) == sketched(np.array(array, np.float32, order="C"))


def test_threads_lose_no_count():
    array = with_nonfinite(np.tile(SHAPES["relu"], 9))
    assert sketched(array) == sketched_by_numpy(array)


@given(samples.any_numbers(), st.integers(1, 70))
def test_any_numbers_give_a_sound_sketch(array, buckets):
    found, good = Sketch.from_bytes(sketched(array).to_bytes()), samples.finite(array)
    assert found == sketched_by_numpy(array)
    assert_array_equal(found.histogram(), histogram(array))
    rows = found.histogram(buckets)
    assert rows[:, 2].min() >= 0
    assert rows[:, 2].sum() == found.count_between([-np.inf, np.inf])[0] == good.size
    if found.is_exact(buckets, None):
        assert_array_equal(rows, histogram(array, buckets))
    if good.size:
        points = found.quantiles([0, *SHARES, 1])
        assert (points[0], points[-1]) == (good.min(), good.max())
        assert (points[:-1] <= points[1:]).all()


@given(samples.any_numbers(), st.integers(1, 9), st.data())
def test_a_histogram_called_exact_is_exact(array, buckets, data):
    end = st.sampled_from([0.0, *samples.finite(array)[:24]]) | st.floats(-1e3, 1e3)
    ends = tuple(sorted([data.draw(end), data.draw(end)]))
    if (found := sketched(array)).is_exact(buckets, ends):
        assert_array_equal(found.histogram(buckets, ends), histogram(array, buckets, ends))


def test_edges_through_occupied_bins_are_not_called_exact_but_edges_through_gaps_are():
    assert not sketched(SHAPES["normal"]).is_exact(7, None)
    assert not sketched(SHAPES["normal"]).is_exact(30, (-1, 1))
    assert sketched(SHAPES["outlier"]).is_exact(7, None)


@pytest.mark.parametrize("shape", SHAPES)
def test_zooming_in_on_the_bulk_misplaces_under_half_a_percent(shape):
    array = SHAPES[shape]
    found = sketched(array)
    for view in ([0.21, 0.99], [0.4, 0.8]):
        ends = tuple(np.quantile(array.astype(np.float64), view))
        for buckets in (7, 30):
            assert (
                misplaced(found.histogram(buckets, ends)[:, 2], histogram(array, buckets, ends)[:, 2]) < 0.005
            )
        edges = np.linspace(*ends, 21)
        assert misplaced(found.count_between(edges), count_between(array, edges)) < 0.005


def test_logarithmic_bars_are_accurate():
    array, edges = SHAPES["many magnitudes"], np.geomspace(1e-18, 1e-6, 40)
    assert misplaced(sketched(array).count_between(edges), np.histogram(array, edges)[0]) < 0.005


@pytest.mark.parametrize("shape", SHAPES)
def test_quantiles_are_within_a_thousandth_of_their_rank(shape):
    array = SHAPES[shape]
    shares = SHARES[SHARES > 0.2] if shape == "attention mask" else SHARES
    lowest, highest = np.quantile(array.astype(np.float64), [shares - 0.001, shares + 0.001])
    for points in (sketched(array).quantiles(shares), quantiles(array, shares)):
        assert ((lowest <= points) & (points <= highest)).all()


def test_zeros_stay_exactly_zero():
    array = np.where(abs(NORMAL) < 1, 0, NORMAL).astype(np.float32)
    assert sketched(array).quantiles([0.2, 0.5, 0.8]).tolist() == [0, 0, 0]
    assert sketched(array).count_between([0, 0]).tolist() == [(array == 0).sum()]


@pytest.mark.parametrize(
    "array", [rng().integers(-2000, 2000, 9000), rng().random(9000) < 0.1, np.full(9, 0.1)]
)
def test_few_integers_and_constants_lose_nothing(array):
    found, edges = sketched(array), np.arange(-3, 9) / 2
    assert found.is_exact(11, (-5, 100))
    assert_array_equal(found.histogram(11, (-5, 100)), histogram(array, 11, (-5, 100)))
    assert_array_equal(found.count_between(edges), np.histogram(array.astype(float), edges)[0])
    np.testing.assert_allclose(found.quantiles(SHARES), np.quantile(array.astype(float), SHARES))


def test_a_sketch_takes_a_few_kilobytes():
    assert max(sketched(array).nbytes for array in SHAPES.values()) < 16_000
    assert sketched(SHAPES["normal"]).nbytes < 7000
    assert sketched(NORMAL[:1100].astype(np.float32)).nbytes < 1100 * 4
    assert sketched(NORMAL > 0).nbytes < 30


@pytest.mark.parametrize(
    "array", [with_nonfinite(NORMAL), rng().integers(0, 9, 50_000), NORMAL * 1e300, NORMAL[:0]]
)
def test_pieces_give_the_summary_of_the_whole(array):
    found, sketch = summarise_pieces(lambda: np.split(array, [0, 1, 2, 700, 30_000]))
    whole = stats_of(array)
    for name in ("size", "min", "max", "zeros", "nan", "posinf", "neginf", "first_nonfinite"):
        assert repr(getattr(found, name)) == repr(getattr(whole, name))
    assert (found.mean, found.std) == pytest.approx((whole.mean, whole.std), rel=1e-10, nan_ok=True)
    assert_array_equal(sketch.histogram(), tensorboard(array))
