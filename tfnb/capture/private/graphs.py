"""What editing a graph function needs: its definition, op signatures, and callbacks into Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import script_ops

FunctionDef = function_pb2.FunctionDef
MUST_COMPILE = "_XlaMustCompile"
OF_DATASET = "_tf_data_function"

_CALLBACKS = script_ops._py_funcs


@cache
def op_signature(op: str) -> Any:
    """The `OpDef` of an op. Raises LookupError for a function, whose name a node may give as its op."""
    if (signature := op_def_registry.get(op)) is None:
        raise LookupError(op)  # Not None, which `cache` would keep for every function ever called.
    return signature


def callback_token(callback: Callable[..., object]) -> str:
    """The token by which a `PyFunc` node calls `callback`. TensorFlow holds the callback weakly."""
    return str(_CALLBACKS.insert(callback))


def registered_function(name: str) -> Any:
    """A copy of the `FunctionDef` that the eager runtime has under `name`."""
    return context.context().get_function_def(name)


def debug_info(name: str) -> Any:
    """The stack traces of a registered function's nodes, or None if there is no such function."""
    try:
        return context.context().get_graph_debug_info(name)
    except tf.errors.NotFoundError:
        return None


def function_names() -> set[str]:
    """The names of all registered functions. Asking does not start a runtime that has not started yet."""
    runtime = context.context()
    return set(runtime.list_function_names()) if runtime._initialized else set()


def has_remote_devices() -> bool:
    """Whether functions may run in other processes, where a tap could not call back."""
    return context.context()._server_def is not None
