"""Rules on how the loss and the weights move over time, and on what comes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tfnb.diagnose.findings.evidence import LONG_ENOUGH, Evidence, TrainedGroup
from tfnb.diagnose.findings.flows import Where
from tfnb.diagnose.findings.losses import unsuited_output
from tfnb.diagnose.findings.scores import CHANCE, GOOD, POOR, Score
from tfnb.diagnose.findings.units import dead
from tfnb.diagnose.findings.wording import finding, listed, percent, rounded, scored
from tfnb.record.finding import Finding
from tfnb.record.wording import plural
from tfnb.stats.arrays import Array

GROWTH, LEAP, EXPLOSION = 3.0, 10.0, 1e3  # Of the loss: lasting, passing, and beyond doubt.
LARGE_STEP, BRISK_STEP, SLOW_STEP, TINY_STEP = 0.5, 0.03, 2e-4, 2e-5  # ‖update‖ / ‖weights‖
STEPS_FOR_SIZE, STEPS_FOR_SLOW_START, STEPS_FOR_ANY_START = 20, 80, 200

_LOWER, _RAISE = "Lower the learning rate, say to a tenth.", "Raise the learning rate, say tenfold."
_PAIRING = "Check that each input is paired with its own label."


def sudden_failure(evidence: Evidence) -> Iterator[Finding]:
    """A NaN or an error that is itself the cause: the loss neither exploded nor is unsuited."""
    if evidence.failure is not None and not _was_foreseen(evidence):
        yield evidence.failure


def foreseen_failure(evidence: Evidence) -> Iterator[Finding]:
    """A NaN that follows from an exploding loss, or from a loss that does not suit the model."""
    if evidence.failure is not None and _was_foreseen(evidence):
        yield evidence.failure


def failed_evaluation(evidence: Evidence) -> Iterator[Finding]:
    """A NaN or an error in validation, `evaluate` or `predict`."""
    return (origin.finding for origin in evidence.origins if origin.phase != "train")


def diverging(evidence: Evidence) -> Iterator[Finding]:
    """The loss grows, leaps or falls without bound, or one step changes the weights by too much."""
    for group in evidence.sound:
        alone, where = evidence.is_alone(group), Where(None, group.source)
        for steps, losses in _phases(group, evidence):
            for step, headline in _growth(steps, losses, group, alone):
                advice = _LOWER if losses[-1] > 0 else "Check the sign of the loss."
                seen = steps_seen(group, evidence, largest=True)
                yield finding("diverging", "warning", headline, seen, advice, step, where)
        ratios = _ratios(group, evidence)
        is_large = alone and ratios.size and ratios.max() > LARGE_STEP
        if is_large and group.latest and (group.skill < POOR or any(dead(evidence))):
            headline = f"One step changes the weights by {ratios.max():.0%}"
            seen = f"About 0.1% is usual. {scored(group.latest[0])}"
            moves = (
                move
                for variable in evidence.variables_of(group)
                if len(variable.shape) > 1
                for move in variable.moves
            )
            step = min((move.step for move in moves if move.ratio >= ratios.max()), default=group.first_step)
            yield finding("diverging", "warning", headline, seen, _LOWER, step, where)


def collapsed(evidence: Evidence) -> Iterator[Finding]:
    """The model had learnt, and then lost most of it. Its scores tell that, and its loss when and why."""
    for group in filter(evidence.is_alone, evidence.sound):
        for steps, losses in list(_phases(group, evidence))[-1:] if group.latest else ():
            earlier = (score for own in group.scores[:-1] for score in own if score.step >= steps[0])
            before = max(earlier, key=lambda score: score.low, default=None)
            if not (
                before and before.low > POOR and max(score.high for score in group.latest) < 0.7 * before.low
            ):
                continue
            width, levels = _levels(losses)
            best, end = int(levels.argmin()), np.median(losses[-min(width, 10) :])
            halfway, onset = (levels[best] + losses[:3].mean()) / 2, int(steps[-1])
            if end > max(halfway, 1.5 * levels[best]) > 0:
                onset = _first_copied_from(
                    group, int(steps[np.flatnonzero(losses[:-1] < halfway).max(initial=-1) + 1])
                )
                rise = f"The loss was down to {rounded(levels[best])}, and is back at {rounded(end)}."
                why, advice = f"{rise} {_rate_change(group, evidence, int(steps[best * width]))}", _LOWER
            elif group.restored and group.has_failed:
                why, advice = "Its weights were set after the last step.", "Check which weights were loaded."
            elif group.has_failed:
                why, advice = (
                    "The last few batches did that.",
                    "Shuffle the data, so that they are like the rest.",
                )
            else:
                continue
            had = f"{'an error' if before.task == 'numbers' else 'an accuracy'} of {rounded(before.value)}"
            seen = f"{scored(group.latest[0])} At step {before.step:,} it had {had}. {why}"
            headline = "The model had learnt, and has lost it again"
            yield finding("diverging", "warning", headline, seen, advice, onset, Where(None, group.source))


def tiny_steps(evidence: Evidence) -> Iterator[Finding]:
    """The updates are too small to matter, or the learning rate is 0."""
    for group in evidence.sound:
        (steps, losses), ratios = evidence.curve(group.loss), _ratios(group, evidence, np.max)
        rates, late = evidence.reported(group, "learning_rate")[1], ratios[len(ratios) // 2 :]
        stopped = len(rates) > 1 and not rates.any()
        if not len(losses) or not (stopped or (len(losses) >= STEPS_FOR_SIZE and late.size)):
            continue
        if evidence.running and _is_warming(rates):
            continue
        if stopped or (late.max() < TINY_STEP and (late.any() or len(rates)) and not group.skill > POOR):
            has_decayed = len(rates) > 1 and rates[-1] < rates.max() / 10
            yield finding(
                "not-learning",
                "warning",
                "The steps are too small to matter",
                f"{losses_seen(losses)} {steps_seen(group, evidence)}",
                "Let the learning rate decay more slowly." if has_decayed else "Raise the learning rate.",
                int(steps[-1]),
                Where(None, group.source),
            )


def linear(evidence: Evidence) -> Iterator[Finding]:
    """The layers have no activation between them. A narrow layer between wider ones may be a projection."""
    for group in (group for group in evidence.sound if group.linear and group.latest):
        shapes = [variable.shape for variable in evidence.variables_of(group) if len(variable.shape) == 2]
        projects = shapes and min(shape[1] for shape in shapes) < min(shapes[0][0], shapes[-1][1])
        if group.steps >= LONG_ENOUGH and max(score.high for score in group.latest) < GOOD and not projects:
            *hidden, _ = group.linear
            names = [where.layer for where in hidden if where.layer]
            yield finding(
                "not-learning",
                "warning",
                f"The model's {len(group.linear)} layers have no activation between them",
                f"Together they are one linear map, which cannot follow a curve. {scored(group.latest[0])}",
                f"Give {listed(names) if names else 'each hidden layer'} an activation, such as 'relu'.",
                group.first_step,
                hidden[0],
            )


def at_chance(evidence: Evidence) -> Iterator[Finding]:
    """The model is still no better than a constant guess."""
    for group in filter(evidence.is_alone, evidence.sound):
        steps, losses = evidence.curve(group.loss)
        had_learnt = any(score.low > POOR for own in group.scores for score in own)
        # A loss of either sign, as in reinforcement learning, is no measure of progress.
        if group.has_failed and not had_learnt and len(losses) >= LONG_ENOUGH and losses.min() > 0:
            eighths, score = [np.mean(part) for part in np.array_split(losses, 8)], group.latest[0]
            warming = _is_warming(evidence.reported(group, "learning_rate")[1])
            flat = eighths[-1] > 0.99 * np.mean(eighths[3:5]) and not warming
            # A weight penalty may lower the loss meanwhile.
            crawling = score.constant or eighths[-1] > 0.8 * eighths[1]
            if flat or len(losses) >= (STEPS_FOR_SLOW_START if crawling else STEPS_FOR_ANY_START):
                why, advice = _cause_and_advice(group, evidence, flat)
                yield finding(
                    "not-learning",
                    "warning",
                    f"After {plural(group.steps, 'step')} the model {_against_guess(score)}",
                    f"{scored(score)} {losses_seen(losses)} {why}",
                    advice,
                    int(steps[-1]),
                    Where(None, group.source),
                )


def output_at_chance(evidence: Evidence) -> Iterator[Finding]:
    """One head of several never gets anywhere. The total loss does not show that."""
    for group in (
        group for group in evidence.sound if group.steps >= STEPS_FOR_ANY_START and group.skill > POOR
    ):
        for score in group.latest:
            own = [other for scores in group.scores for other in scores if other.layer == score.layer]
            if score.layer and len(own) > 1 and score.is_chance and all(other.low < CHANCE for other in own):
                headline = f"After {plural(group.steps, 'step')} `{score.layer}` {_against_guess(score)}"
                seen = f"{scored(score)} The model's other outputs have learnt."
                yield finding(
                    "not-learning", "warning", headline, seen, _PAIRING, score.step, Where(score.layer)
                )


def memorised(evidence: Evidence) -> Iterator[Finding]:
    """The model does well on its training data, and has never beaten a guess in validation."""
    for group in (group for group in evidence.sound if group.latest and group.validation):
        (steps, losses), validation = evidence.curve(group.loss), evidence.reported(group, "val_loss")[1]
        if len(losses) >= LONG_ENOUGH and len(validation) > 1 and all(s.is_chance for s in group.validation):
            start, *_, end = (np.mean(part) for part in np.array_split(losses, 8))
            held, own = group.validation[0], group.latest[0]
            has_stayed = validation.min() > (start + max(end, 0.8 * start)) / 2 and start > end
            # A regression that was once clearly better than the mean has overfitted.
            guessing = validation[-1] * min(held.baseline / held.value, 1) if held.task == "numbers" else 0
            if (has_stayed or own.low > max(held.high, 2 * CHANCE)) and validation.min() > 0.75 * guessing:
                yield finding(
                    "not-learning",
                    "warning",
                    f"In validation the model {_against_guess(group.validation[0])}",
                    f"{scored(group.validation[0], 'validation')} {scored(group.latest[0])}",
                    _PAIRING,
                    int(steps[-1]),
                    Where(None, group.source),
                )


def _against_guess(score: Score) -> str:
    if score.task == "numbers" and score.value > 2 * score.baseline:
        return f"has {rounded(score.value / score.baseline)} times the error of guessing the mean"
    return f"does {'hardly' if score.skill > 0.02 else 'no'} better than a constant guess"


def _cause_and_advice(group: TrainedGroup, evidence: Evidence, flat: bool) -> tuple[str, str]:
    """What points to a cause, and what to do about that."""
    ratio, score = _late_ratio(_ratios(group, evidence)), group.latest[0]
    if not SLOW_STEP <= ratio <= BRISK_STEP and not np.isnan(ratio):
        return steps_seen(group, evidence), _LOWER if ratio > BRISK_STEP else _RAISE
    if flat:
        return steps_seen(group, evidence), _PAIRING
    if score.constant and score.skill > -0.1:
        return "It falls though the outputs do not depend on the input.", "Lower the penalty on the weights."
    return "It is still falling, but too slowly.", _RAISE


def _is_warming(rates: Array) -> bool:
    return len(rates) > 1 and bool(rates[-1] > rates[-2])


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
    """A group's losses, cut where another line takes over with a loss of another size, as in a new task."""
    steps, losses = evidence.curve(group.loss)
    starts = [0]
    for start in np.searchsorted(steps, group.phase_starts[1:]).tolist():
        before = losses[max(start - 10, 0) : start]
        if 0 < start < len(losses) and not before.min() / 2 <= losses[start] <= before.max() * 2:
            starts.append(start)
    return ((steps[a:b], losses[a:b]) for a, b in pairwise([*starts, len(losses)]) if b - a > 1)


def _levels(losses: Array) -> tuple[int, Array]:
    """The width of a window, and the median of each such window."""
    width = int(np.clip(len(losses) // 8, 1, 50))
    return width, np.median(losses[: len(losses) // width * width].reshape(-1, width), 1)


def _first_copied_from(group: TrainedGroup, onset: int) -> int:
    """The first step from `onset` on that was copied, and so can be opened."""
    looked_at = [*group.spikes, *(sample.step for sample in group.samples)]
    return min((step for step in looked_at if step >= onset), default=onset)


def _growth(steps: Array, losses: Array, group: TrainedGroup, alone: bool) -> Iterator[tuple[int, str]]:
    (width, levels), peak = _levels(losses), int(np.abs(losses).argmax())
    start, end = max(abs(losses[0]), min(abs(levels[0]), abs(losses[:3]).max())), np.median(losses[-width:])
    if not start:
        return
    onset = _first_copied_from(group, int(steps[np.argmax(np.abs(losses) > GROWTH * start)]))
    if alone and end < -10 * LEAP * max(start, 0.1) and end < 1.2 * levels[len(levels) * 3 // 4 - 1]:
        yield onset, f"The loss falls without bound, from {rounded(losses[0])} to {rounded(end)}"
    if losses.min() < 0 and losses[peak] < EXPLOSION * start:
        return
    best = min(start, levels[: max(peak // width, 1)].min())
    has_grown = alone and width > 1 and end > GROWTH * start and not group.skill > POOR
    if max(end, losses[-1]) > EXPLOSION * start or has_grown:
        yield onset, f"The loss grows from {rounded(losses[0])} to {rounded(max(end, losses[-1]))}"
    elif (
        alone and losses[peak] > LEAP * start and end > best + (start - best) / 10 and not group.skill > GOOD
    ):
        headline = f"The loss leaps from {rounded(best)} to {rounded(losses[peak])} at step {steps[peak]:,}"
        yield onset, f"{headline}, and ends at {rounded(end)}"


def _ratios(
    group: TrainedGroup, evidence: Evidence, over_kernels: Callable[[list[float]], Any] = np.median
) -> Array:
    """At each sampled step, by what share of their size it moved the kernels, or else all the weights."""
    variables = [variable for variable in evidence.variables_of(group) if variable.moves]
    by_step: dict[int, list[float]] = {}
    for variable in [variable for variable in variables if len(variable.shape) > 1] or variables:
        for move in (move for move in variable.moves if 0 <= move.ratio < np.inf):
            by_step.setdefault(move.step, []).append(move.ratio)
    ratios = np.array([over_kernels(by_step[step]) for step in sorted(by_step)])
    # Updates that pause and go on are those of a loop that accumulates gradients by itself.
    return ratios[ratios > 0] if ((ratios[1:-1] == 0) & (ratios[2:] > 0)).any() else ratios


def _late_ratio(ratios: Array) -> float:
    return float(np.median(ratios[len(ratios) // 2 :])) if ratios.size else np.nan


def losses_seen(losses: Array) -> str:
    start, *_, end = (np.mean(part) for part in np.array_split(losses, min(max(len(losses), 2), 8)))
    return f"The loss went from {rounded(start)} to {rounded(end)}."


def steps_seen(group: TrainedGroup, evidence: Evidence, largest: bool = False) -> str:
    rates, ratios = evidence.reported(group, "learning_rate")[1], _ratios(group, evidence)
    if not ratios.size:
        return ""
    rate = f"At a learning rate of {rounded(rates.max() if largest else rates[-1])}, a" if len(rates) else "A"
    size = f"up to {percent(ratios.max())}" if largest else percent(_late_ratio(ratios))
    return f"{rate} step changes the weights by {size}; about 0.1% is usual."


def _rate_change(group: TrainedGroup, evidence: Evidence, since: int) -> str:
    steps, rates = evidence.reported(group, "learning_rate")
    if not len(later := rates[steps >= since]) or later.max() < 2 * later[0]:
        return steps_seen(group, evidence, largest=True)
    return f"The learning rate went from {rounded(later[0])} to {rounded(later.max())}."
