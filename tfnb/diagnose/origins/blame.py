"""Follows NaN and infinity through the ops of one step, to the op that made them.

A tensor inherits blame from its inputs, and loses it once it is finite again. So a mask's −inf, which softmax
turns to zeros, and the unused side of a `where` are never blamed for what reaches the loss. Of what does
reach it the earliest is the origin, and a NaN that was made from an infinity is blamed on that infinity.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from tfnb.record.source import Source
from tfnb.stats.arrays import Array
from tfnb.walk import nearest_first

Provenance = Literal[
    "input", "variable", "constant", "result", "update"
]  # The last: a variable, after the step.

# The ops whose gradients can be infinite where their inputs and outputs are finite.
STEEP = {"Sqrt", "Rsqrt", "Log", "Log1p", "Xlogy", "Exp", "Pow", "RealDiv", "Div", "Reciprocal"}
STEEP |= {"Acos", "Asin", "Acosh", "Atanh", "Atan2", "Tan"}
ELEMENTWISE = STEEP | {"Add", "AddV2", "Sub", "Mul", "Square", "SquaredDifference", "Cast"}
ELEMENTWISE |= {"Expm1", "Sinh", "Cosh"}
_ROLES: dict[str, Provenance] = {"Const": "constant", "ReadVariableOp": "variable"}
_SELECTS = ("Select", "SelectV2")
_KEEP_ORDER = {*ELEMENTWISE, *_SELECTS, "Reshape", "Squeeze", "ExpandDims", "Less", "NotEqual", "EnsureShape"}


class Site(Protocol):
    """Where an op stands in the program."""

    @property
    def scope(self) -> str: ...
    @property
    def backward(self) -> bool: ...
    @property
    def source(self) -> Source | None: ...


@dataclass(frozen=True, slots=True)
class FixedSite:
    """A site that is given as plain values, with no op behind it."""

    scope: str = ""
    backward: bool = False
    source: Source | None = None


@dataclass(eq=False, slots=True)
class Execution:
    """One run of one op."""

    op: str
    inputs: Sequence[Value]
    site: Site
    outputs: Sequence[Value] = ()


@dataclass(frozen=True, slots=True)
class Lookup:
    """An op whose `indices` must be from 0 up to `limit`: a table's rows, or a cross-entropy's classes."""

    op: str
    site: Site
    indices: Array
    limit: int
    given: Array | None = None  # The part of the batch that they come from, element by element, if one is.

    @classmethod
    def of(cls, op: Execution) -> Lookup | None:
        if op.op not in ("GatherV2", "ResourceGather", "SparseSoftmaxCrossEntropyWithLogits"):
            return None
        table, indices, *axes = (value.array for value in op.inputs)
        axis = axes[0] if axes else 0 if op.op == "ResourceGather" else -1
        if table is None or indices is None or axis is None or not table.ndim:
            return None
        indices, given = _as_given(op.inputs[1], indices)
        return cls(op.op, op.site, indices, table.shape[int(axis)], given)

    @property
    def of_labels(self) -> bool:
        return "CrossEntropy" in self.op


@dataclass(eq=False, slots=True)
class Value:
    """A tensor of the step. `array` is None for a list or a handle, and where it could not be worked out."""

    array: Array | None
    role: Provenance = "result"
    maker: Execution | None = None
    readers: list[Execution] = field(default_factory=list)
    nan: Culprit | None = None
    inf: Culprit | None = None

    @property
    def culprits(self) -> list[Culprit]:
        return [culprit for culprit in (self.nan, self.inf) if culprit]


@dataclass(eq=False, slots=True)
class Culprit:
    """The first element that an op made NaN from no NaN, or infinite from finite inputs."""

    value: Value
    index: tuple[int, ...]
    time: int
    cause: Culprit | None = None  # For a NaN, the infinity that it was made from.
    unselected: bool = False  # A `where` has left it out.

    @property
    def number(self) -> float:
        assert self.value.array is not None
        return float(np.real(self.value.array[self.index]))


class Tracer:
    """Assigns blame, as it is told of a step's tensors and ops in the order in which they are made."""

    def __init__(self) -> None:
        self._time = itertools.count()
        self._values: list[Value] = []

    def release(self) -> None:
        """Drop the arrays now.

        Values and ops refer to each other, so they would wait for the cycle collector.
        """
        for value in self._values:
            value.array = None

    def given(self, array: Array | None, role: Provenance) -> Value:
        return self._judged(Value(array, role), [])

    def ran(self, execution: Execution, arrays: Iterable[Array | None]) -> list[Value]:
        inputs = list(execution.inputs)
        for value in inputs:
            value.readers.append(execution)
        if execution.op in _SELECTS:
            inputs = _selected(*inputs)
        role = _ROLES.get(execution.op, "result")
        execution.outputs = outputs = [self._judged(Value(one, role, execution), inputs) for one in arrays]
        return outputs

    def _judged(self, value: Value, inputs: Sequence[Value]) -> Value:
        self._values.append(value)
        nan, inf = (_earliest(getattr(operand, kind) for operand in inputs) for kind in ("nan", "inf"))
        if (array := value.array) is None:
            value.nan, value.inf = nan, inf
        elif is_inexact(array) and not np.isfinite(array).all():
            if (where := np.isnan(array)).any():
                value.nan = nan or Culprit(value, first(where), next(self._time), cause=inf)
            if (where := np.isinf(array)).any():
                if inf is not None and value.maker is not None and value.maker.op in ELEMENTWISE:
                    # An overflow beside a mask's infinity is a new culprit.
                    where = _from_finite(where, inputs)
                    inf = None if where.any() and _is_mask(inf) else inf
                value.inf = inf or Culprit(value, first(where), next(self._time))
        return value


def origin_of(watched: Sequence[Value]) -> Culprit | None:
    """The earliest culprit that reaches any of `watched`."""
    culprits = [culprit for value in watched for culprit in value.culprits]
    roots = [
        culprit.cause if culprit.cause and not _is_mask(culprit.cause, culprit) else culprit
        for culprit in culprits
    ]
    return _earliest(root for root in roots if not _is_mask(root)) or _earliest(roots)


def forward_of(backward: Execution) -> Execution | None:
    """The op whose gradient `backward` is part of.

    Nothing records that. But a gradient is made from its op's own inputs or output, so it is the forward op
    that shares the nearest tensor with it.
    """
    level, fallback = [backward], None
    for _ in range(6):
        values = [value for execution in level for value in execution.inputs]
        shared = [value for value in values if not (value.maker and value.maker.site.backward)]
        makers = [value.maker for value in shared if value.maker]
        readers = [reader for value in shared for reader in value.readers if not reader.site.backward]
        near = [op for op in readers + makers if _same_scope(op, backward)] or readers + makers
        named = (op for op in makers + readers if backward.op == f"{op.op}Grad")
        if found := next(named, None) or next((op for op in near if op.op in STEEP), None):
            return found
        fallback = fallback or next((op for op in near if op.op != "Const"), None)
        earlier = (value.maker for value in values if value.maker and value.maker.site.backward)
        level = [maker for maker in earlier if maker.site.scope == backward.site.scope]
    return fallback


def is_by_example(op: Execution, size: int) -> bool:
    """Whether an op's first axis may be taken for the `size` examples of the batch.

    It may not if the op has nothing of the batch, as a regulariser has not, or if a transposition has put an
    axis of that size elsewhere.
    """
    sources = nearest_first(op.inputs, lambda value: value.maker.inputs if value.maker else ())
    return any(value.role == "input" for value in sources) and not _is_transposed(op, size)


def _is_transposed(op: Execution, size: int) -> bool:
    if not op.outputs or (result := op.outputs[0].array) is None:
        return False
    while op.op != "Transpose":
        alike = (
            operand
            for operand in op.inputs
            if operand.array is not None and operand.array.shape[:2] == result.shape[:2]
        )
        if (earlier := next((other.maker for other in alike if other.maker), None)) is None:
            return False
        op = earlier
    given, order = (np.asarray(value.array) for value in op.inputs)
    return bool(given.ndim and order[0] != 0 and len(given) == size)


def replica_in(scope: str) -> int:
    """The replica that a name scope belongs to. A strategy gives each but the first a scope of its own."""
    return int(found[1]) if (found := re.search(r"(?:^|/)replica_(\d+)", scope)) else 0


def is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def first(where: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(where), where.shape)))


def _as_given(value: Value, indices: Array) -> tuple[Array, Array | None]:
    """Some indices in the shape that they had in the batch, and that part of the batch.

    That is known if they have only been reshaped, recoded or masked since. Masked ones are given as 0.
    """
    whole = indices
    while value.role != "input":
        if (op := value.maker) is not None and op.op == "GatherV2":
            source, chosen = (operand.array for operand in op.inputs[:2])
            if source is None or chosen is None or source.ndim != 1 or chosen.size != whole.size:
                return indices, None
            value, picked, whole = op.inputs[0], whole, np.zeros(source.shape, whole.dtype)
            whole[chosen.ravel()] = picked.ravel()
            continue
        inputs = op.inputs if op and op.op in _KEEP_ORDER else ()
        alike = (
            operand for operand in inputs if operand.array is not None and operand.array.size == whole.size
        )
        if (earlier := next(alike, None)) is None:
            return indices, None
        value = earlier
    return (indices, None) if value.array is None else (whole.reshape(value.array.shape), value.array)


def _earliest(culprits: Iterable[Culprit | None]) -> Culprit | None:
    """The earliest culprit. An infinity that was worked out goes before a mask's."""
    return min(filter(None, culprits), key=lambda one: (_is_mask(one), one.time), default=None)


def _is_mask(culprit: Culprit, effect: Culprit | None = None) -> bool:
    """Whether an infinity was put there on purpose."""
    if culprit.value.role == "constant":
        return not np.isnan(culprit.number)
    softmax = effect is not None and effect.value.maker is not None and "Softmax" in effect.value.maker.op
    return softmax and culprit.value.role != "result" and culprit.number == -np.inf


def _selected(condition: Value, then: Value, otherwise: Value) -> list[Value]:
    """The sides of a `where` whose bad elements it lets through."""
    sides = []
    for side, taken in ((then, True), (otherwise, False)):
        if side.culprits:
            bad, chosen = ~np.isfinite(np.asarray(side.array)), np.asarray(condition.array) == taken
            if chosen.ndim == 1 < bad.ndim and len(chosen) != bad.shape[-1]:  # The old op selects rows.
                chosen = chosen.reshape(-1, *[1] * (bad.ndim - 1))
            if (bad & chosen).any():
                sides.append(side)
            else:
                for culprit in side.culprits:
                    culprit.unselected = True
    return sides


def _from_finite(where: Array, inputs: Sequence[Value]) -> Array:
    for value in inputs:
        if value.array is not None and is_inexact(value.array):
            where = where & np.isfinite(value.array)
    return where


def _same_scope(forward: Execution, backward: Execution) -> bool:
    own = backward.site.scope.rpartition("gradient_tape")[2].strip("/")
    return bool(own) and own in (forward.site.scope, f"{forward.site.scope}/{forward.op}")
