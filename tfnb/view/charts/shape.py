"""A filled or stroked path in a figure.

Matplotlib's `PathPatch` takes several times as long to build and draw, and reads the user's `rcParams`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from matplotlib.artist import Artist
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox


@dataclass(frozen=True, slots=True)
class Pen:
    """With no `width` it fills. `linestyle` is "solid", or an offset and dashes in units of the width."""

    colour: str
    width: float = 0.0
    alpha: float = 1.0
    linestyle: Literal["solid"] | tuple[float, tuple[float, ...]] = "solid"
    capstyle: Literal["butt", "round", "projecting"] = "butt"
    gid: str | None = None


class Shape(Artist):
    """`path` and `clip` are in CSS pixels from the figure's bottom left corner."""

    def __init__(self, path: Path, pen: Pen, clip: Bbox | None) -> None:
        super().__init__()
        self._outline, self._pen, self._within = path, pen, clip

    def draw(self, renderer: Any) -> None:
        pen, density = self._pen, renderer.points_to_pixels(1.0)
        pixels, colour = Affine2D().scale(density), to_rgba(pen.colour, pen.alpha)
        context = renderer.new_gc()
        context.set_foreground(colour)
        context.set_alpha(pen.alpha)
        context.set_linewidth(pen.width)
        context.set_capstyle(pen.capstyle)
        context.set_snap(False)
        if pen.linestyle != "solid":
            offset, dashes = pen.linestyle
            context.set_dashes(offset, [pen.width * dash for dash in dashes])
        if self._within is not None:
            context.set_clip_rectangle(Bbox(self._within.get_points() * density))
        renderer.open_group("shape", pen.gid)
        renderer.draw_path(context, self._outline, pixels, None if pen.width else colour)
        renderer.close_group("shape")
        context.restore()
