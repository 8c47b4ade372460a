"""Reads a check out of a graph: which one it is, who wrote it, and which tensors explain its failure.

TensorFlow builds `assert_less(x, y)` as `Assert(All(Less(x, y)), data)`. The walk goes back from the
`Assert` through `All` and `LogicalAnd` to the comparisons and their operands. It needs so little of a graph
that the bodies of functions and the graphs of sessions can both provide it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture import sources
from tfnb.capture.checks import wording
from tfnb.capture.checks.calls import Call, Term, find_call, mentions, text
from tfnb.capture.checks.site import Site
from tfnb.capture.private.stacks import Position
from tfnb.diagnose.failures import structure, values
from tfnb.diagnose.failures.operand import Operand
from tfnb.record.failure import Explanation, Failure
from tfnb.record.recorder import Recorder
from tfnb.record.source import Source

_RELATIONS = {
    "Less": "<",
    "LessEqual": "<=",
    "Greater": ">",
    "GreaterEqual": ">=",
    "Equal": "==",
    "NotEqual": "!=",
}
_TRANSPARENT = ("Identity", "Switch", "Enter")


class Op(Protocol):
    @property
    def op(self) -> str: ...
    @property
    def inputs(self) -> Sequence[Tensor]: ...


class Tensor(Protocol):
    @property
    def producer(self) -> Op | None: ...
    @property
    def constant(self) -> NDArray[Any] | None: ...
    @property
    def dtype(self) -> Any: ...


T = TypeVar("T", bound=Tensor)
Arrays = Sequence[NDArray[Any]]
Get = Callable[[Arrays], NDArray[Any]]  # Picks one operand, given the values of `Check.tensors`.
Claim = Callable[[Arrays], Failure | None]


@dataclass(frozen=True, slots=True)
class Explainer:
    """Holds nothing of the graph, so that a tap may keep it."""

    site: Site
    message: Callable[[Arrays], str]
    claims: Sequence[Claim]
    untrue: Callable[[Arrays], Failure]
    failed_when_traced: bool = False

    def broken(self, arrays: Arrays) -> Failure | None:
        """The first claim that does not hold."""
        return next(filter(None, (claim(arrays) for claim in self.claims)), None)

    def report(
        self, recorder: Recorder, found: Failure, arrays: Arrays, running: Iterable[Source], raised: bool
    ) -> None:
        """Record a failure. `running` are the user's lines that set the graph running."""
        failure = self.site.called_from(running).failure(found, self.message(arrays), raised)
        cards = list(recorder.recording.failures) if self.failed_when_traced else []
        if not any((card.source, card.raised) == (failure.source, raised) for card in cards):
            recorder.fail(failure)


@dataclass(frozen=True, slots=True)
class Check(Generic[T]):
    tensors: list[T]
    explainer: Explainer
    decidable: bool  # Whether the claims are all that the check demands.


def read_assert(name: str, condition: T, data: Sequence[T], trace: Sequence[Position], nth: int) -> Check[T]:
    """The check that ends in the `Assert` called `name`, the `nth` of its kind made at `trace`."""
    constants = [item.constant for item in data]
    site = read_site(wording.check_named(name, constants), name, trace, nth)
    reader = _Reader[T](site)
    shown = [reader.need(item) for item in data if item.dtype not in (tf.resource, tf.variant)]
    if wording.FAILED_WHEN_TRACED in name:
        message, headline = (wording.message_in([item]) for item in constants)
        failure = Failure("", explanation=Explanation(headline))
        return Check(
            [], Explainer(site, lambda _: message, [lambda _: failure], lambda _: failure, True), True
        )
    claims = reader.claims(condition, shown if wording.has_stock_data(constants) else [], constants)
    condition_text = site.call.x if site.check == "Assert" else ""
    explainer = Explainer(
        site,
        lambda arrays: wording.message_in([get(arrays) for get in shown]),
        list(filter(None, claims)),
        lambda arrays: values.untrue(condition_text, [get(arrays) for get in shown]),
    )
    return Check(reader.tensors, explainer, all(claims))


def read_numerics(name: str, checked: T, message: str, trace: Sequence[Position], nth: int) -> Check[T]:
    """The check of a `CheckNumerics` op."""
    check, message, subject = wording.numerics("check_numerics", message, "")
    if subject:  # TensorFlow has added it.
        site = Site.at(check, trace, Call(), own=False)
    else:
        all_finite = "VerifyFinite" in name or (bool(trace) and mentions(trace[0], "assert_all_finite"))
        site = read_site("assert_all_finite" if all_finite else check, name, trace, nth)
        subject = site.call.x
    if (summary := _made_by(checked, "DebugNumericSummaryV2")) is not None:
        checked = summary[0]
    explainer = Explainer(
        site,
        lambda _: message,
        [lambda arrays: values.finite(Operand(subject, arrays[0]))],
        lambda _: values.untrue(f"{subject or 'x'} is finite", []),
    )
    return Check([checked], explainer, decidable=True)


def read_site(check: str, name: str, trace: Sequence[Position], nth: int) -> Site:
    """TensorFlow leaves its own frames out of `trace`, so the line at its head may have called any of its
    functions. It called the check if it names it, or if no other function has put a scope around the op.
    """
    if not trace:
        return Site(check, ())
    users = sources.is_users(trace[0][0])
    unscoped = re.match(rf"({check}|VerifyFinite|CheckNumerics)(_\d+)?(/|$)", name) is not None
    call = find_call(trace[0], check, aliased=users and unscoped, nth=nth)
    return Site.at(check, trace, call, own=users and (unscoped or call.node is not None))


class _Reader(Generic[T]):
    """Turns a condition into claims, and collects the tensors that those need."""

    def __init__(self, site: Site) -> None:
        self.tensors: list[T] = []
        self._check, self._call = site.check, site.call

    def need(self, tensor: T) -> Get:
        if (constant := tensor.constant) is not None:
            return lambda _: constant
        if tensor not in self.tensors:
            self.tensors.append(tensor)
        position = self.tensors.index(tensor)
        return lambda arrays: arrays[position]

    def claims(self, condition: T, stock: list[Get], constants: wording.Data) -> list[Claim | None]:
        """One for each thing that `condition` demands, or `None` where that cannot be told."""
        if stock and (self._check in wording.RANKS or self._check == "assert_shapes"):
            return [self._structure(stock, constants)]
        parts = list(_conjuncts(condition))
        terms: Sequence[Term | None] = self._call.terms if self._check == "Assert" else []
        terms = terms if len(terms) == len(parts) else [None] * len(parts)
        return [
            self._claim(part, term, part == plain(condition)) for part, term in zip(parts, terms, strict=True)
        ]

    def _claim(self, part: T, term: Term | None, whole: bool) -> Claim | None:
        op = "" if part.producer is None else part.producer.op
        operands = _made_by(part, op) or []
        if op in _RELATIONS:
            return self._comparison(operands[0], _RELATIONS[op], operands[1], term)
        name = "" if term is None else text(term.left)
        if op == "IsFinite":
            x = self.need(operands[0])
            return lambda arrays: values.finite(Operand(name, x(arrays)))
        if op == "LogicalNot" and (
            tested := _made_by((_made_by(operands[0], "Any") or operands)[0], "IsNan")
        ):
            x = self.need(tested[0])
            return lambda arrays: values.not_nan(Operand(name, x(arrays)))
        if whole:
            return None
        mask = self.need(part)
        return lambda arrays: values.all_true(Operand(name or "condition", mask(arrays)))

    def _comparison(self, left: T, relation: str, right: T, term: Term | None) -> Claim:
        names = (self._call.x, self._call.y) if self._check in wording.COMPARISONS else ("", "")
        if self._check in wording.SIGNS:
            relation = wording.SIGNS[self._check]
            return self._sign(right if ">" in relation else left, relation)  # `x > 0` is `Less(0, x)`.
        if self._check == "assert_near" and (
            sides := _made_by((_made_by(left, "Abs", "ComplexAbs") or [left])[0], "Sub")
        ):
            names, (x, y, tolerance) = (self._call.x, self._call.y), map(self.need, (*sides, right))
            return lambda a: values.near(Operand(names[0], x(a)), Operand(names[1], y(a)), tolerance(a))
        if term is not None and term.right is not None:
            names = text(term.left), text(term.right)
            # Python turns `0 < x` into `x > 0`, and `0 == x` into `x == 0`.
            if term.relation != relation or (right.constant is not None and names[0][0] in "-0123456789"):
                left, relation, right = right, values.MIRRORED[relation], left
        x, y = self.need(left), self.need(right)
        return lambda a: values.comparison(Operand(names[0], x(a)), relation, Operand(names[1], y(a)))

    def _sign(self, subject: T, relation: str) -> Claim:
        name, x = self._call.x, self.need(subject)
        if (written := self._call.difference) is None:
            return lambda arrays: values.sign(Operand(name, x(arrays)), relation)
        names = text(written[0]), text(written[1])
        sides = [self.need(side) for side in _made_by(subject, "Sub") or []]
        return lambda a: values.bound(
            Operand(name, x(a)), relation, names, (sides[0](a), sides[1](a)) if sides else None
        )

    def _structure(self, data: list[Get], constants: wording.Data) -> Claim:
        """The stock data is `Tensor t must have rank`, the ranks, `Received shape:` and the shape; or else
        ends in `Tensor t dimension`, the axis, `must have size`, the size, `Received shape:` and the shape.
        """
        words = [wording.message_in([item]) or str(item) for item in constants]
        tensor = next(found[1] for item in words if (found := re.search(r"Tensor (\S*?)(:0)? ", item)))
        name, shape = (self._call.x if self._check in wording.RANKS else "") or tensor, data[-1]
        if "must have size" in words:
            axis, size = data[-5], data[-3]
            return lambda a: structure.dimension(name, shape(a).tolist(), int(axis(a)), int(size(a)))
        ranks, or_more = data[2:-2], "at least" in words[1]
        return lambda a: structure.rank(name, shape(a).tolist(), [int(rank(a)) for rank in ranks], or_more)


def _conjuncts(condition: T) -> Iterator[T]:
    condition = plain(condition)
    if (reduced := _made_by(condition, "All")) is not None:
        yield from _conjuncts(reduced[0])
    elif (sides := _made_by(condition, "LogicalAnd")) is not None:
        yield from (part for side in sides for part in _conjuncts(side))
    else:
        yield condition


def plain(tensor: T) -> T:
    """The tensor that `tensor` merely passes on."""
    inputs = _made_by(tensor, *_TRANSPARENT)
    return tensor if inputs is None else plain(inputs[0])


def _made_by(tensor: T, *ops: str) -> list[T] | None:
    """The inputs of the op that made `tensor`, if it is one of `ops`."""
    producer: Any = tensor.producer
    return list(producer.inputs) if producer is not None and producer.op in ops else None
