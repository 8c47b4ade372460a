"""How a route plugs its changes into twins."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

from tfnb.capture.twins.graph import Body, Node


@dataclass(frozen=True, slots=True, eq=False)
class Edit:
    """What to do at each node whose op is one of `ops`.

    A function gets a twin only if an edit changes it, so `apply` should leave alone what it has no use for.
    Twins are kept from one capture to the next: an edit speaks through `Node.notice` and through its taps,
    and holds on to no recorder.
    """

    ops: Set[str]
    apply: Callable[[Node], None]
    # Whether a node is a reason to run uncompiled the XLA function that holds it.
    leaves_xla: Callable[[Node], bool] | None = None
    # Called instead of `apply` in code that stays compiled, and at every node there if the edit has `wants`.
    # It may give notices, and must change nothing.
    inspect_compiled: Callable[[Node], None] | None = None
    # Whether a node's tap is worth less than a random sequence kept whole, or a copy of a large dataset.
    minor: Callable[[Node], bool] | None = None
    # For an edit that looks for something other than an op: whether a `FunctionDef` holds it, and what to do
    # to each body that does or that calls one that does, unless it stays compiled.
    wants: Callable[[Any], bool] | None = None
    apply_body: Callable[[Body], None] | None = None
