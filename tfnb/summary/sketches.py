"""What a record keeps of a tensor once its value is dropped.

A sketch is held in the form in which it is stored, so its size in memory is its size on disk. The first
byte says which kind follows: a `Tally`, `Bins`, or the commonest strings. Users' files hold these bytes:
docs/summaries.md gives the layout, and a change to it needs a new kind.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

from numpy.typing import ArrayLike

from tfnb.summary.arrays import Array, Floats, numeric
from tfnb.summary.binning import Range, checked_buckets, counts_of, ends_of, rows_of
from tfnb.summary.bins import Bins
from tfnb.summary.denormals import keeps_denormals
from tfnb.summary.ranks import quantiles_of
from tfnb.summary.statistics import Stats
from tfnb.summary.strings import most_common
from tfnb.summary.tables import Cursor
from tfnb.summary.tally import MOST_VALUES, Tally

_TALLY, _BINS, _STRINGS = b"\1", b"\2", b"\3"
_STRING = struct.Struct("<QH")  # Count and length.
_MOST_STRINGS = 50
_LONGEST_STRING = 100  # Bytes.

_Strings = list[tuple[bytes, int]]


@dataclass(frozen=True, slots=True)
class Sketch:
    """Answers what the functions of the same names answer for an array, exactly where it can."""

    _data: bytes = field(repr=False)

    @property
    def nbytes(self) -> int:
        return len(self._data)

    @keeps_denormals
    def histogram(self, buckets: int = 30, range: Range | None = None) -> Floats:
        if self._data.startswith(_STRINGS):
            raise TypeError("A histogram needs numbers, not strings.")
        return rows_of(self._numbers(), buckets, range)

    @keeps_denormals
    def is_exact(self, buckets: int = 30, range: Range | None = None) -> bool:
        """Whether `histogram` is sure to give what the tensor itself would."""
        numbers = self._numbers()
        low, high = ends_of(numbers, range)
        return checked_buckets(buckets) < 2 or numbers.is_exact(low, high, buckets)

    @keeps_denormals
    def count_between(self, edges: ArrayLike) -> Floats:
        return counts_of(self._numbers(), edges)

    @keeps_denormals
    def quantiles(self, qs: ArrayLike) -> Floats:
        numbers = self._numbers()
        return quantiles_of(numbers.at_ranks, numbers.total, qs)

    def most_common(self, limit: int) -> _Strings:
        """Up to 50 strings, each cut to 100 bytes. Numbers have none."""
        content = _read(self._data)
        return content[:limit] if isinstance(content, list) else []

    def to_bytes(self) -> bytes:
        return self._data

    @classmethod
    def from_bytes(cls, data: bytes) -> Sketch:
        """Raises ValueError for anything that is not a whole sketch."""
        try:
            content = _read(data := bytes(data))
        except ValueError as error:
            raise ValueError(f"Can't read this sketch: {error}.") from None
        if not isinstance(content, list) and not content.is_sound():
            raise ValueError("Can't read this sketch: its parts contradict each other.")
        return cls(data)

    def _numbers(self) -> Tally | Bins:
        content = _read(self._data)
        return Tally.empty() if isinstance(content, list) else content


@keeps_denormals
def sketch(array: Array, stats: Stats) -> Sketch:
    """Sketch an array of any dtype. `stats` must be its own."""
    if (numbers := numeric(array)) is None:
        cut = [(text[:_LONGEST_STRING], count) for text, count in most_common(array, _MOST_STRINGS)]
        entries = [_STRING.pack(count, len(text)) + text for text, count in cut]
        return Sketch(_STRINGS + bytes([len(entries)]) + b"".join(entries))
    low, high = stats.min, stats.max
    if math.isnan(low):
        return Sketch(_TALLY + Tally.write(numbers, 0.0, 0.0, 0))
    if low == high or (numbers.dtype.kind in "biu" and high - low < MOST_VALUES):
        total = stats.size - stats.nan - stats.posinf - stats.neginf
        return Sketch(_TALLY + Tally.write(numbers, low, high, total))
    return Sketch(_BINS + Bins.write(numbers, low, high))


def _read(data: bytes) -> Tally | Bins | _Strings:
    cursor = Cursor(data)
    kind = bytes(cursor.take(1))
    if kind not in _READERS:
        raise ValueError(f"its kind, {kind[0]}, is unknown to this version of tfnb")
    content = _READERS[kind](cursor)
    if not cursor.done:
        raise ValueError("other bytes follow it")
    return content


def _read_strings(cursor: Cursor) -> _Strings:
    strings = []
    for _ in range(cursor.take(1)[0]):
        count, length = cursor.fields(_STRING)
        strings.append((bytes(cursor.take(length)), count))
    return strings


_READERS: dict[bytes, Callable[[Cursor], Tally | Bins | _Strings]] = {
    _TALLY: Tally.read,
    _BINS: Bins.read,
    _STRINGS: _read_strings,
}
