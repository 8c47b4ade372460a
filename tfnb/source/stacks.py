"""Finds the user's lines in a live stack, or in the stack trace of a graph's node.

A file is the user's unless it belongs to Python, to an installed package or to tfnb.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import dropwhile
from pathlib import PurePath
from types import FrameType

import tensorflow as tf

from tfnb._tf.frames import locals_of, outward
from tfnb._tf.functions import CONVERTED, Position, position_of
from tfnb.record.counters import Counters
from tfnb.record.source import Source
from tfnb.source.calls import loop_counters
from tfnb.source.cells import locate

TENSORFLOW = os.path.join(PurePath(tf.__file__).parent, "")
_TFNB = os.path.join(PurePath(__file__).parents[1], "")
_NOT_THE_USERS = (
    *(os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib", "scripts")),
    _TFNB,
    "<frozen ",
)
_EXEC = "<string>"  # Mostly code that libraries generate, but also all of `python -c`.


@lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    """Whether the user wrote `file`."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)
    return not (installed or file == _EXEC or file.startswith(_NOT_THE_USERS) or CONVERTED in file)


@lru_cache(maxsize=4096)
def _is_library(file: str) -> bool:
    """Whether no line of `file` can stand for one of the user's. To look up a frame's line takes a while."""
    return not (is_users(file) or file == _EXEC or CONVERTED in file)


def live_trace(frame: FrameType | None = None) -> Iterator[Position]:
    """The positions of `frame`, by default the caller's, and of its callers, innermost first."""
    return map(position_of, outward(frame or sys._getframe(1)))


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
    frames = dropwhile(lambda one: _is_library(one.f_code.co_filename), outward(frame or sys._getframe(1)))
    return next(user_lines(map(position_of, frames)), None)


def visible_variables() -> dict[str, object]:
    """The variables of the user's innermost few frames, and of their modules. The innermost come first."""
    frames = [frame for frame in outward(sys._getframe()) if is_users(frame.f_code.co_filename)][:4]
    visible: dict[str, object] = {}
    for scope in (scope for frame in frames for scope in (locals_of(frame), frame.f_globals)):
        visible |= {name: thing for name, thing in list(scope.items()) if name not in visible}
    return visible


def counters_around(frames: Iterable[FrameType]) -> Counters:
    """The counters of the user's loops in these frames, which are innermost first."""
    users = [frame for frame in frames if is_users(frame.f_code.co_filename)]
    return tuple(counter for frame in reversed(users) for counter in loop_counters(frame))


def direct_caller(trace: Iterable[Position]) -> Position | None:
    """Where the user's code called TensorFlow or tfnb; None if it was a library that did."""
    for position in trace:
        if position[0] != _EXEC and not position[0].startswith((_TFNB, TENSORFLOW)):
            return position if is_users(position[0]) else None
    return None


def outside_tensorflow(frame: FrameType) -> FrameType:
    """The innermost frame at or above `frame` that is neither TensorFlow's nor tfnb's."""
    while frame.f_back is not None and frame.f_code.co_filename.startswith((_TFNB, TENSORFLOW)):
        frame = frame.f_back
    return frame
