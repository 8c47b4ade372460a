"""A capture from start to end: its options, its routes, its files and its outcome."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType

from tfnb.record.options import MAX_BINS, Options, parse_count, parse_crop, parse_pattern, parse_size
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording
from tfnb.run import Run
from tfnb.summary import native

_last_run: Run | None = None


@dataclass(frozen=True, slots=True)
class Watched:
    """A model to watch. `find` gives `None` for as long as it does not exist."""

    name: str
    find: Callable[[], object]


def capture(
    *,
    every: int = 1,
    first: int | None = None,
    match: str | re.Pattern[str] | None = None,
    bins: int = 30,
    crop: int | str | tuple[int, int] | None = None,
    keep_going: bool = False,
    no_xla: bool = False,
    watch: object = None,
    memory: int | str = "256MB",
    logdir: str | os.PathLike[str] | None = None,
    tee: bool = False,
    static: bool = False,
) -> AbstractContextManager[Run]:
    """Capture what TensorFlow prints, summarises and checks within a `with` block.

    The keywords are the flags of `%%tfprint`. `watch` is a model, a list of variables, or the name of a
    variable that holds one by the time it trains.

        with tfnb.capture(every=10) as run:
            model.fit(x, y)
        run["loss"][-1].value
    """
    options = Options(
        every=parse_count("every", every),
        first=None if first is None else parse_count("first", first),
        match=None if match is None else parse_pattern(match),
        bins=parse_count("bins", bins, MAX_BINS),
        crop=None if crop is None else parse_crop(crop),
        keep_going=keep_going,
        no_xla=no_xla,
        memory=parse_size(memory),
        tee=tee,
        static=static,
    )
    return record(Recording(options), _watched(watch, sys._getframe(1)), logdir)


@contextmanager
def record(
    recording: Recording, watched: Watched | None, logdir: str | os.PathLike[str] | None
) -> Iterator[Run]:
    """Fill `recording` with what happens inside the block."""
    from tfnb.capture.routes import tap_tensorflow

    recorder = Recorder(recording)
    if not native.available():
        recorder.notice(
            "no-native",
            "tfnb's C++ code is not built, so summaries and PrintIdentity run in Python: the same results, "
            "more slowly. Install a C++ compiler and reinstall tfnb.",
        )
    with ExitStack() as stack:
        if logdir is not None:
            from tfnb.files.writing import stream

            stack.enter_context(stream(recorder, logdir))
        stack.push(lambda kind, error, traceback: recorder.finish(error))
        stack.enter_context(tap_tensorflow(recorder))
        if watched is not None:
            from tfnb.capture.watch import watch

            stack.enter_context(watch(recorder, watched.name, watched.find))
        yield _remember(recording)


def last_run() -> Run:
    """The run of the latest `%%tfprint` cell, `capture` or `show`."""
    if _last_run is None:
        raise LookupError("Nothing has been captured yet. Run a %%tfprint cell or use tfnb.capture() first.")
    return _last_run


def _remember(recording: Recording) -> Run:
    global _last_run
    _last_run = Run(recording)
    return _last_run


def _watched(target: object, caller: FrameType) -> Watched | None:
    if target is None:
        return None
    if isinstance(target, str):
        return Watched(target, lambda: caller.f_locals.get(target, caller.f_globals.get(target)))
    return Watched(getattr(target, "name", None) or "model", lambda: target)
