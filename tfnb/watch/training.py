"""Follows the training of one set of variables, and chooses the steps to look at.

A step is only noted as it begins. At a checkpoint, the steps since the last are checked from outside: by
their losses, and by the weights, which stay NaN once they are. Copies then show the steps that are on the
schedule, those whose loss has leapt, and the one at which a NaN began.
"""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Literal

from tfnb._tf.aliases import Handle
from tfnb._tf.devices import accelerators
from tfnb._tf.keras import data_given
from tfnb._tf.variables import Key
from tfnb.diagnose.findings.evidence import TrainedGroup
from tfnb.record.clock import next_sample
from tfnb.runtimes.failures import is_failed_check
from tfnb.watch.data.observer import DataObserver
from tfnb.watch.kept import Priority
from tfnb.watch.observers.layers import Measurements, Measurer
from tfnb.watch.observers.losses import Spikes
from tfnb.watch.observers.origins import IndexScreen, checked_tensors, failure_of, overrun_in, replayed
from tfnb.watch.onset import NanSearch
from tfnb.watch.reviews import Reviews
from tfnb.watch.samples import SampleRecorder
from tfnb.watch.step import Step, Update, times
from tfnb.watch.timeline import RECENT, Binding, Moment, Timeline
from tfnb.watch.trials.observer import StartObserver

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

Reason = Literal["sample", "spike", "suspect", "index"]

# The shares of `--memory` for a sample's values. Keeping a small value is quicker than sketching it, but
# large ones would take fresh memory, only to be dropped by retention.
_FULL_SHARE, _DOUBLING_SHARE, _LEAN_SHARE = 8, 64, 512
_FEWEST_WAITING = 3  # So many steps may wait for their look, whatever they hold.

_TOO_MANY = (
    "One call takes many steps here, and each sample holds the model's variables until the call returns. To "
    "stay within --memory, some were left out."
)


@dataclass(eq=False)
class _Wanted:
    """A step that is to be looked at, with the timeline that can reach it."""

    step: Step
    timeline: Timeline
    reason: Reason


class Training:
    """The training of one model, or of one half of a GAN. `group` gathers the evidence."""

    def __init__(self, watcher: Watcher, group: TrainedGroup) -> None:
        self.group, self.timeline = group, Timeline()
        self.counts = Counter[Update]()  # How often each update has been made, up to the latest check.
        self.nan_search = NanSearch(watcher, group)
        self.data = DataObserver(watcher, group, self.timeline)
        self.start = StartObserver(watcher, group, self.timeline, self.data)
        self.reviews = Reviews(watcher, group, self.timeline, self.data)
        self.is_urgent = False  # A loss that is not finite awaits its check.
        self.lock = threading.RLock()  # For `begin`, since threads may share a model.
        self._watcher, self._recorder, self._spikes = watcher, watcher.recorder, Spikes()
        self._samples = SampleRecorder(watcher, group, self.timeline, self.data, self.start)
        self._unchecked: list[Step] = []
        self._wanted: list[_Wanted] = []
        self._latest: Step | None = None
        # A step that takes several gradients for one update, as SAM does, is a `Step` for each. This is the
        # first of those up to the latest, and it stands for them all.
        self._first: Step | None = None
        self._last: Step | None = None  # `_first`, while `settle` runs.
        self._settled: Step | None = None  # The latest step, once `settle` has run or the step has failed.
        self._first_is_due = False
        self._next_due = 0  # The number of the next sample.
        self._doublings = 0  # Of the age, by the latest sample.
        self._updated = -1  # The number of the latest step that has updated the weights.
        self._overran = False  # An index out of range has been reported.

    def begin(self, step: Step, variables: Binding | Mapping[Key, Handle], may_look: bool) -> bool:
        """A step is about to change the weights. Tells whether it will be sampled.

        Unless it `may_look`, this is called by a tap, where no copy can run.
        """
        if step.applied:
            self._number_update(step)
        if self._watcher.is_short_of_memory:
            return self._only_count(step)
        timeline, group, latest = self.timeline, self.group, self._latest
        checkpoint = is_due = False
        if latest is None or latest.applied or latest.number != step.number:
            is_due = step.number >= self._next_due or timeline.count == self._samples.next_update
            last = self._recorder.clock.here.last
            checkpoint = is_due or step.number == last or timeline.is_stretched
            if checkpoint or self._first_is_due or self.is_urgent or group.steps >= self.reviews.due:
                self._check(may_look, weights_too=checkpoint)
                if may_look:
                    self.look_at_waiting()
                    is_due |= timeline.count == self._samples.next_update
                if checkpoint := checkpoint or is_due:
                    timeline.checkpoint(is_end_known=last is not None)
            self._first, group.steps = step, group.steps + 1
        if isinstance(variables, Binding):
            timeline.add(step, variables, snapshot=checkpoint)
        else:
            timeline.handles.update(variables)
            timeline.add(step, None, snapshot=True)
        self._unchecked.append(step)
        self._latest, group.last_step = step, step.number
        if is_due:
            self._choose(step)
        return is_due

    def applied(self, keys: Set[Key]) -> None:
        """The latest step's gradients of these variables have been applied."""
        if (step := self._latest) is None:
            return
        if not step.applied:
            self._number_update(step)
            self.group.last_step = step.number
            if self._first is not None and self._first.number != step.number:
                self._first = step
            if step.number >= self._next_due:
                self._choose(step)
        step.applied = step.applied.union(keys)
        # An eager loop's writes are not listened for, so the weights are read now, if that costs little.
        is_cheap = not accelerators() and 4 * RECENT * step.size < self.timeline.budget
        if step.is_eager and (self._first_is_due or is_cheap):
            step.after = (step.after or {}) | self.timeline.read(keys)

    def written(self, keys: Collection[Key]) -> None:
        """Something else is about to write these variables. That is no part of the latest step's update."""
        if (step := self._latest) is not None and not step.applied.isdisjoint(keys):
            step.size += self.timeline.keep_after(step, step.applied.intersection(keys))
        self.timeline.stale.update(keys)

    def look_at_waiting(self) -> None:
        """Look at the steps that were chosen earlier, as in a tap, where no copy can run."""
        awaits_first = self._samples.recorded < 0 and self.timeline.count < 2
        if self._wanted or (self.group.steps >= self.reviews.due and not awaits_first):
            self._look()
            with self._watcher.looking():
                if self._latest is not None and not self._watcher.is_short_of_memory:
                    self.reviews.after_look(self._latest)

    def fit_began(self, model: object) -> None:
        """Another `fit` goes on with this model."""
        step = self._recorder.clock.steps
        self.group.phase_starts.append(step)
        self.reviews.batches.renew()
        self.data.renew(step)
        self.start.fit_began(step, model)

    def epoch_ended(self) -> None:
        """Review the model if that is due.

        If its latest step is to be sampled, that waits for the next step or the end of training, which
        follows at once.
        """
        self.data.epoch_ended()
        self.start.epoch_ended()
        if self.reviews.is_due_after_epoch():
            if not self._first_is_due and self.group.last_step != self._recorder.clock.here.last:
                self._check(may_look=True, weights_too=True)
                self.look_at_waiting()
            self.reviews.review()

    def finish(self) -> None:
        """The model may train no further, so its latest weights are scored."""
        self.settle()
        is_sound = self.nan_search.cause is None or self.nan_search.skips
        if (
            self._latest is not None
            and self._latest.updates
            and is_sound
            and not self._watcher.is_short_of_memory
        ):
            self.reviews.score_finally(self._latest)

    def settle(self) -> None:
        """Training has ended, at least for now. Its last step is looked at too."""
        if self._latest is not None and self._latest is not self._settled:
            self._first_is_due, self._last, self._settled = True, self._first, self._latest
            self._check(may_look=True, weights_too=True)
            self._look()
            self._last = None

    def failed(self, step: Step, error: Exception) -> None:
        """The latest step has raised an `OpError`, and is not counted."""
        self._unchecked = [other for other in self._unchecked if other is not step]
        if not step.applied:
            self._number_update(step)
        step.updates, self._settled = (), step
        self._first_is_due &= self._first is not step
        self._check(may_look=True, weights_too=False)
        self._look()
        if self._watcher.is_short_of_memory:
            return
        if not is_end_of_data(error) and (moment := self._moment(self.timeline, step)):
            data = data_given("train")
            if is_failed_check(str(error)):  # It has its own card, but a NaN that it caught has an origin.
                self.nan_search.search(self.timeline, step, including=False)
                with replayed(moment, checked := checked_tensors(step.program), data) as replay:
                    finding = None if self.nan_search.cause else replay.non_finite(checked, ())
            else:
                earlier = [other for other in self.timeline.steps if other.index < step.index]
                finding = failure_of(moment, earlier, error, data)
            if finding is not None:
                self._watcher.judge.found(finding, self.group)
                self._samples.record(moment, self._measure(moment), self.timeline, Priority.FINDING)
        self.timeline.rest()
        self.timeline.interrupt()

    def drop_recent_steps(self) -> None:
        """Let go of the recent steps, to make room for another model's."""
        self.finish()
        self.reviews.forget_batches()
        self.data.forget()
        self.start.forget()
        self.timeline.steps.clear()
        self.timeline.interrupt()
        self._latest = self._first = None

    def _choose(self, step: Step) -> None:
        """The latest step, which `_first` stands for, is to be sampled."""
        first, every = self.group.first_step, self._recorder.options.sample_every
        self._first_is_due, self._next_due = True, first + next_sample(step.number - first, every)

    def _number_update(self, step: Step) -> None:
        """A second update of the weights is a step of its own, even if other code makes it than the first."""
        if step.number == self._updated:
            step.number = self._recorder.clock.split(step.number)
        self._updated = step.number

    def _only_count(self, step: Step) -> bool:
        self._unchecked, steps = [], [*self._unchecked, step]
        for unchecked in steps:
            self._count([unchecked], unchecked.updates)
        self._wanted, self._latest, self._first, self.group.last_step = [], None, None, step.number
        self.timeline.close()
        self.timeline.steps.clear()
        return False

    def _check(self, may_look: bool, weights_too: bool) -> None:
        """Count the steps that have run since the last check, and choose among them from outside."""
        self._watcher.losses.flush()
        steps, self._unchecked, self.is_urgent = self._unchecked, [], False
        self.reviews.batches.add(step for step in steps if not step.is_eager)
        self.data.add(steps)
        found: list[tuple[Step, Reason]] = []
        for updates, alike in groupby(steps, attrgetter("updates")):
            found += self._suspects(run := list(alike))
            self._count(run, updates)
        latest = self._latest
        if self._first is not None and self._first_is_due:
            found.append((self._first, "sample"))
        if (
            latest
            and weights_too
            and not self._watcher.is_short_of_memory
            and self.nan_search.suspects(self.timeline, latest)
        ):
            found.append((latest, "suspect"))
        self._first_is_due = False
        if found and latest is not None and not may_look:
            self.timeline.keep_after(latest, latest.trained)
        for step, _ in found:
            self.data.suspect(step)
        spikes = [pair for pair in found if pair[1] == "spike"]
        found = [pair for pair in found if pair[1] != "spike"] + spikes[:1] + spikes[1:][-1:]
        timeline = self.timeline if may_look or not found else self.timeline.excerpt()
        self._wanted += (_Wanted(step, timeline, reason) for step, reason in found)
        self._thin_wanted()

    def _count(self, steps: Sequence[Step], updates: Sequence[Update]) -> None:
        """Each of `steps` has made these `updates`."""
        for update in (update for update in dict.fromkeys(updates) if update not in self.counts):
            self._watcher.first_made(update, steps[0].number)
        for earlier, step in enumerate(steps):
            step.counted, step.uncounted = self.counts, earlier
        self.counts = self.counts + times(updates, len(steps))

    def _suspects(self, steps: Sequence[Step]) -> Iterator[tuple[Step, Reason]]:
        for step in steps:
            if step.loss is not None and not math.isfinite(step.loss):
                if self.nan_search.suspects_loss():
                    yield step, "suspect"
            elif self._spikes.is_spike(step) and not self.nan_search.cause:
                yield step, "spike"
        for _, alike in () if self._overran or steps[0].is_eager else groupby(steps, attrgetter("describe")):
            new = IndexScreen.of((run := list(alike))[0], self.timeline.handles).new_among(run)
            yield from ((step, "index") for step in new)

    def _thin_wanted(self) -> None:
        """Drop some of the steps that wait for a look, so that one long call does not fill the memory."""
        if len(self._wanted) <= _FEWEST_WAITING:
            return
        size = sum(step.size for step in self._wanted[-1].timeline.steps) or 1
        most = max(_FEWEST_WAITING, self._recorder.options.memory // size)
        spare = [wanted for wanted in self._wanted[1:-1] if wanted.reason != "suspect"]
        if spare and len({wanted.timeline for wanted in self._wanted}) > most:
            self._wanted.remove(spare[-1])
            self._recorder.notice("thinned", _TOO_MANY)

    def _look(self) -> None:
        self._wanted.sort(key=lambda wanted: (wanted.step.index, wanted.reason != "sample"))
        while self._wanted and not self._watcher.is_short_of_memory:
            wanted = self._wanted.pop(0)
            with self._watcher.looking():
                self._look_at(wanted)
        self.timeline.rest()

    def _look_at(self, wanted: _Wanted) -> None:
        step, timeline = wanted.step, wanted.timeline
        if wanted.reason == "index":
            screen = IndexScreen.of(step, timeline.handles)
            if not self._overran and screen.overruns(Moment(step, timeline.nearest_values(step), False)):
                self._overrun(self._moment(timeline, step), timeline)
        elif wanted.reason == "suspect":
            self._record_first_nan(timeline, step, before=step.index + 1)
        elif step.index > self._samples.recorded and (moment := self._moment(timeline, step)):
            is_sample, is_end = wanted.reason == "sample", step is self._last or not step.index
            if (measurements := self._measure(moment, is_sample)).is_finite:
                self.nan_search.was_sound(step)
            elif self.nan_search.is_only_drawn(
                moment, measurements.copy, timeline, measurements.has_bad_loss
            ):
                return
            else:
                self._record_first_nan(timeline, step, before=step.index)
            priority = Priority.END if is_end else Priority.SAMPLE if is_sample else Priority.SPIKE
            self._samples.record(moment, measurements, timeline, priority, is_sample)
            if measurements.copy.overran and not self._overran:
                self._overrun(moment, timeline)

    def _record_first_nan(self, timeline: Timeline, step: Step, before: int) -> None:
        if (moment := self.nan_search.search(timeline, step)) is not None:
            self._watcher.kept.keep(moment, self.group, Priority.FINDING)
            if self._samples.recorded < moment.step.index < before:
                self._samples.record(moment, self._measure(moment), timeline, Priority.FINDING)

    def _overrun(self, moment: Moment | None, timeline: Timeline) -> None:
        if moment and (finding := overrun_in(moment, data_given("train"))):
            self._overran = True
            self._watcher.judge.found(finding, self.group)
            self._samples.record(moment, self._measure(moment), timeline, Priority.FINDING)

    def _moment(self, timeline: Timeline, step: Step) -> Moment | None:
        return timeline.moment(step, step.program.looked_at.union(step.trained))

    def _measure(self, moment: Moment, is_sample: bool = False) -> Measurements:
        step, age = moment.step, moment.step.number - self.group.first_step
        share = 2 if self._watcher.forward_only else _FULL_SHARE
        if is_sample and age and step is not self._last and self.nan_search.is_sound(step):
            share = _DOUBLING_SHARE if age.bit_length() > self._doublings else _LEAN_SHARE
            self._doublings = age.bit_length()
        room = self._recorder.options.memory // share
        return Measurer.of(step.program, self._watcher.paths).measure(moment, room)


def is_end_of_data(error: BaseException) -> bool:
    return type(error).__name__ == "OutOfRangeError"
