"""What guarding a training step needs: to see eager ops, and to run ops again on variables of its own."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.util import nest

from tfnb._tf import eager
from tfnb._tf.frames import drop_own_frames, module_of, outward
from tfnb._tf.functions import around_errors, calling_function, op_signature
from tfnb._tf.hooks import hook

# Called with an op's type or a function's name, its inputs, and its outputs or None if it has failed.
OpListener = Callable[[str, Sequence[Any], Sequence[Any] | None], None]


@contextmanager
def on_eager_ops(listener: OpListener) -> Iterator[None]:
    """Tell `listener` of each op and function that this thread runs eagerly."""
    thread = threading.get_ident()

    def callback(
        op: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        if graph is None:  # TensorFlow goes on to change the list of a function's outputs.
            listener(tf.compat.as_str(op), inputs, tuple(outputs or ()))

    def run(op: Any, num_outputs: int, inputs: Any, attrs: Any, ctx: Any, name: Any = None) -> Any:
        try:
            return execute.execute_with_callbacks(op, num_outputs, inputs, attrs, ctx, name)
        except tf.errors.OpError as error:
            if threading.get_ident() == thread:
                listener(tf.compat.as_str(op), inputs, None)
            drop_own_frames(error)
            raise

    def failing(error: Any) -> Any:
        """Most ops take a faster path than `run`, on which only their wrapper's frame has their inputs."""
        wrapper = next((one for one in outward(sys._getframe()) if ".ops.gen_" in module_of(one)), None)
        if wrapper and threading.get_ident() == thread and (op := re.search(r"\[Op:(\w+)\]", str(error))):
            with suppress(LookupError):
                arguments = [wrapper.f_locals.get(arg.name) for arg in op_signature(op[1]).input_arg]
                listener(op[1], tf.nest.flatten(arguments), None)
        return error

    context.context().add_op_callback(callback)
    try:
        with hook(execute, "execute", lambda _: run), around_errors(failing):
            yield
    finally:
        context.context().remove_op_callback(callback)


def said_by(error: Any) -> str:
    """What the kernel said, without all that TensorFlow puts around it in an `OpError`."""
    return str(error.message.rpartition("}} ")[2].partition(" [Op:")[0].strip().partition("\n")[0][:300])


def captured_inputs() -> int:
    """How many of the inputs of the hooked call, counted from the last, the function has captured."""
    return 0 if (function := calling_function()) is None else len(function.function_type.captures)


def variable_dtype(handle: Any) -> Any:
    """None if the handle is not a variable's."""
    data = getattr(handle, "_handle_data", None) if getattr(handle, "dtype", None) is tf.resource else None
    return tf.as_dtype(data.shape_and_type[0].dtype) if data is not None and data.shape_and_type else None


def variable_shape(handle: Any) -> tuple[int, ...] | None:
    """None if the handle does not give all of it."""
    shape = tf.TensorShape(handle._handle_data.shape_and_type[0].shape if variable_dtype(handle) else None)
    return tuple(shape) if shape.is_fully_defined() else None


def read_handle(handle: Any, dtype: Any) -> Any:
    """A variable's value. Neither a tape nor `enable_check_numerics` hears of it."""
    return eager.execute("ReadVariableOp", 1, [(handle, 0)], ("dtype", dtype.as_datatype_enum))[0]


def named_variable(name: str, dtype: Any, device: str) -> Any:
    """The handle of the variable that graphs know by this shared name. It lasts until it is destroyed."""
    attrs = ("dtype", dtype.as_datatype_enum, "shape", None, "shared_name", name)
    return eager.execute("VarHandleOp", 1, [], attrs, device)[0]


def destroy_variable(handle: Any) -> None:
    eager.execute("DestroyResourceOp", 0, [(handle, 0)], ("ignore_lookup_error", True), handle.device)


def scratch_variable(value: Any, *device: str) -> Any:
    """The handle of a new variable, by default on the host. No creator, strategy or tape hears of it."""
    dtype = tf.as_dtype(value.dtype).as_datatype_enum
    attrs = ("dtype", dtype, "shape", list(value.shape), "shared_name", context.anonymous_name())
    [handle] = eager.execute("VarHandleOp", 1, [], attrs, *device)
    eager.execute("AssignVariableOp", 0, [(handle, 0), (value, dtype)], ("dtype", dtype), *device)
    return handle


def shape_of(value: Any) -> Any:
    """Of an array or an eager tensor, as a tuple. A `TensorShape` is slow to make and to compare."""
    return value._shape_tuple() if type(value) is eager.EagerTensor else value.shape


def view_of(tensor: Any) -> Any:
    """An eager tensor's values, uncopied if it is on the host; None for a list or a handle."""
    if not isinstance(tensor, eager.EagerTensor) or tensor._datatype_enum() in eager.HANDLES:
        return None
    return eager.as_array(tensor._numpy())


def arrays_given_to_fit(frame: FrameType) -> dict[str, Any]:
    """The data of the Keras `fit` that is running at or above `frame`, by names like `y` and `x['age']`."""
    fits = (one for one in outward(frame) if one.f_code.co_name == "fit" and "keras." in module_of(one))
    given = next((fit.f_locals for fit in fits), {})
    return {
        name + "".join(f"[{key!r}]" for key in path): thing
        for name in ("x", "y", "sample_weight")
        for path, thing in nest.flatten_with_tuple_paths(given.get(name))
    }


def sublayers(layer: Any) -> list[Any]:
    return list(layer._flatten_layers(include_self=False, recursive=False))
