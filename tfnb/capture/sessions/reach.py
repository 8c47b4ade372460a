"""Which ops of a graph a run executes: those that its fetches depend on, and that no feed cuts off."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Set
from typing import Any

import tensorflow as tf

from tfnb.capture.private.sessions import Request, function_definition, function_graph
from tfnb.capture.private.stacks import Position
from tfnb.capture.twins.rewriting import callees

_WRAPPERS = ("Identity", "IdentityN", "NoOp", "ReadVariableOp")


def ancestors(ops: Iterable[Any], fed: Container[str] = ()) -> set[Any]:
    """`ops` and all that they wait for."""
    reached, stack = set(), list(ops)
    while stack:
        if (op := stack.pop()) not in reached:
            reached.add(op)
            stack += [tensor.op for tensor in op.inputs if tensor.name not in fed] + list(op.control_inputs)
    return reached


def ops_run_by(graph: Any, request: Request) -> set[Any]:
    fed = set(request.feeds)
    names = [name.partition(":")[0] for name in (*request.fetches, *request.targets) if name not in fed]
    return ancestors(map(graph.get_operation_by_name, names), fed)


def within(graph: Any, op: Any, kinds: Set[str]) -> Iterator[tuple[str, Any]]:
    """The ops of these kinds that `op` is or calls, each with the name of its function, if it is in one."""
    if op.type in kinds:
        yield "", op
    seen: set[str] = set()
    stack = list(callees(op.node_def)) if op.type != "Const" else []
    while stack:
        name = stack.pop()
        if name not in seen and (function := function_definition(graph, name)):
            seen.add(name)
            for node in function.node_def:
                stack += callees(node)
                if node.op in kinds:
                    yield name, function_graph(graph, name).get_operation_by_name(node.name)


def update_ops(graph: Any) -> list[Any]:
    """The ops behind the tensors, variables and ops in `UPDATE_OPS`."""
    items = tf.nest.flatten(graph.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS))
    ops = (graph.as_graph_element(item) if isinstance(item, str) else item for item in items)
    return list(dict.fromkeys(op if isinstance(op, tf.Operation) else op.op for op in ops))


def took_effect(op: Any, ran: Container[Any]) -> bool:
    """Whether `op` ran, or is a mere group or identity of ops that did."""
    if op in ran:
        return True
    parts = [*op.control_inputs, *(tensor.op for tensor in op.inputs)] if op.type in _WRAPPERS else []
    return bool(parts) and all(took_effect(part, ran) for part in parts)


def trace_of(op: Any) -> list[Position]:
    """The stack at which an op was made, innermost first."""
    return [(frame.filename, frame.lineno) for frame in reversed(list(op.traceback or ()))]
