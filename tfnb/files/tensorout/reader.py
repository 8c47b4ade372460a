"""A .tensorout file as a recording, read line by line under the memory budget."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

from tfnb.files import storage
from tfnb.files.progress import progress
from tfnb.files.tensorout.lines import (
    OPENING,
    Line,
    Lines,
    is_cut_opening,
    is_run_together,
    only_numbers,
    printable,
)
from tfnb.files.tensorout.numbers import Array, Spool, Type, parse, widened
from tfnb.files.tensorout.wholeness import (
    History,
    Style,
    Verdict,
    is_hash,
    judge_hash,
    judge_values,
    lone_integer,
)
from tfnb.record.naming import clean_label, line_name
from tfnb.record.notice import Notice
from tfnb.record.options import DEFAULT_MEMORY, Options
from tfnb.record.recorder import dtype_name
from tfnb.record.recording import Recording
from tfnb.record.restorer import Restorer
from tfnb.record.series import Record
from tfnb.record.source import Source
from tfnb.stats import Stats, stats_of

SUFFIX = ".tensorout"
MAX_NAMES = 10_000
OVERFLOW = "other messages"
_SPOOLED_BYTES = 1 << 22
_LOGGED = 2000  # Characters of a line.
_NO_VALUES = Stats(0, math.nan, math.nan, math.nan, math.nan, 0, 0, 0, 0, None)


def read_tensorout(path: str, memory: int = DEFAULT_MEMORY) -> Recording:
    """Raises ValueError if the file is of another kind."""
    options = Options(memory=memory * 3 // 4)  # The rest is for the line being read.
    with closing(Lines(path)) as lines:
        style = Style.survey(lines)
    reader = _Reader(path, options, style)
    size = storage.size_of(path)
    with closing(Lines(path)) as lines, progress(os.path.basename(path), size, lines.position) as update:
        for line in lines:
            reader.read(line, update)
            update()
    recording = reader.recorder.recording
    if (
        not recording.prints
        and not reader.has_openings
        and (reader.has_other_text or not path.endswith(SUFFIX))
    ):
        raise ValueError(
            f"{path} is neither a .tensorout file nor an event file: "
            "no line in it has the form 'Tensor(message): numbers'."
        )
    if not recording.prints and not recording.notices:
        reader.recorder.notice("unreadable-line", f"{path} is empty: nothing has been printed to it.")
    _reword_thinning(reader.recorder, memory)
    reader.recorder.settle("finished", recording.started, recording.started)
    return recording


def _reword_thinning(recorder: Restorer, memory: int) -> None:
    """The recorder's notices about the budget advise flags, which a load does not have."""
    recording = recorder.recording
    if advice := [notice for notice in recording.notices if notice.code == "thinned" and not notice.source]:
        thinned = any(len(series) < series.count for series in recording.all_series())
        loss = "were thinned evenly, keeping extremes and NaN" if thinned else "kept no values"
        message = f"To stay within {memory / 1e6:g} MB, some prints {loss}. Split the file to see them all."
        recorder.replace_notices(advice, [Notice("thinned", message)])


@dataclass(slots=True)
class _Track:
    """A series, and what its lines so far say about the next."""

    name: str
    history: History
    dtype: Type | None = None
    seen: int = 0  # Lines, skipped ones too, so that the later prints keep their indices.
    doubts: set[str] = field(default_factory=set)


class _Reader:
    def __init__(self, path: str, options: Options, style: Style) -> None:
        self.recorder = Restorer(Recording(options, started=storage.modified(path)))  # Lines hold no times.
        self.has_openings = self.has_other_text = False
        self._path = path
        self._style = style
        self._fixed = _fixed_labels(style.messages)
        self._tracks: dict[str, _Track] = {}
        self._last_print = -1  # Its line number.

    def read(self, line: Line, update: Callable[[], None]) -> None:
        parts = line.split()
        ours = line.start.startswith(OPENING)
        self.has_openings |= ours and (parts is not None or is_cut_opening(line.start))
        if parts is None or not (ours or (parts[1] and only_numbers(parts[1][:200]))):
            self._read_other(line)
            return
        message, numbers = parts
        if is_run_together(message):
            self._skip(line, "it broke off, and another line follows on it")
            return
        track = self._track(message, line)
        try:
            verdict = self._read_numbers(line, numbers, track, update)
        except ValueError:
            verdict = Verdict(False, "something other than numbers follows its message")
        track.seen += 1
        self._last_print = line.number
        if not verdict.read:
            self._skip(line, verdict.doubt)
        elif verdict.doubt and verdict.doubt not in track.doubts:
            track.doubts.add(verdict.doubt)
            self._notice(line, f"was read as a print of {track.name!r}, but {verdict.doubt}")

    def _read_other(self, line: Line) -> None:
        if is_cut_opening(line.start):
            self._skip(line, "it stops before its message ends")
        elif line.number == self._last_print + 1 and line.spaced and _has_only_numbers(line):
            self._skip(line, "it holds numbers but no message, and may be the rest of the line before")
        elif line.start.strip():
            self.has_other_text = True
            self.recorder.log(_logged(line))

    def _read_numbers(self, line: Line, numbers: str, track: _Track, update: Callable[[], None]) -> Verdict:
        if line.long:
            return self._read_long(line, numbers, track, update)
        number = lone_integer(numbers)
        if number is not None and is_hash(number, line, self._style, track.history):
            if (verdict := judge_hash(number, line, self._style)).read:
                track.history.hashed = True
                self._keep(line, track, Record(0, 0, (), "hash", _NO_VALUES, None, number))
            return verdict
        values = parse(numbers)
        verdict = judge_values(values.size, number is not None, line, self._style, track.history)
        if verdict.read:
            self._keep_values(line, track, values)
        return verdict

    def _read_long(self, line: Line, numbers: str, track: _Track, update: Callable[[], None]) -> Verdict:
        def pieces() -> Iterator[str]:
            for piece in chain([numbers], line.rest()):
                update()
                yield piece

        with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as file:
            spool = Spool(pieces(), file)
            verdict = judge_values(spool.size, False, line, self._style, track.history)
            if verdict.read and spool.size * spool.dtype.itemsize <= self.recorder.options.memory // 4:
                self._keep_values(line, track, spool.values())
            elif verdict.read:
                stats, sketch = spool.summarise()
                track.history.add(spool.size)
                self._keep(
                    line, track, Record(0, 0, (spool.size,), spool.dtype.name, stats, None, sketch=sketch)
                )
                message = (
                    f"A print of {track.name!r} is too large to hold, and kept statistics and histogram only."
                )
                self.recorder.notice("thinned", message, self._source(line))
        return verdict

    def _keep_values(self, line: Line, track: _Track, values: Array) -> None:
        values = widened(values, track.dtype)
        if values.size == 1:
            values = values.reshape(())
        track.history.add(values.size)
        track.dtype = values.dtype
        self._keep(
            line, track, Record(0, 0, values.shape, dtype_name(values.dtype), stats_of(values), values)
        )

    def _keep(self, line: Line, track: _Track, record: Record) -> None:
        record.index = record.step = track.seen
        record.tick, record.time = self.recorder.printed(_logged(line)), self.recorder.recording.started
        self.recorder.keep(self.recorder.series(track.name, kind="tensorout"), record)

    def _track(self, message: str, line: Line) -> _Track:
        name = clean_label(message, clean_label(message, False) in self._fixed) or line_name(None)
        if name not in self._tracks and len(self._tracks) >= MAX_NAMES:
            name = OVERFLOW
            if name not in self._tracks:
                said = f"The file has over {MAX_NAMES:,} messages. The rest share the series {name!r}."
                self.recorder.notice("thinned", said, self._source(line))
        if name not in self._tracks:
            self._tracks[name] = _Track(name, History(self._style.sizes.get(message)))
        return self._tracks[name]

    def _skip(self, line: Line, reason: str) -> None:
        self._notice(line, f"was skipped: {reason}")

    def _notice(self, line: Line, what: str) -> None:
        message = f"In {os.path.basename(self._path)}, line {line.number} {what}."
        self.recorder.notice("unreadable-line", message, self._source(line))

    def _source(self, line: Line) -> Source:
        return Source(self._path, line.number, printable(line.start[:100]))


def _logged(line: Line) -> str:
    return printable(line.start if len(line.start) <= _LOGGED else line.start[:_LOGGED] + "…") + "\n"


def _fixed_labels(messages: list[str]) -> set[str]:
    """The labels, counters removed, whose numbers are no counters: they never change, or they come back."""
    turns: dict[str, list[str]] = {}
    for message in messages:
        seen = turns.setdefault(clean_label(message, False), [])
        if seen[-1:] != [message]:
            seen.append(message)
    return {label for label, seen in turns.items() if len(seen) == 1 or len(set(seen)) < len(seen)}


def _has_only_numbers(line: Line) -> bool:
    return only_numbers(line.start) and any(map(str.isdigit, line.start))
