"""Follows Keras's training in one capture: drives the clock, keeps the history, and minds NaN.

A step only puts its numbers aside. They are recorded a few times a second, which costs less than one by one,
and does not make each step wait for an accelerator.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from itertools import count
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb._tf import optimizers
from tfnb._tf.steps import set_aside, view_of
from tfnb._tf.variables import read_variable
from tfnb.diagnose.findings import nonfinite
from tfnb.record.clock import Phase
from tfnb.record.recorder import Recorder
from tfnb.runtimes.schedules import Schedules
from tfnb.stats import stats_of

_PENDING_SECONDS = 0.2
_SETTINGS = "learning_rate", "loss_scale"
_UNCHECKED_MODELS = 4  # So many are kept alive until their weights have been looked at.

_P = ParamSpec("_P")
_T = TypeVar("_T")


class LoopObserver(Protocol):
    """What `--watch` is told of Keras's loops, on the thread that runs them."""

    def training_began(self, model: Any, fitting: bool) -> None:
        """A `fit` or a `train_on_batch` is about to take its first step."""

    def training_ended(self, model: Any, fitting: bool) -> None: ...

    def evaluation_began(self, model: Any, phase: Phase) -> None: ...

    def evaluation_ended(self, completed: bool) -> None: ...


class _Report(NamedTuple):
    """What Keras says of a step. `suffix` sets apart the series of a capture's later models."""

    names: Sequence[Any]
    values: Sequence[Any]
    suffix: str
    step: int
    phase: Phase
    time: float


@dataclass(slots=True)
class _Model:
    """What is known of a model that has trained."""

    suffix: str
    latest: int = 0  # Its latest step.


class _Call(NamedTuple):
    """A call of a training function, and how things stood before it."""

    model: Any
    fitting: bool
    first_step: int
    most_steps: int
    iterations: Any
    settings: tuple[Any, Any]
    optimizer: optimizers.Settings


def _guarded(
    method: Callable[Concatenate[Follower, _P], _T],
) -> Callable[Concatenate[Follower, _P], _T | None]:
    @wraps(method)
    def guarded(follower: Follower, /, *args: _P.args, **kwargs: _P.kwargs) -> _T | None:
        try:
            return method(follower, *args, **kwargs)
        except Exception as error:
            follower.recorder.fault("following Keras", error)
            return None

    return guarded


class Follower:
    """The `Listener` of one capture. Each thread may train a model of its own."""

    def __init__(self, recorder: Recorder, observer: LoopObserver | None) -> None:
        self.recorder = recorder
        self._observer = observer
        # For each thread, the id of the model whose `fit` is under way, and its optimizer.
        self._fitting: dict[int, tuple[int, optimizers.Settings]] = {}
        self._pending: deque[_Report] = deque()
        self._lock = threading.RLock()
        self._due = 0.0
        self._models, self._numbers = WeakKeyDictionary[Any, _Model](), count(1)
        self._unchecked: dict[Any, None] = {}  # The models whose weights are still to be looked at.
        self._schedules = Schedules()

    @_guarded
    def calling(self, model: Any, fitting: bool) -> _Call:
        optimizer, thread = getattr(model, "optimizer", None), threading.get_ident()
        under_way, settings = self._fitting.get(thread, (0, None))
        if not (fitting and under_way == id(model) and settings and settings.optimizer is optimizer):
            settings = optimizers.Settings(optimizer)
            if fitting:
                self._fitting[thread] = id(model), settings
            if self._observer is not None:
                self._observer.training_began(model, fitting)
        step = self.recorder.clock.announce()
        most = optimizers.steps_per_call(model) if fitting else 1
        iterations = optimizers.iterations(optimizer) if most > 1 else None
        return _Call(model, fitting, step, most, iterations, settings.read(), settings)

    @_guarded
    def returned(self, call: _Call | None, logs: Any) -> None:
        clock = self.recorder.clock
        if call is None:
            clock.pause()
            return
        step = clock.here.latest or 0
        if step == call.first_step and call.most_steps > 1:  # Otherwise `--watch` has seen each step.
            step += _steps_taken(call) - 1
        clock.pause(step + 1)
        if (known := self._models.get(call.model)) is None:
            nth = next(self._numbers)
            known = self._models[call.model] = _Model(f"@model{nth}" if nth > 1 else "")
        known.latest, logs, now = step, logs if isinstance(logs, dict | Mapping) else {}, time.time()
        names, values = [*logs, *_SETTINGS], set_aside([*logs.values(), *call.settings])
        if not call.optimizer.has_stepped():
            del names[-2:], values[-2:]
        elif (
            step != call.first_step
        ):  # The settings are those of the call's first step, the logs of its last.
            self._pending.append(
                _Report(names[-2:], values[-2:], known.suffix, call.first_step, "train", now)
            )
            del names[-2:], values[-2:]
        self._pending.append(_Report(names, values, known.suffix, step, "train", now))
        if not call.fitting or now >= self._due:
            self._flush()
        if self._observer is None:
            self._unchecked[call.model] = None
            if len(self._unchecked) > _UNCHECKED_MODELS:
                self._check_weights(next(iter(self._unchecked)))
        elif not call.fitting:
            self._observer.training_ended(call.model, fitting=False)

    @_guarded
    def raised(self) -> None:
        self._fitting.pop(threading.get_ident(), None)
        self.recorder.clock.retract()
        self._flush()

    @_guarded
    def evaluation_began(self, model: Any, phase: Phase) -> Callable[[bool], None]:
        self._flush()
        outer = self.recorder.clock.phase
        self.recorder.clock.pause(phase=phase)
        if self._observer is not None:
            self._observer.evaluation_began(model, phase)
        return partial(self._evaluation_ended, phase, outer if outer == "validation" != phase else None)

    @_guarded
    def epoch_ended(self, model: Any, logs: Mapping[str, Any]) -> None:
        results = {name: value for name, value in logs.items() if str(name).startswith("val_")}
        if results and (known := self._models.get(model)) is not None:
            report = _Report(
                [*results], [*results.values()], known.suffix, known.latest, "validation", time.time()
            )
            self._pending.append(report)
        self._flush()

    @_guarded
    def fit_ended(self, model: Any) -> None:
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

    @_guarded
    def _evaluation_ended(self, phase: Phase, outer: Phase | None, completed: bool) -> None:
        """An evaluation that has raised is told of only when its garbage is collected, perhaps much later."""
        if self.recorder.clock.phase == phase:
            if self._observer is not None:
                self._observer.evaluation_ended(completed)
            self.recorder.clock.pause(phase=outer)

    def _flush(self) -> None:
        with self._lock:
            self._due = time.time() + _PENDING_SECONDS
            reports = [self._pending.popleft() for _ in range(len(self._pending))]
            values = [_named(report.names, report.values) for report in reports]
            self._schedules.work_out(values)
            self.recorder.report_steps(
                [
                    (
                        {
                            name + suffix: array
                            for name, value in own.items()
                            if (array := numbers(value)) is not None
                        },
                        step,
                        phase,
                        when,
                    )
                    for own, (_, _, suffix, step, phase, when) in zip(values, reports, strict=True)
                ]
            )
        if (
            reports
            and self._observer is None
            and (found := nonfinite.in_history(self.recorder.recording.history))
        ):
            self.recorder.find("non-finite", found, unless_known=True)

    def _check_weights(self, model: Any) -> None:
        del self._unchecked[model]
        if "non-finite" not in self.recorder.recording.findings:
            weights = _weights_of(model)
            if count := sum(map(_is_nonfinite, weights)):
                found = nonfinite.in_weights(count, len(weights), self._models[model].latest)
                self.recorder.find("non-finite", found, unless_known=True)


def _steps_taken(call: _Call) -> int:
    """The last call of an epoch may run out of data, which only the optimizer's count shows."""
    if call.iterations is None or optimizers.scales_loss(optimizer := call.model.optimizer):
        return call.most_steps
    taken = int(optimizers.iterations(optimizer)) - int(call.iterations)
    return taken if 0 < taken < call.most_steps else call.most_steps


def _named(names: Sequence[Any], values: Sequence[Any]) -> dict[str, Any]:
    """As Keras has them, with the loss first. Of two with one name, the first counts."""
    found: dict[str, Any] = {"loss": None}
    for name, value in zip(names, values, strict=True):
        if type(value) is not np.float32 and isinstance(value, Mapping):
            found |= {
                key: inner for key, inner in _named([*value], [*value.values()]).items() if inner is not None
            }
        elif value is not None and found.get(name) is None:
            found[str(name)] = value
    return found


def numbers(value: Any) -> NDArray[Any] | None:
    """A private copy, or None for what is no array of numbers."""
    if type(value) is np.float32:
        return np.array(value)
    try:
        array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    except (ValueError, TypeError):  # Such as a list of tensors of several shapes.
        return None
    return None if array.dtype.kind in "OSU" else array


def _weights_of(model: Any) -> list[Any]:
    """`tf_keras` refuses to list the weights of a model that was never called, as a GAN is not."""
    if model.built or not hasattr(model, "layers"):
        return list(model.weights)
    return [weight for layer in model.layers for weight in _weights_of(layer)]


def _is_nonfinite(weight: Any) -> bool:
    """An infinity in a constant, such as a mask, is meant to be."""
    if not tf.as_dtype(weight.dtype).is_floating or (value := view_of(read_variable(weight))) is None:
        return False
    stats, learnt = stats_of(value), weight.trainable or "moving" in weight.name
    return stats.first_nonfinite is not None if learnt else stats.nan > 0
