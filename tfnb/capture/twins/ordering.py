"""A tap that runs at a fixed point among a function's updates, so that its callback can read variables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfnb.capture.twins.graph import Node, Value
from tfnb.capture.twins.taps import Callback


def tap_after(node: Node, callback: Callback, values: Sequence[Value], updates: Iterable[Node]) -> None:
    """Tap `values` after those of `updates` that were traced up to `node`, and before the others.

    None of `values` may have been traced after `node`. The tap runs even if `node` is pruned.
    """
    body = node.body
    places = {name: place for place, name in enumerate(body.nodes)}
    gate = node.add("NoOp")
    tap = gate.tap(callback, values)
    for update in updates:
        if places[update.name] <= places[node.name]:
            tap.wait_for(update)
        else:
            update.wait_for(gate)
    must_run(gate)


def must_run(node: Node) -> None:
    """Keep a node from being pruned, along with every call that leads to it."""
    current: Node | None = node
    while current is not None:
        function = current.body.proto
        if current.name not in function.control_ret.values():
            result = f"tfnb_effect_{len(function.control_ret)}"
            function.control_ret[result] = current.name
            function.signature.control_output.append(result)
        function.signature.is_stateful = current.body.changed = True
        current.proto.op = _STATEFUL.get(current.op, current.op)
        current = current.body.caller


_STATEFUL = {
    "PartitionedCall": "StatefulPartitionedCall",
    "StatelessIf": "If",
    "StatelessCase": "Case",
    "StatelessWhile": "While",
}
