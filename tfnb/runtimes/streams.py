"""The text that TensorFlow's ops write for themselves: the last resort for a print that no tap has reached.

Under IPython, TensorFlow's C++ code calls `sys.stdout.write` for each `tf.print`. It is told from Python's
own output by its caller: a worker thread with no Python frame, or a frame that is waiting for an op.

In a script such text stays on descriptor 2, which crash reports share.

A session's graph cannot be edited, so its prints do print, there or to a descriptor. That text is held back
during a run. Whatever no recorded print claims is passed on when the last run in flight ends.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from types import FrameType
from typing import IO

from tfnb._tf.frames import outward, runs_ops
from tfnb._tf.hooks import hook
from tfnb.record.recorder import Recorder
from tfnb.transports.sink import Sink

_PIECE = 900  # TensorFlow hands text to `sys.stdout` in pieces of this many bytes.
_UNREACHED = (
    "Some prints are in the log as text only, because tfnb could not reach their tensors. The usual cause is "
    "an iterator that was made before the capture: call iter(dataset) inside it."
)
_PYTHONS_PRINT = (
    "Python's print runs only while this function is traced, and shows a symbolic tensor with no values. Use "
    "tf.print, with the tensor as an argument of its own, to see it at every call."
)


class Streams:
    """Catches the text that ops write.

    All threads share it, and only those that run sessions take its lock.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._lock = threading.RLock()
        self._runs = 0
        self._undo = ExitStack()
        self._descriptors: dict[int, _Held] = {}
        self._pieces: list[str] = []
        self._claimed: Counter[str] = Counter()

    @contextmanager
    def listening(self) -> Iterator[None]:
        # The stream itself stays in place, since `tf.print` and much else know it by its identity.
        with hook(sys.stdout, "write", self._writing) if hasattr(sys.stdout, "__dict__") else nullcontext():
            try:
                yield
            finally:
                self._release()  # Another thread may still be in a run.

    def held(self, descriptors: Set[int | None]) -> AbstractContextManager[None]:
        """Hold back what ops write to `sys.stdout` and to these descriptors, if there are any."""
        return self._held(descriptors) if descriptors else nullcontext()

    def claim(self, text: bytes, descriptor: int | None) -> bool:
        """Account for a print's text. Tells whether it was found among what went to `descriptor`."""
        with self._lock:
            if self._pieces:
                pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
                self._claimed.update(piece.decode(errors="replace") for piece in pieces)
            return descriptor in self._descriptors and self._descriptors[descriptor].claim(text)

    def _writing(self, original: Callable[[str], int]) -> Callable[[str], int]:
        def write(text: str) -> int:
            recorder, caller = self._sink.recorder, sys._getframe().f_back
            if recorder is None:
                return original(text)
            if caller is not None and not runs_ops(caller.f_code.co_filename):
                if "Tensor" in text or "<tf.Variable" in text:
                    _notice_if_symbolic(recorder, text, caller)
                return original(text)
            if any(frame.f_code.co_name == "print_plainly" for frame in outward(caller)):
                return original(text)
            if self._runs:
                self._pieces.append(text)
                return len(text)
            self._record(text)
            return original(text) if recorder.options.tee else len(text)

        return write

    def _record(self, text: str) -> None:
        if (recorder := self._sink.recorder) is not None:
            with recorder.guard("recording a print's text"):
                recorder.notice("text-only", _UNREACHED)
                recorder.print(text)

    @contextmanager
    def _held(self, descriptors: Set[int | None]) -> Iterator[None]:
        try:
            with self._lock:
                self._runs += 1
                for number in filter(None, descriptors - self._descriptors.keys()):
                    with suppress(OSError):  # It is closed.
                        self._undo.enter_context(self._diverted(number))
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if self._runs == 0:
                    self._release()

    def _release(self) -> None:
        with self._lock:
            self._undo.close()
            pieces, claimed, self._pieces, self._claimed = self._pieces, self._claimed, [], Counter()
        for piece in pieces:
            claimed[piece] -= 1
            if claimed[piece] < 0:
                self._record(piece)
            if self._tee:
                sys.stdout.write(piece)

    @property
    def _tee(self) -> bool:
        return self._sink.recorder is None or self._sink.recorder.options.tee

    @contextmanager
    def _diverted(self, number: int) -> Iterator[None]:
        """Divert a descriptor to a file. A pipe would block when full.

        The file is opened twice, so that reading it does not move the place where other threads write.
        """
        with (
            tempfile.TemporaryDirectory(prefix="tfnb-", ignore_cleanup_errors=True) as folder,
            open(f"{folder}/held", "ab", buffering=0) as written,
            open(written.name, "rb", buffering=0) as read,
            open(os.dup(number), "wb") as real,
        ):
            os.dup2(written.fileno(), number)
            held = self._descriptors[number] = _Held(read)
            try:
                yield
            finally:
                del self._descriptors[number]
                os.dup2(real.fileno(), number)
                real.write(held.text(claimed_too=self._tee))


def _notice_if_symbolic(recorder: Recorder, text: str, caller: FrameType) -> None:
    with recorder.guard("reading what Python prints"):
        from tfnb.probes.text import is_printed_while_tracing
        from tfnb.source.stacks import nearest

        if is_printed_while_tracing(text):
            recorder.notice("trace-time-value", _PYTHONS_PRINT, nearest(caller))


class _Held:
    """What has been written to a descriptor since it was diverted."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._unclaimed, self._all = bytearray(), bytearray()

    def claim(self, text: bytes) -> bool:
        unclaimed = self.text(claimed_too=False)
        # An op writes a line and its end apart, and another op's line may come between them.
        for parts in ([text], [text.removesuffix(b"\n"), b"\n"]):
            if (start := unclaimed.find(parts[0])) >= 0:
                for part in parts:
                    if (found := unclaimed.find(part, start)) >= 0:
                        del unclaimed[found : found + len(part)]
                return True
        return False

    def text(self, claimed_too: bool) -> bytearray:
        new = self._file.read()
        self._unclaimed += new
        self._all += new
        return self._all if claimed_too else self._unclaimed
