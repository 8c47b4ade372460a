"""Records what a copy has shown of a training step, and hands it on to those who gather evidence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfnb._tf.optimizers import Accumulation, accumulation_of
from tfnb._tf.steps import view_of
from tfnb._tf.variables import Key
from tfnb.diagnose.findings.evidence import TrainedGroup
from tfnb.diagnose.training import same
from tfnb.watch.data.observer import DataObserver
from tfnb.watch.kept import Priority, record_measurements
from tfnb.watch.observers import variables
from tfnb.watch.observers.layers import Measurements, Measurer, VariableSeen
from tfnb.watch.step import NO_LAYERS, Step, Values
from tfnb.watch.timeline import Moment, Timeline
from tfnb.watch.trials.observer import StartObserver

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

_IN_PYTHON = "What this step does in tf.py_function is out of sight, and so is any layer that it calls there."


class SampleRecorder:
    """Records the steps of one training that are looked at, each once and in their order."""

    def __init__(
        self,
        watcher: Watcher,
        group: TrainedGroup,
        timeline: Timeline,
        data: DataObserver,
        start: StartObserver,
    ) -> None:
        self.recorded = -1  # The index of the latest step that was recorded.
        self.next_update = -1  # With gradient accumulation, the index of a step that is to be sampled too.
        self._watcher, self._recorder, self._group = watcher, watcher.recorder, group
        self._timeline, self._data, self._start = timeline, data, start
        self._accumulation: Accumulation | None = None

    def record(
        self,
        moment: Moment,
        measurements: Measurements,
        timeline: Timeline,
        priority: Priority,
        is_sample: bool = False,
    ) -> None:
        watcher, step, group = self._watcher, moment.step, self._group
        if (
            (step.program.ops and step.program.targets)
            or watcher.forward_only
            or priority == Priority.FINDING
        ):
            watcher.kept.keep(moment, group, priority)
        if step.index <= self.recorded:
            return
        self.recorded, measurer = step.index, Measurer.of(step.program, watcher.paths)
        record_measurements(self._recorder, watcher.paths, group, step, measurements)
        group.uses |= measurer.uses
        group.linear = measurer.linear
        if not watcher.forward_only:
            self._data.looked_at(moment, measurer)
            self._start.looked_at(moment)
        watcher.input_places[group] = measurer.inputs
        if not is_sample:
            group.spikes.append(step.number)
        elif measurements.evidence is not None and not step.program.unseen:
            group.add(measurements.evidence)
        if step.updates and self._is_faithful(moment, measurements):
            self._record_variables(moment, measurements, timeline, is_sample)
            watcher.losses.fill_in(step, measurements.losses)

    def _is_faithful(self, moment: Moment, measurements: Measurements) -> bool:
        """Whether the copy had the step's own weights. Gives a notice of what else it could not show."""
        program, source = moment.step.program, self._group.source
        if program.unseen or (program.calls and measurements.evidence is None and measurements.copy.gaps):
            why = program.unseen or f"{measurements.copy.gaps[0]} cannot be run on a copy"
            self._recorder.notice("no-layers", NO_LAYERS.format(why), source)
        elif program.calls_python:
            self._recorder.notice("no-layers", _IN_PYTHON, source)
        if difference := measurements.difference_from(moment):
            self._watcher.notice_once(self._group, "copy-differs", difference)
        return moment.exact

    def _record_variables(
        self, moment: Moment, measurements: Measurements, timeline: Timeline, is_sample: bool
    ) -> None:
        step, seen = moment.step, measurements.variables
        hidden = (key for update in step.updates if update.hidden for key in update.variables)
        seen |= {key: VariableSeen([moment.values[key]], passes=1) for key in hidden if key in moment.values}
        later = timeline.after(timeline.last_pass_of(step), seen)
        after = later.values if later and later.exact else {}
        accumulates = bool(after) and self._only_accumulates(step, seen, after)
        tally = variables.StepCounts(step.counts)
        expected = variables.StepCounts(Counter(step.updates)).steps
        for ledger in (ledger for ledger in self._watcher.subjects.ledgers if ledger.has_any(expected)):
            ledger.scaled |= step.program.scaled
            variables.record_step(
                self._recorder, ledger, step.number, tally, seen, after, is_sample, accumulates
            )
            if step.program.has_inner_passes and not measurements.copy.gaps:
                for key in expected.keys() & ledger.variables.keys():
                    ledger.variables[key].extra += seen.get(key, VariableSeen()).passes - expected[key]

    def _only_accumulates(self, step: Step, seen: Mapping[Key, VariableSeen], after: Values) -> bool:
        """Whether a step has put its gradients aside for a later update. Then that one is sampled too."""
        pairs = ((seen[key].weights[0], after[key]) for key in after if seen[key].weights)
        if not all(same(view_of(before), view_of(now)) for before, now in pairs):
            return False
        self._accumulation = self._accumulation or accumulation_of(step.trained)
        self._group.accumulation = self._accumulation.steps
        if self._accumulation.steps > 1:
            self.next_update = self._timeline.count + self._accumulation.steps_to_update() - 1
        return self._accumulation.steps > 1
