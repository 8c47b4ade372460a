"""Finds in a traced function which variables it updates, and which tensors are their gradients.

For a function traced under a watch, the tape's own answer was noted. For an older one, the gradient is the
nearest tensor of the backward pass on the way back from the variable's update; TensorFlow gives the
backward pass a name scope of its own.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfnb.capture.hooks import Sink
from tfnb.capture.private import graphs
from tfnb.capture.twins.graph import Body, Node, Value
from tfnb.capture.twins.notes import Notes, outputs
from tfnb.capture.twins.taps import Variant, Workshop

_UPDATE = re.compile(
    r"Assign\w*VariableOp|Resource(Sparse)?Apply\w+|ResourceScatter\w+|ResourceStridedSliceAssign"
)
_BACKWARD = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")

# The names of the calling nodes that lead to a function, and then its own name.
Site = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class TapeNote:
    """What a tape gave for a variable."""

    variable: Any  # Held so that no other can take its key.
    key: int
    gradient: Any


TAPE_NOTES: Notes[TapeNote] = Notes()


@dataclass(slots=True)
class Flow:
    """What a call does to the watched variables, which are known by their keys."""

    updated: set[int] = field(default_factory=set)
    disconnected: set[int] = field(default_factory=set)
    gradients: dict[Site, set[tuple[str, int]]] = field(default_factory=dict)  # Tensor and variable.
    compiled: set[Site] = field(default_factory=set)  # By XLA, in which there can be no tap.
    updates: dict[Site, dict[str, set[int]]] = field(default_factory=dict)  # By node; calls count too.

    def variables_at(self, sites: Iterable[Site]) -> set[int]:
        """Those whose gradient is computed there."""
        return {key for site in sites for _, key in self.gradients[site]}


def site_of(body: Body) -> Site:
    callers = () if body.caller is None else (*site_of(body.caller.body)[:-1], body.caller.name)
    return (*callers, body.name)


def trace_flow(function: str, watched: Mapping[int, int]) -> Flow:
    """`watched` maps positions among the function's arguments to the keys of variables."""
    root = Body(Workshop(Sink(), Variant(), graphs.registered_function), function, None)
    arguments = root.arguments
    search = _Search()
    search.descend(root, {arguments[position].ref: key for position, key in watched.items()})
    search.finish()
    return search.flow


class _Search:
    def __init__(self) -> None:
        self.flow = Flow()
        self._updates: list[tuple[Node, int]] = []
        self._noted: set[int] = set()
        self._callees: dict[Node, list[Body]] = {}
        self._models: dict[Body, set[str]] = {}

    def descend(self, body: Body, handles: dict[str, int]) -> set[int]:
        """Collect the notes and updates in and below `body`, and give the variables that it updates."""
        self._read_notes(body, set(handles.values()))
        updates: dict[str, set[int]] = {}
        for node in body.nodes.values():
            refs = [ref for ref in node.proto.input if not ref.startswith("^")]
            if handles.keys().isdisjoint(refs):
                continue
            if node.op == "Identity":
                handles[node.output().ref] = handles[refs[0]]
            elif _UPDATE.fullmatch(node.op) and refs[0] in handles:
                self._updates.append((node, handles[refs[0]]))
                updates[node.name] = {handles[refs[0]]}
            for callee in self._called_by(node):
                passed = {
                    inner.ref: handles[outer.ref] for inner, outer in _passed(callee) if outer.ref in handles
                }
                updates.setdefault(node.name, set()).update(self.descend(callee, passed))
        self.flow.updates[site_of(body)] = updates
        return set().union(*updates.values())

    def finish(self) -> None:
        for update, key in self._updates:
            gradient = None if key in self._noted else self._nearest_gradient(update)
            if gradient is not None:
                self._found(gradient, key)
            # A plain assignment with no gradient behind it initialises or restores.
            if gradient is not None or key in self._noted or update.op != "AssignVariableOp":
                self.flow.updated.add(key)

    def _read_notes(self, body: Body, keys: set[int]) -> None:
        for note in TAPE_NOTES.on(body.name):
            if (key := note.key) not in keys:
                continue
            if note.gradient is None:
                self.flow.disconnected.add(key)
            elif (gradient := TAPE_NOTES.find(body, note.gradient)) and gradient.producer:
                self._noted.add(key)
                self._found(gradient, key)

    def _found(self, gradient: Value, key: int) -> None:
        site = site_of(gradient.body)
        self.flow.gradients.setdefault(site, set()).add((gradient.ref, key))
        if _is_compiled(gradient.body):
            self.flow.compiled.add(site)

    def _nearest_gradient(self, update: Node) -> Value | None:
        queue = deque(update.inputs[1:])
        seen = set(queue)
        while queue:
            value = queue.popleft()
            if not _in_backward_pass(value):
                new = [source for source in self._sources(value) if source not in seen]
                seen.update(new)
                queue += new
            elif value.dtype.is_floating or value.dtype.is_complex:  # Not a sparse gradient's indices.
                return value
        return None

    def _sources(self, value: Value) -> Iterator[Value]:
        """The tensors that `value` is directly made from, across calls and through an optimizer's slots."""
        if (node := value.producer) is None:
            yield from (outer for inner, outer in _passed(value.body) if inner == value)
        elif node.op == "IdentityN":
            yield node.inputs[int(value.ref.rpartition(":")[2])]
        elif callees := self._called_by(node):
            position = list(outputs(node)).index(value)
            for function in callees:
                results = function.proto.signature.output_arg
                if position < len(results):
                    yield Value(function, function.proto.ret[results[position].name])
        elif node.op in ("ReadVariableOp", "ResourceGather"):
            yield from self._written_before(node)
        else:
            yield from node.inputs

    def _written_before(self, read: Node) -> Iterator[Value]:
        body, handle = read.body, read.inputs[0]
        if body not in self._models:
            self._models[body] = _read_in_forward_pass(body)
        if handle.ref in self._models[body]:  # Another model's weight, whose gradient is not this one's.
            return
        for ref in read.proto.input:
            earlier = body.nodes[ref[1:]] if ref.startswith("^") else None
            if earlier is not None and _UPDATE.fullmatch(earlier.op) and earlier.inputs[0] == handle:
                yield from earlier.inputs[1:]

    def _called_by(self, node: Node) -> list[Body]:
        if node not in self._callees:
            above, body = {node.body.name}, node.body
            while body.caller is not None:
                body = body.caller.body
                above.add(body.name)
            names = [name for name in _functions(node) if name not in above]
            self._callees[node] = [Body(node.body.workshop, name, node) for name in names]
        return self._callees[node]


def _is_compiled(body: Body) -> bool:
    marks = (body.proto.attr, body.caller.proto.attr if body.caller else {})
    if any(graphs.MUST_COMPILE in attrs and attrs[graphs.MUST_COMPILE].b for attrs in marks):
        return True
    return body.caller is not None and _is_compiled(body.caller.body)


def _functions(node: Node) -> Iterator[str]:
    """The functions that a node calls, but for a loop's condition."""
    for name, attr in sorted(node.proto.attr.items()):
        if name != "cond" and not name.startswith("_"):
            yield from (function.name for function in (attr.func, *attr.list.func) if function.name)


def _passed(callee: Body) -> Iterator[tuple[Value, Value]]:
    """Arguments with the caller's tensors. Calls, branches, loops and datasets all pass captures last."""
    inputs = [] if callee.caller is None else callee.caller.inputs
    return zip(reversed(callee.arguments), reversed(inputs), strict=False)


def _in_backward_pass(value: Value) -> bool:
    if (node := value.producer) is None:
        return False
    if node.op in ("AddN", "ConcatV2") and any(map(_in_backward_pass, node.inputs)):
        return True  # The tape sums a variable's gradients outside its scope.
    return bool(_BACKWARD.search(node.name)) or any("__backward_" in name for name in _functions(node))


def _read_in_forward_pass(body: Body) -> set[str]:
    """The tensors that are used before the first gradient, as an optimizer's slots never are."""
    used: set[str] = set()
    for node in body.nodes.values():
        if _BACKWARD.search(node.name):
            return used
        used.update(node.proto.input)
    return set()
