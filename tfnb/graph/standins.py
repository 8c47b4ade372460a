"""Graphs that belong to no function: a session's, and the few ops that stand for an eager call."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import tensorflow as tf

from tfnb._tf.aliases import DType, FunctionProto, NodeProto, TfGraph, TfOperation, TfTensor
from tfnb._tf.eager import as_array, read
from tfnb._tf.functions import Position
from tfnb._tf.sessions import RunRequest, function_definition, is_in_branch
from tfnb.graph.library import Library
from tfnb.graph.view import Graph, GraphTensor, Node, ancestors
from tfnb.source.stacks import TENSORFLOW, live_trace
from tfnb.stats.arrays import Array

_WRAPPERS = ("Identity", "IdentityN", "NoOp", "ReadVariableOp")


class EagerGraph(Graph):
    """Holds values that are at hand as constants, so that the rule for an op can read an eager call too."""

    def __init__(self, library: Library, frame: FrameType) -> None:
        super().__init__(library)
        self.frame = frame
        self._values: dict[GraphTensor, Array] = {}
        trace = list(live_trace(frame))
        self._traces = lambda _: trace

    def known(self, value: Array, dtype: DType = None, made_by: GraphTensor | None = None) -> GraphTensor:
        """A new constant or, with `made_by`, an output whose value is known."""
        name, dtype = f"value_{len(self.nodes)}", dtype or tf.as_dtype(value.dtype)
        tensor = made_by or Node(self, _constant(name, dtype)).outputs[0]
        self._values[tensor] = value
        return tensor

    def given(self, value: Any, argument: Any) -> GraphTensor | list[GraphTensor]:
        """An op's input as Python gave it, for the `ArgDef` that it fills."""
        if argument.type_list_attr or argument.number_attr:
            return [self._converted(item) for item in value]
        return self._converted(value)

    def _converted(self, value: Any) -> GraphTensor:
        tensor = tf.convert_to_tensor(value)
        return self.known(read(tensor), tensor.dtype)

    def constant_of(self, tensor: GraphTensor) -> Array | None:
        return self._values[tensor] if tensor in self._values else super().constant_of(tensor)


class SessionGraph(Graph):
    """A `tf.Graph` as it stands now. This view copies no constants, and holds the graph weakly."""

    def __init__(self, graph: TfGraph) -> None:
        self._graph = weak = weakref.proxy(graph)
        self.version = graph.version
        protos = map(_without_value, graph.get_operations())
        super().__init__(Library(lambda name: function_definition(weak, name)), protos)
        self._traces = self._trace_of

    def constant_of(self, tensor: GraphTensor) -> Array | None:
        if tensor.made_by("Const") is None:
            return None
        return as_array(tf.make_ndarray(self._graph.get_tensor_by_name(tensor.ref).op.get_attr("value")))

    def traced(self, tensor: TfTensor) -> GraphTensor | None:
        return GraphTensor(self, tensor.name) if tensor.graph == self._graph else None

    def static_value(self, tensor: GraphTensor) -> Any:
        return tf.get_static_value(self._graph.get_tensor_by_name(tensor.ref))

    def leads_to(self, looks_at: Callable[[FunctionProto], bool]) -> Callable[[str], bool]:
        """A test of whether `looks_at` accepts the function of some name, or any function that it calls."""
        return cache(lambda name: any(map(looks_at, self.library.functions_from(name).values())))

    def run_by(self, request: RunRequest) -> list[Node]:
        """The nodes that a run executes, in order: what its fetches need, and no feed cuts off."""
        self.fed = set(request.feeds)
        wanted = (name for name in (*request.fetches, *request.targets) if name not in self.fed)
        names = (name.partition(":")[0] for name in wanted)
        return sorted(ancestors(self.nodes[name] for name in names), key=lambda node: node.position)

    def is_in_branch(self, node: Node) -> bool:
        """Whether a node is inside a function, a `cond` or a loop, where nothing can be fetched."""
        return node.graph is not self or is_in_branch(self._graph.get_operation_by_name(node.name))

    def updates(self) -> list[Node]:
        """The nodes behind the tensors, variables and ops in `UPDATE_OPS`. One in a branch stands alone."""
        items = tf.nest.flatten(self._graph.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS))
        ops = (self._graph.as_graph_element(item) if isinstance(item, str) else item for item in items)
        return [
            self.nodes[op.name] if op.graph == self._graph else Node(Graph(self.library), op.node_def)
            for op in dict.fromkeys(op if isinstance(op, tf.Operation) else op.op for op in ops)
        ]

    def _trace_of(self, name: str) -> list[Position]:
        frames = reversed(list(self._graph.get_operation_by_name(name).traceback or ()))
        positions = ((frame.filename, frame.lineno) for frame in frames)
        return [position for position in positions if not position[0].startswith(TENSORFLOW)]


def took_effect(node: Node, ran: set[str]) -> bool:
    """Whether a node ran, or is a mere group or identity of nodes that did."""
    parts = node.parents if node.op in _WRAPPERS else []
    return node.name in ran or (bool(parts) and all(took_effect(part, ran) for part in parts))


def _without_value(op: TfOperation) -> NodeProto:
    return _constant(op.name, op.outputs[0].dtype, op.control_inputs) if op.type == "Const" else op.node_def


def _constant(name: str, dtype: DType, controls: Any = ()) -> NodeProto:
    attrs = {"dtype": tf.compat.v1.AttrValue(type=dtype.as_datatype_enum)}
    return tf.compat.v1.NodeDef(name=name, op="Const", input=[f"^{op.name}" for op in controls], attr=attrs)
