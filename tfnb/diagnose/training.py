"""Turns what became of each variable into a verdict with its likely cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tfnb.record.verdicts import VariableVerdict, Verdict, Verdicts
from tfnb.stats import Shift, shift
from tfnb.stats.arrays import Array, chunk_pairs, differing, norm

# What a variable is for. "state" is anything else that a model keeps: seeds, counters, metrics.
Role = Literal["trainable", "frozen", "statistic", "state", "untracked", "unlisted"]
# The most that any step showed of a variable's gradient. "hidden": updated, with no gradient in sight.
Gradient = Literal["unseen", "hidden", "none", "zero", "nonzero"]

# Rounding alone moves a weight by about this much, as a share of what the model's other weights move.
_NOISE = 1e-5
_ALIKE = 1e-2

# Why a variable did not move: what was seen, and a guess at the cause for when no finding gives one.
UNCHANGED: dict[Gradient, tuple[str, str]] = {
    "unseen": (
        "No update reached it",
        "It is cut off from the loss (unused, or behind stop_gradient), or it is not among the variables "
        "that the step updates.",
    ),
    "hidden": (
        "It is updated, but by nothing",
        "Its gradient is zero (dead ReLUs, a saturated activation, inputs that are all zero), or the "
        "learning rate is zero or too small for its dtype.",
    ),
    "none": (
        "Its gradient is None",
        "The loss does not depend on it, or only through stop_gradient, NumPy or an op with no gradient, "
        "such as argmax, round or a cast to integers.",
    ),
    "zero": (
        "Its gradient was zero at every step that was sampled",
        "Look for dead ReLUs, a saturated activation, or inputs or later weights that are all zero.",
    ),
    "nonzero": (
        "It has a gradient but did not move",
        "The gradient is never applied, or the learning rate is zero or too small for its dtype.",
    ),
}
UNTRACKED = (
    "Keras 3 does not track a plain tf.Variable, so fit does not train it and save does not store it.",
    "Make it with self.add_weight or keras.Variable.",
)
UNLISTED = (
    "It is missing from trainable_variables: a tf.Module looks inside neither Keras 3 layers nor plain "
    "objects.",
    "Subclass keras.Model instead.",
)
_STALE = (
    "Batch normalisation ran in inference mode, or not at all: pass training=True when calling the model."
)
FROZEN = (
    "It is frozen, yet it moved. The step was traced, or its variables were listed, before it was frozen.",
    "Call compile() again, or make the tf.function anew.",
)
_NONFINITE = (
    "It holds NaN or Inf. Look for sqrt, log, a norm or a division at zero, NaN in the data, or a learning "
    "rate that is too high."
)
_BARELY = "It moved by no more than rounding error", "So does a bias that normalisation or a softmax cancels."


@dataclass(frozen=True, slots=True)
class Change:
    """One variable before and after training."""

    name: str
    role: Role
    before: Array
    after: Array
    gradient: Gradient = "unseen"


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one variable. `change` and `relative` are as in `VariableVerdict`."""

    verdict: Verdict
    change: float
    relative: float
    barely: bool = False  # It moved by no more than rounding error.


def outcomes(changes: Sequence[Change]) -> list[Outcome | None]:
    """An outcome for each variable that should have trained or did something wrong, and None for the rest."""
    moves = [_shift(change.before, change.after) for change in changes]
    pairs = list(zip(changes, moves, strict=True))
    trained = [moved.largest for change, moved in pairs if change.role == "trainable"]
    noise = _NOISE * float(np.median([size for size in trained if 0 < size < np.inf] or [0.0]))
    return [
        Outcome(verdict, moved.largest, moved.ratio, verdict == "changed" and moved.largest < noise)
        if (verdict := _verdict(change, moved))
        else None
        for change, moved in pairs
    ]


def cause_of(outcome: Outcome, role: Role, gradient: Gradient, because: str = "") -> str:
    """The cause that a report gives for an outcome.

    If the variable hardly moved, `because` replaces the guess.
    """
    if outcome.verdict == "unchanged" or outcome.barely:
        seen, guess = _BARELY if outcome.barely else UNCHANGED[gradient]
        return f"{seen}. {because or guess}"
    if outcome.verdict == "untracked":
        return " ".join(UNTRACKED if role == "untracked" else UNLISTED)
    causes = {"frozen-moved": " ".join(FROZEN), "nonfinite": _NONFINITE, "stale-statistics": _STALE}
    return causes.get(outcome.verdict, "")


def judge(changes: Sequence[Change]) -> tuple[VariableVerdict, ...]:
    """The rows of a report, where nothing is known but the variables before and after."""
    return tuple(
        VariableVerdict(
            change.name,
            found.verdict,
            change.after.shape,
            found.change,
            found.relative,
            cause_of(found, change.role, change.gradient),
        )
        for change, found in zip(changes, outcomes(changes), strict=True)
        if found
    )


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
    )


def update_ratio(before: Array, after: Array) -> float:
    """‖after − before‖ / ‖before‖: 0 if nothing moved, infinite for any move from zero, NaN if `after` is."""
    found = _shift(before, after)
    if not found.finite and _is_numeric(after) and (np.isnan(after).any() or np.isinf(after).all()):
        return np.nan
    return found.ratio


@np.errstate(all="ignore")
def columns_alike(weights: Array) -> bool:
    """Whether a kernel gives all of its units the same weights, but for rounding."""
    if weights.ndim < 2 or weights.shape[-1] < 2 or not weights.size or not _is_numeric(weights):
        return False
    table = weights.reshape(-1, weights.shape[-1])
    stride = max(len(table) // 256, min(table.size >> 16, len(table) // 16), 1)  # Fewer if they are wide.
    table = table[::stride].astype(complex if table.dtype.kind == "c" else float)
    return norm(table - table.mean(1, keepdims=True)) <= _ALIKE * norm(table)


def same(before: Array, after: Array) -> bool:
    """Whether no element changed, with NaN the same as NaN."""
    return before.shape == after.shape and not any(
        differing(*pair).any() for pair in chunk_pairs(before, after)
    )


def _verdict(change: Change, measured: Shift) -> Verdict | None:
    role, moved = change.role, measured.largest > 0 or not same(change.before, change.after)
    if role == "untracked":
        return "untracked"
    if role == "state" or change.after.size == 0:
        return None
    if role == "frozen":
        return "frozen-moved" if moved else None
    if (
        not measured.finite
        and _is_numeric(change.after)
        and _became_nonfinite(change.before, change.after, moved)
    ):
        return "nonfinite"
    if role == "statistic":
        return None if moved else "stale-statistics"
    return "changed" if moved else "untracked" if role == "unlisted" else "unchanged"


def _became_nonfinite(before: Array, after: Array, moved: bool) -> bool:
    """Whether training put a NaN or an infinity there.

    One from the start, such as a mask's, does not count.
    """
    return bool(np.isnan(after).any() or (moved and np.isinf(after).sum() > np.isinf(before).sum()))


def _shift(before: Array, after: Array) -> Shift:
    if before.shape == after.shape and _is_numeric(after):
        return shift(before, after)
    unknown = 0.0 if same(before, after) else np.nan
    return Shift(unknown, unknown, unknown, False)


def _is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "OSU"
