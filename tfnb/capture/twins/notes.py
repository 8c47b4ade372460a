"""What a route learns while a function is traced, kept beside the graph for the edit of its twin.

Some things, such as which tensor is whose gradient, are plain while Python runs and leave no sign in the
graph. A note adds nothing to the graph, so the trace and whatever is exported from it stay as they would be.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tfnb.capture.private import calls
from tfnb.capture.twins.graph import Body, Node, Value

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Output:
    """Names a tensor of a graph without keeping the graph alive."""

    node: str
    index: int

    @classmethod
    def of(cls, tensor: Any) -> Output:
        return cls(tensor.op.name, tensor.value_index)


class Notes(Generic[T]):
    """Notes by function, for as long as its graph lives. They must not refer to the graph."""

    def __init__(self) -> None:
        self._by_graph: weakref.WeakKeyDictionary[Any, list[T]] = weakref.WeakKeyDictionary()
        self._graphs: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def taking(self) -> AbstractContextManager[None]:
        """Notes reach only the functions that are defined within this block."""
        return calls.on_definition(self._defined)

    def add(self, note: T) -> None:
        """Attach a note to the graph that is being traced."""
        self._by_graph.setdefault(tf.compat.v1.get_default_graph(), []).append(note)

    def on(self, function: str) -> list[T]:
        graph = self._graphs.get(function)
        return [] if graph is None else self._by_graph[graph]

    def find(self, body: Body, output: Output) -> Value | None:
        """The tensor that a note on `body` means."""
        if (node := body.nodes.get(output.node)) is not None:
            return list(outputs(node))[output.index]
        for tensor, argument in zip(self._graphs[body.name].inputs, body.arguments, strict=False):
            if tensor.op.name == output.node:
                return argument
        return None

    def _defined(self, name: str, graph: Any) -> None:
        if graph in self._by_graph:
            self._graphs[name] = graph


def outputs(node: Node) -> Iterator[Value]:
    """All of a node's outputs in order, those in lists included."""
    for output in node.signature.output_arg:
        if output.type_list_attr:
            count = len(node.attr(output.type_list_attr))
        else:
            count = node.attr(output.number_attr) if output.number_attr else 1
        yield from (Value(node.body, f"{node.name}:{output.name}:{index}") for index in range(count))
