"""A shadow works out some tensors of a step once more, from its batch and from the variables as they were.

To tap those tensors in the step itself would keep them from being fused, and so change its bits. A shadow is
a function of its own, on the values of the variables or on copies, and holds no op that has any other effect.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import tensorflow as tf

from tfnb._tf.eager import execute
from tfnb._tf.functions import runtime
from tfnb._tf.steps import read_handle, scratch_variable, variable_dtype
from tfnb.graph import rewriter
from tfnb.graph.library import MUST_COMPILE
from tfnb.graph.replay import DRAWS, PASS_ON, READS
from tfnb.graph.view import Graph, Node, Tensor

_RESOURCE = tf.resource.as_datatype_enum


class CannotShadow(Exception):
    """Its text is the op that would have to run twice."""


class Shadow:
    """Edits `graph`. A run is `given` some of its tensors; its other arguments are `passed`, by ref."""

    def __init__(
        self,
        graph: Graph,
        wanted: Sequence[Tensor],
        given: Sequence[str],
        passed: Mapping[str, Any],
        compiled: bool,
    ) -> None:
        distinct = list(dict.fromkeys(wanted))
        self._places = [distinct.index(tensor) for tensor in wanted]
        results = [_brought_to(graph, tensor) for tensor in distinct] or [rewriter.constant(graph, 0)]
        for node in (needed := rewriter.needed_for(results, given, _touches_variable)):
            _disarm(node)
        reads = {read: ref for read, ref in _sole_reads(needed) if variable_dtype(passed.get(ref))}
        results = [rewriter.compute("Identity", one) for one in results]  # So a redirection reaches them.
        copy, arguments = rewriter.extract(results, {*given, *reads}, _touches_variable)
        copy.function.attr[MUST_COMPILE].b = compiled
        copy.function.signature.is_stateful = True
        self._name, self._outputs = rewriter.commit(copy), len(results)
        self._given = {place: given.index(a.ref) for place, a in enumerate(arguments) if a.ref in given}
        self._passed = [passed.get(reads.get(argument.ref, argument.ref)) for argument in arguments]
        self._dtypes = [argument.dtype.as_datatype_enum for argument in arguments]
        self._variables = {id(h): (h, dtype) for h in self._passed if (dtype := variable_dtype(h))}
        if any(one is None and place not in self._given for place, one in enumerate(self._passed)):
            raise CannotShadow("a call whose inputs are out of sight")
        for function in graph.library.defined:
            runtime().add_function_def(function)
        names = [function.signature.name for function in reversed(graph.library.defined)]
        weakref.finalize(self, _remove, runtime(), names).atexit = False

    def snapshot(self) -> list[Any]:
        """The variables as they are now. Each shares its variable's memory until that is written."""
        return [read_handle(*variable) for variable in self._variables.values()]

    def run(self, given: Sequence[Any], snapshot: Sequence[Any]) -> list[Any]:
        """The wanted tensors, each on its own device."""
        values, inputs = dict(zip(self._variables, snapshot, strict=True)), list[Any](self._passed)
        for place, one in enumerate(inputs):
            if (value := values.get(id(one))) is not None:
                as_handle = self._dtypes[place] == _RESOURCE
                inputs[place] = scratch_variable(value, one.device) if as_handle else value
        for place, position in self._given.items():
            inputs[place] = given[position]
        results = execute(
            self._name, self._outputs, zip(inputs, self._dtypes, strict=True), (), runtime().device_name
        )
        return [results[place] for place in self._places]


def _brought_to(graph: Graph, tensor: Tensor) -> Tensor:
    while tensor.graph is not graph:
        assert tensor.graph.caller is not None
        tensor = rewriter.add_output(tensor.graph.caller, [tensor])
    return tensor


def _sole_reads(nodes: Sequence[Node]) -> list[tuple[str, str]]:
    """The reads of variables that these nodes do nothing else with, each with its handle, by ref.

    A value is given for each. To make a variable of it would take two more eager ops.
    """
    used = {tensor for node in nodes if node.op != "ReadVariableOp" for tensor in node.inputs}
    reads = ((node.outputs[0], node.inputs[0]) for node in nodes if node.op == "ReadVariableOp")
    return [(read.ref, handle.ref) for read, handle in reads if handle not in used]


def _touches_variable(node: Node) -> bool:
    """Such a node may write what a later one reads, such as a seed. A read waits for nothing but those."""
    return node.op not in READS and (
        node.op.startswith(("Assign", "Resource", "Rng")) or _calls_with_handle(node)
    )


def _calls_with_handle(node: Node) -> bool:
    return bool(node.callees) and any(tensor.dtype == tf.resource for tensor in node.inputs)


def _disarm(node: Node) -> None:
    """Take away its effects, and those of the functions that it calls."""
    for inner in [inner for callee in node.callees for inner in callee.nodes.values()]:
        _disarm(inner)
    if node.op in PASS_ON:
        if node.signature.is_stateful or node.op == "PrintIdentity":
            rewriter.bypass(node)
    elif (node.signature.is_stateful or "PyFunc" in node.op) and not _is_harmless(node):
        results = node.graph.results
        if any(node.graph.readers[output] or output in results for output in node.outputs):
            raise CannotShadow(node.op)
        rewriter.become(node, "NoOp")


def _is_harmless(node: Node) -> bool:
    return bool(node.callees) or node.op in READS or node.op.startswith(DRAWS) or _touches_variable(node)


def _remove(context: Any, names: Sequence[str]) -> None:
    for name in names:
        with suppress(tf.errors.OpError):  # The runtime has been reset.
            context.remove_function(name)
