"""What explaining a check in a `Session` needs: to stand before each run, and to run it in other ways."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.client import session as sessions

from tfnb.capture.hooks import wrapped
from tfnb.capture.private.checks import diverted
from tfnb.capture.private.sessions import Request, c_buffer, tensor_name
from tfnb.capture.private.stacks import drop_own_frames


@dataclass(frozen=True, slots=True)
class Step:
    """One run of a session. Tensors and ops go by their names."""

    session: Any
    fetches: Sequence[str]
    targets: Sequence[str] = ()
    feeds: Mapping[str, Any] = field(default_factory=dict)
    options: bytes = b""  # A serialised `RunOptions`.
    metadata: Any = None
    connections: Mapping[str, str] = field(default_factory=dict)  # Readers of each key read its value.

    @property
    def request(self) -> Request:
        return Request(tuple(sorted(self.feeds)), tuple(self.fetches), tuple(self.targets))


Execute = Callable[[Step], list[Any]]
Around = Callable[[Step, Execute], list[Any]]


@contextmanager
def around_steps(choose: Callable[[Step], Around | None]) -> Iterator[None]:
    """Before each `Session.run`, ask `choose` for a function to do the run in its place."""
    connecting = threading.local()

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        def execute(step: Step) -> Any:
            graph = step.session.graph
            targets = [graph.get_operation_by_name(name) for name in step.targets]
            fetches = [graph.get_tensor_by_name(name) for name in step.fetches]
            feeds = {graph.get_tensor_by_name(name).ref(): value for name, value in step.feeds.items()}
            connecting.step = step if step.connections else None
            try:
                with c_buffer(step.options) as options:
                    return original(step.session, None, targets, fetches, feeds, options, step.metadata)
            finally:
                connecting.step = None

        def _do_run(
            session: Any, handle: Any, targets: Any, fetches: Any, feeds: Any, options: Any, metadata: Any
        ) -> Any:
            step = Step(
                session,
                [tensor.name for tensor in fetches],
                [op.name for op in targets],
                {reference.deref().name: value for reference, value in feeds.items()},
                c_api.TF_GetBuffer(options) if options else b"",
                metadata,
            )

            def execute_any(other: Step) -> Any:
                given = (handle, targets, fetches, feeds, options, metadata)
                return original(session, *given) if other is step else execute(other)

            try:
                around = choose(step) if handle is None else None
                return execute_any(step) if around is None else around(step, execute_any)
            except BaseException as error:
                drop_own_frames(error)
                raise

        return _do_run

    @lru_cache(maxsize=16)
    def prepared(session: Any, request: bytes) -> Any:
        return sessions.BaseSession._Callable(session, config_pb2.CallableOptions.FromString(request))

    def run_connected(
        handle: Any, options: Any, feeds: Any, fetches: Any, targets: Any, metadata: Any
    ) -> Any:
        """Only a callable can connect one tensor to the readers of another."""
        step = connecting.step
        request = config_pb2.CallableOptions(
            feed=map(tensor_name, feeds),
            fetch=map(tensor_name, fetches),
            target=map(c_api.TF_OperationName, targets),
            tensor_connection=[
                {"from_tensor": new, "to_tensor": old} for old, new in step.connections.items()
            ],
        )
        request.run_options.ParseFromString(c_api.TF_GetBuffer(options) if options else b"")
        function = prepared(step.session, request.SerializeToString())
        return c_api.TF_SessionRunCallable(handle, function._handle, tuple(feeds.values()), metadata)

    def is_connecting() -> bool:
        return getattr(connecting, "step", None) is not None

    with (
        wrapped(sessions.BaseSession, "_do_run", wrap),
        diverted(sessions, "tf_session.TF_SessionRun_wrapper", lambda _: run_connected, is_connecting),
    ):
        yield
