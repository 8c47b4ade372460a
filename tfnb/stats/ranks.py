"""Quantiles of anything that can give its kth smallest value."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tfnb.stats.arrays import Counts, Floats


def quantiles_of(at_ranks: Callable[[Counts], Floats], total: int, qs: ArrayLike) -> Floats:
    """Interpolate between the two nearest ranks, as `np.quantile` does."""
    shares = np.asarray(qs, np.float64)
    if shares.ndim != 1 or not all(0 <= share <= 1 for share in shares.tolist()):
        raise ValueError(f"Quantiles must be a list of numbers from 0 to 1, not {shares}.")
    if not total:
        return np.full(shares.size, np.nan)
    weights, ranks = np.modf(shares * (total - 1))
    values = at_ranks(np.concatenate([ranks, ranks + (weights > 0)]).astype(np.int64))
    return interpolate(values[: shares.size], values[shares.size :], weights)


def interpolate(lower: Floats, upper: Floats, weights: Floats) -> Floats:
    gaps = upper - lower  # Overflows if the two are near the ends of float64's range.
    between = np.where(gaps < np.inf, lower + gaps * weights, lower * (1 - weights) + upper * weights)
    return np.minimum(between, upper)
