"""The probes for gradients: which variables a traced function updates, and which tensors are their gradients.

For a function traced under a watch, the tape's own answer was noted. For an older one, the gradient is the
nearest tensor of the backward pass on the way back from the variable's update; TensorFlow gives the
backward pass a name scope of its own.
"""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tfnb.graph.library import Library
from tfnb.graph.packing import Bundle, Parking, Shape, is_remote, stays
from tfnb.graph.passes import Pass
from tfnb.graph.reductions import squares
from tfnb.graph.rewriter import read_variable
from tfnb.graph.view import Graph, Node, Tensor, is_backward, is_update
from tfnb.probes.probe import Firing, Probe

Keys = list[int]  # Of variables.
Arrays = Mapping[int, Any]  # Arrays or eager tensors, by the key of a variable.


@dataclass(frozen=True, slots=True)
class _Place:
    """What one graph has of the watched variables. It holds names only, so it serves any copy."""

    handles: dict[int, str] = field(default_factory=dict)
    gradients: set[tuple[str, int]] = field(default_factory=set)
    shapes: dict[str, Shape] = field(default_factory=dict)  # Of the gradients, where the trace knew them.
    updates: list[int] = field(default_factory=list)  # The positions of the nodes that update any.


class _Form(NamedTuple):
    """What a variable is like."""

    dtype: Any
    device: str
    stays: bool

    @classmethod
    def of(cls, variable: Any) -> _Form:
        dtype, device, shape = variable.dtype, variable.device, variable.shape
        return cls(dtype, device, shape.is_fully_defined() and stays(device, dtype, shape))


class Gradients:
    """The finder for one function. `watched` maps positions among its arguments to the keys of variables.

    Each backward pass gets one probe, which calls `step(gradients, weights, squares)` with the weights before
    the update, and `reductions.squares` of the gradients. The guard does most of that work anyway.
    """

    def __init__(
        self, library: Library, function: str, watched: Mapping[int, int], variables: Mapping[int, Any]
    ) -> None:
        self.step: Callable[[Arrays, Arrays, float], None] | None = None
        self.updated: set[int] = set()
        self.disconnected: set[int] = set()
        self._forms = {key: _Form.of(variable) for key, variable in variables.items()}
        self._places: dict[tuple[str, ...], _Place] = {}
        root, updates, noted = Graph.of(library, function), list[tuple[Node, int]](), set[int]()
        arguments = root.arguments
        self._descend(root, {arguments[position]: key for position, key in watched.items()}, updates, noted)
        forward = dict[Graph, set[str]]()
        for update, key in updates:
            if gradient := None if key in noted else _nearest_gradient(update, forward):
                self._found(gradient, key)
            # A plain assignment with no gradient behind it initialises or restores.
            if gradient or key in noted or update.op != "AssignVariableOp":
                self.updated.add(key)
        self.differentiated = {key for place in self._places.values() for _, key in place.gradients}
        self._functions = {path[-1] for path, place in self._places.items() if place.gradients}

    def looks_at(self, function: Any) -> bool:
        return function.signature.name in self._functions

    def probes(self, graph: Graph) -> Iterator[Probe]:
        place = self._places.get(graph.path)
        for gradients in _passes(graph, place) if place else ():
            assert place is not None
            yield self._probe(graph, place, gradients)

    def _probe(self, graph: Graph, place: _Place, gradients: dict[int, Tensor]) -> Probe:
        last = max(filter(None, (g.producer for g in gradients.values())), key=lambda node: node.position)
        handles = {key: Tensor(graph, place.handles[key]) for key in gradients if key in place.handles}
        weights = {key: read_variable(one, self._forms[key].dtype, last) for key, one in handles.items()}
        tensors = [total := squares(list(gradients.values())), *gradients.values(), *weights.values()]
        shapes = {total: (), **{Tensor(graph, ref): shape for ref, shape in place.shapes.items()}}
        device = self._forms[next(iter(gradients))].device
        bundle = Bundle(tensors, shapes, device) if graph.compiled or is_remote(device) else None
        tensors = bundle.pack(tensors) if bundle else tensors
        large = {one for key, one in (*gradients.items(), *weights.items()) if self._forms[key].stays}
        parked = {at: one.dtype for at, one in enumerate(tensors) if one in large}
        report = partial(self._report, [*gradients], [*weights], bundle)
        parking, fixed = Parking(parked, device) if parked else None, {tensors[0], *shapes}
        return Probe(last, tensors, report, parking=parking, fixed=fixed, lazy=True, derived=True)

    def _report(self, gradients: Keys, weights: Keys, bundle: Bundle | None, firing: Firing) -> None:
        if self.step is not None:
            values = iter(bundle.unpack(firing.values) if bundle else firing.values)
            total = float(next(values))
            self.step({key: next(values) for key in gradients}, {key: next(values) for key in weights}, total)

    def _descend(
        self, graph: Graph, handles: dict[Tensor, int], updates: list[tuple[Node, int]], noted: set[int]
    ) -> None:
        """Collect the notes and updates in and below `graph`."""
        place = self._places[graph.path] = _Place({key: handle.ref for handle, key in handles.items()})
        passes = (taken for taken in graph.library.notes.on(graph.name, Pass) if taken.first_replica)
        for key, given in (pair for taken in passes for pair in taken.gradients.items()):
            if key in place.handles and given is None:
                self.disconnected.add(key)
            elif key in place.handles and (gradient := graph.traced(given)) and gradient.producer:
                noted.add(key)
                self._found(gradient, key, tuple(given.shape) if given.shape.is_fully_defined() else None)
        for node in graph.nodes.values():
            if handles.keys().isdisjoint(inputs := node.inputs):
                continue
            before = len(updates)
            if node.op == "Identity":
                handles[node.outputs[0]] = handles[inputs[0]]
            elif is_update(node) and inputs[0] in handles:
                updates.append((node, handles[inputs[0]]))
            for callee in node.bodies:
                passed = {
                    inner: handles[outer] for inner, outer in callee.bindings.items() if outer in handles
                }
                self._descend(callee, passed, updates, noted)
            if len(updates) > before:
                place.updates.append(node.position)

    def _found(self, gradient: Tensor, key: int, shape: Shape | None = None) -> None:
        place = self._places.setdefault(gradient.graph.path, _Place())
        place.gradients.add((gradient.ref, key))
        if shape is not None:
            place.shapes[gradient.ref] = shape


def _passes(graph: Graph, place: _Place) -> list[dict[int, Tensor]]:
    """Each variable's gradient, in groups that no update parts and that hold no variable twice."""
    groups: dict[int, list[dict[int, Tensor]]] = defaultdict(lambda: [{}])
    for position, key, ref in sorted(
        (graph.nodes[r.partition(":")[0]].position, k, r) for r, k in place.gradients
    ):
        stretch = groups[bisect(place.updates, position)]
        if key in stretch[-1]:
            stretch.append({})
        stretch[-1][key] = Tensor(graph, ref)
    return [group for stretch in groups.values() for group in stretch]


def _nearest_gradient(update: Node, forward: dict[Graph, set[str]]) -> Tensor | None:
    queue = deque(update.inputs[1:])
    seen = set(queue)
    while queue:
        tensor = queue.popleft()
        if not in_backward_pass(tensor):
            new = [source for source in _sources(tensor, forward) if source not in seen]
            seen.update(new)
            queue += new
        elif tensor.dtype.is_floating or tensor.dtype.is_complex:  # Not a sparse gradient's indices.
            return tensor
    return None


def _sources(tensor: Tensor, forward: dict[Graph, set[str]]) -> list[Tensor]:
    """The tensors that `tensor` is directly made from, across calls and through an optimizer's slots."""
    graph = tensor.graph
    if (node := tensor.producer) is None:
        return [graph.bindings[tensor]] if tensor in graph.bindings else []
    if node.op == "IdentityN":
        return [node.inputs[node.outputs.index(tensor)]]
    if bodies := node.bodies:
        position = node.outputs.index(tensor)
        return [result for body in bodies for result in body.results[position : position + 1]]
    if node.op not in ("ReadVariableOp", "ResourceGather"):
        return node.inputs
    if graph not in forward:
        forward[graph] = _read_in_forward_pass(graph)
    if (handle := node.inputs[0]).ref in forward[
        graph
    ]:  # Another model's weight, whose gradient is not this one's.
        return []
    writes = (other for other in node.controls if is_update(other) and other.inputs[0] == handle)
    return [value for write in writes for value in write.inputs[1:]]


def in_backward_pass(value: Tensor) -> bool:
    if (node := value.producer) is None:
        return False
    if node.op in ("AddN", "ConcatV2") and any(map(in_backward_pass, node.inputs)):
        return True  # The tape sums a variable's gradients outside its scope.
    return is_backward(node)


def _read_in_forward_pass(graph: Graph) -> set[str]:
    """The tensors that are used before the first gradient, as an optimizer's slots never are."""
    used: set[str] = set()
    for node in graph.nodes.values():
        if is_backward(node):
            return used
        used.update(node.proto.input)
    return set()
