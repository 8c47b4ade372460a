"""Keeps a run within its memory budget.

Over budget, the series that holds most gives way. First its values are swapped for sketches, evenly over
time; when no series has a value to spare, records are thinned. Landmarks are a series' first and last
records, and those at and before its first NaN. Their values are the ones a user opens, so they stay for as
long as they take no more than half of the budget.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from tfnb.record.series import NumberRecord, Record, Series
from tfnb.record.thinning import landmarks, thin
from tfnb.stats import sketch_of
from tfnb.stats.arrays import Array

RECORD_BYTES = 720  # A Record, its Stats, their numbers and an array's header.
NUMBER_BYTES = 250  # A NumberRecord and its numbers.
SMALL_BYTES = 4096  # A sketch of a value up to this size would save nothing.
_HEADROOM = 0.9  # Shed more than is needed, so that shedding is rare.


def value_bytes(value: Array | None) -> int:
    if value is None:
        return 0
    return value.nbytes + (sum(map(sys.getsizeof, value.flat)) if value.dtype.hasobject else 0)


def _weight(record: Record | NumberRecord) -> int:
    if isinstance(record, NumberRecord):
        return NUMBER_BYTES
    return RECORD_BYTES + value_bytes(record.value) + (record.sketch.nbytes if record.sketch else 0)


class SeriesStore:
    """What one series holds, and how thin it has become. The only writer of its records."""

    def __init__(self, series: Series) -> None:
        self.series = series
        self.bytes = 0
        self.large: dict[Record, int] = {}  # The sizes of the values that are worth swapping.
        self.value_stride = 1
        self.record_stride = 1
        self._arrivals = 0
        self._settled = 0  # How many records were left by the last thinning.

    def append(self, record: Record) -> None:
        series = self.series
        previous = series[-1] if self.value_stride > 1 else None
        series._records.append(record)
        if series.first_nonfinite is None and record.stats.first_nonfinite is not None:
            series.first_nonfinite = record
        if series.first_nan is None and record.stats.nan:
            series.first_nan = record
        size = value_bytes(record.value)
        self.bytes += RECORD_BYTES + size + (record.sketch.nbytes if record.sketch else 0)
        if size > SMALL_BYTES:
            self.large[record] = size
        off_stride = (self._arrivals - 1) % self.value_stride
        if off_stride and previous in self.large and previous not in landmarks(series):
            self.drop_value(previous)
        self._arrivals += 1

    def extend(self, records: Sequence[Record]) -> None:
        self.series._records += records
        self.bytes += NUMBER_BYTES * len(records)
        self._arrivals += len(records)

    def spare_values(self) -> list[Record]:
        marks = landmarks(self.series) if self.large else set()
        return [record for record in self.large if record not in marks]

    def halve_values(self) -> None:
        self.value_stride *= 2
        for record in self.spare_values()[::2]:
            self.drop_value(record)

    def drop_value(self, record: Record) -> None:
        if record.sketch is None and record.value is not None:
            record.sketch = sketch_of(record.value, record.stats)
            self.bytes += record.sketch.nbytes
        record.value = None
        self.bytes -= self.large.pop(record)

    def can_thin(self) -> bool:
        records = self.series
        return len(records) > 2 and (len(records) > self._settled or self.record_stride <= records[-1].index)

    def thin(self) -> None:
        """Bring new records down to the density of the old; if that frees too little, halve it."""
        series, marks = self.series, landmarks(self.series)
        records = thin(series, self.record_stride, marks) if self.record_stride > 1 else series[:]
        while len(records) > 0.75 * len(series) and self.record_stride <= series[-1].index:
            self.record_stride *= 2
            records = thin(records, self.record_stride, marks)
        series._records = records
        self._settled = len(records)
        self.large = {record: self.large[record] for record in records if record in self.large}
        self.bytes = sum(map(_weight, records))


class Retention:
    """Holds the records of all series. The caller must hold the recording's `Serial`."""

    def __init__(self, budget: int) -> None:
        self.without_values: set[Series] = set()  # The series that have lost some values.
        self.thinned: set[Series] = set()
        self._budget = budget
        self._ceiling = budget
        self._bytes = 0
        self._stores: dict[Series, SeriesStore] = {}

    def keep(self, series: Series, record: Record) -> bool:
        """Add a record, and return whether room had to be made."""
        store = self._store_of(series)
        before = store.bytes
        store.append(record)
        return self._grow(store.bytes - before)

    def keep_numbers(self, series: Series, records: Sequence[Record]) -> bool:
        """As `keep`, for many finite scalars, which need no check for NaN or for their size."""
        self._store_of(series).extend(records)
        return self._grow(NUMBER_BYTES * len(records))

    def release(self, series: Series) -> None:
        if store := self._stores.pop(series, None):
            self._bytes -= store.bytes

    def _store_of(self, series: Series) -> SeriesStore:
        return self._stores.get(series) or self._stores.setdefault(series, SeriesStore(series))

    def _grow(self, size: int) -> bool:
        self._bytes += size
        if is_full := self._bytes > self._ceiling:
            self._shed()
        return is_full

    def _shed(self) -> None:
        stores = self._stores.values()
        while self._over() and self._shed_spare_values(stores):
            pass
        self._shed_landmark_values(stores, self._budget // 2)
        while self._over() and self._shed_records(stores):
            pass
        self._shed_landmark_values(stores, 0)
        # Very many series can exceed the budget with landmarks alone. Don't try again at every print.
        self._ceiling = max(self._budget, int(self._bytes / _HEADROOM))

    def _over(self) -> bool:
        return self._bytes > self._budget * _HEADROOM

    def _shed_spare_values(self, stores: Iterable[SeriesStore]) -> bool:
        spare = {store: sum(store.large[record] for record in store.spare_values()) for store in stores}
        for store in (greediest := _largest(spare)):
            self._bytes -= store.bytes
            store.halve_values()
            self._bytes += store.bytes
            self.without_values.add(store.series)
        return bool(greediest)

    def _shed_records(self, stores: Iterable[SeriesStore]) -> bool:
        sizes = {store: store.bytes - sum(store.large.values()) for store in stores if store.can_thin()}
        for store in (greediest := _largest(sizes)):
            before = store.bytes
            store.thin()
            self._bytes += store.bytes - before
            self.thinned.update([store.series] * (store.bytes < before))
        return bool(greediest)

    def _shed_landmark_values(self, stores: Iterable[SeriesStore], allowance: int) -> None:
        """Drop values down to `allowance` bytes: largest first, but each series' newest last."""
        if not self._over():
            return
        values = [(store, record, size) for store in stores for record, size in store.large.items()]
        held = sum(size for _, _, size in values)
        values.sort(key=lambda entry: (-entry[2], entry[1] is entry[0].series[-1]))
        for store, record, size in values:
            if held <= allowance or not self._over():
                break
            self._bytes -= store.bytes
            store.drop_value(record)
            self._bytes += store.bytes
            held -= size
            self.without_values.add(store.series)


def _largest(sizes: dict[SeriesStore, int]) -> list[SeriesStore]:
    """The stores that hold more than half of what the fullest holds."""
    most = max(sizes.values(), default=0)
    return [store for store, size in sizes.items() if 2 * size > most]
