"""Maps values to fractions of an axis, and back.

Charts are drawn in fractions, so that one definition places bin edges, artists and ticks, and the browser can
follow it (`scale.ts`). It also holds for ranges that are too wide or too narrow for matplotlib's own scales.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfnb.view.charts.settings import ScaleKind

Floats = NDArray[np.float64]
Tick = tuple[float, str]  # A value and its label.

_HUGE = 1e300  # The difference of two values must not overflow.
_TINY = 1e-300


@dataclass(frozen=True, slots=True)
class Scale:
    """An axis from `low` to `high`.

    A symlog axis is linear within `knee` of zero. Its slope is continuous there, so that bins which are
    equal on the axis show no false step.
    """

    low: float
    high: float
    kind: ScaleKind = "linear"
    knee: float = 1.0

    @classmethod
    def spanning(cls, low: float, high: float, kind: ScaleKind = "linear", knee: float = 1.0) -> Scale:
        """An axis that holds both values, and has some length even if they are equal."""
        floor = _TINY if kind == "log" else -_HUGE
        low, high = (min(max(float(end), floor), _HUGE) for end in (low, high))
        size = max(abs(low), abs(high))
        if high - low <= max(size * 1e-13, _TINY):
            half = size / 2 if size > _TINY else 1.0
            low, high = max(low - half, floor), high + half
        return cls(low, high, kind, max(knee, max(abs(low), abs(high)) * 1e-100, _TINY))

    def padded(self, share: float = 0.04) -> Scale:
        low, high = self.values([-share, 1 + share])
        return replace(self, low=float(low), high=float(high))

    def rounded(self) -> Scale:
        """A little longer, with ends that seldom move as the data grows, so that counts on it stay valid."""
        low, high = self._warp([self.low, self.high]).tolist()
        unit = 2.0 ** math.floor(math.log2((high - low) / 16)) if high > low else 1.0
        low, high = self._unwarp([math.floor(low / unit) * unit, math.ceil(high / unit) * unit]).tolist()
        return replace(self, low=min(low, self.low), high=max(high, self.high))

    def fractions(self, values: ArrayLike) -> Floats:
        """Where `values` lie: 0 at `low` and 1 at `high`. NaN for what a log axis can't show."""
        low, high = self._warp([self.low, self.high])
        with np.errstate(all="ignore"):
            fractions: Floats = np.clip((self._warp(values) - low) / (high - low), -100, 100)
        return fractions

    def values(self, fractions: ArrayLike) -> Floats:
        low, high = self._warp([self.low, self.high])
        return self._unwarp(low + np.asarray(fractions, float) * (high - low))

    def edges(self, bins: int) -> Floats:
        """The edges of `bins` bins that are equally wide on this axis and fill it."""
        edges = self.values(np.linspace(0, 1, bins + 1))
        edges[[0, -1]] = self.low, self.high
        return np.clip(np.maximum.accumulate(edges), self.low, self.high)  # Rounding may have swapped some.

    def ticks(self, most: int, whole: bool = False) -> list[Tick]:
        """Up to about `most` round values, far enough apart to be labelled."""
        values = [] if self.kind == "linear" else self._decades(most)
        if len(values) < 3:
            values = _round_values(self.low, self.high, most, whole)
            if self.kind != "linear":
                values = self._spaced([*self._decades(most), *values], most)
        return list(zip(values, _labels(values, 1e6 if self.kind == "linear" else 1e4), strict=True))

    def _warp(self, values: ArrayLike) -> Floats:
        warped: Any = np.asarray(values, float)
        with np.errstate(all="ignore"):
            if self.kind == "log":
                warped = np.log(np.where(warped > 0, warped, np.nan))
            elif self.kind == "symlog":
                size = np.abs(warped) / self.knee
                warped = np.sign(warped) * np.where(size <= 1, size, 1 + np.log(size))
        return np.asarray(warped)

    def _unwarp(self, warped: ArrayLike) -> Floats:
        values: Any = np.asarray(warped, float)
        with np.errstate(all="ignore"):
            if self.kind == "log":
                values = np.maximum(np.exp(values), _TINY)
            elif self.kind == "symlog":
                size = np.abs(values)
                values = self.knee * np.sign(values) * np.where(size <= 1, size, np.exp(size - 1))
        return np.asarray(np.clip(values, -2 * _HUGE, 2 * _HUGE))

    def _decades(self, most: int) -> list[float]:
        least = self.low if self.kind == "log" else self.knee / 2
        top = math.floor(math.log10(max(abs(self.low), abs(self.high))))
        powers = [10.0**power for power in range(top, math.floor(math.log10(least)) - 1, -1)]
        signed = [value for power in powers for value in (power, -power)]
        return self._spaced(powers if self.kind == "log" else [0.0, *signed], most)

    def _spaced(self, candidates: list[float], most: int) -> list[float]:
        """The candidates that are on the axis and not too near an earlier one."""
        kept: dict[float, float] = {}
        for value, place in zip(candidates, self.fractions(candidates).tolist(), strict=True):
            if 0 <= place <= 1 and all(abs(place - other) > 0.55 / most for other in kept.values()):
                kept[value] = place
        return sorted(kept)


def _round_values(low: float, high: float, most: int, whole: bool) -> list[float]:
    rough = (high - low) / max(most, 2)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
    if whole:
        step = max(step, 1.0)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _labels(values: list[float], large: float) -> list[str]:
    """Each value in the fewest digits that put it where it is; from `large` on, with an exponent."""
    gaps = np.diff(values)
    error = float(gaps.min()) / 1000 if gaps.size else 0.0
    return [_label(value, min(error, abs(value) * 1e-3) or abs(value) * 1e-9, large) for value in values]


def _label(value: float, error: float, large: float) -> str:
    digits = next((n for n in range(1, 17) if abs(float(f"{value:.{n}g}") - value) <= error), 17)
    if value == 0 or 1e-4 <= abs(value) < large or (digits > 4 and 1 < abs(value) < 1e15):
        text = np.format_float_positional(float(f"{value:.{digits}g}") + 0.0, trim="-")
    else:
        text = np.format_float_scientific(value, digits - 1, trim="-", exp_digits=1).replace("e+", "e")
    return text.replace("-", "−")
