"""The route for graph functions: `tf.function`, Keras and loaded SavedModels.

Each call from Python is turned to the function's twin, if it needs one. Nothing is traced again, and the
original is what other graphs and exports embed. A function with nothing to tap costs one look-up a call.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import tensorflow as tf

from tfnb.capture import datasets, sources
from tfnb.capture.hooks import Sink, wrapped
from tfnb.capture.private import functions, graphs
from tfnb.capture.private.prints import current_replica
from tfnb.capture.private.stacks import drop_own_frames
from tfnb.capture.twins import registry, seeds
from tfnb.capture.twins.edit import Edit
from tfnb.capture.twins.registry import FUNCTIONS, Function
from tfnb.capture.twins.taps import Variant, original_names
from tfnb.record.recorder import Recorder

# Is asked before each call, with the function's name and inputs, for an edit to make in that call.
Adviser = Callable[[str, Sequence[Any]], Edit | None]

_ADVISERS: list[Adviser] = []
_REMOTE = "This process is connected to a cluster, where functions cannot call back, so they are not tapped."


@contextmanager
def tap_functions(sink: Sink) -> Iterator[None]:
    """Send what graph functions print to `sink`, by calling their twins."""
    chooser = _Chooser(sink)

    def tap(original: Callable[..., Any]) -> Callable[..., Any]:
        def call_function(runtime: Any, name: bytes, tensor_inputs: Any, num_outputs: int) -> Any:
            function = FUNCTIONS.get(name)
            try:
                if function is not None and function.quiet and not _ADVISERS:
                    return original(runtime, name, tensor_inputs, num_outputs)
                outputs = original(
                    runtime, *chooser.choose(name, tensor_inputs, sys._getframe(1)), num_outputs
                )
            except tf.errors.OpError as error:
                _disguise(error)
                raise
            if (function := FUNCTIONS.get(name)) is not None and function.may_return_taps:
                datasets.keep_for(outputs, [tensor_inputs[index] for index in function.dataset_inputs])
            return outputs

        return call_function

    with (
        wrapped(functions.ERRORS, "_status_to_exception", _disguising),
        wrapped(functions.Runtime, "call_function", tap),
    ):
        yield


@contextmanager
def also(adviser: Adviser) -> Iterator[None]:
    """Let `adviser` add an edit to calls within the block. Twins are kept by the edit's identity."""
    _ADVISERS.append(adviser)
    try:
        yield
    finally:
        _ADVISERS.remove(adviser)
        for function in list(FUNCTIONS.values()):
            function.drop(extra_only=True)


class _Chooser:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._seeds = seeds.Seeds()
        self._broken: set[bytes] = set()

    def choose(self, name: bytes, inputs: list[Any], caller: FrameType) -> tuple[bytes, list[Any]]:
        """The function to call for `name`, and its inputs."""
        recorder = self._sink.recorder
        if recorder is None or name in self._broken:
            return name, inputs
        try:
            return self._choose(recorder, name, inputs, caller)
        except Exception as error:
            self._broken.add(name)
            recorder.fault("tapping a graph function", error, sources.nearest(caller))
            return name, inputs

    def _choose(
        self, recorder: Recorder, name: bytes, inputs: list[Any], caller: FrameType
    ) -> tuple[bytes, list[Any]]:
        if (function := FUNCTIONS.get(name)) is None:
            if (owner := functions.calling_function(caller)) is None:
                return name, inputs
            function = registry.register(self._sink, name, owner)
        extra = [edit for adviser in _ADVISERS if (edit := adviser(name.decode(), inputs)) is not None]
        if function.quiet and not extra:
            return name, inputs
        if graphs.has_remote_devices():
            recorder.notice("text-only", _REMOTE)
            return name, inputs
        inputs = list(inputs)
        for index in function.dataset_inputs:
            inputs[index] = datasets.tapped(self._sink, inputs[index], for_good=function.may_return_taps)
        variant = Variant.of(recorder.options, current_replica())
        substitute = function.substitute(variant, extra)
        substitute.twin.announce(recorder)
        if function.may_return_taps:
            substitute.twin.pin()
        if not function.seeded:
            return substitute.name, inputs
        if recorder.options.keep_going or not substitute.twin.minor:
            name = substitute.name
        lasting = not (extra or variant.replica or substitute.twin.uncompiled)
        self._follow_seeds(recorder, function, name, lasting, caller)
        return name, inputs

    def _follow_seeds(
        self, recorder: Recorder, function: Function, name: bytes, lasting: bool, caller: FrameType
    ) -> None:
        """`lasting` is whether `name` behaves as the original does while its taps are idle."""
        heir = name if lasting else function.name
        if not self._seeds.continues(function, heir) or heir != name:
            recorder.notice("rng-restarted", seeds.RESTARTED, sources.nearest(caller))
        elif name != function.name and (owner := functions.calling_function(caller)) is not None:
            functions.divert(owner, partial(_call_heir, self._sink, function))


def _call_heir(sink: Sink, function: Function, name: bytes, inputs: list[Any], num_outputs: int) -> Any:
    """Call a function whose twin may hold its place in a random sequence."""
    name = seeds.heir(function) if sink.recorder is None else name
    try:
        return functions.runtime().call_function(name, inputs, num_outputs)
    except tf.errors.OpError as error:
        _disguise(error)
        raise


def _disguise(error: Any) -> None:
    """Call it where an error is caught, and `raise` after it. A call's errors bypass `_disguising`."""
    if (disguised := _disguised(error)) is not error:
        raise disguised from None
    drop_own_frames(error)


def _disguising(make_error: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda status: _disguised(make_error(status))


def _disguised(error: Any) -> Any:
    """For an error from a twin, the one that the original would have raised."""
    message = getattr(error, "message", "")
    if "KeyboardInterrupt" in message and "/tfnb_" in message:  # It struck inside a tap.
        return KeyboardInterrupt()
    return functions.edit_message(error, original_names)
