"""The two rules that give a value its bin. kernels_cc/summary/grids.h states them again, in C++."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass

import numpy as np

from tfnb.stats.arrays import Counts, Floats

_TINY = 2.0**-900  # Narrower bins are scaled up, so that dividing them further loses no bit.
_LIFT = 2.0**200

OCTAVE_BITS = 6  # An octave has 64 bins.
_SHIFT = 52 - OCTAVE_BITS


@dataclass(frozen=True, slots=True)
class Grid:
    """`size` bins of equal width: x is in bin floor((x * scale - origin) / width), or in the nearer end.

    With a `scale` of 1 this is TensorBoard's arithmetic. Another power of two rescues the ranges at
    which that arithmetic overflows or underflows.
    """

    origin: float
    width: float
    scale: float
    size: int

    @classmethod
    def over(cls, low: float, high: float, size: int) -> Grid:
        width = (high - low) / size
        if width == math.inf:
            return cls(low / 4, (high / 4 - low / 4) / size, 0.25, size)
        if width < _TINY:
            return cls(low * _LIFT, width * _LIFT or (high - low) * _LIFT / size, _LIFT, size)
        return cls(low, width, 1.0, size)

    def split(self, parts: int) -> Grid:
        """A finer grid. If `parts` is a power of two, its counts add up to this one's exactly."""
        return Grid(self.origin, self.width / parts, self.scale, self.size * parts)

    def index(self, values: Floats) -> Counts:
        places = (values * self.scale - self.origin) / self.width
        return np.minimum(np.maximum(places, 0), self.size - 1).astype(np.int64)

    def left(self, bins: Counts) -> Floats:
        return (bins * self.width + self.origin) / self.scale

    def limits(self) -> Floats:
        """All edges, with infinities for the outer two, since the end bins take what lies beyond."""
        limits = self.left(np.arange(self.size + 1))
        limits[0], limits[-1] = -math.inf, math.inf
        return limits


@dataclass(frozen=True, slots=True)
class LogGrid:
    """Bins that widen with the distance from `center`: `side` below it, one for itself, `side` above.

    A distance's `level` is the exponent and leading bits of its float64. The kth bin from the centre
    holds level `base + k`; the first also holds all lower levels, and the last all higher ones.
    """

    center: float
    base: int
    side: int

    @property
    def size(self) -> int:
        return 2 * self.side + 1

    def index(self, values: Floats) -> Counts:
        offsets = values - self.center
        steps = np.minimum(np.maximum((np.abs(offsets).view(np.int64) >> _SHIFT) - self.base, 1), self.side)
        return self.side + np.sign(offsets).astype(np.int64) * steps

    def left(self, bins: Counts) -> Floats:
        above = bins > self.side
        steps = np.abs(bins - self.side - above) + 1  # Of the bin whose inner edge this is.
        distances = ((steps + self.base) << _SHIFT).view(np.float64)
        distances[steps == 1], distances[steps > self.side] = 0, math.inf
        edges: Floats = self.center + np.where(above, distances, -distances)
        return edges


def level(distance: float) -> int:
    return int.from_bytes(struct.pack("<d", distance), "little") >> _SHIFT
