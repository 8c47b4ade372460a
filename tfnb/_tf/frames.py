"""Reads Python's frames and the heap, for what TensorFlow does not expose. It imports no TensorFlow."""

from __future__ import annotations

import gc
import inspect
import os
import re
import sysconfig
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain, compress
from operator import methodcaller
from types import FrameType, TracebackType
from typing import Any

from tfnb._tf.aliases import KerasLayer, TfVariable
from tfnb.walk import nearest_first

_CALLS_A_LAYER = ("keras/src/layers/layer.py", "keras/src/engine/base_layer.py")
_PYTHON = sysconfig.get_path("stdlib")
_RUNS_OPS = re.compile(
    r"tensorflow/python/(eager/execute|client/session|ops/gen_\w+)\.py$"
    r"|tfnb/(_tf/sessions|runtimes/eager)\.py$"
)


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    """`frame` and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def frames_of(error: BaseException) -> list[FrameType]:
    """The stack as it stood when `error` was raised, innermost first.

    TensorFlow and Keras cut their own frames out of a traceback, but each frame still knows its caller.
    """
    entries, entry = {}, error.__traceback__
    while entry is not None:
        entries[innermost := entry.tb_frame], entry = entry, entry.tb_next
    frames: list[Any] = []
    for frame in reversed(list(outward(innermost if entries else None))):
        frames.append(_StoppedFrame(frame, entries.get(frame), frames[-1] if frames else None))
    return frames[::-1]


class _StoppedFrame:
    """A frame at the line that its traceback has. The real one may have gone on, into an `except` block."""

    def __init__(self, frame: FrameType, entry: TracebackType | None, caller: _StoppedFrame | None) -> None:
        self._frame, self.f_back, self.f_code, self.f_globals = frame, caller, frame.f_code, frame.f_globals
        self.f_lineno = frame.f_lineno if entry is None else entry.tb_lineno
        self.f_lasti = frame.f_lasti if entry is None else entry.tb_lasti

    @property
    def f_locals(self) -> dict[str, Any]:
        return dict(self._frame.f_locals)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def names_in(frame: FrameType) -> Mapping[str, object]:
    """The variables that the code in `frame` can see now."""
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def locals_of(frame: FrameType | None) -> dict[str, Any]:
    """A copy of a frame's local variables. Before Python 3.13 the frame keeps a copy too.

    That one is cleared, or it would keep alive an iterator that the function drops.
    """
    found = dict(copy := {} if frame is None else frame.f_locals)
    if type(copy) is dict and frame is not None and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        copy.clear()
    return found


def calls_a_layer(file: str) -> bool:
    """Whether `file` is where Keras 3 or `tf_keras` has `Layer.__call__`."""
    return file.replace("\\", "/").endswith(_CALLS_A_LAYER)


@lru_cache(maxsize=256)
def runs_ops(file: str) -> bool:
    """Whether `file` is one in which Python waits for TensorFlow to run an op."""
    return _RUNS_OPS.search(file.replace("\\", "/")) is not None


def logged_weight(frame: FrameType) -> TfVariable:
    """The weight that Keras's TensorBoard callback is logging at or above `frame`, if any."""
    logging = (caller for caller in outward(frame) if caller.f_code.co_name == "_log_weights")
    return next((caller.f_locals.get("weight") for caller in logging), None)


def running_layer(frame: FrameType | None, module_class: type) -> KerasLayer:
    """The innermost Keras layer that is being called at or above `frame`, or `tf.Module` whose method is."""
    while frame is not None:  # This runs at every eager print.
        code = frame.f_code
        if code.co_name == "__call__" and calls_a_layer(code.co_filename):
            return frame.f_locals["self"]
        if code.co_argcount and code.co_varnames[0] == "self" and not _is_installed(code.co_filename):
            owner = frame.f_locals.get("self")
            if isinstance(owner, module_class) and not is_layer(owner):
                return owner
        frame = frame.f_back
    return None


def is_layer(thing: object) -> bool:
    """Whether an object or a class is a layer of Keras 3 or `tf_keras`."""
    return hasattr(thing, "_flatten_layers")


@lru_cache(maxsize=1024)
def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file or file.startswith(_PYTHON)


def layers_around(frames: Sequence[FrameType]) -> list[KerasLayer]:
    """The layers that are being called in these frames, outermost first. `frames` are innermost first."""
    calls = (frame for frame in reversed(frames) if frame.f_code.co_name in ("call", "__call__"))
    owners = (frame.f_locals.get("self") for frame in calls)
    return list({id(owner): owner for owner in owners if is_layer(owner)}.values())


def drop_own_frames(error: BaseException) -> None:
    """Call this where a hook catches an error of TensorFlow's, and then `raise` it on."""
    trace = error.__traceback__
    while trace is not None and module_of(trace.tb_frame).startswith("tfnb."):
        trace = trace.tb_next
    error.__traceback__ = trace


def instances(*classes: type) -> list[Any]:
    """Every live object of these classes. It takes a tenth of a second.

    The list of all objects has any tuple that another thread is still filling, and that thread would raise a
    SystemError for the reference. So the list is made, searched and emptied with no bytecode between, at
    which threads could switch. `gc.get_referrers` needs no such list, but can crash on TensorFlow's heap.
    """
    kinds, everything, found = set(nearest_first(classes, type.__subclasses__)), list[Any](), list[Any]()
    stages = (
        partial(everything.extend, chain.from_iterable(map(gc.get_objects, [None]))),
        partial(found.extend, compress(everything, map(kinds.__contains__, map(type, everything)))),
        everything.clear,
    )
    list(map(methodcaller("__call__"), stages))
    return found


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the cycle collector for a block that makes many objects, most of which go with it.

    They would count as long-lived, and so bring on full collections, at a third of a second each.
    """
    if not gc.isenabled():
        yield
        return
    _PAUSES.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _PAUSES.pop()


def _resume_in_child() -> None:
    """Another thread may fork during a pause, as to start the workers of a data loader."""
    if _PAUSES:
        gc.enable()


_PAUSES: list[None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
