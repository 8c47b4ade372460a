"""Follows each variable from step to step: records its series, and keeps what findings need.

A step of a variable is one computation of its gradient. That is the moment which every way of training has
in common, and at which the weights are still those that the gradient belongs to. So the update of step `n`
is known at step `n + 1`, or at the end.

A step that is neither recorded nor sampled for the findings is only counted.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfnb.diagnose.findings.evidence import Move
from tfnb.diagnose.training import Gradient, Role
from tfnb.probes.values import detached
from tfnb.record.clock import next_sample
from tfnb.record.leaf import Content, Leaf, Reduced
from tfnb.record.recorder import OVER_BUDGET, Recorder
from tfnb.record.retention import RECORD_BYTES
from tfnb.record.verdicts import BadGradient
from tfnb.runtimes.reducing import Held, brought, near, statistics, update_ratios
from tfnb.runtimes.watch.inventory import Weight, read
from tfnb.stats import Stats

STRIDE = 16  # Between recorded steps, once the memory is full.
SPIKE = 4.0  # The gradients' squares, against their recent peak,
_FADING = 0.9  # of which this much is left after a step.

_THINNED = (
    "{} {:g} MB, weights and gradients are recorded at fewer steps, and at each spike or NaN. For all steps, "
    "raise --memory or set --every to 1."
)


@dataclass(slots=True, eq=False)
class Track:
    """One variable."""

    weight: Weight
    start: NDArray[Any] | None = None
    steps: int = 0
    shown: int = 0  # The steps whose gradient was seen.
    unrated: int = 0  # The steps whose update ratio was infinite by nature.
    gradient: Gradient = "unseen"
    moves: list[Move] = field(default_factory=list)
    next_move: int = 0  # The next of its steps that is sampled.
    peak: float = 0.0  # Of the squares of all gradients, in the steps in which it is the first variable.
    trained_as: Role | None = None  # Layers are frozen and thawed between bouts of training.
    # Of its latest step:
    latest: Held | None = None  # The weights, if it was recorded or sampled.
    latest_at: int | None = None  # By the clock.
    recorded: bool = False
    unapplied: bool = False  # It has yet to reach an update.

    @property
    def idle_until(self) -> int:
        """Before this step of its own, there is nothing to learn from one that is finite and not recorded."""
        return self.next_move if self.latest is None and self.gradient == "nonzero" else 0

    @property
    def step_bytes(self) -> int:
        """What its weights, gradient and update ratio take in one recorded step."""
        return 0 if self.start is None else 2 * self.start.nbytes + 3 * RECORD_BYTES

    @property
    def role(self) -> Role:
        role = self.trained_as or self.weight.role
        return "frozen" if role == "state" and self.gradient == "nonzero" else role


class Tracker:
    """Its caller has the turn. The names of its series end in `place`."""

    def __init__(self, recorder: Recorder, place: str) -> None:
        self.first_bad: BadGradient | None = None
        self._recorder, self._options, self._place = recorder, recorder.options, place
        self._full = False  # Its records have filled the memory.

    def step(
        self, gradients: Mapping[Track, Held | None], weights: Mapping[Track, Held], squares: float | None
    ) -> None:
        """As `Ledger.step`."""
        finite = squares is not None and math.isfinite(squares)
        spared = squares is not None and self._may_spare(gradients, squares)
        admits, busy = self._options.admits, dict[Track, Held | None]()
        for track, gradient in gradients.items():
            if finite and track.steps < track.idle_until and (spared or not admits(track.steps)):
                track.steps, track.shown, track.unapplied = track.steps + 1, track.shown + 1, True
            else:
                busy[track] = None if gradient is None else near(gradient)
        if busy:
            self._attend(busy, weights, finite, spared)

    def _attend(
        self,
        gradients: Mapping[Track, Held | None],
        weights: Mapping[Track, Held],
        finite: bool,
        spared: bool,
    ) -> None:
        options, now, bad = self._options, self._recorder.clock.step, self.first_bad
        searching = not finite and (bad is None or any(track.steps <= bad.step for track in gradients))
        recorded, arriving, telling = set[Track](), dict[Track, Held](), dict[Track, Held]()
        for track, gradient in gradients.items():
            sampled = track.steps >= track.next_move
            if options.admits(track.steps) and (sampled or not spared):
                recorded.add(track)
            due = sampled or track in recorded
            if (due or track.latest is not None) and (held := _now(track, weights.get(track))) is not None:
                arriving[track] = held
            if _fits(gradient, track):
                track.shown += 1
                if due or searching or track.gradient != "nonzero":
                    telling[track] = gradient
            elif track.gradient == "unseen":
                track.gradient = "hidden"
        arrived, seen, leaves = self._arrive(arriving, recorded), brought(telling), list[Leaf]()
        for track in gradients:
            leaves += arrived.get(track, ())
            if sampled := track.steps >= track.next_move:
                track.next_move = next_sample(track.steps, options.sample_every)
            track.recorded = track in recorded
            if (gradient := seen.get(track)) is not None:
                stats = statistics(gradient) if sampled or searching or track.gradient != "nonzero" else None
                if stats is not None:
                    self._examine(track, stats, sampled)
                if track.recorded:
                    leaf = self._leaf("gradients", track, track.shown - 1, track.steps, _own(gradient))
                    leaf.stats = stats
                    leaves.append(leaf)
            track.latest, track.latest_at = arriving.get(track) if sampled or track.recorded else None, now
            track.steps, track.unapplied = track.steps + 1, True
        self._print(leaves)

    def close(self, finals: Mapping[Track, Held], last: int) -> None:
        """Record the final weights. Those that had no step count as having had one, up to step `last`."""
        for track in finals:
            if not track.steps and track.start is not None:
                track.latest, track.recorded = track.start, True
                self._print([self._leaf("weights", track, 0, 0, _own(track.start))])
        recorded = {track for track in finals if self._options.admits(max(track.steps, 1))}
        self._print([leaf for leaves in self._arrive(finals, recorded, last).values() for leaf in leaves])
        whole = {track for track in recorded if track.recorded}
        self._print([leaf for track in finals if track not in whole for leaf in self._counts(track)])

    def _may_spare(self, tracks: Collection[Track], squares: float) -> bool:
        """Whether to thin this step out now. To record it first would cost as much as to take it."""
        options, first = self._options, next(iter(tracks), None)
        if first is None or options.sample_every or options.match or self._recorder.journal is not None:
            return False
        calm = squares <= SPIKE * first.peak
        if math.isfinite(squares):  # One huge spike must not hide the next.
            first.peak = min(max(squares, _FADING * first.peak), SPIKE * first.peak) or squares
        if not calm or first.steps % STRIDE == 0:
            return False
        if not self._full and first.steps * sum(track.step_bytes for track in tracks) >= options.memory:
            self._full = True
            self._recorder.notice("thinned", _THINNED.format(OVER_BUDGET, options.memory / 1e6))
        return self._full

    def _arrive(
        self, weights: Mapping[Track, Held], recorded: Collection[Track], last: int = 0
    ) -> dict[Track, list[Leaf]]:
        """The weights as they are now, and how far the step before moved them."""
        leaves = {track: list[Leaf]() for track in weights}
        for track, now in brought(
            {track: now for track, now in weights.items() if track in recorded}
        ).items():
            index, step = track.steps or min(last, 1), track.steps or last
            leaves[track].append(self._leaf("weights", track, index, step, _own(now)))
        moved = {track: (track.latest, now) for track, now in weights.items() if track.latest is not None}
        for track, ratio in zip(moved, update_ratios(list(moved.values())), strict=True):
            if track.moves and track.moves[-1].ratio < 0:
                track.moves[-1] = track.moves[-1]._replace(ratio=ratio)
            # From zero, any move has an infinite ratio, and every new bias would raise the alarm.
            if not ratio < math.inf and not np.asarray(track.latest).any():
                track.unrated += 1
            elif track.recorded:
                index, step = max(track.steps - 1, 0) - track.unrated, (track.steps or last) - 1
                leaf = self._leaf("update_ratio", track, index, step, np.asarray(ratio))
                leaf.train_step = track.latest_at
                leaves[track].append(leaf)
        return leaves

    def _examine(self, track: Track, stats: Stats, sampled: bool) -> None:
        first = self.first_bad
        if sampled:
            size = math.hypot(stats.mean, stats.std) if stats.first_nonfinite is None else math.nan
            track.moves.append(Move(self._recorder.clock.step or 0, size, -1))
        if track.gradient != "nonzero":
            track.gradient = "nonzero" if stats.zeros < stats.size else "zero"
        if stats.first_nonfinite is not None and (first is None or track.steps <= first.step):
            tied = first is not None and track.steps == first.step
            self.first_bad = (
                replace(first, alone=False) if first and tied else BadGradient(track.steps, track.weight.name)
            )

    def _counts(self, track: Track) -> Iterator[Leaf]:
        """Leaves with no value, which bring the count of each series up to the steps that were left out."""
        steps = max(track.steps, 1)
        counts = {"weights": steps + 1, "gradients": track.shown, "update_ratio": steps - track.unrated}
        return (self._leaf(label, track, n - 1, steps, lambda: None) for label, n in counts.items() if n)

    def _leaf(self, label: str, track: Track, index: int, step: int, value: Any) -> Leaf:
        leaf = Leaf(label, value, track.weight.name, True, self._place, "watch", step, index)
        if label == "gradients" and track.start is not None:
            leaf.shape = track.start.shape  # A sparse gradient holds only some of the rows.
        return leaf

    def _print(self, leaves: list[Leaf]) -> None:
        if leaves:
            self._recorder.print("", leaves)


def _now(track: Track, given: Held | None) -> Held | None:
    tensor = read(track.weight.variable) if given is None else given
    return None if tensor is None else near(tensor)


def _own(content: Content) -> Any:
    return content if isinstance(content, Reduced) else detached(content)


def _fits(gradient: Held | None, track: Track) -> bool:
    """Whether there is a tensor, with the variable's shape or that of some of its rows."""
    if gradient is None or (start := track.start) is None:
        return False
    return bool(gradient.ndim == start.ndim and gradient.shape[1:] == start.shape[1:])
