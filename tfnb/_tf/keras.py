"""Listens to the loops of Keras 3 and `tf_keras`, and imports neither, nor TensorFlow.

A wrapper around the training function would be on the stack while the user's model is traced, and so in the
stack trace of every op and in the text of every error. A callback would show in the user's list, and would
run either late, on another thread, or at the price of Keras's asynchronous dispatch. So these hooks do their
work as an attribute is looked up, and have returned by the time that it is called.
"""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce, wraps
from types import FrameType, ModuleType
from typing import Any, NamedTuple, Protocol

from tfnb._tf.aliases import CallbackList, KerasMetric, KerasModel
from tfnb._tf.frames import locals_of, module_of, outward
from tfnb._tf.hooks import hook
from tfnb.record.clock import Phase

_LOOPS = ("fit", "train_on_batch")  # These look the training function up only to call it.
_DATA = ("x", "y", "sample_weight")
_PHASES: dict[str, Phase] = {"fit": "train", "evaluate": "evaluate", "predict": "predict"}
_MOST_INPUTS = 1000  # A longer list holds examples.


class Data(NamedTuple):
    """The data that `fit`, `evaluate` or `predict` was given."""

    arrays: Mapping[str, Any] = {}  # By names such as `y` and `x['age']`.
    first_row: int = 0  # Where it starts in the user's arrays. `validation_split` takes the last rows.
    source: Any = None  # The `x`, if that is not arrays: a dataset or a generator, say.
    class_weight: Mapping[Any, float] | None = None
    rest: Mapping[str, Any] = {}  # The rows after `arrays`, which `validation_split` has cut off.


class FitArguments(NamedTuple):
    """The arguments of a `fit` that matter to tfnb."""

    train: Data = Data()
    validation: Data = Data()
    best_by: Sequence[str] = ()  # The metrics by which its callbacks restore or save the best weights.
    shuffles: bool = True  # `fit` shuffles arrays unless it is told not to.


class StoppedLoop(NamedTuple):
    """Where one of Keras's loops stood when it raised."""

    phase: Phase
    given: tuple[Any, ...]  # Its `x`, `y` and `sample_weight`.
    data: Data
    batch_size: int
    batch: int | None  # Within its epoch.
    step: int | None  # Of `fit`.
    shuffles: bool


class LoopListener(Protocol):
    """Is told how training goes, on the thread that trains. It must not raise."""

    def fit_began(self, params: Mapping[str, Any]) -> None:
        """A `fit` begins. `params` are those that Keras gives its callbacks."""

    def calling(self, model: KerasModel, fitting: bool) -> Callable[[Any], Any] | None:
        """The training function is about to be called, by `fit` or else by `train_on_batch`.

        The returned function, if any, is given the logs and gives them back. If the call raises, that
        function is dropped unused, which the listener can notice through a weak reference.
        """

    def evaluation_began(self, model: KerasModel, phase: Phase) -> Callable[[bool], None] | None:
        """Validation, `evaluate` or `predict` begins.

        The returned function is told whether that ran to its end.
        """

    def epoch_ended(self, model: KerasModel, epoch: int, logs: Mapping[str, Any]) -> None:
        """An epoch has ended. `logs` includes the results of validation."""

    def fit_ended(self, model: KerasModel) -> None:
        """A `fit` has run to its end, or a callback has stopped it."""


@contextmanager
def listening(keras: ModuleType, listener: Callable[[], LoopListener | None]) -> Iterator[None]:
    """Hook the package `keras`. `listener` returns the current listener, if there is one."""
    loops, lists = _LoopHooks(listener), keras.callbacks.CallbackList
    with ExitStack() as hooks:
        hooks.enter_context(hook(keras.Model, "train_function", lambda _: _TrainFunction(listener), new=True))
        history = keras.callbacks.History
        hooks.enter_context(hook(history, "on_epoch_end", loops.ending_epoch, takes="self epoch logs"))
        for name, tell in (
            ("on_train_begin", loops.fit_begins),
            ("on_test_begin", partial(loops.evaluation_begins, "evaluate")),
            ("on_test_end", loops.evaluation_ends),
            ("on_predict_begin", partial(loops.evaluation_begins, "predict")),
            ("on_predict_end", loops.evaluation_ends),
            ("on_train_end", loops.fit_ends),
        ):
            hooks.enter_context(hook(lists, name, partial(_Method, tell)))
        yield


@contextmanager
def on_use(keras: ModuleType, tell: Callable[[], None]) -> Iterator[None]:
    """Call `tell` whenever one of Keras's loops is about to run, on whichever backend."""
    with ExitStack() as hooks:
        for name in ("make_train_function", "make_test_function", "make_predict_function"):
            hooks.enter_context(hook(keras.Model, name, partial(_Method, lambda _: tell())))
        yield


def loop_frame(phase: Phase, within: FrameType | None = None) -> FrameType | None:
    """The innermost of Keras's loops for this phase, in the stack of `within` or else of this thread."""
    name = {"train": "fit", "validation": "evaluate"}.get(phase, phase)
    frames = (frame for frame in outward(within or sys._getframe()) if frame.f_code.co_name == name)
    return next((frame for frame in frames if _is_keras(frame)), None)


def data_given(phase: Phase, within: FrameType | None = None) -> Data:
    """The data given to the innermost loop of this phase, in the stack of `within` or of this thread."""
    fit = locals_of(loop_frame("train", within) if phase == "validation" else None)
    given = locals_of(loop_frame(phase, within))
    data = _data([*map(given.get, _DATA)], given.get("class_weight"), _rows_cut_off(fit))
    return data._replace(rest=_validation_of(given).arrays) if _rows_cut_off(given) else data


def fit_given() -> FitArguments:
    """The arguments of the `fit` that this thread is in. They are empty if it is in none."""
    fit = locals_of(loop_frame("train"))
    callbacks = getattr(fit.get("callbacks"), "callbacks", ())
    best_by = [
        str(own.get("monitor"))
        for own in map(vars, callbacks)
        if own.get("restore_best_weights") is True or own.get("save_best_only") is True
    ]
    train = _data([*map(fit.get, _DATA)], fit.get("class_weight"), 0)
    return FitArguments(train, _validation_of(fit), best_by, fit.get("shuffle") is not False)


def attributes_of(source: Any) -> Mapping[str, Any]:
    """The attributes of a `PyDataset`, or the local variables of a generator."""
    frame = getattr(source, "gi_frame", None)
    return locals_of(frame) if isinstance(frame, FrameType) else dict(getattr(source, "__dict__", {}))


def metrics_of(model: KerasModel) -> list[tuple[str, KerasMetric]]:
    """The metrics that a model was compiled with, under the names that its logs give them."""
    compiled = vars(model).get("_compile_metrics") or vars(model).get("compiled_metrics")
    outputs = (*getattr(compiled, "_flat_metrics", ()), *getattr(compiled, "_flat_weighted_metrics", ()))
    named = (own for own in outputs if getattr(own, "output_name", None))  # tf_keras renames the metrics.
    prefixes = {id(metric): f"{own.output_name}_" for own in named for metric in own.metrics}
    return [
        (f"{prefixes.get(id(metric), '')}{metric.name}", metric)
        for metric in getattr(compiled, "metrics", ())
    ]


def metric_names(model: KerasModel) -> list[str]:
    """The metrics that `compile` was given as strings."""
    compiled = vars(model).get("_compile_metrics") or vars(model).get("compiled_metrics")
    given = getattr(compiled, "_user_metrics", None)
    return [metric for metric in given if isinstance(metric, str)] if isinstance(given, list | tuple) else []


def stopped_loop(within: FrameType) -> StoppedLoop | None:
    """The innermost of Keras's loops in the stack of an exception."""
    names = [frame.f_code.co_name for frame in outward(within) if _is_keras(frame)]
    if (name := next((name for name in names if name in _PHASES), None)) is None:
        return None
    phase = "validation" if name == "evaluate" and "fit" in names else _PHASES[name]
    given, fit = locals_of(loop_frame(phase, within)), locals_of(loop_frame("train", within))
    steps = getattr(fit.get("callbacks"), "params", {}).get("steps")
    batch, epoch = given.get("begin_step", given.get("step")), fit.get("epoch")
    is_counted = phase == "train" and batch is not None and epoch is not None and (steps or not epoch)
    return StoppedLoop(
        phase,
        tuple(map(given.get, _DATA)),
        data_given(phase, within),
        given.get("batch_size") or 32,
        batch,
        (epoch - fit["initial_epoch"]) * (steps or 0) + batch if is_counted else None,
        bool(given.get("shuffle")),
    )


def latest_logs(phase: Phase) -> Mapping[str, Any]:
    """What the loop that this thread is in has reported of its latest batch."""
    logs = locals_of(loop_frame(phase)).get("logs")
    return logs if isinstance(logs, Mapping) else {}


def _data(given: Sequence[Any], class_weight: Any, first_row: int) -> Data:
    arrays = {
        path: part for name, nest in zip(_DATA, given, strict=True) for path, part in _arrays_in(nest, name)
    }
    return Data(
        arrays, first_row * bool(arrays), None if arrays else given[0], class_weight and dict(class_weight)
    )


def _validation_of(fit: Mapping[str, Any]) -> Data:
    return _data([fit.get(f"val_{name}") for name in _DATA], None, _rows_cut_off(fit))


def _rows_cut_off(fit: Mapping[str, Any]) -> int:
    """How many rows come before those that `validation_split` has taken."""
    was_split = fit.get("validation_split") and fit.get("val_x") is not None
    return next((len(part) for _, part in _arrays_in(fit.get("x"), "")), 0) if was_split else 0


def _arrays_in(nest: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The arrays of a nest with their paths, in the order of a batch, where a dict's keys are sorted."""
    if hasattr(nest, "__array__"):
        yield path, nest
    elif isinstance(nest, Mapping) or (isinstance(nest, list | tuple) and len(nest) <= _MOST_INPUTS):
        for key, part in (
            sorted(nest.items(), key=lambda pair: str(pair[0]))
            if isinstance(nest, Mapping)
            else enumerate(nest)
        ):
            yield from _arrays_in(part, f"{path}[{key!r}]")


def _is_keras(frame: FrameType) -> bool:
    return module_of(frame).startswith(("keras.", "tf_keras."))


class _LoopHooks:
    """Turns attribute look-ups into calls of the listener.

    Keras does not signal a loop that has raised, so that is noticed when its callbacks are collected.
    """

    def __init__(self, listener: Callable[[], LoopListener | None]) -> None:
        self._fits = weakref.WeakSet[Any]()  # The list of callbacks of each.
        self._listener = listener
        self._evaluations = weakref.WeakKeyDictionary[Any, Any]()  # By their lists of callbacks.

    def evaluation_begins(self, phase: Phase, callbacks: CallbackList) -> None:
        model, phase = getattr(callbacks, "model", None), "validation" if callbacks in self._fits else phase
        if (listener := self._listener()) is not None and (ended := listener.evaluation_began(model, phase)):
            self._evaluations[callbacks] = ended, weakref.finalize(callbacks, ended, False)

    def evaluation_ends(self, callbacks: CallbackList) -> None:
        if callbacks in self._evaluations:
            ended, unfinished = self._evaluations.pop(callbacks)
            unfinished.detach()
            ended(True)

    def fit_begins(self, callbacks: CallbackList) -> None:
        self._fits.add(callbacks)
        if (listener := self._listener()) is not None:
            listener.fit_began(getattr(callbacks, "params", None) or {})

    def fit_ends(self, callbacks: CallbackList) -> None:
        self._fits.discard(callbacks)
        if (listener := self._listener()) is not None:
            listener.fit_ended(getattr(callbacks, "model", None))

    def ending_epoch(self, original: Callable[..., None]) -> Callable[..., None]:
        @wraps(original)  # `History` calls none of the user's code, so a wrapper does no harm here.
        def on_epoch_end(history: Any, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
            original(history, epoch, logs)
            if (listener := self._listener()) is not None:
                listener.epoch_ended(history.model, epoch, logs or {})

        return on_epoch_end


class _Stage(partial[Any]):
    """`x @ _Stage(f)` is `f(x)` with no Python frame between, so `reduce` can chain functions unseen."""

    __rmatmul__ = partial.__call__


class _Method:
    """A method that calls `tell` whenever it is looked up on an instance."""

    def __init__(self, tell: Callable[[Any], None], method: Any) -> None:
        self._tell, self._method = tell, method

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None:
            self._tell(instance)
        return self._method.__get__(instance, owner)


class _TrainFunction:
    """A descriptor for `Model.train_function`. The function itself stays in the model's own dictionary."""

    def __init__(self, listener: Callable[[], LoopListener | None]) -> None:
        self._listener = listener

    def __get__(self, model: KerasModel, owner: type) -> Any:
        if model is None:
            return self
        function, caller = self._stored(model), sys._getframe(1)
        loop = caller.f_code.co_name
        if loop not in _LOOPS or not _is_keras(caller) or not (listener := self._listener()):
            return function
        if not callable(function) or (returned := listener.calling(model, loop == "fit")) is None:
            return function
        return partial(reduce, operator.matmul, (_Stage(function), _Stage(returned)))

    def __set__(self, model: KerasModel, function: Any) -> None:
        model.__dict__["train_function"] = function

    def __delete__(self, model: KerasModel) -> None:
        self._stored(model)
        del model.__dict__["train_function"]

    def _stored(self, model: KerasModel) -> Any:
        try:
            return model.__dict__["train_function"]
        except KeyError:
            raise AttributeError("train_function") from None
