"""Builds and widens the `If` ops that keep a tap off the path of a check that passes.

The branch that holds a tap is declared stateless, and the `Assert` stays outside it. tf.data takes a branch's
word for that, and so treats a `map` as it would untapped: one with no state but asserts runs in parallel, and
one with no state at all may be dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfnb.capture.private.graphs import FunctionDef
from tfnb.capture.twins.graph import Body, Node, Value

_AttrValue = tf.compat.v1.AttrValue


def carry_into(branch: Body, guard: Node, values: Sequence[Value]) -> list[Value]:
    """`values` as arguments of `branch`, the failing one of `guard`. Both branches get those that are new."""
    if new := [value for value in values if value not in guard.inputs[1:]]:
        workshop, count = branch.workshop, len(guard.inputs)
        other = workshop.load(guard.attr("then_branch"))
        for function in (branch.proto, other):
            _add_arguments(function, new)
        guard.proto.attr["then_branch"].func.name = workshop.define(other)
        guard.proto.attr["Tin"].list.type.extend(value.dtype.as_datatype_enum for value in new)
        guard.proto.input[count:count] = [value.ref for value in new]
        guard.body.changed = True
    return [branch.arguments[guard.inputs[1:].index(value)] for value in values]


def ask_unless(
    node: Node, holds: Value, token: str, operands: Sequence[Value], otherwise: Value | None = None
) -> Value:
    """Unless `holds`, ask the callback `token` whether to pass, at the point where `node` would have run.

    The result is true if passing and else false; or, given `otherwise`, zero if passing and else that.
    """
    inputs = list(dict.fromkeys([*operands, otherwise] if otherwise else operands))
    dtype = otherwise.dtype if otherwise else tf.bool
    typed = _AttrValue(type=dtype.as_datatype_enum)
    passing = _AttrValue(tensor=tf.make_tensor_proto(0 if otherwise else True, dtype))
    quiet, asking = FunctionDef(), FunctionDef()
    for function in (quiet, asking):
        names = dict(zip(inputs, _add_arguments(function, inputs), strict=True))
        function.signature.name = "check"
        function.signature.output_arg.add(name="result", type=typed.type)
        function.ret["result"] = _add(function, "Const", [], value=passing, dtype=typed)
    result = _add(
        asking,
        "PyFunc",
        [names[value] for value in operands],
        token=_AttrValue(s=token.encode()),
        Tin=_AttrValue(list={"type": [value.dtype.as_datatype_enum for value in operands]}),
        Tout=_AttrValue(list={"type": [tf.bool.as_datatype_enum]}),
    )
    if otherwise:
        result = _add(asking, "SelectV2", [result, asking.ret["result"], names[otherwise]], T=typed)
    asking.ret["result"] = result

    define = node.body.workshop.define
    choice = node.add(
        "If",
        [holds, *inputs],
        Tcond=tf.bool,
        Tin=[value.dtype for value in inputs],
        Tout=[dtype],
        then_branch=_AttrValue(func={"name": define(quiet)}),
        else_branch=_AttrValue(func={"name": define(asking)}),
        _lower_using_switch_merge=True,
    )
    choice.proto.input.extend(ref for ref in node.proto.input if ref.startswith("^"))
    return choice.output()


def _add_arguments(function: Any, values: Sequence[Value]) -> list[str]:
    names = [f"tfnb_operand_{position}" for position in range(len(values))]
    for name, value in zip(names, values, strict=True):
        function.signature.input_arg.add(name=name, type=value.dtype.as_datatype_enum)
        if "_input_shapes" in function.attr:
            function.attr["_input_shapes"].list.shape.add(unknown_rank=True)
    return names


def _add(function: Any, op: str, inputs: list[str], **attrs: object) -> str:
    """Add the only node of its kind, and give its output."""
    function.node_def.add(name=op, op=op, input=inputs, attr=attrs)
    return f"{op}:output:0"
