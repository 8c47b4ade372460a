"""Follows Keras's training in one capture: drives the clock, keeps the history, and minds NaN.

A step only puts its numbers aside. They are recorded a few times a second, which costs less than one by one,
and does not make each step wait for an accelerator.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from itertools import count, groupby
from typing import Any, Concatenate, ParamSpec
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb._tf import optimizers
from tfnb._tf.eager import EagerTensor
from tfnb.graph.packing import is_remote
from tfnb.record.clock import Phase
from tfnb.record.finding import Finding
from tfnb.record.recorder import Recorder
from tfnb.record.serial import Job, Serial
from tfnb.record.wording import number
from tfnb.runtimes.watch.inventory import unwrap, value_of
from tfnb.stats import stats_of

_PENDING_SECONDS = 0.2
_UNCHECKED_MODELS = 4  # So many are kept alive until their weights have been looked at.
_USE_WATCH = "Run it again with --watch to learn the op, the layer and the row of data where that begins."

_P = ParamSpec("_P")


@dataclass(slots=True)
class _Report:
    """What Keras says of a step. `suffix` sets apart the series of a capture's later models."""

    values: dict[str, Any]
    suffix: str
    step: int
    phase: Phase
    time: float


@dataclass(slots=True)
class _Call:
    """A call of a training function, and how things stood before it."""

    model: Any
    fitting: bool
    first_step: int
    most_steps: int
    iterations: Any
    settings: dict[str, Any]


def _guarded(method: Callable[Concatenate[Follower, _P], None]) -> Callable[Concatenate[Follower, _P], None]:
    @wraps(method)
    def guarded(follower: Follower, /, *args: _P.args, **kwargs: _P.kwargs) -> None:
        try:
            method(follower, *args, **kwargs)
        except Exception as error:
            follower.recorder.fault("following Keras", error)

    return guarded


class Follower:
    """The `Listener` of one capture. `meet` is told of the model as a `fit` or a lone step begins."""

    def __init__(self, recorder: Recorder, meet: Callable[[Any, bool], None] | None) -> None:
        self.recorder = recorder
        self._meet = meet
        self._fitting: int | None = None  # The id of the model whose `fit` is under way.
        self._call: _Call | None = None
        self._pending: deque[_Report] = deque()
        self._jobs: deque[Job] = deque()
        self._turn = Serial()
        self._due = 0.0
        self._suffixes = WeakKeyDictionary[Any, str]()
        self._numbers = count(1)
        self._unchecked: dict[Any, int] = {}  # Each model's latest step.
        self._schedules = _Schedules()

    @_guarded
    def calling(self, model: Any, fitting: bool) -> None:
        clock, optimizer = self.recorder.clock, getattr(model, "optimizer", None)
        if self._meet is not None and not (fitting and self._fitting == id(model)):
            self._meet(model, fitting)
        self._fitting = id(model) if fitting else None
        clock.announce()
        most = optimizers.steps_per_call(model) if fitting else 1
        iterations = optimizers.iterations(optimizer) if most > 1 else None
        settings = {
            "learning_rate": optimizers.learning_rate(optimizer),
            "loss_scale": optimizers.loss_scale(optimizer),
        }
        self._call = _Call(model, fitting, clock.steps - 1, most, iterations, settings)

    @_guarded
    def returned(self, logs: Any) -> None:
        call, self._call, clock = self._call, None, self.recorder.clock
        if call is None:
            clock.pause()
            return
        counted = clock.steps > call.first_step + 1  # `--watch` saw each step.
        clock.pause(0 if counted else call.first_step + _steps_taken(call))
        step = self._unchecked[call.model] = clock.steps - 1
        values = dict(_flattened(logs))
        settings = {name: value for name, value in call.settings.items() if name not in values}
        if step == call.first_step:
            self._put(call.model, values | settings, step, "train")
        else:  # The settings are those of the call's first step, and the logs those of its last.
            self._put(call.model, settings, call.first_step, "train")
            self._put(call.model, values, step, "train")
        if not call.fitting or time.monotonic() >= self._due:
            self._flush()
        if len(self._unchecked) > _UNCHECKED_MODELS:
            self._check_weights(next(iter(self._unchecked)))

    @_guarded
    def raised(self) -> None:
        self._call = self._fitting = None
        self.recorder.clock.retract()
        self._flush()

    def postpone(self, job: Job) -> None:
        """In a step of `fit`, leave a job until the history is next recorded. Any thread may call it."""
        self._jobs.append(job)
        if (call := self._call) is None or not call.fitting:
            self._turn.submit(self._run_jobs)

    @_guarded
    def validating(self, begun: bool) -> None:
        if begun:
            self._flush()
        if begun or self.recorder.clock.phase == "validation":
            self.recorder.clock.pause(phase="validation" if begun else None)

    @_guarded
    def epoch_ended(self, model: Any, logs: Mapping[str, Any]) -> None:
        results = {name: value for name, value in _flattened(logs) if name.startswith("val_")}
        if results and model in self._unchecked:
            self._put(model, results, self._unchecked[model], "validation")
        self._flush()

    @_guarded
    def fit_ended(self, model: Any) -> None:
        self._fitting = None
        self._flush()
        if model in self._unchecked:
            self._check_weights(model)

    @_guarded
    def close(self) -> None:
        self._flush()
        for model in list(self._unchecked):
            self._check_weights(model)

    def _put(self, model: Any, values: dict[str, Any], step: int, phase: Phase) -> None:
        if (suffix := self._suffixes.get(model)) is None:
            nth = next(self._numbers)
            suffix = self._suffixes[model] = f"@model{nth}" if nth > 1 else ""
        values = {name: _aside(value) for name, value in values.items()}
        self._pending.append(_Report(values, suffix, step, phase, time.time()))

    def _run_jobs(self) -> None:
        while self._jobs:
            self._jobs.popleft()()

    def _flush(self) -> None:
        self._due = time.monotonic() + _PENDING_SECONDS
        self._turn.submit(self._run_jobs)
        reports = [self._pending.popleft() for _ in range(len(self._pending))]
        self._schedules.work_out([report.values for report in reports])
        for report in reports:
            arrays = {
                name + report.suffix: array
                for name, value in report.values.items()
                if (array := _numbers(value)) is not None
            }
            self.recorder.report(arrays, report.step, report.phase, report.time)
        if reports:
            self._check_losses()

    def _check_losses(self) -> None:
        recording = self.recorder.recording
        bad = [
            (record.step, name, record.stats)
            for name, series in recording.history.copy().items()
            if (record := series.first_nonfinite) and "loss" in name and not name.startswith("loss_scale")
        ]
        if bad and "non-finite" not in recording.findings:
            step, name, stats = min(bad, key=lambda found: (found[0], found[1] != "loss"))
            value = "NaN" if stats.nan else number(np.inf if stats.posinf else -np.inf)
            self._find(f"`{name}` became {value} at step {step:,}", step, name.startswith("val_"))

    def _check_weights(self, model: Any) -> None:
        step = self._unchecked.pop(model)
        if "non-finite" in self.recorder.recording.findings:
            return
        weights = _weights_of(model)
        if spoilt := sum(map(_is_spoilt, weights)):
            self._find(
                f"NaN or Inf in {spoilt:,} of {len(weights):,} weights by the end of step {step:,}", step
            )

    def _find(self, headline: str, step: int, in_validation: bool = False) -> None:
        if in_validation:
            advice = "Look for NaN or Inf in the validation data. If there is none, the weights are at fault."
            advice += "" if self.recorder.watching else " Then --watch tells where that begins."
        else:
            advice = "Where that began was out of sight." if self.recorder.watching else _USE_WATCH
        finding = Finding("non-finite", "error", f"{headline}\n{advice}", step)
        self.recorder.find("non-finite", finding, unless_known=True)


class _Schedules:
    """Works out scheduled learning rates, many in one call. A schedule with side effects is never run."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Any]] = {}

    def work_out(self, reports: list[dict[str, Any]]) -> None:
        """Put its value, or None, in the place of each `Scheduled`."""
        due = [one for one in reports if isinstance(one.get("learning_rate"), optimizers.Scheduled)]
        for _, group in groupby(due, lambda one: id(one["learning_rate"].schedule)):
            alike = list(group)
            function = self._function(alike[0]["learning_rate"].schedule)
            counts = [_numbers(one["learning_rate"].iteration) for one in alike]
            steps = [0 if taken is None else int(taken) for taken in counts]
            rates = function(tf.constant(steps, tf.int64)).numpy() if function else [None] * len(alike)
            for one, rate in zip(alike, rates, strict=True):
                one["learning_rate"] = rate

    def _function(self, schedule: Any) -> Any:
        if id(schedule) not in self._known:
            self._known[id(schedule)] = schedule, _traced(schedule)  # Held, so that its id stays its own.
        return self._known[id(schedule)][1]


def _traced(schedule: Any) -> Any:
    def rate(step: Any) -> Any:
        return tf.cast(schedule(step), tf.float32)

    def rates(steps: Any) -> Any:
        return tf.map_fn(one, steps, fn_output_signature=tf.float32)

    try:
        one = tf.function(rate).get_concrete_function(tf.TensorSpec([], tf.int64))
    except Exception:  # It is written for eager steps only.
        return None
    if not optimizers.is_pure(one):
        return None
    return tf.function(rates, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.int64))


def _steps_taken(call: _Call) -> int:
    """The last call of an epoch may run out of data, which only the optimizer's count shows."""
    if call.iterations is None or optimizers.scales_loss(optimizer := call.model.optimizer):
        return call.most_steps
    taken = int(optimizers.iterations(optimizer)) - int(call.iterations)
    return taken if 0 < taken < call.most_steps else call.most_steps


def _flattened(logs: Any) -> Iterator[tuple[str, Any]]:
    """As Keras has them, with the loss first."""
    for name in sorted(logs, key=lambda name: name != "loss") if isinstance(logs, Mapping) else ():
        if isinstance(value := logs[name], Mapping):
            yield from _flattened(value)
        else:
            yield str(name), value


def _aside(value: Any) -> Any:
    """A tensor on the host is copied out. Held, it would split the heap that the next step wants whole."""
    if type(value) is EagerTensor and not is_remote(value.device):
        return value.numpy()
    return value._replace(iteration=_aside(value.iteration)) if type(value) is optimizers.Scheduled else value


def _numbers(value: Any) -> NDArray[Any] | None:
    """A private copy, or None for what holds no numbers."""
    array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    return None if array.dtype.kind in "OSU" else array


def _weights_of(model: Any) -> list[Any]:
    """`tf_keras` refuses to list the weights of a model that was never called, as a GAN is not."""
    if model.built or not hasattr(model, "layers"):
        return list(model.weights)
    return [weight for layer in model.layers for weight in _weights_of(layer)]


def _is_spoilt(weight: Any) -> bool:
    """An infinity in a constant, such as a mask, is meant to be."""
    if not tf.as_dtype(weight.dtype).is_floating or (value := value_of(unwrap(weight))) is None:
        return False
    stats, learnt = stats_of(value), weight.trainable or "moving" in weight.name
    return stats.first_nonfinite is not None if learnt else stats.nan > 0
