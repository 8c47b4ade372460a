"""Small results worked out on a tensor's own device, so that they cross to the host and it need not."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfnb.graph.rewriter import compute, constant
from tfnb.graph.view import Tensor


def surely_finite(tensor: Tensor) -> Tensor:
    """A finite sum proves every element finite, and takes less time than `CheckNumerics` does."""
    flat = compute("Reshape", tensor, [-1])
    if tensor.dtype == tf.float16:  # Its sums overflow too easily.
        return compute("All", compute("IsFinite", flat), 0)
    return compute("IsFinite", compute("Sum", flat, 0))


def squares(tensors: Sequence[Tensor]) -> Tensor:
    """A float32 that grows as the square of the tensors. If it is finite, so is every element.

    XLA writes squares out before it adds them, in two kernels for each tensor. So there, the elements of each
    unit are added first, and all units are squared together.
    """
    if not tensors[0].graph.compiled:
        return compute("Sum", compute("Pack", [compute("L2Loss", _floats(one)) for one in tensors]), 0)
    nothing = constant(tensors[0].graph, [], tf.float32)  # `ConcatV2` wants two or more.
    return compute("L2Loss", compute("ConcatV2", [*map(_unit_sizes, tensors), nothing], 0))


def if_scalar(tensor: Tensor) -> Tensor:
    """Its one element in float32, or 0 if it has more."""
    total = compute("Sum", _flat_floats(tensor), 0)
    is_scalar = compute("Equal", compute("Size", tensor, out_type=tf.int32), 1)
    return compute("SelectV2", is_scalar, total, compute("ZerosLike", total))


def mean(tensor: Tensor) -> Tensor:
    """In float32."""
    return compute("Mean", _flat_floats(tensor), 0)


def all_below(indices: Tensor, limit: Tensor) -> Tensor:
    """Whether every index is from 0 up to an int64 `limit`."""
    flat = compute("Cast", compute("Reshape", indices, [-1]), DstT=tf.int64)
    natural = compute("GreaterEqual", flat, compute("ZerosLike", limit))
    return compute("All", compute("LogicalAnd", natural, compute("Less", flat, limit)), 0)


def edges(tensor: Tensor, each: int) -> Tensor:
    """A tensor that prints as this one does: `each` elements at both ends of every axis, and one between.

    A graph need not know its tensors' ranks, so the elements are picked by their flat positions.
    """
    shape = compute("Shape", tensor, out_type=tf.int32)
    kept = compute("Minimum", shape, 2 * each + 1)
    flat = compute("ExpandDims", compute("Range", 0, compute("Prod", kept, 0), 1), 1)
    index = compute("FloorMod", compute("FloorDiv", flat, _strides(kept)), kept)
    gap = compute("SelectV2", compute("Greater", index, each), compute("Sub", shape, kept), 0)
    picked = compute("Sum", compute("Mul", compute("AddV2", index, gap), _strides(shape)), 1)
    return compute("Reshape", compute("GatherV2", compute("Reshape", tensor, [-1]), picked, 0), kept)


def _floats(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == tf.float32 else compute("Cast", tensor, DstT=tf.float32)


def _flat_floats(tensor: Tensor) -> Tensor:
    return compute("Reshape", _floats(tensor), [-1])


def _unit_sizes(tensor: Tensor) -> Tensor:
    """`_unit_sums`, or for a dense kernel's gradient xᵀδ a measure of |x|ᵀ|δ|, if x and δ are less to read.

    XLA knows the sizes as it compiles, and drops the way that is not taken.
    """
    node, sums = tensor.plain.producer, _unit_sums(tensor)
    if node is None or node.op != "MatMul" or tensor.dtype != tf.float32:
        return sums
    if (node.attr("transpose_a"), node.attr("transpose_b")) != (True, False):
        return sums
    x, delta = (compute("Abs", factor) for factor in node.inputs)
    # Down, lest a row's sum overflow and, times 0, give NaN. Then up, to about the size of signed sums.
    down, up = (constant(tensor.graph, 2.0**power, tf.float32) for power in (-24, 18))
    rows = compute("Sum", compute("Mul", x, down), 1, keep_dims=True)
    sizes = compute("Mul", _unit_sums(compute("Mul", rows, delta)), up)
    *factors, product = (compute("Size", one, out_type=tf.int64) for one in (x, delta, tensor))
    return compute("SelectV2", compute("Less", compute("AddN", factors), product), sizes, sums)


def _unit_sums(tensor: Tensor) -> Tensor:
    """The sums over all axes but the last."""
    last = compute("Maximum", compute("Sub", compute("Rank", tensor), 1), 0)
    return _flat_floats(compute("Sum", _floats(tensor), compute("Range", 0, last, 1)))


def _strides(shape: Tensor) -> Tensor:
    return compute("Cumprod", shape, 0, exclusive=True, reverse=True)
