"""The runtime for graph functions: `tf.function`, Keras and loaded SavedModels.

Each call from Python is turned to the function's twin, if it needs one. Nothing is traced again, and the
original is what other graphs and exports embed. A function with nothing to tap costs one look-up a call.

A seeded random op keeps its position inside the kernels of one function, where it can be neither read nor
set. So whichever of a function and its twins draws first after `tf.random.set_seed` has to go on drawing. If
that is a twin, it stays in use after the capture, its taps idle, until the next `set_seed`. If it is the
original, that runs under a capture too, and the user is told that its prints are only text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from tfnb._tf import functions
from tfnb._tf.aliases import OpError, TfTensor
from tfnb._tf.frames import drop_own_frames
from tfnb._tf.private import optional
from tfnb._tf.steps import Uninterrupted
from tfnb.graph.library import Library
from tfnb.graph.rewriter import MARK, original_names
from tfnb.graph.twins import Twin, TwinnedFunction, Twins
from tfnb.probes import RULES
from tfnb.record.recorder import Recorder
from tfnb.runtimes.datasets import Datasets
from tfnb.source.stacks import nearest
from tfnb.transports.outputs import never_started
from tfnb.transports.preflight import check_ahead
from tfnb.transports.sink import Sink
from tfnb.transports.twinning import Variant, make_twin

_REMOTE = "This process is connected to a cluster, where functions cannot call back, so they are not tapped."
_REFUSED = (
    "XLA could not compile this function with the extra outputs that its checks, summaries or gradients "
    "need, so it ran without them. Use --no-xla to see them."
)
_NO_MEMORY = (
    "There was no memory for the extra outputs that tfnb needs of this function, so it runs without them "
    "from now on. Try a smaller batch."
)
_TPU = (
    "This function runs on a TPU, which can neither call back nor be copied op by op. tfnb leaves it alone, "
    "and sees only what Keras reports of it. To see more, run a few steps on a CPU or a GPU."
)
_SEEDED = (
    "This function has seeded random ops, such as tf.random.uniform after set_seed, and to see its tensors "
    "would restart their sequence. So it runs as it is, and prints only text. {} tf.random.Generator."
)


@dataclass(slots=True)
class FunctionCall:
    """One call of a function from Python. Its observers may change `inputs` and `watched` before it runs."""

    function: TwinnedFunction
    inputs: list[TfTensor]
    count: int  # Of the original's results.
    setting: functions.CallSetting
    watched: bool = False  # It is to run with the function's `step_taps`.
    twin: Twin | None = None  # What ran, if the original did not.
    results: Sequence[TfTensor] = ()  # Including the twin's further results.


class Routine(Protocol):
    """Follows a function's calls for as long as they are alike. It never raises.

    Each step empties the processor's caches, so a line of Python between two steps takes about a microsecond.
    A routine leaves out whatever the first call has settled.
    """

    def begin(self, inputs: Sequence[TfTensor]) -> bool:
        """A call is about to run. False if its observer has to see it afresh."""

    def end(self, results: Sequence[TfTensor]) -> None: ...

    def fail(self, error: BaseException) -> None: ...


# It never raises. It may give a routine for the calls that follow.
Ended = Callable[[BaseException | None], Routine | None]
Observer = Callable[[FunctionCall], Ended | None]  # It raises only for `--stop`.


class _LatestCall(NamedTuple):
    """A function's latest call, without its tensors, and for whom it was made."""

    call: FunctionCall
    routine: Routine
    recorder: Recorder | None
    observers: list[Observer]


class Functions:
    """The twins of this process's functions, and the hook that calls them."""

    def __init__(self, sink: Sink) -> None:
        self.twins = Twins(RULES.looks_at)
        self.datasets = Datasets(sink, self.twins, self._twin_for_dataset)
        self._sink = sink
        self._observers: list[Observer] = []
        self._broken: set[bytes] = set()
        # The functions older than the capture, which may have drawn unseen, and the seeding then.
        self._older: tuple[set[str], object] = set(), None

    @contextmanager
    def tapping(self) -> Iterator[None]:
        """Send what graph functions run to the sink, by calling their twins."""
        self._broken = set()
        with ExitStack() as hooks:
            hooks.enter_context(self.twins.notes.taking())
            hooks.enter_context(functions.around_errors(_disguised))
            with optional("tf.function and Keras"):
                self._older = functions.function_names(), functions.seeding()
                hooks.enter_context(functions.around_calls(self._calling))
            yield

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        """Tell `observer` of each call within the block."""
        self._observers.append(observer)
        try:
            yield
        finally:
            self._observers.remove(observer)
            self.twins.latest_calls.clear()

    def may_watch(self, call: FunctionCall) -> bool:
        """Whether a twin with `step_taps` would give the program the very numbers that it gets without."""
        if call.setting.remote or call.setting.op_callbacks:
            return False
        if not (function := call.function).seeded:
            return True
        if self._has_drawn(function):
            return (twin := function.drawing_twin()) is not None and twin.watched
        uncompiled = function.compiles and (recorder := self._sink.recorder) and recorder.options.no_xla
        return not (uncompiled or call.setting.replica)

    def _twin_of(self, recorder: Recorder, call: FunctionCall, watched: bool = False) -> Twin:
        function, setting = call.function, call.setting
        if (latest := function.latest) and latest[0] == (recorder.number, setting, watched):
            return latest[1]
        variant = Variant.of(recorder.options, setting.device)
        if variant.no_xla and not function.compiles:
            variant = variant._replace(no_xla=False)

        def make() -> Twin:
            library = Library(notes=self.twins.notes, inputs=call.inputs, replica=setting.replica)
            taps = function.step_taps if watched else None
            return make_twin(self._sink, variant, library, [function.name], [RULES], taps)

        twin = function.twin((variant, setting.replica, watched), make)
        twin.announce(recorder)
        function.latest = (recorder.number, setting, watched), twin
        return twin

    def _twin_for_dataset(self, recorder: Recorder, function: TwinnedFunction) -> Twin:
        return self._twin_of(recorder, FunctionCall(function, [], 0, functions.setting()))

    def _calling(self, original: Callable[..., Any]) -> Callable[..., Any]:
        known, latest, observers = self.twins.functions, self.twins.latest_calls, self._observers

        def call_function(runtime: Any, name: bytes, tensor_inputs: Any, num_outputs: int) -> Any:
            function = known.get(name)
            try:
                if function is not None and function.quiet and not (observers or function.seeded):
                    return original(runtime, name, tensor_inputs, num_outputs)
                run = partial(original, runtime)
                if name in latest and (results := self._repeat(name, run, tensor_inputs)) is not None:
                    return results[:num_outputs] or None
                if (function is None or self._broken) and (function := self._registered(name)) is None:
                    return original(runtime, name, tensor_inputs, num_outputs)
                if (setting := self._setting(function)) is None:
                    return original(runtime, name, tensor_inputs, num_outputs)
                call = FunctionCall(function, list(tensor_inputs), num_outputs, setting)
                (self._observed if observers else self._run)(call, run)
            except tf.errors.OpError as error:
                _disguise(error)
                raise
            outputs = call.results[:num_outputs] or None
            if function.may_return_taps:
                with optional("tf.data"):
                    originals = [tensor_inputs[index] for index in function.dataset_inputs]
                    self.datasets.keep_for(outputs or (), originals)
            return outputs

        return call_function

    def _observed(self, call: FunctionCall, run: Callable[..., Any]) -> None:
        """Run a call and tell the observers.

        An interrupt is put off, or it would make them miscount the step.
        """
        with Uninterrupted():
            waiting = [ended for observer in self._observers[:] if (ended := observer(call))]
            try:
                self._run(call, run)
            except BaseException as error:
                for ended in waiting:
                    ended(error)
                raise
            routines = [ended(None) for ended in waiting]
        function, observers = call.function, self._observers[:]
        routine = routines[0] if len(observers) == len(routines) == 1 else None
        if routine is not None and not (function.dataset_inputs or function.may_return_taps):
            name, call = function.name.encode(), replace(call, inputs=[], results=())
            self.twins.latest_calls[name] = _LatestCall(call, routine, self._sink.recorder, observers)

    def _repeat(
        self, name: bytes, run: Callable[..., Any], inputs: list[TfTensor]
    ) -> Sequence[TfTensor] | None:
        """Run a call as the function's last was run. None if something has changed since."""
        if (latest := self.twins.latest_calls.pop(name, None)) is None:  # No other thread gets it.
            return None
        call, routine, recorder, observers = latest
        if (
            recorder is not self._sink.recorder
            or observers != self._observers
            or functions.setting() is not call.setting
            or (call.function.seeded and not self._has_drawn(call.function))
        ):
            return None
        with Uninterrupted():
            if not routine.begin(inputs):
                return None
            try:
                twin, results = self._run_twin(call, call.twin, inputs, run)
            except BaseException as error:
                routine.fail(error)
                raise
            routine.end(results)
        if twin is call.twin and observers == self._observers:  # Another thread may have ended the watch.
            self.twins.latest_calls[name] = latest
        return results

    def _run(self, call: FunctionCall, run: Callable[..., Any]) -> None:
        twin, inputs = self._choose(call)
        if twin is not None and twin.unverified:
            check_ahead(twin)
        call.twin, call.results = self._run_twin(call, twin, inputs, run)

    def _run_twin(
        self, call: FunctionCall, twin: Twin | None, inputs: list[TfTensor], run: Callable[..., Any]
    ) -> tuple[Twin | None, Sequence[TfTensor]]:
        """Gives what has run, which is another twin if XLA refuses this one, and the results."""
        name, count, device = call.function.name, call.count, call.setting.device
        if twin is None or not twin.refusal:
            try:
                return twin, _call(run, name, twin, inputs, count, device)
            except tf.errors.OpError as error:
                if twin is None or not (twin.bare or never_started(error)):
                    raise
                refusal = type(error)
        else:
            refusal = twin.refusal
        # Outside the handler, so that an error has no other as its context.
        second = self._second_choice(call, inputs)
        results = _call(run, name, second, inputs, count, device)
        twin.refusal = refusal  # Had the second failed too, the fault would have been the program's own.
        if (recorder := self._sink.recorder) is not None:
            second.announce(recorder)
            if refusal is tf.errors.ResourceExhaustedError:
                recorder.notice("out-of-memory", _NO_MEMORY, nearest())
            elif not second.uncompiled:
                recorder.notice("xla-checks-dropped", _REFUSED, nearest())
        return second, results

    def _second_choice(self, call: FunctionCall, inputs: Sequence[TfTensor]) -> Twin:
        """What to call when XLA has refused a twin, or had no memory for it."""
        variant = Variant(device=call.setting.device, refused=True)
        library = Library(notes=self.twins.notes, inputs=inputs, replica=call.setting.replica)
        make = partial(make_twin, self._sink, variant, library, [call.function.name], [RULES])
        with optional("tf.function and Keras"):
            return call.function.twin((variant, library.replica), make)
        return Twin()  # It stands for the original.

    def _registered(self, name: bytes) -> TwinnedFunction | None:
        """The function of this name, registered if it is new. None if the call is to go ahead as it is."""
        if (recorder := self._sink.recorder) is None or name in self._broken:
            return None
        try:
            if (function := self.twins.functions.get(name)) is None and (
                owner := functions.calling_function()
            ):
                return self.twins.register(name, owner)
            return function
        except Exception as error:
            self._break(recorder, name, error)
            return None

    def _setting(self, function: TwinnedFunction) -> functions.CallSetting | None:
        """The setting in which the function is being called. None if the call is to go ahead as it is."""
        if (recorder := self._sink.recorder) is None:
            return None
        try:
            setting = functions.setting()
        except Exception as error:
            self._break(recorder, function.name.encode(), error)
            return None
        if function.on_tpu or "TPU" in setting.device:
            recorder.notice("unsupported", _TPU)
            return None
        return setting

    def _choose(self, call: FunctionCall) -> tuple[Twin | None, list[TfTensor]]:
        """The twin to call, if any, and its inputs."""
        if (recorder := self._sink.recorder) is not None:
            try:
                return self._twin_for(recorder, call)
            except Exception as error:
                self._break(recorder, call.function.name.encode(), error)
        return None, call.inputs

    def _break(self, recorder: Recorder, name: bytes, error: Exception) -> None:
        self._broken.add(name)
        recorder.fault("tapping a graph function", error, nearest())

    def _twin_for(self, recorder: Recorder, call: FunctionCall) -> tuple[Twin | None, list[TfTensor]]:
        function, inputs, watched = call.function, call.inputs, call.watched
        if function.seeded and (drawing := function.drawing_twin()) is not None:
            watched |= drawing.watched
        if function.quiet and not watched:
            return self._as_before(function), inputs
        if call.setting.remote:
            recorder.notice("text-only", _REMOTE)
            return None, inputs
        twin, inputs = self._twin_of(recorder, call, watched), list(inputs)
        for index in function.dataset_inputs:
            inputs[index] = self.datasets.tapped(inputs[index], for_good=function.may_return_taps)
        if function.may_return_taps:
            self.twins.pin(twin)
        if not function.seeded:
            return twin, inputs
        if not twin.names or (twin.library_only and not recorder.options.keep_going):
            return self._as_before(function), inputs
        return self._keeping_sequence(recorder, function, twin), inputs

    def _has_drawn(self, function: TwinnedFunction) -> bool:
        """Whether a seeded function or one of its twins may have run since the last `set_seed`."""
        seeding, (older, first_seeding) = functions.seeding(), self._older
        seen = function.drawn is not None and function.drawn[1] is seeding
        return seen or (seeding is first_seeding and function.name in older)

    def _as_before(self, function: TwinnedFunction) -> Twin | None:
        """The twin that holds the function's place in its random sequence. None if the original does."""
        if function.seeded and function.drawing_twin() is None:
            function.drawn = None, functions.seeding()
        return function.drawing_twin()

    def _keeping_sequence(self, recorder: Recorder, function: TwinnedFunction, twin: Twin) -> Twin | None:
        """`twin` if it can take over the function's random sequence for good. Otherwise whatever has that."""
        can_stay = not (twin.uncompiled or functions.current_replica())  # Idle, it is like the original.
        if can_stay and not self._has_drawn(function) and (owner := functions.calling_function()) is not None:
            function.drawn = twin, functions.seeding()
            functions.divert(owner, partial(_call_drawing_twin, self._sink, function))
        if (drawing := self._as_before(function)) is None:
            advice = "Call tf.random.set_seed inside the capture, or use" if can_stay else "Use"
            recorder.notice("text-only", _SEEDED.format(advice), nearest())
        return drawing


def _call(
    run: Callable[..., Any], name: str, twin: Twin | None, inputs: list[TfTensor], count: int, device: str
) -> list[TfTensor]:
    """The `count` results of a function, from its twin if it has one, and then the twin's further ones."""
    if twin is None or not twin.names:
        return run(name.encode(), inputs, count) or []
    if device:  # A device that compiles every function would compile the twin's callbacks too.
        with tf.device(None):
            return _call(run, name, twin, inputs, count, "")
    return run(twin.names[name].encode(), inputs, count + twin.further_results) or []


def _call_drawing_twin(
    sink: Sink, function: TwinnedFunction, name: bytes, inputs: list[TfTensor], num_outputs: int
) -> Any:
    """Call a function whose twin may hold its place in a random sequence."""
    twin = function.drawing_twin() if sink.recorder is None else None
    try:
        run, device = functions.runtime().call_function, functions.compiling_device()
        return _call(run, name.decode(), twin, inputs, num_outputs, device)[:num_outputs] or None
    except tf.errors.OpError as error:
        _disguise(error)
        raise


def _disguise(error: OpError) -> None:
    """Make a twin's error look like the original's. Call this where the error is caught, then `raise`."""
    if (disguised := _disguised(error)) is not error:
        raise disguised from None
    drop_own_frames(error)


def _disguised(error: OpError) -> Any:
    """The error that the original would have raised, for an error from a twin."""
    message = getattr(error, "message", "")
    if "KeyboardInterrupt" in message and MARK in message:  # It struck inside a tap.
        return KeyboardInterrupt()
    return functions.edit_message(error, original_names)
