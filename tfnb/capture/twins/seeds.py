"""Keeps seeded random ops in their sequence, as far as that can be done.

Such an op keeps its position inside the kernels of one function, where it can be neither read nor set. So
whichever of a function and its twin draws first after `tf.random.set_seed` has to go on drawing. If that is
the twin, it stays in use after the capture, its taps idle, until the next `set_seed`. If it is the original,
the twin starts the sequence again, and the user is told.
"""

from __future__ import annotations

from tfnb.capture.private import functions, graphs
from tfnb.capture.twins.registry import Function

RESTARTED = (
    "This function has seeded random ops, such as tf.random.uniform after set_seed. Under tfnb they keep a "
    "sequence of their own, so numbers drawn without it can come up again. Call tf.random.set_seed inside "
    "the capture, or use tf.random.Generator."
)


class Seeds:
    """Knows which functions cannot have drawn any number out of a capture's sight."""

    def __init__(self) -> None:
        self._older = graphs.function_names()
        self._seeding = functions.seeding()

    def continues(self, function: Function, name: bytes) -> bool:
        """Note that `name` is about to run for `function`, and tell whether that continues its sequence."""
        seeding = functions.seeding()
        if function.drawn is None or function.drawn[1] is not seeding:
            unseen = seeding is self._seeding and function.name.decode() in self._older
            function.drawn = (function.name if unseen else name, seeding)
        return function.drawn[0] == name


def heir(function: Function) -> bytes:
    """The name to run outside any capture."""
    if function.drawn is not None and function.drawn[1] is functions.seeding():
        return function.drawn[0]
    return function.name
