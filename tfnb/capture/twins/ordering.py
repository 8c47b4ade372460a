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
    gate.always_run()
