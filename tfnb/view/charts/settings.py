"""What a reader can change about a chart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tfnb.record.series import Series

ScaleKind = Literal["linear", "log", "symlog"]
Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Settings:
    """Where a field is None, the chart chooses what suits the data."""

    width: int = 640
    bins: int = 30
    scale: ScaleKind | None = None  # For a histogram, "log" applies to the counts.
    zoom: Span | None = None  # On the value axis.
    steps: Span | None = None  # On the time axis.
    hide_outliers: bool = False
    overlay: Series | None = None  # The series itself stands for its first print.
    smoothing: float | None = None
