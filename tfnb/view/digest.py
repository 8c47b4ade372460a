"""What the text report and the static report both pick out of a run: a table's cells, and the log's ends."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tfnb.record.log import Entry, Excerpt
from tfnb.record.series import Record, Series
from tfnb.record.wording import number, plural, printable
from tfnb.view.badges import Badge, badge

STATISTICS = ("mean", "std", "min", "max")
_LINE_LIMIT = 200


def statistics(record: Record) -> list[str]:
    """The cells under `STATISTICS`. A single number has none: its badge says it all."""
    stats = record.stats
    if stats.size <= 1 or record.dtype == "bool" or math.isnan(stats.mean):
        return [""] * len(STATISTICS)
    return [number(value) for value in (stats.mean, stats.std, stats.min, stats.max)]


def table_badge(series: Series) -> Badge:
    """The series' badge, unless it would only repeat the statistics beside it."""
    found = badge(series)
    return Badge("") if found.level == "plain" and any(statistics(series[-1])) else found


def newest_with_value(series: Series) -> Record | None:
    return next((record for record in reversed(series) if record.value is not None), None)


def most_telling(series: Series) -> Record:
    """The print to show first: the newest, unless NaN has left it no histogram. Then, where that began."""
    last = series[-1]
    if last.stats.size <= 1 or not math.isnan(last.stats.min) or (bad := series.first_nan) is None:
        return last
    if not math.isnan(bad.stats.min):
        return bad
    return next((record for record in reversed(series) if record.index < bad.index), bad)


def log_ends(excerpt: Excerpt, lines: int) -> list[str]:
    """The first and last `lines` lines of the log, and between them how many are left out."""
    start = excerpt.head if excerpt.skipped else excerpt.head + excerpt.tail
    end = excerpt.tail if excerpt.skipped else start
    total = excerpt.skipped + sum(map(_line_count, (start, end) if excerpt.skipped else (start,)))
    head = "".join(_enough(start, 2 * lines + 1)).removesuffix("\n").split("\n") if start else []
    if excerpt.skipped or total > 2 * lines + 1:
        tail = "".join(reversed(list(_enough(reversed(end), lines + 1)))).removesuffix("\n").split("\n")
        head, tail = head[:lines], tail[-lines:] if end else []
        head += [f"… {plural(total - len(head) - len(tail), 'line')} left out …", *tail]
    return [printable(line.removesuffix("\r"), _LINE_LIMIT) for line in head]


def _line_count(entries: list[Entry]) -> int:
    unfinished = bool(entries) and not entries[-1].text.endswith("\n")
    return sum(entry.text.count("\n") for entry in entries) + unfinished


def _enough(entries: Iterable[Entry], lines: int) -> Iterator[str]:
    for entry in entries:
        yield entry.text
        if (lines := lines - entry.text.count("\n")) <= 0:
            return
