"""Reads the call of a check from its source code, so that a failure can be told in the user's terms.

Nothing here runs the user's code. Where the source is missing or ambiguous there is no `Call`, and a failure
falls back on TensorFlow's names for the operands.
"""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from tfnb.capture.private.stacks import Position
from tfnb.source.cells import CELLS

_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_COMPARERS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_BLOCKS = ("if", "elif", "for", "while")
_OTHER_NAMES = {"verify_tensor_all_finite": "assert_all_finite", "CheckNumerics": "check_numerics"}


@dataclass(frozen=True, slots=True)
class Term:
    """One demand of a condition: a comparison, that `left` is finite or not NaN, or `left`."""

    left: ast.expr
    relation: str = ""
    right: ast.expr | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """The call of a check, or with no `node` one that could not be read."""

    node: ast.Call | None = None

    def argument(self, position: int, *keywords: str) -> ast.expr | None:
        if self.node is None or any(isinstance(given, ast.Starred) for given in self.node.args):
            return None
        if position < len(self.node.args):
            return self.node.args[position]
        return next((given.value for given in self.node.keywords if given.arg in keywords), None)

    @property
    def subject(self) -> ast.expr | None:
        return self.argument(0, "x", "tensor", "t", "condition", "shapes", "tensors", "values")

    @property
    def x(self) -> str:
        return text(self.subject)

    @property
    def y(self) -> str:
        return text(self.argument(1, "y"))

    @property
    def difference(self) -> tuple[ast.expr, ast.expr] | None:
        """The two sides, if the subject is a subtraction."""
        match self.subject:
            case ast.BinOp(left, ast.Sub(), right):
                return left, right
            case ast.Call(args=[left, right]) as call if _callee(call) == "subtract":
                return left, right
        return None

    @property
    def terms(self) -> list[Term]:
        """All that the condition of an `Assert` demands, from left to right."""
        return [] if self.subject is None else list(_terms(self.subject))

    def entries(self) -> list[tuple[ast.expr, ast.expr | None]]:
        """The items of a subject that is written out as a list, of pairs or otherwise, or as a dict."""
        match self.subject:
            case ast.Dict(keys, values):
                return [(key, value) for key, value in zip(keys, values, strict=True) if key is not None]
            case ast.List(items) | ast.Tuple(items):
                return [
                    (item.elts[0], item.elts[-1])
                    if isinstance(item, ast.Tuple) and item.elts
                    else (item, None)
                    for item in items
                ]
        return []


def text(expression: ast.expr | None) -> str:
    return "" if expression is None else ast.unparse(expression)


def find_call(position: Position, check: str, aliased: bool, nth: int | None = None) -> Call:
    """The call of `check` in the statement at `position`.

    `aliased` allows a call by another name. `nth` counts the checks made at `position` before this one.
    """
    file, line = position
    start, calls = _statement_at(_source(file), line)
    named = [call for call in calls if _OTHER_NAMES.get(_callee(call), _callee(call)) == check]
    on_line = [call for call in named if call.lineno <= line <= (call.end_lineno or 0)]
    # AutoGraph puts all of a statement on its first line.
    named = on_line if on_line and (line > start or nth is None) else named
    if named and nth is not None:
        return Call(named[nth % len(named)])  # A Python loop makes the same calls again and again.
    if not named and aliased:
        # A call within the alias's arguments could be taken for it, but then there are two and neither is.
        named = [call for call in calls if not _is_tensorflows(call)]
    return Call(named[0] if len(named) == 1 else None)


def mentions(position: Position, check: str) -> bool:
    """Whether the statement at `position` calls `check` by its name."""
    return find_call(position, check, aliased=False, nth=0).node is not None


def encloses(outer: Position, inner: Position) -> bool:
    """Whether `inner` is within the `if` or the loop at `outer`, which AutoGraph makes a call of."""
    (file, start), (inner_file, line) = outer, inner
    if file != inner_file or not linecache.getline(file, start).lstrip().startswith(_BLOCKS):
        return False
    nodes = ast.walk(_parsed(_source(file)))
    blocks = (node for node in nodes if isinstance(node, ast.If | ast.For | ast.While))
    return any(block.lineno == start < line <= (block.end_lineno or 0) for block in blocks)


def look_up(expression: ast.expr | None, names: Mapping[str, object]) -> object:
    """The value of a name, literal, attribute or item; `None` if getting it would take running code."""
    match expression:
        case ast.Name(name):
            return names.get(name)
        case ast.Attribute(owner, name):
            return inspect.getattr_static(look_up(owner, names), name, None)
        case ast.Subscript(owner, key):
            container, index = look_up(owner, names), look_up(key, names)
            if isinstance(container, list | tuple) and isinstance(index, int):
                return container[index]
            return dict.get(container, index) if isinstance(container, dict) else None
        case ast.expr():
            with suppress(ValueError, TypeError):
                return ast.literal_eval(expression)
    return None


def _source(file: str) -> str:
    cell = CELLS.get(file)
    return "\n".join(cell.lines[cell.offset :]) if cell and cell.lines else "".join(linecache.getlines(file))


@lru_cache(maxsize=256)
def _statement_at(source: str, line: int) -> tuple[int, list[ast.Call]]:
    """The first line of a statement, and its calls in the order written, without those of its blocks."""
    spanning = [
        node
        for node in ast.walk(_parsed(source))
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    calls = [call for statement in spanning for call in _own_calls(statement, line)]
    start = max((statement.lineno for statement in spanning), default=line)
    return start, sorted(calls, key=lambda call: (call.lineno, call.col_offset))


def _own_calls(statement: ast.stmt, line: int) -> list[ast.Call]:
    blocks = ast.stmt | ast.ExceptHandler | ast.match_case
    parts = [part for part in ast.iter_child_nodes(statement) if not isinstance(part, blocks)]
    nodes = [node for part in parts for node in ast.walk(part)]
    last = max((getattr(node, "end_lineno", 0) or 0 for node in nodes), default=0)
    return [node for node in nodes if isinstance(node, ast.Call)] if line <= last else []


@lru_cache(maxsize=16)
def _parsed(source: str) -> ast.AST:
    with suppress(SyntaxError, ValueError):
        return ast.parse(source)
    # IPython may keep a cell as it was typed, magics and all.
    lines = [
        f"{line[: len(line) - len(line.lstrip())]}pass" if line.lstrip().startswith(("%", "!")) else line
        for line in source.split("\n")
    ]
    with suppress(SyntaxError, ValueError):
        return ast.parse("\n".join(lines))
    return ast.Module([], [])


def _callee(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _is_tensorflows(call: ast.Call) -> bool:
    return text(call.func).startswith(("tf.", "np."))


def _terms(condition: ast.expr) -> Iterator[Term]:
    name = _callee(condition) if isinstance(condition, ast.Call) else ""
    match condition:
        case ast.Call(args=[mask], keywords=[]) if name in ("reduce_all", "all"):
            yield from _terms(mask)
        case ast.Call(args=[left, right]) if name == "logical_and":
            yield from (*_terms(left), *_terms(right))
        case ast.BinOp(left, ast.BitAnd(), right):
            yield from (*_terms(left), *_terms(right))
        case ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS:
            yield Term(left, _OPERATORS[type(operator)], right)
        case ast.Call(args=[left, right]) if name in _COMPARERS:
            yield Term(left, _COMPARERS[name], right)
        case ast.Call(args=[operand]) if name in ("is_finite", "isfinite"):
            yield Term(operand, "finite")
        case _ if (tested := _without_nan(condition)) is not None:
            yield Term(tested, "not NaN")
        case _:
            yield Term(condition)


def _without_nan(condition: ast.expr) -> ast.expr | None:
    """The `x` of `~reduce_any(is_nan(x))`, however that is spelt."""
    denied = _argument_of(condition, "logical_not")
    if isinstance(condition, ast.UnaryOp) and isinstance(condition.op, ast.Not | ast.Invert):
        denied = condition.operand
    return _argument_of(_argument_of(denied, "reduce_any", "any") or denied, "is_nan", "isnan")


def _argument_of(call: ast.expr | None, *functions: str) -> ast.expr | None:
    if isinstance(call, ast.Call) and _callee(call) in functions and len(call.args) == 1:
        return call.args[0]
    return None
