"""The prints that a chart shows, and that the scrubber stops at."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from tfnb.record.series import Record, Series
from tfnb.record.thinning import Outline, landmarks, thin
from tfnb.view.charts.settings import Span

_TICK = attrgetter("tick")
_NEAR = 2


@dataclass(frozen=True, slots=True)
class Timeline:
    """A bounded choice of a series' records, of which the one at `position` is selected."""

    records: tuple[Record, ...]
    position: int
    by_step: bool  # Else by index, since the steps repeat or start again.

    @property
    def selected(self) -> Record:
        return self.records[self.position]

    @property
    def xs(self) -> list[int]:
        return [self.x(record) for record in self.records]

    def x(self, record: Record) -> int:
        return record.step if self.by_step else record.index

    def by_urgency(self) -> list[Record]:
        """The selected record, the last, then coarse to fine: work that stops early still covers the run."""
        count = len(self.records)
        order = sorted(range(count), key=lambda n: (n != self.position, n != count - 1, -(n & -n or count)))
        return [self.records[n] for n in order]


def timeline(series: Series, outline: Outline, limit: int, tick: int | None, steps: Span | None) -> Timeline:
    """The outline of `series`, or of its part within `steps`, with the records around `tick`."""
    records = outline.records()
    by_step = all(a.step < b.step for a, b in pairwise(records))
    held = series[:]
    if steps is not None:
        key = attrgetter("step" if by_step else "index")
        if part := held[bisect_left(held, steps[0], key=key) : bisect_right(held, steps[1], key=key)]:
            held, records = part, _thinned(part, limit, landmarks(series))
    if tick is None:
        return Timeline(tuple(records), len(records) - 1, by_step)
    # What the reader is looking at must not vanish when the outline thins, and the next print is a key away.
    place = current_at(held, tick)
    records = sorted({*records, *held[max(place - _NEAR, 0) : place + _NEAR + 1]}, key=attrgetter("index"))
    return Timeline(tuple(records), current_at(records, tick), by_step)


def current_at(records: Sequence[Record], tick: int) -> int:
    """The position of the last record printed by `tick`, or of the first if there is none."""
    return max(bisect_right(records, tick, key=_TICK) - 1, 0)


def _thinned(records: list[Record], limit: int, spared: set[Record]) -> list[Record]:
    if len(records) <= limit:
        return records
    spared = spared | {records[-1]}
    stride = 1 << ((records[-1].index - records[0].index) // limit).bit_length()
    while len(records := thin(records, stride, spared)) > max(limit, 16):
        stride *= 2
    return records
