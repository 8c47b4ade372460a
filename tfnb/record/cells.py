"""Which notebook cell each of IPython's made-up file names stands for.

The magic fills this in as cells run; whoever turns a frame into a `Source` goes through `locate`.
"""

from __future__ import annotations

import linecache
from dataclasses import dataclass

from tfnb.record.source import Source


@dataclass(frozen=True, slots=True)
class Cell:
    """A cell's id, and how many lines of the editor lie above the first line that Python compiled."""

    id: str | None
    offset: int = 0


CELLS: dict[str, Cell] = {}
_UNKNOWN = Cell(None)


def locate(file: str, line: int) -> Source:
    """The `Source` for a position as Python reports it."""
    cell = CELLS.get(file, _UNKNOWN)
    return Source(file, line + cell.offset, linecache.getline(file, line).strip(), cell.id)
