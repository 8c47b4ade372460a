"""Sees the steps of training, wherever they happen, and tells the ledger of the model that they belong to.

Eager gradients come from `GradientTape.gradient`, or failing that from the optimizer that applies them. While
a function is traced the tape's answer is only noted; the tap goes into its twin. Walking a model costs
milliseconds, so it is done again only for a set of sources or a function that has not been seen before.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.frames import outward
from tfnb._tf.functions import current_replica
from tfnb._tf.hooks import hook
from tfnb.graph.library import Library, Notes
from tfnb.probes.gradients import Gradients, TapeNote
from tfnb.record.recorder import Recorder
from tfnb.record.verdicts import Verdicts
from tfnb.runtimes.watch import never_found
from tfnb.runtimes.watch.inventory import is_model, keras_classes, key_of
from tfnb.runtimes.watch.ledger import Array, Ledger

_SCALED = (
    "The loss is scaled, and so are these gradients. An infinite one now and then is normal: the optimizer "
    "skips that step and lowers the scale."
)
_NO_GRADIENT = "No gradient of these variables was seen."


@dataclass(frozen=True, slots=True)
class _Study:
    """What to do when a function is called with certain variables."""

    finder: Gradients | None = None
    untapped: Sequence[int] = ()  # The variables that it updates with no tap to tell of it.


class _Thread(threading.local):
    differentiating = False


class Watcher:
    """Without a recorder it makes no series and edits no function, and its faults are raised."""

    def __init__(
        self, name: str, find: Callable[[], object], notes: Notes, recorder: Recorder | None = None
    ) -> None:
        self._name = name
        self._find = find
        self._notes = notes
        self._recorder = recorder
        self._ledger: Ledger | None = None
        self._begun = False
        self._seen: set[Hashable] = set()
        self._studies: dict[Hashable, _Study] = {}
        self._earlier: list[Verdicts] = []  # On the models that the name stood for before.
        self._hooks = ExitStack()
        self._optimizers: set[type] = set()
        self._thread = _Thread()
        self._lock = threading.RLock()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hook the tape. The caller passes each call of a graph function to `calling`."""
        with self._hooks:
            self._hooks.enter_context(self._notes.taking())
            self._hooks.enter_context(hook(tf.GradientTape, "__enter__", self._entering))
            self._hooks.enter_context(hook(tf.GradientTape, "gradient", self._differentiating))
            self.ledger()
            yield

    def ledger(self, begin: bool = False) -> Ledger | None:
        """That of the present model. `begin` says that training may follow, and so changes now count."""
        if not tf.executing_eagerly():
            return None
        with self._lock:
            model, ledger = self._find(), self._ledger
            if is_model(model) and (ledger is None or not _same(model, ledger.model)):
                if ledger is not None and ledger.steps:
                    self._earlier.append(self._conclude(ledger))
                place = f"model{len(self._earlier) + 1}" if self._earlier else ""
                ledger = self._ledger = Ledger(model, self._name, self._recorder, place)
                self._forget_studies()
                self._begun, self._seen = False, set()
                ledger.survey()
                self._hook_optimizers()
            if ledger is not None and begin and not self._begun:
                self._begun = True
                if self._recorder is not None:
                    ledger.restart()
            return ledger

    def calling(self, function: str, inputs: Sequence[Any]) -> Gradients | None:
        """A graph function is about to run. Gives the finder of its gradients, if it has any."""
        with self._guard():
            handles = {
                place: id(tensor) for place, tensor in enumerate(inputs) if tensor.dtype == tf.resource
            }
            if handles and (ledger := self.ledger()) is not None:
                if (study := self._studies.get(key := (function, *handles.values()))) is None:
                    study = self._studies.setdefault(key, self._study(ledger, function, handles))
                if study.untapped:
                    ledger.update(dict.fromkeys(study.untapped))
                return study.finder
        return None

    def close(self) -> Verdicts:
        """The findings on the last model that trained, or else on the last that there was."""
        with self._hooks:  # Finding a new model hooks its optimizers.
            if (ledger := self.ledger()) is not None:
                ledger.survey()
        self._forget_studies()
        if self._earlier and (ledger is None or not ledger.steps):
            return self._earlier[-1]
        if not tf.executing_eagerly():
            return Verdicts(
                (), remark="A session's variables cannot be watched. Use tfnb.testing.train_val_changes."
            )
        if ledger is None or not ledger:
            return never_found(self._name)
        return self._conclude(ledger)

    def _conclude(self, ledger: Ledger) -> Verdicts:
        remarks = [] if ledger.saw_gradients else [_NO_GRADIENT]
        if ledger.saw_gradients and hasattr(getattr(ledger.model, "optimizer", None), "inner_optimizer"):
            remarks.append(_SCALED)
        return replace(ledger.close(), remark=" ".join(remarks))

    def _study(self, ledger: Ledger, function: str, handles: dict[int, int]) -> _Study:
        ledger.survey()
        watched = {place: key for place, key in handles.items() if ledger.is_weight(key)}
        if not watched:
            return _Study()
        dtypes = {key: ledger.dtype_of(key) for key in watched.values()}
        finder = Gradients(Library(notes=self._notes), function, watched, dtypes)
        if finder.updated or finder.differentiated:
            self.ledger(begin=True)
            ledger.note_roles()
        ledger.disconnected(finder.disconnected)
        if self._recorder is None or not finder.differentiated:
            return _Study(None, list(finder.updated))
        finder.step = ledger.step
        return _Study(finder, list(finder.updated - finder.differentiated))

    def _forget_studies(self) -> None:
        """A twin that has drawn random numbers stays in use, and must then feed no ledger, nor keep one."""
        for study in self._studies.values():
            if study.finder is not None:
                study.finder.step = lambda gradients, weights: None
        self._studies = {}

    def _entering(self, original: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @wraps(original)  # AutoGraph leaves alone what seems to be TensorFlow's.
        def enter(tape: Any) -> Any:
            with self._guard():
                self.ledger(begin=True)
            return original(tape)

        return enter

    def _differentiating(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def gradient(tape: Any, target: Any, sources: Any, *args: object, **kwargs: object) -> Any:
            # Custom gradients and Jacobians use the tape for parts of their own results.
            if self._thread.differentiating or _called_by_jacobian():
                return original(tape, target, sources, *args, **kwargs)
            self._thread.differentiating = True
            try:
                gradients = original(tape, target, sources, *args, **kwargs)
            finally:
                self._thread.differentiating = False
            with self._guard():
                self._taped(list(zip(tf.nest.flatten(sources), tf.nest.flatten(gradients), strict=True)))
            return gradients

        return gradient

    def _taped(self, pairs: list[tuple[Any, Any]]) -> None:
        if current_replica() not in ("", "replica0"):
            return
        found = {key: pair for pair in pairs if (key := key_of(pair[0])) is not None}
        if tf.inside_function() and "loop_body" not in tf.get_current_name_scope():  # Of `vectorized_map`.
            for key, (variable, gradient) in found.items():
                self._notes.add(TapeNote(variable, key, _stored(gradient)))
        elif found and (ledger := self._training(tuple(found))) is not None:
            ledger.disconnected(key for key, (_, gradient) in found.items() if gradient is None)
            ledger.step({key: _array(gradient) for key, (_, gradient) in found.items() if key in ledger})

    def _training(self, keys: tuple[int, ...]) -> Ledger | None:
        ledger = self.ledger()
        if ledger is not None and keys not in self._seen:
            self._seen.add(keys)
            ledger.built_by_forward_pass()
            if any(key in ledger for key in keys):
                self._begun = True
                ledger.note_roles()
        return ledger

    def _hook_optimizers(self) -> None:
        """Only now that there is a model is its Keras sure to have been imported."""
        names = ("optimizers.Optimizer", "optimizers.legacy.Optimizer")
        for owner in {*keras_classes(*names, packages=("keras", "tf_keras"))} - self._optimizers:
            self._optimizers.add(owner)
            if (method := "apply" if hasattr(owner, "apply") else "apply_gradients") in dir(owner):
                self._hooks.enter_context(hook(owner, method, self._applying))

    def _applying(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def apply(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if args and tf.executing_eagerly():
                args = (list(args[0]) if isinstance(args[0], Iterator) else args[0], *args[1:])
                with self._guard():
                    if original.__name__ == "apply_gradients":
                        self._applied(list(args[0]))
                    else:
                        variables = args[1] if len(args) > 1 else kwargs.get("trainable_variables")
                        variables = variables or getattr(optimizer, "_trainable_variables", ())
                        self._applied(list(zip(args[0], variables, strict=False)))
            return original(optimizer, *args, **kwargs)

        return apply

    def _applied(self, pairs: list[tuple[Any, Any]]) -> None:
        found = {key: gradient for gradient, variable in pairs if (key := key_of(variable)) is not None}
        if current_replica() in ("", "replica0") and (ledger := self._training(tuple(found))) is not None:
            ours = (key for key, gradient in found.items() if key in ledger and gradient is not None)
            ledger.update({key: None if ledger.awaits_update(key) else _array(found[key]) for key in ours})

    def _guard(self) -> AbstractContextManager[None]:
        return nullcontext() if self._recorder is None else self._recorder.guard("watching the model")


def _called_by_jacobian() -> bool:
    callers = (frame.f_code for frame in outward(sys._getframe()) if frame.f_code.co_filename != __file__)
    return next(callers).co_name == "loop_fn"


def _same(model: object, other: object) -> bool:
    """A property such as `trainable_variables` gives a new list each time."""
    if model is not other and isinstance(model, list | tuple) and isinstance(other, list | tuple):
        return len(model) == len(other) and all(map(_same, model, other))
    return model is other


def _stored(gradient: Any) -> Any:
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def _array(gradient: Any) -> Array | None:
    return None if gradient is None else np.array(_stored(gradient))
