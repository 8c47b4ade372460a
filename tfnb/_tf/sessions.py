"""Where every way of running a `tf.compat.v1.Session` ends up, and how to make such a run in another way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import tensorflow as tf
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.client.session import BaseSession

from tfnb._tf.frames import drop_own_frames
from tfnb._tf.hooks import hook

RunOptions = config_pb2.RunOptions
_Plan = config_pb2.CallableOptions


class Request(NamedTuple):
    """The names of what one run feeds, fetches and only executes."""

    feeds: tuple[str, ...]
    fetches: tuple[str, ...]
    targets: tuple[str, ...] = ()
    connections: tuple[tuple[str, str], ...] = ()  # The readers of each first tensor read the second.


@dataclass(frozen=True, slots=True)
class Step:
    """A run that the program has asked for. `request` is None for a partial run or an older callable."""

    session: Any
    as_asked: Callable[[], Any]
    request: Request | None = None
    feeds: Mapping[str, Any] = field(default_factory=dict)
    options: bytes = b""  # A serialised `RunOptions`.
    metadata: Any = None
    is_callable: bool = False


class Runner:
    """Makes other runs than the program asked for. Only a callable can connect tensors anew."""

    def __init__(self) -> None:
        self._handles: WeakKeyDictionary[Any, dict[tuple[Request, bytes], int]] = WeakKeyDictionary()

    def prepare(self, session: Any, request: Request, options: bytes) -> int:
        """Prune, optimise and place a run's graph, as running it would, and run nothing."""
        handles = self._handles.setdefault(session, {})
        if (request, options) not in handles:
            plan = _Plan(feed=request.feeds, fetch=request.fetches, target=request.targets)
            plan.run_options.ParseFromString(options)
            for old, new in request.connections:
                plan.tensor_connection.add(from_tensor=new, to_tensor=old)
            session._extend_graph()
            with _buffer(plan.SerializeToString()) as buffer:
                handles[request, options] = c_api.TF_SessionMakeCallable(session._session, buffer)
        return handles[request, options]

    def run(self, step: Step, request: Request, feeds: Mapping[str, Any], options: bytes) -> list[Any]:
        """The values of the request's fetches."""
        session, values = step.session, tuple(map(feeds.get, request.feeds))
        if not (request.fetches or request.targets):
            return []
        if request.connections or step.is_callable:
            handle = self.prepare(session, request, options)
            return list(c_api.TF_SessionRunCallable(session._session, handle, values, step.metadata))

        def output(name: str) -> Any:
            return session.graph.get_tensor_by_name(name)._as_tf_output()

        fed = dict(zip(map(output, request.feeds), values, strict=True))  # A callable aborts on a handle.
        fetches = list(map(output, request.fetches))
        targets = [session.graph.get_operation_by_name(name)._c_op for name in request.targets]
        with _buffer(options) as buffer:
            run = c_api.TF_SessionRun_wrapper
            return list(run(session._session, buffer, fed, fetches, targets, step.metadata))

    def release(self, session: Any) -> None:
        for handle in self._handles.pop(session, {}).values():
            if not session._closed:
                c_api.TF_SessionReleaseCallable(session._session, handle)

    def close(self) -> None:
        for session in list(self._handles):
            self.release(session)


@contextmanager
def around_steps(handle: Callable[[Step], Any]) -> Iterator[None]:
    """Leave each run of any session to `handle`, which gives its results."""
    plans: WeakKeyDictionary[Any, tuple[Request, bytes]] = WeakKeyDictionary()

    def wrap_run(original: Any) -> Any:
        def run(session: Any, options: Any, feeds: Any, fetches: Any, targets: Any, metadata: Any) -> Any:
            fed = {_tensor_name(tensor): value for tensor, value in feeds.items()}
            names = tuple(map(_tensor_name, fetches)), tuple(map(c_api.TF_OperationName, targets))
            request = Request(tuple(sorted(fed)), *names)
            settings = c_api.TF_GetBuffer(options) if options else b""
            as_asked = partial(original, session, options, feeds, fetches, targets, metadata)
            try:
                return handle(Step(session, as_asked, request, fed, settings, metadata))
            except tf.errors.OpError as error:
                drop_own_frames(error)
                raise

        return run

    def wrap_partial_run(original: Any) -> Any:
        return lambda session, *args: handle(Step(session, lambda: original(session, *args)))

    def wrap_make(original: Any) -> Any:
        def make(session: Any, plan: Any) -> Any:
            function = original(session, plan)
            connections = tuple((link.to_tensor, link.from_tensor) for link in plan.tensor_connection)
            request = Request(tuple(plan.feed), tuple(plan.fetch), tuple(plan.target), connections)
            plans[function] = request, plan.run_options.SerializeToString()
            return function

        return make

    def wrap_call(original: Any) -> Any:
        def call(function: Any, *args: object, **kwargs: object) -> Any:
            # A run that is made in another way would leave the caller's `run_metadata` empty.
            request, options = (None, b"") if kwargs.get("run_metadata") else plans.get(function, (None, b""))
            fed = dict(zip(request.feeds, args, strict=False)) if request else {}
            as_asked = partial(original, function, *args, **kwargs)
            return handle(Step(function._session, as_asked, request, fed, options, is_callable=True))

        return call

    with ExitStack() as hooks:
        hooks.enter_context(hook(BaseSession, "_call_tf_sessionrun", wrap_run))
        hooks.enter_context(hook(BaseSession, "_call_tf_sessionprun", wrap_partial_run))
        hooks.enter_context(hook(BaseSession, "_make_callable_from_options", wrap_make))
        hooks.enter_context(hook(BaseSession._Callable, "__call__", wrap_call))  # `tf_keras` runs by these.
        yield


def function_definition(graph: Any, name: str) -> Any:
    """The `FunctionDef` of a function in a graph's library, traced or imported."""
    return graph._get_function(name).cached_definition


def is_in_branch(op: Any) -> bool:
    """Whether an op is inside a `cond` or a loop of the old kind, which are made of `Switch` ops."""
    return op._control_flow_context is not None


@contextmanager
def _buffer(content: bytes) -> Iterator[Any]:
    buffer = c_api.TF_NewBufferFromString(content)
    try:
        yield buffer
    finally:
        c_api.TF_DeleteBuffer(buffer)


def _tensor_name(output: Any) -> str:
    return f"{c_api.TF_OperationName(output.oper)}:{output.index}"
