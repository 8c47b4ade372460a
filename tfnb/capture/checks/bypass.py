"""Cuts checks out of one run of a session, for `keep_going`, without touching its graph.

A session runs only what its fetches need, and a tensor that is fed or connected needs nothing behind it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfnb.capture.checks.session_graph import NUMERICS, SessionCheck, is_check, is_old_guard
from tfnb.capture.private.session_checks import Step


@dataclass
class Bypass:
    """`checks` are those cut out. One in a loop or a branch stays, as does one that other ops are tied to."""

    checks: list[SessionCheck] = field(default_factory=list)
    _true: list[str] = field(default_factory=list)
    _connections: dict[str, str] = field(default_factory=dict)
    _targets: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, checks: Sequence[SessionCheck], step: Step) -> Bypass:
        bypass, graph = cls(), step.session.graph
        targets = [op for name in step.targets for op in _ungrouped(graph.get_operation_by_name(name))]
        waiting: dict[Any, list[Any]] = {}
        for op in graph.get_operations():
            for earlier in op.control_inputs:
                waiting.setdefault(earlier, []).append(op)
        for check in checks:
            if check.fetchable and bypass._cut(check, step, waiting.get(check.op, [])):
                bypass.checks.append(check)
        cut = [check.op for check in bypass.checks if check.op.type in NUMERICS]
        bypass._targets = [op.name for op in targets if op not in cut] if cut else list(step.targets)
        return bypass

    def applied(self, step: Step, fetches: Sequence[str]) -> Step:
        """`step` without the checks, giving `fetches`. None of those may be fed."""
        return replace(
            step,
            fetches=fetches,
            targets=self._targets,
            feeds={**step.feeds, **dict.fromkeys(self._true, np.asarray(True))},
            connections=self._connections,
        )

    def origin(self, tensor: str) -> str:
        """The tensor whose value `tensor` takes."""
        return self._connections.get(tensor, tensor)

    def hides(self, tensor: str) -> bool:
        return tensor in self._true

    def _cut(self, check: SessionCheck, step: Step, waiting: list[Any]) -> bool:
        op = check.op
        if op.type in NUMERICS:
            # `assert_all_finite` gives an `Identity` that waits for the op. Groups are taken apart instead.
            if any(other.type not in ("Identity", "NoOp", *NUMERICS) for other in waiting):
                return False
            for passing in (op, *(other for other in waiting if other.type == "Identity")):
                self._connections[passing.outputs[0].name] = self.origin(passing.inputs[0].name)
        elif is_old_guard(op) or _only_decides(check, step):
            self._true.append(op.inputs[0].name)
        else:
            return False
        return True


def _only_decides(check: SessionCheck, step: Step) -> bool:
    """Whether the condition of a check has no other use, and can be worked out without it."""
    condition = check.op.inputs[0]
    known = check.decidable or condition.name in step.feeds or condition.op.type == "Const"
    return known and condition.name not in step.fetches and all(is_check(op) for op in condition.consumers())


def _ungrouped(op: Any) -> Iterator[Any]:
    if op.type == "NoOp" and op.control_inputs:
        yield from (member for earlier in op.control_inputs for member in _ungrouped(earlier))
    else:
        yield op
