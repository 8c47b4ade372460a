"""Takes the call of a check apart, so that a failure can be told in the user's terms.

Nothing here runs the user's code. Where the source is missing or ambiguous, a failure falls back on
TensorFlow's names for the operands.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tfnb.source.calls import Call, callee

_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_COMPARERS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_OTHER_NAMES = {"verify_tensor_all_finite": "assert_all_finite", "CheckNumerics": "check_numerics"}


@dataclass(frozen=True, slots=True)
class Term:
    """One demand of a condition: a comparison, that `left` is finite or not NaN, or `left`."""

    left: ast.expr
    relation: str = ""
    right: ast.expr | None = None


@dataclass(frozen=True, slots=True)
class CheckCall:
    """The call of a check, or with no `call` one that could not be read."""

    call: Call | None = None

    @classmethod
    def among(cls, calls: Sequence[Call], check: str, aliased: bool, nth: int = 0) -> CheckCall:
        """The `nth` call of `check` in a statement. `aliased` allows one by another name."""
        if named := [call for call in calls if _OTHER_NAMES.get(call.name, call.name) == check]:
            return cls(named[nth % len(named)])  # A Python loop makes the same calls again and again.
        # A call within the alias's arguments could be taken for it, but then there are two and neither is.
        others = [call for call in calls if aliased and not call.is_librarys]
        return cls(others[0] if len(others) == 1 else None)

    @property
    def subject(self) -> ast.expr | None:
        return self._argument(0, "x", "tensor", "t", "condition", "shapes", "tensors", "values")

    @property
    def x(self) -> str:
        return text(self.subject)

    @property
    def y(self) -> str:
        return text(self._argument(1, "y"))

    @property
    def difference(self) -> tuple[ast.expr, ast.expr] | None:
        """The two sides, if the subject is a subtraction."""
        match self.subject:
            case ast.BinOp(left, ast.Sub(), right):
                return left, right
            case ast.Call(args=[left, right]) as call if callee(call) == "subtract":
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
                return list(map(_as_pair, items))
        return []

    def _argument(self, position: int, *keywords: str) -> ast.expr | None:
        argument = None if self.call is None else self.call.argument(position, *keywords)
        return None if argument is None else argument.node


def text(expression: ast.expr | None) -> str:
    return "" if expression is None else ast.unparse(expression)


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


def _as_pair(item: ast.expr) -> tuple[ast.expr, ast.expr | None]:
    return (item.elts[0], item.elts[-1]) if isinstance(item, ast.Tuple) and item.elts else (item, None)


def _terms(condition: ast.expr) -> Iterator[Term]:
    name = callee(condition) if isinstance(condition, ast.Call) else ""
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
    if isinstance(call, ast.Call) and callee(call) in functions and len(call.args) == 1:
        return call.args[0]
    return None
