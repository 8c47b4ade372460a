"""The transport for the end of a function that Python calls: tensors come back as further results.

That saves a step a callback on another thread and a guard its `If`. It is for tensors that are at hand anyway
when the function ends, as XLA's outputs are: any other would be kept alive, and an update would copy it.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds enums, at 2% of a small step.
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tfnb._tf.steps import view_of
from tfnb.graph.rewriter import add_result
from tfnb.graph.twins import Twin
from tfnb.graph.view import Tensor
from tfnb.transports.callback import Delivery


class Returns:
    """Adds results to the outermost graph of one twin."""

    def __init__(self, twin: Twin) -> None:
        self._twin = twin
        self._places: dict[Tensor, int] = {}

    def hand_over(self, function: Delivery, tensors: list[Tensor]) -> None:
        """Have `function` called after the twin, with `tensors` as eager tensors on their own devices."""
        places = list(map(self._place, tensors))
        self._twin.takers.append(lambda results: function([results[place] for place in places]))

    def call(self, function: Delivery, tensors: list[Tensor], unless: Tensor | None) -> None:
        """Have `function` called after the twin, with the values of `tensors`."""
        places, gate = list(map(self._place, tensors)), None if unless is None else self._place(unless)

        def take(results: Sequence[Any]) -> None:
            if gate is None or not results[gate]:
                function([view_of(results[place]) for place in places])

        self._twin.takers.append(take)

    def _place(self, tensor: Tensor) -> int:
        if tensor not in self._places:
            self._places[tensor] = len(tensor.graph.function.ret)
            self._twin.further_results += 1
            add_result(tensor)
        return self._places[tensor]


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
