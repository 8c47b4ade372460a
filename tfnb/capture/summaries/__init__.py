"""The route for `tf.summary.scalar`, `histogram` and `image`: the tensor that was given, under tag and step.

These functions live in TensorBoard, which need not be installed and is not imported here. They go through two
of TensorFlow's: `summary_scope`, which is shown the data, and `write`, which knows whether it was recorded.
Both run as ever, so a writer gets what it would have got. `graph` does the rest for traced functions.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import tensorflow as tf

from tfnb.capture import sources
from tfnb.capture.hooks import Sink, wrapped
from tfnb.capture.private.calls import has_summary_writer, summary_conditions
from tfnb.capture.private.prints import current_replica
from tfnb.capture.summaries.graph import EDIT, NOTES, Unwritten
from tfnb.capture.summaries.recording import holds, record_summary
from tfnb.record.recorder import Recorder
from tfnb.record.series import Kind

__all__ = ["EDIT", "tap_summaries"]

_KINDS: dict[str, Kind] = {
    "scalar_summary": "scalar",
    "histogram_summary": "histogram",
    "image_summary": "image",
}
_NO_WRITER = (
    "With no default writer, TensorFlow leaves this summary out of a session's graph. Use "
    "tf.compat.v1.summary there, which tfnb records."
)


class _Open(threading.local):
    """The summary whose scope this thread is in."""

    summary: tuple[Kind, Any] | None = None


@contextmanager
def tap_summaries(sink: Sink) -> Iterator[None]:
    """Send summaries to `sink`, whether or not there is a writer."""
    opened = _Open()

    def tap_scope(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)  # AutoGraph leaves alone what seems to be TensorFlow's.
        @contextmanager
        def scope(name: Any, default_name: str = "summary", values: Any = None) -> Iterator[Any]:
            kind, before = _KINDS.get(default_name), opened.summary
            opened.summary = (kind, values[0]) if kind and values else None
            try:
                with original(name, default_name, values) as names:
                    yield names
            finally:
                opened.summary = before

        return scope

    def tap_write(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def write(tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: Any = None) -> Any:
            written = original(tag, tensor, step, metadata, name)
            if (recorder := sink.recorder) is not None:
                with recorder.guard("recording a summary"):
                    step = tf.summary.experimental.get_step() if step is None else step
                    _summarised(recorder, opened.summary, tag, step, written)
            return written

        return write

    with ExitStack() as stack:
        stack.enter_context(NOTES.taking())
        for module in {tf.summary, tf.compat.v2.summary}:
            stack.enter_context(wrapped(module, "write", tap_write))
        for module in {tf.summary.experimental, tf.compat.v2.summary.experimental}:
            stack.enter_context(wrapped(module, "summary_scope", tap_scope))
        yield


def _summarised(
    recorder: Recorder, summary: tuple[Kind, Any] | None, tag: str, step: Any, written: Any
) -> None:
    if tf.executing_eagerly():
        if summary and (bool(written) if has_summary_writer() else all(map(holds, summary_conditions()))):
            record_summary(recorder, summary[0], tag, summary[1], step, sources.nearest())
    elif tf.inside_function():
        # With a writer the graph has all that is needed. A strategy records from its first replica only.
        if summary is None or has_summary_writer() or current_replica() not in ("", "replica0"):
            NOTES.add(None)
        else:
            NOTES.add(Unwritten(summary[0], tag, written.op.name, summary[1], step, summary_conditions()))
    elif summary and not has_summary_writer():  # With one, the session that runs it gives a notice.
        recorder.notice("never-ran", _NO_WRITER, sources.nearest())
