"""What a twin is made with, and the callback behind each of its taps."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfnb.capture.hooks import Sink
from tfnb.capture.private import graphs
from tfnb.record.notice import Notice
from tfnb.record.options import Options
from tfnb.record.source import Source

# Called as `callback(recorder, *arrays)`. The recorder is None once the capture is over.
Callback = Callable[..., None]

_SUFFIX = re.compile(r"_tfnb_twin\d+")
_serials = itertools.count()


class Variant(NamedTuple):
    """All that makes one function's twins differ."""

    no_xla: bool = False
    replica: str = ""  # Set if the function is called from the Python code of one replica.

    @classmethod
    def of(cls, options: Options, replica: str = "") -> Variant:
        return cls(options.no_xla, replica)


class Tap:
    """Hands the tensors that reach a `PyFunc` node to a callback, whose faults become notices."""

    def __init__(self, sink: Sink, callback: Callback, source: Source | None) -> None:
        self._sink = sink
        self._callback = callback
        self._source = source

    def __call__(self, *tensors: Any) -> tuple[()]:
        recorder = self._sink.recorder
        try:
            # Scalars arrive bare, and NumPy's own string types would drop trailing zero bytes.
            self._callback(recorder, *[np.asarray(t, object if type(t) is bytes else None) for t in tensors])
        except Exception as error:
            if recorder is not None:
                recorder.fault("reading tensors from a graph", error, self._source)
        return ()


@dataclass(eq=False)
class Workshop:
    """What the bodies of one twin share while it is made, and what must be kept for it to run."""

    sink: Sink
    variant: Variant
    load: Callable[[str], Any]  # Gives a fresh copy of the `FunctionDef` of this name.
    functions: list[Any] = field(default_factory=list)  # Callees come before their callers.
    callbacks: list[object] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    prints_seen: Counter[object] = field(default_factory=Counter)  # By line, and by name.
    replicated: set[object] = field(default_factory=set)  # Prints that a second replica runs too.

    def define(self, function: Any) -> str:
        """Add a `FunctionDef` to the twin, and give the new name by which to call it."""
        function.signature.name = name = f"{function.signature.name}_tfnb_twin{next(_serials)}"
        self.functions.append(function)
        return name

    def token(self, callback: Callable[..., object]) -> str:
        """The token by which a `PyFunc` node of the twin calls `callback`."""
        self.callbacks.append(callback)  # TensorFlow holds it weakly.
        return graphs.callback_token(callback)


def original_names(text: str) -> str:
    """`text`, with the name of each twin turned back into that of its original."""
    return _SUFFIX.sub("", text)
