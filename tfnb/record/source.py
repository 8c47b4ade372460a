"""Where in the user's code something happened."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True, slots=True)
class Source:
    """A line of the user's code, numbered as the editor numbers it.

    `cell` is the notebook's id for the cell, if the line is in one that ran after `%load_ext tfnb`.
    """

    file: str
    line: int
    text: str
    cell: str | None = None

    def __str__(self) -> str:
        return f"line {self.line}" if in_cell(self.file) else f"{PurePath(self.file).name}:{self.line}"


def in_cell(file: str) -> bool:
    """Whether `file` is a name that IPython made up for a cell."""
    path = PurePath(file)
    made_up = ("<ipython-input-", "<timed ", "ipython-input-")  # The last is from some of Colab's runtimes.
    return path.name.startswith(made_up) or path.parent.name.startswith("ipykernel_")
