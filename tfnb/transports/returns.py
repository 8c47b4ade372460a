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
    """Collects what is wanted of the tensors in the shell around one compiled function."""

    def __init__(self) -> None:
        self._deliveries: list[tuple[Delivery, list[Tensor], list[Tensor]]] = []

    def hand_over(self, function: Delivery, tensors: list[Tensor], gates: Sequence[Tensor] = ()) -> None:
        """Have `function` called after the twin, with eager tensors, unless it has `gates` and all are 0."""
        self._deliveries.append((function, tensors, list(gates)))

    def settle(self, twin: Twin, call: Node) -> Graph:
        """Give the twin its takers. Returns the function to call, whose results now have all that they need.

        A shell sends each step to another thread and back, so one that has no work of its own is left out.
        """
        shell, own = call.graph, len(call.graph.results)
        wanted = dict.fromkeys(one for _, tensors, gates in self._deliveries for one in tensors + gates)
        made = [tensor for tensor in wanted if tensor.producer]
        only_calls = [*shell.function.control_ret.values()] == [call.name] and not call.proto.device
        twin.bare = only_calls and {tensor.producer for tensor in made} == {call}
        if twin.bare:
            called, results = call.callees[0], call.outputs
        else:
            called, results = shell, shell.results + made
            for tensor in made:
                add_result(tensor)
        twin.further_results = len(results) - own
        place = {tensor: at for at, tensor in enumerate(results + shell.arguments)}
        for function, tensors, gates in self._deliveries:
            places = [place[one] for one in tensors], [place[one] for one in gates]
            twin.takers.append(partial(_take, function, *places))
        return called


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
