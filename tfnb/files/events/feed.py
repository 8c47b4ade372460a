"""What tfnb's own event files and ordinary ones have in common while they are read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from tfnb.files.events.container import Inlet
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Outcome

Step = tuple[float, Callable[[], None]]  # When something happened, and what adds it to the recording.


class Feed(ABC):
    """One file of a run. `place` is the worker or folder that sets its series apart, if any must."""

    def __init__(self, inlet: Inlet, recorder: Recorder, place: str) -> None:
        self.inlet = inlet
        self.recorder = recorder
        self.place = place
        self.prints = 0
        self.outcome: Outcome = "finished"
        self.error: str | None = None
        self.started: float | None = None
        self.ended: float | None = None
        self._in_line = False

    @abstractmethod
    def steps(self) -> Iterator[Step]:
        """What is new in the file. The caller runs each step, under the recording's lock."""

    def name(self, name: str) -> str:
        return f"{name}@{self.place}" if self.place else name

    def said(self, message: str) -> str:
        return f"{self.place}: {message}" if self.place else message

    def tick(self, stored: int) -> int:
        """A print's place in the whole run: as stored, unless files take turns."""
        recording = self.recorder.recording
        self.prints = max(self.prints, stored + 1)
        tick = recording.prints if self.place else max(stored, recording.prints - 1)
        recording.prints = tick + 1
        return tick

    def log(self, tick: int, text: str) -> None:
        if text:
            prefix = f"[{self.place}] " if self.place and not self._in_line else ""
            self._in_line = not text.endswith("\n")
            self.recorder.recording.log.write(tick, prefix + text)

    def malformed(self, error: Exception) -> None:
        message = f"Part of {self.inlet.path} makes no sense and was skipped ({error!r:.200})."
        self.recorder.notice("unreadable-line", message)
