"""The statistics that every recorded print gets."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tfnb.summary import kernels
from tfnb.summary.arrays import Array, numeric


@dataclass(frozen=True, slots=True)
class Stats:
    """Statistics of a whole tensor.

    `min`, `max`, `mean` and the population `std` are over the finite values, and NaN if there are none.
    Complex numbers count as their magnitude and booleans as 0 and 1. Strings have only a `size`.
    """

    size: int
    min: float
    max: float
    mean: float
    std: float
    zeros: int
    nan: int
    posinf: int
    neginf: int
    first_nonfinite: tuple[int, ...] | None


def stats(array: Array) -> Stats:
    if (numbers := numeric(array)) is None:
        return Stats(array.size, math.nan, math.nan, math.nan, math.nan, 0, 0, 0, 0, None)
    low, high, mean, std, zeros, nan, posinf, neginf, first = kernels.moments(numbers)
    index = None if first < 0 else tuple(map(int, np.unravel_index(first, array.shape)))
    return Stats(array.size, low, high, mean, std, zeros, nan, posinf, neginf, index)
