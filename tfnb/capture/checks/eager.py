"""Explains the checks that fail in Python: all that run eagerly, and those decided as a graph is traced.

The operands are read from the failing check's own frame. Where it no longer has them, as for the two sides
of `x - lower` or of an `Assert`'s comparison, plain names are looked up in the frame of its caller.
"""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture import sources
from tfnb.capture.checks import untapped, wording
from tfnb.capture.checks.calls import Call, Term, find_call, look_up, text
from tfnb.capture.checks.site import Site
from tfnb.capture.hooks import Sink
from tfnb.capture.private.checks import Failing, listening
from tfnb.diagnose.failures import structure, values
from tfnb.diagnose.failures.operand import Operand
from tfnb.record.failure import Failure

_TENSORS = tf.Tensor | tf.SparseTensor


def tap_eager_checks(sink: Sink) -> AbstractContextManager[None]:
    return listening(_Listener(sink))


class _Listener:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def keeps_going(self) -> bool:
        recorder = self._sink.recorder
        return recorder is not None and recorder.options.keep_going

    def failed(self, failing: Failing) -> Callable[[], object] | None:
        if (recorder := self._sink.recorder) is None:
            return None
        with recorder.guard("explaining a failed check"):
            skip = recorder.options.keep_going and failing.skippable
            if (failure := _explain(failing, raised=not skip)) is not None:
                recorder.fail(failure)
                return partial(_result_if_skipped, failing, failure) if skip else None
        return None

    def graph_failed(self, message: str, frame: FrameType) -> None:
        if (recorder := self._sink.recorder) is not None:
            with recorder.guard("explaining a failed check"):
                untapped.report(recorder, message, frame)


def _explain(failing: Failing, raised: bool) -> Failure | None:
    """`None` if the check did not fail, but was called wrongly or is part of one that will report it."""
    check, variables = failing.check, failing.variables
    trace = list(sources.live_trace(failing.caller))
    call = find_call(trace[0], check, aliased=sources.is_users(trace[0][0]))
    if str(failing.caller.f_globals.get("__name__")).startswith("tensorflow."):
        call = Call()  # Its names would tell the user nothing.
    message = wording.message_in([_known(item) for item in _data(failing)])
    if failing.function == "check_numerics":
        check, message, subject = wording.numerics(check, message, call.x)
        operand = _known(variables["tensor"])
        found = None if operand is None else values.finite(Operand(subject, operand))
    elif failing.function in ("_binary_assert", "assert_near"):
        found = _elementwise(failing, call)
    elif failing.function == "Assert":
        found = _condition(failing, call) if tf.executing_eagerly() else None
    else:
        found = _structure(check, variables, call) if failing.function == check else None
    site = Site.at(check, trace, call, own=sources.is_users(trace[0][0]))
    return None if found is None else site.failure(found, message, raised)


def _data(failing: Failing) -> list[object]:
    variables = failing.variables
    if failing.function in ("_binary_assert", "assert_near", "Assert") and variables["data"] is not None:
        return list(variables["data"])
    return [variables.get("message")]


def _elementwise(failing: Failing, call: Call) -> Failure | None:
    check, variables = failing.check, failing.variables
    tensors = variables["x"], variables["y"]
    if not all(isinstance(tensor, tf.Tensor) and tensor.shape.rank is not None for tensor in tensors):
        return None
    if misfit := structure.broadcast((call.x, call.y), *(tensor.shape.as_list() for tensor in tensors)):
        return misfit
    x, y = map(_known, tensors)
    if x is None or y is None or x.dtype != y.dtype:
        return None
    if check == "assert_near":
        tolerance = _known(variables.get("tol"))
        return None if tolerance is None else values.near(Operand(call.x, x), Operand(call.y, y), tolerance)
    if "condition" not in variables:  # The comparison itself has failed, as for strings in `assert_less`.
        return None
    if check in wording.COMPARISONS:
        return values.comparison(Operand(call.x, x), wording.COMPARISONS[check], Operand(call.y, y))
    relation = wording.SIGNS[check]
    subject = Operand(call.x, y if ">" in relation else x)  # TensorFlow writes `x > 0` as `0 < x`.
    if (sides := call.difference) is None:
        return values.sign(subject, relation)
    pair = _pair(*sides, failing.caller)
    with np.errstate(all="ignore"):
        same = pair is not None and np.array_equal(pair[0] - pair[1], subject.value, equal_nan=True)
    return values.bound(subject, relation, (text(sides[0]), text(sides[1])), pair if same else None)


def _condition(failing: Failing, call: Call) -> Failure | None:
    if "data_str" not in failing.variables:  # The condition or the data is at fault.
        return None
    found = next(filter(None, (_term(term, failing.caller) for term in call.terms)), None)
    data = [item for item in map(_known, failing.variables["xs"]) if item is not None]
    return found or values.untrue(call.x, data)


def _term(term: Term, frame: FrameType) -> Failure | None:
    if term.right is not None:
        if (pair := _pair(term.left, term.right, frame)) is None:
            return None
        x, y = map(Operand, (text(term.left), text(term.right)), pair)
        return values.comparison(x, term.relation, y)
    if (value := _known(_named(term.left, frame))) is None or not (term.relation or value.ndim):
        return None
    claim = {"finite": values.finite, "not NaN": values.not_nan, "": values.all_true}[term.relation]
    return claim(Operand(text(term.left), value))


def _structure(check: str, variables: Any, call: Call) -> Failure | None:
    subject = variables.get("x", variables.get("tensor"))
    if check == "assert_shapes":
        return structure.shapes(list(_constraints(variables.get("shape_constraints", ()), call)))
    if check == "assert_same_float_dtype":
        return _float_dtypes(variables["tensors"] or (), variables["dtype"], call)
    if check == "assert_proper_iterable":
        return structure.mismatch(call.x, "type", "a list or the like", type(variables["values"]).__name__)
    if not isinstance(subject, _TENSORS):
        return None
    if check == "assert_type" and subject.dtype != variables["tf_type"]:
        return structure.mismatch(call.x, "dtype", variables["tf_type"].name, subject.dtype.name)
    if check == "assert_integer" and not subject.dtype.is_integer:
        return structure.mismatch(call.x, "dtype", "an integer type", subject.dtype.name)
    if subject.shape.rank is None:
        return structure.mismatch(call.x, "rank", "0", "unknown") if check == "assert_scalar" else None
    if check == "assert_scalar":
        return structure.rank(call.x, subject.shape.as_list(), [0])
    if check in wording.RANKS:
        ranks = [_known(rank) for rank in variables.get("ranks", [variables.get("rank")])]
        allowed = [
            int(rank) for rank in ranks if rank is not None and rank.ndim == 0 and rank.dtype == "int32"
        ]
        if len(allowed) == len(ranks):
            return structure.rank(call.x, subject.shape.as_list(), allowed, check.endswith("at_least"))
    return None


def _constraints(given: list[tuple[Any, Any]], call: Call) -> Iterator[structure.Constraint]:
    names = [text(name) for name, shape in call.entries() if text(shape) != "None"]
    if len(names) != len(given):
        names = [f"tensor {position}" for position in range(len(given))]
    for name, (tensor, symbols) in zip(names, given, strict=True):
        if np.iterable(symbols):
            shape = None if tensor.shape.rank is None else tensor.shape.as_list()
            yield structure.Constraint(name, shape, tuple(symbols))


def _float_dtypes(tensors: Any, dtype: Any, call: Call) -> Failure | None:
    names = dict(enumerate(text(name) for name, _ in call.entries()))
    for position, tensor in enumerate(tensors):
        if isinstance(actual := getattr(tensor, "dtype", None), tf.DType):
            name, dtype = names.get(position, f"tensor {position}"), dtype or actual
            if actual != dtype or not actual.is_floating:
                expected = dtype.name if actual != dtype else "a floating-point type"
                return structure.mismatch(name, "dtype", expected, actual.name)
    return None


def _result_if_skipped(failing: Failing, failure: Failure) -> object:
    variables = failing.variables
    result = None
    if not tf.executing_eagerly():
        # The graph outlives the capture, and must not come out of it without its check.
        data, name = (
            [failure.message, failure.explanation.headline],
            failure.check + wording.FAILED_WHEN_TRACED,
        )
        result = tf.raw_ops.Assert(condition=False, data=data, name=name)
    if failing.check == "assert_same_float_dtype":
        return variables["dtype"] or tf.float32
    return variables["tensor"] if failing.check == "assert_scalar" else result


def _named(expression: ast.expr, frame: FrameType) -> object:
    return look_up(expression, ChainMap(dict(frame.f_locals), frame.f_globals))


def _pair(left: ast.expr, right: ast.expr, frame: FrameType) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Both values, in the type of whichever is a tensor, as TensorFlow would have made them."""
    found = _named(left, frame), _named(right, frame)
    x, y = map(_known, found)
    if x is None or y is None:
        return None
    dtype = x.dtype if tf.is_tensor(found[0]) else y.dtype
    return x.astype(dtype, copy=False), y.astype(dtype, copy=False)


def _known(value: object) -> NDArray[Any] | None:
    """The value of a tensor or the like, unless it is symbolic."""
    if isinstance(value, tf.Tensor) or (isinstance(value, tf.Variable) and tf.executing_eagerly()):
        value = tf.get_static_value(value) if isinstance(value, tf.Tensor) else value.numpy()
    if isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value):
        return np.asarray(value)
    known = isinstance(value, np.ndarray | np.generic | int | float | bytes | str)
    return wording.as_array(value.encode() if isinstance(value, str) else value) if known else None
