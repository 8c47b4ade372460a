import numpy as np
import pytest

from tests.stats.samples import DTYPES, FLOATS, LARGEST, finite, random_array, with_nonfinite
from tfnb.stats import quantiles

SHARES = [0, 0.013, 0.25, 0.5, 0.9, 1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_quantiles_of_small_arrays_are_numpys_of_the_finite_values(dtype):
    for shape in [(), (2,), (7, 3), (100, 50)]:
        array = np.asarray(random_array(dtype, shape))
        if dtype in FLOATS and array.size > 3:
            array = with_nonfinite(array).T
        np.testing.assert_allclose(quantiles(array, SHARES), np.quantile(finite(array), SHARES), rtol=1e-12)


def test_quantiles_span_the_whole_float_range():
    assert quantiles(np.array([LARGEST, -LARGEST]), [0, 0.5, 1]).tolist() == [-LARGEST, 0, LARGEST]
    assert quantiles(np.array([LARGEST, -LARGEST]), [0.75]) == pytest.approx([LARGEST / 2])


@pytest.mark.parametrize("array", [np.empty(0), np.float32([np.inf, np.nan]), np.full(70_000, np.nan)])
def test_without_finite_values_quantiles_are_nan(array):
    assert np.isnan(quantiles(array, SHARES)).all()


@pytest.mark.parametrize("shares", [[50], [-0.1], [np.nan], 0.5])
def test_shares_must_lie_from_0_to_1(shares):
    with pytest.raises(ValueError, match="from 0 to 1"):
        quantiles(np.ones(3), shares)
