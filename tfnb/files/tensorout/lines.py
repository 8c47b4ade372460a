"""Splits a file into lines, and a line into its message and the text of its numbers.

No line is held whole: its first megabyte holds the message, and the rest is passed on in pieces. Any line
ending and byte-order mark will do, and text before `Tensor(`, such as a time stamp, is passed over.
"""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from tfnb.files import storage

PIECE = 1 << 20  # Characters.
OPENING = "Tensor("
_MESSAGE_LINES = 8  # A message may hold line breaks, but a cut line must not swallow the file.
_NUMBERS = r"[-+.\denaif(,) \t]*"
_ONLY_NUMBERS = re.compile(_NUMBERS)
_RUN_TOGETHER = re.compile(rf"\): {_NUMBERS}Tensor\(")
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


class Line:
    """One line. `start` is all of it, without its ending, unless it is `long`."""

    __slots__ = ("_file", "ended", "long", "number", "spaced", "start")

    def __init__(self, number: int, start: str, file: TextIO) -> None:
        self.number = number
        self._file: TextIO | None = file
        self.spaced = self.ended = False  # Whether it ends in a space; whether a line ending follows.
        self.start = self._take(start)
        self.long = self._file is not None

    def rest(self) -> Iterator[str]:
        """What follows `start`. Until it is all read, `spaced` and `ended` are not final."""
        while self._file is not None:
            yield self._take(self._file.readline(PIECE))

    def split(self) -> tuple[str, str] | None:
        """The message and the text after it, or None if the line has no such parts."""
        _, opened, body = self.start.partition(OPENING)
        message, closed, numbers = body.rpartition("):")
        if not opened or not closed or numbers[:1] not in ("", " ", "\t"):
            return None
        return message if message.isascii() else _repaired(message), numbers

    def _take(self, piece: str) -> str:
        self.ended = piece.endswith("\n")
        if self.ended or len(piece) < PIECE:
            self._file = None
        if text := piece[:-1] if self.ended else piece:
            self.spaced = text[-1] == " "
        return text


class Lines:
    """The lines of a file. A message with line breaks in it makes one `Line`."""

    def __init__(self, path: str) -> None:
        self._bytes: BinaryIO = storage.open_bytes(path)
        with storage.open_bytes(path) as file:
            head = file.read(4)
        encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), "utf-8")
        errors = "surrogateescape" if encoding == "utf-8" else "replace"
        self._text = io.TextIOWrapper(self._bytes, encoding, errors)

    def __iter__(self) -> Iterator[Line]:
        held: list[Line] = []
        for line in self._physical():
            if held and (OPENING in line.start or len(held) > _MESSAGE_LINES):
                yield from held
                held = []
            if held and "):" in line.start and only_numbers(line.start.rpartition("):")[2]):
                line.start = "\n".join(part.start for part in (*held, line))
                line.number, held = held[0].number, []
            elif not line.long and (held or is_cut_opening(line.start)):
                held.append(line)
                continue
            yield from held
            held = []
            yield line
        yield from held

    def position(self) -> int:
        return self._bytes.tell()

    def close(self) -> None:
        self._text.close()

    def _physical(self) -> Iterator[Line]:
        number = 0
        while start := self._text.readline(PIECE):
            number += 1
            line = Line(number, start, self._text)
            line.start = line.start.lstrip("\ufeff")  # Joining files leaves their marks in the middle.
            yield line
            if line.long:
                for _ in line.rest():
                    pass


def only_numbers(text: str) -> bool:
    """Whether `text` has no character that the op's numbers lack. It may still not parse."""
    return _ONLY_NUMBERS.fullmatch(text) is not None


def is_cut_opening(text: str) -> bool:
    """Whether `text` stops before its message ends. `Tensor("x:0", shape=())` is Python's doing."""
    if not text.startswith(OPENING):
        return bool(text) and OPENING.startswith(text)
    return "):" not in text and not (text.startswith('Tensor("') and text.endswith(")"))


def is_run_together(message: str) -> bool:
    """Whether `message` is really one line that broke off and the start of the next."""
    _, inner, after = message.rpartition(OPENING)
    return bool(inner) and (after.count(")") <= after.count("(") or bool(_RUN_TOGETHER.search(message)))


def printable(text: str) -> str:
    """`text` without the stand-ins for bytes that were not UTF-8."""
    return text if text.isascii() else _repaired(text)


def _repaired(text: str) -> str:
    data = text.encode("utf-8", "surrogateescape")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")  # What Windows' editors save as "ANSI".
