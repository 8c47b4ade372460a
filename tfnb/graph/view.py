"""The one view of a graph: a `Graph` of `Node`s, joined by `GraphTensor`s.

It is the same for a function's body, for a session's graph before and after optimisation, and for the few ops
that stand for an eager call. A function's graph is a private copy, made for one call site. So it knows its
caller, and a change to it touches no other use of the function.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from types import FrameType
from typing import Any

import tensorflow as tf

from tfnb._tf.aliases import DType, FunctionProto, NodeProto, OpProto, TfTensor
from tfnb._tf.eager import as_array, read
from tfnb._tf.functions import Position, eager_mode, node_traces, op_signature, op_trace, position_of
from tfnb.graph.library import Library, callee_names, must_compile
from tfnb.record.notice import Code, Notice
from tfnb.record.source import Source
from tfnb.source.calls import Call, calls_at, calls_of
from tfnb.source.stacks import user_lines
from tfnb.stats.arrays import Array
from tfnb.walk import walk

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
LOOPS = ("While", "StatelessWhile")
OPAQUE = (tf.resource, tf.variant)

_BACKWARD = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")
_UPDATE = re.compile(
    r"Assign\w*VariableOp|Resource(Sparse)?Apply\w+|ResourceScatter\w+|ResourceStridedSliceAssign"
)


@dataclass(frozen=True, slots=True)
class GraphTensor:
    """A function's argument (`x`), or a node's output: `add:z:0` in a function, and `add:0` elsewhere."""

    graph: Graph
    ref: str

    @property
    def producer(self) -> Node | None:
        """The node that makes this tensor. An argument has none, nor has a tensor that is fed."""
        name, colon, _ = self.ref.partition(":")
        return self.graph.nodes[name] if colon and self.ref not in self.graph.fed else None

    @property
    def dtype(self) -> DType:
        name, colon, _ = self.ref.partition(":")
        return (self.graph.nodes[name].output_types if colon else self.graph.argument_types)[self.ref]

    @property
    def plain(self) -> GraphTensor:
        """The tensor of this graph that this one merely passes on."""
        inputs = self.made_by("Identity", "Switch", "Enter")
        return self if inputs is None else inputs[0].plain

    @property
    def outer(self) -> GraphTensor | None:
        """For an argument that keeps its value throughout a call, the tensor that the caller passes."""
        caller = self.graph.caller
        if (
            caller is None
            or ":" in self.ref
            or not (caller.op in CALLS + BRANCHES or self.dtype == tf.resource)
        ):
            return None
        return self.graph.bindings.get(self)

    @property
    def outermost(self) -> GraphTensor:
        """As `plain`, but also followed out through the calls that pass this tensor in."""
        plain = self.plain
        return plain if (outer := plain.outer) is None else outer.outermost

    @property
    def constant(self) -> Array | None:
        """The tensor's value, if it is a constant here or in a caller."""
        origin = self.outermost
        return origin.graph.constant_of(origin)

    @property
    def passed(self) -> TfTensor:
        """The eager tensor that the outermost call passes for this one, if it does."""
        origin, inputs = self.outermost, self.graph.library.inputs
        position = origin.graph.positions.get(origin.ref, len(inputs))
        return inputs[position] if origin.graph.caller is None and position < len(inputs) else None

    def made_by(self, *ops: str) -> list[GraphTensor] | None:
        """The inputs of the op that made this tensor, if it is one of `ops`."""
        return node.inputs if (node := self.producer) is not None and node.op in ops else None


class Node:
    """One op of a graph. `rewriter` changes it."""

    def __init__(self, graph: Graph, proto: NodeProto) -> None:
        self.graph = graph
        self.proto = proto
        self.name: str = proto.name
        self.position = len(graph.nodes)  # Nodes are in the order in which they were made.
        self.written = self  # For a node of an optimised graph, the user's node that it came from.
        graph.nodes[self.name] = self

    @property
    def op(self) -> str:
        return str(self.proto.op)

    @property
    def signature(self) -> OpProto:
        """The `OpDef` of the op, or of the function that the node calls by name."""
        try:
            return op_signature(self.op)
        except LookupError:
            return self.graph.library.load(self.op).signature

    @property
    def inputs(self) -> list[GraphTensor]:
        graph, refs = self.graph, (ref for ref in self.proto.input if ref[0] != "^")
        return [GraphTensor(graph, ref if graph.function or ":" in ref else f"{ref}:0") for ref in refs]

    @property
    def controls(self) -> list[Node]:
        """The nodes that this one waits for without reading them."""
        names = (ref[1:] for ref in self.proto.input if ref[0] == "^")
        return [self.graph.nodes[name] for name in names if name in self.graph.nodes]

    @property
    def parents(self) -> list[Node]:
        return [*producers(self.inputs), *self.controls]

    @cached_property
    def output_types(self) -> dict[str, DType]:
        types: dict[str, DType] = {}
        for output in self.signature.output_arg:
            if output.type_list_attr:
                dtypes = self.attr(output.type_list_attr)
            else:
                dtypes = [self.attr(output.type_attr) if output.type_attr else tf.as_dtype(output.type)]
                dtypes *= self.attr(output.number_attr) if output.number_attr else 1
            for index, dtype in enumerate(dtypes):
                types[f"{self.name}:{f'{output.name}:{index}' if self.graph.function else len(types)}"] = (
                    dtype
                )
        return types

    @property
    def outputs(self) -> list[GraphTensor]:
        return [GraphTensor(self.graph, ref) for ref in self.output_types]

    def attr(self, name: str) -> Any:
        """An attribute or its default: bytes, a number, a dtype, an array, a function's name, or a list."""
        if name in self.proto.attr:
            return _from_attr(self.proto.attr[name])
        return _from_attr(next(attr.default_value for attr in self.signature.attr if attr.name == name))

    @cached_property
    def callees(self) -> Sequence[Graph]:
        """The functions that this node calls; none for a recursive call."""
        if not (names := callee_names(self.proto)) or any(node.graph.name in names for node in self.chain):
            return ()
        return [Graph.of(self.graph.library, name, self) for name in names]

    @property
    def bodies(self) -> Sequence[Graph]:
        """The functions that this node calls, except a loop's condition."""
        return self.callees[self.op in LOOPS :]

    @property
    def chain(self) -> list[Node]:
        """This node, the one that calls its function, and so on."""
        return [self] if self.graph.caller is None else [self, *self.graph.caller.chain]

    @property
    def path(self) -> tuple[str, ...]:
        """An identifier of the node, which is the same whenever its function is read again."""
        return (*self.graph.path, self.name)

    @property
    def guard(self) -> Node | None:
        """For an `Assert`, the `If` on whose failing branch TensorFlow has put it."""
        caller = self.graph.caller if self.op == "Assert" else None
        return (
            caller if caller and caller.op == "If" and "AssertGuard" in caller.name.split("/")[-1] else None
        )

    @cached_property
    def trace(self) -> list[Position]:
        """The stack at which the node was made, innermost first, with libraries but without TensorFlow."""
        return self.written.graph.trace_of(self.written.name)

    @property
    def traced_shape(self) -> list[int | None] | None:
        """The shape of the node's first output, if its trace is at hand and knows the rank."""
        with suppress(AttributeError, KeyError, ValueError):
            op = self.graph.library.notes.traced(self.graph.name).get_operation_by_name(self.name)
            return list(op.outputs[0].shape.as_list())
        return None

    @cached_property
    def source(self) -> Source | None:
        """The user's nearest line in `trace`, or failing that in a caller's."""
        caller = self.written.graph.caller
        return next(user_lines(self.trace), None) or (None if caller is None else caller.source)

    def calls(self, position: Position | None) -> list[Call]:
        """The calls that may have made this node, at one position of its trace."""
        frame = self.graph.frame
        return calls_of(frame) if frame is not None and position_of(frame) == position else calls_at(position)

    def notice(self, code: Code, message: str) -> None:
        """Give a notice at this node's line, in every capture that runs it."""
        self.graph.library.notices.append(Notice(code, message, self.source))


class Graph:
    """Nodes by name. `function` is the `FunctionDef` that holds them, if one does."""

    def __init__(
        self,
        library: Library,
        protos: Iterable[NodeProto] = (),
        function: FunctionProto = None,
        caller: Node | None = None,
    ) -> None:
        self.library, self.function, self.caller = library, function, caller
        self.name: str = "" if function is None else function.signature.name
        self.path: tuple[str, ...] = (*(caller.path if caller else ()), self.name)
        self.nodes: dict[str, Node] = {}
        self.fed: Set[str] = frozenset()
        self.frame: FrameType | None = None  # Of the caller, if the graph stands for an eager call.
        self.changed = False
        self.redirected: dict[GraphTensor, GraphTensor | None] = {}
        self._traces: Callable[[str], list[Position]] | None = None
        self._repeats: dict[str, dict[Node, int]] = {}
        for proto in protos:
            Node(self, proto)

    @classmethod
    def of(cls, library: Library, name: str, caller: Node | None = None) -> Graph:
        function = library.load(name)
        return cls(library, function.node_def, function, caller)

    @cached_property
    def argument_types(self) -> dict[str, DType]:
        arguments = () if self.function is None else self.function.signature.input_arg
        return {argument.name: tf.as_dtype(argument.type) for argument in arguments}

    @property
    def arguments(self) -> list[GraphTensor]:
        return [GraphTensor(self, name) for name in self.argument_types]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.argument_types)}

    @property
    def results(self) -> list[GraphTensor]:
        return [
            GraphTensor(self, self.function.ret[result.name]) for result in self.function.signature.output_arg
        ]

    @cached_property
    def bindings(self) -> dict[GraphTensor, GraphTensor]:
        """Each argument's first value. Calls, branches, loops and datasets all pass their captures last."""
        inputs = [] if self.caller is None else self.caller.inputs
        return dict(zip(reversed(self.arguments), reversed(inputs), strict=False))

    @cached_property
    def readers(self) -> defaultdict[GraphTensor, list[Node]]:
        index = defaultdict(list)
        for node in self.nodes.values():
            for tensor in node.inputs:
                index[tensor].append(node)
        return index

    @property
    def compiled(self) -> bool:
        """Whether XLA compiles this graph."""
        if self.function is not None and must_compile(self.function):
            return True
        return self.caller is not None and (must_compile(self.caller.proto) or self.caller.graph.compiled)

    def trace_of(self, node: str) -> list[Position]:
        """A node's stack. Unless `keep_traces` was called, that is known only while the function lives."""
        traced = None if self._traces else self.library.notes.defined(self.name)
        return (traced and op_trace(traced, node)) or self.keep_traces()(node)

    def keep_traces(self) -> Callable[[str], list[Position]]:
        """Copy the stacks of all nodes. That takes half a second for a large model."""
        self._traces = self._traces or node_traces(self.name)
        return self._traces

    def constant_of(self, tensor: GraphTensor) -> Array | None:
        node = tensor.producer
        return as_array(node.attr("value")) if node is not None and node.op == "Const" else None

    def repeats_before(self, node: Node) -> int:
        """How many nodes like this one the same statement made before it."""
        if node.op not in self._repeats:
            made, self._repeats[node.op] = Counter[object](), {}
            for other in (other for other in self.nodes.values() if other.op == node.op):
                self._repeats[node.op][other] = made[kind := (unnumbered(other.name), *other.trace)]
                made[kind] += 1
        return self._repeats[node.op].get(node, 0)

    def traced(self, tensor: TfTensor) -> GraphTensor | None:
        """What a symbolic tensor in a note is: in this graph, or in the caller that it belongs to."""
        if (traced := self.library.notes.traced(self.name)) is not tensor.graph:
            return None if self.caller is None else self.caller.graph.traced(tensor)
        if (node := self.nodes.get(tensor.op.name)) is not None:
            return node.outputs[int(tensor.value_index)]
        pairs = zip(traced.inputs, self.arguments, strict=False)
        return next((argument for placeholder, argument in pairs if placeholder is tensor), None)


def within(nodes: Iterable[Node], wanted: Callable[[str], bool]) -> Iterator[Node]:
    """Each of `nodes`, followed by the nodes of the functions that it calls if one of them is `wanted`."""
    for node in nodes:
        yield node
        for callee in node.callees if any(map(wanted, callee_names(node.proto))) else ():
            yield from within(list(callee.nodes.values()), wanted)


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """`nodes` and all that they wait for."""
    return set(walk(nodes, lambda node: node.parents))


def data_ancestors(tensors: Iterable[GraphTensor]) -> set[Node]:
    """The nodes that `tensors` are worked out by."""
    return set(walk(producers(tensors), lambda node: producers(node.inputs)))


def producers(tensors: Iterable[GraphTensor]) -> Iterator[Node]:
    """The nodes that make `tensors`. Arguments and fed tensors have none."""
    return filter(None, (tensor.producer for tensor in tensors))


@cache
def is_update(op: str) -> bool:
    """Whether an op writes to the variable that is its first input."""
    return bool(_UPDATE.fullmatch(op))


def updates_of(handle: GraphTensor) -> list[Node]:
    """The nodes of its own graph that write to a variable."""
    return [node for node in handle.graph.readers[handle] if is_update(node.op) and node.inputs[0] == handle]


def is_backward(node: Node) -> bool:
    """Whether a node is in the name scope that TensorFlow gives a backward pass, or calls such a pass."""
    return bool(_BACKWARD.search(node.name)) or any(
        "__backward_" in name for name in callee_names(node.proto)
    )


def unnumbered(name: str) -> str:
    """A node's name without the numbers that make it unique."""
    return re.sub(r"_\d+(?=/|$)", "", name)


def _from_attr(attr: Any) -> Any:
    kind = attr.WhichOneof("value")
    if kind != "list":
        return _plain(kind, getattr(attr, kind))
    return [_plain(field.name, item) for field, items in attr.list.ListFields() for item in items]


def _plain(kind: str, item: Any) -> Any:
    if kind == "type":
        return tf.as_dtype(item)
    if kind == "tensor" and item.dtype == tf.string and item.tensor_content:  # Grappler packs strings so.
        with eager_mode():
            return read(tf.io.parse_tensor(item.SerializeToString(), tf.string))
    if kind == "tensor":
        return tf.make_ndarray(item)
    return item.name if kind == "func" else item
