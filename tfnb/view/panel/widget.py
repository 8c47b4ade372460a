"""The widget, and how its content reaches the browser.

The content comes in parts (`parts.py`), each a JSON string. Until a browser has spoken, the parts are the
widget's state, which no late listener can miss. From then on they are messages that hold only the parts that
changed, and nothing of size is left in the state for a notebook to save.
"""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack
from functools import cache
from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from tfnb.record.recording import Recording
from tfnb.view.panel import control
from tfnb.view.panel.parts import Parts
from tfnb.view.panel.request import Request

SHARE_OF_TIME = 0.05  # What refreshing may take from a running cell.
LONGEST_REST = 2.0  # Seconds.
SAVED_CHARACTERS = 60_000  # Of the state that a finished panel leaves behind.
_SILENCE = 1.5  # Seconds after which a browser that has not spoken is taken to be unable to.


@cache
def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


class Panel(anywidget.AnyWidget):
    """Shows a recording, finished or not. Its methods may be called from any thread."""

    snapshot = traitlets.Dict().tag(sync=True)
    address = traitlets.Unicode().tag(sync=True)  # On the control channel; empty if there is none.

    def __init__(self, recording: Recording) -> None:
        self._esm, self._css = _static("index.js"), _static("index.css")
        self._turn, self._exits = threading.RLock(), ExitStack()
        self._parts: Parts | None = Parts(recording)
        self._request = Request()
        self._heard = False
        self._version = -1
        self._opened = self._rested = time.monotonic()
        # No chart yet: the first one imports matplotlib, and the panel should not wait for that.
        self._sent = self._parts.build(self._request, seconds=None)
        address = self._exits.enter_context(control.listening(self.answer))
        super().__init__(snapshot=_fit(self._sent), address=address)
        self._exits.callback(self.layout.close)
        self.on_msg(lambda _widget, message, _buffers: self.answer(message))

    def refresh(self) -> None:
        """Push what is new, in one message at most. While the run goes on, not every call does."""
        with self._turn:
            if (parts := self._parts) is None:
                return
            recording, now = parts.recording, time.monotonic()
            running = recording.outcome == "running"
            if running and now < self._rested:
                return
            # A browser that can't ask for other series is sent their charts unasked.
            spares = running and not self._heard and now - self._opened > _SILENCE
            if recording.version == self._version and parts.complete and not running:
                return
            self._version, start = recording.version, time.thread_time()
            built = parts.build(self._request, 0.02 if running else 0.06, spares)
            if self._heard:
                self._send_changes(built, {})
            else:
                self.snapshot = built if running else _fit(built)
            self._rested = now + min((time.thread_time() - start) / SHARE_OF_TIME, LONGEST_REST)

    def answer(self, message: dict[str, Any]) -> None:
        """Reply to the browser's request. A `fresh` one comes from a page that has nothing yet."""
        with self._turn:
            if self._parts is None:
                return
            self._request = Request.parse(message["request"])
            if message.get("fresh") or not self._heard:
                self._sent = {}
            # A change must show at once; the passes that complete it can take longer.
            seconds = 0.08 if message.get("resumed") else 0.012
            self._send_changes(self._parts.build(self._request, seconds), {"answered": message["serial"]})
            self._heard, self.snapshot = True, {}

    def close(self) -> None:
        """Take the panel off the page, and let go of the recording."""
        with self._turn:
            self._parts, self._sent = None, {}
            self._exits.close()
        super().close()

    def _send_changes(self, built: dict[str, str], extra: dict[str, Any]) -> None:
        changed = {name: part for name, part in built.items() if self._sent.get(name) != part}
        self._sent = built
        if changed or extra:
            self.send({"parts": changed, **extra})


def _fit(parts: dict[str, str]) -> dict[str, str]:
    """As many parts as a notebook can afford to save, smallest first. A browser asks for the rest."""
    kept, room = {}, SAVED_CHARACTERS
    for name, part in sorted(parts.items(), key=lambda item: len(item[1])):
        if (room := room - len(part)) >= 0:
            kept[name] = part
    return kept
