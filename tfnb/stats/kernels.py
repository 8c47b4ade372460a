"""Gives each array to the compiled loops if there are any and they can read it, and to NumPy's otherwise."""

from __future__ import annotations

from tfnb.stats import fallback, native
from tfnb.stats.arrays import Array, Counts, Floats
from tfnb.stats.compiled import Compiled
from tfnb.stats.fallback import Moments, Shift
from tfnb.stats.grids import Grid, LogGrid

compiled = Compiled(library) if (library := native.load("summary")) else None


def extremes(array: Array) -> tuple[float, float]:
    return (compiled and compiled.extremes(array)) or fallback.extremes(array)


def moments(array: Array) -> Moments:
    return (compiled and compiled.moments(array)) or fallback.moments(array)


def shift(before: Array, after: Array) -> Shift:
    return (compiled and compiled.shift(before, after)) or fallback.shift(before, after)


def count_bins(array: Array, grid: Grid) -> Counts:
    counts = compiled.count_bins(array, grid) if compiled else None
    return fallback.count_bins(array, grid) if counts is None else counts


def count_both(array: Array, grid: Grid, log_grid: LogGrid) -> tuple[Counts, Counts]:
    counts = compiled.count_both(array, grid, log_grid) if compiled else None
    return fallback.count_both(array, grid, log_grid) if counts is None else counts


def count_below(array: Array, limits: Floats) -> Counts:
    counts = compiled.count_below(array, limits) if compiled else None
    return fallback.count_below(array, limits) if counts is None else counts
