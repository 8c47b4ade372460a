"""A fault in the view costs the part that was being drawn, and becomes a notice."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording


@contextmanager
def guarded(recording: Recording, doing: str) -> Iterator[None]:
    """`doing` completes "tfnb failed while …"."""
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"[:500]
        message = f"tfnb failed while {doing} ({cause}). The run's data is intact."
        Recorder(recording).notice("internal-error", message)
