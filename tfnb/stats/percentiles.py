"""Quantiles of an array: sorted if it is small, sketched if it is large."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from tfnb.stats.arithmetic import standard_arithmetic
from tfnb.stats.arrays import Array, Floats, numeric, reals
from tfnb.stats.ranks import quantiles_of
from tfnb.stats.sketches import sketch_of
from tfnb.stats.statistics import stats_of

SORTED_UP_TO = 1 << 16  # Elements. Beyond this, sketching is faster.


@standard_arithmetic
def quantiles(array: Array, qs: ArrayLike) -> Floats:
    """Quantiles of the finite values, NaN if there are none. Those of a large array are its sketch's."""
    if array.size > SORTED_UP_TO:
        return sketch_of(array, stats_of(array)).quantiles(qs)
    values = numeric(array)
    if values is None:
        values = np.empty(0)
    elif values.dtype != np.float32:
        values = reals(values)
    ordered = np.sort(values, axis=None)
    infinity = ordered.dtype.type(np.inf)  # With a wider type, NumPy would convert the whole array.
    start, stop = ordered.searchsorted(-infinity, "right"), ordered.searchsorted(infinity)
    return quantiles_of(lambda ranks: ordered[start + ranks].astype(np.float64), int(stop - start), qs)
