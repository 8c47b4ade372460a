"""What to watch in one kind of run, and how to turn its dumps back into prints, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfnb.capture.private.sessions import Request
from tfnb.capture.sessions.dumps import Dump, optimised_nodes
from tfnb.capture.sessions.probes import KINDS, Probe, Prober
from tfnb.capture.sessions.reach import ops_run_by, within
from tfnb.record.notice import Notice

_REMOTE = Notice("text-only", "This session runs on a server, so its prints stay in that server's output.")


@dataclass(slots=True)
class _Firing:
    time: int
    dumps: Mapping[str, Dump]


@dataclass(frozen=True, slots=True)
class Plan:
    """Probes come after those that they wait for, which `waits` lists."""

    ops: set[Any] = field(default_factory=set)
    waits: dict[Probe, list[Probe]] = field(default_factory=dict)
    notices: Sequence[Notice] = ()

    @classmethod
    def of(cls, session: Any, request: Request) -> Plan:
        graph = session.graph
        ops = ops_run_by(graph, request)
        places = {op: place for place, op in enumerate(graph.get_operations())}
        found = [item for op in sorted(ops, key=places.__getitem__) for item in within(graph, op, KINDS)]
        if not found or session.sess_str:
            return cls(ops, notices=[_REMOTE] if found else [])
        try:
            nodes = optimised_nodes(session, request)
        except tf.errors.OpError:  # The run itself is about to say why.
            return cls(ops)
        prober = Prober(session, nodes)
        probes = [(node, prober.probe(op, node)) for op, node in _paired(list(dict.fromkeys(found)), nodes)]
        return cls(ops, _waits([(node, probe) for node, probe in probes if probe], nodes), prober.notices)

    @property
    def tensors(self) -> list[str]:
        return sorted({name for probe in self.waits for name in probe.operands if isinstance(name, str)})

    @property
    def descriptors(self) -> set[int]:
        return {probe.descriptor for probe in self.waits if probe.descriptor}

    def replay(self, dumps: Sequence[Dump]) -> Iterator[tuple[Probe, list[Any]]]:
        """Each execution of each probe, with the values of its operands."""
        by_tensor = defaultdict(list)
        for dump in dumps:
            by_tensor[dump.tensor].append(dump)
        firings: dict[Probe, list[_Firing]] = {}
        for probe, earlier in self.waits.items():
            firings[probe] = list(_firings(probe, by_tensor))
            for other in earlier:
                _delay(firings[probe], firings[other])
        timed = [(firing, probe) for probe, own in firings.items() for firing in own]
        for firing, probe in sorted(timed, key=lambda pair: pair[0].time):
            yield probe, [firing.dumps[x].load() if isinstance(x, str) else x for x in probe.operands]


def _paired(found: list[tuple[str, Any]], nodes: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Each of the user's ops with each node that it became, or with None."""
    became = defaultdict(list)
    outermost = {op.name: op for function, op in found if not function}
    for node in nodes.values():
        if node.op not in KINDS:
            continue
        # An inlined node keeps its name behind that of the call, and most know their function.
        functions = node.experimental_debug_info.original_func_names
        inlined = [
            (function in functions, len(op.name), place)
            for place, (function, op) in enumerate(found)
            if function and node.name.endswith(f"/{op.name}")
        ]
        if node.name in outermost or inlined:
            became[outermost.get(node.name) or found[max(inlined)[2]][1]].append(node)
    for _, op in found:
        yield from ((op, node) for node in became.get(op) or [None])


def _waits(probes: list[tuple[Any, Probe]], nodes: Mapping[str, Any]) -> dict[Probe, list[Probe]]:
    by_name = {node.name: probe for node, probe in probes if node is not None}
    waits = {}
    for node, probe in probes:
        reached: set[str] = set()
        stack = [] if node is None else [node]
        while stack:
            for name in {ref.lstrip("^").partition(":")[0] for ref in stack.pop().input} - reached:
                reached.add(name)
                stack += [nodes[name]] if "NextIteration" not in nodes[name].op else []
        waits[probe] = [other for name, other in by_name.items() if name in reached]
    return dict(sorted(waits.items(), key=lambda item: len(item[1])))


def _firings(probe: Probe, by_tensor: Mapping[str, list[Dump]]) -> Iterator[_Firing]:
    """An op executes each time that all of its inputs have arrived anew."""
    names = {name for name in probe.operands if isinstance(name, str)}
    if not names:
        yield _Firing(0, {})
    arrived: dict[str, Dump] = {}
    for dump in sorted((dump for name in names for dump in by_tensor[name]), key=lambda dump: dump.time):
        arrived[dump.tensor] = dump
        if len(arrived) == len(names):
            yield _Firing(dump.time, arrived)
            arrived = {}


def _delay(firings: list[_Firing], earlier: list[_Firing]) -> None:
    """An op's inputs may be ready before a print that it waits for, in each turn of a loop or after it."""
    if len(firings) == len(earlier) or len(firings) == 1:
        for firing, other in zip(reversed(firings), reversed(earlier), strict=False):
            firing.time = max(firing.time, other.time)
