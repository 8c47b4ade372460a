"""Watches the operands of the checks in a session that cannot be asked for them afterwards.

Watches name tensors of the graph that really runs, so the checks are read anew from that: Grappler has
renamed some nodes in it, and loops, branches and calls are laid flat. A guard has become `Switch` ops there,
and a watch behind one of those writes nothing unless the check fails.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture.checks.session_graph import NUMERICS, Op, Origin
from tfnb.capture.checks.walk import Explainer, plain, read_assert, read_numerics
from tfnb.capture.private.session_checks import Step
from tfnb.capture.sessions.dumps import Dump, data_inputs, optimised_nodes
from tfnb.record.failure import Failure


@dataclass(frozen=True, slots=True)
class _Tensor:
    name: str
    nodes: Mapping[str, Any] = field(compare=False)
    dtype: None = None

    @property
    def producer(self) -> Op:
        node = self.nodes[self.name.partition(":")[0]]
        return Op(node.op, [_Tensor(name, self.nodes) for name in data_inputs(node)])

    @property
    def constant(self) -> NDArray[Any] | None:
        node = self.nodes[plain(self).name.partition(":")[0]]
        return tf.make_ndarray(node.attr["value"].tensor) if node.op == "Const" else None


@dataclass(frozen=True, slots=True)
class Watch:
    """`tensors` are the check's operands, then its condition if they cannot tell whether it has failed."""

    explainer: Explainer
    tensors: list[str]
    has_condition: bool

    def failure(self, dumps: Sequence[Dump]) -> tuple[Failure, list[NDArray[Any]]] | None:
        """In a loop a tensor has left a dump at each turn, unless it is the same throughout or is guarded."""
        turns = [[dump for dump in dumps if dump.tensor == name] for name in self.tensors]
        for turn in range(max(map(len, turns), default=1) if all(turns) else 0):
            arrays = [each[min(turn, len(each) - 1)].load() for each in turns]
            if not self.has_condition and (found := self.explainer.broken(arrays)):
                return found, arrays
            if self.has_condition and not arrays[-1].all():
                return self.explainer.broken(arrays) or self.explainer.untrue(arrays), arrays
        return None


def watches_for(origins: Sequence[Origin], step: Step) -> Iterator[Watch]:
    """None for a check in a function that runs by itself, such as a dataset's."""
    if not origins or step.session.sess_str:
        return
    try:
        nodes = optimised_nodes(step.session, step.request)
    except tf.errors.OpError:  # The run itself is about to say why.
        return
    for node in nodes.values():
        if node.op in ("Assert", *NUMERICS):
            # An inlined node keeps its name behind that of the call.
            named = [o for o in origins if re.search(rf"(^|/){re.escape(o.name)}($|/else/)", node.name)]
            if origin := max(named, key=lambda origin: len(origin.name), default=None):
                yield _watch(origin, node, nodes)


def _watch(origin: Origin, node: Any, nodes: Mapping[str, Any]) -> Watch:
    first, *data = (_Tensor(name, nodes) for name in data_inputs(node))
    if node.op in NUMERICS:
        message = node.attr["message"].s.decode(errors="replace")
        check = read_numerics(origin.name, first, message, origin.trace, origin.nth)
        return Watch(check.explainer, [tensor.name for tensor in check.tensors], has_condition=False)
    guarded = "AssertGuard" in origin.name
    if "/else/" in node.name and guarded:  # Within the branch, the condition has been folded to false.
        switch = f"{node.name.rpartition('/else/')[0]}/switch_pred/"
        switches = (other for name, other in nodes.items() if name.startswith(switch))
        first = next((_Tensor(data_inputs(other)[0], nodes) for other in switches), first)
    elif guarded:
        first = _before_guard(first)
    check = read_assert(origin.name, first, data, origin.trace, origin.nth)
    tensors = check.tensors + ([] if check.decidable else [first])
    # Dumps are matched by their number, so all must come from behind the guard, or none.
    behind = {plain(tensor): tensor for tensor in data}
    if all(plain(tensor) in behind for tensor in tensors):
        tensors = [behind[plain(tensor)] for tensor in tensors]
    elif guarded:
        tensors = [_before_guard(tensor) if tensor in data else tensor for tensor in tensors]
    return Watch(check.explainer, [tensor.name for tensor in tensors], not check.decidable)


def _before_guard(tensor: _Tensor) -> _Tensor:
    producer = tensor.producer
    if producer.op == "Identity":
        return _before_guard(producer.inputs[0])
    return producer.inputs[0] if producer.op == "Switch" else tensor
