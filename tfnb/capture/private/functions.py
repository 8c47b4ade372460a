"""The eager runtime, as far as running one graph function in place of another goes."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

from tensorflow.python.eager import context, core
from tensorflow.python.eager.polymorphic_function import atomic_function

# Every graph function that Python runs goes through `Runtime.call_function(name, inputs, num_outputs)`.
Runtime = context.Context
runtime = context.context
# Every error of the runtime becomes an exception in `ERRORS._status_to_exception(status)`.
ERRORS = core


def calling_function(frame: FrameType) -> Any:
    """The `AtomicFunction` whose method runs in `frame`, if any. It lives as long as its registration."""
    caller = frame.f_locals.get("self")
    return caller if isinstance(caller, atomic_function.AtomicFunction) else None


def atomic_of(concrete_function: Any) -> Any:
    return concrete_function._inference_function


def seeding() -> object:
    """An object that `tf.random.set_seed` replaces, as it puts every op back at the start of its sequence."""
    return getattr(context.context(), "_rng", None)


def edit_message(error: Any, edit: Callable[[str], str]) -> Any:
    """Change the text of an `OpError` in place."""
    if isinstance(before := getattr(error, "message", None), str):
        error._message = edit(before)
    return error


def divert(function: Any, call: Callable[..., Any]) -> None:
    """Have one `AtomicFunction` make its eager calls through `call`. Graphs and exports still embed it."""
    if not isinstance(function._bound_context, _Diversion):
        function._bound_context = _Diversion(function._bound_context, call)


class _Diversion:
    def __init__(self, real: Any, call: Callable[..., Any]) -> None:
        self._real = real
        self.call_function = call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
