"""Claims about a tensor as a whole: its rank, shape or type. These show expected beside actual."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfnb.diagnose.failures.operand import shortened
from tfnb.record.failure import Explanation, Failure

Shape = Sequence[int | None]


@dataclass(frozen=True, slots=True)
class Constraint:
    """An entry of `assert_shapes`. `shape` is `None` if not even the rank is known yet."""

    text: str
    shape: Shape | None
    symbols: Sequence[object]


def mismatch(text: str, noun: str, expected: str, actual: str) -> Failure:
    """`x has dtype int32; expected float32`"""
    text = shortened(text or "x")
    headline = f"{text} has {noun} {actual}; expected {expected}"
    explanation = Explanation(headline, f"{noun} of {text} is {expected}", expected, actual)
    return Failure(check="", explanation=explanation)


def rank(text: str, shape: Shape, allowed: Sequence[int], or_more: bool = False) -> Failure | None:
    if len(shape) in allowed or (or_more and len(shape) > allowed[0]):
        return None
    expected = f"at least {allowed[0]}" if or_more else " or ".join(map(str, allowed)) or "none"
    return mismatch(text, "rank", expected, f"{len(shape)}, shape {_spelt(shape)}")


def dimension(text: str, shape: Shape, axis: int, size: int) -> Failure | None:
    """The size of one axis. A scalar counts as one element."""
    sizes = list(shape) or [1]
    if not -len(sizes) <= axis < len(sizes) or sizes[axis] == size:  # A missing axis is a fault of rank.
        return None
    sizes[axis] = size
    return mismatch(text, "shape", _spelt(sizes), _spelt(shape))


def broadcast(texts: tuple[str, str], x: Shape, y: Shape) -> Failure | None:
    """Two shapes that can be compared element by element."""
    if all(a == b or {a, b} & {1, None} for a, b in zip(reversed(x), reversed(y), strict=False)):
        return None
    expected = f"one that broadcasts with {_spelt(y)}, the shape of {shortened(texts[1] or 'y')}"
    return mismatch(texts[0], "shape", expected, _spelt(x))


def shapes(constraints: Sequence[Constraint]) -> Failure | None:
    """Shapes such as `("N", 3)`, in which a symbol takes its size from its first appearance."""
    known = [(c, c.shape) for c in constraints if c.shape is not None]
    for constraint, shape in known:  # As in TensorFlow, a wrong rank comes before any wrong size.
        if _paired(constraint.symbols, shape) is None:
            return mismatch(constraint.text, "shape", _spelt(constraint.symbols), _spelt(shape))
    given: dict[object, tuple[int | None, str]] = {}
    for constraint, shape in known:
        for symbol, size in _paired(constraint.symbols, shape) or ():
            if symbol in (None, "."):
                continue
            if (wanted := _number(symbol)) is None:
                wanted, origin = given.setdefault(symbol, (size, constraint.text))
                reason = f" with {symbol} = {wanted}, as in {shortened(origin)}"
            else:
                reason = ""
            if None not in (size, wanted) and size != wanted:
                return mismatch(constraint.text, "shape", _spelt(constraint.symbols) + reason, _spelt(shape))
    return None


def _paired(symbols: Sequence[object], shape: Shape) -> list[tuple[object, int | None]] | None:
    """Each symbol with its size, or `None` if the ranks differ. A scalar counts as one element."""
    innermost = bool(symbols) and symbols[0] in (..., "*")
    named, sizes = list(symbols[innermost:]) or [1], list(shape) or [1]
    if len(sizes) < len(named) or (len(sizes) > len(named) and not innermost):
        return None
    return list(zip(named, sizes[-len(named) :], strict=True))


def _number(symbol: object) -> int | None:
    try:
        return int(symbol)  # type: ignore[call-overload, no-any-return]
    except (TypeError, ValueError):
        return None


def _spelt(shape: Sequence[object]) -> str:
    sizes = ["..." if size is ... else str(size) for size in shape]
    return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"
