"""The edit that taps a graph's summaries.

Traced with a writer, a summary ends in a `WriteSummary` node, from which the original tensor is a few ops
back. Traced without one it leaves only a constant `False`, so the route notes what it was given; a function
that was traced so outside any capture gets a notice.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture.summaries.recording import holds, record_summary
from tfnb.capture.twins.edit import Edit
from tfnb.capture.twins.graph import Body, Node, Value
from tfnb.capture.twins.notes import Notes
from tfnb.capture.twins.ordering import tap_after
from tfnb.record.recorder import Recorder
from tfnb.record.series import Kind

_PLUGINS: dict[str, Kind] = {"scalars": "scalar", "histograms": "histogram", "images": "image"}
_REMNANT = re.compile(r"/write_summary(_\d+)?/Const$")
_FLATTENING = re.compile(r"/buckets(_\d+)?/Reshape$")
_CONVERSION = re.compile(r".*/convert_image(_\d+)?(?=/|$)")
_SOURCES = ("Const", "ReadVariableOp")
_LEFT_OUT = (
    "TensorFlow left this summary out of the function, which was traced earlier with no default writer. "
    "Define the function in this cell, or first call it under a writer."
)
_COMPILED = (
    "This summary is in a function that XLA compiles, where it does nothing. Use --no-xla to record it, or "
    "return the tensor and summarise it outside."
)


@dataclass(frozen=True, slots=True)
class Unwritten:
    """A summary that was traced with no writer. Its operands are as the user gave them."""

    kind: Kind
    tag: str
    remnant: str  # The name of the node that it left.
    data: Any
    step: Any
    conditions: Sequence[Any]


NOTES: Notes[Unwritten | None] = Notes()  # None for a summary that needs nothing more.


def _tap_written(node: Node) -> None:
    _, step, written, tag, metadata = node.inputs
    if (plugin := metadata.constant) is None:
        return
    kind = _PLUGINS.get(tf.compat.v1.SummaryMetadata.FromString(plugin.item()).plugin_data.plugin_name)
    if kind is None or (data := _given(kind, written, node)) is None:
        return
    source = node.source

    def tap(recorder: Recorder | None, tag: NDArray[Any], data: NDArray[Any], step: NDArray[Any]) -> None:
        if recorder is not None:
            record_summary(recorder, kind, tag.item().decode(errors="replace"), data, step, source)

    node.tap(tap, [tag, data, step])


def _given(kind: Kind, written: Value, write: Node) -> Value | None:
    """The tensor that TensorBoard turned into `written`; None if it was written by other means."""
    if kind == "scalar":
        copy = written.producer
        cast = copy.inputs[0].producer if copy is not None and copy.op == "Identity" else None
        scope = write.name.rpartition("/write_summary")[0]
        return cast.inputs[0] if cast is not None and cast.name == f"{scope}/Cast" else written
    queue, seen = deque([written]), {written}
    while queue:
        if (node := queue.popleft().producer) is None:
            continue
        if kind == "histogram" and _FLATTENING.search(node.name):
            return node.inputs[0]
        if kind == "image" and node.op == "StridedSlice" and node.output().dtype == tf.uint8:
            return _unconverted(node.inputs[0])
        queue += [value for value in node.inputs if value not in seen]
        seen.update(node.inputs)
    return None


def _unconverted(images: Value) -> Value:
    """What `convert_image_dtype` was given. Its ops take that, or what they have made of it, first."""
    node = images.producer
    scope = None if node is None else _CONVERSION.match(node.name)
    while scope and node and f"{node.name}/".startswith(f"{scope[0]}/") and node.op not in _SOURCES:
        images = node.inputs[0]
        node = images.producer
    return images


def _has_remnant(function: Any) -> bool:
    return any(node.op == "Const" and _REMNANT.search(node.name) for node in function.node_def)


def _tap_unwritten(body: Body) -> None:
    if notes := NOTES.on(body.name):
        for note in filter(None, notes):
            _tap_noted(body, note)
        return
    for node in filter(_is_remnant, body.nodes.values()):
        node.notice("never-ran", _LEFT_OUT)


def _notice_compiled(node: Node) -> None:
    if _is_remnant(node):
        node.notice("never-ran", _COMPILED)


def _is_remnant(node: Node) -> bool:
    if node.op != "Const" or not _REMNANT.search(node.name):
        return False
    scope = node.name.removesuffix("Const")
    return sum(name.startswith(scope) for name in node.body.nodes) == 1 and not node.attr("value").any()


def _tap_noted(body: Body, note: Unwritten) -> None:
    if any(condition is False for condition in note.conditions):
        return
    operands = [note.data, note.step, *note.conditions]
    places = {i: NOTES.find(body, x) for i, x in enumerate(operands) if tf.is_symbolic_tensor(x)}
    values = {i: value for i, value in places.items() if value is not None}
    remnant = body.nodes[note.remnant]
    if len(values) < len(places):
        return
    # The tap outlives the note, and must not keep the graph alive.
    known = [None if i in values else operand for i, operand in enumerate(operands)]
    local = {i: value for i, value in values.items() if value.body is body}
    for i in values.keys() - local.keys():
        _call_from(values[i].body, body).tap(_storing(known, i), [values[i]])
    kind, tag, source, indices = note.kind, note.tag, remnant.source, list(local)

    def tap(recorder: Recorder | None, *arrays: NDArray[Any]) -> None:
        data, step, *conditions = {
            **dict(enumerate(known)),
            **dict(zip(indices, arrays, strict=True)),
        }.values()
        if recorder is not None and all(map(_holds_if_it_can_tell, conditions)):
            record_summary(recorder, kind, tag, data, step, source)

    variables = {value.ref for value in body.arguments if value.dtype == tf.resource}
    users = [node for node in body.nodes.values() if not variables.isdisjoint(node.proto.input)]
    tap_after(remnant, tap, list(local.values()), [node for node in users if node.op != "ReadVariableOp"])


def _call_from(outer: Body, body: Body) -> Node:
    """The node of `outer` that leads to `body`."""
    assert body.caller is not None
    return body.caller if body.caller.body is outer else _call_from(outer, body.caller.body)


def _storing(known: list[Any], index: int) -> Callable[..., None]:
    """A branch was never passed a tensor that only its summary used, so a tap outside hands it in."""
    return lambda recorder, array: known.__setitem__(index, array)


def _holds_if_it_can_tell(condition: Any) -> bool:
    try:
        return holds(condition)
    except (TypeError, ValueError, tf.errors.InaccessibleTensorError):  # It uses a tensor of the graph.
        return True


EDIT = Edit(
    {"WriteSummary"},
    _tap_written,
    inspect_compiled=_notice_compiled,
    wants=_has_remnant,
    apply_body=_tap_unwritten,
)
