"""Reads what a graph function does to the variables that it is called with, once, at its first call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfnb._tf.aliases import Handle, NodeProto, TfTensor
from tfnb._tf.functions import compiling_device, runtime
from tfnb._tf.steps import size_of
from tfnb._tf.variables import Key, uid, variable_dtype
from tfnb.graph import view
from tfnb.graph.library import Library, Notes
from tfnb.graph.view import OPAQUE, Graph, is_backward, is_update, unnumbered, within
from tfnb.watch.plans import kind_of, written_by
from tfnb.watch.sources.draws import MOST_DRAWN, draws_worth_keeping
from tfnb.watch.sources.graphs import BackwardNote, GraphReader, built_in_data, inferred_backward
from tfnb.watch.sources.retracing import Retracer
from tfnb.watch.sources.shapes import without_shapes
from tfnb.watch.sources.taps import Address, Path, StepSite, StepTaps, graph_at, outermost, place_of, sites_in
from tfnb.watch.step import Program, Rerun, Step, Tensor, Update, Value
from tfnb.watch.timeline import Binding

_IN_COMPILED_LOOP = "it is in a loop or a branch that XLA compiles"
_NO_TAPE = "it takes its gradients without a tape"


@dataclass(eq=False)
class TracedStep:
    """The step at one site of a function, on certain variables.

    A step is given the call's inputs at `places`, then the values from the site's tap as the step begins, and
    last the `kept` among its outputs. The outputs are the call's results or, in a loop, the values from a
    second tap.
    """

    site: StepSite
    program: Program
    binding: Binding
    updates: list[Update]
    places: list[int]
    varying: list[int]  # The places, among what it is given, of the values that are new at each step.
    losses: list[tuple[Update, list[int]]]  # The places of each loss's shares among the outputs.
    kept: list[int]
    is_harmless: bool  # The function itself can take a copy forward.
    tensors: Mapping[Graph, Mapping[str, Tensor]]  # The program's, by the graphs' refs.
    reruns: dict[object, Rerun | None] = field(default_factory=dict)  # By twin.
    kept_size: int = 0  # The bytes of the latest step's `kept`, which the next is expected to have too.

    @cached_property
    def describe(self) -> Callable[[], Program]:
        """The `describe` that all of its steps share."""
        program = self.program
        return lambda: program

    @cached_property
    def applied(self) -> frozenset[Key]:
        """The variables that it updates itself. A function may also just return their gradients."""
        return self.binding.written.intersection(key for update in self.updates for key in update.variables)

    def step(self, number: int, given: list[Value], rerun: Rerun | None = None) -> Step:
        size = size_of(map(given.__getitem__, self.varying)) + self.kept_size
        return Step(number, self.updates, given, self.describe, rerun=rerun, applied=self.applied, size=size)

    def keep(self, step: Step, outputs: Sequence[Value]) -> None:
        """Give a step that has run its `kept` outputs. Draws that turn out too large are given up."""
        first = len(step.given)
        step.given += map(outputs.__getitem__, self.kept)
        if (size := size_of(step.given[first:])) > MOST_DRAWN and self.program.first_draw is not None:
            del step.given[self.program.first_draw :], self.kept[self.program.first_draw - first :]
            size, self.binding = size_of(step.given[first:]), replace(self.binding, repeatable=False)
        step.size, self.kept_size = step.size + size - self.kept_size, size

    def add_hidden_updates(self, weights_among: Callable[[list[Key]], tuple[Key, ...]]) -> None:
        """Add an update for weights that move without a gradient, like a teacher's moving average."""
        moved = {op.inputs[0].variable for op in self.program.all_ops() if _is_training_write(op.type)}
        moved.difference_update(*(update.variables for update in self.updates))
        if hidden := weights_among(sorted(filter(None, moved))):
            self.updates.append(Update(hidden, (), None, hidden=True))
            self.binding = replace(self.binding, looked_at=self.binding.looked_at.union(hidden))


class DrawnFrom(NamedTuple):
    """An iterator among a function's inputs."""

    place: int
    node: NodeProto  # A `NodeDef` that reads it.


@dataclass(eq=False)
class Reading:
    """What a function does, on certain variables."""

    taps: StepTaps
    steps: dict[StepSite, TracedStep]
    written: frozenset[Key]
    written_between: frozenset[Key]  # Outside its steps.
    trained: dict[Key, Handle]  # The variables that it updates, if it takes no step.
    iterator: DrawnFrom | None

    @cached_property
    def is_one_step(self) -> bool:
        """Whether each call is exactly one step, which is given its batch, and writes nothing besides."""
        sites = self.taps.sites
        return len(sites) == 1 and not (sites[0].calls_back or self.written_between or self.iterator)

    @cached_property
    def runs_optimizer(self) -> bool:
        """Whether it counts its updates, as an optimizer does and a nudge of the weights does not."""
        return any(variable_dtype(handle).is_integer for handle in self.trained.values())

    @cached_property
    def hides_loss(self) -> bool:
        """Whether some step's loss cannot be had, even from a twin."""
        return any(step.program.losses and not step.losses for step in self.steps.values())


class FunctionReader:
    """Reads one call. The last `captured` of its inputs are no part of a batch."""

    def __init__(
        self, function: str, inputs: Sequence[TfTensor], captured: int, notes: Notes, trains: bool
    ) -> None:
        self._root, self._inputs, self._trains = (
            Graph.of(Library(notes=notes), function),
            list(inputs),
            trains,
        )
        self._first_capture = len(inputs) - captured
        self._keys = {place: uid(given) for place, given in enumerate(inputs) if variable_dtype(given)}
        self._keeps_draws = False
        self.unseen = ""  # Why the function could not be traced again.

    def read(self, taps: StepTaps | None, retracer: Retracer, may_twin: bool) -> Reading:
        """Find the function's steps.

        `taps` are those of an earlier reading, whose twin is to be used again.
        """
        root, self._keeps_draws = self._root, may_twin and self._trains
        # The two halves of a function under an eager tape are that tape's to follow.
        is_whole = root.name.startswith("__inference_") and "__backward_" not in root.name
        if is_whole and self._trains:
            self.unseen = retracer.annotate(list(outermost(root, _has_backward_pass)))
        is_new, holds_step = taps is None, _trains if self._trains else _reads_weights
        taps = taps or StepTaps(sites_in(root, holds_step) if is_whole else [])
        steps = {site: step for site in taps.sites if (step := self._step(site, is_new))}
        writes = list(self._writes(root, {site.path for site in steps}))
        between = frozenset(self._keys[place] for _, place in writes)
        trained = {self._keys[place]: self._inputs[place] for op, place in writes if _is_training_write(op)}
        written = between.union(*(step.binding.written for step in steps.values()))
        return Reading(
            taps, steps, written, between, trained if self._trains and not steps else {}, self._iterator()
        )

    def read_once(self) -> tuple[TracedStep, DrawnFrom | None]:
        """One call as a step or, if it draws from an iterator, the part of it that takes one batch."""
        iterator = self._iterator()
        [site, *_] = (iterator and sites_in(self._root, _reads_weights)) or sites_in(self._root, bool)
        step = self._step(site, is_new=False)
        assert step is not None
        return step, iterator

    def forget_batch(self) -> None:
        """Drop all inputs but the variables. In particular, an iterator must not be kept alive."""
        self._inputs = [
            given if place in self._keys else np.empty(0) for place, given in enumerate(self._inputs)
        ]

    def with_layers(self, site: StepSite, retracer: Retracer) -> Program:
        """An evaluation's program. A function that is older than the watch is traced again only for this."""
        retracer.annotate(list(outermost(self._root, _reads_weights)))
        step = self._step(site, is_new=False)
        assert step is not None
        return step.program

    def _step(self, site: StepSite, is_new: bool) -> TracedStep | None:
        """Read the step at a site. If the site `is_new`, its `outputs` are chosen here."""
        graph = graph_at(self._root, site.path)
        program = Program([], [], [], part=unnumbered(graph.name), device=runtime().device_name)
        places, reader = self._add_arguments(program, graph), GraphReader(program)
        program.results = reader.read(graph, dict(zip(graph.argument_types, program.arguments, strict=True)))
        program.compiled = bool(compiling_device()) or any(inner.compiled for inner in reader.tensors)
        program.calls.sort(key=lambda call: call.number)
        if self._trains and not self._find_backward_passes(program, reader):
            return None
        varying = self._find_batch(program, site, reader.tensors[graph], places)
        draws = draws_worth_keeping(program) if self._keeps_draws else []
        if not all(_can_return(program, tensor) for tensor in draws):
            draws = []
        if is_new:
            site.outputs = list(self._missing(program, site, draws))
        outputs = [reader.tensors[graph_at(graph, output.graph)][output.ref] for output in site.outputs]
        outputs = [*program.results, *outputs] if site.is_root else outputs
        kept = [place for place, tensor in enumerate(outputs) if _is_foreign(program, tensor)]
        if draws and {*draws} <= {*outputs}:
            program.first_draw = len(program.given) + len(kept)
            kept += map(outputs.index, draws)
        for place in kept:
            program.given.append(outputs[place])
            program.makers[outputs[place]].kept = True

        kinds = {kind_of(op.type) for op in program.all_ops() if not op.kept and op.type != "Assert"}
        if program.first_draw is not None:  # TensorFlow prunes any others.
            kinds.discard("random")
        binding = Binding(
            {key: self._inputs[place] for place, key in self._keys.items() if key in program.variables},
            frozenset(key for op in program.ops for key in written_by(op)),
            program.looked_at,
            repeatable=kinds.isdisjoint({"random", "shared", "foreign"}),
        )
        has_effects = "effect" in kinds or any(op.kept or "Print" in op.type for op in program.all_ops())
        is_complete = all(tensor in places or tensor.variable is not None for tensor in program.arguments)
        losses = ((update, shares) for update, shares in program.losses.items() if {*shares} <= {*outputs})
        return TracedStep(
            site,
            program,
            binding,
            updates=[Update.of(backward) for backward in program.backwards if backward.replica == 0],
            places=list(places.values()),
            varying=varying,
            losses=[(update, sorted(map(outputs.index, shares))) for update, shares in losses],
            kept=kept,
            is_harmless=site.is_root and is_complete and binding.repeatable and not has_effects,
            tensors=reader.tensors,
        )

    def _add_arguments(self, program: Program, graph: Graph) -> dict[Tensor, int]:
        """Add the graph's arguments. Returns the place among the call's inputs of each that a step keeps."""
        places = {}
        for argument in graph.arguments:
            tensor, place = Tensor(argument.dtype.as_datatype_enum), place_of(argument)
            if place in self._keys:
                tensor.variable = self._keys[place]
                tensor = program.variables.setdefault(tensor.variable, tensor)
            elif place is not None and (argument.dtype not in OPAQUE or _is_table(argument)):
                places[tensor] = place
            program.arguments.append(tensor)
        return places

    def _find_backward_passes(self, program: Program, reader: GraphReader) -> bool:
        if not program.backwards and (inferred := inferred_backward(program)) is not None:
            reader.add_backward(inferred, program)
        if not any(target in program.makers for target in program.targets):
            program.unseen = self.unseen or (_IN_COMPILED_LOOP if program.targets else _NO_TAPE)
        return bool(program.backwards)

    def _find_batch(
        self, program: Program, site: StepSite, known: dict[str, Tensor], places: dict[Tensor, int]
    ) -> list[int]:
        """Find the batch: what is drawn from an iterator, or else the arguments.

        Returns `TracedStep.varying`.
        """
        drawn, tapped = ([known[ref] for ref in refs] for refs in (site.drawn, site.arguments))
        passed = [tensor for tensor, place in places.items() if place < self._first_capture and site.is_root]
        arguments = [tensor for tensor in (*passed, *tapped) if tf.as_dtype(tensor.dtype) not in OPAQUE]
        constants = {tensor: self._inputs[place] for tensor, place in places.items()}
        program.given = [*places, *drawn, *tapped]
        program.batch = drawn or without_shapes(program, arguments) or built_in_data(program, constants)
        for op in filter(None, map(program.makers.get, drawn)):
            op.kept, op.inputs, op.blocks = True, (), ()
        return [place for place, tensor in enumerate(program.given) if tensor in drawn or tensor in arguments]

    def _missing(self, program: Program, site: StepSite, draws: Sequence[Tensor]) -> Iterator[Address]:
        """What the call does not return: losses, `draws`, and what comes from outside, as from Python."""
        losses = [share for shares in program.losses.values() for share in shares]
        if program.compiled:  # XLA drops a loss that nothing reads. With it, the rest would fuse otherwise.
            losses = list(filter((program.upstream(program.sinks) & program.scalars).__contains__, losses))
        needed = program.upstream([*program.targets, *program.gradients] if self._trains else program.sinks)
        outputs = (tensor for op in program.ops if kind_of(op.type) == "foreign" for tensor in op.outputs)
        foreign = [tensor for tensor in outputs if tensor in needed and _is_foreign(program, tensor)]
        for tensor in dict.fromkeys([*losses, *foreign, *draws]):
            op = program.makers.get(tensor)
            if op and op.node and not (site.is_root and tensor in program.results):
                made = op.node.outputs[op.outputs.index(tensor)]
                yield Address(made.graph.path, made.ref, tensor in losses and tensor not in program.scalars)

    def _writes(self, graph: Graph, left_out: set[Path]) -> Iterator[tuple[str, int]]:
        """Each op that writes a variable, with that variable's place among the inputs."""
        for node in () if graph.path in left_out else graph.nodes.values():
            if is_update(node.op) or node.op.startswith("Rng"):
                places = (place_of(tensor) for tensor in node.inputs if tensor.dtype == tf.resource)
                yield from ((node.op, place) for place in places if place is not None and place in self._keys)
            for callee in node.callees:
                yield from self._writes(callee, left_out)

    def _iterator(self) -> DrawnFrom | None:
        """If the function reads one iterator, and is given it."""
        library = self._root.library

        def draws(name: str) -> bool:
            return any(
                "IteratorGetNext" in node.op
                for body in library.functions_from(name).values()
                for node in body.node_def
            )

        nodes = (
            node for node in within(self._root.nodes.values(), draws) if node.op.startswith("IteratorGetNext")
        )
        found = {place_of(node.inputs[0]): node.proto for node in nodes}
        return next(
            (
                DrawnFrom(place, node)
                for place, node in found.items()
                if place is not None and len(found) == 1
            ),
            None,
        )


def _is_training_write(op: str) -> bool:
    """Whether an op trains a variable. A plain assignment with no gradient initialises or restores one."""
    return is_update(op) and op != "AssignVariableOp"


def _is_foreign(program: Program, tensor: Tensor) -> bool:
    """Whether a tensor comes from outside the step, and a twin can return it."""
    op = program.makers.get(tensor)
    is_outside = op is not None and kind_of(op.type) == "foreign" and tensor not in program.batch
    return is_outside and _can_return(program, tensor)


def _can_return(program: Program, tensor: Tensor) -> bool:
    """Whether a tensor has values, and is made uncompiled, right beside its step's tape."""
    node = program.makers[tensor].node
    if node is None or node.graph.compiled or tf.as_dtype(tensor.dtype) in OPAQUE:
        return False
    return not program.backwards or _trains(node.graph)


def _is_table(argument: view.GraphTensor) -> bool:
    """Whether a handle may be that of a lookup table. An iterator's must not be kept, and is of no use."""
    functions = argument.graph.library.functions_from(argument.graph.name).values()
    looks_up = any(node.op.startswith("LookupTable") for function in functions for node in function.node_def)
    return looks_up and not any("Iterator" in node.op for node in argument.graph.readers[argument])


def _has_backward_pass(graph: Graph) -> bool:
    return any(map(is_backward, graph.nodes.values()))


def _trains(graph: Graph) -> bool:
    notes = graph.library.notes.on(graph.name, BackwardNote)
    return any(note.trains for note in notes) if notes else _has_backward_pass(graph)


def _reads_weights(graph: Graph) -> bool:
    reads = (node for node in graph.nodes.values() if node.op in ("ReadVariableOp", "ResourceGather"))
    return any(node.attr("dtype").is_floating for node in reads)
