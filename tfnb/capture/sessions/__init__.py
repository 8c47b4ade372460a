"""The route into `tf.compat.v1.Session`.

A session holds its own copy of the graph, and its variables with it, so there can be no twin. Instead a run
that prints is given debug watches (`dumps`) on the prints' inputs, the prints' own text is held back
(`streams`), and both are matched up when the run returns or fails (`plan`). Other runs are left alone.
"""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow as tf

from tfnb.capture.hooks import Sink, wrapped
from tfnb.capture.private.sessions import Request, Run, RunOptions, around_runs
from tfnb.capture.sessions import dumps
from tfnb.capture.sessions.plan import Plan
from tfnb.capture.sessions.streams import Streams
from tfnb.capture.sessions.unrun import Census, default_graph
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording

MAX_PLANS = 256  # Of one session. A loop that adds an op at every turn makes a new request each time.


class _Thread(threading.local):
    unrecorded = False


_THREAD = _Thread()


@contextmanager
def tap_sessions(sink: Sink) -> Iterator[None]:
    """Send what sessions print and summarise to `sink`, and tell it of ops that never ran."""
    census, streams = Census(sink), Streams(sink)

    def meeting(as_default: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def meet(graph: Any) -> Any:
            if not graph.building_function:
                census.meet(graph)
            return as_default(graph)

        return meet

    if (graph := default_graph()) is not None:
        census.meet(graph)
    with ExitStack() as stack:
        stack.callback(census.close)
        stack.callback(lambda: (last := default_graph()) is not None and census.meet(last, new=True))
        stack.callback(streams.release)  # Another thread may still be in a run.
        stack.enter_context(wrapped(tf.Graph, "as_default", meeting))
        stack.enter_context(around_runs(_Runner(sink, census, streams, stack).run))
        yield


@contextmanager
def unrecorded() -> Iterator[None]:
    """For runs that tfnb itself makes on this thread: their prints are neither recorded nor shown."""
    before, _THREAD.unrecorded = _THREAD.unrecorded, True
    try:
        yield
    finally:
        _THREAD.unrecorded = before


class _Runner:
    def __init__(self, sink: Sink, census: Census, streams: Streams, stack: ExitStack) -> None:
        self._sink = sink
        self._census = census
        self._streams = streams
        self._plans: weakref.WeakKeyDictionary[Any, dict[Request, Plan]] = weakref.WeakKeyDictionary()
        self._stack = stack
        self._root = ""
        self._lock = threading.Lock()

    def run(self, run: Run) -> Any:
        recorder, plan = self._sink.recorder, None
        if recorder is not None:
            with recorder.guard("reading a session's graph"):
                plan = self._plan(recorder, run)
        if recorder is None or plan is None or not plan.waits:
            return run.execute(None)
        options = None
        with ExitStack() as stack:
            with recorder.guard("watching a session's prints"):
                folder = self._folder()
                watching = RunOptions.FromString(run.options)
                dumps.add_watches(watching, plan.tensors, folder)
                stack.enter_context(self._streams.held(plan.descriptors))
                stack.callback(self._report, recorder, plan, folder)
                options = watching.SerializeToString()
            return run.execute(options)

    def _plan(self, recorder: Recorder, run: Run) -> Plan | None:
        graph = run.session.graph
        if run.request is None:
            self._census.ran(graph, None, set())
            return None
        plans = self._plans.setdefault(run.session, {})
        if (plan := plans.get(run.request)) is None:
            if len(plans) >= MAX_PLANS:
                plans.clear()
            with unrecorded():
                plan = plans[run.request] = Plan.of(run.session, run.request)
        if not _THREAD.unrecorded:
            self._census.ran(graph, run.request, plan.ops)
            for notice in plan.notices:
                recorder.notice(notice.code, notice.message, notice.source)
        return plan

    def _folder(self) -> str:
        """The same for each run of a thread, since a session optimises its graph anew for other watches."""
        with self._lock:
            self._root = self._root or self._stack.enter_context(_temporary_folder())
        return f"{self._root}/{threading.get_ident()}"

    def _report(self, recorder: Recorder, plan: Plan, folder: str) -> None:
        with recorder.guard("recording a session's prints"):
            try:
                target = Recorder(Recording()) if _THREAD.unrecorded else recorder
                for probe, values in plan.replay(dumps.read_dumps(folder)):
                    probe.report(target, self._streams, values)
            finally:
                dumps.empty(folder)


def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tfnb-", ignore_cleanup_errors=True)
