"""Follows Keras's training in one capture: drives the clock, keeps the history, and reports NaN.

A step only puts its numbers aside. They are recorded a few times a second, which costs less than one by one,
and does not make each step wait for an accelerator.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from itertools import count, groupby
from operator import itemgetter
from types import MethodType
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from tfnb._tf import optimizers
from tfnb._tf.aliases import DType, Handle, KerasModel, KerasOptimizer, TfVariable
from tfnb._tf.devices import set_aside
from tfnb._tf.steps import view_of
from tfnb._tf.variables import read_variable
from tfnb.diagnose.findings import nonfinite
from tfnb.record.clock import Phase, Progress
from tfnb.record.recorder import Recorder, Report
from tfnb.runtimes.schedules import Schedules
from tfnb.stats import stats_of
from tfnb.stats.arrays import Array

_DOING = "following Keras"
_PENDING_SECONDS = 0.2
_UNCHECKED_MODELS = 4  # So many are kept alive until their weights have been looked at.

_P = ParamSpec("_P")
_T = TypeVar("_T")


class LoopObserver(Protocol):
    """What `--watch` is told of Keras's loops, on the thread that runs them."""

    def training_began(self, model: KerasModel, fitting: bool, suffix: str) -> None:
        """A `fit` or a `train_on_batch` is about to take its first step. `suffix` ends its series' names."""

    def epoch_ended(self, suffix: str) -> None: ...

    def training_ended(self, model: KerasModel, fitting: bool) -> None: ...

    def setting(self, handle: Handle, dtype: DType) -> Any:
        """A variable's value, set aside. It is read at each step, and seldom written."""

    def evaluation_began(self, model: KerasModel, phase: Phase) -> None: ...

    def evaluation_ended(self, completed: bool) -> None: ...


# What Keras says of a step: its heading, the values, the step and the time. These are plain tuples, which the
# cycle collector passes over. Anything else would bring on full collections, at a third of a second each.
_Heading = tuple[tuple[Any, ...], str, Phase]  # The values' names, their model's suffix, and the phase.
_Row = tuple[_Heading, tuple[Any, ...], int, float]


@dataclass(slots=True)
class _TrainedModel:
    """What is known of a model that has trained. `suffix` sets apart the series of later models."""

    suffix: str
    latest: int = 0  # Its latest step.


@dataclass(slots=True)
class _RunningLoop:
    """One `fit` or `train_on_batch`, and how things stood before the latest call of its training function."""

    model: weakref.ref[KerasModel]
    fitting: bool
    optimizer: optimizers.OptimizerSettings
    progress: Progress
    known: _TrainedModel
    may_take_several: bool  # Steps in one call.
    call: weakref.ref[Any] | None = None  # While a call runs, to what Keras drops if it raises.
    first_step: int = 0
    most_steps: int = 1
    iterations: Any = None
    settings: tuple[Any, ...] = ()


def _guarded(
    method: Callable[Concatenate[LoopFollower, _P], _T],
) -> Callable[Concatenate[LoopFollower, _P], _T | None]:
    @wraps(method)
    def guarded(follower: LoopFollower, /, *args: _P.args, **kwargs: _P.kwargs) -> _T | None:
        try:
            return method(follower, *args, **kwargs)
        except Exception as error:
            follower.recorder.fault(_DOING, error)
            return None

    return guarded


class LoopFollower:
    """The `LoopListener` of one capture. Each thread may train a model of its own."""

    def __init__(self, recorder: Recorder, observer: LoopObserver | None) -> None:
        self.recorder = recorder
        self._observer = observer
        self._fitting: dict[int, _RunningLoop] = {}  # By thread.
        self._params: dict[int, Mapping[str, Any]] = {}  # The callbacks' `params` of each thread's `fit`.
        self._pending: deque[_Row] = deque()
        self._lock = threading.RLock()
        self._due = 0.0
        self._models, self._numbers = WeakKeyDictionary[Any, _TrainedModel](), count(1)
        self._unchecked: dict[KerasModel, None] = {}  # The models whose weights are still to be looked at.
        self._schedules = Schedules()

    @_guarded
    def fit_began(self, params: Mapping[str, Any]) -> None:
        self._params[threading.get_ident()] = params
        self._fitting.pop(threading.get_ident(), None)  # A callback may have raised in the last.
        self._note_last_step(epochs_done=0)

    @_guarded
    def calling(self, model: KerasModel, fitting: bool) -> Callable[[Any], Any]:
        optimizer, loop = getattr(model, "optimizer", None), self._fitting.get(threading.get_ident())
        if not (fitting and loop and loop.model() is model and loop.optimizer.optimizer is optimizer):
            loop = self._begin(model, optimizer, fitting)
        loop.settings = loop.optimizer.read()
        if loop.may_take_several:
            loop.most_steps, loop.iterations = (
                optimizers.steps_per_call(model),
                optimizers.iterations(optimizer),
            )
        loop.first_step = self.recorder.clock.announce(loop.progress)
        loop.call = weakref.ref(returned := MethodType(self._returned, loop), self._raised)
        return returned

    @_guarded
    def evaluation_began(self, model: KerasModel, phase: Phase) -> Callable[[bool], None]:
        self._flush()
        outer = self.recorder.clock.phase
        self.recorder.clock.pause(phase=phase)
        if self._observer is not None:
            self._observer.evaluation_began(model, phase)
        return partial(self._evaluation_ended, phase, outer if outer == "validation" != phase else None)

    @_guarded
    def epoch_ended(self, model: KerasModel, epoch: int, logs: Mapping[str, Any]) -> None:
        self._note_last_step(epochs_done=epoch + 1)
        results = {name: value for name, value in logs.items() if str(name).startswith("val_")}
        if (known := self._models.get(model)) is None:
            return
        if results:
            heading: _Heading = tuple(results), known.suffix, "validation"
            self._pending.append((heading, tuple(results.values()), known.latest, time.time()))
        self._flush()
        if self._observer is not None:
            self._observer.epoch_ended(known.suffix)

    @_guarded
    def fit_ended(self, model: KerasModel) -> None:
        self.recorder.clock.own().last = None
        self._fitting.pop(threading.get_ident(), None)
        self._flush()
        if self._observer is not None:
            self._observer.training_ended(model, fitting=True)
        elif model in self._unchecked:
            self._check_weights(model)

    @_guarded
    def close(self) -> None:
        self._flush()
        for model in list(self._unchecked):
            self._check_weights(model)

    def _returned(self, loop: _RunningLoop, logs: _T) -> _T:
        """Put aside what a call has given. It must be fast, since it runs at every step."""
        try:
            loop.call, step, now = None, loop.progress.latest or 0, time.time()
            if loop.most_steps > 1 and step == loop.first_step:  # Otherwise `--watch` has seen each step.
                step += _steps_taken(loop) - 1
            self.recorder.clock.end_call(loop.progress, step)
            known, optimizer = loop.known, loop.optimizer
            known.latest = step
            given: Any = logs if type(logs) is dict or isinstance(logs, Mapping) else {}
            names, values = tuple(given), set_aside(given.values())
            if optimizer.has_stepped():
                if step == loop.first_step:
                    names, values = names + optimizer.names, values + loop.settings
                else:  # The settings are those of the call's first step, and the logs those of its last.
                    heading: _Heading = optimizer.names, known.suffix, "train"
                    self._pending.append((heading, loop.settings, loop.first_step, now))
            self._pending.append(((names, known.suffix, "train"), values, step, now))
            if now >= self._due or not loop.fitting:
                self._flush()
            if self._observer is None:
                self._check_later(loop.model())
            elif not loop.fitting:
                self._observer.training_ended(loop.model(), fitting=False)
        except Exception as error:
            self.recorder.fault(_DOING, error)
        return logs

    @_guarded
    def _raised(self, call: object) -> None:
        self._fitting.pop(threading.get_ident(), None)
        self.recorder.clock.retract()
        self._flush()

    @_guarded
    def _evaluation_ended(self, phase: Phase, outer: Phase | None, completed: bool) -> None:
        """An evaluation has ended.

        If it raised, this comes only with garbage collection, perhaps much later.
        """
        if self.recorder.clock.phase == phase:
            if self._observer is not None:
                self._observer.evaluation_ended(completed)
            self.recorder.clock.pause(phase=outer)

    def _begin(self, model: KerasModel, optimizer: KerasOptimizer, fitting: bool) -> _RunningLoop:
        read = optimizers.read_setting if self._observer is None else self._observer.setting
        settings = optimizers.OptimizerSettings(optimizer, read)
        progress, several = self.recorder.clock.own(), fitting and optimizers.takes_several_steps(model)
        loop = _RunningLoop(weakref.ref(model), fitting, settings, progress, self._known(model), several)
        if fitting:
            self._fitting[threading.get_ident()] = loop
        if self._observer is not None:
            self._observer.training_began(model, fitting, loop.known.suffix)
        return loop

    def _note_last_step(self, epochs_done: int) -> None:
        params, clock = self._params.get(threading.get_ident(), {}), self.recorder.clock
        steps, epochs = params.get("steps"), params.get("epochs")
        clock.own().last = clock.steps + steps * (epochs - epochs_done) - 1 if steps and epochs else None

    def _known(self, model: KerasModel) -> _TrainedModel:
        if model not in self._models:
            self._models[model] = _TrainedModel(f"@model{nth}" if (nth := next(self._numbers)) > 1 else "")
        return self._models[model]

    def _flush(self) -> None:
        with self._lock:
            self._due = time.time() + _PENDING_SECONDS
            rows = [self._pending.popleft() for _ in range(len(self._pending))]
            for (names, suffix, phase), alike in groupby(rows, itemgetter(0)):
                _, values, steps, times = transposed([*alike])
                columns: dict[str, Sequence[Any]] = {"loss" + suffix: [None] * len(steps)}
                for name, column in _flattened(zip(names, transposed(values), strict=True)):
                    if name.startswith("learning_rate") and set(map(type, column)) != {np.float32}:
                        column = self._schedules.worked_out(column)
                    if not any(value is not None for value in columns.get(name + suffix, ())):
                        columns[name + suffix] = _numbers_in(column)
                self.recorder.report_steps(Report(columns, steps, times, phase))
        if (
            rows
            and self._observer is None
            and (found := nonfinite.in_history(self.recorder.recording.history))
        ):
            self.recorder.find("non-finite", found, unless_known=True)

    def _check_later(self, model: KerasModel) -> None:
        self._unchecked[model] = None
        if len(self._unchecked) > _UNCHECKED_MODELS:
            self._check_weights(next(iter(self._unchecked)))

    def _check_weights(self, model: KerasModel) -> None:
        del self._unchecked[model]
        if "non-finite" not in self.recorder.recording.findings:
            weights = _weights_of(model)
            if count := sum(map(_is_nonfinite, weights)):
                found = nonfinite.in_weights(count, len(weights), self._models[model].latest)
                self.recorder.find("non-finite", found, unless_known=True)


def _steps_taken(loop: _RunningLoop) -> int:
    """How many steps a call took.

    An epoch's last may run out of data, which only the optimizer's count shows.
    """
    if loop.iterations is None or optimizers.scales_loss(optimizer := loop.optimizer.optimizer):
        return loop.most_steps
    taken = int(optimizers.iterations(optimizer)) - int(loop.iterations)
    return taken if 0 < taken < loop.most_steps else loop.most_steps


def transposed(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """The columns of some rows. `zip(*rows)` would set off the cycle collector with an iterator for each."""
    return [[*map(itemgetter(place), rows)] for place in range(len(rows[0]))]


def _flattened(columns: Iterable[tuple[Any, Sequence[Any]]]) -> Iterator[tuple[str, Sequence[Any]]]:
    """The columns by name. A metric may give a dict, each of whose entries Keras shows under its own name."""
    for name, column in columns:
        if isinstance(column[0], Mapping):
            keys = dict.fromkeys(key for entries in column for key in entries)
            yield from _flattened((key, [entries.get(key) for entries in column]) for key in keys)
        else:
            yield str(name), column


def _numbers_in(column: Sequence[Any]) -> Sequence[Any]:
    if set(map(type, column)) <= {np.float32, type(None)}:
        return column
    arrays = [None if value is None else numbers(value) for value in column]
    return [array if array is None or array.ndim else array[()] for array in arrays]


def numbers(value: Any) -> Array | None:
    """A private copy, or None for what is no array of numbers."""
    try:
        array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    except (ValueError, TypeError):  # Such as a list of tensors of several shapes.
        return None
    return None if array.dtype.kind in "OSU" else array


def _weights_of(model: KerasModel) -> list[TfVariable]:
    """A model's weights. `tf_keras` refuses to list those of a model that was never called, such as a GAN."""
    if model.built or not hasattr(model, "layers"):
        return list(model.weights)
    return [weight for layer in model.layers for weight in _weights_of(layer)]


def _is_nonfinite(weight: TfVariable) -> bool:
    """Whether a weight holds NaN or infinity. An infinity in a constant, such as a mask, does not count."""
    if not tf.as_dtype(weight.dtype).is_floating or (value := view_of(read_variable(weight))) is None:
        return False
    stats, learnt = stats_of(value), weight.trainable or "moving" in weight.name
    return stats.first_nonfinite is not None if learnt else stats.nan > 0
