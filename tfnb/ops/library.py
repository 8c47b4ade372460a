"""Loads the native PrintIdentity op into TensorFlow, if it was compiled and its name is free."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfnb.stats.native import library_path

OP_NAME = "PrintIdentity"


def load_op() -> Callable[..., Any] | None:
    """The op's Python wrapper, or None if it can't be had. Safe to call again, also after a reload.

    A user's own op of this name is left alone, gradient included: TensorFlow would accept a second
    registration and then fail at each call of either.
    """
    path = library_path("op")
    if path is None or (is_registered() and not _is_loaded(path)):
        return None
    try:
        wrapper: Callable[..., Any] = tf.load_op_library(str(path)).print_identity
    except (tf.errors.OpError, AttributeError):  # Built for another system, or the C API was not found.
        return None
    with suppress(KeyError):  # Registered before a reload.
        tf.RegisterGradient(OP_NAME)(lambda op, gradient: gradient)
    return wrapper


def is_registered() -> bool:
    """Whether TensorFlow knows an op of this name, whoever's it is."""
    try:
        tf.Graph().op_def_for_type(OP_NAME)
    except (RuntimeError, tf.errors.NotFoundError):
        return False
    return True


def _is_loaded(path: Path) -> bool:
    if sys.platform == "win32":  # The op finds TensorFlow with `dlopen`, so it never loads there.
        return False
    try:
        ctypes.CDLL(str(path), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
