"""Finds the checks that one run of a session executes, and what can be done about each.

A session's graph cannot be edited, so its checks are worked around:

- Operands that nothing could have changed are fetched again after a failure, which costs a passing run
  nothing. Others, such as an iterator's batch, must be watched in every run (`session_watches`).
- To keep going, a check is cut out of the run by feeding or connecting tensors, and its operands are fetched
  (`bypass`).
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture.checks import wording
from tfnb.capture.checks.walk import Check, plain, read_assert, read_numerics
from tfnb.capture.private.sessions import Request, function_definition, is_in_branch, is_stateful
from tfnb.capture.private.stacks import Position
from tfnb.capture.sessions.reach import ops_run_by, trace_of, within

NUMERICS = ("CheckNumerics", "CheckNumericsV2")
_LOGIC: dict[str, Callable[..., Any]] = {
    "Any": np.any,
    "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not,
}
_VARIABLES = ("VarHandleOp", "VariableV2")
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_TENSORFLOW = os.path.join(os.path.dirname(tf.__file__), "")


@dataclass(frozen=True, slots=True)
class Tensor:
    """A tensor as the walk reads it. One that is `fed` has no past."""

    name: str
    tensor: Any = field(compare=False)
    fed: Set[str] = field(compare=False)

    @property
    def producer(self) -> Op | None:
        op = self.tensor.op
        return (
            None if self.name in self.fed else Op(op.type, [Tensor(t.name, t, self.fed) for t in op.inputs])
        )

    @property
    def constant(self) -> NDArray[Any] | None:
        op = (origin := plain(self)).tensor.op
        return tf.make_ndarray(op.get_attr("value")) if origin.producer and op.type == "Const" else None

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype


@dataclass(frozen=True, slots=True)
class Op:
    op: str
    inputs: list[Any]


@dataclass(frozen=True, slots=True)
class _Literal:
    """A constant of a guard's branch, which is a function and no part of the graph."""

    constant: NDArray[Any]
    producer: None = None
    dtype: Any = tf.string


@dataclass(frozen=True, slots=True)
class Origin:
    """The name of a check's op or guard, its stack, and how many of its kind that stack made before it."""

    name: str
    trace: tuple[Position, ...]
    nth: int


@dataclass(frozen=True, slots=True, eq=False)
class SessionCheck:
    """A check in a session's graph. `tensors` are all that it takes to judge and explain it."""

    op: Any
    origin: Origin
    check: Check[Any]
    condition: Tensor | None
    repeatable: bool

    @property
    def tensors(self) -> list[Tensor]:
        if self.condition is None or self.check.decidable:
            return self.check.tensors
        return [*self.check.tensors, self.condition, *self._behind_condition]

    @property
    def decidable(self) -> bool:
        """Whether it can be told from other tensors than the condition that the check has failed."""
        return self.check.decidable or bool(self._behind_condition)

    def holds(self, value: Callable[[Tensor], NDArray[Any] | None]) -> bool | None:
        """What the condition came to, if that is known."""
        if self.condition is not None and (condition := value(self.condition)) is not None:
            return bool(condition.all())
        if self.condition is not None and self._behind_condition:
            return bool(_LOGIC[self.condition.tensor.op.type](*map(value, self._behind_condition)))
        return None

    @property
    def _behind_condition(self) -> list[Tensor]:
        producer = None if self.condition is None or self.check.decidable else self.condition.producer
        inputs = producer.inputs if producer is not None and producer.op in _LOGIC else []
        return [tensor for tensor in inputs if tensor.dtype == tf.bool]

    @property
    def fetchable(self) -> bool:
        return not any(is_in_branch(tensor.tensor.op, self.op.graph) for tensor in self.tensors)


def checks_run_by(graph: Any, request: Request) -> tuple[list[SessionCheck], list[Origin]]:
    """The checks that a run executes: those of the graph itself, and those within functions that it calls."""
    running, fed = ops_run_by(graph, request), set(request.feeds)
    ops = [op for op in graph.get_operations() if op in running]
    found = []
    if any(map(is_check, ops)):
        history = _History(ops, fed)
        for op, origin in _numbered(filter(is_check, graph.get_operations())):
            if op in running:
                check = SessionCheck(op, origin, *_read(op, fed, origin), repeatable=False)
                found.append(
                    replace(check, repeatable=check.fetchable and history.repeats(op, check.tensors))
                )
    called = dict.fromkeys(
        inner
        for op in ops
        for function, inner in within(graph, op, {"Assert", "If", *NUMERICS})
        if function and "AssertGuard_false" not in function and is_check(inner)
    )
    return found, [origin for _, origin in _numbered(called)]


def is_old_guard(op: Any) -> bool:
    """Whether an `Assert` is guarded by `Switch` ops, as it is when control flow v2 is off."""
    return bool(op.type == "Assert" and wording.scope_kind(op.name).endswith("AssertGuard/Assert"))


def is_check(op: Any) -> bool:
    return op.type in ("Assert", *NUMERICS) or (op.type == "If" and "AssertGuard" in op.name.split("/")[-1])


def _numbered(checks: Iterable[Any]) -> Iterator[tuple[Any, Origin]]:
    made = Counter[tuple[str, tuple[Position, ...]]]()
    for op in checks:
        trace = tuple(position for position in trace_of(op) if not position[0].startswith(_TENSORFLOW))
        kind = wording.scope_kind(op.name), trace
        yield op, Origin(op.name, trace, made[kind])
        made[kind] += 1


def _read(op: Any, fed: Set[str], origin: Origin) -> tuple[Check[Any], Tensor | None]:
    tensors = [t.op.inputs[0] if is_old_guard(op) and t.op.type == "Switch" else t for t in op.inputs]
    inputs = [Tensor(tensor.name, tensor, fed) for tensor in tensors]
    if op.type in NUMERICS:
        message = op.get_attr("message").decode(errors="replace")
        return read_numerics(op.name, inputs[0], message, origin.trace, origin.nth), None
    data = inputs[1:] if op.type == "Assert" else list(_guarded_data(op, inputs[1:]))
    return read_assert(op.name, inputs[0], data, origin.trace, origin.nth), inputs[0]


def _guarded_data(guard: Any, passed: list[Tensor]) -> Iterator[Any]:
    branch = function_definition(guard.graph, guard.get_attr("else_branch").name)
    nodes = {node.name: node for node in branch.node_def}
    arguments = dict(zip((argument.name for argument in branch.signature.input_arg), passed, strict=True))
    for reference in next(node for node in nodes.values() if node.op == "Assert").input[1:]:
        if reference in arguments:
            yield arguments[reference]
        elif (node := nodes.get(reference.partition(":")[0])) is not None and node.op == "Const":
            yield _Literal(tf.make_ndarray(node.attr["value"].tensor))


def _parents(op: Any, fed: Set[str]) -> list[Any]:
    return [*(tensor.op for tensor in op.inputs if tensor.name not in fed), *op.control_inputs]


class _History:
    """What lies behind each op of a run. The ops come in the order they were made, so parents come first."""

    def __init__(self, ops: list[Any], fed: Set[str]) -> None:
        self._fed = fed
        self._unrepeatable: set[Any] = set()
        self._from_variables: set[Any] = set()
        self._bits = {op: 1 << position for position, op in enumerate(filter(is_check, ops))}
        self._before_all_writes = -1  # The checks that every op which may write a variable waits for.
        checks_behind: dict[Any, int] = {}
        for op in ops:
            parents, checks_behind[op] = _parents(op, fed), self._bits.get(op, 0)
            for parent in parents:
                checks_behind[op] |= checks_behind.get(parent, 0)
            takes_reference = any(argument.is_ref for argument in op.op_def.input_arg)
            acts = takes_reference or (is_stateful(op) and op.type not in _VARIABLES + _READS)
            acts = acts and not is_check(op)
            if acts or op.type == "Exit" or not self._unrepeatable.isdisjoint(parents):
                self._unrepeatable.add(op)
            if op.type in _VARIABLES or not self._from_variables.isdisjoint(parents):
                self._from_variables.add(op)
                self._before_all_writes &= checks_behind[op] if acts else -1

    def repeats(self, check: Any, tensors: list[Tensor]) -> bool:
        """Whether fetching `tensors` after `check` has failed gives the same values and changes nothing."""
        ops = [tensor.tensor.op for tensor in tensors if tensor.name not in self._fed]
        unwritten = self._before_all_writes & self._bits[check] or self._from_variables.isdisjoint(ops)
        return bool(unwritten) and self._unrepeatable.isdisjoint(ops)
