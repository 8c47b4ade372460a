"""A drawn chart, with what the browser needs to move it to another print by itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.figure import Figure

from tfnb.view.charts.area import Area
from tfnb.view.charts.counting import Bars
from tfnb.view.charts.settings import ScaleKind

Kind = Literal["curve", "histogram", "whole", "categories"]  # "whole": a bar for each whole number.


@dataclass(frozen=True, slots=True)
class Chart:
    """Its sequences have an item for each record of the timeline."""

    kind: Kind
    figure: Figure
    scale: ScaleKind  # As asked for, or as chosen.
    time: Area | None = None
    counts: Area | None = None
    upright: bool = False  # The bars rise from a horizontal value axis.
    bars: Sequence[Bars | None] = ()  # None where time ran out.
    points: Sequence[float] = ()  # A curve's heights.
    remarks: Sequence[str] = ()  # For the hover readout.
    smoothing: float = 0.0
    complete: bool = True  # Else drawing again will add to it.
