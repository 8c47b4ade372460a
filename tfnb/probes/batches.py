"""The probes for what goes into a step and what comes of it: a validation batch, and a batch's loss."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

from tfnb.graph.library import Library
from tfnb.graph.passes import Pass
from tfnb.graph.reductions import mean
from tfnb.graph.rewriter import add, always_run
from tfnb.graph.view import OPAQUE, Graph
from tfnb.probes.probe import Firing, Probe, Values
from tfnb.record.source import Source

Loss = tuple[Set[int], Source | None, float]  # The variables that it trains, where, and its value.

_NEXT = ("IteratorGetNext", "OptionalGetValue", "MultiDeviceIteratorGetNextFromShard")


class Losses:
    """The finder of what the tapes of a function differentiate. The replicas' shares are added up."""

    def __init__(self, library: Library, function: str) -> None:
        self.listener: Callable[[Sequence[Loss]], None] | None = None
        self._functions = {name for name in library.functions_from(function) if _passes(library, name)}

    def __bool__(self) -> bool:
        return bool(self._functions)

    def looks_at(self, function: Any) -> bool:
        return function.signature.name in self._functions

    def probes(self, graph: Graph) -> Iterator[Probe]:
        noted = ((taken, graph.traced(taken.loss)) for taken in _passes(graph.library, graph.name))
        if not (found := [(taken, mean(loss)) for taken, loss in noted if loss and loss.graph is graph]):
            return
        passes = [(frozenset(taken.variables), taken.source, taken.first_replica) for taken, _ in found]

        def report(firing: Firing) -> None:
            losses: dict[frozenset[int], Loss] = {}
            for (keys, source, first), value in zip(passes, firing.values, strict=True):
                if keys not in losses or not first:
                    losses[keys] = keys, source, float(value) + (losses[keys][2] if keys in losses else 0)
            if self.listener is not None:
                self.listener(list(losses.values()))

        always_run(last := add(graph, "IdentityN", [loss for _, loss in found]))
        yield Probe(last, last.outputs, report, fixed={*last.outputs}, lazy=True, patient=True)


class Batches:
    """The finder of what a function takes from its iterator."""

    def __init__(self) -> None:
        self.listener: Callable[[Values], None] | None = None

    def looks_at(self, function: Any) -> bool:
        return any(node.op in _NEXT for node in function.node_def)

    def probes(self, graph: Graph) -> Iterator[Probe]:
        def report(firing: Firing) -> None:
            if self.listener is not None:
                self.listener(firing.values)

        if not graph.compiled and (node := next((n for n in graph.nodes.values() if n.op in _NEXT), None)):
            yield Probe(node, [output for output in node.outputs if output.dtype not in OPAQUE], report)


def _passes(library: Library, function: str) -> list[Pass]:
    return [taken for taken in library.notes.on(function, Pass) if taken.variables and taken.loss is not None]
