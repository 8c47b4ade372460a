"""The twins of the runtime's functions. Each is made once, and removed when its original is.

A twin outlives its capture because TensorFlow optimises a function at its first call, which can take seconds,
and because a seeded random op keeps its place in its sequence in the kernels of the function that holds it.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfnb.capture.hooks import Sink
from tfnb.capture.private import graphs
from tfnb.capture.private.functions import runtime
from tfnb.capture.twins.edit import Edit
from tfnb.capture.twins.rewriting import Rewriter, Twin
from tfnb.capture.twins.taps import Variant

_READ_DATASETS = {"MakeIterator", "MultiDeviceIteratorInit", "ReduceDataset", "DatasetToSingleElement"}
_VARIANT = tf.variant.as_datatype_enum
_HANDLES = (_VARIANT, tf.resource.as_datatype_enum)

Key = tuple[Variant, tuple[Edit, ...]]  # The second part is edits made for some calls only.


@dataclass(frozen=True, slots=True)
class Substitute:
    """What to call for a function. If the twin has only notices to give, `name` is the original's."""

    name: bytes
    twin: Twin


class Function:
    """A function of the runtime, and its twins."""

    def __init__(self, sink: Sink, name: bytes) -> None:
        self.name = name
        self._sink = sink
        self._runtime = runtime()
        self._substitutes: dict[Key, Substitute] = {}
        self._lock = threading.RLock()
        outline = Rewriter(sink, Variant()).outline(name.decode())
        self._compiles = outline.compiles
        self.seeded = outline.seeded
        signature = graphs.registered_function(name.decode()).signature
        readable = signature.input_arg if outline.ops & _READ_DATASETS else ()
        self.dataset_inputs = [index for index, argument in enumerate(readable) if argument.type == _VARIANT]
        # A dataset or an iterator that it returns holds taps by value, and runs them after the call.
        self.may_return_taps = any("Dataset" in op or op == "MakeIterator" for op in outline.ops) and any(
            output.type in _HANDLES for output in signature.output_arg
        )
        self.quiet = not (outline.edits or outline.compiles or self.dataset_inputs)
        # If it is seeded: the name that last drew its random numbers, and since which seeding.
        self.drawn: tuple[bytes, object] | None = None

    def substitute(self, variant: Variant, extra: Sequence[Edit] = ()) -> Substitute:
        if variant.no_xla and not self._compiles:
            variant = variant._replace(no_xla=False)
        key = (variant, tuple(extra))
        if (substitute := self._substitutes.get(key)) is None:
            with self._lock:
                substitute = self._substitutes[key] = self._substitutes.get(key) or self._make(*key)
        return substitute

    def drop(self, extra_only: bool = False) -> None:
        """Remove twins from the runtime."""
        for key in [key for key in self._substitutes if key[1] or not extra_only]:
            for function in reversed(self._substitutes.pop(key).twin.functions):
                with suppress(tf.errors.OpError):  # The runtime has been reset.
                    self._runtime.remove_function(function.signature.name)

    def _make(self, variant: Variant, extra: Sequence[Edit]) -> Substitute:
        rewriter = Rewriter(self._sink, variant, extra=extra)
        name = rewriter.function(self.name.decode())
        twin = rewriter.finish()
        for function in twin.functions:
            self._runtime.add_function_def(function)
        # Only the names are needed from here on, and a body may hold large constants.
        twin.functions[:] = [graphs.FunctionDef(signature={"name": f.signature.name}) for f in twin.functions]
        return Substitute(name.encode(), twin)


FUNCTIONS: dict[bytes, Function] = {}


def register(sink: Sink, name: bytes, owner: Any) -> Function:
    """Start to keep twins of the function `name`, for as long as `owner` lives."""
    function = FUNCTIONS.setdefault(name, Function(sink, name))
    weakref.finalize(owner, _forget, name).atexit = False
    return function


def _forget(name: bytes) -> None:
    if (function := FUNCTIONS.pop(name, None)) is not None:
        function.drop()
