"""Reads a graph into the ops of a program, with the notes that were left on it while it was traced."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import tensorflow as tf

from tfnb._tf.aliases import TfGraph, TfTensor
from tfnb._tf.variables import Key, uid, variable_dtype
from tfnb.diagnose.origins.blame import FixedSite
from tfnb.graph import view
from tfnb.graph.standins import SessionGraph
from tfnb.graph.view import BRANCHES, CALLS, LOOPS, Graph, Node, is_backward, is_update
from tfnb.record.source import Source
from tfnb.walk import nearest_first, walk
from tfnb.watch.plans import kind_of
from tfnb.watch.step import FLOATS, RESOURCE, Backward, Block, LayerCall, Op, Program, Tensor

_FEWEST_DATA = 8  # A smaller constant is a shape or a setting.


class NodeSite(msgspec.Struct, frozen=True, gc=False):
    node: Node

    @property
    def scope(self) -> str:
        """The node's name scope. A function's starts afresh, and a branch's or a loop's goes on."""
        calls = [link for link in self.node.chain[1:] if link.op in CALLS]
        scopes = (link.name.rpartition("/")[0] for link in (*reversed(calls), self.node))
        return "/".join(filter(None, scopes))

    @property
    def backward(self) -> bool:
        return any(map(is_backward, self.node.chain))

    @property
    def source(self) -> Source | None:
        return self.node.source


@dataclass(eq=False)
class BackwardNote:
    """A backward pass as a trace saw it."""

    backward: Backward[Any]
    # For each variable, the argument that stands for it. A later call may pass another variable for that.
    arguments: Mapping[Key, TfTensor]

    @property
    def trains(self) -> bool:
        """Whether the pass is for any variable. One that is not may make a saliency map, say."""
        return bool(self.backward.gradients)


@dataclass
class GraphReader:
    """Adds to one program. Functions are written out where they are called, and identities are left out."""

    program: Program
    tensors: dict[Graph, dict[str, Tensor]] = field(default_factory=dict)  # By their refs.

    def read(self, graph: Graph, inputs: Mapping[str, Tensor], block: Block | None = None) -> list[Tensor]:
        """Add the graph's ops to `block`, by default the program's own, and give its results."""
        block = block or self.program
        known = self.tensors[graph] = dict(inputs)
        for node in _in_order(graph):
            refs = node.output_types
            if refs and all(ref in known for ref in refs):
                continue
            operands = [known[tensor.ref] for tensor in node.inputs]
            known.update(zip(refs, self._outputs(node, operands, block), strict=False))
        self._take_notes(graph, block)
        return [] if graph.function is None else [known[result.ref] for result in graph.results]

    def add_backward(self, backward: Backward[Tensor], block: Block) -> None:
        """Add a backward pass, and right after its gradients a read of each variable that they are for."""
        ends = {*backward.targets, *backward.gradients.values()}
        place = next(
            (n for n in range(len(block.ops), 0, -1) if not ends.isdisjoint(block.ops[n - 1].outputs)), 0
        )
        handles = (
            self.program.variables if block is self.program else {a.variable: a for a in block.arguments}
        )
        reads = {
            key: Op("ReadVariableOp", [handles[key]], [Tensor(0)], FixedSite())
            for key in backward.gradients
            if key in handles
        }
        block.ops[place:place] = reads.values()
        backward.weights = {key: read.outputs[0] for key, read in reads.items()}
        self.program.backwards.append(backward)

    def add_note(self, note: BackwardNote, graph: Graph, block: Block) -> None:
        tensor = partial(self._noted, graph)
        backward = note.backward.mapped(tensor)
        passed = {
            key: argument.variable for key in note.arguments if (argument := tensor(note.arguments[key]))
        }
        backward.gradients = {passed.get(key) or key: one for key, one in backward.gradients.items()}
        self.add_backward(backward, block)

    def _outputs(self, node: Node, operands: list[Tensor], block: Block) -> Sequence[Tensor]:
        op = node.op
        if op in ("Identity", "IdentityN"):
            return operands
        if op in CALLS or (node.callees and node.callees[0].name == op):
            return self.read(
                node.callees[0], dict(zip(node.callees[0].argument_types, operands, strict=True)), block
            )
        outputs = tuple([Tensor(dtype.as_datatype_enum) for dtype in node.output_types.values()])
        if op != "NoOp":
            block.ops.append(added := Op(op, tuple(operands), outputs, NodeSite(node), node=node))
        if op in BRANCHES + LOOPS:
            passed = operands if op in LOOPS else operands[1:]
            added.blocks = [self._block(callee, passed) for callee in node.callees]
        if op in LOOPS:  # A loop hands its variables on.
            return [
                given if given.dtype == RESOURCE else made
                for given, made in zip(operands, outputs, strict=True)
            ]
        return outputs

    def _block(self, graph: Graph, passed: Sequence[Tensor]) -> Block:
        block = Block([], [Tensor(tensor.dtype, tensor.variable) for tensor in passed], [])
        block.results = self.read(graph, dict(zip(graph.argument_types, block.arguments, strict=True)), block)
        return block

    def _take_notes(self, graph: Graph, block: Block) -> None:
        notes = graph.library.notes
        if block is self.program:
            self.program.calls += (
                call.mapped(partial(self._noted, graph)) for call in notes.on(graph.name, LayerCall)
            )
        for note in notes.on(graph.name, BackwardNote):
            if note.trains:
                self.add_note(note, graph, block)

    def _noted(self, graph: Graph, symbolic: TfTensor) -> Tensor | None:
        tensor: view.GraphTensor | None = graph.traced(symbolic) if tf.is_symbolic_tensor(symbolic) else None
        return None if tensor is None else self.tensors.get(tensor.graph, {}).get(tensor.ref)


def built_in_data(program: Program, captured: Mapping[Tensor, TfTensor]) -> list[Tensor]:
    """For a step that is given no batch: the large constants that its losses are made from."""

    def shape(tensor: Tensor) -> Sequence[int]:
        if (op := program.makers.get(tensor)) is not None and op.type == "Const" and op.node is not None:
            return [axis.size for axis in op.node.proto.attr["value"].tensor.tensor_shape.dim]
        return captured[tensor].shape if tensor in captured else ()

    needed = program.upstream(program.targets)
    used = dict.fromkeys(tensor for op in program.ops for tensor in op.inputs if tensor in needed)
    return [tensor for tensor in used if math.prod(shape(tensor)) >= _FEWEST_DATA]


def unfinished_program(graph: TfGraph, note: BackwardNote) -> Program:
    """The program of a trace that has raised, and so never became a function. It has no layers."""
    program, view_of_graph = Program([], [], []), SessionGraph(graph)
    inputs = {
        inner.name: Tensor(RESOURCE, uid(outer)) for outer, inner in graph.captures if variable_dtype(outer)
    }
    program.variables = {tensor.variable: tensor for tensor in inputs.values() if tensor.variable is not None}
    (reader := GraphReader(program)).read(view_of_graph, inputs)
    reader.add_note(note, view_of_graph, program)
    return program


def inferred_backward(program: Program) -> Backward[Tensor] | None:
    """Guess the backward pass of a graph with no notes, such as a loaded one. Its loss stays unknown.

    A variable's gradient is the nearest tensor of the backward pass on the way back from its update, since
    TensorFlow gives the backward pass a name scope of its own.
    """
    first = next((place for place, op in enumerate(program.ops) if op.site.backward), 0)
    forward = {tensor.variable for op in program.ops[:first] for tensor in op.inputs}
    writes: dict[Key | None, list[Tensor]] = {}
    gradients: dict[Key, Tensor | None] = {}

    def sources(tensor: Tensor) -> Sequence[Tensor]:
        """The tensors that one is made from: through an optimizer's slot, but not another model's weight."""
        if (op := program.makers.get(tensor)) is None or _is_in_backward_pass(op, program):
            return ()
        if kind_of(op.type) != "variable":
            return op.inputs
        return () if op.inputs[0].variable in forward else writes.get(op.inputs[0].variable, ())

    def is_gradient(tensor: Tensor) -> bool:
        """Whether a tensor is a gradient. A sparse gradient's indices do not count."""
        op = program.makers.get(tensor)
        return op is not None and tensor.dtype in FLOATS and _is_in_backward_pass(op, program)

    def nearest(update: Op) -> Tensor | None:
        return next(filter(is_gradient, nearest_first(update.inputs[1:], sources)), None)

    for op in (op for op in program.ops[first:] if is_update(op.type)):
        key = op.inputs[0].variable
        if key is not None and key in forward and key not in gradients and (gradient := nearest(op)):
            gradients[key] = gradient
        writes.setdefault(key, []).extend(op.inputs[1:])
    return Backward([], None, gradients) if gradients else None


def _is_in_backward_pass(op: Op, program: Program) -> bool:
    """Whether an op is in the backward pass, or sums its results, which the tape does outside that scope."""
    summed = (program.makers.get(tensor) for tensor in op.inputs if op.type in ("AddN", "ConcatV2"))
    return op.site.backward or any(part and _is_in_backward_pass(part, program) for part in summed)


def _in_order(graph: Graph) -> Iterator[Node]:
    """A graph's nodes, parents first, else as they were made.

    A loop's gradient upsets the graph's own order.
    """
    nodes = graph.nodes

    def parents(name: str) -> Iterator[str]:
        return filter(
            nodes.__contains__, (ref.lstrip("^").partition(":")[0] for ref in nodes[name].proto.input)
        )

    return (nodes[name] for name in walk(list(nodes), parents))
