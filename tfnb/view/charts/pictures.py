"""Pictures with boxes on them: an image with the outlines of its crops, and a crop in its frame.

Each is an opaque figure of its own, so that a page can wrap them and they look the same in every theme.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from PIL import Image

from tfnb.view.charts import canvas
from tfnb.view.charts.area import Area
from tfnb.view.charts.scale import Scale

_LINE, _TAG = 2, 14  # Pixels.


@dataclass(frozen=True, slots=True)
class Box:
    """`down` and `across` are its edges, as shares of the image. `corner` places its tag, as shares of it."""

    down: tuple[float, float]
    across: tuple[float, float]
    colour: str
    tag: str
    corner: tuple[float, float]


def boxed(picture: Image.Image, boxes: Sequence[Box], density: int) -> Image.Image:
    """`picture` has `density` pixels to one of the page's, and so has the result."""
    with canvas.LOCK:
        area = _area(picture, 0, density)
        places = [[*area.across(box.across), *area.down(box.down)] for box in boxes]
        for box, (left, right, top, bottom) in zip(boxes, places, strict=True):
            _outline(area, left, right, top, bottom, box.colour)
        for box, (left, right, top, bottom) in zip(boxes, places, strict=True):  # Above every outline.
            x = round(left + (right - left - _TAG) * box.corner[1])
            y = round(top + (bottom - top - _TAG) * box.corner[0])
            area.fill([x, x + _TAG, x + _TAG, x], [y, y, y + _TAG, y + _TAG], box.colour)
            area.write(x + _TAG / 2, y + _TAG / 2, box.tag, "center", "#000000")
        return canvas.bitmap(area.figure, density)


def framed(picture: Image.Image, colour: str, density: int) -> Image.Image:
    """The frame lies around the picture, and hides none of it."""
    with canvas.LOCK:
        area = _area(picture, _LINE, density)
        _outline(area, 0, area.right + _LINE, 0, area.bottom + _LINE, colour)
        return canvas.bitmap(area.figure, density)


def _area(picture: Image.Image, margin: int, density: int) -> Area:
    width, height = picture.width // density, picture.height // density
    figure = canvas.new_figure(width + 2 * margin, height + 2 * margin)
    figure.add_artist(_Bitmap(picture, margin * density))
    return Area(figure, margin, margin, width, height, Scale(0, 1), Scale(1, 0))


class _Bitmap(Artist):
    """Pixels that are copied as they are. Matplotlib's own images resample, which is ten times slower."""

    def __init__(self, picture: Image.Image, offset: int) -> None:
        super().__init__()
        self._picture, self._offset = picture, offset

    def draw(self, renderer: Any) -> None:
        context = renderer.new_gc()
        upwards = self._picture.transpose(Image.Transpose.FLIP_TOP_BOTTOM).convert("RGBA")
        renderer.draw_image(context, self._offset, self._offset, np.array(upwards))
        context.restore()


def _outline(area: Area, left: float, right: float, top: float, bottom: float, colour: str) -> None:
    """Just inside the edges, on whole pixels."""
    left, top = round(left) + _LINE / 2, round(top) + _LINE / 2
    right, bottom = round(right) - _LINE / 2, round(bottom) - _LINE / 2
    xs, ys = [left, right, right, left], [top, top, bottom, bottom]
    area.segments((xs, ys), (np.roll(xs, 1), np.roll(ys, 1)), colour, width=_LINE, capstyle="projecting")
