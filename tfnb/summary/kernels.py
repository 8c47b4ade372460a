"""Gives each array to the compiled loops if they can read it, and to NumPy's otherwise."""

from tfnb.summary.fallback import count_below, count_bins, count_both, extremes, moments

__all__ = ["count_below", "count_bins", "count_both", "extremes", "moments"]
