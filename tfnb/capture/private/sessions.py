"""Where every way of running a `tf.compat.v1.Session` ends up, and what a session will really run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.client.session import BaseSession

from tfnb.capture.hooks import wrapped
from tfnb.capture.private.stacks import drop_own_frames

RunOptions = config_pb2.RunOptions


class Request(NamedTuple):
    """The names of what one run feeds, fetches and only executes."""

    feeds: tuple[str, ...]
    fetches: tuple[str, ...]
    targets: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Run:
    """One run, yet to be made. `execute` makes it, with other `RunOptions` if it is given some."""

    session: Any
    request: Request | None  # None if TensorFlow does not tell: a partial run, or an older callable.
    options: bytes
    execute: Callable[[bytes | None], Any]


@contextmanager
def around_runs(handle: Callable[[Run], Any]) -> Iterator[None]:
    """Leave each run of any session to `handle`, which gives its results."""
    made: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    variants: weakref.WeakKeyDictionary[Any, dict[bytes, Any]] = weakref.WeakKeyDictionary()

    def wrap_run(original: Any) -> Any:
        def run(session: Any, options: Any, feeds: Any, fetches: Any, targets: Any, metadata: Any) -> Any:
            def execute(other: bytes | None) -> Any:
                with ExitStack() as stack:
                    buffer = options if other is None else stack.enter_context(c_buffer(other))
                    return original(session, buffer, feeds, fetches, targets, metadata)

            # A session numbers its feeds in sorted order, and names nodes by those numbers.
            names = tuple(sorted(map(tensor_name, feeds))), tuple(map(tensor_name, fetches))
            request = Request(*names, tuple(map(c_api.TF_OperationName, targets)))
            try:
                return handle(Run(session, request, c_api.TF_GetBuffer(options) if options else b"", execute))
            except tf.errors.OpError as error:
                drop_own_frames(error)
                raise

        return run

    def wrap_partial_run(original: Any) -> Any:
        return lambda session, *args: handle(Run(session, None, b"", lambda _: original(session, *args)))

    def wrap_make(original: Any) -> Any:
        def make(session: Any, options: Any) -> Any:
            function = original(session, options)
            made[function] = config_pb2.CallableOptions.FromString(options.SerializeToString())
            return function

        return make

    def wrap_call(original: Any) -> Any:
        def call(function: Any, *args: object, **kwargs: object) -> Any:
            plan: Any = made.get(function)

            def execute(other: bytes | None) -> Any:
                chosen = function
                if other is not None and (chosen := variants.setdefault(function, {}).get(other)) is None:
                    options = config_pb2.CallableOptions.FromString(plan.SerializeToString())
                    options.run_options.ParseFromString(other)
                    chosen = variants[function][other] = BaseSession._Callable(function._session, options)
                return original(chosen, *args, **kwargs)

            if plan is None:
                return handle(Run(function._session, None, b"", execute))
            request = Request(tuple(plan.feed), tuple(plan.fetch), tuple(plan.target))
            return handle(Run(function._session, request, plan.run_options.SerializeToString(), execute))

        return call

    with (
        wrapped(BaseSession, "_call_tf_sessionrun", wrap_run),
        wrapped(BaseSession, "_call_tf_sessionprun", wrap_partial_run),
        wrapped(BaseSession, "_make_callable_from_options", wrap_make),
        wrapped(BaseSession._Callable, "__call__", wrap_call),  # tf_keras runs its graphs by these.
    ):
        yield


def prepare(session: Any, request: Request, options: Any) -> None:
    """Prune, optimise and place a run's graph, as running it would, and run nothing."""
    plan = config_pb2.CallableOptions(
        feed=request.feeds, fetch=request.fetches, target=request.targets, run_options=options
    )
    session._extend_graph()
    BaseSession._Callable(session, plan)


def function_definition(graph: Any, name: str) -> Any:
    """The `FunctionDef` of a function in a graph's library, or None."""
    function = graph._get_function(name)
    return function and function.cached_definition


def function_graph(graph: Any, name: str) -> Any:
    return graph._get_function(name).graph


def is_stateful(op: Any) -> bool:
    return bool(op._is_stateful)


def is_in_branch(op: Any, graph: Any) -> bool:
    """Whether an op is inside a `cond` or a loop of `graph`, of either kind."""
    return op.graph is not graph or op._control_flow_context is not None


def tensor_name(output: Any) -> str:
    """The name of a `TF_Output`."""
    return f"{c_api.TF_OperationName(output.oper)}:{output.index}"


@contextmanager
def c_buffer(data: bytes) -> Iterator[Any]:
    """A serialised message as the C API takes it."""
    buffer = c_api.TF_NewBufferFromString(data) if data else None
    try:
        yield buffer
    finally:
        if buffer is not None:
            c_api.TF_DeleteBuffer(buffer)
