"""For each kind of op that a session prints or summarises with: what to watch, and what to make of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture import sources
from tfnb.capture.prints.calls import Call, calls_at
from tfnb.capture.prints.identity import identity_name, record_identity
from tfnb.capture.prints.legacy import LegacyPrint
from tfnb.capture.prints.symbolic import trace_time_advice
from tfnb.capture.prints.template import Layout
from tfnb.capture.prints.values import OPAQUE
from tfnb.capture.private.sessions import is_in_branch, is_stateful
from tfnb.capture.sessions.dumps import data_inputs
from tfnb.capture.sessions.reach import ancestors, trace_of
from tfnb.capture.sessions.streams import Streams
from tfnb.ops.printing import Printed
from tfnb.record.leaf import Leaf
from tfnb.record.notice import Notice
from tfnb.record.recorder import Recorder
from tfnb.record.series import Kind
from tfnb.record.source import Source

Array = NDArray[Any]
Operand = str | Array | None  # A tensor to watch, a constant, or nothing that can be had.
Report = Callable[[Recorder, Streams, Sequence[Any]], None]

_SUMMARIES: dict[str, Kind] = {
    "ScalarSummary": "scalar",
    "HistogramSummary": "histogram",
    "ImageSummary": "image",
}
_NEW_SUMMARY = (
    "In a session this summary goes only to its writer. Use tf.compat.v1.summary there, which tfnb records, "
    "or read the writer's folder with tfnb.load."
)
_DESCRIPTORS = {"stdout": 1, "stderr": 2}
KINDS = frozenset({"PrintV2", "Print", "PrintIdentity", "WriteSummary", *_SUMMARIES})


@dataclass(frozen=True, slots=True, eq=False)
class Probe:
    """One op of a run. Each time that it has executed, `report` is given the values of `operands`."""

    operands: Sequence[Operand]
    report: Report
    descriptor: int | None = None  # Where the op writes its text.


class Prober:
    """Makes the probes of one run, whose optimised graph is `nodes`."""

    def __init__(self, session: Any, nodes: Mapping[str, Any]) -> None:
        self._session = session
        self._nodes = nodes
        self.notices: list[Notice] = []

    def probe(self, op: Any, node: Any) -> Probe | None:
        """For the user's `op`. It became `node`, or None if it was folded away or not inlined."""
        if op.type in _SUMMARIES:
            return self._summary(op, node)
        if op.type == "WriteSummary":
            self.notices.append(Notice("text-only", _NEW_SUMMARY, _source(op)))
            return None
        if node is None:
            self._text_only(
                op, "A session runs this print inside a dataset or a function that it does not inline"
            )
            return None
        return {"PrintV2": self._print, "Print": self._legacy, "PrintIdentity": self._identity}[op.type](
            op, node
        )

    def _print(self, op: Any, node: Any) -> Probe:
        text, maker, source = data_inputs(node)[0], op.inputs[0].op, _source(op)
        operands: list[Operand] = [text]
        pieces = ["", ""]
        if maker.type == "StringFormat":
            template = maker.get_attr("template").split(maker.get_attr("placeholder"))
            pieces = [piece.decode(errors="replace") for piece in template]
            operands = self._operands(maker, self._formatter(text))
        elif maker.type == "ReduceJoin":
            operands = [None]
        if any(operand is None for operand in operands):
            self._text_only(
                op, "Some of this print's values are ragged, opaque, or folded away by the session"
            )
        self._check_fixed_text(op, "".join(pieces))
        layout = Layout.read(pieces, _calls(op))
        descriptor, end = (
            _DESCRIPTORS.get(op.get_attr("output_stream").decode(errors="replace")),
            op.get_attr("end"),
        )

        def report(recorder: Recorder, streams: Streams, values: Sequence[Any]) -> None:
            line = values[-1].item() + end
            streams.claim(line, descriptor)
            recorder.print(line.decode(errors="replace"), layout.leaves(values[:-1]), source)

        return Probe([*operands, text], report, descriptor)

    def _legacy(self, op: Any, node: Any) -> Probe | None:
        operands, source = self._operands(op, node), _source(op)
        if any(operand is None for operand in operands[1:]):
            self._text_only(op, "This Print has a resource or variant among its data")
            return None
        message = op.get_attr("message").decode(errors="replace")
        self._check_fixed_text(op, message)
        legacy = LegacyPrint(message, op.get_attr("first_n"), op.get_attr("summarize"), _calls(op))
        data, in_branch = operands[1:], is_in_branch(op, self._session.graph)
        # What it passes on may be large, and is watched only where the data cannot show that it ran.
        watched = [*data, operands[0]] if in_branch or not data else data

        def report(recorder: Recorder, streams: Streams, values: Sequence[Any]) -> None:
            values = values[: len(data)]
            text = legacy.text(values)
            # Only the op knows how much of `first_n` is left, and a loop's constants arrive once too often.
            if streams.claim(text.encode(), 2) or (legacy.first_n < 0 and not in_branch):
                recorder.print(text, legacy.leaves(values), source)

        return Probe(watched, report, 2)

    def _identity(self, op: Any, node: Any) -> Probe:
        msg, filename = (
            op.get_attr("msg").decode(errors="surrogateescape"),
            os.fsdecode(op.get_attr("filename")),
        )
        self._check_fixed_text(op, msg)
        name, hashed, source = identity_name(msg, _calls(op)), op.get_attr("hash"), _source(op)
        surely_printed = not is_in_branch(op, self._session.graph)

        def report(recorder: Recorder, streams: Streams, values: Sequence[Any]) -> None:
            printed = Printed(values[0], msg, filename, hashed)
            if filename or streams.claim(printed.line, 1) or surely_printed:
                record_identity(recorder, printed, name, "", source)

        return Probe(self._operands(op, node), report, None if filename else 1)

    def _summary(self, op: Any, node: Any) -> Probe | None:
        kind, source, operands = _SUMMARIES[op.type], _source(op), self._operands(op, node)

        def report(recorder: Recorder, streams: Streams, values: Sequence[Any]) -> None:
            tags, data = values
            pairs = zip(tags.flat, data.flat, strict=True) if tags.ndim else [(tags.item(), data)]
            leaves = [
                Leaf(tag.decode(errors="replace"), np.asarray(x), verbatim=True, kind=kind)
                for tag, x in pairs
            ]
            recorder.print("", leaves, source)

        return None if any(operand is None for operand in operands) else Probe(operands, report)

    def _formatter(self, text: str) -> Any:
        """The optimised `StringFormat` node that makes a text, unless the text has become a constant."""
        node = self._nodes[text.partition(":")[0]]
        while node.op == "Identity":
            node = self._nodes[data_inputs(node)[0].partition(":")[0]]
        return node if node.op == "StringFormat" else None

    def _operands(self, op: Any, node: Any) -> list[Operand]:
        if node is None:
            return [self._constant(tensor) for tensor in op.inputs]
        return [
            None if x.dtype in OPAQUE else name for x, name in zip(op.inputs, data_inputs(node), strict=True)
        ]

    def _constant(self, tensor: Any) -> Array | None:
        value = tf.get_static_value(tensor)
        if (
            value is None
            and self._session.graph is tensor.graph
            and self._session.graph.is_fetchable(tensor.op)
        ):
            effects = (is_stateful(op) or op.type == "Placeholder" for op in ancestors([tensor.op]))
            value = None if any(effects) else self._session.run(tensor)
        return None if value is None else np.asarray(value, object if tensor.dtype == tf.string else None)

    def _check_fixed_text(self, op: Any, text: str) -> None:
        if advice := trace_time_advice(text):
            self.notices.append(Notice("trace-time-value", advice, _source(op)))

    def _text_only(self, op: Any, cause: str) -> None:
        self.notices.append(Notice("text-only", f"{cause}, so tfnb has only its text.", _source(op)))


def _source(op: Any) -> Source | None:
    return next(sources.user_lines(trace_of(op)), None)


def _calls(op: Any) -> list[Call]:
    return calls_at(sources.direct_caller(trace_of(op)))
