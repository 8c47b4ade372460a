"""The one way into a `Recording`, safe to call from any thread."""

from __future__ import annotations

import time
from asyncio import CancelledError
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from tfnb.record.failure import Failure
from tfnb.record.leaf import Leaf
from tfnb.record.naming import clean_label, free_name, line_name
from tfnb.record.notice import Code, Notice
from tfnb.record.recording import FirstNaN, Outcome, Print, Recording, log_budget
from tfnb.record.retention import Retention
from tfnb.record.series import Kind, Record, Series
from tfnb.record.source import Source
from tfnb.stats import stats_of

MAX_LABELS = 256  # From one line.
MAX_TAGS = 4096  # One line that summarises every weight of a large model is no mistake.
MAX_CARDS = 100  # Failures, and notices of each code.

_INTERRUPTS = (KeyboardInterrupt, CancelledError)  # Interrupting a cell that awaits cancels it.
_Key = tuple[Source | None, str, str, str, int]  # Line, label, path, place, and which repeat in one print.


class Journal(Protocol):
    """Is told of each print before retention can touch it. It is called in order, under the lock."""

    def printed(self, tick: int, text: str, records: Sequence[Print]) -> None: ...


class Recorder:
    """Names, filters, summarises and keeps what TensorFlow prints."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.options = options = recording.options
        self.journal: Journal | None = None
        self._retention = Retention(max(options.memory - log_budget(options.memory), 1))
        self._series: dict[_Key, Series | None] = {}  # None if `match` rejects it.
        self._names: set[str] = set()
        self._labels: dict[Source, set[str]] = {}
        self._merged: dict[Source, Series | None] = {}
        self._failures: dict[Hashable, int] = {}
        self._notices: dict[Code, set[Notice]] = {}

    def print(self, text: str, leaves: Sequence[Leaf] = (), source: Source | None = None) -> None:
        """Record one print: the text that TensorFlow would have written, if any, and its tensors."""
        recording = self.recording
        with recording.lock:
            tick, now = recording.prints, time.time()
            recording.prints += 1
            recording.version += 1
            if text:
                recording.log.write(tick, text)
            records = []
            for series, leaf in zip(self._series_for(leaves, source), leaves, strict=True):
                if series is not None and (index := self._admit(series)) is not None:
                    records.append((series, _summarise(leaf, index, tick, now)))
            if self.journal is not None:
                self.journal.printed(tick, text, records)
            for series, record in records:
                self.keep(series, record)

    def series(self, name: str, source: Source | None = None, kind: Kind = "print") -> Series:
        """The series of exactly this name, made if it is new. With `keep`, this restores a stored run."""
        with self.recording.lock:
            if name not in self.recording.series:
                self.recording.series[name] = Series(name, source, kind)
                self._names.add(name)
            return self.recording.series[name]

    def keep(self, series: Series, record: Record) -> None:
        """Add a finished record, whose index is above those of the series so far."""
        recording = self.recording
        with recording.lock:
            series.count = max(series.count, record.index + 1)
            recording.version += 1
            if record.stats.nan and (recording.first_nan is None or _earlier(record, recording.first_nan)):
                recording.first_nan = FirstNaN(series, record, series[-1] if series else None)
            if self._retention.keep(series, record):
                self._notice_thinning()

    def merge(self, parts: Sequence[Series], merged: Series) -> None:
        """Move the records of `parts`, in the order of their printing, into the empty series `merged`."""
        recording = self.recording
        with recording.lock:
            for part in parts:
                del recording.series[part.name]
                self._retention.release(part)
            if recording.first_nan and recording.first_nan.series in parts:
                recording.first_nan = None
            records = sorted((record for part in parts for record in part), key=lambda record: record.tick)
            for index, record in enumerate(records):
                self.keep(merged, replace(record, index=index, step=index))
            merged.count = sum(part.count for part in parts)

    def fail(self, failure: Failure) -> None:
        """Record a failure. Repeats along one path through the code are one card, which shows the first."""
        failures = self.recording.failures
        site = (failure.check, failure.source, failure.raised)
        key: Hashable = (site, failure.explanation.callers, clean_label(failure.message, False))
        with self.recording.lock:
            self.recording.version += 1
            if key not in self._failures and len(failures) >= MAX_CARDS:
                key = site  # Messages that never repeat.
            if (position := self._failures.setdefault(key, len(failures))) == len(failures):
                failures.append(failure)
            else:
                first = failures[position]
                failures[position] = replace(first, occurrences=first.occurrences + failure.occurrences)

    def notice(self, code: Code, message: str, source: Source | None = None) -> None:
        """Record a notice, unless the same one is there already."""
        notice = Notice(code, message, source)
        with self.recording.lock:
            given = self._notices.setdefault(code, set())
            if notice not in given and len(given) >= MAX_CARDS:
                notice = Notice(code, f"Only the first {MAX_CARDS} notices of this kind are listed.")
            if notice not in given:
                given.add(notice)
                self.recording.notices.append(notice)
                self.recording.version += 1

    @contextmanager
    def guard(self, doing: str, source: Source | None = None) -> Iterator[None]:
        """Turn a fault in tfnb into a notice. `doing` completes "tfnb failed while …"."""
        try:
            yield
        except Exception as error:
            self.fault(doing, error, source)

    def fault(self, doing: str, error: Exception, source: Source | None = None) -> None:
        """What `guard` does, for hot paths that use a plain `try`."""
        cause = f"{type(error).__name__}: {error}"[:500]
        self.notice("internal-error", f"tfnb failed while {doing} ({cause}). Your code went on.", source)

    def finish(self, error: BaseException | None = None) -> None:
        outcome: Outcome = "interrupted" if isinstance(error, _INTERRUPTS) else "failed"
        recording = self.recording
        with recording.lock:
            recording.outcome = "finished" if error is None else outcome
            recording.error = None if error is None else type(error).__name__
            recording.ended = time.time()
            recording.version += 1

    def _admit(self, series: Series) -> int | None:
        """Count a print, and give its index if `every` and `first` let it be recorded."""
        index = series.count
        series.count += 1
        nth, skipped = divmod(index, self.options.every)
        return None if skipped or (self.options.first is not None and nth >= self.options.first) else index

    def _series_for(self, leaves: Sequence[Leaf], source: Source | None) -> list[Series | None]:
        found: list[Series | None] = []
        repeats: dict[tuple[str, str, str], int] = {}
        for leaf in leaves:
            label = clean_label(leaf.label, leaf.verbatim)
            slot = (label, leaf.path, leaf.place)
            repeats[slot] = repeats.get(slot, -1) + 1
            # A tag names one series wherever it is written, as in TensorBoard.
            key = (source if leaf.kind == "print" else None, *slot, repeats[slot])
            try:
                found.append(self._series[key])
            except KeyError:
                found.append(self._start(key, leaf, source))
        if self._merged and source in self._merged:
            return [self._merged[source]] * len(leaves)
        return found

    def _start(self, key: _Key, leaf: Leaf, source: Source | None) -> Series | None:
        if source in self._merged:
            return None
        label, match = key[1], self.options.match
        stem = "/".join(filter(None, (label, leaf.path))) or line_name(source)
        name = free_name(stem, leaf.place, self._names)
        if match is not None and not match.search(name):
            if len(self._series) < 100_000:  # Beyond that, ask again each time rather than grow.
                self._series[key] = None
                self._names.add(name)
            return None
        if source is not None and leaf.kind != "watch":
            labels = self._labels.setdefault(source, set())
            labels.add(label)
            if len(labels) > (limit := MAX_LABELS if leaf.kind == "print" else MAX_TAGS):
                self._merge_line(source, limit)
                return None
        series = self._series[key] = self.series(name, source, leaf.kind)
        return series

    def _merge_line(self, source: Source, limit: int) -> None:
        """Replace the series of a line that invents a label at every print by a single one."""
        parts = [series for series in self.recording.series.values() if series.source == source]
        self._series = {key: series for key, series in self._series.items() if series not in parts}
        name = free_name(line_name(source), "", self._names)
        merged = self._merged[source] = self.series(name, source, parts[0].kind)
        self.merge(parts, merged)
        message = (
            f"This line made more than {limit} names, so its prints are merged into the series {name!r}. "
            "Keep the label fixed, and print what varies as an argument of its own."
        )
        self.notice("thinned", message, source)

    def _notice_thinning(self) -> None:
        budget = f"To stay within {self.options.memory / 1e6:g} MB"
        more = "Raise --memory, or record less with --every or --match."
        if self._retention.dropped_values:
            self.notice(
                "thinned", f"{budget}, some prints kept statistics and histogram but not values. {more}"
            )
        if self._retention.dropped_records:
            self.notice("thinned", f"{budget}, prints were thinned evenly, keeping extremes and NaN. {more}")


def _earlier(record: Record, first: FirstNaN) -> bool:
    return record.tick < first.record.tick


def _summarise(leaf: Leaf, index: int, tick: int, now: float) -> Record:
    value = np.asarray(leaf.value() if callable(leaf.value) else leaf.value)
    step = index if leaf.step is None else leaf.step
    shape = value.shape if leaf.shape is None else leaf.shape
    return Record(index, step, shape, dtype_name(value.dtype), stats_of(value), value, leaf.hash, tick, now)


@cache  # NumPy works `dtype.name` out in Python each time.
def dtype_name(dtype: np.dtype[Any]) -> str:
    """The name that TensorFlow has for a NumPy type."""
    return "string" if dtype.kind in "OSU" else dtype.name
