"""What tfnb's own event files and ordinary ones have in common while they are read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from tfnb.files.events.container import Inlet
from tfnb.record.recording import Outcome
from tfnb.record.restorer import Restorer

Step = tuple[float, Callable[[], None]]  # When something happened, and what adds it to the recording.


class Feed(ABC):
    """One file of a run. `place` is the worker or folder that sets its series apart, if any must."""

    def __init__(self, inlet: Inlet, recorder: Restorer, place: str) -> None:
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
        """What is new in the file. The caller runs each step."""

    def name(self, name: str) -> str:
        return f"{name}@{self.place}" if self.place else name

    def said(self, message: str) -> str:
        return f"{self.place}: {message}" if self.place else message

    def printed(self, text: str = "", stored: int | None = None) -> int:
        """Count and log a print, and give its tick in the whole run: as `stored`, unless files take turns."""
        self.prints = self.prints + 1 if stored is None else max(self.prints, stored + 1)
        if text:
            prefix = f"[{self.place}] " if self.place and not self._in_line else ""
            self._in_line = not text.endswith("\n")
            text = prefix + text
        return self.recorder.printed(text, None if self.place else stored)

    def malformed(self, error: Exception) -> None:
        message = f"Part of {self.inlet.path} makes no sense and was skipped ({error!r:.200})."
        self.recorder.notice("unreadable-line", message)
