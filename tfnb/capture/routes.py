"""Opens every route into TensorFlow for the outermost capture, and closes them after it.

Routes rest on private API, so each is imported and opened on its own: one that fails costs a notice and
leaves its prints to the text route, and the others go on.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name

from tfnb.capture.hooks import Sink
from tfnb.capture.importing import once_imported
from tfnb.record.recorder import Recorder

ROUTES = {
    "printed text": "tfnb.capture.text:tap_text",
    "eager prints": "tfnb.capture.eager:tap_eager",
    "tf.function and Keras": "tfnb.capture.functions:tap_functions",
    "tf.data": "tfnb.capture.datasets:tap_datasets",
    "sessions": "tfnb.capture.sessions:tap_sessions",
    "summaries": "tfnb.capture.summaries:tap_summaries",
    "checks": "tfnb.capture.checks:tap_checks",
}


class _Switchboard:
    """TensorFlow is one per process, so there is one set of hooks, shared by all open captures."""

    def __init__(self) -> None:
        self._sink = Sink()
        self._lock = threading.RLock()
        self._recorders: list[Recorder] = []
        self._routes = ExitStack()

    def connect(self, recorder: Recorder) -> None:
        with self._lock:
            self._recorders.append(recorder)
            self._sink.recorder = recorder
            if len(self._recorders) == 1:
                self._routes.enter_context(once_imported("tensorflow", self._open_routes))

    def disconnect(self, recorder: Recorder) -> None:
        with self._lock:
            try:
                if self._recorders == [recorder]:
                    with recorder.guard("ending the capture"):
                        self._routes.close()  # Routes may still report, so the sink stays connected.
            finally:
                self._recorders = [other for other in self._recorders if other is not recorder]
                self._sink.recorder = self._recorders[-1] if self._recorders else None

    def _open_routes(self) -> None:
        for subject, route in ROUTES.items():
            try:
                self._routes.enter_context(resolve_name(route)(self._sink))
            except Exception as error:
                version = sys.modules["tensorflow"].__version__
                self._recorders[-1].notice(
                    "text-only",
                    f"tfnb cannot hook {subject} in TensorFlow {version} ({error}). What is printed there "
                    "is kept as text only. Update tfnb, or use a TensorFlow that it is tested with.",
                )


_SWITCHBOARD = _Switchboard()


@contextmanager
def tap_tensorflow(recorder: Recorder) -> Iterator[None]:
    """Send what TensorFlow prints, summarises and checks to `recorder`."""
    try:
        _SWITCHBOARD.connect(recorder)
        yield
    finally:
        _SWITCHBOARD.disconnect(recorder)
