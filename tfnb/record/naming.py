"""How a series gets its name."""

from __future__ import annotations

import re
from collections.abc import Container
from functools import lru_cache

from tfnb.record.source import Source

MAX_NAME = 200
_TRIM = " \t\r\n,:="
# A number that stands alone: not the 1 of `layer1`, `block/1`, `conv-1` or `w[1]`.
_COUNTER = re.compile(
    r"""(?<![\w/.\-])(?<!\w\[)
        \#?[-+]?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?(?:\s*(?:/|of)\s*\d+)?%?
        (?![\w/]|[.\-]\w)""",
    re.VERBOSE,
)
_EMPTY_BRACKETS = re.compile(r"\(\s*\)|\[\s*\]")
_LOOSE_PUNCTUATION = re.compile(r"[\s:=]*[\s:=,]\0[\s,:.]*|\0[\s,:.]*")


@lru_cache(maxsize=4096)
def clean_label(label: str, verbatim: bool) -> str:
    """A label without its surrounding punctuation and, unless it is `verbatim`, without its counters."""
    if not verbatim and (marked := _COUNTER.sub("\0", label)) != label:
        label = _EMPTY_BRACKETS.sub("", _LOOSE_PUNCTUATION.sub(" ", marked))
    return " ".join(label.split()).strip(_TRIM)[:MAX_NAME]


def line_name(source: Source | None) -> str:
    return f"line {source.line}" if source else "tensor"


def free_name(stem: str, place: str, taken: Container[str], owner: str = "") -> str:
    """`stem@place`, made new if need be by the name of its owner, and then by the lowest number."""
    suffix = f"@{place}" if place else ""
    if owner and stem + suffix in taken:
        stem = f"{stem}@{owner}"
    name, number = stem + suffix, 1
    while name in taken:
        number += 1
        name = f"{stem}#{number}{suffix}"
    return name
