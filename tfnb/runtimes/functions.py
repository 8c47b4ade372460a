"""The runtime for graph functions: `tf.function`, Keras and loaded SavedModels.

Each call from Python is turned to the function's twin, if it needs one. Nothing is traced again, and the
original is what other graphs and exports embed. A function with nothing to tap costs one look-up a call.

A seeded random op keeps its position inside the kernels of one function, where it can be neither read nor
set. So whichever of a function and its twins draws first after `tf.random.set_seed` has to go on drawing. If
that is a twin, it stays in use after the capture, its taps idle, until the next `set_seed`. If another one
has to run, the sequence starts again, and the user is told.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import tensorflow as tf

from tfnb._tf import functions
from tfnb._tf.frames import drop_own_frames
from tfnb.graph.library import Library
from tfnb.graph.rewriter import MARK, original_names
from tfnb.graph.twins import Function, Twin, Twins
from tfnb.probes import RULES
from tfnb.probes.probe import Finder
from tfnb.record.recorder import Recorder
from tfnb.runtimes.datasets import Datasets
from tfnb.source.stacks import nearest
from tfnb.transports.outputs import never_started
from tfnb.transports.returns import uninterrupted
from tfnb.transports.sink import Sink
from tfnb.transports.twinning import Variant, make_twin

# Is asked before each call, with the function's name and inputs, for more probes to have in that call.
Adviser = Callable[[str, Sequence[Any]], Sequence[Finder]]
AfterCall = Callable[[str, Exception | None], None]  # Is told after each call, with its error if it failed.

T = TypeVar("T")

_MOST_SPARES = 16  # Of one function.
_REMOTE = "This process is connected to a cluster, where functions cannot call back, so they are not tapped."
_UNCALLED = object()
_REFUSED = (
    "XLA could not compile this function with the extra outputs that its checks, summaries or gradients "
    "need, so it ran without them. Use --no-xla to see them."
)
_RESTARTED = (
    "This function has seeded random ops, such as tf.random.uniform after set_seed. Under tfnb they keep a "
    "sequence of their own, so numbers drawn without it can come up again. {} tf.random.Generator."
)


class FunctionCall(NamedTuple):
    """A call of a function that is given variables."""

    function: str
    inputs: Sequence[Any]
    places: Sequence[int]  # Of the variables among `inputs`.
    key: tuple[Hashable, ...]  # The function, and the keys of those variables.


class Borrow(Protocol):
    """Gives what an earlier capture made for a function under this key, or else makes it."""

    def __call__(self, function: str, key: Hashable, make: Callable[[], T]) -> T: ...


class Functions:
    """The twins of this process's functions, and the hook that calls them."""

    def __init__(self, sink: Sink) -> None:
        self.twins = Twins(RULES.looks_at)
        self.datasets = Datasets(sink, self.twins, self.twin_of)
        self._sink = sink
        self._advisers: list[Adviser] = []
        self._listeners: list[AfterCall] = []
        self._broken: set[bytes] = set()
        self._older: tuple[set[str], object] = set(), None  # What may have drawn numbers out of sight.

    @contextmanager
    def tapping(self) -> Iterator[None]:
        """Send what graph functions run to the sink, by calling their twins."""
        self._broken, self._older = set(), (functions.function_names(), functions.seeding())
        with ExitStack() as hooks:
            hooks.enter_context(self.twins.notes.taking())
            hooks.enter_context(functions.around_errors(_disguised))
            hooks.enter_context(functions.around_calls(self._calling))
            yield

    @contextmanager
    def advised_by(self, adviser: Adviser, called: AfterCall) -> Iterator[None]:
        """Let `adviser` add probes to calls within the block. Its finders must be borrowed."""
        self._advisers.append(adviser)
        self._listeners.append(called)
        try:
            yield
        finally:
            self._advisers.remove(adviser)
            self._listeners = [listener for listener in self._listeners if listener != called]

    @contextmanager
    def lending(self) -> Iterator[Borrow]:
        """Twins go by the identity of their finders. To lend those again saves XLA compiling them again."""
        lent: dict[tuple[Function, Hashable], Any] = {}

        def borrow(function: str, key: Hashable, make: Callable[[], T]) -> T:
            if (entry := (self.twins.functions[function.encode()], key)) not in lent:
                lent[entry] = make() if (spare := entry[0].spares.pop(key, None)) is None else spare
            thing: T = lent[entry]
            return thing

        try:
            yield borrow
        finally:
            for (function, key), thing in lent.items():
                if len(function.spares) < _MOST_SPARES:
                    function.spares.setdefault(key, thing)
                if function.spares.get(key) is not thing:
                    function.drop(thing)

    def twin_of(
        self, recorder: Recorder, function: Function, inputs: Sequence[Any] = (), *extra: Finder
    ) -> Twin:
        # Only a call from Python has `extra` finders.
        returning = bool(extra) and function.compiles and not functions.has_op_callbacks()
        variant = Variant.of(recorder.options, functions.compiling_device(), returning)
        replica = functions.current_replica()
        if variant.no_xla and not function.compiles:
            variant = variant._replace(no_xla=False)

        def make() -> Twin:
            library = Library(notes=self.twins.notes, inputs=inputs, replica=replica)
            return make_twin(self._sink, variant, library, [function.name], [RULES, *extra])

        twin = function.twin((variant, replica, *extra), make)
        twin.announce(recorder)
        return twin

    def _calling(self, original: Callable[..., Any]) -> Callable[..., Any]:
        known, advisers = self.twins.functions, self._advisers

        def call_function(runtime: Any, name: bytes, tensor_inputs: Any, num_outputs: int) -> Any:
            function = known.get(name)
            try:
                if function is not None and function.quiet and not advisers and function.drawn is None:
                    return original(runtime, name, tensor_inputs, num_outputs)
                run = partial(original, runtime)
                twin, inputs = self._choose(name, tensor_inputs)
                try:
                    outputs = _call(run, name, twin, inputs, num_outputs)
                except tf.errors.OpError as error:
                    if twin is None or not (twin.bare or never_started(error)):
                        raise
                    outputs = _UNCALLED
                if outputs is _UNCALLED:  # Outside the handler, so that an error has no other as its context.
                    with self._second_choice(known[name], inputs) as twin:
                        outputs = _call(run, name, twin, inputs, num_outputs)
            except tf.errors.OpError as error:
                for listener in self._listeners:
                    listener(name.decode(), error)
                _disguise(error)
                raise
            for listener in self._listeners:
                listener(name.decode(), None)
            if (function := known.get(name)) is not None and function.may_return_taps:
                self.datasets.keep_for(outputs, [tensor_inputs[index] for index in function.dataset_inputs])
            return outputs

        return call_function

    @contextmanager
    def _second_choice(self, function: Function, inputs: Sequence[Any]) -> Iterator[Twin]:
        """What to call when XLA has refused a twin. If that fails too, the fault was the program's own."""
        variant = Variant(device=functions.compiling_device(), refused=True)
        library = Library(notes=self.twins.notes, inputs=inputs, replica=functions.current_replica())
        make = partial(make_twin, self._sink, variant, library, [function.name], [RULES])
        twin = function.twin((variant, library.replica), make)
        yield twin
        if (recorder := self._sink.recorder) is not None:
            twin.announce(recorder)
            if not twin.uncompiled:
                recorder.notice("xla-checks-dropped", _REFUSED, nearest())

    def _choose(self, name: bytes, inputs: list[Any]) -> tuple[Twin | None, list[Any]]:
        """The twin to call for `name`, if any, and its inputs."""
        if (recorder := self._sink.recorder) is None or name in self._broken:
            return None, inputs
        try:
            if (function := self.twins.functions.get(name)) is None:
                if (owner := functions.calling_function()) is None:
                    return None, inputs
                function = self.twins.register(name, owner)
            return self._twin_for(recorder, function, inputs)
        except Exception as error:
            self._broken.add(name)
            recorder.fault("tapping a graph function", error, nearest())
            return None, inputs

    def _twin_for(
        self, recorder: Recorder, function: Function, inputs: list[Any]
    ) -> tuple[Twin | None, list[Any]]:
        extra = [finder for adviser in self._advisers for finder in adviser(function.name, inputs)]
        if function.quiet and not extra:
            return function.drawing_twin(), inputs
        if functions.has_remote_devices():
            recorder.notice("text-only", _REMOTE)
            return None, inputs
        twin, inputs = self.twin_of(recorder, function, inputs, *extra), list(inputs)
        for index in function.dataset_inputs:
            inputs[index] = self.datasets.tapped(inputs[index], for_good=function.may_return_taps)
        if function.may_return_taps:
            self.twins.pin(twin)
        if not function.seeded:
            return twin, inputs
        if not twin.names or (twin.minor and not recorder.options.keep_going):
            return function.drawing_twin(), inputs
        self._follow_seeds(recorder, function, twin)
        return twin, inputs

    def _follow_seeds(self, recorder: Recorder, function: Function, twin: Twin) -> None:
        seeding, (older, first_seeding) = functions.seeding(), self._older
        lasts = not (twin.uncompiled or functions.current_replica())  # Idle, it is like the original.
        if function.drawn is None or function.drawn[1] is not seeding:
            unseen = seeding is first_seeding and function.name in older
            function.hand_sequence_to(twin if lasts and not unseen else None, seeding)
        if function.drawing_twin() is not twin:
            advice = "Call tf.random.set_seed inside the capture, or use" if lasts else "Use"
            recorder.notice("rng-restarted", _RESTARTED.format(advice), nearest())
        elif (owner := functions.calling_function()) is not None:
            functions.divert(owner, partial(_call_drawing_twin, self._sink, function))


def _call(run: Callable[..., Any], name: bytes, twin: Twin | None, inputs: list[Any], count: int) -> Any:
    """The `count` results of a function, from its twin if it has one."""
    if twin is None or not twin.names:
        return run(name, inputs, count)
    if functions.compiling_device():  # It would compile the twin's callbacks too.
        with tf.device(None):
            return _call(run, name, twin, inputs, count)
    name = twin.names[name.decode()].encode()
    if not twin.takers:
        return run(name, inputs, count)
    with uninterrupted():
        tensors = [*run(name, inputs, count + twin.further_results), *inputs]
        for take in twin.takers:
            take(tensors)
    return tensors[:count] if count else None


def _call_drawing_twin(
    sink: Sink, function: Function, name: bytes, inputs: list[Any], num_outputs: int
) -> Any:
    """Call a function whose twin may hold its place in a random sequence."""
    twin = function.drawing_twin() if sink.recorder is None else None
    try:
        return _call(functions.runtime().call_function, name, twin, inputs, num_outputs)
    except tf.errors.OpError as error:
        _disguise(error)
        raise


def _disguise(error: Any) -> None:
    """Call it where an error is caught, and `raise` after it."""
    if (disguised := _disguised(error)) is not error:
        raise disguised from None
    drop_own_frames(error)


def _disguised(error: Any) -> Any:
    """For an error from a twin, the one that the original would have raised."""
    message = getattr(error, "message", "")
    if "KeyboardInterrupt" in message and MARK in message:  # It struck inside a tap.
        return KeyboardInterrupt()
    return functions.edit_message(error, original_names)
