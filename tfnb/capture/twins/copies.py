"""Plans and makes the tapped copy of a dataset.

A dataset holds its functions by value, so it is written out as a graph, pointed at twins, and made again.
That copies any data in it, so it is done only if one of its functions needs a twin. The copy shares the
original's state: shuffle seeds, caches and generators by themselves, variables and tables because their
handles are put back where TensorFlow wrote snapshots.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfnb.capture import sources
from tfnb.capture.hooks import Sink
from tfnb.capture.private import datasets, graphs
from tfnb.capture.private.datasets import Pipeline
from tfnb.capture.twins.rewriting import Rewriter, Twin, callees, rename_callees
from tfnb.capture.twins.taps import Variant
from tfnb.record.notice import Notice

MOST_BYTES = 1 << 30  # A graph holds 2 GB at most, and copying it takes several times its size.
MOST_BYTES_FOR_MINOR = 1 << 25  # Copying takes about 20 ms a megabyte, though the check may never fail.

_OF_A_DATASET = re.compile(r"__inference_(Dataset|tf_data)_")
_RESOURCE = tf.resource.as_datatype_enum


@dataclass(slots=True)
class Plan:
    """How to tap one dataset. With no `renames`, it is read as it is."""

    twin: Twin = field(default_factory=Twin)
    renames: dict[str, str] = field(default_factory=dict)
    handles: dict[str, list[Any]] = field(default_factory=dict)  # `TensorProto`s, by the taker's name.
    copy: Any = None  # Kept only during a capture, as it may hold much data.

    def make_copy(self, dataset: Any, graph: Any = None) -> None:
        graph = datasets.to_graph(dataset) if graph is None else graph
        snapshots = _snapshots(graph)
        for node in list(graph.node):
            if self.handles and not snapshots.isdisjoint(node.input):
                _restore_handles(graph, node, [h for name in callees(node) for h in self.handles[name]])
            rename_callees(node, lambda name: self.renames.get(name, name))
        graph.library.function.extend(self.twin.functions)
        with tf.device(dataset.device):
            self.copy = datasets.from_graph(graph)


def plan_for(sink: Sink, variant: Variant, keep_going: bool, dataset: Any, pipeline: Pipeline) -> Plan:
    trial = _try_out(Rewriter(sink, variant), pipeline)
    small = pipeline.functions is not None and pipeline.nbytes <= MOST_BYTES_FOR_MINOR
    if not trial.functions or (trial.minor and not (small or keep_going)):
        return Plan(Twin(notices=[] if pipeline.functions is None else trial.notices))
    if pipeline.nbytes > MOST_BYTES:
        return _untapped(f"it holds {pipeline.nbytes / 1e9:.1f} GB of tensors")
    try:
        graph = datasets.to_graph(dataset)
    except tf.errors.OpError as error:
        is_dataset = "Dataset object" not in error.message  # A function's input may be any variant.
        cause = error.message.partition("\n")[0].rpartition("}} ")[2][:300]
        return _untapped(cause) if is_dataset and not trial.minor else Plan()
    library = {function.signature.name: function.SerializeToString() for function in graph.library.function}
    rewriter = Rewriter(sink, variant, lambda name: graphs.FunctionDef.FromString(library[name]))
    roots = dict.fromkeys(name for node in graph.node for name in callees(node))
    renames = {name: twin for name in roots if (twin := rewriter.function(name)) != name}
    plan = Plan(rewriter.finish(), renames)
    if renames:
        if (handles := {} if pipeline.replicated else _handles(graph)) is None:
            return Plan() if plan.twin.minor else _untapped("a copy could not share its variables or tables")
        plan.handles = handles
        plan.make_copy(dataset, graph)
    return plan


def _try_out(rewriter: Rewriter, pipeline: Pipeline) -> Twin:
    """Twins of a pipeline's functions or, where those are not known, of those of all datasets."""
    names = pipeline.functions
    for name in filter(_OF_A_DATASET.match, graphs.function_names()) if names is None else names:
        with suppress(tf.errors.NotFoundError):  # Its dataset was collected a moment ago.
            rewriter.function(name)
    return rewriter.finish()


def _snapshots(graph: Any) -> set[str]:
    """The nodes that give a new variable or table, filled with what the user's one held."""
    return {node.name for node in graph.node if node.op == "Identity" and node.attr["T"].type == _RESOURCE}


def _resource_inputs(graph: Any, node: Any) -> list[int]:
    constants = {n.name for n in graph.node if n.op == "Const" and n.attr["dtype"].type == _RESOURCE}
    resources = constants | _snapshots(graph)
    return [index for index, name in enumerate(node.input) if name in resources]


def _handles(graph: Any) -> dict[str, list[Any]] | None:
    """The handles of the functions that are given snapshots, or None if one cannot be found."""
    snapshots = _snapshots(graph)
    takers = [node for node in graph.node if not snapshots.isdisjoint(node.input)]
    captured = datasets.captured_resources() if takers else {}
    handles = {}
    for node in takers:
        found = {name: captured[name] for name in callees(node) if name in captured}
        complete = found.keys() == set(callees(node))
        if not complete or sum(map(len, found.values())) != len(_resource_inputs(graph, node)):
            return None
        handles.update({name: [_as_proto(handle) for handle in found[name]] for name in found})
    return handles


def _as_proto(handle: Any) -> Any:
    return tf.compat.v1.AttrValue().tensor.FromString(tf.io.serialize_tensor(handle).numpy())


def _restore_handles(graph: Any, node: Any, handles: list[Any]) -> None:
    for index, handle in zip(_resource_inputs(graph, node), handles, strict=True):
        constant = graph.node.add(name=f"{node.name}/tfnb_handle_{index}", op="Const")
        constant.attr["dtype"].type = _RESOURCE
        constant.attr["value"].tensor.CopyFrom(handle)
        node.input[index] = constant.name


def _untapped(cause: str) -> Plan:
    message = (
        f"tfnb has to copy a dataset to tap it, and cannot copy this one ({cause}). Its prints stay text."
    )
    return Plan(Twin(notices=[Notice("text-only", message, sources.nearest())]))
