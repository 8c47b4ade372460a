"""The few numbers that findings need of a sample's tensors, worked out by NumPy or on an accelerator."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.steps import view_of
from tfnb.diagnose.findings.anatomy import ActivationKind
from tfnb.stats.arrays import Array
from tfnb.watch.observers.reducing import Held, is_on_device, pieces, to_host_if_small
from tfnb.watch.step import Value

_HEAD_ELEMENTS = 1 << 18
_NEAR = 0.01  # A unit this close to a limit has a fiftieth of its steepest slope, or less.
_FADED = 1e-3
_BYTE = 255  # Rows of a piece on the host. They fit in a cache, and their count in a byte.
_WIDE, _FEW_ROWS = 1024, 1024  # Narrow rows are joined up to so many columns, unless they are few.


def flat_shares(tensor: Value, curve: ActivationKind) -> tuple[int, Array]:
    """How many rows there are, and for each unit the share of them in which its activation is flat.

    A softmax counts as one unit, which is flat where one element has all of the weight.
    """
    xp, table = _table(tensor)
    if curve == "softmax":
        table = xp.max(table, -1, keepdims=True)
    counts = _column_sums(table, lambda rows: _count(_is_flat(rows, curve)))
    return len(table), counts / max(len(table), 1)


@np.errstate(all="ignore")
def moments(tensor: Value, axis: int = -1, most: int | None = None) -> tuple[Array, Array]:
    """The mean and the variance of each position along `axis`, from about the `most` rows, evenly spread."""
    xp, table = _table(tensor, axis)
    if most:
        table = table[:: len(table) // most | 1]  # An odd stride meets each column of an image.
    count = np.float32(len(table))
    mean = _column_sums(table, lambda rows: xp.sum(rows, 0)) / count
    squares = _column_sums(table, lambda rows: xp.sum(xp.square(rows - np.resize(mean, rows.shape[1])), 0))
    return mean, squares / count


def extremes(tensor: Value) -> tuple[float, float]:
    xp, table = _table(tensor)
    return (float(xp.min(table)), float(xp.max(table))) if all(table.shape) else (math.nan, math.nan)


def heads(output: Value, *others: Value, elements: int = _HEAD_ELEMENTS) -> tuple[Any, ...]:
    """The first examples of an output and of what goes with it, since a language model's take gigabytes.

    The output gets an axis of examples, one of rows within an example, and one of units.
    """
    (xp, table), size = _table(output), output.shape[0] if output.ndim else 1
    length, width = len(table) // max(size, 1), table.shape[1]
    most = max(elements // max(width, 1), 32)
    rows = min(length, most)
    examples = min(size, max(most // max(length, 1), 1))

    def head(other: Value) -> Array | None:
        if other is None or not (count := math.prod(other.shape)) or (examples, rows) == (size, length):
            return None if other is None else view_of(other)
        held = to_host_if_small(other)
        shape = (
            [size, length, -1] if count % len(table) == 0 else [size, 1, -1] if count == size else [1, 1, -1]
        )
        return np.asarray(
            (tf.experimental.numpy if is_on_device(held) else np).reshape(held, shape)[:examples, :rows]
        )

    return np.asarray(xp.reshape(table, [size, length, width])[:examples, :rows]), *map(head, others)


def _is_flat(rows: Held, curve: ActivationKind) -> Held:
    """Where each element is at a limit of its curve. Of a softmax, give only the largest of each row."""
    if curve == "relu":
        return rows == 0
    if curve == "fading":
        return (rows <= 0) & (rows > -_FADED)
    if curve == "elu":
        return rows < _NEAR - 1
    return abs(2 * rows - 1 if curve == "sigmoid" else rows) > 1 - _NEAR


def _table(tensor: Value, axis: int = -1) -> tuple[Any, Held]:
    """NumPy or `tf.experimental.numpy`, and the tensor as a table with a column for each unit."""
    held = to_host_if_small(tensor)
    xp, held = (tf.experimental.numpy, held) if is_on_device(held) else (np, _floats(held))
    width = held.shape[axis] if held.ndim > 1 else 1
    held = held if axis in (-1, held.ndim - 1) else xp.swapaxes(held, axis, -1)
    return xp, xp.reshape(held, [math.prod(held.shape) // max(width, 1), width])


def _column_sums(table: Held, sums_of: Callable[[Held], Held]) -> Array:
    """Add up what `sums_of` gives for the columns of each piece of a table. The pieces are float32.

    NumPy is slow on narrow rows, such as an image's pixels, so on the host several are laid side by side.
    """
    length, width = table.shape
    if is_on_device(table):
        parts: Iterable[Held] = (tf.cast(table[some], "float32") for some in pieces(length, width))
    elif length > _FEW_ROWS and width > 1:
        folded = length - length % (abreast := max(_WIDE // width, 1))
        wide = table[:folded].reshape(-1, abreast * width)
        parts = *(wide[start : start + _BYTE] for start in range(0, len(wide), _BYTE)), table[folded:]
    else:
        return np.asarray(sums_of(table))
    return np.asarray(sum(np.asarray(sums_of(part)).reshape(-1, width).sum(0) for part in parts))


def _count(mask: Held) -> Held:
    """How many of each column are true. NumPy adds bytes without first widening them."""
    if is_on_device(mask):
        return tf.experimental.numpy.count_nonzero(mask, 0)
    return mask.view(np.uint8).sum(0, np.uint8 if len(mask) <= _BYTE else np.intp).astype(np.intp)


@np.errstate(all="ignore")
def _floats(array: Array) -> Array:
    return array.real.astype(np.float32, copy=False)
