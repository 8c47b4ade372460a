"""Eager calls of a PrintIdentity op that the user compiled and loaded.

Its generated wrapper runs the op through its module's global `pywrap_tfe`. Standing in for that reaches every
alias of the wrapper, in every thread, at no cost to any other library's ops.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import tensorflow as tf

from tfnb.capture.hooks import wrapped
from tfnb.capture.prints.values import reader
from tfnb.capture.private.prints import op_libraries
from tfnb.ops.library import OP_NAME
from tfnb.ops.printing import Listener, Printed
from tfnb.stats.text import DTYPES


@contextmanager
def tap_foreign_op(listener: Listener) -> Iterator[None]:
    """Tell `listener` of each eager call, whether the op's library is loaded already or only later."""
    tapped: set[ModuleType] = set()

    def tap(library: ModuleType) -> ModuleType:
        if hasattr(library, OP_NAME) and library not in tapped:
            tapped.add(library)
            hooks.enter_context(wrapped(library, "pywrap_tfe", lambda runtime: _stand_in(runtime, listener)))
        return library

    def load_and_tap(load: Callable[[str], ModuleType]) -> Callable[[str], ModuleType]:
        return lambda library_filename: tap(load(library_filename))

    with ExitStack() as hooks:
        for library in op_libraries():
            tap(library)
        hooks.enter_context(wrapped(tf, "load_op_library", load_and_tap))
        yield


def _stand_in(runtime: Any, listener: Listener) -> SimpleNamespace:
    def execute(context: Any, op: str, name: Any, *arguments: Any) -> Any:
        if op == OP_NAME:
            data, attrs = (
                tf.convert_to_tensor(arguments[0]),
                dict(zip(arguments[1::2], arguments[2::2], strict=False)),
            )
            msg, filename = (os.fsdecode(attrs.get(attr) or "") for attr in ("msg", "filename"))
            if data.dtype.name in DTYPES:
                taken = listener(Printed(reader(data)(), msg, filename, bool(attrs.get("hash"))))
                if taken and not filename:
                    return tf.identity(data)
        return runtime.TFE_Py_FastPathExecute(context, op, name, *arguments)

    return SimpleNamespace(TFE_Py_FastPathExecute=execute)
