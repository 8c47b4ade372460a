"""A `tf.data` pipeline as its Python objects, as a graph, and as the variant tensor that ops take."""

from __future__ import annotations

import gc
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops, multi_device_iterator_ops, structured_function
from tensorflow.python.ops import gen_dataset_ops, gen_experimental_dataset_ops

from tfnb._tf.frames import instances

DATASET_OPS = gen_dataset_ops
# The ops that start to read the dataset that they are given first.
READERS = (
    (gen_dataset_ops, "make_iterator"),
    (gen_dataset_ops, "multi_device_iterator_init"),
    (gen_dataset_ops, "dataset_to_single_element"),
    (gen_dataset_ops, "reduce_dataset"),
    (gen_experimental_dataset_ops, "save_dataset"),
    (gen_experimental_dataset_ops, "dataset_to_tf_record"),
)

_IGNORE_EXTERNAL_STATE = 1  # The graph comes back to life in this process, where that state is.
_WRAPPERS = ("_VariantDataset", "_RemoteDataset", "_NestedVariant")


@dataclass(frozen=True, slots=True)
class Pipeline:
    """What a dataset's Python objects tell of it."""

    functions: frozenset[str] | None = None  # None if it takes in a dataset whose own are out of sight.
    nbytes: int = 0  # Of the tensors that it holds.
    replicated: bool = False  # A strategy has copied it, and so given it resources of its own.


def pipeline_at(frame: FrameType, variant: Any) -> Pipeline:
    """The pipeline behind `variant`, if the TensorFlow code at `frame` has its objects at hand."""
    for value in frame.f_locals.values():
        if isinstance(value, tf.data.Dataset) and getattr(value, "_variant_tensor_attr", None) is variant:
            return _pipeline(value)
    return Pipeline()


def pipeline_of_iterator(frame: FrameType) -> Pipeline:
    """The pipeline of the iterator whose method runs in `frame`."""
    dataset = getattr(frame.f_locals.get("self"), "_dataset", None)
    return _pipeline(dataset) if isinstance(dataset, tf.data.Dataset) else Pipeline()


def captured_resources() -> dict[str, list[Any]]:
    """The handles that each function of a live dataset takes. Nothing lists them, so search the heap."""
    wrappers = instances(structured_function.StructuredFunctionWrapper)
    functions = (getattr(wrapper, "_function", None) for wrapper in wrappers)
    return {
        tf.compat.as_str(function.name): [t for t in function.captured_inputs if t.dtype == tf.resource]
        for function in functions
        if function is not None and hasattr(function, "captured_inputs")
    }


def destroy_iterators(chosen: Callable[[object], bool]) -> None:
    """End the iterators whose handles are `chosen`, and wait for their threads."""
    for iterator in instances(iterator_ops.OwnedIterator, multi_device_iterator_ops.OwnedMultiDeviceIterator):
        if any(map(chosen, vars(iterator).values())):
            vars(iterator).clear()
    gc.collect()


def to_graph(variant: Any) -> Any:
    serialised = gen_dataset_ops.dataset_to_graph_v2(variant, external_state_policy=_IGNORE_EXTERNAL_STATE)
    return tf.compat.v1.GraphDef.FromString(serialised.numpy())


def from_graph(graph: Any) -> Any:
    return gen_experimental_dataset_ops.dataset_from_graph(graph.SerializeToString())


def _pipeline(dataset: Any) -> Pipeline:
    stages, pending = {}, [dataset]
    while pending:
        if id(stage := pending.pop()) not in stages:
            stages[id(stage)] = stage
            pending += stage._inputs()
    functions = [wrapper.function for stage in stages.values() for wrapper in stage._functions() if wrapper]
    tensors = [tensor for function in functions for tensor in function.captured_inputs]
    tensors += [tensor for stage in stages.values() for tensor in getattr(stage, "_tensors", ())]
    wraps = any(type(stage).__name__ in _WRAPPERS for stage in stages.values())
    hidden = wraps or any(tensor.dtype == tf.variant for tensor in tensors)
    return Pipeline(
        None if hidden else frozenset(tf.compat.as_str(function.name) for function in functions),
        sum(map(_nbytes, tensors)),
        any(type(stage).__name__ == "_RemoteDataset" for stage in stages.values()),
    )


def _nbytes(tensor: Any) -> int:
    if tensor.dtype == tf.string and not tf.is_symbolic_tensor(tensor):  # Such as encoded images.
        return int(tf.strings.length(tensor).numpy().sum(dtype="int64"))
    return int((tensor.shape.num_elements() or 0) * tensor.dtype.size)
