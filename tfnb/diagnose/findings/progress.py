"""Rules on how the loss and the weights move over time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tfnb.diagnose.findings.data import unsuited_output
from tfnb.diagnose.findings.evidence import (
    CHANCE,
    GOOD,
    LONG_ENOUGH,
    POOR,
    Array,
    Evidence,
    TrainedGroup,
    finding,
    rounded,
)
from tfnb.diagnose.findings.flows import Where
from tfnb.record.finding import Finding
from tfnb.record.wording import plural

GROWTH, LEAP, EXPLOSION = 3.0, 10.0, 1e3  # Of the loss: lasting, passing, and beyond doubt.
LARGE_STEP, TINY_STEP = 0.5, 2e-5  # ‖update‖ / ‖weights‖
STEPS_FOR_SIZE, STEPS_FOR_SLOW_START = 20, 80

_LOWER = "Lower the learning rate, or clip the gradients."


def sudden_failure(evidence: Evidence) -> Iterator[Finding]:
    """A NaN or an error is the cause, unless training had been blowing up, or the loss is unsuited."""
    if evidence.failure is not None and not _was_foreseen(evidence):
        yield evidence.failure


def foreseen_failure(evidence: Evidence) -> Iterator[Finding]:
    if evidence.failure is not None and _was_foreseen(evidence):
        yield evidence.failure


def failed_evaluation(evidence: Evidence) -> Iterator[Finding]:
    """A NaN or an error in validation, `evaluate` or `predict`."""
    return (origin.finding for origin in evidence.origins if origin.phase != "train")


def diverging(evidence: Evidence) -> Iterator[Finding]:
    for group in evidence.sound:
        alone, where = evidence.is_alone(group), Where(None, group.source)
        for steps, losses in _phases(group, evidence):
            for step, headline in _growth(steps, losses, group, alone):
                advice = _LOWER if losses[-1] > 0 else "Check the sign of the loss."
                detail = _steps_seen(group, evidence, largest=True) + advice
                yield finding("diverging", "warning", headline, detail, step, where)
        ratios = _ratios(group, evidence)
        if alone and ratios.size and ratios.max() > LARGE_STEP and group.explained < POOR:
            headline = f"One step moves the weights by {ratios.max():.0%} of their size"
            detail = f"{_skill_seen(group)} {_LOWER}"
            yield finding("diverging", "warning", headline, detail, group.first_step, where)


def tiny_steps(evidence: Evidence) -> Iterator[Finding]:
    for group in evidence.sound:
        (steps, losses), ratios = evidence.curve(group.loss), _ratios(group, evidence, np.max)
        rates = evidence.curve("learning_rate" + group.suffix)[1]
        late = ratios[len(ratios) // 2 :]
        stopped = len(rates) > 1 and not rates.any()
        if not len(losses) or not (stopped or (len(losses) >= STEPS_FOR_SIZE and late.size)):
            continue
        if stopped or (late.max() < TINY_STEP and (late.any() or len(rates)) and not group.explained > POOR):
            yield finding(
                "not-learning",
                "warning",
                "The steps are too small to matter",
                f"{_losses_seen(losses)} {_steps_seen(group, evidence)}Raise the learning rate, or look at "
                "its schedule.",
                int(steps[-1]),
                Where(None, group.source),
            )


def at_chance(evidence: Evidence) -> Iterator[Finding]:
    for group in filter(evidence.is_alone, evidence.sound):
        steps, losses = evidence.curve(group.loss)
        if len(losses) < LONG_ENOUGH or losses.min() <= 0:
            continue  # A loss of either sign, as in reinforcement learning, is no measure of progress.
        eighths = [np.mean(part) for part in np.array_split(losses, 8)]
        validation = evidence.curve("val_loss" + group.suffix)[1]
        opening = [fit.skill.explained for s in group.samples[:1] for fit in s.fits if fit.skill.targets]
        from_chance = max(opening, default=np.inf) < CHANCE
        rates = evidence.curve("learning_rate" + group.suffix)[1]
        warming = len(rates) > 1 and rates[-1] > rates[-2]
        flat = eighths[-1] > 0.99 * np.mean(eighths[3:5]) and not warming
        constant = all(skill.predictions < 1e-3 * skill.targets for skill in group.skills)  # A penalty falls.
        crawling = (constant or eighths[-1] > 0.8 * eighths[1]) and len(losses) >= STEPS_FOR_SLOW_START
        if group.explained < CHANCE and (flat or crawling):
            what, seen = "loss", f"{_skill_seen(group)} {_steps_seen(group, evidence)}"
        elif from_chance and len(validation) > 1 and validation.min() > eighths[0] > eighths[-1]:
            what, seen = "validation loss", f"In validation it is never below {rounded(validation.min())}. "
        else:
            continue
        yield finding(
            "not-learning",
            "warning",
            f"The {what} is still at chance after {plural(int(steps[-1] - steps[0] + 1), 'step')}",
            f"{_losses_seen(losses)} {seen}That fits several causes: check that inputs and labels belong "
            "together, that the inputs can tell the label, the learning rate, and any penalty or dropout.",
            int(steps[-1]),
            Where(None, group.source),
        )


def _was_foreseen(evidence: Evidence) -> bool:
    failure = evidence.failure
    if (
        failure is None
        or failure.code != "non-finite"
        or (failure.origin and failure.origin.phase == "input")
    ):
        return False
    if any(one.severity == "error" for one in unsuited_output(evidence)):
        return True
    phases = (losses for group in evidence.sound for _, losses in _phases(group, evidence))
    return any(np.abs(losses).max() > EXPLOSION * np.abs(losses[:3]).min() > 0 for losses in phases)


def _phases(group: TrainedGroup, evidence: Evidence) -> Iterator[tuple[Array, Array]]:
    """Its losses, cut where another line takes over with a loss of another size, which is another task."""
    steps, losses = evidence.curve(group.loss)
    starts = [0]
    for start in np.searchsorted(steps, group.phase_starts[1:]).tolist():
        before = losses[max(start - 10, 0) : start]
        if 0 < start < len(losses) and not before.min() / 2 <= losses[start] <= before.max() * 2:
            starts.append(start)
    return ((steps[a:b], losses[a:b]) for a, b in pairwise([*starts, len(losses)]) if b - a > 1)


def _growth(steps: Array, losses: Array, group: TrainedGroup, alone: bool) -> Iterator[tuple[int, str]]:
    width, peak = int(np.clip(len(losses) // 8, 1, 50)), int(np.abs(losses).argmax())
    levels = np.array([np.median(losses[at : at + width]) for at in range(0, len(losses) - width + 1, width)])
    start, end = max(abs(losses[0]), min(abs(levels[0]), abs(losses[:3]).max())), np.median(losses[-width:])
    if not start:
        return
    onset = int(steps[np.argmax(np.abs(losses) > GROWTH * start)])
    looked_at = [*group.spikes, *(sample.step for sample in group.samples)]
    onset = min((step for step in looked_at if step >= onset), default=onset)  # So that it can be opened.
    if alone and end < -10 * LEAP * max(start, 0.1) and end < 1.2 * levels[len(levels) * 3 // 4 - 1]:
        yield onset, f"The loss falls without bound, from {rounded(losses[0])} to {rounded(end)}"
    if losses.min() < 0 and losses[peak] < EXPLOSION * start:
        return
    best = min(start, levels[: max(peak // width, 1)].min())
    if (
        end > EXPLOSION * start
        or losses[-1] > EXPLOSION * start
        or (alone and width > 1 and end > GROWTH * start and not group.explained > POOR)
    ):
        yield onset, f"The loss grows from {rounded(losses[0])} to {rounded(max(end, losses[-1]))}"
    elif (
        alone
        and losses[peak] > LEAP * start
        and end > best + (start - best) / 10
        and not group.explained > GOOD
    ):
        headline = f"The loss leaps from {rounded(best)} to {rounded(losses[peak])} at step {steps[peak]:,}"
        yield onset, f"{headline}, and ends at {rounded(end)}"


def _ratios(
    group: TrainedGroup, evidence: Evidence, over_kernels: Callable[[list[float]], Any] = np.median
) -> Array:
    """At each sampled step, by what share of their size it moved the kernels, or else all the weights."""
    variables = [one for one in evidence.variables_of(group) if one.moves]
    by_step: dict[int, list[float]] = {}
    for variable in [one for one in variables if len(one.shape) > 1] or variables:
        for move in (move for move in variable.moves if 0 <= move.ratio < np.inf):
            by_step.setdefault(move.step, []).append(move.ratio)
    return np.array([over_kernels(by_step[step]) for step in sorted(by_step)])


def _losses_seen(losses: Array) -> str:
    start, *_, end = (np.mean(part) for part in np.array_split(losses, min(max(len(losses), 2), 8)))
    return f"The loss went from {rounded(start)} to {rounded(end)}."


def _skill_seen(group: TrainedGroup) -> str:
    if group.explained <= 0:
        return "The outputs are no closer to the targets than their mean is."
    return f"The outputs explain {group.explained:.0%} of the targets' variance."


def _steps_seen(group: TrainedGroup, evidence: Evidence, largest: bool = False) -> str:
    rates, ratios = evidence.curve("learning_rate" + group.suffix)[1], _ratios(group, evidence)
    if not ratios.size:
        return ""
    rate = f"At a learning rate of {rounded(rates[-1])}, a" if len(rates) else "A"
    size = f"up to {rounded(ratios.max())}" if largest else rounded(np.median(ratios[len(ratios) // 2 :]))
    return f"{rate} step moves the weights by {size} of their size. "
