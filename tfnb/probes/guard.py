"""The probes that guard a training step.

The guard reduces each loss and the gradients to a number, on the device. While those are finite, nothing
crosses to the host. Otherwise all that the step was made from does: its batch, the variables as it read them,
and what its random ops drew. Each lookup has a probe of its own, because XLA and a GPU let an index pass that
the CPU's kernel refuses. The step itself goes on as it would have.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import tensorflow as tf

from tfnb._tf.steps import variable_dtype
from tfnb.diagnose.origins.blame import STEEP, Array, Lookup, Place, replica_in
from tfnb.graph import rewriter
from tfnb.graph.library import Library
from tfnb.graph.packing import Bundle
from tfnb.graph.reductions import all_below, if_scalar, squares
from tfnb.graph.replay import PASS_ON, NodeSite
from tfnb.graph.rewriter import add, compute
from tfnb.graph.view import OPAQUE, Graph, Node, Tensor, is_backward, unnumbered
from tfnb.probes.gradients import in_backward_pass
from tfnb.probes.probe import Firing, Probe, Values

_STOPS = re.compile(r"StopGradient|Round|.*Iterator")


@dataclass(eq=False)
class StepPlan:
    """One function that holds a backward pass. Tensors go by their refs, so it serves any copy."""

    function: str
    compiled: bool
    losses: list[str]
    gradients: list[str]
    scaled: bool  # It tests its own gradients, as loss scaling does.
    steep: list[str] = field(default_factory=list)  # They may be to blame though no gradient reads them.
    batch: list[str] = field(default_factory=list)
    replicas: list[int] = field(default_factory=list)  # For each tensor of the batch.
    settings: list[str] = field(default_factory=list)  # Its arguments, if an iterator gives the batch.
    draws: list[str] = field(default_factory=list)  # All else that a replay could not work out.
    reads: list[str] = field(default_factory=list)
    variables: dict[str, tuple[Any, str]] = field(default_factory=dict)  # By handle: dtype and first user.
    trained: list[tuple[Any, str]] = field(default_factory=list)  # Eager handles, each with a reader's scope.
    passed: dict[str, Any] = field(default_factory=dict)  # The eager tensors that the function has captured.
    positions: list[int] = field(default_factory=list)  # Of the batch among the arguments.

    @cached_property
    def part(self) -> str:
        """Which part of a step it is. That stays the same when the function is traced again."""
        return unnumbered(self.function)

    @property
    def given(self) -> list[str]:
        return [*self.batch, *self.settings]

    @property
    def sent(self) -> list[str]:
        return [*self.given, *self.draws, *self.reads, *self.variables]


class StepListener(Protocol):
    """Is called by taps, on any thread."""

    def entered(self, plan: StepPlan, given: Sequence[Any]) -> None:
        """A step is about to begin, with what the plan is `given`. It has written no variable yet."""

    def overran(self, lookup: Lookup) -> None:
        """An index of this step is out of range."""

    def tripped(self, plan: StepPlan, sums: Array, values: Values) -> None:
        """Not all `sums` are finite: each loss, then the gradients. `values` are the plan's `sent`."""


class Guard:
    """The finder for one function. The last `captured` of `library.inputs` are no part of a batch."""

    def __init__(self, library: Library, function: str, captured: int) -> None:
        self.listener: StepListener | None = None
        self.unnoted = ""  # Why its steps have no notes, if they have none.
        self._lookups: dict[tuple[str, ...], list[str]] = {}
        self.outermost: StepPlan | None = None  # If the call's inputs are the batch, no tap tells of it.
        self._captures = {id(tensor) for tensor in library.inputs[len(library.inputs) - captured :]}
        self._guarded: dict[tuple[str, ...], StepPlan] = {}
        self._entries: dict[tuple[str, ...], tuple[StepPlan, str | None]] = {}
        self._search(Graph.of(library, function))

    def __bool__(self) -> bool:
        return bool(self._guarded)

    @property
    def paths(self) -> list[tuple[str, ...]]:
        """Of the graphs that hold a backward pass."""
        return list(self._guarded)

    @property
    def entries(self) -> list[StepPlan]:
        """The plans by which steps are entered."""
        return [*filter(None, [self.outermost]), *(plan for plan, _ in self._entries.values())]

    def looks_at(self, function: Any) -> bool:
        return any(
            path[-1] == function.signature.name for path in (*self._guarded, *self._entries, *self._lookups)
        )

    def probes(self, graph: Graph) -> Iterator[Probe]:
        found = [self._entry(graph, *self._entries[graph.path])] if graph.path in self._entries else []
        found += [self._lookup(graph.nodes[name]) for name in self._lookups.get(graph.path, ())]
        found += [self._guard(graph, self._guarded[graph.path])] if graph.path in self._guarded else []
        # The step waits for its entry, which therefore must not wait for the step's summaries.
        return (replace(probe, lane="guard") for probe in found)

    def _search(self, graph: Graph) -> None:
        if not any(map(is_backward, graph.nodes.values())):
            for callee in (callee for node in graph.nodes.values() for callee in node.callees):
                self._search(callee)
        elif (plan := self._plan(graph)).gradients:
            self._guarded[graph.path] = plan
            self._find_lookups(_data_ancestors([Tensor(graph, ref) for ref in plan.losses + plan.gradients]))
            while graph.caller is not None and graph.caller.graph.compiled:
                graph = graph.caller.graph  # An error in compiled code leaves no output, so look before it.
            plan = plan if graph.name == plan.function else self._plan(graph)
            if graph.caller is None and all(":" not in ref for ref in plan.batch):
                self.outermost = plan
            elif graph.caller is not None and graph.compiled:
                self._entries[graph.caller.graph.path] = plan, graph.caller.name
            else:
                self._entries[graph.path] = plan, None

    def _find_lookups(self, nodes: Iterable[Node]) -> None:
        for node in sorted((node for node in nodes if not is_backward(node)), key=lambda node: node.position):
            if _is_lookup(node):
                self._lookups.setdefault(node.graph.path, []).append(node.name)
            for body in node.bodies:
                self._find_lookups(body.nodes.values())

    def _plan(self, graph: Graph) -> StepPlan:
        gradients = _gradients(graph)
        last = max((node.position for node in graph.nodes.values() if is_backward(node)), default=0)
        losses = _losses(graph, last)
        needed = _data_ancestors(losses + gradients)
        scaled = any(node.op == "IsFinite" and node.position > last for node in graph.nodes.values())
        plan = StepPlan(graph.name, graph.compiled, _refs(losses), _refs(gradients), scaled)
        arguments = [argument for argument in graph.arguments if id(argument.passed) not in self._captures]
        plan.passed = {
            a.ref: a.passed for a in graph.arguments if a not in arguments or a.dtype == tf.resource
        }
        opaque = {argument for argument in arguments if argument.dtype == tf.variant}
        for node in sorted(needed, key=lambda node: node.position):
            if node.op == "ReadVariableOp":
                plan.reads += node.output_types
                if any(user.op != node.op for user in graph.readers[node.inputs[0]]):
                    plan.trained.append((node.inputs[0].passed, NodeSite(node).scope))
            elif not opaque.isdisjoint(node.inputs) or ("Iterator" in node.op and node.signature.is_stateful):
                opaque.update(output for output in node.outputs if output.dtype in OPAQUE)
                plan.batch += _refs(node.outputs)
            elif node.op == "ResourceGather" or node.callees:
                for handle in (tensor.plain for tensor in node.inputs if tensor.dtype == tf.resource):
                    if dtype := variable_dtype(handle.passed):
                        plan.variables.setdefault(handle.ref, (dtype, node.name))
            elif node.signature.is_stateful or "PyFunc" in node.op:
                plan.draws += [] if node.op in PASS_ON else _refs(node.outputs)
        plan.settings = _refs(arguments) if plan.batch else []
        plan.batch = plan.batch or _refs(arguments)
        plan.positions = [graph.positions[ref] for ref in plan.batch if ref in graph.positions]
        plan.replicas = [_replica_of(Tensor(graph, ref)) for ref in plan.batch]
        forward = (node for node in graph.nodes.values() if node.position < last and not is_backward(node))
        plan.steep = _refs([node.outputs[0] for node in forward if node.op in STEEP])
        return plan

    def _entry(self, graph: Graph, plan: StepPlan, call: str | None) -> Probe:
        def report(firing: Firing) -> None:
            if self.listener is not None:
                self.listener.entered(plan, firing.values)

        if call is not None:
            node = graph.nodes[call]
            return Probe(
                node, [node.callees[0].bindings[Tensor(node.callees[0], ref)] for ref in plan.given], report
            )
        batch = [Tensor(graph, ref) for ref in plan.batch]
        makers, gate = _data_ancestors(batch), add(graph, "NoOp")
        readers = {reader for tensor in batch for reader in graph.readers[tensor]} - makers
        # A reader must not wait itself: Grappler regroups no sum with a control edge, and that changes bits.
        held = {tensor: add(graph, "Identity", tensor, device=_device(tensor)) for tensor in batch}
        for identity in held.values():
            rewriter.wait_for(identity, [gate])
        for reader in readers:
            rewriter.connect(reader, [held[one].outputs[0] if one in held else one for one in reader.inputs])
        for node in graph.nodes.values():  # Seeds and counters are written without regard to the batch.
            if node.op.startswith(("Assign", "Rng")) and node not in makers:
                rewriter.wait_for(node, [gate])
        return Probe(gate, [Tensor(graph, ref) for ref in plan.given], report)

    def _lookup(self, node: Node) -> Probe:
        op, site, indices, limit = (
            node.op,
            Place(NodeSite(node).scope, source=node.source),
            node.inputs[1],
            _limit(node),
        )

        def report(firing: Firing) -> None:
            if self.listener is not None:
                self.listener.overran(Lookup(op, site, firing.values[0].copy(), int(firing.values[1])))

        return Probe(
            _run_always(all_below(indices, limit)), [indices, limit], report, unless=lambda fine: fine
        )

    def _guard(self, graph: Graph, plan: StepPlan) -> Probe:
        losses = [if_scalar(Tensor(graph, ref)) for ref in plan.losses]
        sums = compute("Pack", [*losses, squares([Tensor(graph, ref) for ref in plan.gradients])])
        tensors = [sums, *(Tensor(graph, ref) for ref in (*plan.given, *plan.draws, *plan.reads))]
        for ref, (dtype, user) in plan.variables.items():
            tensors.append(rewriter.read_variable(Tensor(graph, ref), dtype, graph.nodes[user], before=True))
        # They cross only after a bad step, but XLA gives its outputs after every one.
        bundle = Bundle(tensors, {sums: (len(losses) + 1,)}, rewriter.HOST) if graph.compiled else None
        tensors = bundle.pack(tensors) if bundle else tensors

        def report(firing: Firing) -> None:
            if self.listener is not None:
                values = bundle.unpack(firing.values) if bundle else firing.values
                self.listener.tripped(plan, values[0], values[1:])

        finite = compute("All", compute("IsFinite", sums), 0)
        return Probe(_run_always(finite), tensors, report, unless=lambda fine: fine, fixed={tensors[0]})


def _device(tensor: Tensor) -> str:
    return "" if tensor.producer is None else str(tensor.producer.proto.device)


def _run_always(verdict: Tensor) -> Node:
    rewriter.always_run(node := add(verdict.graph, "Identity", verdict))
    return node


def _gradients(graph: Graph) -> list[Tensor]:
    """The tensors that leave the backward pass for good."""
    backward = [
        node for node in graph.nodes.values() if node.output_types and in_backward_pass(node.outputs[0])
    ]
    inside = _data_ancestors([node.outputs[0] for node in backward])
    leaving = [t for node in graph.nodes.values() if node not in inside for t in node.inputs] + graph.results
    made = set(backward)
    return list(dict.fromkeys(t for t in leaving if t.producer in made and t.dtype.is_floating))


def _losses(graph: Graph, last: int) -> list[Tensor]:
    """The graph does not say what its loss is. It is returned or added to a metric, before the gradients."""
    added = filter(None, map(_addend, graph.nodes.values()))
    kept = (tensor.plain for tensor in (*added, *graph.results) if tensor.dtype.is_floating)
    early = (tensor for tensor in kept if tensor.producer and tensor.producer.position < last)
    forward = dict.fromkeys(tensor for tensor in early if not in_backward_pass(tensor))
    return list(filter(_is_differentiable, forward))


def _is_differentiable(tensor: Tensor) -> bool:
    """Whether a variable leads to it through floats alone, as none does to an accuracy or a count."""
    reached, stack = set[Node](), [tensor]
    while stack:
        one = stack.pop()
        if one.dtype == tf.resource:
            return True
        carries = one.dtype.is_floating or one.dtype.is_complex or one.dtype == tf.variant
        if carries and (node := one.producer) and node not in reached and not _STOPS.match(node.op):
            reached.add(node)
            stack += node.inputs
    return False


def _addend(node: Node) -> Tensor | None:
    """What a node adds to a variable. Keras 3 spells that as an assignment of a sum."""
    if node.op == "AssignAddVariableOp":
        return node.inputs[1]
    if node.op == "AssignVariableOp" and (add := node.inputs[1].producer) and add.op == "AddV2":
        read = add.inputs[0].producer
        return add.inputs[1] if read and read.inputs == node.inputs[:1] else None
    return None


def _replica_of(tensor: Tensor) -> int:
    readers = tensor.graph.readers[tensor]
    onward = (_replica_of(reader.outputs[0]) for reader in readers if reader.op == "Identity")
    return max([0, *(replica_in(reader.name) for reader in readers), *onward])


def _is_lookup(node: Node) -> bool:
    table = node.op == "ResourceGather" or (node.op == "GatherV2" and node.inputs[0].dtype.is_floating)
    return table or node.op == "SparseSoftmaxCrossEntropyWithLogits"


def _limit(node: Node) -> Tensor:
    """How many rows or classes a lookup's indices may name."""
    table, _, *axis = node.inputs
    shape = compute("VariableShape" if table.dtype == tf.resource else "Shape", table, out_type=tf.int64)
    which = axis[0] if axis else rewriter.constant(node.graph, 0 if node.op == "ResourceGather" else 1)
    which = compute("FloorMod", which, compute("Size", shape, out_type=which.dtype))
    return compute("GatherV2", shape, which, 0)


def _data_ancestors(tensors: Sequence[Tensor]) -> set[Node]:
    reached, stack = set(), list(tensors)
    while stack:
        if (node := stack.pop().producer) is not None and node not in reached:
            reached.add(node)
            stack += node.inputs
    return reached


def _refs(tensors: Sequence[Tensor]) -> list[str]:
    return [tensor.ref for tensor in tensors if tensor.dtype not in OPAQUE]
