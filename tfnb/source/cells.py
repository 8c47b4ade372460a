"""Which notebook cell each of IPython's made-up file names stands for.

The magic fills this in as cells run; whoever turns a frame into a `Source` goes through `locate`.
"""

from __future__ import annotations

import linecache
import re
from dataclasses import dataclass

from tfnb.record.source import Source


@dataclass(frozen=True, slots=True)
class Cell:
    """A cell's id, and how many lines of the editor lie above the first line that Python compiled."""

    id: str | None
    offset: int = 0
    lines: tuple[str, ...] = ()  # Only if `linecache` does not have them.


CELLS: dict[str, Cell] = {}
_UNKNOWN = Cell(None)
_TIMED = re.compile(r"\s*(?:%%tfprint\b.*\n\s*)?%%time\b.*\n\s*")


def locate(file: str, line: int) -> Source:
    """The `Source` for a position as Python reports it."""
    cell = CELLS.get(file, _UNKNOWN)
    line_in_editor = line + cell.offset
    text = "".join(cell.lines[line_in_editor - 1 : line_in_editor]) or linecache.getline(file, line)
    return Source(file, line_in_editor, text.strip(), cell.id)


def note_timed_cell(text: str, cell_id: str | None) -> None:
    """`%%time` compiles every body under the same two names, and keeps no source. They go to the latest."""
    if headers := _TIMED.match(text):
        cell = Cell(cell_id, headers[0].count("\n"), tuple(text.splitlines()))
        CELLS["<timed exec>"] = CELLS["<timed eval>"] = cell
