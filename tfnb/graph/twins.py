"""The twins of the runtime's functions. Each is made once, and removed when its original is.

A twin outlives its capture because TensorFlow optimises a function at its first call, which can take seconds,
and because a seeded random op keeps its place in its sequence in the kernels of the function that holds it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from tfnb._tf.aliases import FunctionProto, NodeProto, TfTensor
from tfnb._tf.eager import HANDLES
from tfnb._tf.frames import uncollected
from tfnb._tf.functions import runtime, seeding
from tfnb.graph.library import Library, Notes, callee_names, must_compile
from tfnb.record.notice import Notice
from tfnb.record.recorder import Recorder
from tfnb.walk import walk

_READ_DATASETS = {"MakeIterator", "MultiDeviceIteratorInit", "ReduceDataset", "DatasetToSingleElement"}
_SEEDS = ("seed", "seed2")
_VARIANT = tf.variant.as_datatype_enum


class CompiledCall(NamedTuple):
    """A compiled function within a twin, with inputs of the kind that it will be given."""

    original: str
    changed: str
    inputs: list[TfTensor]


@dataclass(slots=True, eq=False)
class Twin:
    """What to run in place of some functions, and what the user should know about that."""

    # From original to twin, for the functions that have changed.
    names: dict[str, str] = field(default_factory=dict)
    functions: list[FunctionProto] = field(
        default_factory=list, repr=False
    )  # Callees come before their callers.
    # The callbacks, which work only while they are held here.
    taps: list[object] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    watched: bool = False  # It has its function's `step_taps`.
    further_results: int = 0  # How many results it gives after the original's.
    # It has no uncompiled caller around it. XLA compiles all of it, so after an error nothing has run.
    bare: bool = False
    refusal: type[Exception] | None = None  # The error with which XLA has refused it. XLA is not asked again.
    unverified: list[CompiledCall] = field(default_factory=list)  # XLA has yet to be asked about these.
    uncompiled: bool = False  # A part that XLA would compile runs uncompiled.
    # All its taps are for libraries' checks, which justify neither copying a dataset nor restarting a random
    # sequence.
    library_only: bool = True

    def announce(self, recorder: Recorder) -> None:
        for notice in self.notices:
            recorder.notice(notice.code, notice.message, notice.source)


class TwinnedFunction:
    """A function of the runtime, and its twins."""

    def __init__(self, name: str, probed: Callable[[FunctionProto], bool]) -> None:
        self.name = name
        self.twins: dict[tuple[Hashable, ...], Twin] = {}
        self.latest: tuple[Hashable, Twin] | None = None  # The last that was chosen, and for what.
        self.step_taps: Any = None  # What `--watch` has a twin bring out, once that has been worked out.
        self._runtime = runtime()
        functions = Library().functions_from(name)
        signature, nodes = functions[name].signature, [n for f in functions.values() for n in f.node_def]
        ops = {node.op for node in nodes}
        self.compiles = any(map(must_compile, functions.values()))
        readable = signature.input_arg if ops & _READ_DATASETS else ()
        self.dataset_inputs = [index for index, argument in enumerate(readable) if argument.type == _VARIANT]
        # A dataset or an iterator that it returns holds taps by value, and runs them after the call.
        self.may_return_taps = any("Dataset" in op or op == "MakeIterator" for op in ops) and any(
            output.type in HANDLES for output in signature.output_arg
        )
        self.on_tpu = any(op.startswith("TPU") for op in ops)
        self.quiet = not (
            self.on_tpu or self.compiles or self.dataset_inputs or any(map(probed, functions.values()))
        )
        self.seeded = any(
            key in node.attr and node.attr[key].i for node in _uncompiled(functions, name) for key in _SEEDS
        )
        # If it is seeded: the twin that has drawn its random numbers, if one has, and since which seeding.
        self.drawn: tuple[Twin | None, object] | None = None

    def twin(self, key: tuple[Hashable, ...], make: Callable[[], Twin]) -> Twin:
        """The twin for `key`, made if need be.

        Racing threads may each make one, since a callback must not wait.
        """
        if (twin := self.twins.get(key)) is None:
            with uncollected():
                made = make()
            for function in made.functions:
                self._runtime.add_function_def(function)
                function.ClearField("node_def")  # Only the name is needed now, and constants may be large.
            if (twin := self.twins.setdefault(key, made)) is not made:
                self._remove(made)
        return twin

    def drawing_twin(self) -> Twin | None:
        """The twin that holds the function's place in its random sequence, unless the original does."""
        return self.drawn[0] if self.drawn is not None and self.drawn[1] is seeding() else None

    def drop_twins(self) -> None:
        while self.twins:
            self._remove(self.twins.popitem()[1])

    def _remove(self, twin: Twin) -> None:
        for function in reversed(twin.functions):
            with suppress(tf.errors.OpError):  # The runtime has been reset.
                self._runtime.remove_function(function.signature.name)


def _uncompiled(functions: Mapping[str, FunctionProto], name: str) -> Iterator[NodeProto]:
    """The nodes that TensorFlow's own kernels run. Only those keep a place in a random sequence."""

    def nodes_of(function: str) -> Iterable[NodeProto]:
        return () if must_compile(functions[function]) else functions[function].node_def

    def callees(function: str) -> Iterator[str]:
        return (
            callee for node in nodes_of(function) if not must_compile(node) for callee in callee_names(node)
        )

    return (node for function in walk([name], callees) for node in nodes_of(function))


class Twins:
    """All functions that a capture has met, by their names as the runtime spells them."""

    def __init__(self, probed: Callable[[FunctionProto], bool]) -> None:
        self.functions: dict[bytes, TwinnedFunction] = {}
        self.latest_calls: dict[bytes, Any] = {}  # The runtime's, which go with their functions.
        self.notes = Notes()
        self._probed = probed
        self._pinned: set[object] = set()

    def register(self, name: bytes, owner: object) -> TwinnedFunction:
        """Start to keep twins of the function `name`, for as long as `owner` lives."""
        if name not in self.functions:
            self.functions.setdefault(name, TwinnedFunction(name.decode(), self._probed))
            weakref.finalize(owner, self._forget, name).atexit = False
        return self.functions[name]

    def pin(self, twin: Twin) -> None:
        """Keep taps working for good: nothing tells when TensorFlow drops the last dataset with one."""
        self._pinned.update(twin.taps)

    def _forget(self, name: bytes) -> None:
        if (function := self.functions.pop(name, None)) is not None:
            self.latest_calls.pop(name, None)
            function.drop_twins()
