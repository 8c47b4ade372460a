"""`print_identity` and `tensor_hash`.

In a graph the print is the native op, or a Python callback where that is not to be had. An eager call is
always printed by Python, with the op's own formatting code: TensorFlow would cache a kernel, for ever, for
each new `msg`. Importing this module loads the op, which a SavedModel that holds it needs.
"""

from __future__ import annotations

import os
import warnings
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb.ops import library
from tfnb.ops.printing import NODE_NAME, Frame, Printed, emit, listened_to
from tfnb.ops.tracing import unconverted
from tfnb.stats.text import DTYPES, hash_values

_NATIVE_OP = library.load_op()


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
    if isinstance(tensor, tf.RaggedTensor | tf.SparseTensor):
        return tensor.with_values(print_identity(tensor.values, msg, filename, hash))
    tensor = _numeric_tensor(tensor)
    if _NATIVE_OP is None and not listened_to():
        _warn_if_not_compiled()
    if tf.executing_eagerly():
        try:
            _emit(Printed(np.asarray(tensor.numpy()), msg, filename, hash, device=tensor.device))
        except _WriteError as error:
            raise tf.errors.InvalidArgumentError(None, None, str(error)) from error.__cause__
        return tf.identity(tensor)
    if _NATIVE_OP is None:
        return _print_by_callback(tensor, msg, filename, hash)
    return _NATIVE_OP(
        tensor, msg=msg.encode(errors="surrogateescape"), filename=os.fsencode(filename), hash=hash
    )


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
    if symbolic or (value := tf.get_static_value(_numeric_tensor(tensor))) is None:
        raise TypeError(
            "tensor_hash needs the tensor's values, and this one is symbolic. In a graph, write "
            "tfnb.print_identity(tensor, hash=True)."
        )
    return hash_values(value)


def checked_options(msg: object, filename: object, hash: object) -> tuple[str, str, bool]:
    """The options as plain values. They become attributes of a node, so none can be a tensor."""
    if not isinstance(msg, str | bytes):
        raise TypeError(f"msg must be a string, not {type(msg).__name__}; the tensor to print comes first.")
    if not isinstance(filename, str | bytes | os.PathLike):
        raise TypeError(f"filename must be a string or a path, not {type(filename).__name__}.")
    if not isinstance(hash, int | np.bool_):
        raise TypeError(f"hash must be True or False, not {type(hash).__name__}.")
    if "\0" in (path := os.fsdecode(filename)):
        raise ValueError(f"filename {path!r} holds a null character.")
    return msg if isinstance(msg, str) else msg.decode(errors="surrogateescape"), path, bool(hash)


class _WriteError(ValueError):
    """TensorFlow turns a callback's ValueError into the InvalidArgumentError that the op raises."""


def _emit(printed: Printed) -> None:
    try:
        emit(printed)
    except OSError as error:
        where = printed.path or "standard output"
        raise _WriteError(f"PrintIdentity cannot write to {where}: {error.strerror or error}.") from error


def _print_by_callback(tensor: Any, msg: str, filename: str, hash: bool) -> Any:
    def callback(value: NDArray[Any]) -> None:
        _emit(Printed(np.asarray(value), msg, filename, hash, stack, device))

    node = tf.numpy_function(callback, [tensor], [], stateful=True, name=NODE_NAME)
    # Copied: in TensorFlow 2.16, a traceback that outlives its graph makes unrelated ops fail to build.
    stack, device = [Frame(one.filename, one.lineno) for one in node.traceback], node.device
    # The tensor goes round the callback, not through it, and so keeps its buffer, shape and gradient.
    with tf.control_dependencies([node]):
        return tf.identity(tensor)


def _through_layer(tensor: Any, msg: str, filename: str, hash: bool) -> Any:
    from tfnb.ops.layer import PrintIdentity  # The layer is built on this module.

    keras = type(tensor).__module__.partition(".")[0]
    if keras != tf.keras.layers.Layer.__module__.partition(".")[0]:
        raise TypeError(
            f"A KerasTensor needs a layer, and tfnb.PrintIdentity belongs to tf.keras, which is not {keras} "
            f"here. Write {keras}.layers.Lambda(lambda x: tfnb.print_identity(x, ...))."
        )
    return PrintIdentity(msg, filename, hash)(tensor)


def _numeric_tensor(value: Any) -> Any:
    tensor = tf.convert_to_tensor(value)
    if tensor.dtype.base_dtype.name not in DTYPES:
        raise TypeError(
            f"PrintIdentity takes numbers and booleans, not {tensor.dtype.name}. Use tf.print, or cast it."
        )
    return tensor


@cache
def _warn_if_not_compiled() -> None:
    if not library.is_registered():
        warnings.warn(
            "tfnb's native op is missing or does not load, so PrintIdentity runs in Python: the same lines, "
            "but slower, and not in an exported model. Install a C++ compiler and reinstall tfnb.",
            RuntimeWarning,
            stacklevel=4,  # Past `print_identity` and its AutoGraph wrapper.
        )
