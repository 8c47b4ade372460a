"""Finds the user's lines in a live stack, or in the stack trace of a graph's node.

A file is the user's unless it belongs to Python, to an installed package or to tfnb.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import PurePath
from types import FrameType

from tfnb.capture.private.stacks import Position, before_conversion
from tfnb.record.cells import locate
from tfnb.record.source import Source

_NOT_THE_USERS = (
    *(os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib", "scripts")),
    os.path.join(PurePath(__file__).parents[1], ""),
    "<frozen ",
)
_CONVERTED = "__autograph_generated_file"
_EXEC = "<string>"  # Mostly code that libraries generate, but also all of `python -c`.


@lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    """Whether the user wrote `file`."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)
    return not (installed or file == _EXEC or file.startswith(_NOT_THE_USERS) or _CONVERTED in file)


def position_of(frame: FrameType) -> Position:
    """Where a frame stands; for code that AutoGraph converted, in the code as it was written."""
    position = frame.f_code.co_filename, frame.f_lineno
    return before_conversion(position) if _CONVERTED in position[0] else position


def live_trace(frame: FrameType | None = None) -> Iterator[Position]:
    """Where `frame`, by default the caller's, and its callers stand, innermost first."""
    return _walk(frame or sys._getframe(1))


def user_lines(trace: Iterable[Position]) -> Iterator[Source]:
    """The user's lines in a stack trace, in its order."""
    executed, last = None, None
    for position in trace:
        if is_users(position[0]):
            if position != last:  # A converted `if` or loop has a frame for itself and one for its body.
                yield locate(*position)
            last = position
        elif executed is None and position[0] == _EXEC:
            executed = position
    if last is None and executed is not None:
        yield locate(*executed)


def nearest(frame: FrameType | None = None) -> Source | None:
    """The innermost line of the user's at or above `frame`, by default the caller's."""
    return next(user_lines(_walk(frame or sys._getframe(1))), None)


def _walk(frame: FrameType | None) -> Iterator[Position]:
    while frame is not None:
        yield position_of(frame)
        frame = frame.f_back
