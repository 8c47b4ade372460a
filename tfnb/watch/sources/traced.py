"""Sees the steps that graph functions take, from outside. The function that runs is the user's, or its twin.

Reading a function takes a moment, and is done once. After that a step costs only the noting of its inputs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from tfnb._tf.functions import calling_function, compiling_device, runtime
from tfnb._tf.steps import call_attributes, capture_count, relay
from tfnb._tf.variables import Handle, Key, uid, variable_dtype
from tfnb.graph import view
from tfnb.graph.library import Library
from tfnb.graph.twins import Function
from tfnb.graph.view import OPAQUE, Graph, Node, is_backward, is_update, unnumbered, within
from tfnb.probes.probe import Values
from tfnb.record.clock import Progress
from tfnb.runtimes.functions import Call, Ended
from tfnb.runtimes.hub import HUB
from tfnb.source.stacks import nearest
from tfnb.watch.copies import kind_of, written_by
from tfnb.watch.observers.losses import RunningTotal
from tfnb.watch.sources.graphs import BackwardNote, GraphReader, built_in_data, inferred_backward
from tfnb.watch.sources.taps import Address, Site, StepTaps, graph_at, outermost, sites_in
from tfnb.watch.step import Program, Rerun, Step, Tensor, Update
from tfnb.watch.timeline import Binding, size_of

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

_UNREACHED = (
    "These steps are inside a function that has drawn seeded random numbers already. To see them, tfnb would "
    "have to start those numbers again, so it has left the function alone. Call tf.random.set_seed inside "
    "the capture, or use a tf.random.Generator."
)


@dataclass(eq=False)
class TracedStep:
    """One site of a function, on certain variables."""

    site: Site
    program: Program
    binding: Binding
    updates: list[Update]
    positions: list[int]  # Among the call's inputs, of the first of the program's `given`.
    losses: list[tuple[Update, list[int]]]  # The places of each loss's shares among the outputs.
    kept: list[int]  # Those of the outputs that are the last of the program's `given`.
    rerunnable: bool
    reruns: dict[object, Rerun | None] = field(default_factory=dict)  # By twin.


@dataclass(eq=False)
class Reading:
    """What a function does, on certain variables."""

    steps: dict[Site, TracedStep]
    written: frozenset[Key]
    written_between: frozenset[Key]  # Outside its steps.
    trained: dict[Key, Handle]  # The weights that it updates, if it takes no step.
    iterator: tuple[int, Any] | None  # Its place among the inputs, and a `NodeDef` that reads it.


@dataclass(eq=False)
class _Known:
    places: list[int]  # Of the variables among a function's inputs.
    readings: dict[tuple[object, ...], Reading] = field(default_factory=dict)


class TracedSteps:
    """The observer of function calls in one capture."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._known = WeakKeyDictionary[Function, _Known]()
        self._relay: tuple[int, Handle, object, list[_Call]] | None = None  # For the latest iterator.

    def __call__(self, call: Call) -> Ended | None:
        try:
            return self._calling(call)
        except Exception as error:
            self._known[call.function], call.watched = _Known([]), False
            self._watcher.recorder.fault("watching a graph function", error)
            return None

    def release(self) -> None:
        """Let go of the program's iterator."""
        self._relay = None

    def with_layers(self, step: Step) -> Step:
        """An evaluation's step. Its function is traced again for its layers only now, if it is an older one."""
        if not (step.is_eager or step.program.calls) and (
            read := step.program.derived.pop(TracedSteps, None)
        ):
            program = read()
            return replace(step, describe=lambda: program)
        return step

    def _calling(self, call: Call) -> Ended | None:
        watcher, inputs = self._watcher, call.inputs
        if (known := self._known.get(call.function)) is None:
            known = self._known[call.function] = _Known(
                [n for n, given in enumerate(inputs) if variable_dtype(given)]
            )
        if not known.places:
            return None
        evaluation = watcher.evaluation()
        key = (evaluation is None, *[uid(inputs[place]) for place in known.places])
        if (reading := known.readings.get(key)) is None:
            reading = known.readings[key] = self._read(call, known.places, trains=evaluation is None)
        elif not watcher.recorder.clock.here.announced:
            watcher.subjects.refresh()
        watcher.tapes.calling(call.function.name, [inputs[place] for place in known.places])
        if not reading.steps:
            if reading.trained:
                watcher.tapes.updating(reading.trained, {})
            watcher.written(reading.written)
            return None
        if evaluation is not None:
            evaluation.calling()
        observed, taps = _Call(watcher, call, reading, watcher.recorder.clock.own()), call.function.step_taps
        call.watched |= (may_watch := taps.are_needed and HUB.functions.may_watch(call.function))
        if taps.are_needed and not may_watch and evaluation is None:
            observed.total = watcher.running_total()
        if not (site := taps.sites[0]).calls_back:
            observed.begin(site, (), may_look=True)
        elif may_watch:
            taps.listeners.append(observed)
        elif reading.iterator is not None and len(taps.sites) == 1 and site.drawn:
            call.inputs[reading.iterator[0]] = self._relayed(
                inputs[reading.iterator[0]], reading.iterator[1], observed
            )
        else:
            watcher.recorder.notice("unguarded", _UNREACHED, nearest())
        return observed.ended

    def _relayed(self, iterator: Handle, node: Any, observed: _Call) -> Handle:
        """Where no twin may run, the function is given an iterator that tells of each batch."""
        if self._relay is None or self._relay[0] != uid(iterator):
            current: list[_Call] = []
            self._relay = None
            self._relay = (
                uid(iterator),
                *relay(iterator, node, lambda *parts: current[0].relayed(parts)),
                current,
            )
        self._relay[3][:] = [observed]
        return self._relay[1]

    def _read(self, call: Call, places: list[int], trains: bool) -> Reading:
        watcher, function, inputs = self._watcher, call.function, call.inputs
        handles = {uid(inputs[place]): inputs[place] for place in places}
        root = Graph.of(Library(notes=HUB.functions.twins.notes, inputs=inputs), function.name)
        # The two halves of a function under an eager tape are that tape's to follow.
        is_whole = function.name.startswith("__inference_") and "__backward_" not in function.name
        unseen = ""
        if is_whole and trains:
            unseen = watcher.retracer.annotate(list(outermost(root, _has_backward_pass)))
        taps = function.step_taps or StepTaps(
            sites_in(root, _trains if trains else _reads_weights) if is_whole else []
        )
        captured = {id(tensor) for tensor in inputs[len(inputs) - capture_count(calling_function()) :]}
        read = partial(_SiteReader, root, captured, unseen, trains, is_new=function.step_taps is None)
        steps = {site: step for site in taps.sites if (step := read(site).step(handles))}
        if steps:
            function.step_taps = taps
        between = _written(root, {site.path for site in steps})
        written = between.union(*(step.binding.written for step in steps.values()))
        if trains and (
            trained := {key for step in steps.values() for update in step.updates for key in update.variables}
            or _trained(root)
        ):
            watcher.subjects.traced_step(trained, search=not watcher.recorder.clock.here.announced)
        for step in steps.values() if trains else ():
            _add_hidden_updates(step, watcher)
        weights = {key: handles[key] for key in _trained(root)} if trains and not steps else {}
        for step in () if trains else steps.values():
            step.program.derived[TracedSteps] = partial(
                self._read_again, read(step.site), list(inputs), handles
            )
        reading = Reading(steps, written, between, weights, _iterator_of(root))
        root.library.inputs = ()
        return reading

    def _read_again(self, reader: _SiteReader, inputs: list[Any], handles: dict[Key, Handle]) -> Program:
        self._watcher.retracer.annotate(list(outermost(reader.root, _reads_weights)))
        reader.root.library.inputs, reader.is_new = inputs, False
        step = reader.step(handles)
        reader.root.library.inputs = ()
        assert step is not None
        return step.program


class _Call:
    """Follows one call of a function that takes steps. It is the `TapListener` of that call."""

    __slots__ = (
        "_call",
        "_count",
        "_evaluation",
        "_progress",
        "_reading",
        "_step",
        "_traced",
        "_unfinished",
        "_watcher",
        "total",
    )

    def __init__(self, watcher: Watcher, call: Call, reading: Reading, progress: Progress) -> None:
        self._watcher, self._call, self._reading, self._progress = watcher, call, reading, progress
        self._evaluation = watcher.evaluation()
        self._step: Step | None = None
        self._unfinished = False
        self.total: RunningTotal | None = None
        self._count = 0

    def begin(self, site: Site, values: Sequence[Any], may_look: bool, exact: bool = True) -> None:
        if (traced := self._reading.steps.get(site)) is None:
            return
        watcher, inputs = self._watcher, self._call.inputs
        given = [inputs[position] for position in traced.positions]
        given += values
        step = Step(0, traced.updates, given, partial(getattr, traced, "program"), exact=exact)
        step.size = size_of(given[place] for place in traced.program.varying)
        self._step, self._traced, self._unfinished, self._count = step, traced, True, self._count + 1
        if self._evaluation is not None:
            self._evaluation.add(step, traced.binding)
        else:
            step.number = watcher.recorder.clock.enter(traced.program.part, self._progress)
            if self._reading.written_between:
                watcher.written(self._reading.written_between)
            watcher.stepping(step, traced.binding, may_look)

    def entered(self, site: Site, values: Values) -> None:
        self.begin(site, [value.copy() for value in values], may_look=False)

    def relayed(self, parts: Sequence[Any]) -> None:
        """Nothing waits for this, so the step before may be still under way."""
        with self._watcher.recorder.guard("watching a graph function"):
            [site] = self._reading.steps
            if len(parts) == len(site.drawn):
                values = [*(tf.constant(part) for part in parts), *[None] * len(site.arguments)]
                self.begin(site, values, may_look=False, exact=self._step is None)

    def produced(self, site: Site, values: Sequence[Any]) -> None:
        if (step := self._step) is None or not self._unfinished:
            return
        self._unfinished, traced = False, self._traced
        for update, places in traced.losses:
            if places[-1] < len(values):
                self._watcher.losses.add(step, update, [values[place] for place in places])
        if traced.kept and traced.kept[-1] < len(values):
            step.given += (kept := [values[place] for place in traced.kept])
            step.size += size_of(kept)

    def ended(self, error: BaseException | None) -> None:
        watcher, call, step = self._watcher, self._call, self._step
        try:
            if call.watched and self in (listeners := call.function.step_taps.listeners):
                listeners.remove(self)
            if step is None:
                return
            if error is None and self._traced.site.is_root:
                self.produced(self._traced.site, call.results)
                step.rerun = self._rerun()
            if error is None and self.total and self._count == 1 and self._traced.site.outputs:
                if len(self._traced.losses) == 1 and (loss := self.total.gain()) is not None:
                    watcher.losses.add(step, self._traced.losses[0][0], [loss])
            if self._evaluation is not None:
                self._evaluation.returned(step, call.results, error)
                watcher.written(self._reading.written)
            else:
                watcher.returned(step, error if self._unfinished else None)
        except Exception as failure:
            watcher.recorder.fault("watching a graph function", failure)

    def _rerun(self) -> Rerun | None:
        """What has just run is optimised and compiled, so a copy goes forward with the very same function."""
        traced, call, twin = self._traced, self._call, self._call.twin
        if twin not in traced.reruns:
            name = twin.names.get(call.function.name, call.function.name) if twin else call.function.name
            harmless = traced.rerunnable and not (twin and (twin.taps or (twin.names and compiling_device())))
            traced.reruns[twin] = Rerun(name, len(call.results), call_attributes()) if harmless else None
        return traced.reruns[twin]


@dataclass
class _SiteReader:
    """Makes the program of one site."""

    root: Graph
    captured: set[int]  # The ids of the call's inputs that the function has captured.
    unseen: str
    trains: bool
    site: Site
    is_new: bool  # It is still open which outputs a twin gives.

    def step(self, handles: dict[Key, Handle]) -> TracedStep | None:
        graph, site = graph_at(self.root, self.site.path), self.site
        program = Program([], [], [], compiled=bool(compiling_device()), device=runtime().device_name)
        program.part, reader, passed = unnumbered(graph.name), GraphReader(program), dict[Tensor, Any]()
        for argument in graph.arguments:
            program.arguments.append(tensor := Tensor(argument.dtype.as_datatype_enum))
            if variable_dtype(given := argument.passed):
                tensor.variable = uid(given)
                program.arguments[-1] = program.variables.setdefault(tensor.variable, tensor)
            elif given is not None and (argument.dtype not in OPAQUE or _is_table(argument)):
                passed[tensor] = given
        program.results = reader.read(graph, dict(zip(graph.argument_types, program.arguments, strict=True)))
        if self.trains and not program.backwards:
            if (backward := inferred_backward(program)) is None:
                return None
            reader.add_backward(backward, program)
        program.compiled |= any(inner.compiled for inner in reader.tensors)
        program.calls.sort(key=lambda call: call.number)
        self._mark_given(program, reader.tensors[graph], passed)
        if self.trains:
            self._describe_training(program, reader)
        if self.is_new:
            site.outputs = list(self._missing(program))
        outputs = [reader.tensors[graph_at(graph, one.graph)][one.ref] for one in site.outputs]
        outputs = [*program.results, *outputs] if site.is_root else outputs
        kept = [place for place, tensor in enumerate(outputs) if _is_foreign(program, tensor)]
        for tensor in (outputs[place] for place in kept):
            program.given.append(tensor)
            program.makers[tensor].kept = True
        kinds = {kind_of(op.type) for op in program.all_ops() if not op.kept and op.type != "Assert"}
        written = frozenset(key for op in program.ops for key in written_by(op))
        binding = Binding(
            {key: handles[key] for key in program.variables},
            written,
            program.looked_at,
            kinds.isdisjoint({"random", "shared", "foreign"}),
        )
        effects = "effect" in kinds or any(op.kept or "Print" in op.type for op in program.all_ops())
        complete = len(program.arguments) == len(passed) + sum(
            one.variable is not None for one in program.arguments
        )
        return TracedStep(
            site,
            program,
            binding,
            [Update.of(backward) for backward in program.backwards if backward.replica == 0],
            [
                next(n for n, one in enumerate(self.root.library.inputs) if one is given)
                for given in passed.values()
            ]
            if not site.is_root
            else [program.arguments.index(tensor) for tensor in passed],
            [
                (update, sorted(map(outputs.index, shares)))
                for update, shares in program.losses.items()
                if {*shares} <= {*outputs}
            ],
            kept,
            site.is_root and complete and binding.repeatable and not effects,
        )

    def _mark_given(self, program: Program, known: dict[str, Tensor], passed: dict[Tensor, Any]) -> None:
        drawn, arguments = ([known[ref] for ref in refs] for refs in (self.site.drawn, self.site.arguments))
        fresh = [
            tensor
            for tensor, given in passed.items()
            if id(given) not in self.captured and given.dtype not in OPAQUE
        ]
        program.given = [*passed, *drawn, *arguments]
        program.varying = [
            place for place, tensor in enumerate(program.given) if tensor not in passed or tensor in fresh
        ]
        program.batch = drawn or [*fresh, *arguments] or built_in_data(program, passed)
        for op in (program.makers[tensor] for tensor in drawn if tensor in program.makers):
            op.kept, op.inputs, op.blocks = True, (), ()

    def _describe_training(self, program: Program, reader: GraphReader) -> None:
        if not any(target in program.makers for target in program.targets):
            program.unseen = self.unseen or (
                "it is in a loop or a branch that XLA compiles"
                if program.targets
                else "it takes its gradients without a tape"
            )
        for graph in reader.tensors:  # The lines of its nodes can be had only while the function lives.
            graph.trace_of  # noqa: B018

    def _missing(self, program: Program) -> Iterator[Address]:
        """The losses that the call does not return, and what the step gets from outside, as from Python."""
        losses = [share for shares in program.losses.values() for share in shares]
        needed = program.upstream([*program.targets, *program.gradients] if self.trains else program.sinks)
        foreign = [t for op in program.ops for t in op.outputs if t in needed and _is_foreign(program, t)]
        for tensor in dict.fromkeys([*losses, *foreign]):
            if (
                (op := program.makers.get(tensor))
                and op.node
                and not (self.site.is_root and tensor in program.results)
            ):
                made = op.node.outputs[op.outputs.index(tensor)]
                yield Address(made.graph.path, made.ref, tensor in losses and tensor not in program.scalars)


def _add_hidden_updates(step: TracedStep, watcher: Watcher) -> None:
    """A step may move weights without a gradient, as a teacher's moving average."""
    moved = {op.inputs[0].variable for op in step.program.all_ops() if _is_training_write(op.type)}
    moved -= {None, *(key for update in step.updates for key in update.variables)}
    if hidden := watcher.hidden_among(sorted(filter(None, moved))):
        step.updates.append(Update(hidden, (), None, hidden=True))
        step.binding = replace(step.binding, looked_at=step.binding.looked_at.union(hidden))


def _is_training_write(op: str) -> bool:
    """A plain assignment with no gradient behind it initialises or restores."""
    return is_update(op) and op != "AssignVariableOp"


def _is_foreign(program: Program, tensor: Tensor) -> bool:
    """Whether a tensor comes from outside the step, right beside its tape, where a twin can return it."""
    op = program.makers.get(tensor)
    if op is None or op.node is None or kind_of(op.type) != "foreign" or tensor in program.batch:
        return False
    graph = op.node.graph
    beside_tape = not program.backwards or _trains(graph)
    return beside_tape and not graph.compiled and tf.as_dtype(tensor.dtype) not in OPAQUE


def _is_table(argument: view.Tensor) -> bool:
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


def _writes(graph: Graph, left_out: set[tuple[str, ...]]) -> Iterator[tuple[Node, Key]]:
    for node in () if graph.path in left_out else graph.nodes.values():
        if is_update(node.op) or node.op.startswith("Rng"):
            handles = (tensor.passed for tensor in node.inputs if tensor.dtype == tf.resource)
            yield from ((node, uid(handle)) for handle in handles if variable_dtype(handle))
        for callee in node.callees:
            yield from _writes(callee, left_out)


def _written(graph: Graph, left_out: set[tuple[str, ...]]) -> frozenset[Key]:
    return frozenset(key for _, key in _writes(graph, left_out))


def _trained(graph: Graph) -> set[Key]:
    return {key for node, key in _writes(graph, set()) if _is_training_write(node.op)}


def _iterator_of(root: Graph) -> tuple[int, Any] | None:
    """If the function reads one iterator that it is given, on the host."""
    readers = (
        node for node in within(root.nodes.values(), lambda _: True) if node.op.startswith("IteratorGetNext")
    )
    found = {root.positions.get(node.inputs[0].outermost.ref): node.proto for node in readers}
    return None if len(found) != 1 or None in found else found.popitem()  # type: ignore[return-value]
