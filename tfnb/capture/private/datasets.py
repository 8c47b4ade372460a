"""A `tf.data` pipeline as its Python objects, as a graph, and as the variant tensor that ops take."""

from __future__ import annotations

from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.ops import gen_dataset_ops, gen_experimental_dataset_ops

DATASET_OPS = gen_dataset_ops

_IGNORE_EXTERNAL_STATE = 1  # The graph comes back to life in this process, where that state is.
_WRAPPERS = ("_VariantDataset", "_RemoteDataset", "_NestedVariant")


def dataset_in(frame: FrameType, variant: Any) -> Any:
    """The dataset behind `variant`, if the TensorFlow code at `frame` has it at hand."""
    for value in frame.f_locals.values():
        if isinstance(value, tf.data.Dataset) and getattr(value, "_variant_tensor_attr", None) is variant:
            return value
    return None


def function_names(dataset: Any) -> set[str] | None:
    """The functions of a pipeline, or None if it takes in a dataset whose own are out of sight."""
    names, pending, seen = set(), [dataset], set()
    while pending:
        if id(stage := pending.pop()) in seen:
            continue
        seen.add(id(stage))
        functions = [wrapper.function for wrapper in stage._functions()]
        captured = (tensor for function in functions for tensor in function.captured_inputs)
        specs = tf.nest.flatten(stage.element_spec)
        if (
            type(stage).__name__ in _WRAPPERS
            or any(tensor.dtype == tf.variant for tensor in captured)
            or any(isinstance(spec, dataset_ops.DatasetSpec) for spec in specs)
        ):
            return None
        names.update(tf.compat.as_str(function.name) for function in functions)
        pending += stage._inputs()
    return names


def to_graph(variant: Any) -> Any:
    serialised = gen_dataset_ops.dataset_to_graph_v2(variant, external_state_policy=_IGNORE_EXTERNAL_STATE)
    return tf.compat.v1.GraphDef.FromString(serialised.numpy())


def from_graph(graph: Any) -> Any:
    return gen_experimental_dataset_ops.dataset_from_graph(graph.SerializeToString())
