"""Writes down an eager step as it runs, so that a copy can run it like any other.

Its Python cannot be run again, so each op under the tape is noted: the type, the attributes, the line, and
the numbers of its tensors. Of the tensors themselves only those are kept that no op could work out again:
the batch, what was read from variables, and random draws. The notes become a program only if that is wanted.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import tensorflow as tf

from tfnb._tf.aliases import Handle, TfTensor
from tfnb._tf.eager import HANDLES, EagerTensor
from tfnb._tf.functions import Position, runtime
from tfnb._tf.steps import Form, form_of
from tfnb._tf.variables import Key, read_handles, uid, variable_dtype
from tfnb.graph.library import Library
from tfnb.graph.rewriter import original_names
from tfnb.graph.view import Graph
from tfnb.record.source import Source
from tfnb.source.cells import locate
from tfnb.source.stacks import is_users
from tfnb.watch.plans import kind_of
from tfnb.watch.sources.graphs import GraphReader
from tfnb.watch.sources.shapes import without_shapes
from tfnb.watch.step import (
    FLOATS,
    RESOURCE,
    Backward,
    LayerCall,
    Op,
    Program,
    Step,
    Tensor,
    Update,
    Value,
    Values,
)


@dataclass(frozen=True, slots=True)
class EagerSite:
    """Where an eager op ran."""

    position: Position | None = None
    scope: str = ""
    backward: bool = False

    @property
    def source(self) -> Source | None:
        return None if self.position is None else locate(*self.position)


def users_line(frame: FrameType | None) -> Position | None:
    """The innermost line of user code at or above `frame`. It must be fast, since it runs at every op."""
    while frame is not None:
        if is_users(file := frame.f_code.co_filename):
            return file, frame.f_lineno
        frame = frame.f_back
    return None


class Noted(msgspec.Struct, gc=False):
    """An op, or a graph function, that ran eagerly. There are many, and the cycle collector ignores them."""

    type: Any
    inputs: Sequence[int]
    attributes: tuple[Any, ...] | None
    outputs: Sequence[Form]
    position: Position | None
    layer: LayerCall[int] | None
    backward: bool


@dataclass(eq=False)
class Transcript:
    """What ran under an outermost tape, and the backward passes through it. Tensors go by their numbers."""

    library: Library  # Has the functions that it called.
    noted: list[Noted] = field(default_factory=list)
    given: list[Value] = field(default_factory=list)  # The tensors that are kept, for the `Step`,
    kept: dict[int, Form] = field(default_factory=dict)  # and their forms.
    # Held weakly, since a handle keeps its variable's memory alive.
    handles: WeakValueDictionary[Key, Handle] = field(default_factory=WeakValueDictionary)
    variables: set[Key] = field(default_factory=set)
    values: Values = field(default_factory=dict)  # Of the variables, as they were first read.
    calls: list[LayerCall[int]] = field(default_factory=list)
    backwards: list[Backward[int]] = field(default_factory=list)
    results: list[int] = field(default_factory=list)
    failed: Noted | None = None
    error: Exception | None = None
    layer: LayerCall[int] | None = None  # The layer that is running.
    is_backward: bool = False
    device: str = field(default_factory=lambda: str(runtime().device_name))
    _known: set[int] = field(default_factory=set)

    def ran(
        self, op: Any, inputs: Sequence[Any], attributes: tuple[Any, ...], outputs: Sequence[TfTensor]
    ) -> None:
        if op == "VarHandleOp":  # A layer is being built. The handle is met again when it is used.
            return
        # The cycle collector passes over tuples of numbers, but would go through lists again and again.
        numbers, forms = tuple(map(self.number_of, inputs)), tuple(map(form_of, outputs))
        if outputs and _is_unrepeatable(op):
            for output in outputs:
                self.number_of(output)
            if op == "ReadVariableOp":
                self.values.setdefault(numbers[0], outputs[0])
        else:
            self._known.update(map(uid, outputs))
        position = None if self.is_backward else users_line(sys._getframe(2))
        self.noted.append(Noted(op, numbers, attributes, forms, position, self.layer, self.is_backward))

    def fail(self, op: str, inputs: Sequence[Any], error: Exception) -> None:
        """Note an op that has raised. `inputs` are its wrapper's, and may be variables or Python numbers."""
        tensors = [getattr(given, "handle", given) for given in inputs]
        numbers = [self.number_of(tf.convert_to_tensor(given)) for given in tensors]
        self.hold([given for given in tensors if variable_dtype(given)])
        self.error = type(error).__new__(type(error))  # With no traceback, which holds the user's frames.
        vars(self.error).update(vars(error))
        self.failed = Noted(op, numbers, None, (), users_line(sys._getframe()), self.layer, self.is_backward)

    def number_of(self, tensor: TfTensor) -> int:
        """A tensor's number. If no noted op has made the tensor, it is kept."""
        if type(tensor) is not EagerTensor:
            tensor = tf.convert_to_tensor(tensor)
        if (number := uid(tensor)) not in self._known:
            self._known.add(number)
            if variable_dtype(tensor):
                self.handles[number] = tensor
                self.variables.add(number)
            elif tensor.dtype is not tf.resource:
                self.kept[number] = form_of(tensor)
                self.given.append(tensor)
        return number

    def hold(self, handles: Sequence[Handle]) -> None:
        """Keep the values of variables that no noted op reads, such as those that a function reads."""
        self.values |= read_handles(
            {uid(handle): handle for handle in handles if self.number_of(handle) not in self.values}
        )

    def as_step(self, number: int, updates: Sequence[Update]) -> Step:
        return Step(number, updates, self.given, self.describe, self.values, whole=True, is_eager=True)

    def describe(self) -> Program:
        return self._program

    @cached_property
    def _program(self) -> Program:
        program = Program([], [], [], eager=True, device=self.device)
        program.variables = {key: Tensor(RESOURCE, key) for key in self.variables}
        tensors = {number: Tensor(form.dtype) for number, form in self.kept.items()}
        program.given, reader = list(tensors.values()), GraphReader(program)
        tensors |= program.variables
        for op in self.noted:
            self._write_out(op, tensors, reader)
        if self.failed and _function_of(self.failed):
            self._write_out(self.failed, tensors, reader)
        elif self.failed:
            program.failed = _op_of(self.failed, tensors, [])
        program.calls += [call.mapped(tensors.get) for call in self.calls]
        program.calls.sort(key=lambda call: call.number)
        program.backwards.clear()  # Those within a function that it called are no part of this step.
        for backward in self.backwards:
            reader.add_backward(backward.mapped(tensors.get), program)
        program.results = [tensors[number] for number in self.results if number in tensors]
        program.batch = self._batch(program, [*self.noted, *filter(None, [self.failed])], tensors)
        if not program.calls and any(map(_function_of, self.noted)) and program.looked_at:
            program.unseen = "it calls a function that was traced before the watch, or that has no layers"
        return program

    def _write_out(self, op: Noted, tensors: dict[int, Tensor], reader: GraphReader) -> None:
        if name := _function_of(op):
            graph = Graph.of(self.library, name)
            inputs = [tensors.setdefault(number, Tensor(RESOURCE)) for number in op.inputs]
            outputs = reader.read(graph, dict(zip(graph.argument_types, inputs, strict=True)))
        elif op.type in ("Identity", "IdentityN"):
            outputs = [tensors.setdefault(number, Tensor(RESOURCE)) for number in op.inputs]
        else:
            outputs = [tensors.get(form.number) or Tensor(form.dtype) for form in op.outputs]
            reader.program.ops.append(_op_of(op, tensors, outputs))
        tensors.update(zip((form.number for form in op.outputs), outputs, strict=False))

    def _batch(self, program: Program, noted: Sequence[Noted], tensors: dict[int, Tensor]) -> list[Tensor]:
        """The tensors from outside with as many rows as the model's input, or else as most results."""
        forward = [op for op in noted if not op.backward]
        made = {form.number for op in forward if "Iterator" not in str(op.type) for form in op.outputs}
        rows = Counter(shape[0] for op in forward for shape in _activations(op))
        used = (number for op in forward for number in op.inputs)
        forms = (self.kept[number] for number in used if number in self.kept and number not in made)
        sizes = {tensors[one.number]: one.shape[0] for one in forms if one.shape and one.dtype not in HANDLES}
        data = without_shapes(program, sizes)
        given = {tensors.get(number) for call in self.calls for number in call.inputs}
        size = max(
            (sizes[one] for one in [one for one in data if one in given] or data),
            key=rows.__getitem__,
            default=0,
        )
        return [tensor for tensor in data if sizes[tensor] == size]


def _op_of(op: Noted, tensors: dict[int, Tensor], outputs: list[Tensor]) -> Op:
    site = EagerSite(op.position, "" if op.layer is None else op.layer.scope, op.backward)
    inputs = [tensors.setdefault(number, Tensor(RESOURCE)) for number in op.inputs]
    return Op(
        tf.compat.as_str(op.type), inputs, outputs, site, _attributes(op), kept=_is_unrepeatable(op.type)
    )


def _attributes(op: Noted) -> tuple[Any, ...] | None:
    """An op's attributes, without those left at their default.

    Its wrapper gives None for those, and also for an unknown shape.
    """
    if op.attributes is None:
        return None
    pairs = dict(zip(op.attributes[::2], op.attributes[1::2], strict=True))
    return tuple(part for pair in pairs.items() if pair[1] is not None or pair[0] == "shape" for part in pair)


def _activations(op: Noted) -> Iterator[tuple[int, ...]]:
    return (
        form.shape
        for form in op.outputs
        if form.shape and form.dtype in FLOATS and op.type != "ReadVariableOp"
    )


def _function_of(op: Noted) -> str:
    name = tf.compat.as_str(op.type)
    return original_names(name) if name.startswith("__") else ""


@cache
def _is_unrepeatable(op: str | bytes) -> bool:
    name = tf.compat.as_str(op)
    return not name.startswith("__") and kind_of(name) in (
        "variable",
        "random",
        "shared",
        "foreign",
        "control",
    )
