"""Decides when one model's training is judged anew, and brings the evidence up to date for that.

A review follows a look, unless the last was only a few steps ago. What takes longer, to score the model and
to compare its variables with how they began, is done at each doubling of the steps, and when there is cause.
"""

from __future__ import annotations

import time
from collections.abc import Sequence, Set
from functools import cache, partial
from typing import TYPE_CHECKING

from tfnb._tf.variables import Key
from tfnb.diagnose.findings.evidence import TrainedGroup
from tfnb.diagnose.findings.scores import POOR
from tfnb.watch.data.observer import DataObserver
from tfnb.watch.observers.layers import Measurer
from tfnb.watch.observers.scoring import Reservoir, losses_without_tape, scores_of
from tfnb.watch.step import Step, Values
from tfnb.watch.timeline import Timeline

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

BATCHES_SHARE = 32  # Of `--memory`, for the batches of training, and again for those of validation.

_FEWEST_STEPS, _FEWEST_SECONDS = 32, 1.0  # Between two reviews: after looks, and after epochs.
# In steps. From the second count on, a poor model is scored at each review.
_FIRST_SCORE, _FIRST_WORRY = 64, 256
_FEWEST_BATCHES = 4, 16  # For a score: while training runs, and at its end.
_STEPS_A_BATCH = 32, 8  # A run with more steps can afford more.


class Reviews:
    """Schedules one model's reviews. The next full review is `due` at that count of steps, sampled or not."""

    def __init__(self, watcher: Watcher, group: TrainedGroup, timeline: Timeline, data: DataObserver) -> None:
        self.due = 1
        budget = watcher.recorder.options.memory // BATCHES_SHARE
        self.batches, self.validation = Reservoir(budget, recency=2), Reservoir(budget)
        self._watcher, self._group, self._timeline, self._data = watcher, group, timeline, data
        self._reviewed = self._scored = self._spikes = self._epochs = 0  # Counts at the last review.
        self._time = time.monotonic()
        self._final: object = None  # The state of the weights at the last final score.

    def after_look(self, latest: Step) -> None:
        group, steps = self._group, self._group.steps
        self._data.keep_weights()
        is_full, has_spike = steps >= self.due, len(group.spikes) > self._spikes
        if not (is_full or has_spike or steps >= self._reviewed + _FEWEST_STEPS):
            return
        is_poor = steps >= _FIRST_WORRY and not all(score.low > POOR for score in group.latest)
        has_cause = (has_spike or is_poor) and steps >= self._scored + max(_FEWEST_STEPS, steps // 4)
        if steps >= _FIRST_SCORE and (is_full or has_cause):
            self._score(latest, final=False)
        if is_full:
            self.due = max(1 << (steps - 1).bit_length(), 8) + 1  # Just after a sample.
            self._watcher.update_accounts(group)
            self._data.examine(final=False)
        self.review()

    def is_due_after_epoch(self) -> bool:
        self._epochs += 1
        return self._epochs <= 2 or time.monotonic() > self._time + _FEWEST_SECONDS

    def review(self, running: bool = True) -> None:
        self._data.update()
        self._note_surroundings()
        self._watcher.judge.review(self._group, running)
        self._reviewed, self._spikes, self._time = (
            self._group.steps,
            len(self._group.spikes),
            time.monotonic(),
        )

    def score_finally(self, latest: Step) -> None:
        """Score the final weights.

        That is repeated only if they change, as when a callback restores the best.
        """
        state = self._timeline.count, not self._timeline.stale.isdisjoint(self._group.variables)
        if state != self._final:
            self._final, self._group.restored = state, state[1]
            self._score(latest, final=True)
            self._note_surroundings()
            self._data.examine(final=True)

    def forget_batches(self) -> None:
        self.batches.steps, self.validation.steps = [], []

    def _note_surroundings(self) -> None:
        """Note the pace and the metrics of this thread's loop, if that loop trains this model."""
        watcher, group = self._watcher, self._group
        if group.last_step == watcher.recorder.clock.here.latest:
            group.pace = watcher.stopwatch.pace()
            group.metrics = watcher.loops.metrics(group) or group.metrics

    def _score(self, latest: Step, final: bool) -> None:
        """Score the model on kept batches.

        An eager step cannot be given other weights, so in eager training the latest steps are scored, each
        with its own.
        """
        group, paths, timeline = self._group, self._watcher.paths, self._timeline
        read = cache(timeline.read)

        def weights(step: Step, keys: Set[Key]) -> Values:
            return step.values if step.is_eager else read(frozenset(keys))

        steps: Sequence[Step] = (timeline.steps[::-1] or [latest]) if latest.is_eager else self.batches.steps
        affordable = max(_FEWEST_BATCHES[final], group.steps // _STEPS_A_BATCH[final])
        self._scored = group.steps
        training = scores_of(
            latest.number, steps, affordable, lambda one: Measurer.of(one, paths).losses, weights
        )
        group.add_scores(training)
        if (final or group.steps >= _FIRST_WORRY) and training and not group.has_failed:
            losses_in = partial(losses_without_tape, trained=group.variables)
            group.validation = scores_of(latest.number, self.validation.steps, affordable, losses_in, weights)
