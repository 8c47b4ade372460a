"""Finds the `%%tfprint` line in a cell's text, and takes it out without moving any other line."""

from __future__ import annotations

import re
from dataclasses import dataclass
from textwrap import dedent

from IPython.core.inputtransformer2 import cell_magic

_HEADER = re.compile(r"(?P<above>\s*)%%tfprint(?P<flags>[ \t][^\n]*)?\r?\n(?P<body>.*\S.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Header:
    flags: str
    body: str


def find_header(cell: str) -> Header | None:
    """The header of a cell that starts with one and has a body."""
    found = _HEADER.match(cell)
    return Header((found["flags"] or "").strip(), found["body"]) if found else None


def blank_lines(text: str) -> int:
    """How many lines at the top of `text` IPython strips."""
    return text[: len(text) - len(text.lstrip())].count("\n")


def lift_header(lines: list[str]) -> list[str]:
    """Move the header above any blank lines before it, which IPython would strip."""
    cell = "".join(lines)
    if not find_header(cell):
        return lines
    above = blank_lines(cell)
    return [lines[above].lstrip(), *lines[:above], *lines[above + 1 :]]


def comment_out(header: Header) -> list[str]:
    """The cell as plain input, with the header as a comment. Another cell magic may follow it."""
    above = blank_lines(header.body)
    body = dedent(header.body).splitlines(keepends=True)[above:]
    return [f"# %%tfprint {header.flags}".rstrip() + "\n", *["\n"] * above, *cell_magic(body)]
