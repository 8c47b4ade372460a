"""The transport for a session's checks wherever it can serve, since it costs a run that passes nothing.

Operands that nothing could have changed are fetched again after a failure. To keep going, a check is cut out
of the run and its operands are fetched with it: a session runs only what its fetches need, and a tensor that
is fed or connected needs nothing behind it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfnb._tf.eager import as_array
from tfnb._tf.sessions import Request
from tfnb.graph.standins import SessionGraph
from tfnb.graph.view import Node, Tensor
from tfnb.probes.probe import Probe, Values
from tfnb.transports.tap import Tap

_READS = (
    "VarHandleOp",
    "VariableV2",
    "ReadVariableOp",
    "ResourceGather",
    "ResourceGatherNd",
    "VariableShape",
)
_NUMERICS = ("CheckNumerics", "CheckNumericsV2")


@dataclass(frozen=True, slots=True)
class Fetch:
    """A tap, and the names of its tensors."""

    tap: Tap
    tensors: Sequence[str]
    bit: int = 0  # Stands for this check in `behind`,
    behind: int = 0  # which is this one and those that it waits for.

    def values(self, known: Mapping[str, Any]) -> Values:
        return [as_array(known[name]) for name in self.tensors]


def place_of(check: Probe) -> Node:
    """The node that stands for a check in the graph around it."""
    return check.node.guard or check.node


def can_fetch(graph: SessionGraph, probe: Probe) -> bool:
    nodes = (tensor.producer for tensor in probe.tensors)
    return place_of(probe).graph is graph and not any(graph.is_in_branch(node) for node in nodes if node)


class History:
    """What lies behind each node of a run. They come in the order they were made, so parents come first."""

    def __init__(self, nodes: Sequence[Node], checks: Sequence[Node]) -> None:
        self._unrepeatable: set[Node] = set()
        self._from_variables: set[Node] = set()
        self.bits = {check: 1 << position for position, check in enumerate(checks)}
        self._before_all_writes = -1  # The checks that every op which may write a variable waits for.
        self.behind = checks_behind = dict[Node, int]()
        for node in nodes:
            parents, signature, checks_behind[node] = node.parents, node.signature, self.bits.get(node, 0)
            for parent in parents:
                checks_behind[node] |= checks_behind.get(parent, 0)
            acts = any(argument.is_ref for argument in signature.input_arg) and node.op != "Identity"
            acts = (acts or (signature.is_stateful and node.op not in _READS)) and node not in self.bits
            if acts or node.op == "Exit" or not self._unrepeatable.isdisjoint(parents):
                self._unrepeatable.add(node)
            if node.op in _READS or not self._from_variables.isdisjoint(parents):
                self._from_variables.add(node)
                self._before_all_writes &= checks_behind[node] if acts else -1

    def repeats(self, tensors: Sequence[Tensor], check: Node | None = None) -> bool:
        """Whether fetching `tensors` after `check` has failed gives the same values and changes nothing."""
        nodes = [tensor.producer for tensor in tensors]
        unwritten = check is not None and self._before_all_writes & self.bits[check]
        return bool(unwritten or self._from_variables.isdisjoint(nodes)) and self._unrepeatable.isdisjoint(
            nodes
        )


class Bypass:
    """A run without the checks that can be cut out: not one in a loop, nor one that other ops are tied to."""

    def __init__(self, graph: SessionGraph, request: Request, checks: Sequence[Probe]) -> None:
        self.true: list[str] = []  # Conditions to feed.
        self._connections: dict[str, str] = dict(request.connections)
        self._waiting: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes.values():
            for earlier in node.controls:
                self._waiting[earlier].append(node)
        self.cut = [check for check in checks if can_fetch(graph, check) and self._cut(check, request)]
        gone = [check.node for check in self.cut if check.node.op in _NUMERICS]
        members = (node for name in request.targets for node in _ungrouped(graph.nodes[name]))
        targets = tuple(node.name for node in members if node not in gone) if gone else request.targets
        wanted = [*request.fetches, *(tensor.ref for check in self.cut for tensor in check.tensors)]
        self.origins = {name: self._connections.get(name, name) for name in wanted}  # Whose value each takes.
        fetches = dict.fromkeys(origin for origin in self.origins.values() if origin not in request.feeds)
        feeds = dict.fromkeys([*request.feeds, *self.true])
        self.request = Request(tuple(feeds), tuple(fetches), targets, tuple(self._connections.items()))

    def _cut(self, check: Probe, request: Request) -> bool:
        node = place_of(check)
        if node.op in _NUMERICS:
            # `assert_all_finite` gives an `Identity` that waits for the op. Groups are taken apart instead.
            if any(other.op not in ("Identity", "NoOp", *_NUMERICS) for other in self._waiting[node]):
                return False
            for passing in (node, *(other for other in self._waiting[node] if other.op == "Identity")):
                source = passing.inputs[0].ref
                self._connections[passing.outputs[0].ref] = self._connections.get(source, source)
            return True
        condition = node.inputs[0]
        alone = all(
            other.op == "Assert" or "AssertGuard" in other.name for other in node.graph.readers[condition]
        )
        if (
            not alone
            or condition.ref in request.fetches
            or (condition in check.tensors and condition.producer)
        ):
            return False
        self.true.append(condition.ref)
        return True


def _ungrouped(node: Node) -> Iterator[Node]:
    if node.op == "NoOp" and node.controls:
        yield from (member for earlier in node.controls for member in _ungrouped(earlier))
    else:
        yield node
