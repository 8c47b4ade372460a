"""Finds the step at which a NaN began, by going through copies of the steps since the last sound one.

A step after the first NaN is bad only because of it. And loss scaling finds its scale by overflowing: it
skips that step and halves the scale, which is no fault unless it goes on, or the loss itself was not finite.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfnb._tf.keras import data_given
from tfnb._tf.layers import unrecorded
from tfnb._tf.steps import view_of
from tfnb.diagnose.findings.evidence import TrainedGroup
from tfnb.diagnose.origins import wording
from tfnb.diagnose.training import same
from tfnb.record.finding import Finding
from tfnb.watch.copies import Copy
from tfnb.watch.observers.origins import replayed
from tfnb.watch.observers.reducing import statistics, to_host_if_small
from tfnb.watch.plans import is_shared, plan_of
from tfnb.watch.step import Program, Step, Tensor, Value, Values
from tfnb.watch.timeline import Moment, Timeline

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

# Skips in a row that are too many. The usual scale of 2^15 is down to 1 after 15, and cannot mend a bad loss.
MOST_SKIPS, MOST_SKIPS_FOR_LOSS = 20, 3
_REDRAWS = 3


@dataclass
class _Streak:
    """Steps in a row whose updates were skipped."""

    first: Moment
    last: int  # The index of its last step.

    def __len__(self) -> int:
        return self.last - self.first.step.index + 1


class NanSearch:
    """Searches one model's training for its first NaN. `cause` is the finding, once there is one."""

    def __init__(self, watcher: Watcher, group: TrainedGroup) -> None:
        self.cause: Finding | None = None
        self._watcher, self._group = watcher, group
        self._searched = 0  # The index from which steps are still in doubt.
        self._streak: _Streak | None = None
        self._bad: set[int] = set()  # The indices of the steps that findings are about.
        self._infinities: int | None = None  # How many the weights had from the start, as in a mask.
        self._awaited = False  # A search has been asked for.
        self.skips = False  # Training goes on after a bad step.

    def suspects(self, timeline: Timeline, latest: Step) -> bool:
        """Whether the weights, as the latest step has left them, call for a search."""
        if self.cause is not None or self._awaited:
            return False
        self._awaited = _count_nonfinite(timeline.weights(latest).values()) > (self._infinities or 0)
        return self._awaited

    def suspects_loss(self) -> bool:
        """Whether a loss that is not finite calls for a search."""
        wanted, self._awaited = (self.cause is None or self.skips) and not self._awaited, True
        return wanted

    def was_sound(self, step: Step) -> None:
        """Note that a copy of the step had a finite loss and gradients.

        Its update may still have overflowed.
        """
        self._streak = None
        if not self._awaited:
            self._searched = max(self._searched, step.index)

    def is_sound(self, step: Step) -> bool:
        return step.index not in self._bad

    def is_only_drawn(self, moment: Moment, copy: Copy, timeline: Timeline, in_loss: bool) -> bool:
        """Whether a copy has a NaN, perhaps `in_loss`, only since it drew other numbers than its step.

        Finite weights do not prove that, since a step may mask, skip or put aside a bad gradient. Then the
        NaN comes with any draw.
        """
        step = moment.step
        batch = map(step.given_by_tensor.get, step.program.batch)
        if copy.exact or not math.isfinite(step.loss or 0) or _count_nonfinite(batch):
            return False
        after = timeline.after(step, step.trained)
        weights = after.values if after and after.exact else timeline.weights(step)
        if _count_nonfinite(weights.values()) > (self._infinities or 0):
            return False
        if in_loss and step.loss is not None:
            return True
        return not all(_nonfinite(Copy.of(step, moment.values), step.program) for _ in range(_REDRAWS))

    def search(self, timeline: Timeline, until: Step, including: bool = True) -> Moment | None:
        """Go through the steps up to `until`. Gives the one that a new finding is about, if there is one."""
        self._awaited = False
        if self.cause is not None and not self.skips:
            return None
        steps = [step for step in timeline.steps if self._searched <= step.index < until.index]
        if including:
            steps.append(until)
        moment = _moment(timeline, until) if including and self._streak else None
        if self._streak and moment and _are_same(self._streak.first, moment):  # Every step since was skipped.
            steps = steps[-1:] if until.index > self._streak.last else []
            self._streak.last = max(self._streak.last, until.index - 1)
        found = None
        for step in steps:
            if step.index >= self._searched and (moment := _moment(timeline, step)):
                found = self._examine(moment, timeline) or found
                self._searched = step.index + 1
            if self.cause is not None and not self.skips:
                break
        if found is not None:
            self._bad.add(found.step.index)
        return found

    def _examine(self, moment: Moment, timeline: Timeline) -> Moment | None:
        step, program, trained = moment.step, moment.step.program, moment.step.trained
        if self._infinities is None:
            self._infinities = _count_nonfinite(map(moment.values.get, trained))
        bad = _nonfinite(copy := Copy.of(step, moment.values), program)
        in_loss = not bad.isdisjoint(_losses(program))
        if bad and self.is_only_drawn(moment, copy, timeline, in_loss):
            return None
        in_loss |= not math.isfinite(step.loss or 0)
        self.skips = program.scaled
        if program.scaled and (bad or in_loss):
            return self._skipped(moment, in_loss)
        self._streak, after = None, None
        if not (bad or in_loss):
            after = timeline.after(step, trained)
            self._infinities = _count_nonfinite(map(moment.values.get, trained))  # Perhaps set by the user.
            if after is None or _count_nonfinite(after.values.values()) <= self._infinities:
                return None
            moment = _accumulated_nan(timeline, moment) or moment
        return moment if self._trace(moment, after.values if after else {}) else None

    def _skipped(self, moment: Moment, in_loss: bool) -> Moment | None:
        if self._streak is None or self._streak.last + 1 != moment.step.index:
            self._streak = _Streak(moment, moment.step.index)
        streak = self._streak
        streak.last = moment.step.index
        too_long = len(streak) >= (MOST_SKIPS_FOR_LOSS if in_loss else MOST_SKIPS)
        traced = (too_long or in_loss) and self._trace(moment, {})
        if too_long and self.cause is not None and self.cause.code == "non-finite":
            finding = wording.skipped_steps(self.cause, streak.first.step.number, len(streak))
            self._watcher.judge.found(finding, self._group, topic="non-finite")
            return streak.first
        return moment if traced else None

    def _trace(self, moment: Moment, after: Values) -> bool:
        """File the origin, unless an earlier one is known."""
        if self.cause is not None:
            return False
        losses, gradients = _losses(moment.step.program), moment.step.program.gradients
        with replayed(moment, [*losses, *gradients], data_given("train")) as replay:
            found = replay.non_finite(losses, gradients)
            if found is None and replay.is_whole and self._watcher.worker and is_shared(moment.step.program):
                found = wording.from_other_worker(replay.facts)
            elif found is None and replay.is_whole and after and replay.copy.exact:
                found = replay.nonfinite_update(after)
            self.cause = found or replay.unexplained()
        self._watcher.judge.found(self.cause, self._group, topic="non-finite")
        return True


def _accumulated_nan(timeline: Timeline, update: Moment) -> Moment | None:
    """The first step that has put aside a bad gradient for this update. A sound sample may lie between."""
    earlier = [step for step in timeline.reachable() if step.index < update.step.index]
    if not (earlier and (previous := _moment(timeline, earlier[-1])) and _are_same(previous, update)):
        return None
    for moment in filter(None, (_moment(timeline, step) for step in earlier)):
        if _are_same(moment, update) and _nonfinite(Copy.of(moment.step, moment.values), moment.step.program):
            return moment
    return None


def _are_same(earlier: Moment, later: Moment) -> bool:
    """Whether the weights that a step trains have not moved between two moments."""
    before, after = earlier.values, later.values
    return all(
        key in before and key in after and same(view_of(before[key]), view_of(after[key]))
        for key in later.step.trained
    )


def _moment(timeline: Timeline, step: Step) -> Moment | None:
    return timeline.moment(step, step.program.looked_at)


def _losses(program: Program) -> list[Tensor]:
    return [share for shares in program.losses.values() for share in shares] or program.targets


def _nonfinite(copy: Copy, program: Program) -> set[Tensor]:
    """The losses and gradients that are not finite in a copy."""
    found = set[Tensor]()

    def seen(tensor: Tensor, value: Value) -> None:
        if _count_nonfinite([value]):
            found.add(tensor)

    with unrecorded():
        copy.run(plan_of(program, [*_losses(program), *program.gradients]), seen)
    return found


def _count_nonfinite(values: Iterable[Value]) -> int:
    stats = (statistics(to_host_if_small(value)) for value in values if value is not None)
    return sum(found.nan + found.posinf + found.neginf for found in stats)
