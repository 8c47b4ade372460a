"""Finds the user's lines in a live stack, or in the stack trace of a graph's node.

A file is the user's unless it belongs to Python, to an installed package or to tfnb.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from types import FrameType

import tensorflow as tf

from tfnb.capture.private.stacks import Position, before_conversion
from tfnb.record.source import Source
from tfnb.source.cells import locate

_TFNB = os.path.join(PurePath(__file__).parents[1], "")
_TENSORFLOW = os.path.join(PurePath(tf.__file__).parent, "")
_NOT_THE_USERS = (
    *(os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib", "scripts")),
    _TFNB,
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


def direct_caller(trace: Iterable[Position]) -> Position | None:
    """Where the user's code called TensorFlow or tfnb; None if it was a library that did."""
    for position in trace:
        if position[0] != _EXEC and not position[0].startswith((_TFNB, _TENSORFLOW)):
            return position if is_users(position[0]) else None
    return None


def outside_tensorflow(frame: FrameType) -> FrameType:
    """The innermost frame at or above `frame` that is neither TensorFlow's nor tfnb's."""
    while frame.f_back is not None and frame.f_code.co_filename.startswith((_TFNB, _TENSORFLOW)):
        frame = frame.f_back
    return frame


def end_of_call(frame: FrameType) -> tuple[int | None, int | None] | None:
    """The line and column at which the call that `frame` is making ends, where Python keeps columns."""
    if sys.version_info < (3, 11):
        return None
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return line, column


def _walk(frame: FrameType | None) -> Iterator[Position]:
    while frame is not None:
        yield position_of(frame)
        frame = frame.f_back
