"""Holds back what a session's ops write, so that text which is recorded is not shown as well.

A session's graph cannot be edited, so its prints do print: `tf.print` to `sys.stdout` under IPython and to a
descriptor elsewhere, `Print` to descriptor 2, PrintIdentity to descriptor 1. Whatever no recorded print
claims is passed on when the last run in flight ends. Descriptors go to a file, since a full pipe would block.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from tfnb.capture.hooks import Sink, wrapped

_UNREACHED = "Some of a session's prints are in the log as text only: tfnb could not reach their tensors."
_PIECE = 900  # TensorFlow hands text to `sys.stdout` in pieces of this many bytes.


class _Held:
    """What has been written to a descriptor since it was diverted."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._read = 0
        self._unclaimed = bytearray()
        self._all = bytearray()

    def claim(self, text: bytes) -> bool:
        unclaimed = self.text(False)
        # An op writes a line and its end apart, and another op's line may come between them.
        for parts in ([text], [text.removesuffix(b"\n"), b"\n"]):
            if (start := unclaimed.find(parts[0])) >= 0:
                for part in parts:
                    if (found := unclaimed.find(part, start)) >= 0:
                        del unclaimed[found : found + len(part)]
                return True
        return False

    def text(self, claimed_too: bool) -> bytearray:
        while chunk := os.pread(self._file.fileno(), 1 << 16, self._read):
            self._read += len(chunk)
            self._unclaimed += chunk
            self._all += chunk
        return self._all if claimed_too else self._unclaimed


class Streams:
    """Shared by all threads, as the streams are."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._lock = threading.RLock()
        self._runs = 0
        self._undo = ExitStack()
        self._descriptors: dict[int, _Held] = {}
        self._pieces: list[str] = []
        self._claimed: Counter[str] = Counter()

    @contextmanager
    def held(self, descriptors: Iterable[int]) -> Iterator[None]:
        try:
            with self._lock:
                self._runs += 1
                if self._runs == 1:
                    self._undo.enter_context(self._diverted_stdout())
                for number in set(descriptors) - self._descriptors.keys():
                    with suppress(OSError):  # It is closed.
                        self._undo.enter_context(self._diverted(number))
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if self._runs == 0:
                    self.release()

    def claim(self, text: bytes, descriptor: int | None) -> bool:
        """Account for a print's text. Tells whether it was found among what went to `descriptor`."""
        with self._lock:
            if self._pieces:
                pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
                self._claimed.update(piece.decode(errors="replace") for piece in pieces)
            return descriptor in self._descriptors and self._descriptors[descriptor].claim(text)

    def release(self) -> None:
        with self._lock:
            self._undo.close()

    @property
    def _tee(self) -> bool:
        return self._sink.recorder is None or self._sink.recorder.options.tee

    @contextmanager
    def _diverted(self, number: int) -> Iterator[None]:
        with tempfile.TemporaryFile() as file, open(os.dup(number), "wb") as real:
            os.dup2(file.fileno(), number)
            held = self._descriptors[number] = _Held(file)
            try:
                yield
            finally:
                del self._descriptors[number]
                os.dup2(real.fileno(), number)
                real.write(held.text(claimed_too=self._tee))

    @contextmanager
    def _diverted_stdout(self) -> Iterator[None]:
        def hold(original: Callable[[str], int]) -> Callable[[str], int]:
            def write(text: str) -> int:
                # An op has no Python frame above it, or that of the session which waits for it.
                caller = sys._getframe().f_back
                if caller is not None and not caller.f_globals.get("__name__", "").endswith("client.session"):
                    return original(text)
                self._pieces.append(text)
                return len(text)

            return write

        try:
            with ExitStack() as stack:
                if hasattr(sys.stdout, "__dict__"):
                    stack.enter_context(wrapped(sys.stdout, "write", hold))
                yield
        finally:
            self._pass_on_pieces()

    def _pass_on_pieces(self) -> None:
        pieces, claimed, recorder = self._pieces, self._claimed, self._sink.recorder
        self._pieces, self._claimed = [], Counter()
        for piece in pieces:
            claimed[piece] -= 1
            if recorder is not None and claimed[piece] < 0:
                recorder.notice("text-only", _UNREACHED)
                recorder.print(piece)
            if self._tee:
                sys.stdout.write(piece)
