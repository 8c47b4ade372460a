"""Explains the checks that fail in `Session.run`, and keeps going past them.

`session_graph` says how the operands of each check can be had. A check within a function that the session
does not inline, such as that of a dataset's `map`, is out of reach and is left to `untapped`.
"""

from __future__ import annotations

import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from tfnb.capture import sources
from tfnb.capture.checks import untapped, wording
from tfnb.capture.checks.bypass import Bypass
from tfnb.capture.checks.session_graph import SessionCheck, Tensor, checks_run_by
from tfnb.capture.checks.session_watches import Watch, watches_for
from tfnb.capture.hooks import Sink
from tfnb.capture.private.session_checks import Around, Execute, Step, around_steps
from tfnb.capture.private.sessions import RunOptions
from tfnb.capture.sessions import dumps, unrecorded
from tfnb.record.recorder import Recorder

_MAX_PLANS = 256  # Of one session.
_EXPLAINING = "explaining a failed check"


@dataclass(frozen=True, slots=True)
class _Plan:
    """How to get the operands of each check in one kind of run."""

    bypass: Bypass | None
    repeated: list[SessionCheck]
    watches: list[Watch]

    @classmethod
    def of(cls, step: Step, keep_going: bool) -> _Plan:
        checks, called = checks_run_by(step.session.graph, step.request)
        bypass = Bypass.of(checks, step) if keep_going and checks else None
        left = [check for check in checks if bypass is None or check not in bypass.checks]
        watched = called + [check.origin for check in left if not check.repeatable]
        watches = watches_for(watched, step if bypass is None else _without_checks(step, bypass)[0])
        return cls(bypass, [check for check in left if check.repeatable], list(watches))


@contextmanager
def tap_session_checks(sink: Sink) -> Iterator[None]:
    with ExitStack() as stack, around_steps(_Route(sink, stack).choose):
        yield


class _Route:
    def __init__(self, sink: Sink, stack: ExitStack) -> None:
        self._sink, self._stack = sink, stack
        self._plans: WeakKeyDictionary[Any, dict[object, _Plan]] = WeakKeyDictionary()

    def choose(self, step: Step) -> Around | None:
        if (recorder := self._sink.recorder) is None:
            return None
        with recorder.guard("reading a session's checks"):
            plans, keep_going = self._plans.setdefault(step.session, {}), recorder.options.keep_going
            key = step.request, keep_going
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            if key not in plans:
                plans[key] = _Plan.of(step, keep_going)
            # One folder for each thread, since a session optimises its graph anew for other watches.
            folder = f"{self._root}/{threading.get_ident()}" if plans[key].watches else ""
            return partial(_run, recorder, plans[key], folder)
        return None

    @cached_property
    def _root(self) -> str:
        return self._stack.enter_context(
            tempfile.TemporaryDirectory(prefix="tfnb-", ignore_cleanup_errors=True)
        )


def _run(recorder: Recorder, plan: _Plan, folder: str, step: Step, execute: Execute) -> list[Any]:
    watching = _watching(step, plan.watches, folder) if folder else step
    try:
        if plan.bypass is None:
            return execute(watching)
        return _run_past(recorder, plan.bypass, watching, execute)
    except tf.errors.InvalidArgumentError as error:
        if untapped.is_failed_check(error.message):
            with recorder.guard(_EXPLAINING):
                explained = [_repeat(recorder, check, step, execute) for check in plan.repeated]
                written = dumps.read_dumps(folder) if folder else []
                explained += [_look_back(recorder, watch, written) for watch in plan.watches]
                if not any(explained):
                    untapped.report(recorder, error.message, sys._getframe())
        raise
    finally:
        if folder:
            dumps.empty(folder)


def _run_past(recorder: Recorder, bypass: Bypass, step: Step, execute: Execute) -> list[Any]:
    other, origins = _without_checks(step, bypass)
    known = {**step.feeds, **dict(zip(other.fetches, execute(other), strict=True))}
    known |= {name: known[origin] for name, origin in origins.items()}
    with recorder.guard(_EXPLAINING):
        for check in bypass.checks:
            _judge(recorder, check, known, raised=False)
    return [known[name] for name in step.fetches]


def _without_checks(step: Step, bypass: Bypass) -> tuple[Step, dict[str, str]]:
    """The step to run, and for each tensor that is wanted the fetch or feed that has its value."""
    operands = [name for check in bypass.checks for name in _to_get(check, step) if not bypass.hides(name)]
    origins = {name: bypass.origin(name) for name in (*step.fetches, *operands)}
    fetches = dict.fromkeys(origin for origin in origins.values() if origin not in step.feeds)
    return bypass.applied(step, list(fetches)), origins


def _watching(step: Step, watches: Sequence[Watch], folder: str) -> Step:
    options = RunOptions.FromString(step.options)
    dumps.add_watches(options, dict.fromkeys(name for watch in watches for name in watch.tensors), folder)
    return replace(step, options=options.SerializeToString())


def _repeat(recorder: Recorder, check: SessionCheck, step: Step, execute: Execute) -> bool:
    names = _to_get(check, step)
    # The operands may wait for an earlier check, the one that failed.
    with suppress(tf.errors.InvalidArgumentError), unrecorded():
        fetched = execute(Step(step.session, names, feeds=step.feeds)) if names else []
        return _judge(recorder, check, {**step.feeds, **dict(zip(names, fetched, strict=True))}, raised=True)
    return False


def _look_back(recorder: Recorder, watch: Watch, written: list[dumps.Dump]) -> bool:
    if (failure := watch.failure(written)) is not None:
        watch.explainer.report(recorder, *failure, sources.user_lines(sources.live_trace()), raised=True)
    return failure is not None


def _to_get(check: SessionCheck, step: Step) -> list[str]:
    return list(
        dict.fromkeys(t.name for t in check.tensors if t.name not in step.feeds and t.constant is None)
    )


def _judge(recorder: Recorder, check: SessionCheck, known: Mapping[str, Any], raised: bool) -> bool:
    """Record the check's failure, and tell whether there was one."""

    def value(tensor: Tensor) -> Any:
        return wording.as_array(known[tensor.name]) if tensor.name in known else tensor.constant

    if holds := check.holds(value):
        return False
    explainer, arrays = check.check.explainer, [value(tensor) for tensor in check.check.tensors]
    found = explainer.broken(arrays) or (None if holds is None else explainer.untrue(arrays))
    if found is not None:
        explainer.report(recorder, found, arrays, sources.user_lines(sources.live_trace()), raised)
    return found is not None
