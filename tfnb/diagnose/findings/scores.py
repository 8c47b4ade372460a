"""How well a model predicts, beside the best guess that ignores its input: the majority class, or the mean.

One measure would wrong some healthy model. Accuracy misses a detector of a rare class, squared error an
unsure classifier, and both a fit of the median. So a model is given the best of those that suit its task.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tfnb.diagnose.findings.anatomy import LossInputs
from tfnb.stats.arrays import Array

Task = Literal["classes", "labels", "numbers"]  # Classes exclude each other, and labels need not.

CHANCE, POOR, FAIR, GOOD = 0.04, 0.3, 0.6, 0.8  # Levels of `Score.skill`.

_ERRORS = 2  # Standard errors, between an estimate and its bounds.
_FEWEST = 48  # Examples. With fewer, a standard error is itself a guess.
_LUCKY_AUC = 0.6  # Random weights often rank this well.
_MOST_RANKED = 8  # Classes.
_WIDE = 256  # Classes. Such tables are large, and have too few rows for sums in float32 to go wrong.


class Predictions(NamedTuple):
    """The predictions of one batch. A row is an example, or one of its tokens or pixels."""

    outputs: Array  # Probabilities, if the loss takes logits.
    targets: Array  # In the same shape: a class is one-hot.
    weights: Array
    examples: Array  # For each row, its place in the batch.

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, loss: LossInputs, output: Array, target: Array, weight: Array | None) -> Predictions | None:
        """The predictions of a batch, or None if no output is compared with a target.

        `output` has an axis of examples, one of rows and one of units.
        """
        size, length, width = output.shape
        dtype: type[np.floating] = np.float32 if width > _WIDE and loss.is_categorical else np.float64
        outputs, rows = output.reshape(-1, width).astype(dtype), size * length
        if loss.measure == "softmax":
            outputs = np.exp(outputs - outputs.max(-1, keepdims=True))
            outputs /= outputs.sum(-1, keepdims=True)
        elif loss.measure == "sigmoid":
            outputs = 1 / (1 + np.exp(-outputs))
        targets = target.reshape(-1, 1) == np.arange(width) if loss.sparse else target
        if loss.measure == "other" or not 0 < targets.size == outputs.size:
            return None
        weights = np.ones(rows)
        if (
            weight is not None
            and weight.size == outputs.size
            and not weight.all()
            and not loss.is_categorical
        ):
            rows, length, width = rows * width, length * width, 1  # Single labels are masked.
        if weight is not None and weight.size and (weight.size % rows == 0 or weight.size == size):
            weights = np.repeat(weight, rows // weight.size or 1).reshape(rows, -1).mean(1, np.float64)
        tables = outputs.reshape(rows, width), targets.reshape(rows, width).astype(dtype)
        counted = weights != 0
        parts = (part[counted] for part in (*tables, weights, np.arange(rows) // length))
        return cls(*parts) if counted.any() else None


@dataclass(frozen=True)
class Score:
    """How well one output predicts.

    `skill` is the skill score: the share of the constant guess's error that the model avoids, like R². 0 is
    no better than the guess, and 1 is perfect.
    """

    step: int
    layer: str | None
    task: Task
    examples: int
    value: float  # The accuracy or, for numbers, the mean squared error.
    baseline: float  # The same for the guess.
    guess: float  # The majority class, or the mean. NaN if each of several outputs has its own.
    skill: float
    low: float  # What `skill` may be, on so few examples. These two also count how well it ranks them.
    high: float
    constant: bool  # Its outputs hardly depend on the example.
    weighted: bool

    @property
    def is_chance(self) -> bool:
        """Whether it is not clearly better than the guess, and clearly far from good."""
        return self.examples >= _FEWEST and self.low < CHANCE and self.high < POOR


@np.errstate(all="ignore")
def score_of(step: int, loss: LossInputs, batches: Sequence[Predictions]) -> Score | None:
    """The score of one output. None if the targets do not vary, or anything is not finite."""
    batches = [batch for batch in batches if batch.outputs.shape[1] == batches[0].outputs.shape[1]]
    outputs, targets, weights, places = map(np.concatenate, zip(*batches, strict=True))
    starts = np.flatnonzero(np.concatenate([np.diff(batch.examples, prepend=-1) for batch in batches]))
    if not (np.isfinite(outputs).all() and weights.min() > 0 and len(places) > 1):
        return None
    mean = (np.einsum("i,ij", weights, targets) / weights.sum()).astype(targets.dtype)

    def gain(errors: Array, guesses: Array) -> _Gain:
        """The share of error saved. Rows of one example are not independent, so they are added up first."""
        ours, theirs = (np.add.reduceat(weights * part.mean(1), starts) for part in (errors, guesses))
        ratio = ours.sum() / theirs.sum()
        error = np.linalg.norm(ours - ratio * theirs) / theirs.sum()
        return _Gain(1 - ratio, error, ours.sum() / weights.sum(), theirs.sum() / weights.sum())

    squared = gain(_mean_squares(outputs - targets), spread := _mean_squares(mean - targets))
    if not squared.baseline > 0:
        return None
    guess, ranking = mean.item() if mean.size == 1 else math.nan, []
    if (task := task_of(loss, targets)) == "numbers":
        others = [gain(abs(outputs - targets), abs(np.median(targets, 0) - targets))]
        value, baseline = squared.value, squared.baseline
        if not loss.averaged:  # Such as a quantile's loss, which is meant to miss the mean.
            shifted = outputs - np.average(outputs - targets, 0, weights)
            ranking = [gain(_mean_squares(shifted - targets), spread)]
    else:
        picked, truth, guessed = (_picked(part, task) for part in (outputs, targets, mean[None]))
        others = [gain(picked != truth, guessed != truth)]
        value, baseline = 1 - others[0].value, 1 - others[0].baseline
        guess, ranking = (
            guessed.item() if guessed.size == 1 else math.nan,
            list(_ranking(outputs, targets)),
        )
    constant = bool(outputs.var(0).sum() < 1e-3 * targets.var(0).sum())
    ranking = [] if constant else ranking  # A penalty may have shrunk all weights to nothing.
    gains = [squared, *(one for one in others if one.baseline > 0)]
    return Score(
        *(step, loss.layer, task, len(starts), float(value), float(baseline), float(guess)),
        skill=float(max(gain.share for gain in gains)),
        low=float(max(one.share - _ERRORS * one.error for one in (*gains, *ranking))),
        high=float(max(one.share + _ERRORS * one.error for one in (*gains, *ranking))),
        constant=constant,
        weighted=bool(np.ptp(weights) > 0),
    )


def _mean_squares(table: Array) -> Array:
    """Those of each row, as one column. A language model's table is too large to square as a whole."""
    return np.asarray(np.einsum("ij,ij->i", table, table)[:, None] / table.shape[1])


class _Gain(NamedTuple):
    """The `share` of a `baseline` error that is saved, with its standard error."""

    share: float
    error: float
    value: float = math.nan
    baseline: float = math.nan


def area_under_curve(scores: Array, is_positive: Array) -> float:
    """How often a positive is ranked above a negative. NaN without both."""
    ones, zeros = scores[is_positive], np.sort(scores[~is_positive])
    pairs = len(ones) * len(zeros)
    return float(
        (zeros.searchsorted(ones) + zeros.searchsorted(ones, "right")).sum() / 2 / (pairs or math.nan)
    )


def task_of(loss: LossInputs, targets: Array) -> Task:
    """The task that a loss and its targets imply. `targets` has a column for each unit."""
    adds_up = targets.shape[1] > 1 and targets.min() >= 0 and np.allclose(targets.sum(1).max(), 1, atol=0.02)
    if adds_up and (loss.is_categorical or "softmax" in (loss.curve, loss.shown)):
        return "classes"
    if not np.isin(targets, (0, 1)).all():
        return "numbers"
    return "classes" if targets.shape[1] == 1 or (targets.sum(1) == 1).all() else "labels"


def _picked(table: Array, task: Task) -> Array:
    return table.argmax(1)[:, None] if task == "classes" and table.shape[1] > 1 else table > 0.5


def _ranking(outputs: Array, targets: Array) -> Iterator[_Gain]:
    """The gain in ranking, by the mean AUC of the commonest classes.

    Its error is that of the rank-sum test.
    """
    positives, areas, variances = targets > 0.5, [], []
    for column in np.argsort(-positives.sum(0))[:_MOST_RANKED]:
        if pairs := (ones := positives[:, column].sum()) * (len(outputs) - ones):
            areas.append(area_under_curve(outputs[:, column], positives[:, column]))
            variances.append((len(outputs) + 1) / 12 / pairs)
    if areas:
        error = math.sqrt(np.mean(variances) / max(len(areas) - 1, 1))
        yield _Gain((float(np.mean(areas)) - _LUCKY_AUC) / (1 - _LUCKY_AUC), error / (1 - _LUCKY_AUC))
