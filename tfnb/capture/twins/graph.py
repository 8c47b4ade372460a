"""A function's graph as an edit sees it: a `Body` of `Node`s, joined by `Value`s.

A body is a private copy of a `FunctionDef`, made for one call site. So it knows its caller, and a change to
it touches no other use of the function.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture import sources
from tfnb.capture.private import graphs
from tfnb.capture.private.stacks import Position, node_trace
from tfnb.capture.twins.taps import Callback, Tap, Workshop
from tfnb.record.notice import Code, Notice
from tfnb.record.source import Source

# For ops that pass their inputs on to a function: how many inputs come before the function's first argument.
_CALLS = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), 0),
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), 1),
}
_STATEFUL = {
    "PartitionedCall": "StatefulPartitionedCall",
    **{f"Stateless{op}": op for op in ("If", "Case", "While")},
}
_REPLICA_SCOPE = re.compile(r"(?:^|/)replica_(\d+)(?:_\d+)?/")


@dataclass(frozen=True, slots=True)
class Value:
    """A tensor of a body: one of its arguments (`x`), or an output of a node (`add:z:0`)."""

    body: Body
    ref: str

    @property
    def producer(self) -> Node | None:
        """None for an argument."""
        return self.body.nodes[self.ref.partition(":")[0]] if ":" in self.ref else None

    @property
    def outer(self) -> Value | None:
        """For an argument of a branch or of a called function, the caller's tensor that is passed for it."""
        caller = self.body.caller
        if caller is None or caller.op not in _CALLS or ":" in self.ref:
            return None
        return caller.inputs[_CALLS[caller.op] + self.body.arguments.index(self)]

    @property
    def constant(self) -> NDArray[Any] | None:
        """The value, if it is a constant here or in a caller."""
        if (producer := self.producer) is None:
            return None if (outer := self.outer) is None else outer.constant
        if producer.op == "Identity":
            return producer.inputs[0].constant
        return producer.attr("value") if producer.op == "Const" else None

    @property
    def dtype(self) -> Any:
        if (producer := self.producer) is None:
            arguments = self.body.proto.signature.input_arg
            return tf.as_dtype(next(argument.type for argument in arguments if argument.name == self.ref))
        _, name, index = self.ref.split(":")
        output = next(output for output in producer.signature.output_arg if output.name == name)
        if output.type_list_attr:
            return producer.attr(output.type_list_attr)[int(index)]
        return producer.attr(output.type_attr) if output.type_attr else tf.as_dtype(output.type)


class Node:
    """One op of a body. Whoever changes `proto` by hand sets `body.changed`."""

    def __init__(self, body: Body, proto: Any) -> None:
        self.body = body
        self.proto = proto

    @property
    def name(self) -> str:
        return str(self.proto.name)

    @property
    def op(self) -> str:
        return str(self.proto.op)

    @property
    def signature(self) -> Any:
        """The `OpDef` of the op, or of the function that the node calls by name."""
        try:
            return graphs.op_signature(self.op)
        except LookupError:
            return self.body.workshop.load(self.op).signature

    @property
    def inputs(self) -> list[Value]:
        """Without control inputs."""
        return [Value(self.body, ref) for ref in self.proto.input if not ref.startswith("^")]

    def output(self, index: int = 0) -> Value:
        """An output, for an op whose outputs are single tensors."""
        return Value(self.body, f"{self.name}:{self.signature.output_arg[index].name}:0")

    def attr(self, name: str) -> Any:
        """An attribute or its default: bytes, a number, a dtype, an array, a function's name, or a list."""
        if name in self.proto.attr:
            return _from_attr(self.proto.attr[name])
        return _from_attr(next(attr.default_value for attr in self.signature.attr if attr.name == name))

    @cached_property
    def trace(self) -> list[Position]:
        """The stack at which the node was made, innermost first, with libraries but without TensorFlow."""
        info = self.body.debug_info
        return [] if info is None else node_trace(info, self.name)

    @cached_property
    def lines(self) -> list[Source]:
        """The user's lines in `trace`, or failing that in a caller's: the nearest, then its callers."""
        lines = list(sources.user_lines(self.trace))
        return lines or ([] if self.body.caller is None else self.body.caller.lines)

    @property
    def source(self) -> Source | None:
        return self.lines[0] if self.lines else None

    @property
    def replica(self) -> str:
        """`replica1` and so on. Empty outside a strategy, and for the first replica, which has no mark."""
        if found := _REPLICA_SCOPE.search(self.name):
            return f"replica{found[1]}"
        return self.body.workshop.variant.replica if self.body.caller is None else self.body.caller.replica

    def tap(self, callback: Callback, values: Sequence[Value] = ()) -> Node:
        """Call `callback(recorder, *arrays)` just before this node runs, after all that it waits for."""
        workshop = self.body.workshop
        token = workshop.token(Tap(workshop.sink, callback, self.source))
        added = self.add("PyFunc", values, token=token, Tin=[value.dtype for value in values], Tout=[])
        if self.body.in_dataset:
            _hide_from_checkpoints(added)
            # Like a print, this does not hinder saving, yet keeps a `map` from running in parallel.
            self.wait_for(self.add("Timestamp"))
        added.proto.input.extend(ref for ref in self.proto.input if ref.startswith("^"))
        for producer in filter(None, (value.producer for value in self.inputs if value not in values)):
            added.wait_for(producer)
        self.wait_for(added)
        self.body.proto.signature.is_stateful = True
        return added

    def add(self, op: str, inputs: Sequence[Value] = (), **attrs: object) -> Node:
        """Add a node to this one's body, on its device."""
        name = f"{self.name}/tfnb_{len(self.body.nodes)}"
        proto = self.body.proto.node_def.add(name=name, device=self.proto.device)
        added = self.body.nodes[name] = Node(self.body, proto)
        added.become(op, inputs, **attrs)
        return added

    def become(self, op: str, inputs: Sequence[Value] = (), **attrs: object) -> None:
        """Turn into another op, keeping name, device and control edges. Its readers must be `redirect`ed."""
        controls = [ref for ref in self.proto.input if ref.startswith("^")]
        self.proto.op = op
        self.proto.input[:] = [value.ref for value in inputs] + controls
        self.proto.ClearField("attr")
        self.proto.ClearField("experimental_type")
        for name, value in attrs.items():
            self.proto.attr[name].CopyFrom(_to_attr(value))
        self.body.changed = True

    def pass_through(self) -> None:
        """Turn an op whose one output is its first input into an `Identity`."""
        before, first = self.output(), self.inputs[0]
        self.become("Identity", [first], T=first.dtype)
        self.body.redirect(before, self.output())

    def wait_for(self, other: Node) -> None:
        if (control := f"^{other.name}") not in self.proto.input:
            self.proto.input.append(control)
            self.body.changed = True

    def always_run(self) -> None:
        """Keep this node, and the calls that lead to it, from being pruned for want of a reader."""
        function = self.body.proto
        if self.name not in function.control_ret.values():
            function.signature.control_output.append(result := f"tfnb_{len(function.control_ret)}")
            function.control_ret[result] = self.name
        function.signature.is_stateful = self.body.changed = True
        if (caller := self.body.caller) is not None:
            caller.proto.op = _STATEFUL.get(caller.op, caller.op)
            if not caller.op.endswith("Dataset"):
                caller.always_run()

    def notice(self, code: Code, message: str) -> None:
        """Give a notice at this node's line, in every capture that calls the function."""
        self.body.workshop.notices.append(Notice(code, message, self.source))


class Body:
    """One function at one call site."""

    def __init__(self, workshop: Workshop, name: str, caller: Node | None) -> None:
        self.workshop = workshop
        self.name = name
        self.caller = caller
        self.proto = workshop.load(name)
        self.nodes = {proto.name: Node(self, proto) for proto in self.proto.node_def}
        self.changed = False
        # XLA would have compiled this code, so its checks would not have raised.
        self.formerly_xla: bool = caller is not None and caller.body.formerly_xla
        self.in_dataset: bool = graphs.OF_DATASET in self.proto.attr or bool(
            caller and caller.body.in_dataset
        )

    @property
    def arguments(self) -> list[Value]:
        return [Value(self, argument.name) for argument in self.proto.signature.input_arg]

    @cached_property
    def debug_info(self) -> Any:
        return graphs.debug_info(self.name)

    def readers(self, value: Value) -> Iterator[Node]:
        return (node for node in self.nodes.values() if value.ref in node.proto.input)

    def redirect(self, old: Value, new: Value) -> None:
        """Make all that reads `old`, the function's results included, read `new`."""
        for node in self.readers(old):
            node.proto.input[:] = [new.ref if ref == old.ref else ref for ref in node.proto.input]
        for result in [result for result, ref in self.proto.ret.items() if ref == old.ref]:
            self.proto.ret[result] = new.ref
        self.changed = True


def _hide_from_checkpoints(tap: Node) -> None:
    """tf.data refuses to save an iterator with a `PyFunc`, but takes a branch's word that it has no state."""
    values, branch = tap.inputs, graphs.FunctionDef(control_ret={"tap": tap.name})
    names = [f"operand_{position}" for position in range(len(values))]
    branch.signature.name = "tap"
    branch.signature.control_output.append("tap")
    for name, value in zip(names, values, strict=True):
        branch.signature.input_arg.add(name=name, type=value.dtype.as_datatype_enum)
    branch.node_def.add(name=tap.name, op="PyFunc", input=names, attr=tap.proto.attr)
    call = tf.compat.v1.AttrValue(func={"name": tap.body.workshop.define(branch)})
    always = tap.add("Const", value=np.array(True), dtype=tf.bool).output()
    types = [value.dtype for value in values]
    tap.become("If", [always, *values], Tcond=tf.bool, Tin=types, Tout=[], then_branch=call, else_branch=call)
    # As a real call, the tap would be cancelled by a failure just after the print.
    tap.proto.attr["_lower_using_switch_merge"].b = True


def _from_attr(attr: Any) -> Any:
    kind = attr.WhichOneof("value")
    if kind != "list":
        return _plain(kind, getattr(attr, kind))
    return [_plain(field.name, item) for field, items in attr.list.ListFields() for item in items]


def _plain(kind: str, item: Any) -> Any:
    if kind == "type":
        return tf.as_dtype(item)
    if kind == "tensor":
        return tf.make_ndarray(item)
    return item.name if kind == "func" else item


def _to_attr(value: object) -> Any:
    """An `AttrValue` from a bool, an int, text, a dtype, a list of dtypes, or anything that is a tensor."""
    attr = tf.compat.v1.AttrValue
    match value:
        case bool():
            return attr(b=value)
        case int():
            return attr(i=value)
        case str() | bytes():
            return attr(s=tf.compat.as_bytes(value))
        case tf.DType():
            return attr(type=value.as_datatype_enum)
        case list():
            return attr(list=attr.ListValue(type=[dtype.as_datatype_enum for dtype in value]))
    return value if isinstance(value, attr) else attr(tensor=tf.make_tensor_proto(value))
