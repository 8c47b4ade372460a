"""Notices for prints, checks and update ops that were built and never ran.

A session runs only what its fetches depend on, and says nothing of the rest. If a graph was run, each such op
outside all runs gets a notice. If it was only built or initialised, its runs may be yet to come, so only new
ops that nothing depends on do.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfnb.capture import sources
from tfnb.capture.hooks import Sink
from tfnb.capture.prints.calls import calls_at
from tfnb.capture.private.sessions import Request
from tfnb.capture.sessions.reach import took_effect, trace_of, update_ops, within
from tfnb.ops.printing import is_python_print

MAX_GRAPHS = 32  # Kept alive until the capture ends. A loop may build a graph at every turn.

_WHY = "did not run: a session runs only what its fetches depend on."
_AS_EFFECT = f"{_WHY} Fetch it too, or build what should follow it under tf.control_dependencies."
_AS_VALUE = f"{_WHY} Use the tensor that it returns in place of its input, and fetch what is made from that."
_MESSAGES = {
    "PrintV2": f"This print {_AS_EFFECT}",
    "Print": f"This print {_AS_VALUE}",
    "PrintIdentity": f"This print {_AS_VALUE}",
    "PyFunc": f"This print {_AS_VALUE}",
    "Assert": f"This check {_AS_EFFECT}",
    "CheckNumerics": f"This check {_AS_VALUE}",
}
_UPDATE = (
    f"This update op {_WHY} Build the train op under "
    "tf.control_dependencies(tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS))."
)
_CHECK_CALL = re.compile("assert|check_numerics|verify_tensor", re.IGNORECASE)
_PLUMBING = re.compile(r"AssertGuard(_\d+)?/|(^|/)ReadVariableOp(_\d+)?$")
_SET_UP = re.compile(r"(^|/)(init|init_all_tables|Assign|MakeIterator|restore_all)(_\d+)?$")


@dataclass(slots=True)
class _Use:
    older: int  # How many of its ops the graph had before the capture.
    ran: set[Any] = field(default_factory=set)
    requests: set[Request] = field(default_factory=set)
    in_earnest: bool = False  # Some run did more than initialise.
    opaque: bool = False  # Some run did not tell what it fetched.


class Census:
    """What became of the graphs that a capture has met."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._uses: dict[Any, _Use] = {}  # The latest met comes last.
        self._lock = threading.RLock()

    def meet(self, graph: Any, new: bool = False) -> _Use:
        with self._lock:
            use = self._uses[graph] = self._uses.pop(graph, _Use(0 if new else graph.version))
            if len(self._uses) > MAX_GRAPHS:
                self._settle(next(iter(self._uses)))
            return use

    def ran(self, graph: Any, request: Request | None, ops: set[Any]) -> None:
        use = self.meet(graph)
        if request is None:
            use.opaque = True
        elif request not in use.requests:
            use.requests.add(request)
            use.ran |= ops
            use.in_earnest |= bool(request.fetches) or not all(map(_SET_UP.search, request.targets))

    def close(self) -> None:
        with self._lock:
            for graph in list(self._uses):
                self._settle(graph)

    def _settle(self, graph: Any) -> None:
        use, recorder = self._uses.pop(graph), self._sink.recorder
        if recorder is None or use.opaque or not (use.in_earnest or graph.version > use.older):
            return
        with recorder.guard("looking for ops that never ran"):
            for op, message in _unrun(graph, use):
                recorder.notice("never-ran", message, next(sources.user_lines(trace_of(op)), None))


def _unrun(graph: Any, use: _Use) -> Iterator[tuple[Any, str]]:
    ops = graph.get_operations()
    suspects = set(ops if use.in_earnest else _loose_ends(ops[use.older :])) - use.ran
    unrun = [found for op in ops if op in suspects for _, found in within(graph, op, _MESSAGES.keys())]
    # A function may have been run from another of its call sites.
    elsewhere = {found for op in use.ran if unrun for _, found in within(graph, op, _MESSAGES.keys())}
    yield from ((op, _MESSAGES[op.type]) for op in unrun if op not in elsewhere and _is_users(op))
    for op in update_ops(graph):
        if op in suspects and not took_effect(op, use.ran):
            yield op, _UPDATE


def _loose_ends(ops: list[Any]) -> set[Any]:
    """The ops whose results are used by nothing but the plumbing that TensorFlow puts around them."""
    needed: set[Any] = set()
    for op in reversed(ops):
        if op in needed or not _PLUMBING.search(op.name):
            needed.update(op.control_inputs, (tensor.op for tensor in op.inputs))
    return set(ops) - needed


def _is_users(op: Any) -> bool:
    """Libraries build checks that are not meant to run every time."""
    if op.type == "PyFunc":
        return is_python_print(op.name)
    if op.type not in ("Assert", "CheckNumerics"):
        return True
    line = sources.direct_caller(trace_of(op))
    calls = calls_at(line)
    return line is not None and (not calls or any(_CHECK_CALL.search(call.name) for call in calls))


def default_graph() -> Any:
    """The graph that ops go to now, if it is one for a session."""
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    return None if graph is None or graph.building_function else graph
