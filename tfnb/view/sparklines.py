"""The trend of a series in a few characters or pixels: a scalar's value, or a tensor's spread.

Where several prints share a place, the one furthest from the usual is shown, so that a spike is not lost.
"""

from __future__ import annotations

import io
import math

import numpy as np
from numpy.typing import NDArray

from tfnb.record.series import Record, Series
from tfnb.view.markup import BLUE, RED, picture

_BLOCKS = "▁▂▃▄▅▆▇█"
_WIDTH, _HEIGHT = 96, 18


def spark_text(series: Series, width: int = 20) -> str:
    """`!` stands for a NaN, and `·` for prints with no finite value."""
    levels, nans = _trend(series, width)
    return "".join(
        "!" if nan else "·" if math.isnan(level) else _BLOCKS[round(level * (len(_BLOCKS) - 1))]
        for level, nan in zip(levels, nans, strict=True)
    )


def spark_html(series: Series) -> str:
    """Red ticks stand for NaN."""
    from PIL import Image, ImageColor, ImageDraw

    levels, nans = _trend(series, _WIDTH // 2)
    if len(levels) == 0:
        return ""
    width, height = 2 * _WIDTH, 2 * _HEIGHT
    image = Image.new("P", (width, height))
    image.putpalette([0, 0, 0, *ImageColor.getrgb(BLUE), *ImageColor.getrgb(RED)])
    pen = ImageDraw.Draw(image)
    points = list(zip(np.linspace(2, width - 3, len(levels)), 2 + (1 - levels) * (height - 5), strict=True))
    for (x, y), previous, nan in zip(points, points[:1] + points, nans, strict=False):
        if not math.isnan(y):
            pen.line([(x - 2, y) if math.isnan(previous[1]) else previous, (x, y)], fill=1, width=2)
        if nan:
            pen.line([(x, 0), (x, height)], fill=2, width=2)
    file = io.BytesIO()
    image.save(file, "png", transparency=0)
    return picture(file.getvalue(), "trend", _WIDTH, f"min-width:{_WIDTH}px")


def _trend(series: Series, width: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """For each of at most `width` places: a level from 0 to 1, and whether there was a NaN."""
    records = series[:]
    values = np.array([_measure(record) for record in records])
    nans = np.array([record.stats.nan > 0 for record in records])
    finite = values[np.isfinite(values)]
    if len(records) < 2 or not (finite.size or nans.any()):
        return np.empty(0), np.empty(0, bool)
    low, high = (finite.min() / 2, finite.max() / 2) if finite.size else (0, 0)  # The span may overflow.
    values[~np.isfinite(values)] = np.nan
    levels = (values / 2 - low) / (high - low) if high > low else values * 0 + 0.5
    if len(records) <= width:
        return levels, nans
    usual = np.nanmedian(levels) if finite.size else 0
    oddness = np.nan_to_num(abs(levels - usual), nan=-1)
    places = np.array_split(np.arange(len(records)), width)
    return (
        levels[[place[oddness[place].argmax()] for place in places]],
        np.logical_or.reduceat(nans, [place[0] for place in places]),
    )


def _measure(record: Record) -> float:
    return record.stats.mean if record.stats.size == 1 else record.stats.std
