"""The list of series: one page of the rows that match the filter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfnb.record.series import Record, Series
from tfnb.record.thinning import Outline
from tfnb.view.badges import badge, signature
from tfnb.view.panel.request import Request
from tfnb.view.sparklines import spark_digits

_POINTS = 48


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
            spark = spark_digits(self._outline.records())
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
