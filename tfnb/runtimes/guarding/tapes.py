"""Follows eager steps. Their Python cannot be run again, so the ops are noted as they run under the tape.

A note holds the op's tensors and its line. The notes are read only if the gradients turn out bad, or an op
fails.
"""

from __future__ import annotations

import re
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.eager import EagerTensor
from tfnb._tf.frames import instances, layers_around, outward
from tfnb._tf.functions import Position, current_replica
from tfnb._tf.hooks import hook
from tfnb._tf.steps import on_eager_ops, read_handle, said_by, variable_dtype, view_of
from tfnb.diagnose.origins import wording
from tfnb.diagnose.origins.blame import Execution, Lookup, Place, Tracer, Value, is_inexact
from tfnb.graph.library import Library
from tfnb.graph.replay import OpFailed, Replay, Slot, TooLarge
from tfnb.graph.rewriter import original_names
from tfnb.graph.view import Graph
from tfnb.record.recorder import Recorder
from tfnb.record.source import Source
from tfnb.runtimes.failures import is_failed_check
from tfnb.runtimes.guarding.judge import Judge, arrays_of, facts_of
from tfnb.runtimes.watch.inventory import keras_classes, key_of
from tfnb.source.cells import locate
from tfnb.source.stacks import is_users, nearest

_SHAPING = (
    "Reshape",
    "Transpose",
    "StridedSlice",
    "Slice",
    "Tile",
    "Pad",
    "BroadcastTo",
    "Sum",
    "Mean",
    "Max",
)
_UNSEEN = "It came from outside the tape, where tfnb did not see it made."


@dataclass(frozen=True, slots=True)
class _Site:
    position: Position | None = None
    scope: str = ""
    backward: bool = False

    @property
    def source(self) -> Source | None:
        return None if self.position is None else locate(*self.position)

    @classmethod
    def at(cls, frames: Sequence[FrameType]) -> _Site:
        """`frames` are innermost first."""
        users = (frame for frame in frames if is_users(frame.f_code.co_filename))
        position = next(((frame.f_code.co_filename, frame.f_lineno) for frame in users), None)
        return cls(position, "/".join(layer.name for layer in layers_around(frames)))


_Op = tuple[str, Sequence[Any], Sequence[Any], _Site]
_BACKWARD = _Site(backward=True)


@dataclass
class _Step(threading.local):
    tapes: int = 0  # How many are open.
    noting: ExitStack = field(default_factory=ExitStack)
    ops: list[_Op] = field(default_factory=list)
    last: list[_Op] = field(default_factory=list)  # The forward pass before this one.
    number: int = 0  # Of the step that `ops` belong to.
    before: dict[object, tuple[wording.Shapes, int]] = field(default_factory=dict)  # Shapes, and since when.
    failed: _Op | None = None
    differentiating: bool = False

    def begin(self, number: int) -> None:
        for key, shapes in {(op, site): _shapes(inputs) for op, inputs, _, site in self.ops}.items():
            if key not in self.before or self.before[key][0] != shapes:
                self.before[key] = shapes, self.number
        self.last, self.ops, self.failed, self.number = self.ops, [], None, number


class EagerSteps:
    def __init__(self, recorder: Recorder, judge: Judge) -> None:
        self._recorder, self._judge, self._step = recorder, judge, _Step()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        with ExitStack() as hooks:
            hooks.callback(lambda: self._step.noting.close())
            hooks.enter_context(hook(tf.GradientTape, "__enter__", self._entering))
            hooks.enter_context(hook(tf.GradientTape, "__exit__", self._leaving))
            hooks.enter_context(hook(tf.GradientTape, "gradient", self._differentiating))
            yield

    def _entering(self, original: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @wraps(original)  # AutoGraph leaves alone what seems to be TensorFlow's.
        def enter(tape: Any) -> Any:
            step, entered = self._step, original(tape)
            step.tapes += 1
            if step.tapes == 1 and tf.executing_eagerly() and not step.differentiating:
                with self._recorder.guard("following a tape"):
                    if current_replica() in ("", "replica0"):
                        self._recorder.clock.enter(nearest())
                    step.begin(self._recorder.clock.step or 0)
                    step.noting.enter_context(on_eager_ops(self._forward))
            return entered

        return enter

    def _leaving(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def leave(tape: Any, kind: Any, error: Any, trace: Any) -> Any:
            step = self._step
            step.tapes = max(step.tapes - 1, 0)
            if step.tapes == 0 and not step.differentiating:
                step.noting.close()
                if isinstance(error, tf.errors.OpError | ValueError) and not is_failed_check(str(error)):
                    with self._recorder.guard("explaining a failed step"):
                        self._explain(error)
            return original(tape, kind, error, trace)

        return leave

    def _differentiating(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def gradient(tape: Any, target: Any, sources: Any, *args: object, **kwargs: object) -> Any:
            step = self._step
            if step.differentiating or step.tapes or not tf.executing_eagerly():
                return original(tape, target, sources, *args, **kwargs)
            backward: list[_Op] = []
            step.differentiating = True
            try:
                with on_eager_ops(
                    lambda op, given, made: backward.append((op, given, made or (), _BACKWARD))
                ):
                    gradients = original(tape, target, sources, *args, **kwargs)
            finally:
                step.differentiating = False
            with self._recorder.guard("guarding a step"):
                if keys := set(map(key_of, tf.nest.flatten(sources))) - {None}:
                    reads = (op for op in step.ops if op[0] == "ReadVariableOp" and id(op[1][0]) in keys)
                    trained = [(inputs[0], site.scope) for _, inputs, _, site in reads]
                    self._judge.stepping(step.number, _batch_of(step.ops), trained)
                    self._examine(_tensors(target), _tensors(gradients), step.ops + backward)
            return gradients

        return gradient

    def _forward(self, op: str, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> None:
        noted = op, inputs, outputs or (), _Site.at(list(outward(sys._getframe())))
        if outputs is None:
            self._step.failed = noted
        else:
            self._step.ops.append(noted)

    def _examine(self, losses: list[Any], gradients: list[Any], ops: list[_Op]) -> None:
        loss_finite, number = _are_finite(losses), self._recorder.clock.step or 0
        if loss_finite and _are_finite(gradients):
            return
        halves = any(getattr(tensor, "dtype", None) == tf.float16 for op in ops for tensor in op[2])
        scalers = keras_classes("mixed_precision.LossScaleOptimizer", packages=("keras", "tf_keras"))
        if self._judge.wants(number, loss_finite, scaled=halves and bool(instances(*scalers))):
            notes, before = _Notes(ops), arrays_of(_batch_of(self._step.last))
            found = list(map(notes.value, losses)), list(map(notes.value, gradients))
            self._judge.traced(*found, facts_of(number, notes.batch), _UNSEEN, before)

    def _explain(self, error: Exception) -> None:
        step, number = self._step, self._recorder.clock.step or 0
        if (
            step.failed is not None
            and not step.failed[0].startswith("__")
            and isinstance(error, tf.errors.OpError)
        ):
            op, inputs, _, site = step.failed
            notes = _Notes(step.ops, inputs)
            execution = Execution(op, list(map(notes.operand, inputs)), site)
            if not self._judge.lookup(Lookup.of(execution), facts := facts_of(number, notes.batch)):
                before, since = step.before.get((op, site), (None, 0))
                self._judge.failed(wording.op_error(execution, said_by(error), facts, before, since))
        elif self._recorder.clock.phase == "train":  # Found while the step was traced, or by a layer itself.
            site = _Site.at([frame for frame, _ in traceback.walk_tb(error.__traceback__)][::-1])
            said = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:600]
            place = Place(site.scope, source=site.source or nearest())
            self._judge.failed(wording.step_failed(said, facts_of(number, []), place))


class _Notes:
    """Noted ops as the tracer knows them. A graph function among them is replayed."""

    def __init__(self, ops: Sequence[_Op], failing: Sequence[Any] = ()) -> None:
        self._tracer, batch = Tracer(), _batch_of([*ops, ("", failing, (), _Site())])
        self.batch = arrays_of(batch)
        self._slots = {
            id(tensor): Slot(tensor, self._tracer.given(array, "input"))
            for tensor, array in zip(batch, self.batch, strict=True)
        }
        for op, inputs, outputs, site in ops:
            slots, made = list(map(self._slot, tf.nest.flatten(list(inputs)))), []
            if not op.startswith("__"):
                execution = Execution(op, [slot.value for slot in slots], site)
                made = list(map(Slot, outputs, self._tracer.ran(execution, map(view_of, outputs))))
            else:
                with suppress(OpFailed, TooLarge):
                    function = Graph.of(Library(), original_names(op))
                    made = Replay(self._tracer).call(function, slots)
            self._slots.update(zip(map(id, outputs), made, strict=False))

    def value(self, tensor: Any) -> Value:
        return self._slot(tensor).value

    def operand(self, given: Any) -> Value:
        """As an op's wrapper had it, which may be a variable in place of its table."""
        given = getattr(given, "handle", given)
        return self.value(read_handle(given, dtype) if (dtype := variable_dtype(given)) else given)

    def _slot(self, given: Any) -> Slot:
        if id(given) not in self._slots:
            array = (
                np.asarray(given) if np.isscalar(given) or isinstance(given, np.ndarray) else view_of(given)
            )
            self._slots[id(given)] = Slot(given, self._tracer.given(array, "constant"))
        return self._slots[id(given)]


def _batch_of(ops: Sequence[_Op]) -> list[Any]:
    """The tensors from outside the tape that have as many rows as most of those that were made under it."""
    made, given, sizes = set[int](), dict[int, Any](), Counter[int]()
    for op, inputs, outputs, site in ops:
        if not site.backward:
            operands = inputs[:1] if op in _SHAPING else inputs
            given |= {id(one): one for one in operands if id(one) not in made and _rows(one) is not None}
            made.update(map(id, outputs))
            floats = (one for one in outputs if _rows(one) is not None and one.dtype.is_floating)
            sizes.update(map(len, floats) if op != "ReadVariableOp" else ())
    size = max(map(len, given.values()), key=sizes.__getitem__, default=0)
    return [tensor for tensor in given.values() if len(tensor) == size]


def _rows(thing: Any) -> int | None:
    return len(thing) if isinstance(thing, EagerTensor) and thing.ndim else None


def _tensors(nest: Any) -> list[Any]:
    parts = (part.values if isinstance(part, tf.IndexedSlices) else part for part in tf.nest.flatten(nest))
    return [part for part in parts if isinstance(part, EagerTensor)]


def _are_finite(tensors: list[Any]) -> bool:
    arrays = (array for array in map(view_of, tensors) if array is not None and is_inexact(array))
    return all(np.isfinite(array).all() for array in arrays)


def _shapes(inputs: Sequence[Any]) -> wording.Shapes:
    return [tuple(one.shape) for one in inputs if isinstance(one, EagerTensor) and one.dtype != tf.resource]
