"""Statistics, histograms and sketches of whole arrays: arrays in, arrays out, no TensorFlow.

The few loops that touch every element exist twice, in `compiled` (C++) and in `fallback` (NumPy), and
`kernels` picks between them. All else is written once, on top of those loops.
"""

from tfnb.summary.binning import count_between, histogram
from tfnb.summary.percentiles import quantiles
from tfnb.summary.pieces import summarise_pieces
from tfnb.summary.sketches import Sketch, sketch, sketch_of_buckets
from tfnb.summary.statistics import Stats, stats
from tfnb.summary.strings import most_common

__all__ = [
    "Sketch",
    "Stats",
    "count_between",
    "histogram",
    "most_common",
    "quantiles",
    "sketch",
    "sketch_of_buckets",
    "stats",
    "summarise_pieces",
]
