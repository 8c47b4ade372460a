"""The route of last resort: the text of prints that no tap has reached.

Under IPython, TensorFlow's C++ code calls `sys.stdout.write` for each `tf.print`. It is told from Python's
own output by its caller: a worker thread with no Python frame, or a frame that is waiting for an op.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from types import FrameType

from tfnb.capture.hooks import Sink, wrapped
from tfnb.capture.private.prints import THREAD

_RUNS_OPS = re.compile(r"tensorflow/python/(eager/execute|client/session|ops/gen_\w+)\.py$")
_MESSAGE = (
    "Some prints are in the log as text only, because tfnb could not reach their tensors. The usual cause is "
    "an iterator that was made before the capture: call iter(dataset) inside it."
)


@contextmanager
def tap_text(sink: Sink) -> Iterator[None]:
    """Send to `sink` what TensorFlow writes to `sys.stdout`, and let all else through."""

    def tap(original: Callable[[str], int]) -> Callable[[str], int]:
        def write(text: str) -> int:
            recorder, caller = sink.recorder, sys._getframe().f_back
            if recorder is None or THREAD.printing_plainly or not _is_tensorflows(caller):
                return original(text)
            with recorder.guard("recording a print's text"):
                recorder.notice("text-only", _MESSAGE)
                recorder.print(text)
            return original(text) if recorder.options.tee else len(text)

        return write

    # The stream itself stays in place, since `tf.print` and much else know it by its identity.
    with wrapped(sys.stdout, "write", tap) if hasattr(sys.stdout, "__dict__") else nullcontext():
        yield


def _is_tensorflows(caller: FrameType | None) -> bool:
    return caller is None or _runs_ops(caller.f_code.co_filename)


@lru_cache(maxsize=256)
def _runs_ops(file: str) -> bool:
    return _RUNS_OPS.search(file.replace("\\", "/")) is not None
