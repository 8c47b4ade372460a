"""A series in a few characters: its type and shape, its badge, and how much of it was kept."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from tfnb.record.series import Record, Series
from tfnb.view.markup import plural, printable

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
    if (bad := last if stats.nan else first_nan(series)) is not None:
        return Badge(_counted(bad.stats.nan, "NaN", bad, last), "alarm")
    if (bad := last if stats.posinf or stats.neginf else series.first_nonfinite) is not None:
        sign = "−" if bad.stats.neginf and not bad.stats.posinf else ""
        return Badge(_counted(bad.stats.posinf + bad.stats.neginf, f"{sign}Inf", bad, last), "note")
    if stats.size > 1 and last.dtype not in ("bool", "string") and stats.zeros >= _MOSTLY * stats.size:
        share = 100 * stats.zeros // stats.size
        return Badge("all zero" if share == 100 else f"{share}% zero", "note")
    return Badge(_gist(last))


def first_nan(series: Series) -> Record | None:
    first = series.first_nonfinite
    if first is None or first.stats.nan:
        return first
    return next((record for record in series if record.stats.nan), None)


def problems_first(all_series: Iterable[Series]) -> list[Series]:
    """Those with a record: alarms in the order in which they arose, then notes, then the rest."""

    def rank(series: Series) -> tuple[int, int]:
        bad = first_nan(series)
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


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    return str(int(value)) if value == int(value) and abs(value) < 1e9 else f"{value:.{digits}g}"


def element(value: object, digits: int = 7) -> str:
    """One element of a tensor of any type."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return f'"{printable(value, 40)}"'.replace("\n", "\\n")
    if isinstance(value, complex):
        return f"{value:.{digits}g}"
    return number(value, digits) if isinstance(value, float) else str(value)


def index_text(index: Sequence[int]) -> str:
    return f"[{', '.join(map(str, index))}]"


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
