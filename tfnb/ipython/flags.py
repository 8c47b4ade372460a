"""The flags of `%%tfprint`."""

from __future__ import annotations

import keyword
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar

from IPython.core.error import UsageError
from IPython.core.magic_arguments import argument, magic_arguments

from tfnb.record.options import Options, parse_options

_Magic = TypeVar("_Magic", bound=Callable[..., Any])

_FLAGS = (
    ("-o", "NAME", "Also bind the run to this variable, even if the cell fails."),
    ("--every", "N", "Record only each Nth print of each series."),
    ("--first", "N", "Record only the first N prints of each series."),
    ("--match", "REGEX", "Record only series whose name matches."),
    ("--bins", "N", "Histogram bins to start with (30)."),
    ("--crop", "N|HxW", "Crop size to start with (7/8 of the shorter side)."),
    ("--keep-going", None, "Report failed checks without raising them."),
    (
        "--no-xla",
        None,
        "Run XLA functions uncompiled, to see every turn of their loops and libraries' checks.",
    ),
    ("--watch", "NAME", "Trace a NaN to its origin, and record and report on training. May be repeated."),
    ("--memory", "SIZE", "Budget for what the run retains (256MB)."),
    ("--logdir", "DIR", "Also stream the run, unthinned, to TensorBoard event files."),
    ("--tee", None, "Also print the text as plain TensorFlow would."),
    ("--static", None, "Show the static report only, with no widget."),
)


@dataclass(frozen=True, slots=True)
class Flags:
    options: Options
    output: str | None
    watch: list[str]  # An empty name stands for whatever trains.
    logdir: str | None


def with_flags(magic: _Magic) -> _Magic:
    """Give the magic its `parser`, and list the flags in its docstring."""
    for name, metavar, text in reversed(_FLAGS):
        kind: dict[str, str] = {"metavar": metavar} if metavar else {"action": "store_true"}
        if name == "--watch":
            kind |= {"action": "append", "nargs": "?", "const": ""}
        argument(name, help=text, **kind)(magic)
    parser = magic_arguments("%tfprint")(magic).parser
    parser.allow_abbrev = False  # An abbreviation would break on the day that a flag is added.
    return magic


def parse_flags(magic: Any, line: str, expand: Callable[[str], str]) -> Flags:
    """Read the header's flags, or raise a one-line `UsageError`. `expand` fills in `$name` and `{name}`."""
    try:
        given = {
            name: value
            for name, value in vars(magic.parser.parse_args(_split(line))).items()
            if value is not None
        }
        for name, value in given.items():
            if isinstance(value, str) and name != "match":  # Braces and `$` mean something else there.
                given[name] = expand(value)
        output, logdir = given.pop("o", None), given.pop("logdir", None)
        watch = [name and expand(name) for name in given.pop("watch", ())]
        if output is not None and not _is_name(output):
            raise ValueError(f"-o must be a variable's name, not {output!r}")
        for name in filter(None, watch):
            if not all(map(_is_name, name.split("."))):
                raise ValueError(f"watch must be a name such as model or gan.generator, not {name!r}")
        return Flags(parse_options(**given), output, watch, logdir)
    except (UsageError, ValueError) as error:
        raise UsageError(f"%%tfprint: {error}. See %%tfprint? for the flags.") from None


def _split(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split = True
    words.escape = words.commenters = ""  # Backslashes belong to patterns, and `x#2` is a series' name.
    return list(takewhile(lambda word: word != "#", words))


def _is_name(word: str) -> bool:
    return word.isidentifier() and not keyword.iskeyword(word)
