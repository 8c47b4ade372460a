"""Taps the checks of functions and datasets, so that only one that fails calls into Python.

A tap is a `PyFunc` on the failing branch of an `If`. Most asserts already stand on the failing branch of one,
called `AssertGuard`, and there the tap adds nothing to a check that passes. The tap records the failure and
answers whether to go on. The check itself stays in place and takes that answer as its condition, so what it
raises is TensorFlow's own error, and one twin serves with `keep_going`, without, and after the capture.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.capture import sources
from tfnb.capture.checks import branches, untapped, wording
from tfnb.capture.checks.walk import Check, Explainer, read_assert, read_numerics
from tfnb.capture.hooks import Sink
from tfnb.capture.private.checks import executing_frames
from tfnb.capture.private.stacks import Position, node_trace
from tfnb.capture.twins.edit import Edit
from tfnb.capture.twins.graph import Node, Value
from tfnb.record.recorder import Recorder
from tfnb.record.source import Source


class _Tap:
    """Called with a check's operands when it may have failed. Answers whether the check is to pass."""

    def __init__(self, sink: Sink, node: Node, explainer: Explainer) -> None:
        self._sink, self._explainer, self._op = sink, explainer, node.name
        self._formerly_xla, self._certain = node.body.formerly_xla, node.op == "Assert"

    def __call__(self, *tensors: Any) -> np.bool_:
        recorder = self._sink.recorder
        passes = self._formerly_xla or (recorder is not None and recorder.options.keep_going)
        if recorder is not None:
            with recorder.guard("explaining a failed check", self._explainer.site.source):
                self._report(recorder, [wording.as_array(tensor) for tensor in tensors], raised=not passes)
        return np.bool_(passes)

    def _report(self, recorder: Recorder, arrays: list[Any], raised: bool) -> None:
        explainer = self._explainer
        if (found := explainer.broken(arrays)) is None and not self._certain:
            return
        explainer.report(recorder, found or explainer.untrue(arrays), arrays, _running_lines(), raised)
        if raised:
            untapped.note_explained(recorder, self._op)


def _tap_check(node: Node) -> None:
    check, workshop = _read(node), node.body.workshop
    token = workshop.token(_Tap(workshop.sink, node, check.explainer))
    if node.op == "Assert":
        guard = _guard_of(node)
        operands = check.tensors if guard is None else branches.carry_into(node.body, guard, check.tensors)
        node.proto.input[0] = branches.ask_unless(node, node.inputs[0], token, operands).ref
    else:
        _tap_numerics(node, token, check.tensors)


def _tap_numerics(node: Node, token: str, operands: Sequence[Value]) -> None:
    """The op is given nothing to look at unless it is to fail, and its readers get its input instead."""
    checked, has_readers = node.inputs[0], not _is_instrumentation(node)
    suspect = branches.ask_unless(node, _surely_finite(node, checked), token, operands, otherwise=checked)
    node.proto.input[0] = suspect.ref
    if has_readers:
        passed = node.add("Identity", [checked], T=checked.dtype)
        node.body.redirect(node.output(), passed.output())
        passed.wait_for(node)


def _surely_finite(node: Node, tensor: Value) -> Value:
    """A finite sum proves every element finite, and takes less time than `CheckNumerics` does."""
    dtype = tensor.dtype
    whole, axis = (node.add("Const", value=np.array([i], np.int32), dtype=tf.int32).output() for i in (-1, 0))
    flat = node.add("Reshape", [tensor, whole], T=dtype, Tshape=tf.int32).output()
    if dtype == tf.float16:  # Its sums overflow too easily.
        return node.add("All", [node.add("IsFinite", [flat], T=dtype).output(), axis], Tidx=tf.int32).output()
    return node.add(
        "IsFinite", [node.add("Sum", [flat, axis], T=dtype, Tidx=tf.int32).output()], T=dtype
    ).output()


def _notice_dropped(node: Node) -> None:
    if (site := _read(node).explainer.site).own:
        node.notice(
            "xla-checks-dropped",
            f"XLA drops {site.check} from the function that it compiles, so bad values pass unseen. "
            "Use --no-xla to run the function uncompiled and have its checks reported.",
        )


def _read(node: Node) -> Check[Value]:
    """The check, in tensors of the body that holds the op or, if it has one, its guard."""
    anchor = _guard_of(node) or node
    trace, nth = _written_at(anchor), 0 if _is_instrumentation(node) else _rank_on_its_line(anchor)
    if node.op != "Assert":
        return read_numerics(
            node.name, node.inputs[0], node.attr("message").decode(errors="replace"), trace, nth
        )
    condition, *data = [(value.outer or value) if anchor is not node else value for value in node.inputs]
    return read_assert(anchor.name, condition, data, trace, nth)


def _is_instrumentation(node: Node) -> bool:
    """Whether `enable_check_numerics` made it. There are thousands of those, and nothing reads them."""
    producer = node.inputs[0].producer
    return producer is not None and producer.op == "DebugNumericSummaryV2"


def _guard_of(node: Node) -> Node | None:
    caller = node.body.caller
    guarded = caller is not None and caller.op == "If" and "AssertGuard" in caller.name.rpartition("/")[2]
    return caller if guarded and node.op == "Assert" else None


def _written_at(node: Node) -> list[Position]:
    """The stack of `node` within the outermost function.

    A node's trace goes on to the line that first called its function and so had it traced. That may well be
    another call than the one that fails, so each function's part of the stack is taken from its own node.
    """
    body, trace = node.body, node.trace
    results = [ref.partition(":")[0] for ref in islice(body.proto.ret.values(), 1)]
    ends = results + [argument.name for argument in body.proto.signature.input_arg[:1]]
    outside = [found for name in ends if body.debug_info and (found := node_trace(body.debug_info, name))]
    pairs = zip(reversed(trace), reversed(min(outside, key=len, default=[])), strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    inside = trace[: len(trace) - shared] or trace[:1]
    return inside if body.caller is None else inside + _written_at(body.caller)


def _rank_on_its_line(node: Node) -> int:
    """How many checks of the same kind were made by the same statement before this one."""
    kind = wording.scope_kind(node.name)
    alike = (other for other in node.body.nodes.values() if wording.scope_kind(other.name) == kind)
    return [other for other in alike if other.trace == node.trace].index(node)


def _running_lines() -> list[Source]:
    """The user's lines that have set this graph running, unless several threads could have."""
    stacks = [list(sources.user_lines(sources.live_trace(frame))) for frame in executing_frames()]
    stacks = list(filter(None, stacks))
    return stacks[0] if len(stacks) == 1 else []


EDIT = Edit(
    {"Assert", "CheckNumerics", "CheckNumericsV2"},
    _tap_check,
    inspect_compiled=_notice_dropped,
    minor=lambda node: not _read(node).explainer.site.own,
)
