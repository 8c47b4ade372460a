"""Closes a panel when its cell is run again or deleted. An open panel keeps its whole run in memory."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfnb.view.frontend import FrontEnd, front_end

UNPLACED_PANELS = 8  # Of the panels whose cell is not known, this many stay open.


@dataclass(frozen=True, slots=True, eq=False)
class _Open:
    origin: FrontEnd
    close: Callable[[], None]


class OpenPanels:
    """The panels of one shell, and the cells that they stand in. It is hooked in only while there are any."""

    def __init__(self, events: Any) -> None:
        self._events = events
        self._panels: list[_Open] = []
        self._lock = threading.Lock()

    @classmethod
    def of(cls, shell: Any) -> OpenPanels:
        panels: OpenPanels = shell.meta.setdefault("tfnb_panels", cls(shell.events))
        return panels

    def add(self, origin: FrontEnd, close: Callable[[], None]) -> None:
        with self._lock:
            if not self._panels:
                self._events.register("pre_run_cell", self._release)
            self._panels.append(_Open(origin, close))
            unplaced = [panel for panel in self._panels if panel.origin.cell is None]
        self._close(lambda panel: panel in unplaced[:-UNPLACED_PANELS])

    def _release(self, _info: object) -> None:
        """Close the panels that the request now being run has made stale."""
        now = front_end()
        gone = {now.cell, *now.deleted_cells} - {None}
        self._close(lambda panel: panel.origin.cell in gone and panel.origin.request != now.request)

    def _close(self, is_stale: Callable[[_Open], bool]) -> None:
        with self._lock:
            stale = list(filter(is_stale, self._panels))
            self._panels = [panel for panel in self._panels if panel not in stale]
            if stale and not self._panels:
                self._events.unregister("pre_run_cell", self._release)
        for panel in stale:
            panel.close()
