"""A fault in the view costs the part that was being drawn, and becomes a notice."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tfnb.record.notice import Notice
from tfnb.record.recording import Recording


@contextmanager
def guarded(recording: Recording, doing: str) -> Iterator[None]:
    """`doing` completes "tfnb failed while …"."""
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"[:500]
        notice = Notice("internal-error", f"tfnb failed while {doing} ({cause}). The run's data is intact.")
        with recording.lock:
            if notice not in recording.notices:
                recording.notices.append(notice)
                recording.version += 1
