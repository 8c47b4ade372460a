"""The few numbers that findings need of a sample's tensors, worked out by NumPy or on an accelerator."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.diagnose.findings.anatomy import Curve
from tfnb.diagnose.findings.evidence import Array
from tfnb.watch.observers.reducing import Held, is_far, near

_HEAD_ELEMENTS = 1 << 18
_NEAR = 0.01  # A unit this close to a limit has a fiftieth of its steepest slope, or less.
_FADED = 1e-3


def flat_shares(tensor: Any, curve: Curve) -> tuple[int, Array]:
    """How many rows there are, and for each unit the share of them in which its activation is flat.

    A softmax counts as one unit, which is flat where one element has all of the weight.
    """
    xp, table = _table(tensor)
    if curve == "relu":
        flat = table == 0
    elif curve == "fading":
        flat = (table <= 0) & (table > -_FADED)
    elif curve == "elu":
        flat = table < _NEAR - 1
    elif curve == "softmax":
        flat = xp.max(table, -1, keepdims=True) > 1 - _NEAR
    else:
        flat = abs(2 * table - 1 if curve == "sigmoid" else table) > 1 - _NEAR
    return len(table), np.asarray(xp.count_nonzero(flat, 0)) / max(len(table), 1)


@np.errstate(all="ignore")
def moments(tensor: Any, axis: int = -1, most: int | None = None) -> tuple[Array, Array]:
    """The mean and the variance of each position along `axis`, from about the `most` rows, evenly spread."""
    xp, table = _table(tensor, axis)
    table = (
        table[:: len(table) // most | 1] if most else table
    )  # An odd stride meets each column of an image.
    mean = xp.sum(table, 0) / len(table)
    return np.asarray(mean), np.asarray(xp.sum(xp.square(table - mean), 0) / len(table))


def extremes(tensor: Any) -> tuple[float, float]:
    xp, table = _table(tensor)
    return (float(xp.min(table)), float(xp.max(table))) if all(table.shape) else (math.nan, math.nan)


def heads(output: Any, target: Any) -> tuple[Array, Array]:
    """The first rows of both, if they are large: a language model's logits take gigabytes."""
    (xp, table), count = _table(output), math.prod(target.shape)
    rows = max(_HEAD_ELEMENTS // max(table.shape[1], 1), 32)
    if len(table) > rows and count % len(table) == 0:
        return np.asarray(table[:rows]), np.asarray(xp.reshape(near(target), [len(table), -1])[:rows])
    return np.asarray(table).reshape(output.shape), target.numpy()


def _table(tensor: Any, axis: int = -1) -> tuple[Any, Held]:
    """NumPy or its likeness in TensorFlow, and the tensor as float32 with a column for each unit."""
    held = near(tensor)
    xp, held = (tf.experimental.numpy, tf.cast(held, "float32")) if is_far(held) else (np, _floats(held))
    width = held.shape[axis] if held.ndim > 1 else 1
    held = held if axis in (-1, held.ndim - 1) else xp.swapaxes(held, axis, -1)
    return xp, xp.reshape(held, [math.prod(held.shape) // max(width, 1), width])


@np.errstate(all="ignore")
def _floats(array: Array) -> Array:
    return array.real.astype(np.float32, copy=False)
