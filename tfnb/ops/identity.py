"""`print_identity` and `tensor_hash`. Importing them loads the op, which a SavedModel that holds it needs."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.ops.dispatch import checked_options, numeric_tensor, print_tensor
from tfnb.ops.tracing import unconverted
from tfnb.stats.text import hash_values


@unconverted
def print_identity(
    tensor: Any, msg: str = "", filename: str | os.PathLike[str] = "", hash: bool = False
) -> Any:
    """Pass `tensor` on unchanged, and write one line with all its values, or with its hash.

    The print is never pruned or merged in a `tf.function`, and its gradient is the identity. Under
    `%%tfprint` it gives a series named `msg` that holds the whole tensor, hashed or not.

    Args:
        tensor: Of any numeric or boolean dtype. Of a sparse or ragged tensor, the stored values are printed.
        msg: The line starts with `Tensor(<msg>): `.
        filename: The line is appended to `<filename>.tensorout`. If empty, it goes to standard output.
        hash: Write `tensor_hash(tensor)` in place of the values.

    Raises:
        tf.errors.InvalidArgumentError: When the print runs, if the file can't be written.
    """
    msg, filename, hash = checked_options(msg, filename, hash)
    if type(tensor).__name__ == "KerasTensor":
        return _through_layer(tensor, msg, filename, hash)
    return print_tensor(tensor, msg, filename, hash)


tfprint = print_identity


def tensor_hash(tensor: Any) -> int:
    """The hash that `print_identity(tensor, hash=True)` writes.

    It covers the values in row-major order, floats to six decimals, and neither shape nor dtype.
    """
    if isinstance(tensor, np.ndarray | np.generic) and tensor.dtype != object:
        return hash_values(tensor)
    if isinstance(tensor, tf.RaggedTensor | tf.SparseTensor):
        return tensor_hash(tensor.values)
    symbolic = type(tensor).__name__ == "KerasTensor"
    if symbolic or (value := tf.get_static_value(numeric_tensor(tensor))) is None:
        raise TypeError(
            "tensor_hash needs the tensor's values, and this one is symbolic. In a graph, write "
            "tfnb.print_identity(tensor, hash=True)."
        )
    return hash_values(value)


def _through_layer(tensor: Any, msg: str, filename: str, hash: bool) -> Any:
    from tfnb.ops.layer import PrintIdentity  # It brings in Keras.

    keras = type(tensor).__module__.partition(".")[0]
    if keras != tf.keras.layers.Layer.__module__.partition(".")[0]:
        raise TypeError(
            f"A KerasTensor needs a layer, and tfnb.PrintIdentity belongs to tf.keras, which is not {keras} "
            f"here. Write {keras}.layers.Lambda(lambda x: tfnb.print_identity(x, ...))."
        )
    return PrintIdentity(msg, filename, hash)(tensor)
