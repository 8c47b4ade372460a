"""What a route learns while a function is traced, kept for the edit of its twin.

Some things, such as which tensor is whose gradient, are plain while Python runs and leave no sign in the
graph. A note adds no op, so the trace and whatever is exported from it stay as they would be.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tfnb.capture.private import calls
from tfnb.capture.twins.graph import Body, Node, Value

T = TypeVar("T")

# Notes hold their graph's tensors, so in a table of ours they would keep the graph alive for ever.
_SHELF = "_tfnb_notes"


class Notes(Generic[T]):
    """One route's notes by function, for as long as the function's graph lives."""

    def __init__(self) -> None:
        self._graphs: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def taking(self) -> AbstractContextManager[None]:
        """Notes reach only the functions that are defined within this block."""
        return calls.on_definition(self._graphs.__setitem__)

    def add(self, note: T) -> None:
        """Attach a note to the graph that is being traced."""
        graph = tf.compat.v1.get_default_graph()
        setattr(graph, _SHELF, shelf := getattr(graph, _SHELF, {}))
        shelf.setdefault(self, []).append(note)

    def on(self, function: str) -> list[T]:
        notes: list[T] = getattr(self._graphs.get(function), _SHELF, {}).get(self, [])
        return notes

    def find(self, body: Body, tensor: Any) -> Value | None:
        """A tensor that a note on `body` holds, in that body or in the caller that it belongs to."""
        while (graph := self._graphs.get(body.name)) is not tensor.graph:
            if body.caller is None:
                return None
            body = body.caller.body
        if (node := body.nodes.get(tensor.op.name)) is not None:
            return list(outputs(node))[int(tensor.value_index)]
        pairs = zip(graph.inputs, body.arguments, strict=False)
        return next((argument for placeholder, argument in pairs if placeholder is tensor), None)


def outputs(node: Node) -> Iterator[Value]:
    """All of a node's outputs in order, those in lists included."""
    for output in node.signature.output_arg:
        if output.type_list_attr:
            count = len(node.attr(output.type_list_attr))
        else:
            count = node.attr(output.number_attr) if output.number_attr else 1
        yield from (Value(node.body, f"{node.name}:{output.name}:{index}") for index in range(count))
