"""Turns what went wrong in one step into a finding: what was seen, why, and what people do about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tfnb.diagnose.failures.operand import written
from tfnb.diagnose.origins.blame import (
    ELEMENTWISE,
    Culprit,
    Execution,
    Lookup,
    Site,
    first,
    forward_of,
    is_by_example,
    replica_in,
)
from tfnb.diagnose.origins.facts import BadValues, BatchElement, StepFacts
from tfnb.record.finding import Finding, Origin, Stage
from tfnb.record.wording import index_text
from tfnb.stats.arrays import Array

Shapes = Sequence[tuple[int, ...]]

_DIVISION = "Add a small epsilon to the divisor, or use tf.math.divide_no_nan."
_CLIP = "Clip its input to just inside [-1, 1]."
_LOG = "Add a small epsilon, or work with logits: log_softmax, log_sigmoid or from_logits=True."
_PYTHON = (
    "A Python function has returned it",
    "A Python function has returned it",
    "Look inside that function.",
)
# For each op: why its result is not finite, why its gradient is not, and the way out.
_REASONS = {
    "Log": ("log is -inf at 0, and NaN below it", "The gradient of log is infinite at 0", _LOG),
    "Log1p": ("log1p is -inf at -1, and NaN below it", "The gradient of log1p is infinite at -1", _LOG),
    "Xlogy": ("log is -inf at 0, and NaN below it", "The gradient of log is infinite at 0", _LOG),
    "Sqrt": (
        "sqrt of a negative number is NaN",
        "The gradient of sqrt is infinite where its input is 0",
        "Keep its input positive, as in tf.sqrt(tf.maximum(x, 1e-12)).",
    ),
    "Rsqrt": (
        "rsqrt is infinite at 0, and NaN below it",
        "The gradient of rsqrt overflows near 0",
        "Add a small epsilon.",
    ),
    "RealDiv": (
        "A division by zero, or nearly zero",
        "The gradient of a division overflows near 0",
        _DIVISION,
    ),
    "Reciprocal": ("A division by zero, or nearly zero", "The gradient of 1/x overflows near 0", _DIVISION),
    "Pow": (
        "A power is NaN for a negative base and a fractional exponent, and may overflow",
        "The gradient of a power below 1 is infinite at 0",
        "Keep the base positive and away from 0.",
    ),
    "Exp": (
        "exp overflows",
        "The gradient of exp overflows",
        "Clip its input, or use softplus or logsumexp.",
    ),
    "Acos": ("acos is NaN outside [-1, 1]", "The gradient of acos is infinite at -1 and 1", _CLIP),
    "Asin": ("asin is NaN outside [-1, 1]", "The gradient of asin is infinite at -1 and 1", _CLIP),
    "Atanh": (
        "atanh is not finite from -1 down or from 1 up",
        "The gradient of atanh is infinite at -1 and 1",
        _CLIP,
    ),
    "Acosh": ("acosh is NaN below 1", "The gradient of acosh is infinite at 1", "Keep its input above 1."),
    "Atan2": (
        "atan2 gave no number",
        "The gradient of atan2 is NaN at (0, 0)",
        "Add a small epsilon to one input.",
    ),
    "PyFunc": _PYTHON,
    "EagerPyFunc": _PYTHON,
    "Softmax": (
        "softmax is NaN for a row that is masked whole",
        "",
        "Mask with -1e9, or leave one position open.",
    ),
}
_WHERE = (
    "tf.where leaves that element out of the result, but not out of the gradient, where 0 times it is NaN. "
    "Make the input safe first, with a second tf.where."
)
_LABELS = "Label", "the classes are", "Number the classes from 0, or add output units."
_IDS = "Index", "the table has rows", "Enlarge the table, or mend the ids."
_EMPTY = "A mask may have left nothing of this batch. Use a sum and tf.math.divide_no_nan, or skip the batch."
_HALF = "Scale the inputs or the weights down, or give that layer dtype='float32'."
_OVERFLOW = (
    "The values have grown too large: lower the learning rate, scale the inputs, or clip the gradients."
)


def non_finite(culprit: Culprit, step: StepFacts, in_loss: bool, nan: bool) -> Finding:
    """The finding for a culprit. `in_loss`: it reached the loss, not only the gradients. `nan`: as a NaN."""
    value, index = culprit.value, culprit.index
    assert value.array is not None
    if (made := value.maker) is None or value.role != "result":
        return _not_made_here(culprit, step)
    op = (forward_of(made) or made) if made.site.backward else made
    left_out = not in_loss and any(culprit.unselected for output in op.outputs for culprit in output.culprits)
    stage: Stage = "backward" if made.site.backward or left_out else "forward"
    operands, layer = _operands(op, index, value.array.shape), step.layer_of(op.site)
    reason, advice = _explained(op, made.site.backward, culprit, operands)
    what = ("NaN" if nan else _kind(culprit.number)) + " gradient" * (stage == "backward")
    example = BatchElement(index)
    if is_by_example(op, step.size // len(step.shares)):
        example = step.placed(index, value.array.shape, replica_in(op.site.scope))
    seen = _seen(op, example.index, operands, str(example))
    message = f"{what} {step.when}{_within(layer, op.site)}\n{reason}: {seen}. "
    message += (advice := _WHERE if left_out else advice)
    origin = Origin(stage, op.op, example.index, operands, step.batch, example.row)
    found = Finding("non-finite", "error", message, step.number, layer, op.site.source, origin)
    return replace(found, rows=example.data_rows, advice=advice)


def not_recurring(step: StepFacts, why: str) -> Finding:
    where = "the results" if step.evaluation else "the loss or the gradients"
    message = f"NaN or Inf in {where} {step.when}\n{why} The batch is in origin.batch."
    return Finding("non-finite", "error", message, step.number, origin=Origin("forward", batch=step.batch))


def from_other_worker(step: StepFacts) -> Finding:
    message = (
        f"NaN or Inf came from another worker {step.when}\nThis worker's own batch, loss and gradients were "
        "finite. Look at the findings of the others, or load all from one logdir."
    )
    return Finding("non-finite", "error", message, step.number)


def skipped_steps(cause: Finding, since: int, count: int) -> Finding:
    """The finding for `count` skipped updates in a row. `cause` is the overflow of one of them."""
    headline = f"Loss scaling skipped {count:,} updates in a row from step {since}, so no weight moved"
    scaled = cause.origin is not None and cause.origin.phase == "backward"
    hope = "Lower the scale, if it is still far above 1." if scaled else "A lower scale does not help."
    message = f"{headline}\n{hope} {cause.message.replace(chr(10), '. ', 1)}"
    return replace(cause, code="skipped-steps", message=message, step=since)


def out_of_range(op: Lookup, step: StepFacts) -> Finding | None:
    """The finding for an index that is out of range. None if every index is in range."""
    indices, limit = op.indices, op.limit
    if not (outside := (indices < 0) | (indices >= limit)).any():
        return None
    index, layer = first(outside), step.layer_of(op.site)
    noun, allowed, advice = _LABELS if op.of_labels else _IDS
    bad, alike = int(indices[index]), None
    if op.given is not None and op.given[index] == bad:
        recoded = op.given[op.given != indices]  # Such as the label of a class to ignore.
        alike = step.bad_values(
            op.given, index, lambda own: ((own < 0) | (own >= limit)) & ~np.isin(own, recoded)
        )
    example = step.placed(index, indices.shape, replica_in(op.site.scope))
    index, row = example.index, f"{example}{_in_column(alike)}"
    message = (
        f"{noun} {bad} is out of range {step.when}{_within(layer, op.site)}\n"
        f"Element {index_text(index)} holds {bad}{row}, but {allowed} 0 to {limit - 1}.{_how_many(alike)} "
        f"{advice}"
    )
    origin = Origin("forward", op.op, index, (float(bad),), step.batch, example.row)
    rows = _rows(example, alike)
    return Finding("out-of-range", "error", message, step.number, layer, op.site.source, origin, rows=rows)


def op_error(op: Execution, error: str, step: StepFacts, before: Shapes | None, since: int) -> Finding:
    """The finding for an op that raised.

    `before` are its operands' shapes from step `since` up to this one.
    """
    shapes, layer, last = shapes_of(op), step.layer_of(op.site), step.number - 1
    message = f"{op.op} failed {step.when}{_within(layer, op.site)}\n{error.rstrip('.')}."
    if shapes:
        steps = f"steps {since} to {last}" if since < last else f"step {last}"
        earlier = (
            f", as at {steps}" if before == shapes else f", where at {steps} they had {_shapes(before or ())}"
        )
        message += f" Its operands have {_shapes(shapes)}{earlier if before else ''}."
    sizes = [(now[0], then[0]) for now, then in zip(shapes, before or (), strict=False) if now and then]
    if usual := next((then for now, then in sizes if step.size == now < then), None):
        lengths = (len(whole.values) for whole in step.data.values())
        total = next((length for length in lengths if length % usual == step.size), None)
        count = f" ({total:,} = {total // usual:,} × {usual} + {step.size})" if total else ""
        message += f" This batch is the short last one{count}. Take the batch size from tf.shape(x)[0]."
    origin = Origin("backward" if op.site.backward else "forward", op.op, batch=step.batch)
    return Finding("op-error", "error", message, step.number, layer, op.site.source, origin)


def step_failed(error: str, step: StepFacts, site: Site) -> Finding:
    """The finding for an error whose op is not known."""
    layer = step.layer_of(site)
    message = f"{(step.evaluation or f'step {step.number}').capitalize()} failed{_within(layer)}\n{error}"
    return Finding("op-error", "error", message, step.number, layer, site.source)


def shapes_of(op: Execution) -> Shapes:
    return [value.array.shape for value in op.inputs if value.array is not None]


def _not_made_here(culprit: Culprit, step: StepFacts) -> Finding:
    """The finding for a bad value that the step was given: in its batch, in a variable or as a constant."""
    value, number, kind, index = culprit.value, step.number, _kind(culprit.number), culprit.index
    assert value.array is not None
    reader = None if value.role == "input" else value.maker or next(iter(value.readers), None)
    layer, source = (step.layer_of(reader.site), reader.site.source) if reader else (None, None)
    stage: Stage
    example, alike = BatchElement(index), None
    if value.role == "input":
        parts = ((n, i, part) for n, share in enumerate(step.shares) for i, part in enumerate(share))
        replica, place = next((n, i) for n, i, part in parts if part is value.array)
        alike = step.bad_values(value.array, index, partial(_is_nonfinite_as, value.array.dtype))
        example = step.placed(index, value.array.shape, replica)
        index = example.index
        stage, which = "input", f"input {place}" if step.batch[1:] else "the input"
        which = f"`{alike.name}`" if alike else which
        message = (
            f"{kind} in the input {step.when}\nElement {index_text(index)} of {which} is {kind}{example}"
            f"{_in_column(alike) * (len(index) == 2)}.{_how_many(alike)} Clean or drop such rows."
        )
    elif value.role == "update":
        stage = "update"
        message = (
            f"{kind} weights after the update of step {number}{_within(layer)}\nThe gradients were finite, "
            f"but element {index_text(index)} of a variable became {kind}. Lower the learning rate, or "
            "raise the optimizer's epsilon."
        )
    else:
        stage = "forward"
        message = (
            f"{kind} in a {value.role} {step.when}{_within(layer)}\nIts element {index_text(index)} was "
            f"{kind} before the step began. Make the model anew, or load weights from before it went wrong."
        )
    origin = Origin(stage, None, index, (culprit.number,), step.batch, example.row)
    return Finding("non-finite", "error", message, number, layer, source, origin, rows=_rows(example, alike))


@np.errstate(over="ignore")
def _is_nonfinite_as(dtype: np.dtype[np.generic], values: Array) -> Array:
    """A large float64 of the user's becomes infinite as Keras casts it."""
    return np.asarray(~np.isfinite(values.astype(dtype, copy=False)))


def _in_column(alike: BadValues | None) -> str:
    return f", column {alike.column}" if alike and alike.column else ""


def _how_many(alike: BadValues | None) -> str:
    if alike is None:
        return ""
    return " It is the only one." if alike.total == 1 else f" Your data has {alike.total:,} such values."


def _rows(example: BatchElement, alike: BadValues | None) -> list[int]:
    """The example's own rows, and then the others with the same fault."""
    return list(dict.fromkeys([*example.data_rows, *(alike.rows if alike else ())]))


def _explained(
    op: Execution, backward: bool, culprit: Culprit, operands: tuple[float, ...]
) -> tuple[str, str]:
    """Why an op's result is not finite, and what to do about it."""
    assert culprit.value.array is not None
    dtype, subject = culprit.value.array.dtype, "The gradient of " * backward + op.op
    if op.op in ("Mean", "Max", "Min") and 0 in shapes_of(op)[0]:
        return f"{subject} was given no elements", _EMPTY
    if dtype == np.float16 and np.isinf(culprit.number) and 0 not in operands:
        return f"{subject} overflows float16, which ends at 65,504", _HALF
    *reasons, advice = _REASONS.get(op.op, ("", "", ""))
    if reason := reasons[backward]:
        return reason, advice
    return f"{subject} gave {_kind(culprit.number)} in {dtype.name}", _OVERFLOW


def _seen(op: Execution, index: tuple[int, ...], operands: tuple[float, ...], row: str) -> str:
    if not operands:
        return (
            f"the first such element is {index_text(index)}{row}" if index else "it is a scalar"
        ) + _largest(op)
    given = " and ".join(written(np.float32(x) if abs(x) < 1e38 else x) for x in operands)
    where = f" at {index_text(index)}" if index else ""
    return (f"its input{where} is " if len(operands) == 1 else f"its inputs{where} are ") + given + row


def _operands(op: Execution, index: tuple[int, ...], shape: tuple[int, ...]) -> tuple[float, ...]:
    """An element-wise op's inputs at one element of its result."""
    arrays = [value.array for value in op.inputs if value.array is not None] if op.op in ELEMENTWISE else []
    try:
        return tuple(float(np.real(np.broadcast_to(array, shape)[index])) for array in arrays)
    except ValueError:  # A gradient that has been summed over a broadcast axis.
        return ()


def _largest(op: Execution) -> str:
    arrays = (value.array for value in op.inputs if value.array is not None and value.array.dtype.kind == "f")
    sizes = [written(np.abs(finite).max()) for array in arrays if (finite := array[np.isfinite(array)]).size]
    return f", and its inputs reach {' and '.join(sizes[:3])}" if sizes else ""


def _kind(number: float) -> str:
    return "NaN" if np.isnan(number) else "Inf" if number > 0 else "-Inf"


def _within(layer: str | None, site: Site | None = None) -> str:
    return f", in layer `{layer}`" if layer else ", in the loss" if site and "loss" in site.scope else ""


def _shapes(shapes: Shapes) -> str:
    return f"shape{'s' * (len(shapes) > 1)} {' and '.join(map(str, shapes))}"
