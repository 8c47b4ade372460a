"""Runs several ops of a copy as one function. One by one, a small op takes ten times its own work.

TensorFlow is told to leave such a function unoptimised: that would take seconds, and could fuse a NaN away.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any

import tensorflow as tf
from msgspec.structs import replace

from tfnb._tf.aliases import FunctionProto
from tfnb._tf.eager import execute
from tfnb._tf.functions import FunctionDef, runtime
from tfnb.graph.library import MUST_COMPILE
from tfnb.graph.rewriter import unique_name
from tfnb.watch.plans import Plan, PlannedOp, kind_of
from tfnb.watch.step import RESOURCE, Op, Tensor, Value

_FEWEST_OPS = 8
_MOST_WANTED = 24  # They are all held until their part ends.


class PartFunction:
    """Some graph ops, registered as a function. It is unregistered when this object is collected."""

    def __init__(self, ops: Sequence[Op], outputs: Sequence[Tensor], compiled: bool = False) -> None:
        made = {tensor for op in ops for tensor in op.outputs}
        self.inputs = list(dict.fromkeys(t for op in ops for t in op.inputs if t not in made))
        self.outputs, self._name = outputs, unique_name("part")
        function = FunctionDef(signature={"name": self._name, "is_stateful": True})
        refs = {tensor: f"input{place}" for place, tensor in enumerate(self.inputs)}
        for tensor, ref in refs.items():
            function.signature.input_arg.add(name=ref, type=tensor.dtype)
        for place, op in enumerate(ops):
            _add_node(function, op, f"op{place}", refs)
        for place, tensor in enumerate(outputs):
            function.signature.output_arg.add(name=f"output{place}", type=tensor.dtype)
            function.ret[f"output{place}"] = refs[tensor]
        function.attr[MUST_COMPILE].b = compiled
        runtime().add_function_def(function)
        weakref.finalize(self, _remove, runtime(), self._name).atexit = False

    @classmethod
    def of(cls, op: Op, compiled: bool = False) -> PartFunction:
        """A function of one op, with exactly that op's inputs and outputs, even where those repeat."""
        alone = replace(op, inputs=[Tensor(tensor.dtype) for tensor in op.inputs])
        return cls([alone], op.outputs, compiled)

    def __call__(self, inputs: Sequence[Value], device: str) -> list[Value]:
        given = ((value, tensor.dtype) for value, tensor in zip(inputs, self.inputs, strict=True))
        return execute(self._name, len(self.outputs), given, _unoptimised(), device)


@dataclass(eq=False)
class PlanPart:
    """A stretch of a plan. If it has a `function`, that does all but its `reads` of variables."""

    planned: Sequence[PlannedOp]
    reads: Sequence[Op] = ()
    function: PartFunction | None = None
    unneeded: Sequence[Tensor] = ()  # After the function has run.


def parts_of(plan: Plan, runs_alone: Callable[[Op], bool]) -> Iterator[PlanPart]:
    """Split a plan into parts. An op for which `runs_alone` is true is put in no function."""

    def is_plain(item: PlannedOp) -> bool:
        if (op := item[0]).type == "ReadVariableOp":
            return not op.kept
        has_handle = any(tensor.dtype == RESOURCE for tensor in (*op.inputs, *op.outputs))
        is_pure = kind_of(op.type) in ("pure", "constant", "passing") and op.node is not None
        return is_pure and not (op.kept or has_handle or runs_alone(op))

    for plain, planned in groupby(plan.ops, is_plain):
        for some in _stretches(list(planned), plan.wanted):
            yield _fused(some, plan) if plain and len(some) >= _FEWEST_OPS else PlanPart(some)


def _stretches(planned: Sequence[PlannedOp], wanted: Collection[Tensor]) -> Iterator[Sequence[PlannedOp]]:
    start = count = 0
    for end, (op, _) in enumerate(planned, 1):
        count += op.type != "ReadVariableOp" and any(tensor in wanted for tensor in op.outputs)
        if count == _MOST_WANTED or end == len(planned):
            yield planned[start:end]
            start, count = end, 0


def _fused(planned: Sequence[PlannedOp], plan: Plan) -> PlanPart:
    ops = [op for op, _ in planned if op.type != "ReadVariableOp"]
    unneeded = {tensor for _, unneeded in planned for tensor in unneeded}
    outputs = [t for op in ops for t in op.outputs if t not in unneeded or t in plan.wanted]
    if not outputs:
        return PlanPart(planned)
    function, reads = PartFunction(ops, outputs), [op for op, _ in planned if op.type == "ReadVariableOp"]
    known = *function.inputs, *outputs, *(tensor for op in reads for tensor in (*op.inputs, *op.outputs))
    return PlanPart(planned, reads, function, tuple(unneeded.intersection(known)))


def _add_node(function: FunctionProto, op: Op, name: str, refs: dict[Tensor, str]) -> None:
    assert op.node is not None
    if kind_of(op.type) == "passing":
        refs[op.outputs[0]] = refs[op.inputs[0]]
        return
    (node := function.node_def.add()).CopyFrom(op.node.proto)
    node.name, node.input[:] = name, [refs[tensor] for tensor in op.inputs]
    node.attr.pop("_class", None)  # It names another node.
    own = (ref.partition(":")[2] for ref in op.node.output_types)
    refs.update((tensor, f"{name}:{ref}") for tensor, ref in zip(op.outputs, own, strict=True))
    if op.blocks:  # A loop may have been called only for what it writes.
        function.signature.control_output.append(name)
        function.control_ret[name] = name


@cache
def _unoptimised() -> tuple[Any, ...]:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return "executor_type", "", "config_proto", config.SerializeToString()


def _remove(context: Any, name: str) -> None:
    with suppress(tf.errors.OpError):  # The runtime has been reset.
        context.remove_function(name)
