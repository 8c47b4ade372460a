"""A progress bar for loads that take a while.

It is one line of standard error, redrawn after a carriage return, which terminals and every notebook front
end understand. A widget would be left behind in the saved notebook.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
_CELLS = 20


@contextmanager
def progress(name: str, total: int, done: Callable[[], int]) -> Iterator[Callable[[], None]]:
    """Give a function to call often. It asks `done` for the bytes read so far only when it draws."""
    due = time.monotonic() + QUIET_SECONDS
    shown = ""

    def update() -> None:
        nonlocal due, shown
        if (now := time.monotonic()) >= due:
            due = now + _REDRAW_SECONDS
            if (line := _line(name, done(), total)) != shown:
                _draw(shown := line)

    try:
        yield update
    finally:
        if shown:
            _draw(" " * len(shown) + "\r")


def _line(name: str, done: int, total: int) -> str:
    share = min(done / max(total, 1), 1.0)
    bar = "#" * int(share * _CELLS)
    return f"Reading {name[-30:]} [{bar:<{_CELLS}}] {share:4.0%} of {total / 1e6:,.0f} MB"


def _draw(line: str) -> None:
    print("\r" + line, end="", file=sys.stderr, flush=True)
