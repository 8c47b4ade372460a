"""A series in a few characters: its type and shape, its badge, and how much of it was kept."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tfnb.record.series import Record, Series
from tfnb.record.wording import element, number, plural

Level = Literal["alarm", "note", "plain"]

_URGENCY = {"alarm": 0, "note": 1, "plain": 2}
_SHORT_TYPES = (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"), ("string", "str"))
_MOSTLY = 0.6  # Half of a healthy ReLU's outputs are zero.


@dataclass(frozen=True, slots=True)
class Badge:
    """Only NaN is an alarm: an infinity may be a mask, and zeros may be meant."""

    text: str
    level: Level = "plain"


def badge(series: Series) -> Badge:
    """What is notable about the latest print. A NaN or an infinity is remembered after it has gone."""
    if not series:
        return Badge("")
    last = series[-1]
    stats = last.stats
    if (bad := last if stats.nan else series.first_nan) is not None:
        return Badge(_counted(bad.stats.nan, "NaN", bad, last), "alarm")
    if (bad := last if stats.posinf or stats.neginf else series.first_nonfinite) is not None:
        sign = "−" if bad.stats.neginf and not bad.stats.posinf else ""
        return Badge(_counted(bad.stats.posinf + bad.stats.neginf, f"{sign}Inf", bad, last), "note")
    if stats.size > 1 and last.dtype not in ("bool", "string") and stats.zeros >= _MOSTLY * stats.size:
        share = 100 * stats.zeros // stats.size
        return Badge("all zero" if share == 100 else f"{share}% zero", "note")
    return Badge(_gist(last))


def problems_first(all_series: Iterable[Series]) -> list[Series]:
    """Those with a record: alarms in the order in which they arose, then notes, then the rest."""

    def rank(series: Series) -> tuple[int, int]:
        bad = series.first_nan
        return (0, bad.tick) if bad else (_URGENCY[badge(series).level], 0)

    return sorted(filter(None, all_series), key=rank)


def signature(record: Record) -> str:
    """Such as `f32[64,128]`."""
    dtype = record.dtype
    for long, short in _SHORT_TYPES:
        dtype = dtype.replace(long, short)
    return f"{dtype}[{','.join('?' if side is None else str(side) for side in record.shape)}]"


def prints_text(series: Series, *, noun: bool = True) -> str:
    prints = plural(series.count, "print") if noun else f"{series.count:,}"
    return prints if len(series) >= series.count else f"{len(series):,} of {prints} kept"


def _counted(count: int, what: str, record: Record, last: Record) -> str:
    text = what if record.stats.size == 1 else f"{count:,} {what}"
    return text if record is last else f"{text} at step {record.step:,}"


def _gist(record: Record) -> str:
    stats, value = record.stats, record.value
    if value is not None and value.size == 1:
        return element(value.item(), 4)
    if record.hash is not None and value is None and record.sketch is None:
        return f"hash {record.hash}"
    if stats.size == 0:
        return "empty"
    if record.dtype == "string":
        return plural(stats.size, "string")
    if record.dtype == "bool":
        return f"{stats.size - stats.zeros:,} of {stats.size:,} true"
    if stats.min == stats.max:
        return f"{'all ' * (stats.size > 1)}{number(stats.min)}"
    return f"{number(stats.min, 3)} … {number(stats.max, 3)}"
