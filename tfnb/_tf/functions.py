"""Graph functions in the eager runtime: their definitions and stack traces, their calls, and callbacks."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import tensorflow as tf

from tfnb._tf.aliases import (
    AtomicFunction,
    ConcreteFunction,
    FunctionProto,
    OpError,
    OpProto,
    TfGraph,
    TfTensor,
)
from tfnb._tf.frames import locals_of, module_of, outward
from tfnb._tf.hooks import Wrap, hook
from tfnb._tf.private import optional, private, report_loss, require

atomic_function = private("python.eager.polymorphic_function.atomic_function")
autograph = private("python.autograph.impl.api")
context = private("python.eager.context")
core = private("python.eager.core")
op_def_library = private("python.framework.op_def_library")
op_def_registry = private("python.framework.op_def_registry")
script_ops = private("python.ops.script_ops")
tf_stack = private("python.util.tf_stack")

Position = tuple[str, int]  # A file and a line, as Python numbers it.
FunctionDef: Any = type(tf.compat.v1.GraphDef().library.function.add())
runtime = private("python.eager.context", "context")

CONVERTED = "__autograph_generated_file"

_NO_LINES = "Prints and checks there may lack their lines, and the names that come from those."
_NO_NOTES = "Functions lose their summaries that have no writer, and what is known of layers and gradients."
_TWINS_IN_ERRORS = "An error's message may name tfnb's copy of a function."


def eager_mode() -> AbstractContextManager[object]:
    """Run ops at once within the block, even where a graph is being built."""
    return nullcontext() if tf.executing_eagerly() else context.eager_mode()


def around_calls(wrap: Wrap) -> AbstractContextManager[None]:
    """Hook `call_function(runtime, name, tensor_inputs, num_outputs)`, by which Python runs any function."""
    require(atomic_function, "AtomicFunction")
    require(context.Context, "add_function_def remove_function get_function_def device_spec")
    return hook(context.Context, "call_function", wrap, takes="self name tensor_inputs num_outputs")


def before_calls(listener: Callable[[str, Sequence[Any]], object]) -> AbstractContextManager[None]:
    """Call `listener(name, inputs)` before each eager call of a graph function. It needs no open capture."""

    def wrap(call_flat: Any) -> Any:
        def call(function: AtomicFunction, *inputs: TfTensor) -> Any:
            if tf.executing_eagerly():
                listener(tf.compat.as_str(function.name), inputs)
            return call_flat(function, *inputs)

        return call

    require(atomic_function.AtomicFunction, "name")
    return hook(atomic_function.AtomicFunction, "call_flat", wrap, takes="self args")


@contextmanager
def around_errors(change: Callable[[OpError], OpError]) -> Iterator[None]:
    """Raise `change(error)` for each error of an eager op. Those of function calls do not come this way."""

    def wrap(make: Callable[..., Any]) -> Callable[..., Any]:
        def _status_to_exception(*args: object, **kwargs: object) -> OpError:
            error = make(*args, **kwargs)
            with optional("the errors of ops", _TWINS_IN_ERRORS):
                return change(error)
            return error

        return _status_to_exception

    with ExitStack() as hooks:
        with optional("the errors of ops", _TWINS_IN_ERRORS):
            hooks.enter_context(hook(core, "_status_to_exception", wrap))
        yield


@contextmanager
def on_definition(listener: Callable[[str, Any], object]) -> Iterator[None]:
    """Call `listener(name, graph)` whenever a traced graph becomes a function."""

    def wrap(from_func_graph: Any) -> Any:
        def define(name: str | bytes, graph: TfGraph, *args: object, **kwargs: object) -> AtomicFunction:
            function = from_func_graph(name, graph, *args, **kwargs)
            with optional("tracing", _NO_NOTES):
                listener(tf.compat.as_str(function.name), graph)
            return function

        return define

    with ExitStack() as hooks:
        with optional("tracing", _NO_NOTES):
            hooks.enter_context(hook(atomic_function, "from_func_graph", wrap, takes="name graph ..."))
        yield


def outermost_trace(graph: TfGraph) -> tuple[CodeType, dict[str, tuple[str, str]]] | None:
    """For a listener of `on_definition`: the code that a call from Python has just traced, and its arguments.

    Each argument has its kind, "shape" for tensors and otherwise its type, and a text that tells it apart.
    """
    frames = (
        frame for frame in outward(sys._getframe()) if frame.f_code.co_name == "_create_concrete_function"
    )
    given = locals_of(next(frames, None))
    if given.get("traced_func_graph") is not graph or not tf.executing_eagerly():
        return None
    function = tf.__internal__.decorator.unwrap(given["tracing_options"].python_function)[1]
    function = getattr(function, "__original_wrapped__", function)
    if not isinstance(code := getattr(inspect.unwrap(function), "__code__", None), CodeType):
        return None
    arguments = {}
    for name, parameter in given["function_type"].parameters.items():
        kind, values = (
            parameter.type_constraint,
            tf.nest.flatten(given["placeholder_bound_args"].arguments.get(name)),
        )
        python = [type(value).__name__ for value in values if not tf.is_tensor(value) and value is not None]
        arguments[name] = python[0] if python else "shape", f"{kind!r:.2000}"
    return code, arguments


def calling_function() -> AtomicFunction:
    """The `AtomicFunction` that is making the hooked call, if any. It lives as long as its registration."""
    frame = next(frame for frame in outward(sys._getframe()) if not module_of(frame).startswith("tfnb."))
    caller = frame.f_locals.get("self")
    return caller if isinstance(caller, atomic_function.AtomicFunction) else None


def atomic_of(concrete_function: ConcreteFunction) -> AtomicFunction:
    return concrete_function._inference_function


def divert(function: AtomicFunction, call: Callable[..., Any]) -> None:
    """Have one `AtomicFunction` make its eager calls through `call`. Graphs and exports still embed it."""
    if not isinstance(function._bound_context, _Diversion):
        function._bound_context = _Diversion(function._bound_context, call)


class _Diversion:
    def __init__(self, real: Any, call: Callable[..., Any]) -> None:
        self._real, self.call_function = real, call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def seeding() -> object:
    """An object that `tf.random.set_seed` replaces, which shows that every random op has been reset."""
    return getattr(runtime(), "_rng", None)


def edit_message(error: OpError, edit: Callable[[str], str]) -> OpError:
    """Change the text of an `OpError` in place."""
    if isinstance(before := getattr(error, "message", None), str):
        after = edit(before)  # `message` cannot be set, and what holds it has a private name.
        error.__dict__.update({name: after for name, value in vars(error).items() if value is before})
    return error


@cache
def op_signature(op: str) -> OpProto:
    """The `OpDef` of an op. Raises LookupError for a function, whose name a node may give as its op."""
    try:
        signature = op_def_registry.get(op)
    except (AttributeError, TypeError):  # The public way is much slower.
        signature = None
        with suppress(RuntimeError, tf.errors.NotFoundError):
            signature = tf.Graph().op_def_for_type(op)
    if signature is None:
        raise LookupError(op)  # Not None, which `cache` would keep for every function ever called.
    return signature


def add_op(
    op: str, inputs: Sequence[TfTensor], dtypes: Sequence[int], attributes: Sequence[Any]
) -> list[TfTensor]:
    """Add an op to the graph that is being traced. `attributes` are as eager execution takes them."""
    kinds = {attribute.name: attribute.type for attribute in op_signature(op).attr}
    values = {
        name: op_def_library.value_to_attr_value(value, kinds[name], name)
        for name, value in zip(attributes[::2], attributes[1::2], strict=True)
        if name in kinds and (value is not None or kinds[name] == "shape")
    }
    graph = tf.compat.v1.get_default_graph()
    return list(graph.create_op(op, list(inputs), list(map(tf.as_dtype, dtypes)), attrs=values).outputs)


def callback_token(callback: Callable[..., object]) -> str:
    """The token by which a `PyFunc` node calls `callback`. TensorFlow holds the callback weakly."""
    return str(script_ops._py_funcs.insert(callback))


def registered_function(name: str) -> FunctionProto:
    """A copy of the `FunctionDef` that the eager runtime has under `name`."""
    return runtime().get_function_def(name)


def compile_error(name: str, inputs: Sequence[TfTensor]) -> str:
    """Why XLA cannot compile a registered function for such inputs; empty if it can. Nothing runs."""
    context = runtime()
    device = (
        next(iter(tf.config.list_logical_devices("GPU")), None) or tf.config.list_logical_devices("CPU")[0]
    )
    given = {
        "device_name": device.name,
        "platform_name": None,
        "function_name": name,
        "stage": "optimized_hlo",
    }
    given |= {"flat_args": list(inputs), "captured_inputs": []}
    try:
        context.get_compiler_ir(
            **{key: given[key] for key in inspect.signature(context.get_compiler_ir).parameters}
        )
    except (ValueError, tf.errors.OpError) as error:
        return str(error)
    return ""


def function_names() -> set[str]:
    """The names of all registered functions. Asking does not start a runtime that has not started yet."""
    return set(runtime().list_function_names()) if runtime()._initialized else set()


def has_remote_devices() -> bool:
    """Whether functions may run in other processes, where a tap could not call back."""
    return runtime()._server_def is not None


class CallSetting(NamedTuple):
    """The device, replica and mode in which a function is being called."""

    device: str  # See `compiling_device`.
    replica: str
    remote: bool
    op_callbacks: bool  # Something, such as `enable_check_numerics`, is shown all that the call returns.


def setting() -> CallSetting:
    """The setting of a call on this thread. It must be fast, since it runs at every watched step."""
    context = runtime()
    device = compiling_device() if context.device_name else ""
    return _setting(device, current_replica(), context._server_def is not None, bool(context.op_callbacks))


_setting = cache(CallSetting)


def compiling_device() -> str:
    """This thread's device if, like a TPU, it has XLA compile any function that is called on it."""
    spec = runtime().device_spec
    return str(spec.to_string()) if spec.device_type in ("TPU", "XLA_CPU", "XLA_GPU") else ""


def current_replica() -> str:
    """`replica0` and so on, in the Python code of one among several replicas."""
    try:
        if not tf.compat.v1.get_default_graph()._distribution_strategy_stack:
            return ""
    except AttributeError:  # Only a short cut is lost.
        pass
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return ""
    try:  # The public attribute would add an op to the graph.
        return f"replica{tf.get_static_value(replica._replica_id_in_sync_group)}"
    except AttributeError as error:
        report_loss("replicas", error, "Their prints may share a series.")
        return ""


def replica_number() -> int:
    """The number, within this process, of the replica whose Python code is running. 0 if there is one."""
    if not (name := current_replica()):
        return 0
    return int(name.removeprefix("replica")) % len(tf.distribute.get_strategy().extended.worker_devices)


def position_of(frame: FrameType) -> Position:
    """A frame's file and line. For code that AutoGraph converted, those of the original code."""
    position = frame.f_code.co_filename, frame.f_lineno
    if CONVERTED not in position[0]:
        return position
    try:
        mapper = tf_stack._source_mapper_stacks[threading.get_ident()][-1]
        file, line, *_ = mapper.get_effective_source_map().get(position, position)
    except Exception:
        return _as_written(position)
    return _as_written((file, line))


def node_traces(function: str) -> Callable[[str], list[Position]]:
    """Gives the stack at which a function's node was made: innermost first, without TensorFlow's frames."""
    info = None
    with optional("the stack traces of functions", _NO_LINES), suppress(tf.errors.NotFoundError):
        info = runtime().get_graph_debug_info(function) if runtime()._initialized else None

    def trace(node: str) -> list[Position]:
        try:
            return [] if info is None else _trace_in(info, node)
        except Exception as error:
            report_loss("the stack traces of functions", error, _NO_LINES)
            return []

    return trace


def op_trace(graph: TfGraph, name: str) -> list[Position] | None:
    """As `node_traces`, for one op of a live `FuncGraph`. None if it has no such op."""
    with suppress(KeyError, AttributeError):
        frames = graph.get_operation_by_name(name).traceback.get_user_frames()
        return [_as_written((frame.filename, frame.lineno)) for frame in reversed(list(frames))]
    return None


def _trace_in(info: Any, node: str) -> list[Position]:
    if node in info.name_to_trace_id:
        frames = [info.frames_by_id[i] for i in info.traces_by_id[info.name_to_trace_id[node]].frame_id]
    else:
        frames = info.traces[node].file_line_cols if node in info.traces else []
    return [_as_written((info.files[frame.file_index], frame.line)) for frame in reversed(frames)]


def _as_written(position: Position) -> Position:
    """Map a converted line back to its original. TensorFlow does not do so on a replica's thread."""
    if CONVERTED in position[0]:
        with optional("the code that AutoGraph converts", _NO_LINES):
            for factories in list(autograph._TRANSPILER._cache._cache.values()):
                for factory in list(factories.values()):
                    if (origin := factory.source_map.get(position)) is not None:
                        return origin.loc.filename, origin.loc.lineno
    return position
