"""The part of a probe that no accelerator can run: ops that make strings, and an op that writes to a file.

It is taken out of the graph and run eagerly in the callback, from the numbers that it would have been given.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfnb._tf.eager import execute, read
from tfnb.graph import rewriter
from tfnb.graph.view import OPAQUE, Graph, Node, Tensor
from tfnb.probes.probe import Probe, Shows, Stores, Values

_Recipe = Callable[[Values], Any]  # Gives an array or an eager tensor, from the values of `HostPart.tensors`.


class CannotTravel(Exception):
    """Its text says what cannot leave a compiled graph, and `compiled` is that graph's path."""

    def __init__(self, what: str, node: Node, compiled: Graph | None = None) -> None:
        super().__init__(what)
        self.node, self.compiled = node, compiled and compiled.path


class Replay:
    """Works a probe's values out from those of the tensors that travel. It holds nothing of the graph."""

    def __init__(self, recipes: list[_Recipe], store: _Recipe | None) -> None:
        self._recipes, self._store = recipes, store

    def __call__(self, arrays: Values) -> Values:
        if self._store is not None:
            self._store(arrays)
        values = (recipe(arrays) for recipe in self._recipes)
        return [read(value) if isinstance(value, tf.Tensor) else value for value in values]


class HostPart:
    """`tensors` are the numbers from which `replay` can make all of a probe's. Raises `CannotTravel`."""

    def __init__(self, probe: Probe) -> None:
        self.tensors: list[Tensor] = []
        self.handles: list[Tensor] = []  # Of summary writers.
        self._probe = probe
        self._nodes: list[Node] = []
        store = self._run(probe.node) if isinstance(probe.effect, Stores) else None
        self.replay = Replay(list(map(self._recipe, probe.tensors)), store)

    def leave_graph(self) -> None:
        """Take the probe's op out, and the ops that make strings for it alone."""
        if isinstance(self._probe.effect, Shows | Stores):
            rewriter.bypass(self._probe.node)
        for node in sorted(set(self._nodes), key=lambda node: -node.position):
            if node is not self._probe.node and not any(node.graph.readers[out] for out in node.outputs):
                rewriter.become(node, "NoOp")

    def _recipe(self, tensor: Tensor) -> _Recipe:
        if tensor.dtype != tf.string and tensor.dtype not in OPAQUE:
            if tensor not in self.tensors:
                self.tensors.append(tensor)
            place = self.tensors.index(tensor)
            return lambda arrays: arrays[place]
        if (constant := tensor.constant) is not None:
            return lambda _: constant
        if self._probe.node.op == "WriteSummary" and (handle := tensor.passed) is not None:
            self.handles.append(tensor)
            return lambda _: handle
        if (node := tensor.producer) is None or node.callees or tensor.dtype in OPAQUE:
            if any(text.made_by("ReduceJoin") for text in self._probe.node.inputs[:1]):
                raise CannotTravel("A ragged tensor", self._probe.node)
            made = "that is passed in" if node is None else f"from {node.op}"
            raise CannotTravel(f"A {tensor.dtype.name} tensor {made}", self._probe.node)
        run, index = self._run(node), node.outputs.index(tensor)
        return lambda arrays: run(arrays)[index]

    def _run(self, node: Node) -> _Recipe:
        self._nodes.append(node)
        inputs = [(self._recipe(tensor), tensor.dtype) for tensor in node.inputs]
        attrs = tuple(part for attr in node.signature.attr for part in (attr.name, node.attr(attr.name)))
        op, outputs = node.op, len(node.outputs)

        def run(arrays: Values) -> Any:
            with tf.device(rewriter.HOST):
                return execute(
                    op, outputs, [tf.convert_to_tensor(get(arrays), dtype) for get, dtype in inputs], attrs
                )

        return run
