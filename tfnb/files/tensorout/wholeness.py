"""Tells whether a line is whole, and whether a lone integer is a value or a hash.

The op ends values with a space and a newline, and a hash with a newline alone. A line that ends otherwise was
cut, or went through an editor. What decides is how the file's other lines end, and how many values the same
message had elsewhere. Where that leaves a doubt, the line is read and the doubt is reported.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from tfnb.files.tensorout.lines import Line, only_numbers

_SURVEY_LINES, _SURVEY_CHARACTERS = 2000, 1 << 24
_LEAST_LIKELY_HASH = 10**12  # One hash in 18 million is smaller, and few counters are larger.
_HASHES = 2**64


class Verdict(NamedTuple):
    """Whether to read a line, and what to tell the user about it."""

    read: bool
    doubt: str = ""


WHOLE = Verdict(True)


@dataclass(slots=True)
class History:
    """What the earlier lines of one message were like."""

    size: int | None = None  # Of the latest values.
    varies: bool = False
    hashed: bool | None = None  # Whether the latest line was a hash.

    def add(self, size: int) -> None:
        self.varies |= self.size not in (None, size)
        self.size, self.hashed = size, False


@dataclass(slots=True)
class Style:
    """How many lines of values end with the op's space, and how many are bare."""

    spaced: int = 0
    bare: int = 0
    sizes: dict[str, int] = field(default_factory=dict)  # Of each message's first spaced line.
    messages: list[str] = field(default_factory=list)  # Of all lines, in order.

    @property
    def stripped(self) -> bool:
        return self.bare > self.spaced

    @classmethod
    def survey(cls, lines: Iterable[Line]) -> Style:
        """Look ahead at the start of a file, so that its first lines are judged as well as the later."""
        style, characters = cls(), 0
        for line in islice(lines, _SURVEY_LINES):
            if (characters := characters + len(line.start)) > _SURVEY_CHARACTERS:
                break
            if (parts := line.split()) is None or not only_numbers(parts[1][:200]):
                continue
            style.messages.append(parts[0])
            if lone_integer(parts[1]) is None:
                spaces = parts[1].count(" ")
                for piece in line.rest():
                    spaces += piece.count(" ")
                    characters += len(piece)
                if line.spaced:
                    style.spaced += 1
                    if line.ended:
                        style.sizes.setdefault(parts[0], spaces - 1)
                elif line.ended:
                    style.bare += 1
        return style


def lone_integer(numbers: str) -> int | None:
    """The integer, if that is all there is and it could be a hash."""
    if len(numbers) > 22 or not (digits := numbers.lstrip()).isdigit() or not digits.isascii():
        return None
    return number if (number := int(digits)) < _HASHES else None


def is_hash(number: int, line: Line, style: Style, history: History) -> bool:
    if number >= _LEAST_LIKELY_HASH or history.hashed:
        return True
    if style.stripped:
        return False
    # The hash of an empty tensor is 0. Otherwise this is what a cut leaves of a line of values.
    return line.ended and (history.size is None or number == history.size == 0)


def judge_hash(number: int, line: Line, style: Style) -> Verdict:
    if not line.ended and number * 10 < _HASHES:
        if 0 < number < _LEAST_LIKELY_HASH * 1000:
            return Verdict(False, "the file ends in the middle of its hash")
        return Verdict(True, "no newline ends it, so its hash may have lost digits")
    if style.stripped or (not style.spaced and 0 < number < _LEAST_LIKELY_HASH):
        return Verdict(True, _either("a hash", "a value"))
    return WHOLE


def judge_values(size: int, lone: bool, line: Line, style: Style, history: History) -> Verdict:
    if line.spaced and line.ended:
        return WHOLE
    expected = history.size
    shorter = expected is not None and size < expected
    short_of = f"{size:,} of the {expected or 0:,} values that this message had"
    if not line.ended:
        if shorter and not history.varies:
            return Verdict(False, f"the file ends after {short_of}")
        if line.spaced and size == expected and not history.varies:
            return WHOLE
        if not line.spaced and style.spaced and not style.stripped:
            return Verdict(False, "the file ends in the middle of a number")
        return Verdict(True, "no newline ends it, so it may have been cut short")
    if style.stripped:
        if lone:
            return Verdict(True, _either("a value", "a hash"))
        if shorter and not history.varies:
            return Verdict(True, f"it has only {short_of}, and without trailing spaces a cut can't be told")
        return WHOLE
    if size == expected:
        return Verdict(True, "unlike the others it does not end with a space, so its last number may be cut")
    return Verdict(False, "unlike the others it does not end with a space, so it was cut short")


def _either(taken: str, other: str) -> str:
    return (
        f"its lone integer may be {other} rather than {taken}: only a trailing space tells them apart, "
        "and this file shows none"
    )
