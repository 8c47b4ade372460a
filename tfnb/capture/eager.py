"""The route for prints that run eagerly: `tf.print`, `tf.compat.v1.Print` and PrintIdentity.

`tf.print` is met at its op, where TensorFlow has made the text and its frame still holds the arguments.
Making that text takes TensorFlow about half a millisecond of Python, so the commonest arguments are met
earlier, and formatted by a shortcut.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import tensorflow as tf

from tfnb.capture import sources
from tfnb.capture.hooks import Sink, wrapped
from tfnb.capture.prints.calls import Argument, calls_at
from tfnb.capture.prints.foreign import tap_foreign_op
from tfnb.capture.prints.identity import identity_name, record_identity
from tfnb.capture.prints.legacy import LegacyPrint
from tfnb.capture.prints.shortcut import format_simply
from tfnb.capture.prints.symbolic import KERAS_ADVICE, trace_time_advice
from tfnb.capture.prints.values import leaves_of, reader
from tfnb.capture.private import prints
from tfnb.capture.private.stacks import Position
from tfnb.ops.printing import Printed, listening
from tfnb.record.recorder import Recorder
from tfnb.record.source import Source

_Function = Callable[..., Any]
_Site = tuple[Source | None, Sequence[Argument] | None]
_HERE = os.path.join(os.path.dirname(__file__), "")


@contextmanager
def tap_eager(sink: Sink) -> Iterator[None]:
    """Send what is printed outside graphs to `sink`."""
    taps = _Taps(sink)
    with ExitStack() as hooks:
        hooks.enter_context(wrapped(prints.PRINT_OPS, "print_v2", taps.print_op))
        hooks.enter_context(wrapped(prints.PRINT_OPS, "_print", taps.legacy_op))
        hooks.enter_context(wrapped(prints.TRACEBACKS, "_EXCLUDED_PATHS", lambda paths: (*paths, _HERE)))
        hooks.enter_context(listening(taps.identity))
        hooks.enter_context(tap_foreign_op(taps.identity))
        if (body := prints.print_body()) is not None:
            hooks.callback(setattr, body, "cell_contents", body.cell_contents)
            body.cell_contents = taps.print_body(body.cell_contents)
        yield


class _Taps:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._sites: dict[tuple[Position, int, int], _Site] = {}
        self._legacy: dict[tuple[object, ...], LegacyPrint] = {}

    def print_body(self, original: _Function) -> _Function:
        def print_v2(*inputs: Any, **options: Any) -> Any:
            recorder = self._sink.recorder
            if recorder is not None and not recorder.options.tee and tf.executing_eagerly():
                try:
                    text = format_simply(inputs, options)
                except Exception:  # Such as a variable that cannot be read, which TensorFlow is to report.
                    text = None
                if text is not None:
                    return self._record(recorder, text, inputs, text, sys._getframe(1))
            return original(*inputs, **options)

        return print_v2

    def print_op(self, original: _Function) -> _Function:
        def print_v2(input: Any, output_stream: str = "stderr", end: str = "\n", name: Any = None) -> Any:
            recorder, frame = self._sink.recorder, sys._getframe(1)
            if recorder is None or (given := prints.print_arguments(frame)) is None:
                return original(input, output_stream, end, name)
            inputs, fixed_text = given
            if type(input).__name__ == "KerasTensor":  # tf_keras has made a layer of the formatting.
                recorder.notice("trace-time-value", KERAS_ADVICE, sources.nearest(frame))
                return original(input, output_stream, end, name)
            if not (tf.executing_eagerly() and isinstance(end, str | bytes)):
                _check_fixed_text(recorder, fixed_text, frame)
                return original(input, output_stream, end, name)
            text = tf.convert_to_tensor(input).numpy()
            if recorder.options.tee or output_stream.startswith("file://"):
                prints.print_plainly(text, output_stream, end)
            line = (text + tf.compat.as_bytes(end)).decode(errors="replace")
            self._record(recorder, line, inputs, fixed_text, frame)
            return None

        return print_v2

    def legacy_op(self, original: _Function) -> _Function:
        def _print(input: Any, data: Any, *options: Any) -> Any:
            recorder = self._sink.recorder
            if recorder is not None and tf.executing_eagerly() and isinstance(data, list | tuple):
                try:
                    result, arrays = tf.identity(tf.convert_to_tensor(input)), [reader(x)() for x in data]
                except (TypeError, ValueError, tf.errors.OpError):
                    return original(input, data, *options)  # It has its own words for what is wrong.
                with recorder.guard("reading a Print"):
                    self._record_legacy(recorder, arrays, *options)
                    if not recorder.options.tee:
                        return result
            return original(input, data, *options)

        return _print

    def identity(self, printed: Printed) -> bool:
        """Record a PrintIdentity that Python runs. Tells whether its line is to be kept from the screen."""
        if (recorder := self._sink.recorder) is None:
            return False
        with recorder.guard("reading a PrintIdentity"):
            if printed.stack is None:
                trace, place = list(sources.live_trace()), prints.current_replica()
            else:
                trace, place = [(frame.filename, frame.lineno) for frame in printed.stack][::-1], ""
            name = identity_name(printed.msg, calls_at(sources.direct_caller(trace)))
            record_identity(recorder, printed, name, place, next(sources.user_lines(trace), None))
            return not recorder.options.tee
        return False

    def _record(
        self, recorder: Recorder, text: str, inputs: Sequence[Any], fixed_text: str, frame: FrameType
    ) -> None:
        source, leaves = None, []
        try:
            _check_fixed_text(recorder, fixed_text, frame)
            source, arguments = self._site(sources.outside_tensorflow(frame), len(inputs))
            leaves = leaves_of(inputs, arguments, prints.current_replica())
        except Exception as error:
            recorder.fault("reading a print's tensors", error, source)
        try:
            recorder.print(text, leaves, source)
        except Exception as error:
            recorder.fault("recording a print", error, source)

    def _site(self, frame: FrameType, count: int) -> _Site:
        """The user's line, and the arguments as written there if it calls `tf.print` itself."""
        position = sources.position_of(frame)
        if not sources.is_users(position[0]):
            return sources.nearest(frame), None
        if (site := self._sites.get(key := (position, frame.f_lasti, count))) is None:
            calls = calls_at(position)
            running = [call for call in calls if call.end == sources.end_of_call(frame)]
            fitting = (call.arguments for call in running or calls if len(call.arguments or ()) == count)
            site = self._sites[key] = sources.nearest(frame), next(fitting, None)
        return site

    def _record_legacy(
        self, recorder: Recorder, arrays: list[Any], message: Any, first_n: Any, summarize: Any, _name: Any
    ) -> None:
        trace = list(sources.live_trace())
        message = os.fsdecode(message or "")
        first_n, summarize = -1 if first_n is None else first_n, 3 if summarize is None else summarize
        op = LegacyPrint(message, first_n, summarize, calls_at(sources.direct_caller(trace)))
        # Eager calls with the same attributes share a kernel, and so its count.
        key = (message, first_n, summarize, *(array.dtype for array in arrays))
        if first_n < 0 or self._legacy.setdefault(key, op).is_due():
            leaves = op.leaves(arrays, prints.current_replica())
            recorder.print(op.text(arrays), leaves, next(sources.user_lines(trace), None))


def _check_fixed_text(recorder: Recorder, text: str, frame: FrameType) -> None:
    if advice := trace_time_advice(text):
        recorder.notice("trace-time-value", advice, sources.nearest(frame))
