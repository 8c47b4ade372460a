"""Where `tf.print` and its kin can be reached while they run eagerly, and how to print past those hooks."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import CellType, FrameType, FunctionType, ModuleType
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.ops import gen_logging_ops, gen_string_ops, logging_ops
from tensorflow.python.util import traceback_utils

# `tf.print` and `v1.Print` look their ops up here at each call, under whatever name the user knows them.
PRINT_OPS = gen_logging_ops
TRACEBACKS = traceback_utils  # Its `_EXCLUDED_PATHS` are the folders that it leaves out of tracebacks.
EagerTensor = ops.EagerTensor


class _Thread(threading.local):
    printing_plainly = False


THREAD = _Thread()


def print_plainly(text: bytes, stream: str, end: str) -> None:
    """Run the real op, which knows where text goes in this process."""
    THREAD.printing_plainly = True
    try:
        with context.eager_mode():
            tf.raw_ops.PrintV2(input=tf.constant(text), output_stream=stream, end=end)
    finally:
        THREAD.printing_plainly = False


def print_arguments(frame: FrameType) -> tuple[tuple[Any, ...], str] | None:
    """If `frame` is that of `tf.print`: its arguments, and the text that they make apart from tensors."""
    if frame.f_globals is not vars(logging_ops):
        return None
    variables = frame.f_locals
    return variables["inputs"], variables.get("template", "")


def print_body() -> CellType | None:
    """The cell through which every alias of `tf.print` calls its body, if it is where it used to be."""
    function = logging_ops.print_v2
    while isinstance(function, FunctionType):
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if "dispatch_target" in cells or "fn" not in cells:
            return cells.get("dispatch_target")
        function = cells["fn"].cell_contents  # The wrapper that filters tracebacks.
    return None


def format_tensor(tensor: Any, summarize: int) -> bytes:
    """A tensor as `tf.print` shows it."""
    text: bytes = gen_string_ops.string_format([tensor], "{}", "{}", summarize)._numpy()
    return text


def format_elements(row: NDArray[Any]) -> list[str]:
    """Each element as `v1.Print` shows it."""
    with context.eager_mode():
        if row.dtype != object:
            return format_tensor(tf.constant(row), -1)[1:-1].decode().split(" ")
        quoted = (format_tensor(tf.constant([element]), -1) for element in row)
        return [text[2:-2].decode(errors="replace") for text in quoted]


def current_replica() -> str:
    """`replica0` and so on, in the Python code of one among several replicas."""
    if not ops.get_default_graph()._distribution_strategy_stack:  # `has_strategy` takes much longer.
        return ""
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return ""
    return f"replica{tf.get_static_value(replica._replica_id_in_sync_group)}"


def op_libraries() -> Iterator[ModuleType]:
    """The modules that `tf.load_op_library` has made. It names each by a SHA-1 digest."""
    modules = (sys.modules.get(name) for name in list(sys.modules) if len(name) == 40)
    return (module for module in modules if module and "_IS_TENSORFLOW_PLUGIN" in vars(module))
