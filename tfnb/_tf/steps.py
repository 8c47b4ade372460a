"""Tools for recording a step: listening to eager ops, reading tensors cheaply, relaying an iterator."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds enums, at 2% of a small step.
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfnb._tf import eager
from tfnb._tf.aliases import AtomicFunction, Handle, NodeProto, OpError, TensorSpec, TfTensor
from tfnb._tf.frames import drop_own_frames, module_of, outward
from tfnb._tf.functions import around_errors, atomic_of, callback_token, op_signature, runtime
from tfnb._tf.hooks import hook
from tfnb._tf.private import private

_execute = private("python.eager.execute")
_dataset_ops = private("python.ops.gen_dataset_ops")

# Is called with an op's type or a function's name, its inputs, its attributes and its outputs.
OpListener = Callable[[str, Sequence[Any], tuple[Any, ...], Sequence[Any]], None]
FailureListener = Callable[[str, Sequence[Any], Exception], None]  # An op's type, inputs and error.


@contextmanager
def on_eager_ops(
    ran: OpListener, failed: FailureListener, fault: Callable[[Exception], None]
) -> Iterator[None]:
    """Tell of each op and function that this thread runs eagerly. What a listener raises goes to `fault`."""
    thread, with_callbacks = threading.get_ident(), _execute.execute_with_callbacks

    def callback(
        op: Any, inputs: Any, attrs: Any, outputs: TfTensor, op_name: Any = None, graph: Any = None
    ) -> None:
        if graph is None:
            try:
                ran(op, inputs, attrs, outputs or ())
            except Exception as error:
                fault(error)

    def tell_of_failure(op: str, inputs: Sequence[Any], error: Exception) -> None:
        try:
            if threading.get_ident() == thread:
                failed(op, inputs, error)
        except Exception as own:
            fault(own)

    def run(op: Any, num_outputs: int, inputs: Any, attrs: Any, ctx: Any, name: Any = None) -> Any:
        try:
            return with_callbacks(op, num_outputs, inputs, attrs, ctx, name)
        except tf.errors.OpError as error:
            tell_of_failure(tf.compat.as_str(op), inputs, error)
            drop_own_frames(error)
            raise

    def failing(error: OpError) -> OpError:
        """Report an error on the fast path, which bypasses `run`. Only the wrapper's frame has the inputs."""
        try:
            if (found := failed_op(outward(sys._getframe()), error)) is not None:
                tell_of_failure(*found, error)
        except Exception as own:
            fault(own)
        return error

    runtime().add_op_callback(callback)
    try:
        with hook(_execute, "execute", lambda _: run), around_errors(failing):
            yield
    finally:
        with suppress(KeyError):  # The capture has ended on another thread.
            runtime().remove_op_callback(callback)


def failed_op(frames: Iterable[FrameType], error: BaseException) -> tuple[str, Sequence[Any]] | None:
    """The eager op that has raised, with its inputs, if its wrapper is among the frames."""
    wrapper = next((frame for frame in frames if ".ops.gen_" in module_of(frame)), None)
    if wrapper and (op := re.search(r"\[Op:(\w+)\]", str(error))):
        with suppress(LookupError):
            names = [argument.name for argument in op_signature(op[1]).input_arg]
            return op[1], tf.nest.flatten([wrapper.f_locals.get(name) for name in names])
    return None


def failed_call(frames: Iterable[FrameType]) -> tuple[Any, Sequence[Any]] | None:
    """The `AtomicFunction` whose eager call has raised in these frames, with its inputs."""
    calls = (frame.f_locals for frame in frames if frame.f_code.co_name == "call_flat")
    found = next(
        (call for call in calls if all(type(one) is eager.EagerTensor for one in call["args"])), None
    )
    return None if found is None else (found["self"], list(found["args"]))


def kernel_message(error: OpError) -> str:
    """The kernel's own message, without the text that TensorFlow puts around it in an `OpError`."""
    return str(error.message.rpartition("}} ")[2].partition(" [Op:")[0].strip().partition("\n")[0][:300])


def call_attributes() -> tuple[Any, ...]:
    """The attributes that Python calls a function with. With others, TensorFlow would optimise it again."""
    return tuple(part for pair in runtime().function_call_options.as_attrs().items() for part in pair)


def capture_count(function: AtomicFunction) -> int:
    """How many of an `AtomicFunction`'s inputs, counted from the last, it has captured."""
    return len(function.function_type.captures)


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of an array or an eager tensor. A `TensorShape` is slow to make and to compare."""
    return value._shape_tuple() if type(value) is eager.EagerTensor else value.shape  # type: ignore[no-any-return]


class Form(msgspec.Struct, gc=False):
    """An eager tensor's `uid`, the number of its dtype, and its shape."""

    number: int
    dtype: int
    shape: tuple[int, ...]


def form_of(tensor: TfTensor) -> Form:
    return Form(tensor._id, tensor._datatype_enum(), tensor._shape_tuple())


def size_of(values: Iterable[Any]) -> int:
    """The bytes of some eager tensors or arrays. A None counts as 0."""
    size = 0
    for value in values:
        if type(value) is eager.EagerTensor:
            size += value._num_elements() * _item_size(value._datatype_enum())
        elif value is not None:
            size += value.nbytes
    return size


@cache
def _item_size(dtype: int) -> int:
    return 0 if dtype in eager.HANDLES else int(tf.as_dtype(dtype).size)


def view_of(tensor: TfTensor) -> Any:
    """An eager tensor's values, uncopied if it is on the host; None for a list or a handle."""
    if type(tensor) is not eager.EagerTensor or tensor._datatype_enum() in eager.HANDLES:
        return None
    return eager.as_array(tensor._numpy())


def array_of(value: Any) -> Any:
    """As `view_of`, for a value that may be an array already."""
    return value if isinstance(value, np.ndarray) else view_of(value)


def relay(iterator: Handle, node: NodeProto, drawn: Callable[..., None]) -> tuple[Any, Any]:
    """An iterator's handle that passes on the elements of `iterator`, and its owner, which must be held.

    It draws an element only when it is asked for one, and calls `drawn` with its arrays. `node` is the
    `NodeDef` that would have read `iterator`.
    """
    types = [tf.as_dtype(number) for number in node.attr["output_types"].list.type]
    specs = [tf.TensorSpec(*pair) for pair in zip(node.attr["output_shapes"].list.shape, types, strict=True)]
    shapes = [spec.shape for spec in specs]

    def draw(_: Any, source: Handle) -> TfTensor:
        element = _dataset_ops.iterator_get_next(source, types, shapes)
        readable = [part for part in element if part.dtype.as_datatype_enum not in eager.HANDLES]
        with tf.control_dependencies([tf.raw_ops.PyFunc(input=readable, token=token, Tout=[])]):
            return [tf.identity(part) for part in element]

    token, options = callback_token(drawn), tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.apply_default_optimizations = False
    signature = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.resource)
    function = tf.function(draw, autograph=False).get_concrete_function(*signature)
    with tf.device(iterator.device):
        turns = tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(0).repeat())
        # Unless it has to preserve the cardinality, a `map` ends when its function runs out of data.
        variant = _dataset_ops.map_dataset(
            turns, [iterator], function, types, shapes, preserve_cardinality=False
        )
        owner = iter(tf.data.experimental.from_variant(variant, tuple(specs)).with_options(options))
    return owner._iterator_resource, (owner, function, drawn)


class PrivateFunction:
    """A function of tfnb's own, traced once. It is run past every hook, and gives a list of tensors."""

    def __init__(self, function: Callable[..., list[TfTensor]], specs: Sequence[TensorSpec]) -> None:
        self._concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
        self._name, self._attributes = tf.compat.as_str(atomic_of(self._concrete).name), call_attributes()
        self._dtypes = [spec.dtype.as_datatype_enum for spec in specs]
        self._captured = [(tensor, 0) for tensor in self._concrete.captured_inputs]

    def __call__(self, arrays: Sequence[Any]) -> list[TfTensor]:
        inputs = *zip(arrays, self._dtypes, strict=True), *self._captured
        return eager.execute(self._name, len(self._concrete.outputs), inputs, self._attributes, "")


class Uninterrupted:
    """Puts off an interrupt until the end of a `with` block. A second interrupt is not put off."""

    __slots__ = ("_frame", "_handler")

    def __enter__(self) -> None:
        self._frame = self._handler = None
        if callable(signal.getsignal(signal.SIGINT)):
            try:  # noqa: SIM105  # `suppress` would take longer than the rest.
                self._handler = signal.signal(signal.SIGINT, self._caught)
            except ValueError:  # Only the main thread is interrupted.
                pass

    def __exit__(self, *_: object) -> None:
        if self._handler is not None:
            signal.signal(signal.SIGINT, self._handler)
            if self._frame is not None:
                self._handler(signal.SIGINT, self._frame)

    def _caught(self, number: int, frame: Any) -> None:
        earlier, self._frame = self._frame, None if self._frame else frame
        if earlier is not None:
            self._handler(number, frame)
