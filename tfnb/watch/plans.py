"""Chooses the ops that a copy runs, and says how it treats each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Literal

from msgspec.structs import replace

from tfnb._tf.devices import accelerators
from tfnb._tf.functions import op_signature
from tfnb._tf.variables import Key
from tfnb.graph.view import BRANCHES, LOOPS, is_update
from tfnb.watch.step import Op, Program, Tensor

# How a copy treats an op. "passing": it hands on its first input, and whatever else it does is left out.
# "shared": other replicas or workers have a part in its result, so the copy goes on with its own share.
# "effect": it gives nothing. "foreign": its result comes from outside the step.
Kind = Literal["pure", "constant", "variable", "control", "passing", "random", "shared", "effect", "foreign"]

PlannedOp = tuple[Op, Sequence[Tensor]]  # An op, and the tensors that are not needed after it.

CHECKS = ("CheckNumerics", "CheckNumericsV2")
LOOKUPS = ("GatherV2", "ResourceGather")

_PASSING = {*CHECKS, "StopGradient", "Print", "PrintIdentity"}
_VARIABLE = re.compile(r"ReadVariableOp|Assign\w*VariableOp|Resource\w+|Var[A-Z]\w+|VariableShape|Rng\w+")
_PURE = re.compile(r"LookupTable(Find|Size)\w*|CudnnRNN\w*|TensorArray\w*")
_RANDOM = re.compile(r"Random\w+|(Parameterized)?TruncatedNormal|Multinomial")
_CHEAP = re.compile(r"AddV2|Sub|Mul|RealDiv|BiasAdd|Cast|Neg|\w*Relu6?|Elu|Selu|Sigmoid|Tanh|Erfc?|Select\w*")
_SHRINKING = re.compile(r"Mean|Sum|Max|Min|Prod|ShapeN?|Size|Rank")
_SHARED = re.compile(r"CollectiveReduce\w*|NcclAllReduce")


@cache
def kind_of(op: str) -> Kind:
    if op == "Const":
        return "constant"
    if op in _PASSING:
        return "passing"
    if op in BRANCHES + LOOPS:
        return "control"
    patterns: dict[Kind, re.Pattern[str]] = {
        "variable": _VARIABLE,
        "pure": _PURE,
        "random": _RANDOM,
        "shared": _SHARED,
    }
    if found := next((kind for kind, pattern in patterns.items() if pattern.fullmatch(op)), None):
        return "foreign" if op == "VarHandleOp" else found
    try:
        signature = op_signature(op)
    except LookupError:  # A function that could not be read.
        return "foreign"
    if not signature.output_arg:
        return "effect"
    calls = any("func" in attribute.type for attribute in signature.attr)
    return "foreign" if signature.is_stateful or calls or "PyFunc" in op else "pure"


def written_by(op: Op) -> set[Key]:
    writes = (inner for inner in op.within() if is_update(inner.type) or inner.type.startswith("Rng"))
    # A fused optimizer writes to its slots too.
    return {tensor.variable for write in writes for tensor in write.inputs if tensor.variable is not None}


def is_shared(program: Program) -> bool:
    """Whether other replicas or workers have a part in it."""
    return any(kind_of(op.type) == "shared" for op in program.all_ops())


class Plan:
    """The ops that have to run to work out some tensors of a program."""

    def __init__(self, program: Program, wanted: Iterable[Tensor], writes: bool = False) -> None:
        """With `writes`, the plan also brings all variables to where the step leaves them."""
        self.wanted = set(wanted)
        self.variables: set[Key] = set()  # The variables that it reads.
        self.entered: set[Op] = set()  # The loops and branches that hold a wanted tensor.
        self.writes = writes
        self.is_repeated = False  # It has run before, or is sure to run again.
        ops = self._chosen(program)
        self.ops = _with_lifetimes(_recomputing(ops, program) if accelerators() else ops)

    def _chosen(self, program: Program) -> list[Op]:
        chosen, needed = [], set(self.wanted)
        for op in reversed(program.ops):
            if op.blocks:
                self.entered.update(inner for inner in op.within() if self._holds_wanted(inner))
            written = written_by(op) if op.blocks or kind_of(op.type) == "variable" else None
            matters = written and (self.writes or not written.isdisjoint(self.variables))
            if matters or op in self.entered or not needed.isdisjoint(op.outputs):
                chosen.append(op)
                needed.update(op.inputs)
                self.variables.update(tensor.variable for tensor in op.inputs if tensor.variable is not None)
        return chosen[::-1]

    def _holds_wanted(self, op: Op) -> bool:
        inner = (inner for block in op.blocks for held in block.ops for inner in held.within())
        return any(not self.wanted.isdisjoint(held.outputs) for held in inner)


def _with_lifetimes(ops: Sequence[Op]) -> list[PlannedOp]:
    """Pair each op with the tensors to free after it. A wanted tensor is held no longer than any other."""
    planned, needed = list[PlannedOp](), set[Tensor]()
    for op in reversed(ops):
        planned.append((op, tuple({*op.inputs, *op.outputs} - needed)))
        needed.update(op.inputs)
    return planned[::-1]


def _recomputing(ops: Sequence[Op], program: Program) -> list[Op]:
    """Has the backward pass work out cheap results again, so that the forward pass need not hold them.

    A compiled step never stores what lies between a convolution and the next. A copy that did would take
    several times its memory.
    """
    large, cheap, again, ordered = set(program.batch), dict[Tensor, Op](), dict[Tensor, Tensor](), []

    def recomputed(tensor: Tensor) -> Tensor:
        if tensor in cheap and tensor not in again:
            op, again[tensor] = cheap[tensor], Tensor(tensor.dtype)
            inputs = list(map(recomputed, op.inputs))
            ordered.append(replace(op, inputs=inputs, outputs=[again[tensor]], repeats=op))
        return again.get(tensor, tensor)

    for op in ops:
        if op.site.backward:
            if not op.blocks and not cheap.keys().isdisjoint(op.inputs):
                op = replace(op, inputs=list(map(recomputed, op.inputs)))
        elif (sources := large.intersection(op.inputs)) and not _SHRINKING.fullmatch(op.type):
            large.update(op.outputs)
            if len(sources) == 1 and _CHEAP.fullmatch(op.type):
                cheap[op.outputs[0]] = op
        ordered.append(op)
    return ordered


def plan_of(program: Program, wanted: Sequence[Tensor] = (), writes: bool = False) -> Plan:
    """The plan for these tensors, which is cached on the program."""
    return program.cached((*wanted, writes), lambda: Plan(program, wanted, writes))
