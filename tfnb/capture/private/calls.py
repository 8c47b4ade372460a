"""Listens to graph functions as they are defined and called, and reads the state of `tf.summary`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.ops import summary_ops_v2

from tfnb.capture.hooks import wrapped


def before_calls(listener: Callable[[str, Sequence[Any]], object]) -> AbstractContextManager[None]:
    """Call `listener(name, inputs)` before each eager call of a graph function. It needs no open capture."""

    def wrap(call_flat: Any) -> Any:
        def call(function: Any, *inputs: Any) -> Any:
            if tf.executing_eagerly():
                listener(_text(function.name), inputs)
            return call_flat(function, *inputs)

        return call

    return wrapped(atomic_function.AtomicFunction, "call_flat", wrap)


def on_definition(listener: Callable[[str, Any], None]) -> AbstractContextManager[None]:
    """Call `listener(name, graph)` whenever a traced graph becomes a function."""

    def wrap(from_func_graph: Any) -> Any:
        def define(name: str | bytes, graph: Any, *args: object, **kwargs: object) -> Any:
            function = from_func_graph(name, graph, *args, **kwargs)
            listener(_text(function.name), graph)
            return function

        return define

    return wrapped(atomic_function, "from_func_graph", wrap)


def has_summary_writer() -> bool:
    return summary_ops_v2._summary_state.writer is not None


def summary_conditions() -> list[Any]:
    """What `record_if` and a strategy demand of this thread's summaries: booleans, tensors or functions."""
    state = summary_ops_v2._summary_state
    return [
        demand
        for demand in (state.is_recording_distribution_strategy, state.is_recording)
        if demand is not None
    ]


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name
