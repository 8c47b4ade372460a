"""The widget, and how its content reaches the browser.

The content comes in parts (`parts.py`), each a JSON string. Until a browser has spoken, the parts are the
widget's state, which no late listener can miss. From then on they are messages that hold only the parts that
changed, and nothing of size is left in the state for a notebook to save.
"""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import anywidget
import traitlets
from anywidget._util import get_repr_metadata

from tfnb.record.recording import Recording
from tfnb.view.panel import control
from tfnb.view.panel.parts import Parts
from tfnb.view.panel.request import Request

SAVED_CHARACTERS = 60_000  # Of the state that a finished panel leaves behind.


@dataclass(frozen=True)
class Pace:
    """How much time a panel may take, and how long it waits. Times are in seconds."""

    share: float = 0.025  # What refreshing may take from a running cell.
    longest_rest: float = 4.0
    silence: float = 1.5  # A browser that has not spoken for so long is taken to be unable to.
    pause: float = 0.25  # Between the passes that complete a chart while the run goes on.
    live_passes: int = 8
    # What counting a chart's prints may take: for a first answer, for a refresh, and for a further pass.
    per_answer: float = 0.005
    per_refresh: float = 0.02
    per_pass: float = 0.05


@cache
def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


class Panel(anywidget.AnyWidget):
    """Shows a recording, finished or not. Its methods may be called from any thread."""

    snapshot = traitlets.Dict().tag(sync=True)
    address = traitlets.Unicode().tag(sync=True)  # On the control channel; empty if there is none.
    layout = None  # The stock one is a widget too, which JupyterLab 4 cannot load if it is ipywidgets 7's.

    def __init__(self, recording: Recording, pace: Pace | None = None) -> None:
        self._pace = pace or Pace()
        self._esm, self._css = _static("index.js"), _static("index.css")
        self._turn, self._exits = threading.RLock(), ExitStack()
        self._parts: Parts | None = Parts(recording)
        self._request = Request()
        self._heard = False
        self._opened = self._rested = time.monotonic()
        # No chart yet: the first one imports matplotlib, and the panel should not wait for that.
        self._sent = self._parts.build(self._request, seconds=None)
        address = self._exits.enter_context(control.listening(self.answer))
        super().__init__(snapshot=_fit(self._sent), address=address)
        self.on_msg(lambda _widget, message, _buffers: self.answer(message))

    def output_metadata(self) -> dict[str, Any]:
        """What an output that shows this as an ordinary widget must carry. Colab draws none without it."""
        return get_repr_metadata()

    def refresh(self) -> None:
        """Push what is new, in one message at most. While the run goes on, not every call does."""
        with self._turn:
            if (parts := self._parts) is None:
                return
            pace, now, start = self._pace, time.monotonic(), time.thread_time()
            running = parts.recording.outcome == "running"
            if (running and now < self._rested) or (not running and parts.are_final()):
                return
            # A browser that can't ask for other series is sent their charts unasked.
            spares = running and not self._heard and now - self._opened > pace.silence
            built = parts.build(self._request, pace.per_refresh, spares)
            if self._heard:
                self._push(built, resume=None if running or parts.complete else 0)
            else:
                self.snapshot = built if running else _fit(built)
            self._rested = now + min((time.thread_time() - start) / pace.share, pace.longest_rest)

    def answer(self, message: dict[str, Any]) -> None:
        """Reply to a browser's request.

        A change must show at once, so the first answer holds only the prints that there was time to count,
        and invites the browser to ask again. `passes` is how often it has; `fresh`, that it has no parts yet.
        """
        with self._turn:
            if (parts := self._parts) is None:
                return
            pace = self._pace
            self._request, passes = Request.parse(message["request"]), message["passes"]
            if message["fresh"] or not self._heard:
                self._sent = {}
            built = parts.build(self._request, pace.per_pass if passes else pace.per_answer)
            resume: float | None = None if parts.complete else 0
            if resume is not None and parts.recording.outcome == "running":
                resume = pace.pause if passes < pace.live_passes else None  # Prints may outrun all passes.
            self._push(built, answered=message["serial"], resume=resume)
            self._heard, self.snapshot = True, {}
            self._rested = max(self._rested, time.monotonic() + 2 * pace.pause)

    def close(self) -> None:
        """Take the panel off the page, and let go of the recording."""
        with self._turn:
            self._parts, self._sent = None, {}
            self._exits.close()
        super().close()

    def _push(self, built: dict[str, str], answered: str | None = None, resume: float | None = None) -> None:
        changed = {name: part for name, part in built.items() if self._sent.get(name) != part}
        self._sent = built
        if changed or answered:
            self.send({"parts": changed, "answered": answered, "resume": resume})


def _fit(parts: dict[str, str]) -> dict[str, str]:
    """As many parts as a notebook can afford to save, smallest first. A browser asks for the rest."""
    kept, room = {}, SAVED_CHARACTERS
    for name, part in sorted(parts.items(), key=lambda item: len(item[1])):
        if (room := room - len(part)) >= 0:
            kept[name] = part
    return kept
