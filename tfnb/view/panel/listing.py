"""The list of series: one page of the rows that match the filter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tfnb.record.series import Record, Series
from tfnb.record.thinning import Outline
from tfnb.view.badges import badge, signature
from tfnb.view.panel.request import Request

_POINTS = 48
_LEVELS = "0123456789abcdefghijklmnopqrstuvwxyz"  # A sparkline's heights, as digits of base 36.


class Row:
    """A series' row, which is worked out again only after the series has grown."""

    def __init__(self, series: Series) -> None:
        self._series = series
        self._outline = Outline(series, _POINTS)
        self._last: Record | None = None
        self._cells: list[str] = []

    def cells(self) -> list[str]:
        series = self._series
        if (last := series[-1]) is not self._last:
            self._last, mark = last, badge(series)
            spark = sparkline(self._outline.records())
            self._cells = [series.name, signature(last), spark, mark.text, mark.level]
        return self._cells


class Listing:
    def __init__(self) -> None:
        self._rows: dict[Series, Row] = {}

    def part(self, ranked: Sequence[Series], request: Request) -> dict[str, Any]:
        matching = ranked
        for word in request.filter.lower().split():
            matching = [series for series in matching if word in series.name.lower()]
        self._rows = {series: self._rows.get(series) or Row(series) for series in matching[: request.rows]}
        rows = [row.cells() for row in self._rows.values()]
        return {
            "rows": rows,
            "total": len(ranked),
            "matching": len(matching),
            "plottable": any(map(_is_plottable, ranked)),
            "filter": request.filter,
        }


def _is_plottable(series: Series) -> bool:
    last = series[-1]
    return last.stats.size > 1 or (len(series) > 1 and last.stats.size == 1 and last.dtype != "string")


def sparkline(records: Sequence[Record]) -> str:
    """A scalar's value or a tensor's spread, a character for each record. "!" is a NaN and " " a gap."""
    if len(records) < 2:
        return ""
    heights = [record.stats.std if record.stats.size > 1 else record.stats.mean for record in records]
    finite = [height / 2 for height in heights if math.isfinite(height)]  # Halved, or the span may overflow.
    # A spread is measured from zero, so that a steady one looks steady.
    low, high = min(finite, default=0.0), max(finite, default=0.0)
    if records[-1].stats.size > 1:
        low, high = 0.0, max(high, 2 * low)
    span = high - low

    def character(record: Record, height: float) -> str:
        if record.stats.nan or not math.isfinite(height):
            return "!" if record.stats.nan else " "
        share = max((height / 2 - low) / span, 0.0) if span > 0 else 0.5
        return _LEVELS[round(share * (len(_LEVELS) - 1))]

    return "".join(map(character, records, heights))
