"""Sees the steps of training, wherever they happen, and tells the ledger of each model that they belong to.

Eager gradients come from the tape, or failing that from the optimizer that applies them. Those of a function
come from a tap in its twin. Walking a model costs milliseconds, so it is done again only for a set of sources
or a function that has not been seen before.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.functions import current_replica
from tfnb._tf.hooks import hook
from tfnb.diagnose.findings.evidence import Variable
from tfnb.graph.library import Library, Notes
from tfnb.graph.passes import Pass
from tfnb.probes.gradients import Arrays, Gradients
from tfnb.record.finding import Finding
from tfnb.record.recorder import Recorder
from tfnb.record.verdicts import Verdicts
from tfnb.runtimes.functions import Borrow, FunctionCall
from tfnb.runtimes.keras import PACKAGES
from tfnb.runtimes.reducing import Held
from tfnb.runtimes.tapes import Forward, Op, TapeListener, stored
from tfnb.runtimes.watch import Watched
from tfnb.runtimes.watch.inventory import keras_classes, key_of
from tfnb.runtimes.watch.ledger import Ledger
from tfnb.runtimes.watch.subjects import Subjects

_SESSION = "A session's variables cannot be watched. Use tfnb.testing.train_val_changes."


@dataclass(frozen=True, slots=True)
class _Study:
    """What to do when a function is called with certain variables."""

    finder: Gradients | None = None
    untapped: Sequence[int] = ()  # The variables that it updates with no tap to tell of it.


class Watcher(TapeListener):
    def __init__(self, watched: Watched, notes: Notes, recorder: Recorder, borrow: Borrow) -> None:
        self._subjects = Subjects(watched, recorder)
        self._initial = watched.initial
        self._notes, self._recorder, self._borrow = notes, recorder, borrow
        self._known: list[Ledger] = []  # Those that the studies were made for.
        self._studies: dict[tuple[object, ...], _Study] = {}
        self._unfinished: Pass | None = None  # The latest in a trace that had a gradient of None.
        self._hooks = ExitStack()
        self._packages: list[str] = []
        self._optimizers: set[type] = set()
        self._lock = threading.RLock()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hook the optimizers. The caller passes each call of a graph function to `calling`."""
        with self._hooks:
            self._hooks.callback(self._forget_studies)
            self.ledgers()
            yield

    @property
    def known(self) -> list[Ledger]:
        """As `ledgers`, without a look for new models."""
        return self._subjects.ledgers

    def ledgers(self) -> list[Ledger]:
        """Those of the present models."""
        if not tf.executing_eagerly():
            return []
        with self._lock:
            for subject in self._subjects:
                subject.refresh()
            if (ledgers := self._subjects.ledgers) != self._known:
                self._renew_studies(ledgers)
            self._hook_optimizers()
            return ledgers

    def meet(self, model: object, fitting: bool) -> None:
        """Keras is about to train this model. Between two fits, layers may have been thawed."""
        with self._guard(), self._lock:
            self.ledgers()
            self._subjects.adopt(model)
            for ledger in (one for one in self.known if fitting and one.model is model and one.steps):
                ledger.survey()
                ledger.note_roles()

    def calling(self, call: FunctionCall) -> Gradients | None:
        """A graph function is about to run. Gives the finder of its gradients, if it has any."""
        study = self._studies.get(call.key)
        if study is not None and not study.untapped and self._recorder.clock.announced:
            return study.finder  # The names were looked up when Keras began.
        with self._guard():
            if tf.executing_eagerly():
                ledgers = self.ledgers()
                if (study := self._studies.get(call.key)) is None:
                    for ledger in ledgers:
                        ledger.survey()
                    handles = {place: id(call.inputs[place]) for place in call.places}
                    self._discover(call.function, handles, call.inputs)
                    study = self._study(call.function, handles)
                    study, ledgers = self._studies.setdefault(call.key, study), self._known
                for ledger in ledgers if study.untapped else ():
                    ledger.update({key: None for key in study.untapped if key in ledger})
                return study.finder
        return None

    def opening(self) -> None:
        if self.ledgers():
            for subject in self._subjects:
                subject.begin()

    def differentiated(self, taken: Pass, forward: Forward | None, backward: list[Op] | None) -> None:
        cut = [key for key, gradient in taken.gradients.items() if gradient is None]
        if forward is None and tf.inside_function():
            self._unfinished = taken if cut else self._unfinished
        elif taken.variables and taken.first_replica:
            for ledger in self._training(taken.variables):
                ledger.disconnected(cut)
                ledger.step(
                    {key: _held(gradient) for key, gradient in taken.gradients.items() if key in ledger}
                )

    def close(self) -> list[Variable]:
        """What became of the variables of all the models."""
        if (taken := self._unfinished) is not None:  # Keras refuses to finish a trace that has no gradient.
            for ledger in self._training(taken.variables):
                ledger.disconnected(key for key, gradient in taken.gradients.items() if gradient is None)
        for ledger in self.ledgers():
            ledger.survey(self._initial)
        return self._subjects.close() if tf.executing_eagerly() else []

    def verdicts(self, findings: Sequence[Finding], crashed: bool) -> Verdicts:
        """The report on the models that were closed. `crashed` says that the user's code has raised."""
        return (
            self._subjects.verdicts(findings, crashed)
            if tf.executing_eagerly()
            else Verdicts((), remark=_SESSION)
        )

    def _study(self, function: str, handles: dict[int, int]) -> _Study:
        ledgers = self.ledgers()
        found = {key: one.variable(key) for one in ledgers for key in handles.values() if one.is_weight(key)}
        if not (watched := {place: key for place, key in handles.items() if key in found}):
            return _Study()
        make = partial(Gradients, Library(notes=self._notes), function, watched, found)
        finder = self._borrow(function, frozenset(watched.items()), make)
        trained = finder.updated | finder.differentiated
        for subject in self._subjects:
            if subject.ledger is not None:
                if not trained.isdisjoint(subject.ledger.variables):
                    subject.begin()
                    subject.ledger.note_roles()
                subject.ledger.disconnected(finder.disconnected)
        if not finder.differentiated:
            return _Study(None, list(finder.updated))
        finder.step = partial(_step, ledgers)
        return _Study(finder, list(finder.updated - finder.differentiated))

    def _discover(self, function: str, handles: dict[int, int], inputs: Sequence[Any]) -> None:
        """Find the models that a function trains. In a step of Keras's own, that is known."""
        if self._recorder.clock.announced:
            return
        strangers = self._subjects.strangers({key: inputs[place] for place, key in handles.items()})
        if unknown := {place: key for place, key in handles.items() if key in strangers}:
            finder = Gradients(Library(notes=self._notes), function, unknown, {})
            trained = {key: strangers[key] for key in finder.updated | finder.differentiated}
            with self._lock:
                self._subjects.discover(trained, trainable_only=True)

    def _renew_studies(self, ledgers: list[Ledger]) -> None:
        """A model that joins the others changes nothing for functions that do not use its variables."""
        kept = all(ledger in ledgers for ledger in self._known)
        new = {key for ledger in ledgers if ledger not in self._known for key in ledger.variables}
        self._forget_studies(new if kept else None)
        self._known = ledgers

    def _forget_studies(self, touching: set[int] | None = None) -> None:
        """A twin that has drawn random numbers stays in use, and must then feed no ledger, nor keep one."""
        for call in [call for call in self._studies if touching is None or not touching.isdisjoint(call)]:
            if (finder := self._studies.pop(call).finder) is not None:
                finder.step = None

    def _training(self, variables: dict[int, Any]) -> list[Ledger]:
        """The ledgers to tell of an eager step of these variables."""
        if not tf.executing_eagerly():
            return []
        with self._lock:
            self.ledgers()
            keys = tuple(variables)
            for subject in self._subjects:
                subject.differentiated(keys)
            for subject in self._subjects.discover(self._subjects.strangers(variables), trainable_only=False):
                subject.differentiated(keys)
                if subject.ledger is not None:
                    subject.ledger.missed_forward_pass = True
            return self.ledgers()

    def _hook_optimizers(self) -> None:
        """Either Keras may be imported at any time."""
        packages = [name for name in PACKAGES if hasattr(sys.modules.get(name), "optimizers")]
        if packages == self._packages:
            return
        self._packages = packages
        names = ("optimizers.Optimizer", "optimizers.legacy.Optimizer")
        for owner in {*keras_classes(*names, packages=PACKAGES)} - self._optimizers:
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
        if current_replica() not in ("", "replica0"):
            return
        keyed = {key: pair for pair in pairs if (key := key_of(pair[1])) is not None}
        found = {key: gradient for key, (gradient, _) in keyed.items()}
        for ledger in self._training({key: variable for key, (_, variable) in keyed.items()}):
            ours = (key for key, gradient in found.items() if key in ledger and gradient is not None)
            ledger.update({key: None if ledger.awaits_update(key) else _held(found[key]) for key in ours})

    def _guard(self) -> AbstractContextManager[None]:
        return self._recorder.guard("watching the model")


def _step(ledgers: list[Ledger], gradients: Arrays, weights: Arrays, squares: float) -> None:
    for ledger in ledgers:
        ledger.step(gradients, weights, squares)


def _held(gradient: Any) -> Held | None:
    """The program may write to an array of its own."""
    if isinstance(gradient, np.ndarray):
        return gradient.copy()
    return None if gradient is None else stored(gradient)
