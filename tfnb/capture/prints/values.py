"""Turns the arguments of an eager `tf.print` into leaves."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture.prints.calls import Argument
from tfnb.capture.prints.labels import Index, Name, Path, name_of, unquantised
from tfnb.record.leaf import Leaf

OPAQUE = (tf.resource, tf.variant)
_NUMBER = (bool, int, float, complex, np.generic)
_MOST_METRICS = 32  # A longer list of plain numbers is data, and makes one series.


def leaves_of(inputs: Sequence[Any], arguments: Sequence[Argument] | None, place: str = "") -> list[Leaf]:
    """The tensors, numbers and arrays among `inputs`, whose source text is `arguments` if that is known."""
    leaves: list[Leaf] = []
    before, verbatim = "", False
    for position, given in enumerate(inputs):
        argument = None if arguments is None else arguments[position]
        if isinstance(given, str):
            before, verbatim = given, argument is not None and argument.literal is not None
            continue
        for path, value in _flatten(given, ()):
            leaves += _leaves(name_of(before, verbatim, argument, path), value, place)
        before = ""
    return leaves


def reader(tensor: Any) -> Callable[[], NDArray[Any]]:
    """Gives a tensor's values when asked. They are a copy: a slice would keep all of its parent alive."""
    return partial(_read, tensor)


def _read(tensor: Any) -> NDArray[Any]:
    value = (tensor if isinstance(tensor, tf.Tensor) else tf.convert_to_tensor(tensor)).numpy()
    return unquantised(np.asarray(value, object if type(value) is bytes else None))


def _flatten(given: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if (children := _children(given)) is None:
        yield path, given
    for step, child in children or ():
        yield from _flatten(child, (*path, step))


def _children(given: Any) -> list[tuple[object, Any]] | None:
    """The parts of a nest or a record, in the order written. None for anything else."""
    if dataclasses.is_dataclass(given) and not isinstance(given, type):
        return [(field.name, getattr(given, field.name)) for field in dataclasses.fields(given) if field.repr]
    if isinstance(given, tf.experimental.ExtensionType):
        return [(name, part) for name, part in vars(given).items() if not name.startswith("_")]
    if not tf.nest.is_nested(given) or _is_data(given):
        return None
    if isinstance(given, Mapping):
        return list(given.items())
    if hasattr(given, "_fields"):
        return list(zip(given._fields, given, strict=True))
    if hasattr(given, "__attrs_attrs__"):
        return [(field.name, getattr(given, field.name)) for field in given.__attrs_attrs__]
    items = given if isinstance(given, Sequence) else tf.nest.flatten(given)
    return [(Index(index), item) for index, item in enumerate(items)]


def _is_data(nest: Any) -> bool:
    if not isinstance(nest, list | tuple | range) or hasattr(nest, "_fields"):
        return False
    items = tf.nest.flatten(nest)
    if len(items) <= _MOST_METRICS or not all(isinstance(item, _NUMBER) for item in items):
        return False
    try:
        return np.asarray(nest).dtype != object
    except ValueError:  # Rows of different lengths.
        return False


def _leaves(name: Name, value: Any, place: str) -> list[Leaf]:
    if isinstance(value, tf.Tensor):
        return [] if value.dtype in OPAQUE else [name.leaf(reader(value), place)]
    if isinstance(value, tf.SparseTensor):
        return [name.leaf(reader(value.values), place, tuple(value.dense_shape.numpy().tolist()))]
    if isinstance(value, tf.RaggedTensor):
        return [name.leaf(reader(value.flat_values), place, tuple(value.shape.as_list()))]
    if tf.is_tensor(value):
        return [name.leaf(reader(value), place)] if _has_value(value) else []
    if isinstance(value, tf.distribute.DistributedValues):
        parts = enumerate(value.values)
        return [leaf for replica, part in parts for leaf in _leaves(name, part, f"replica{replica}")]
    if isinstance(value, (*_NUMBER, np.ndarray, list, tuple, range)) and not isinstance(value, str | bytes):
        array = np.asarray(value)
        if array.dtype.kind in "SU" or (array.dtype == object and all(type(i) is bytes for i in array.flat)):
            return [name.leaf(reader(array), place)]
        if array.dtype.kind in "biufc" or array.dtype == tf.bfloat16.as_numpy_dtype:
            return [name.leaf(array.copy, place)]
    return []


def _has_value(tensor: Any) -> bool:
    return type(tensor).__name__ != "KerasTensor" and getattr(tensor, "dtype", None) not in OPAQUE
