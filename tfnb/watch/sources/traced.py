"""Sees the steps that graph functions take, from outside. The function that runs is the user's, or its twin.

Once a function has been read, a step costs only the noting of its inputs and its loss.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import is_, itemgetter
from time import perf_counter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import tensorflow as tf
from msgspec.structs import replace

from tfnb._tf.aliases import Handle, TfTensor
from tfnb._tf.frames import uncollected
from tfnb._tf.functions import calling_function
from tfnb._tf.steps import call_attributes, capture_count, relay
from tfnb._tf.variables import uid, variable_dtype
from tfnb.graph.twins import TwinnedFunction
from tfnb.probes.probe import Values
from tfnb.record.finding import TrainingStopped
from tfnb.runtimes.functions import Ended, FunctionCall, Routine
from tfnb.runtimes.hub import HUB
from tfnb.source.stacks import nearest
from tfnb.stats.arrays import Array
from tfnb.watch.observers.losses import RunningTotal
from tfnb.watch.sources.reading import DrawnFrom, FunctionReader, Reading, TracedStep
from tfnb.watch.sources.taps import StepSite
from tfnb.watch.step import NO_LAYERS, Rerun, Step, Value

if TYPE_CHECKING:
    from tfnb.watch.evaluation import Evaluation
    from tfnb.watch.watcher import Watcher

_DOING = "watching a graph function"
_UNREACHED = (
    "These steps are inside a function that tfnb has left alone, since to see them could change the "
    "program's numbers. If it has drawn seeded random numbers already, call tf.random.set_seed inside the "
    "capture, or use a tf.random.Generator."
)

_Picker = Callable[[Sequence[Any]], Sequence[Handle]]


@dataclass(eq=False)
class _CalledFunction:
    """A function that has been called in this capture."""

    variables: _Picker | None  # Picks the variables out of its inputs, if it has any.
    readings: dict[tuple[object, ...], Reading] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Sequence[TfTensor]) -> _CalledFunction:
        places = [place for place, given in enumerate(inputs) if variable_dtype(given)]
        # With one place, `itemgetter` would give no tuple.
        return cls(itemgetter(*places, places[0]) if places else None)


@dataclass(eq=False)
class _Relay:
    """Where no twin may run, a function is given an iterator that tells `call` of each batch."""

    source: int  # The number of the program's iterator.
    call: _WatchedCall | None = None
    handle: Handle = None
    owner: object = None

    def drawn(self, *parts: Array) -> None:
        if self.call is not None:
            self.call.relayed(parts)


class TracedSteps:
    """The observer of function calls in one capture."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._known = WeakKeyDictionary[TwinnedFunction, _CalledFunction]()
        self._relay: _Relay | None = None

    def __call__(self, call: FunctionCall) -> Ended | None:
        try:
            return self._calling(call)
        except TrainingStopped:
            raise
        except Exception as error:
            self._known[call.function], call.watched = _CalledFunction(None), False
            self._watcher.recorder.fault(_DOING, error)
            return None

    def release(self) -> None:
        """Let go of the program's iterator."""
        if self._relay is not None:
            self._relay.owner = self._relay.handle = self._relay.call = None
            self._relay = None

    def with_layers(self, step: Step) -> Step:
        """An evaluation's step, with its layers even if its function is older than the watch."""
        if step.is_eager or step.program.calls or (read := step.program.derived.get(FunctionReader)) is None:
            return step
        program = read()
        return replace(step, describe=lambda: program)

    def _calling(self, call: FunctionCall) -> Ended | None:
        watcher = self._watcher
        if (known := self._known.get(call.function)) is None:
            known = self._known[call.function] = _CalledFunction.of(call.inputs)
        if known.variables is None:
            return None
        evaluation, handles = watcher.loops.evaluation(), known.variables(call.inputs)
        if (reading := known.readings.get(key := (evaluation is None, *map(uid, handles)))) is None:
            with uncollected():
                reading = known.readings[key] = self._read(call, trains=evaluation is None)
        watcher.tapes.calling(call.function.name, handles)
        if watcher.watched.stops and evaluation is None:
            for step in reading.steps.values():
                watcher.raise_if_due(step.updates[0])
        if reading.steps:
            return self._follow(_WatchedCall(watcher, call, known.variables, reading, evaluation))
        if reading.trained:
            watcher.tapes.updating(reading.trained, {})
        watcher.written(reading.written)
        return partial(self._applied, reading) if reading.runs_optimizer else None

    def _applied(self, reading: Reading, error: BaseException | None) -> None:
        """A function that takes no step itself has run an optimizer."""
        with self._watcher.recorder.guard(_DOING):
            self._watcher.applied(reading.trained.keys())

    def _follow(self, followed: _WatchedCall) -> Ended:
        call, taps, iterator = followed.call, followed.reading.taps, followed.reading.iterator
        call.watched = taps.are_needed and HUB.functions.may_watch(call)
        if followed.reading.hides_loss or (taps.are_needed and not call.watched):
            followed.total = self._watcher.loops.running_total()
        if not (site := taps.sites[0]).calls_back:
            followed.begin(site, (), may_look=True)
        elif call.watched:
            taps.listeners.append(followed)
        elif iterator is not None and len(taps.sites) == 1 and site.drawn:
            call.inputs[iterator.place] = self._relayed(followed, iterator)
        else:
            self._watcher.recorder.notice("unguarded", _UNREACHED, nearest())
        return followed.ended

    def _relayed(self, followed: _WatchedCall, iterator: DrawnFrom) -> Handle:
        source = followed.call.inputs[iterator.place]
        if self._relay is None or self._relay.source != uid(source):
            self.release()
            made = _Relay(uid(source))
            made.handle, made.owner = relay(source, iterator.node, made.drawn)
            self._relay = made
        self._relay.call = followed
        return self._relay.handle

    def _read(self, call: FunctionCall, trains: bool) -> Reading:
        watcher, function, notes = self._watcher, call.function, HUB.functions.twins.notes
        reader = FunctionReader(function.name, call.inputs, capture_count(calling_function()), notes, trains)
        reading = reader.read(function.step_taps, watcher.retracer, HUB.functions.may_watch(call))
        if reading.steps:
            function.step_taps = reading.taps
        if not trains:
            reader.forget_batch()
            for site, step in reading.steps.items():
                step.program.derived[FunctionReader] = partial(reader.with_layers, site, watcher.retracer)
            return reading
        if reader.unseen and reading.trained:
            watcher.recorder.notice("no-layers", NO_LAYERS.format(reader.unseen), nearest())
        updates = (update for step in reading.steps.values() for update in step.updates)
        if trained := {key for update in updates for key in update.variables} or reading.trained.keys():
            watcher.subjects.traced_step(trained, search=not watcher.recorder.clock.here.announced)
        for step in reading.steps.values():
            step.add_hidden_updates(watcher.hidden_among)
        return reading


class _WatchedCall:
    """Follows one call of a function that takes steps. It is the `TapListener` of that call."""

    total: RunningTotal | None = None  # Gives the loss where no twin may.
    _step: Step | None = None  # The latest.
    _traced: TracedStep
    _count = 0
    _fed = 0.0  # When its first step had its batch.
    _is_unfinished = _has_loss = False

    def __init__(
        self,
        watcher: Watcher,
        call: FunctionCall,
        variables: _Picker,
        reading: Reading,
        evaluation: Evaluation | None,
    ) -> None:
        self.call, self.reading, self._watcher, self._evaluation = call, reading, watcher, evaluation
        self._variables, self._progress = variables, watcher.recorder.clock.own()
        if evaluation is not None:
            evaluation.calling()
            return
        if not self._progress.announced:
            watcher.subjects.refresh()
        if reading.iterator is None:  # It has been given its batch.
            watcher.stopwatch.working()
        else:
            watcher.stopwatch.waiting()

    def begin(self, site: StepSite, values: Sequence[Value], may_look: bool, exact: bool = True) -> None:
        if (traced := self.reading.steps.get(site)) is None:
            return
        step = traced.step(0, [*map(self.call.inputs.__getitem__, traced.places), *values])
        watcher, step.exact = self._watcher, exact
        self._step, self._traced, self._is_unfinished, self._count = step, traced, True, self._count + 1
        if self._evaluation is not None:
            self._evaluation.add(step, traced.binding)
            return
        self._fed = self._fed or perf_counter()
        step.number = watcher.recorder.clock.enter(traced.program.part, self._progress)
        if self.reading.written_between:
            watcher.written(self.reading.written_between)
        watcher.stepping(step, traced.binding, may_look)

    def entered(self, site: StepSite, values: Values) -> None:
        self.begin(site, [value.copy() for value in values], may_look=False)

    def relayed(self, parts: Sequence[Array]) -> None:
        """The relay has drawn a batch. Nothing waits for this, so the previous step may still be running."""
        with self._watcher.recorder.guard(_DOING):
            [site] = self.reading.steps
            if len(parts) == len(site.drawn):
                values = [*map(tf.constant, parts), *[None] * len(site.arguments)]
                self.begin(site, values, may_look=False, exact=self._step is None)

    def produced(self, site: StepSite, values: Sequence[Value]) -> None:
        if (step := self._step) is None or not self._is_unfinished:
            return
        self._is_unfinished = False
        self._has_loss |= _take_outputs(self._watcher, self._traced, step, values)

    def ended(self, error: BaseException | None) -> Routine | None:
        try:
            if self in (listeners := self.reading.taps.listeners):
                listeners.remove(self)
            if self._step is None:
                return None
            self._ended(self._step, error)
            if error or self._evaluation or self.total or not self.reading.is_one_step:
                return None
            return _RoutineStep(
                self._watcher, self._traced, self._variables, self.call.inputs, self._step.rerun
            )
        except Exception as failure:
            self._watcher.recorder.fault(_DOING, failure)
            return None

    def _ended(self, step: Step, error: BaseException | None) -> None:
        watcher, call, traced = self._watcher, self.call, self._traced
        if self._evaluation is None:
            watcher.hold(step, traced.tensors.keys())
        if error is None and traced.site.is_root:
            self.produced(traced.site, call.results)
            if call.twin not in traced.reruns:
                traced.reruns[call.twin] = self._rerun()
            step.rerun = traced.reruns[call.twin]
        if (
            self.total
            and error is None
            and not self._has_loss
            and self._count == len(step.program.losses) == 1
        ):
            watcher.losses.add(step, step.updates[0], self.total.gain())
        if self._evaluation is not None:
            self._evaluation.returned(step, call.results, error)
            watcher.written(self.reading.written)
        elif error is not None and self._is_unfinished:
            watcher.step_failed(step, error)
        else:
            if traced.site.calls_back:
                watcher.call_returned(step)
            if self.reading.iterator is None:
                watcher.stopwatch.waiting()
            else:
                watcher.stopwatch.working(self._fed)

    def _rerun(self) -> Rerun | None:
        """The function that has just run, if a copy can go forward with it.

        It is optimised and compiled already.
        """
        name, twin, device = self.call.function.name, self.call.twin, self.call.setting.device
        if not self._traced.is_harmless or (twin and (twin.taps or (twin.names and device))):
            return None
        return Rerun(twin.names.get(name, name) if twin else name, len(self.call.results), call_attributes())


class _RoutineStep:
    """The `Routine` of a function whose every call is a training step, on the same thread and variables."""

    _step: Step  # While it runs.

    def __init__(
        self,
        watcher: Watcher,
        traced: TracedStep,
        variables: _Picker,
        inputs: Sequence[TfTensor],
        rerun: Rerun | None,
    ) -> None:
        self._watcher, self._traced, self._rerun = watcher, traced, rerun
        self._variables, self._handles = variables, variables(inputs)
        self._clock, self._progress = watcher.recorder.clock, watcher.recorder.clock.own()

    def begin(self, inputs: Sequence[TfTensor]) -> bool:
        watcher, traced, progress = self._watcher, self._traced, self._progress
        if (
            self._clock.own() is not progress
            or watcher.loops.evaluation() is not None
            or watcher.tapes.thread.transcript is not None
            or (watcher.watched.stops and watcher.judge.errors)
            or not all(map(is_, self._variables(inputs), self._handles))
        ):
            return False
        try:
            if watcher.subjects.named and not progress.announced:
                watcher.subjects.refresh()
            watcher.stopwatch.working()
            number = self._clock.enter(traced.program.part, progress)
            self._step = traced.step(number, [*map(inputs.__getitem__, traced.places)], self._rerun)
            watcher.stepping(self._step, traced.binding, may_look=True)
        except Exception as error:
            watcher.recorder.fault(_DOING, error)
            return False
        return True

    def end(self, results: Sequence[TfTensor]) -> None:
        try:
            _take_outputs(self._watcher, self._traced, self._step, results)
            self._watcher.stopwatch.waiting()
        except Exception as error:
            self._watcher.recorder.fault(_DOING, error)
        del self._step

    def fail(self, error: BaseException) -> None:
        with self._watcher.recorder.guard(_DOING):
            self._step.rerun = None
            self._watcher.step_failed(self._step, error)


def _take_outputs(watcher: Watcher, traced: TracedStep, step: Step, values: Sequence[Value]) -> bool:
    """Put aside what a step has worked out. Tells whether its loss was among that."""
    has_loss = False
    for update, places in traced.losses:
        if places[-1] < len(values):
            has_loss = True
            watcher.losses.add(step, update, [*map(values.__getitem__, places)])
    if traced.kept and max(traced.kept) < len(values):
        traced.keep(step, values)
    return has_loss
