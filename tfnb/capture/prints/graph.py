"""The edit that taps a graph's prints.

A print that writes to a file keeps running beside its tap. Any other gives way to the tap, which writes the
text itself under `--tee` and after the capture.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from tfnb.capture import sources
from tfnb.capture.prints.calls import Call, calls_at
from tfnb.capture.prints.identity import identity_name, record_identity
from tfnb.capture.prints.labels import Name
from tfnb.capture.prints.legacy import LegacyPrint
from tfnb.capture.prints.symbolic import trace_time_advice
from tfnb.capture.prints.template import Layout
from tfnb.capture.prints.values import OPAQUE
from tfnb.capture.private.prints import print_plainly
from tfnb.capture.twins.edit import Edit
from tfnb.capture.twins.graph import Node, Value
from tfnb.ops import printing
from tfnb.record.leaf import Leaf
from tfnb.record.naming import clean_label, line_name
from tfnb.record.recorder import Recorder
from tfnb.record.series import Shape

_RESHAPES = {
    "Identity",
    "Reshape",
    "Squeeze",
    "ExpandDims",
    "Cast",
    "Transpose",
    "StopGradient",
    "EnsureShape",
}
_SLICES = re.compile("Slice|Split|Unpack|Call|If$|Case|While|Identity|TensorList|Iterator|Optional")
_LOADS = re.compile(r"\b(load|load_v2|load_model|TFSMLayer|KerasLayer|import_graph_def)\(")
_SMALL = 1 << 16


@dataclass(frozen=True, slots=True)
class _Operand:
    """What is formatted at one placeholder. For a ragged tensor, the stored values and the row splits."""

    values: Value
    splits: tuple[Value, ...] = ()


def _tap_print(node: Node) -> None:
    text, source = node.inputs[0], node.source
    pieces, operands = _formatted(text)
    _check_fixed_text(node, "".join(pieces))
    loaded = source is None or (_LOADS.search(source.text) is not None and "print" not in source.text)
    layout = Layout.read(pieces, [] if loaded else _calls(node), _nth_on_its_line(node))
    if loaded:
        layout = Layout(tuple(replace(slot, name=_numbered(node, slot.name)) for slot in layout.slots))
    place = _place(node, tuple(pieces))
    stream, end = (node.attr(name).decode(errors="replace") for name in ("output_stream", "end"))
    to_file = stream.startswith("file://")
    tapped = [operand for operand in operands if operand.values.dtype not in OPAQUE]
    sliced = any(_may_be_slice(operand.values) for operand in tapped)
    gaps = [index for index, operand in enumerate(operands) if operand not in tapped]
    ragged = [(index, len(operand.splits)) for index, operand in enumerate(operands) if operand.splits]

    def tap(recorder: Recorder | None, line: NDArray[Any], *arrays: NDArray[Any]) -> None:
        if not to_file and _shows(recorder):
            print_plainly(line.item(), stream, end)
        if recorder is not None:
            inputs: list[Any] = list(arrays)
            for index in gaps:
                inputs.insert(index, None)
            shapes: dict[int, Shape] = {
                index: (len(inputs[extra]) - 1, *[None] * rank, *inputs[index].shape[1:])
                for extra, (index, rank) in enumerate(ragged, -len(ragged))
            }
            leaves = _detach(layout.leaves(inputs, place(), shapes), sliced)
            recorder.print(line.item().decode(errors="replace") + end, leaves, source)

    outermost_splits = [operand.splits[0] for operand in operands if operand.splits]
    node.tap(tap, [text, *(operand.values for operand in tapped), *outermost_splits])
    if not to_file:
        node.become("NoOp")


def _formatted(text: Value) -> tuple[list[str], list[_Operand]]:
    """The template of a print, split at its placeholders, and what goes in them."""
    maker = text.producer
    if maker is not None and maker.op == "StringFormat":
        pieces = maker.attr("template").split(maker.attr("placeholder"))
        return [piece.decode(errors="replace") for piece in pieces], list(map(_Operand, maker.inputs))
    # With a ragged argument, `tf.print` formats each tensor on its own and joins them with constants.
    if maker is not None and maker.op == "ReduceJoin" and (pack := maker.inputs[0].producer) is not None:
        constants = [part.constant for part in pack.inputs[::2]]
        operands = [operand for part in pack.inputs[1::2] if (operand := _formatted_alone(part))]
        texts = [constant.item() for constant in constants if constant is not None and constant.size == 1]
        if pack.op == "Pack" and operands and len(texts) - 1 == len(operands) == len(pack.inputs) // 2:
            return [piece.decode(errors="replace") for piece in texts], operands
    return ["", ""], [_Operand(text)]


def _formatted_alone(text: Value) -> _Operand | None:
    if (maker := text.producer) is None:
        return None
    if maker.op == "StringFormat":
        return _Operand(maker.inputs[0]) if len(maker.inputs) == 1 else None
    scope = maker.name.rpartition("/")[0] + "/"
    nodes = {node.op: node for name, node in text.body.nodes.items() if name.startswith(scope)}
    values, rows = (
        nodes.get("AsString") or nodes.get("StaticRegexReplace"),
        nodes.get("RaggedTensorToVariant"),
    )
    return _Operand(values.inputs[0], tuple(rows.inputs[:-1])) if values and rows else None


def _tap_legacy_print(node: Node) -> None:
    data, source = node.inputs[1:], node.source
    message = node.attr("message").decode(errors="replace")
    if any(value.dtype in OPAQUE for value in data):
        node.notice("text-only", "This Print has a resource or variant among its data, and was not captured.")
        return
    _check_fixed_text(node, message)
    op = LegacyPrint(message, node.attr("first_n"), node.attr("summarize"), _calls(node))
    place = _place(node, message)

    def tap(recorder: Recorder | None, *arrays: NDArray[Any]) -> None:
        if op.is_due():
            text = op.text(arrays)
            if _shows(recorder):
                os.write(2, text.encode())
            if recorder is not None:
                recorder.print(text, _detach(op.leaves(arrays, place()), sliced=True), source)

    node.tap(tap, data)
    node.pass_through()


def _tap_print_identity(node: Node) -> None:
    msg, filename = node.attr("msg").decode(errors="surrogateescape"), os.fsdecode(node.attr("filename"))
    _check_fixed_text(node, msg)
    name, hashed, source = identity_name(msg, _calls(node)), node.attr("hash"), node.source
    place, sliced = _place(node, msg), _may_be_slice(node.inputs[0])

    def tap(recorder: Recorder | None, array: NDArray[Any]) -> None:
        printed = printing.Printed(array.copy() if sliced else array, msg, filename, hashed)
        if not filename and _shows(recorder):
            printing.write(printed)
        if recorder is not None:
            record_identity(recorder, printed, name, place(), source)

    node.tap(tap, node.inputs)
    if not filename:
        node.pass_through()


def _may_be_slice(value: Value) -> bool:
    """Whether a tensor may be a view of a larger one."""
    if (maker := value.producer) is None:
        return True
    return _may_be_slice(maker.inputs[0]) if maker.op in _RESHAPES else _SLICES.search(maker.op) is not None


def _detach(leaves: list[Leaf], sliced: bool) -> list[Leaf]:
    """A tap's arrays hold TensorFlow's buffers. Have them copied, if recorded, where that frees memory."""
    for leaf in leaves:
        if not callable(leaf.value) and (sliced or leaf.value.nbytes < _SMALL):
            leaf.value = leaf.value.copy
    return leaves


def _shows(recorder: Recorder | None) -> bool:
    return recorder is None or recorder.options.tee


def _calls(node: Node) -> list[Call]:
    return calls_at(sources.direct_caller(node.trace))


def _check_fixed_text(node: Node, text: str) -> None:
    if advice := trace_time_advice(text):
        node.notice("trace-time-value", advice)


def _nth_on_its_line(node: Node) -> int:
    seen = node.body.workshop.prints_seen
    seen[node.source] += 1
    return seen[node.source] - 1


def _numbered(node: Node, name: Name) -> Name:
    """The prints of a loaded graph all have the line that loaded it, so namesakes are told apart here."""
    seen, key = node.body.workshop.prints_seen, (node.source, node.replica, name)
    seen[key] += 1
    if seen[key] == 1:
        return name
    stem = "/".join(filter(None, (clean_label(name.label, name.verbatim), name.path)))
    return Name(f"{stem or line_name(node.source)}#{seen[key]}", verbatim=True)


def _place(node: Node, text: object) -> Callable[[], str]:
    """The first replica's nodes bear no mark. They are known by the same print turning up in another."""
    replica, key, replicated = node.replica, (node.source, text), node.body.workshop.replicated
    if replica:
        replicated.add(key)
    return lambda: replica or ("replica0" if key in replicated else "")


_TAPS = {"PrintV2": _tap_print, "Print": _tap_legacy_print, "PrintIdentity": _tap_print_identity}


def _apply(node: Node) -> None:
    if node.op in _TAPS:
        _TAPS[node.op](node)


def _is_print(node: Node) -> bool:
    return node.op in _TAPS or printing.is_python_print(node.name)


# Where PrintIdentity is a `PyFunc`, it reports by itself, and needs only to get out of XLA.
EDIT = Edit({*_TAPS, "PyFunc"}, _apply, leaves_xla=_is_print)
