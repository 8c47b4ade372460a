"""Turns what became of each variable into a verdict with its likely cause."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfnb.record.finding import Finding
from tfnb.record.verdicts import VariableVerdict, Verdict, Verdicts
from tfnb.stats import Shift, shift
from tfnb.stats.arrays import chunk_pairs, differing, norm

# What a variable is for. "state" is anything else that a model keeps: seeds, counters, metrics.
Role = Literal["trainable", "frozen", "statistic", "state", "untracked", "unlisted"]
# The most that any step showed of a variable's gradient. "hidden": it was updated with one out of sight.
Gradient = Literal["unseen", "hidden", "none", "zero", "nonzero"]

# Rounding alone moves a weight by about this much, as a share of what the model's other weights move.
_NOISE = 1e-5
_ALIKE = 1e-2

_TRACED = ("non-finite", "out-of-range", "skipped-steps")
_STARVING = ("vanishing-gradient", "dead-units", "saturated-units", "symmetric-units")

_UNCHANGED: dict[Gradient, str] = {
    "unseen": "No update reached it. It is cut off from the loss (unused, or behind stop_gradient), or it is "
    "not among the variables that the step updates.",
    "hidden": "It is updated, but by nothing. Its gradient is zero (dead ReLUs, a saturated activation, "
    "inputs that are all zero), or the learning rate is zero or too small for its dtype.",
    "none": "Its gradient is None: the loss does not depend on it, or only through stop_gradient, NumPy or "
    "an op with no gradient, such as argmax, round or a cast to integers.",
    "zero": "Its gradient was zero at every step. Look for dead ReLUs, a saturated activation, or inputs or "
    "later weights that are all zero.",
    "nonzero": "It has a gradient but did not move. The gradient is never applied, or the learning rate is "
    "zero or too small for its dtype.",
}
_UNTRACKED = (
    "Keras 3 does not track a plain tf.Variable, so fit does not train it and save does not store it. "
    "Make it with self.add_weight or keras.Variable."
)
_UNLISTED = (
    "It is missing from trainable_variables: a tf.Module looks inside neither Keras 3 layers nor plain "
    "objects. Add it to the list yourself, or subclass keras.Model."
)
_STALE = (
    "Batch normalisation ran in inference mode, or not at all: pass training=True when calling the model."
)
_FROZEN = (
    "It is frozen, yet it moved. The step was traced, or its variables were listed, before it was frozen: "
    "call compile() or make the tf.function again."
)
_NONFINITE = (
    "It holds NaN or Inf. Look for sqrt, log, a norm or a division at zero, NaN in the data, or a learning "
    "rate that is too high."
)
_BARELY = "It moved by no more than rounding error, as does a bias that normalisation or a softmax cancels."
_SCALED = "The loss is scaled, and so are these gradients."
_SKIPS = "Some overflowed, which is normal: the optimizer skips that step and lowers the scale."
_ALL_SKIPPED = "Gradients overflowed, and loss scaling skipped every update."
_EXPLAINED = "That follows from the {} finding."
_NO_STEP = "The code raised before any step had run to its end."
_CUT_SHORT = "The code raised, so variables that no step had reached by then are not listed."


@dataclass(frozen=True, slots=True)
class Change:
    """One variable before and after training."""

    name: str
    role: Role
    before: NDArray[Any]
    after: NDArray[Any]
    gradient: Gradient = "unseen"


@dataclass(frozen=True, slots=True)
class Circumstances:
    """What else is known of a stretch of training."""

    crashed: bool  # The user's code raised.
    scaled: bool  # Gradients were seen, and the loss was scaled.
    findings: Sequence[Finding]


def judge(changes: list[Change]) -> tuple[VariableVerdict, ...]:
    """A row for each variable that should have trained, and for each other that did something wrong."""
    moves = [_shift(one.before, one.after) for one in changes]
    trained = [moved.largest for one, moved in zip(changes, moves, strict=True) if one.role == "trainable"]
    noise = _NOISE * float(np.median([size for size in trained if 0 < size < np.inf] or [0.0]))
    rows = []
    for one, moved in zip(changes, moves, strict=True):
        if found := _verdict(one, moved, noise):
            verdict, cause = found
            rows.append(
                VariableVerdict(one.name, verdict, one.after.shape, moved.largest, moved.ratio, cause)
            )
    return tuple(rows)


def in_light_of(verdicts: Verdicts, circumstances: Circumstances) -> Verdicts:
    """The verdicts without the blame that belongs to a crash, to loss scaling, or to what a finding names."""
    findings = [finding for finding in circumstances.findings if finding.severity != "note"]
    if (
        circumstances.crashed
        or any(finding.code == "op-error" for finding in findings)
        or (not verdicts.changed and any(finding.code == "out-of-range" for finding in findings))
    ):
        verdicts = _after_crash(verdicts)
    traced = next((finding for finding in findings if finding.code in _TRACED), None)
    if circumstances.scaled:
        verdicts = _with_scaling(verdicts, healthy=traced is None)
    if traced is not None:
        verdicts = _explained(verdicts, traced)
    elif cause := next((finding for finding in findings if finding.code in _STARVING), None):
        verdicts = _starved(verdicts, _EXPLAINED.format(cause.code))
    return replace(_excused(verdicts, {finding.code for finding in findings}), problems=len(findings))


def combined(reports: Sequence[Verdicts]) -> Verdicts:
    """One report on several models."""
    bad = sorted(
        filter(None, (report.first_nonfinite_gradient for report in reports)), key=lambda bad: bad.step
    )
    if len(bad) > 1 and bad[0].step == bad[1].step:
        bad[0] = replace(bad[0], alone=False)
    return Verdicts(
        tuple(row for report in reports for row in report.rows),
        max((report.steps for report in reports if report.steps is not None), default=None),
        bad[0] if bad else None,
        " ".join(dict.fromkeys(report.remark for report in reports if report.remark)),
        max(report.problems for report in reports),
    )


def update_ratio(before: NDArray[Any], after: NDArray[Any]) -> float:
    """‖after − before‖ / ‖before‖: 0 if nothing moved, infinite for any move from zero, NaN once spoilt."""
    found = _shift(before, after)
    if not found.finite and _is_numeric(after) and (np.isnan(after).any() or np.isinf(after).all()):
        return np.nan
    return found.ratio


@np.errstate(all="ignore")
def columns_alike(weights: NDArray[Any]) -> bool:
    """Whether a kernel gives all of its units the same weights, but for rounding."""
    if weights.ndim < 2 or weights.shape[-1] < 2 or not weights.size or not _is_numeric(weights):
        return False
    table = weights.reshape(-1, weights.shape[-1])
    table = table[:: max(len(table) // 256, 1)].astype(complex if table.dtype.kind == "c" else float)
    return norm(table - table.mean(1, keepdims=True)) <= _ALIKE * norm(table)


def same(before: NDArray[Any], after: NDArray[Any]) -> bool:
    """Whether no element changed, with NaN the same as NaN."""
    return before.shape == after.shape and not any(
        differing(*pair).any() for pair in chunk_pairs(before, after)
    )


def _after_crash(verdicts: Verdicts) -> Verdicts:
    if not verdicts.changed and (verdicts.steps or 0) <= 1:
        rows = tuple(row for row in verdicts.rows if row.verdict not in ("unchanged", "stale-statistics"))
        return replace(verdicts, rows=rows, steps=0, remark=_NO_STEP)
    rows = tuple(row for row in verdicts.rows if row.cause != _UNCHANGED["unseen"])
    return verdicts if rows == verdicts.rows else _remarking(replace(verdicts, rows=rows), _CUT_SHORT)


def _with_scaling(verdicts: Verdicts, healthy: bool) -> Verdicts:
    verdicts = _remarking(verdicts, _SCALED)
    if verdicts.first_nonfinite_gradient is None or any(row.verdict == "nonfinite" for row in verdicts.rows):
        return verdicts
    if not verdicts.changed:
        return _because(verdicts, _ALL_SKIPPED)
    return _remarking(replace(verdicts, first_nonfinite_gradient=None), _SKIPS) if healthy else verdicts


def _explained(verdicts: Verdicts, finding: Finding) -> Verdicts:
    """A variable that stood still while others learnt has a cause of its own."""
    because = _EXPLAINED.format(finding.code)
    if not any(row.verdict == "changed" for row in verdicts.rows):
        verdicts = _because(verdicts, because)
    if finding.origin is None:
        return verdicts
    rows = tuple(replace(row, cause=because) if row.verdict == "nonfinite" else row for row in verdicts.rows)
    bad = verdicts.first_nonfinite_gradient
    return replace(verdicts, rows=rows, first_nonfinite_gradient=bad and replace(bad, alone=False))


def _starved(verdicts: Verdicts, because: str) -> Verdicts:
    """Each guess at why a variable hardly moved gives way to `because`. What was seen of it stays."""
    guesses = (_UNCHANGED["hidden"], _UNCHANGED["zero"], _UNCHANGED["nonzero"], _BARELY)
    seen = {guess: re.split(r"(?<=\.) |(?<=error),", guess)[0].rstrip(".") for guess in guesses}
    rows = (replace(r, cause=f"{seen[r.cause]}. {because}") if r.cause in seen else r for r in verdicts.rows)
    return replace(verdicts, rows=tuple(rows))


def _excused(verdicts: Verdicts, codes: Set[str]) -> Verdicts:
    """What no finding objects to is no fault: a teacher that stands still, or statistics held on purpose."""
    rows = [r for r in verdicts.rows if r.verdict != "stale-statistics" or "stale-statistics" in codes]
    if verdicts.changed and not codes:
        rows = [row if row.verdict == "changed" else replace(row, expected=True) for row in rows]
    return replace(verdicts, rows=tuple(rows))


def _because(verdicts: Verdicts, cause: str) -> Verdicts:
    """Give `cause` for each variable that stood still though the loss depends on it."""
    guesses = (_UNCHANGED["hidden"], _UNCHANGED["zero"], _UNCHANGED["nonzero"])
    rows = tuple(replace(row, cause=cause) if row.cause in guesses else row for row in verdicts.rows)
    return replace(verdicts, rows=rows)


def _remarking(verdicts: Verdicts, remark: str) -> Verdicts:
    return replace(verdicts, remark=f"{verdicts.remark} {remark}".lstrip())


def _verdict(change: Change, measured: Shift, noise: float) -> tuple[Verdict, str] | None:
    role, moved = change.role, measured.largest > 0 or not same(change.before, change.after)
    if role == "untracked":
        return "untracked", _UNTRACKED
    if role == "state" or change.after.size == 0:
        return None
    if role == "frozen":
        return ("frozen-moved", _FROZEN) if moved else None
    if not measured.finite and _is_numeric(change.after) and _spoilt(change.before, change.after, moved):
        return "nonfinite", _NONFINITE
    if role == "statistic":
        return None if moved else ("stale-statistics", _STALE)
    if moved:
        return "changed", _BARELY if measured.largest < noise else ""
    return ("untracked", _UNLISTED) if role == "unlisted" else ("unchanged", _UNCHANGED[change.gradient])


def _spoilt(before: NDArray[Any], after: NDArray[Any], moved: bool) -> bool:
    """An infinity that was there from the start, such as a mask's, is meant to be."""
    return bool(np.isnan(after).any() or (moved and np.isinf(after).sum() > np.isinf(before).sum()))


def _shift(before: NDArray[Any], after: NDArray[Any]) -> Shift:
    if before.shape == after.shape and _is_numeric(after):
        return shift(before, after)
    unknown = 0.0 if same(before, after) else np.nan
    return Shift(unknown, unknown, unknown, False)


def _is_numeric(array: NDArray[Any]) -> bool:
    return array.dtype.kind not in "OSU"
