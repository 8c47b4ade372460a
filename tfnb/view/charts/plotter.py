"""Draws one series again and again, working only on what is new since the last time."""

from __future__ import annotations

import math
import time
from bisect import bisect_right
from operator import attrgetter
from typing import TYPE_CHECKING

from tfnb.record.series import Record, Series
from tfnb.record.thinning import Outline
from tfnb.view.charts import counting
from tfnb.view.charts.counting import Bars, Counted, Memo
from tfnb.view.charts.framing import frame
from tfnb.view.charts.scale import Floats
from tfnb.view.charts.settings import Settings
from tfnb.view.charts.smoothing import Smoother
from tfnb.view.charts.timeline import Timeline, timeline

if TYPE_CHECKING:
    from tfnb.view.charts.chart import Chart

MOST_POINTS = 600
MOST_FRAMES, STILL_FRAMES = 200, 80
STILL_ELEMENTS = 32_000_000  # Over all frames, since the end of the cell waits for them.
MOST_BARS = 16_000  # Over all frames, since the browser gets every frame.


class Plotter:
    """The charts of one series, which must not be empty. Hold `canvas.LOCK` while drawing.

    A `still` chart will not be scrubbed: it has fewer prints, and bars for the selected one only.
    """

    def __init__(self, series: Series, still: bool = False) -> None:
        self.series = series
        self._still = still
        self._outlines: dict[Series, tuple[int, Outline]] = {}
        self._smoother = Smoother(series)
        self._percentiles: Memo[Floats] = Memo()
        self._bars: Memo[Bars] = Memo()

    def timeline(self, settings: Settings, tick: int | None = None) -> Timeline:
        """The prints to show, with the one that was current at `tick` selected; by default the newest."""
        scalar = is_scalar(self.series[0]) and is_scalar(self.series[-1])
        frames = min(MOST_FRAMES, MOST_BARS // settings.bins)
        if self._still:
            frames = min(STILL_FRAMES, max(STILL_ELEMENTS // (self.series[-1].stats.size or 1), 16))
        limit = MOST_POINTS if scalar else frames
        return self._timeline(self.series, limit, settings, tick)

    def can_draw(self, shown: Timeline) -> bool:
        """False where there is nothing to plot: one number, lone strings, hashes or empty tensors."""
        if all(map(is_scalar, shown.records)):
            return len(self.series) > 1 and any(record.stats.size for record in shown.records)
        return any(counting.has_distribution(record) and record.stats.size > 1 for record in shown.records)

    def draw(self, shown: Timeline, settings: Settings, seconds: float = math.inf) -> Chart:
        """The chart, with as many of its prints as can be counted in about `seconds`."""
        # Only these import matplotlib.
        from tfnb.view.charts.curve import draw_curve
        from tfnb.view.charts.histogram import draw_histogram

        if not all(map(is_scalar, shown.records)):
            return draw_histogram(self._count(shown, settings, seconds), settings)
        overlay, other = settings.overlay, None
        if overlay and overlay is not self.series:
            other = self._timeline(overlay, MOST_POINTS, settings, None)
        return draw_curve(self.series, shown, settings, self._smoother, other)

    def _timeline(self, series: Series, limit: int, settings: Settings, tick: int | None) -> Timeline:
        wanted = (self.series, settings.overlay)
        self._outlines = {each: kept for each, kept in self._outlines.items() if each in wanted}
        if series not in self._outlines or self._outlines[series][0] != limit:
            self._outlines[series] = limit, Outline(series, limit)
        return timeline(series, self._outlines[series][1], limit, tick, settings.steps)

    def _count(self, shown: Timeline, settings: Settings, seconds: float) -> Counted:
        start, order = time.perf_counter(), shown.by_urgency()
        partners = self._partners(order, settings.overlay)
        pairs = ((record, partners.get(record, record)) for record in order)
        everyone = list(dict.fromkeys(record for pair in pairs for record in pair))
        percentiles = self._percentiles.fill(everyone, None, counting.percentiles, start + seconds * 0.6)
        scale, binning = frame(everyone, percentiles, settings)
        wanted = everyone[:2] if self._still else everyone
        bars = self._bars.fill(wanted, binning, binning.count, start + seconds)
        name = "" if settings.overlay is None else settings.overlay.name
        name = "first print" if settings.overlay is self.series else name
        complete = len(percentiles) == len(bars) == len(everyone)
        return Counted(shown, scale, binning, percentiles, bars, partners, name, complete)

    def _partners(self, records: list[Record], overlay: Series | None) -> dict[Record, Record]:
        """For each record, the overlay's record at the same step, or the last one before."""
        held = overlay[:] if overlay is not None else []
        if not held or "string" in (held[0].dtype, records[0].dtype):
            return {}
        if overlay is self.series:
            return dict.fromkeys(records, held[0])
        step = attrgetter("step")
        return {each: held[max(bisect_right(held, each.step, key=step) - 1, 0)] for each in records}


def is_scalar(record: Record) -> bool:
    """Whether a record is a point of a curve. One with no values is a gap in it."""
    return record.stats.size <= 1 and record.dtype != "string"
