"""The calls on a line of the user's code, read from its syntax tree: labels and source text come from here.

A graph remembers a line but no column, and `tf.print` may go by any name. So a line gives all its calls,
the likeliest first, and whoever asks takes the first that fits what was printed.
"""

from __future__ import annotations

import ast
import linecache
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from tfnb.capture.private.stacks import Position


@dataclass(frozen=True, slots=True)
class Argument:
    """An argument as it was written."""

    text: str
    literal: str | None = None  # Its value, if it is a plain string.
    is_text: bool = False  # It is a string or another constant, and so no tensor of a graph.
    items: tuple[str, ...] = ()  # The source text of each item, if it is a list or tuple.


@dataclass(frozen=True, slots=True)
class Call:
    """A call as it was written. `arguments` is None if one of them is starred."""

    name: str  # The last part of what is called: `print` for `tf.print`.
    arguments: tuple[Argument, ...] | None
    keywords: dict[str, Argument]
    end: tuple[int | None, int | None]  # Line and column.

    def has_literal(self, text: str) -> bool:
        return any(given.literal == text for given in (*(self.arguments or ()), *self.keywords.values()))


def calls_at(position: Position | None) -> list[Call]:
    """The calls that Python or AutoGraph may mean by this line. Those named `print` come first."""
    if position is None:
        return []
    file, line = position
    lines, calls = _parse("".join(linecache.getlines(file)))
    found = sorted(
        dict.fromkeys(calls.get(line, ())), key=lambda call: (_rank(call), call.lineno, call.col_offset)
    )
    return [_call(call, lines) for call in found if _rank(call) < 2 or not _is_tensorflows(call)]


@lru_cache(maxsize=16)
def _parse(code: str) -> tuple[list[bytes], dict[int, list[ast.Call]]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given these once already.
            tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return [], {}
    calls = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            for line in {node.lineno, node.func.end_lineno or node.lineno}:
                calls[line].append(node)
        elif isinstance(
            node, ast.Expr | ast.Assign | ast.Return
        ):  # AutoGraph gives a statement's first line.
            calls[node.lineno] += [call for call in ast.walk(node) if isinstance(call, ast.Call)]
    return code.encode(errors="replace").splitlines(), calls


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _is_tensorflows(call: ast.Call) -> bool:
    """Such as `tf.saved_model.load`, which makes print nodes out of arguments that are not theirs."""
    return ast.unparse(call.func).partition(".")[0] in ("tf", "tensorflow")


def _rank(call: ast.Call) -> int:
    if "print" not in _name(call).lower():
        return 2
    return 0 if isinstance(call.func, ast.Attribute) else 1  # A bare `print` is most likely Python's.


def _call(call: ast.Call, lines: list[bytes]) -> Call:
    starred = any(isinstance(argument, ast.Starred) for argument in call.args)
    return Call(
        _name(call),
        None if starred else tuple(_argument(argument, lines) for argument in call.args),
        {keyword.arg: _argument(keyword.value, lines) for keyword in call.keywords if keyword.arg},
        (call.end_lineno, call.end_col_offset),
    )


def _argument(node: ast.expr, lines: list[bytes]) -> Argument:
    literal = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else []
    return Argument(
        _text(node, lines),
        literal,
        isinstance(node, ast.Constant | ast.JoinedStr),
        () if any(isinstance(item, ast.Starred) for item in items) else tuple(_text(i, lines) for i in items),
    )


def _text(node: ast.expr, lines: list[bytes]) -> str:
    """As `ast.get_source_segment`, which would split the whole file again at each call."""
    if node.lineno != node.end_lineno:
        return ast.unparse(node)
    return lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode(errors="replace")
