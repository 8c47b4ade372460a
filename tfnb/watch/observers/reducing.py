"""Reduces tensors where they lie, so that only a few numbers of a large one cross from an accelerator.

On the host, `stats` is quicker than TensorFlow's ops are. So a tensor is first brought `near`, which gives an
array unless it is large and elsewhere. The other functions take either.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb._tf.eager import EagerTensor, execute
from tfnb._tf.steps import is_remote, view_of
from tfnb.diagnose import training
from tfnb.record.leaf import Content, Reduced
from tfnb.record.recorder import dtype_name
from tfnb.stats import Stats, sketch_of, sketch_of_buckets, stats_of

Held = Any  # An array or an eager tensor. Once brought `near`, a tensor only if on an accelerator.

_BUCKETS = 32
_LARGE = 1 << 16  # Elements. Fewer take less time to cross than to be reduced.


def near(tensor: Any) -> Held:
    """The array may be TensorFlow's own buffer."""
    if not isinstance(tensor, EagerTensor):
        return np.asarray(tensor)
    if is_remote(tensor.backing_device) and tensor.dtype.is_floating and tensor.dtype.size <= 4:
        return tensor if math.prod(tensor.shape) > _LARGE else view_of(tensor)
    return view_of(tensor)


def is_far(held: Held) -> bool:
    return type(held) is EagerTensor


def reduced(tensors: Sequence[Held]) -> list[Reduced]:
    """The statistics and a sketch of each."""
    rows = _rows(_summary, [[tensor] for tensor in tensors if is_far(tensor)])
    return [_unpacked(one, rows.pop(0)) if is_far(one) else _on_host(one) for one in tensors]


def content_of(tensor: Any) -> Content:
    """Its values or, if it is large and on an accelerator, its statistics."""
    return reduced([held])[0] if is_far(held := near(tensor)) else held


def statistics(content: Content) -> Stats:
    return content.stats if isinstance(content, Reduced) else stats_of(content)


def update_ratios(pairs: Sequence[tuple[Held, Held]]) -> list[float]:
    """`training.update_ratio` of each."""
    rows = _rows(_ratio, [pair for pair in pairs if is_far(pair[1])])
    return [float(rows.pop(0)) if is_far(b) else training.update_ratio(np.asarray(a), b) for a, b in pairs]


def _on_host(array: NDArray[Any]) -> Reduced:
    return Reduced(array.shape, dtype_name(array.dtype), stats := stats_of(array), sketch_of(array, stats))


def _rows(function: Callable[..., Any], calls: Sequence[Sequence[Held]]) -> list[Any]:
    """The result of each call, in one crossing. It may run within a step, so no hook or tape hears of it."""
    if not calls:
        return []
    device, results = calls[0][-1].backing_device, []
    for tensors in calls:
        dtypes = tuple(tf.as_dtype(tensor.dtype) for tensor in tensors)
        inputs = zip(tensors, (dtype.as_datatype_enum for dtype in dtypes), strict=True)
        results += execute(_traced(function, dtypes).name, 1, inputs, (), tensors[-1].backing_device)
    attrs = ("N", len(results), "T", tf.float64.as_datatype_enum, "axis", 0)
    return list(execute("Pack", 1, [(result, 0) for result in results], attrs, device)[0].numpy())


@cache
def _traced(function: Callable[..., Any], dtypes: tuple[Any, ...]) -> Any:
    def on_flat_floats(*tensors: Any) -> Any:
        return function(*(tf.reshape(tf.cast(tensor, tf.float32), [-1]) for tensor in tensors))

    specs = (tf.TensorSpec(None, dtype) for dtype in dtypes)
    return tf.function(on_flat_floats, autograph=False).get_concrete_function(*specs)


def _ratio(before: Any, after: Any) -> Any:
    before, after = tf.cast(before, tf.float64), tf.cast(after, tf.float64)
    distance = tf.norm(after - before)
    return tf.where(distance == 0, distance, distance / tf.norm(before))


def _summary(flat: Any) -> Any:
    def count(mask: Any) -> Any:
        return tf.reduce_sum(tf.cast(mask, tf.int64))

    finite, nan, wide = tf.math.is_finite(flat), tf.math.is_nan(flat), tf.cast(flat, tf.float64)
    low, high = tf.reduce_min(tf.where(finite, wide, np.inf)), tf.reduce_max(tf.where(finite, wide, -np.inf))
    total = tf.cast(count(finite), tf.float64)
    mean = tf.reduce_sum(tf.where(finite, wide, 0)) / total
    variance = tf.reduce_sum(tf.where(finite, tf.square(wide - mean), 0)) / total
    places = tf.minimum(tf.math.divide_no_nan(wide - low, high - low) * _BUCKETS, _BUCKETS - 1)
    buckets = tf.cast(tf.where(finite, places, -1), tf.int32)  # A negative segment is left out.
    counts = tf.math.unsorted_segment_sum(tf.ones_like(wide), buckets, _BUCKETS)
    numbers = [low, high, mean, tf.sqrt(variance)]
    numbers += map(count, (flat == 0, nan, flat == np.inf, flat == -np.inf))
    numbers += [tf.argmax(tf.cast(mask, tf.int32)) for mask in (~finite, nan)]
    return tf.concat([tf.stack([tf.cast(number, tf.float64) for number in numbers]), counts], 0)


def _unpacked(tensor: Any, row: NDArray[np.float64]) -> Reduced:
    shape, counts = tuple(tensor.shape), row[-_BUCKETS:]
    low, high, mean, std = row[:4].tolist() if counts.any() else [math.nan] * 4
    zeros, nan, posinf, neginf, first_bad, first_nan = map(int, row[4:-_BUCKETS])

    def index(position: int, found: int) -> tuple[int, ...] | None:
        return tuple(map(int, np.unravel_index(position, shape))) if found else None

    firsts = index(first_bad, nan + posinf + neginf), index(first_nan, nan)
    stats = Stats(math.prod(shape), low, high, mean, std, zeros, nan, posinf, neginf, *firsts)
    sketch = sketch_of_buckets(np.linspace(low, high, _BUCKETS + 1), counts)
    return Reduced(shape, tensor.dtype.name, stats, sketch)
