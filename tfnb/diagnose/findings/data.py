"""Rules on what a model is given, and on how its output meets the targets."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tfnb.diagnose.findings.evidence import (
    GOOD,
    Batch,
    Evidence,
    InputScale,
    OutputVsTarget,
    TrainedGroup,
    finding,
    named,
    rounded,
)
from tfnb.diagnose.findings.flows import Where
from tfnb.record.finding import Finding, Severity
from tfnb.stats import Stats

LARGE_INPUT, BEARABLE_INPUT, SMALL_INPUT = 25.0, 100.0, 0.02  # Bearable for a model that learns well.
UNEVEN_FEATURES = 100.0  # The widest against the median. To normalise what is made of them does not mend it.
LARGE_TARGET, LARGE_IF_FAILED, SMALL_TARGET, TARGET_GAP = 50.0, 10.0, 0.01, 20.0
WIDER, NARROWER = 4.0, 20.0  # Validation inputs against training inputs.

_REACH = {"sigmoid": (0, 1), "softmax": (0, 1), "tanh": (-1, 1), "relu": (0, np.inf)}
_RESCALE = "Rescale or standardise them, for example with a Rescaling or Normalization layer."


def input_scale(evidence: Evidence) -> Iterator[Finding]:
    for group in evidence.sound:
        for scales in zip(*(sample.scales for sample in group.samples[:4]), strict=False):
            if fault := _scale_fault(scales, group):
                where = scales[0].where
                weights = [one for one in evidence.variables if evidence.where(one).layer == where.layer]
                # Pretrained weights want their inputs as they had them.
                meant = bool(weights) and all(one.role == "frozen" for one in weights)
                harmless = group.explained > 0.5 and (meant or 1 < _typical(scales) < BEARABLE_INPUT)
                low, high = min(one.low for one in scales), max(one.high for one in scales)
                span = (
                    f"that are all {rounded(low)}"
                    if low == high
                    else f"from {rounded(low)} to {rounded(high)}"
                )
                yield finding(
                    "input-scale",
                    "note" if harmless else "warning",
                    f"Inputs {span} reach {named(where, 'the first weights')}",
                    fault,
                    group.samples[0].step,
                    where,
                )


def target_scale(evidence: Evidence) -> Iterator[Finding]:
    for group in (one for one in evidence.sound if one.samples and not one.explained > GOOD):
        for fit in (fit for fit in group.samples[0].fits if fit.measure == "difference"):
            target, output = _size(fit.target), _size(fit.output)
            large = target > max(LARGE_IF_FAILED if group.has_failed else LARGE_TARGET, TARGET_GAP * output)
            if large or 0 < target < min(SMALL_TARGET, output / TARGET_GAP):
                yield finding(
                    "input-scale",
                    "warning",
                    f"The targets run from {_span(fit.target)}, far from unit scale",
                    f"Their typical size is {rounded(target)}, and that of the first outputs "
                    f"{rounded(output)}. Standardise the targets, and undo that on the predictions.",
                    group.samples[0].step,
                    fit.where,
                )


def input_mismatch(evidence: Evidence) -> Iterator[Finding]:
    suffixes = {group.suffix for group in evidence.groups}
    for name, validation in evidence.batches.items():
        training = evidence.batches.get(name.removeprefix("val_"))
        if (
            name.startswith("val_")
            and "".join(name.partition("@")[1:]) in suffixes
            and validation
            and training
        ):
            held, seen = validation[0], [r.stats for r in training if r.stats.std > 0]
            if seen and _is_measured(held) and _differs(held.stats, seen):
                low, high = min(one.min for one in seen), max(one.max for one in seen)
                yield finding(
                    "input-mismatch",
                    "warning",
                    f"Validation inputs run from {_span(held.stats)}, and training inputs from "
                    f"{rounded(low)} to {rounded(high)}",
                    f"The mean of `{name}` is {rounded(held.stats.mean)} against "
                    f"{rounded(np.mean([one.mean for one in seen]))}, and its deviation "
                    f"{rounded(held.stats.std)} against {rounded(np.mean([one.std for one in seen]))}. "
                    "Give both the same preprocessing.",
                    held.step,
                    Where(),
                )


def unsuited_output(evidence: Evidence) -> Iterator[Finding]:
    for sample in (sample for group in evidence.sound for sample in group.samples):
        for fit in sample.fits:
            for severity, headline, detail in _mismatches(fit, named(fit.where)):
                yield finding("loss-mismatch", severity, headline, detail, sample.step, fit.where)


def _mismatches(fit: OutputVsTarget, name: str) -> Iterator[tuple[Severity, str, str]]:
    (ours, theirs), output, target = fit.shapes, fit.output, fit.target
    logits, curve = fit.measure in ("softmax", "sigmoid"), fit.curve or fit.shown
    binary = fit.measure == "sigmoid" or (fit.clipped and (curve == "sigmoid" or ours[-1:] == (1,)))
    if "softmax" in (curve, fit.measure) and ours[-1:] == (1,):
        yield (
            "error",
            f"A softmax over the one unit of {name} is always 1",
            "For two classes, use a sigmoid with binary cross-entropy, or two units.",
        )
    if (
        not fit.sparse
        and max(ours + theirs, default=1) > 1
        and (ours == (*theirs, 1) or theirs == (*ours, 1))
    ):
        yield (
            "error",
            f"The loss broadcasts outputs of shape {ours} against targets of shape {theirs}",
            f"That makes {np.broadcast_shapes(ours, theirs)}, which sets every output against every target, "
            "so the model can only learn their mean. Give both the same shape.",
        )
    if first := fit.curve if logits else fit.before if fit.curve in ("softmax", "sigmoid") else None:
        second = fit.measure if logits else fit.curve
        if first in _REACH:
            yield (
                "error" if first in ("softmax", "sigmoid") else "warning",
                f"The {first} of {name} goes through a {second} after it",
                f"That takes logits, and is given values from {_span(output)}, so the loss cannot fall far. "
                f"Remove the {first}" + (", or use from_logits=False." if first == second else "."),
            )
    if fit.measure == "log" and fit.clipped and (output.min < -0.01 or output.max > 1.01):
        yield (
            "error",
            f"The loss reads the output of {name} as probabilities, but it runs from {_span(output)}",
            "What is outside 0 to 1 is clipped, and gets no gradient. Use from_logits=True, or end with a "
            "softmax or a sigmoid.",
        )
    if "softmax" in (curve, fit.measure) and fit.most_in_a_row >= 2 and (target.min, target.max) == (0, 1):
        yield (
            "error",
            f"A softmax makes the outputs of {name} compete, but one example has "
            f"{rounded(fit.most_in_a_row)} targets",
            "For labels that can hold together, use a sigmoid with binary cross-entropy.",
        )
    if curve == "softmax" and fit.measure == "difference" and fit.most_in_a_row > 1.25:
        yield (
            "error",
            f"The softmax of {name} adds up to 1, and one example's targets to {rounded(fit.most_in_a_row)}",
            "Remove the softmax for a regression. For classes, use a cross-entropy.",
        )
    if binary and not fit.sparse and (target.min < -0.01 or target.max > 1.01):
        yield (
            "error",
            f"Binary cross-entropy is given targets from {_span(target)}",
            "It needs them from 0 to 1. Recode or rescale them, or use a loss for classes or for numbers.",
        )
    if fit.measure == "difference" and curve in _REACH and _is_beyond(target, *_REACH[curve]):
        yield (
            "error",
            f"Targets from {_span(target)} are out of reach for the {curve} of {name}",
            f"It gives {' to '.join(map(rounded, _REACH[curve]))}. Remove it, or rescale the targets.",
        )
    if (
        fit.measure != "other"
        and not fit.sparse
        and len(ours) == len(theirs) > 1
        and ours[-1] == 1 < theirs[-1]
    ):
        yield (
            "warning",
            f"The loss sets the one output of {name} against {theirs[-1]:,} targets",
            f"It broadcasts {ours} against {theirs}. Give the last layer one unit for each target.",
        )
    if fit.averaged and len(ours) == len(theirs) and 1 < math.prod(theirs) < math.prod(ours):
        yield (
            "warning",
            f"The loss sets {math.prod(ours) // math.prod(theirs):,} outputs of {name} against each target",
            f"It broadcasts {theirs} against {ours}. Look for a layer that should not return sequences, a "
            "missing Flatten, or too many units.",
        )


def _scale_fault(scales: tuple[InputScale, ...], group: TrainedGroup) -> str:
    sizes = _typical(scales)
    if 0 < max(max(-one.low, one.high) for one in scales) < SMALL_INPUT and not scales[0].normalised:
        return "Weights and learning rates are made for sizes near 1. Were they scaled down twice?"
    if not sizes > LARGE_INPUT:
        return ""
    seen = f"Their largest feature has a typical size of {rounded(sizes)}"
    if not scales[0].normalised:
        return f"{seen}, and weights and learning rates are made for sizes near 1. {_RESCALE}"
    spread, norms = scales[0].deviations[scales[0].deviations > 0], group.samples[0].normalisations
    if spread.size and spread.max() > UNEVEN_FEATURES * np.median(spread):
        return f"{seen}, and drowns the others. {_RESCALE}"
    if norms and not norms[0].initial and norms[0].distance > 3:
        return f"{seen}, and the statistics of {named(norms[0].where)} are of another scale. {_RESCALE}"
    return ""


def _typical(scales: tuple[InputScale, ...]) -> float:
    """The size of the largest feature."""
    return float(np.median([np.hypot(one.means, one.deviations).max(initial=0) for one in scales]))


def _is_measured(batch: Batch) -> bool:
    """Whether it holds amounts, and enough of them. Wider integers are tokens and the like."""
    return ("float" in batch.dtype or batch.dtype == "uint8") and batch.stats.size >= 16


def _differs(held: Stats, seen: list[Stats]) -> bool:
    """A first validation batch is seldom shuffled, so it may well be narrow, or off centre."""
    mean = float(np.mean([one.mean for one in seen]))
    spreads = [np.hypot(one.mean - mean, one.std) for one in seen]
    if np.hypot(held.mean - mean, held.std) > WIDER * max(spreads):
        return True
    if 0 < _size(held) < min(map(_size, seen)) / NARROWER and held.std > 0:
        return True
    # One side starts at 0, as pixels do, and the other is centred.
    low, usual = min(one.min for one in seen), float(np.mean(spreads))
    apart = abs(held.mean - mean) > max(usual / 2, 4 * np.std([one.mean for one in seen]))
    return bool(apart and ((held.min == 0 and low < -usual / 2) or (low == 0 and held.min < -usual)))


def _is_beyond(target: Stats, low: float, high: float) -> bool:
    """A few targets just outside are noise."""
    margin = 0.2 * (high - low) if high < np.inf else 0.5 * target.std
    below = target.min < low - margin and target.mean - 1.5 * target.std < low
    return below or (target.max > high + margin and target.mean + 1.5 * target.std > high)


def _size(stats: Stats) -> float:
    return float(np.hypot(stats.mean, stats.std))


def _span(stats: Stats) -> str:
    return f"{rounded(stats.min)} to {rounded(stats.max)}"
