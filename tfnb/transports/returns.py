"""The transport for the end of a function that Python calls: tensors come back as further results.

That saves a step a callback on another thread and a guard its `If`. It is for tensors that are at hand anyway
when the function ends, as XLA's outputs are: any other would be kept alive, and an update would copy it.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds enums, at 2% of a small step.
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tfnb.graph.rewriter import add_result
from tfnb.graph.twins import Twin
from tfnb.graph.view import Graph, Node, Tensor
from tfnb.transports.callback import Delivery


class Returns:
    """Takes tensors of the shell around one compiled function."""

    def __init__(self) -> None:
        self._orders: list[tuple[Delivery, list[Tensor], list[Tensor]]] = []

    def hand_over(self, function: Delivery, tensors: list[Tensor], gates: Sequence[Tensor] = ()) -> None:
        """Have `function` called after the twin with eager tensors, unless all `gates`, if any, are 0."""
        self._orders.append((function, tensors, list(gates)))

    def settle(self, twin: Twin, call: Node) -> Graph:
        """The function to call, with its further results: what `call` runs, if the shell has no work left.

        In a shell a step goes to another thread and back.
        """
        shell, wanted = (
            call.graph,
            {one: None for _, tensors, gates in self._orders for one in tensors + gates},
        )
        idle = len(shell.function.control_ret) == 1 and not call.proto.device
        twin.bare = idle and bool(wanted) and all(tensor.producer in (call, None) for tensor in wanted)
        own, given = len(shell.results), shell.arguments
        made = call.outputs if twin.bare else [*shell.results, *(one for one in wanted if one.producer)]
        for tensor in () if twin.bare else made[own:]:
            add_result(tensor)
        twin.further_results, places = len(made) - own, {one: at for at, one in enumerate(made + given)}
        for function, tensors, gates in self._orders:
            twin.takers.append(
                partial(_take, function, *([places[t] for t in ts] for ts in (tensors, gates)))
            )
        return call.callees[0] if twin.bare else shell


def _take(function: Delivery, places: list[int], gates: list[int], tensors: Sequence[Any]) -> None:
    if not gates or any(tensors[gate] for gate in gates):
        function([tensors[place] for place in places])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off an interrupt. Python would raise it just as the twin returns, and its step would be lost."""
    handler, caught = signal.getsignal(signal.SIGINT), list[Any]()
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda _, frame: caught.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(signal.SIGINT, caught[0])
