"""How each example fares under a model, and what many of them say of its classes and of their labels.

A wrong label is found by its *margin*: the label's logit less the largest other. A network learns the rule
before it learns the exceptions, so early in training it contradicts such a label, however well it knows it by
heart later. This is the area under the margin of Pleiss et al., 2020, taken at a few snapshots.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from tfnb.diagnose.findings.anatomy import LossInputs
from tfnb.diagnose.findings.scores import Task, area_under_curve
from tfnb.stats.arrays import Array

MOST_CLASSES = 32  # Of a confusion matrix.
_TINY = 1e-7


@dataclass(frozen=True)
class Outcomes:
    """Arrays with an item for each example.

    For an example with many targets, such as a mask, the item is that of its worst target.
    """

    label: Array
    prediction: Array
    loss: Array
    lead: Array  # Of the largest logit over the next.
    margin: Array  # For numbers, the error's negative. Of many targets, their mean.
    confidence: Array  # The lead again. It and the margin may be averaged over early snapshots.
    confusion: Array | None = None  # Of all targets, if an example has many and there are few classes.

    @classmethod
    def joined(cls, pieces: Sequence[Outcomes]) -> Outcomes:
        columns = (np.concatenate([getattr(piece, name) for piece in pieces]) for name in _COLUMNS)
        matrices = [piece.confusion for piece in pieces if piece.confusion is not None]
        return cls(*columns, confusion=np.sum(matrices, 0) if matrices else None)  # type: ignore[misc]

    def judged_by(self, earlier: Sequence[Outcomes]) -> Outcomes:
        """These outcomes, with the mean margins that the same examples had under some earlier weights."""
        margins, leads = zip(*((other.margin, other.lead) for other in earlier), strict=True)
        return replace(self, margin=np.mean(margins, 0), confidence=np.mean(leads, 0))

    def counts(self, classes: Array) -> Array:
        """A confusion matrix of these sorted classes, with a last column for any other prediction."""
        if self.confusion is not None:
            inner = self.confusion[np.ix_(classes, classes)]
            return np.column_stack([inner, self.confusion[classes].sum(1) - inner.sum(1)])
        rows, columns = (places_among(classes, column) for column in (self.label, self.prediction))
        size = len(classes) + 1
        return np.bincount(rows * size + columns, minlength=size * size).reshape(size, size)[:-1]

    def classes(self, most: int, by_errors: bool = False) -> Array:
        """The commonest labels and predictions, or those that are most often confused, in their order."""
        if self.confusion is not None:
            weights = self.confusion.sum(0) + self.confusion.sum(1)
            found, weights = np.flatnonzero(weights), weights[weights > 0]
        else:
            found, places = np.unique(np.concatenate([self.label, self.prediction]), return_inverse=True)
            is_wrong = np.tile(self.label != self.prediction, 2)
            weights = np.bincount(places, is_wrong + 1e-3 if by_errors else None)
        return np.sort(found[np.argsort(-weights, kind="stable")[:most]])

    @property
    def accuracy(self) -> float:
        if self.confusion is not None:
            return float(self.confusion.trace() / max(self.confusion.sum(), 1))
        return float(np.mean(self.label == self.prediction))


_COLUMNS = [field.name for field in fields(Outcomes)][:-1]


@dataclass(frozen=True)
class Doubts:
    """A classifier's errors where it is surest. Overlapping classes cause none there, but wrong labels do."""

    sure: int  # The surer half of the examples.
    contradicted: tuple[int, int]  # In the surest quarter, and in the next.
    rows: Sequence[int]  # As many of the most suspect as that rate of errors gives. Empty if not known.
    suspects: int
    total: int = 0  # All that are contradicted, however sure the model is.
    log_odds: float = math.inf  # Of its first choice against its second: the median in the surer half.


@dataclass(frozen=True)
class ClassResults:
    """One output's predictions on some examples, as the model's user would get them."""

    layer: str | None
    step: int
    examples: int
    classes: Array
    counts: Array  # See `Outcomes.counts`.
    accuracy: float
    is_dense: bool  # An example has many targets.
    auc: float = math.nan  # Of two classes.
    as_probabilities: tuple[float, float] = (math.nan, math.nan)  # The accuracy and AUC, were logits so read.
    faint: float = 0.0  # The share of its positive logits that are under one half.
    doubts: Doubts | None = None


def places_among(classes: Array, values: Array) -> Array:
    """The place of each value among sorted classes. One that is not there gets the place after the last."""
    places = np.searchsorted(classes, values)
    return np.where(np.append(classes, -1)[places] == values, places, len(classes))


@np.errstate(all="ignore")
def outcomes_of(
    loss: LossInputs, task: Task, output: Array, target: Array, weight: Array | None, losses: Array | None
) -> Outcomes | None:
    """The outcomes of a batch. None if the shapes do not pair.

    `losses` are the program's own, if it has one for each example.
    """
    size, width = len(output), output.shape[-1] if output.ndim > 1 else 1
    output = output.reshape(size, -1, width).astype(np.float32, copy=False)
    if not output.size or target.size * (width if loss.sparse else 1) != output.size:
        return None
    target = target.reshape(size, output.shape[1], -1)
    if task == "numbers":
        label, prediction = target.reshape(size, -1).astype(np.float32), output.reshape(size, -1)
        prediction = 1 / (1 + np.exp(-prediction)) if loss.measure == "sigmoid" else prediction
        lead, margin, counted = np.zeros_like(label), -abs(prediction - label), np.ones(label.shape, bool)
        own = np.square(margin)
    else:
        logits, label = _logits_and_classes(loss, task, output, target)
        counted = (label >= 0) & (label < logits.shape[-1])
        prediction, (second, first) = (
            logits.argmax(-1),
            np.moveaxis(np.partition(logits, -2)[..., -2:], -1, 0),
        )
        of_label = np.take_along_axis(logits, (label * counted)[..., None], -1)[..., 0]
        lead, margin = first - second, of_label - np.where(prediction == label, second, first)
        own = np.logaddexp(0, -margin)
    if weight is not None and weight.size == counted.size > size:
        counted &= weight.reshape(counted.shape) != 0

    def mean(table: Array) -> Array:
        return np.asarray(np.where(counted, table, 0).sum(1) / counted.sum(1).clip(1), np.float32)

    worst, confusion = (np.arange(size), np.where(counted, margin, np.inf).argmin(1)), None
    if task != "numbers" and label.shape[1] > 1 and (classes := logits.shape[-1]) <= 4 * MOST_CLASSES:
        pairs = label[counted] * classes + prediction[counted]
        confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
    losses = own if losses is None else losses.reshape(size, -1)
    losses = mean(losses) if losses.shape == counted.shape else losses.mean(1, np.float32)
    if task != "numbers":  # A cross-entropy may get its sign only after the mean. A likelihood has either.
        losses = abs(losses)
    return Outcomes(
        label[worst], prediction[worst], losses, lead[worst], mean(margin), lead[worst], confusion
    )


def class_results(layer: str | None, step: int, outcomes: Outcomes, is_dense: bool) -> ClassResults:
    classes = outcomes.classes(MOST_CLASSES)
    results = ClassResults(
        layer, step, len(outcomes.label), classes, outcomes.counts(classes), outcomes.accuracy, is_dense
    )
    if is_dense or classes.tolist() != [0, 1]:
        return results
    logits, positive = np.where(outcomes.prediction, outcomes.lead, -outcomes.lead), outcomes.label == 1
    misread = float(np.mean((logits > 0.5) == positive)), area_under_curve(logits.clip(0, 1), positive)
    faint = np.sum((logits > 0) & (logits <= 0.5)) / max(int(np.sum(logits > 0)), 1)
    return replace(
        results, auc=area_under_curve(logits, positive), as_probabilities=misread, faint=float(faint)
    )


def doubts_of(outcomes: Outcomes, rows: Array | None) -> Doubts:
    order = np.argsort(-outcomes.confidence, kind="stable")
    quarter = 4 * np.arange(len(order)) // len(order)
    is_contradicted = outcomes.margin[order] < -0.9 * outcomes.confidence[order]  # By every snapshot.
    first, second = (int(np.sum(is_contradicted & (quarter == nth))) for nth in (0, 1))
    suspects = min(2 * (first + second), total := int(is_contradicted.sum()))
    likeliest = [] if rows is None else rows[np.argsort(outcomes.margin)[:suspects]].tolist()
    named = [row for row in likeliest if row >= 0]  # A row that was not found in the user's data has -1.
    log_odds = float(outcomes.confidence[order[len(order) // 4]])
    return Doubts(int(np.sum(quarter < 2)), (first, second), named, suspects, total, log_odds)


def _logits_and_classes(loss: LossInputs, task: Task, output: Array, target: Array) -> tuple[Array, Array]:
    """The logits and the true class of each target. A binary label becomes two classes."""
    are_probabilities = loss.measure == "log" or loss.curve in ("sigmoid", "softmax")
    if task == "classes" and output.shape[-1] > 1:
        label = target[..., 0] if loss.sparse else np.where(target.any(-1), target.argmax(-1), -1)
        return np.log(output.clip(1e-30)) if are_probabilities else output, label.astype(np.int64)
    logits = output.reshape(len(output), -1)
    if are_probabilities or loss.measure == "difference":
        logits = np.log(logits.clip(_TINY) / (1 - logits).clip(_TINY))
    return np.stack([np.zeros_like(logits), logits], -1), (target.reshape(logits.shape) > 0.5).astype(
        np.int64
    )
