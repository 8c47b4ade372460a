"""Follows one run of validation, `evaluate` or `predict`: sees its data, and traces its first NaN or error.

The weights stand still meanwhile, so there is no snapshot: a copy is given the variables as they are. The
batches are kept until the loss that Keras reports, or the predictions, have been seen to be finite.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfnb._tf.aliases import Handle, KerasLayer, KerasModel
from tfnb._tf.devices import fresh_handle
from tfnb._tf.keras import data_given, latest_logs, loop_frame
from tfnb._tf.layers import unrecorded
from tfnb._tf.optimizers import steps_per_call
from tfnb._tf.steps import array_of, size_of, view_of
from tfnb._tf.variables import Key, read_handles, uid
from tfnb.diagnose.findings.evidence import TrainedGroup
from tfnb.record.clock import Phase
from tfnb.record.finding import Finding
from tfnb.runtimes.failures import is_failed_check
from tfnb.runtimes.history import numbers
from tfnb.source.stacks import nearest
from tfnb.watch.copies import Copy
from tfnb.watch.data.evaluated import EvaluatedInputs
from tfnb.watch.kept import Priority, record_measurements
from tfnb.watch.model.layers import serial_of
from tfnb.watch.observers.layers import Measurer, numbered
from tfnb.watch.observers.origins import (
    IndexScreen,
    batch_name,
    checked_tensors,
    failure_of,
    overrun_in,
    replayed,
)
from tfnb.watch.plans import plan_of
from tfnb.watch.sources.eager import Transcript
from tfnb.watch.step import Step, Tensor, Value
from tfnb.watch.timeline import Binding, Moment
from tfnb.watch.training import is_end_of_data

if TYPE_CHECKING:
    from tfnb.watch.watcher import Watcher

_LONGEST_STRETCH = 128  # Batches, between two checks.


class Evaluation:
    """One run of validation, `evaluate` or `predict`.

    `outer` is the run that it is nested in, as when a callback of `evaluate` calls `predict`.
    """

    def __init__(self, watcher: Watcher, model: KerasModel, phase: Phase, outer: Evaluation | None) -> None:
        self.phase, self.outer = phase, outer
        self._watcher, self._model, self._data = watcher, serial_of(model), data_given(phase)
        self._number = watcher.recorder.clock.step or 0
        self._steps: list[Step] = []  # Those that have not been checked.
        self._previous: list[Step] = []  # The last step that has been checked.
        self._predictions: list[Value] = []
        self._count = self._bytes = 0
        self._batches = steps_per_call(model) if phase == "predict" else 1  # In a traced step.
        self._handles: dict[Key, Handle] = {}
        self._written: frozenset[Key] = frozenset()
        self._transcript: Transcript | None = None  # Of the eager batch that is under way.
        self._wanted = watcher.follows(self._model)
        is_judged = self._wanted and phase != "validation" and watcher.judge.wants(phase, source := nearest())
        self._inputs = (
            EvaluatedInputs(phase, self._model, self._data, self._number, source) if is_judged else None
        )

    @property
    def is_running(self) -> bool:
        """Whether the loop is still on the stack. Keras does not signal a loop that has raised."""
        return loop_frame(self.phase) is not None

    def calling(self) -> None:
        """The next batch is about to run. Keras has the logs of the one before."""
        if (
            self._count == 1
            or len(self._steps) >= _LONGEST_STRETCH
            or 16 * self._bytes > self._watcher.recorder.options.memory
        ):
            self._check()

    def add(self, step: Step, binding: Binding | None) -> None:
        if binding is not None and binding.written is not self._written:
            self._handles, self._written = dict(binding.handles), binding.written
        step.given[:] = map(fresh_handle, step.given)
        step.phase, step.number = self.phase, self._number
        step.index = self._count * (1 if step.is_eager else self._batches)
        self._count, self._bytes = self._count + 1, self._bytes + step.size
        self._steps.append(step)

    def returned(self, step: Step, results: Sequence[Value], error: BaseException | None) -> None:
        if error is not None:
            self._failed(step, error)
        elif self.phase == "predict":
            self._predictions += results

    def calling_eagerly(self, layer: KerasLayer) -> None:
        """An outermost layer is called. If it is the model, a batch begins, and lasts until the next."""
        if serial_of(layer) == self._model:
            self._end_eager_batch()
            self.calling()
            self._transcript = self._watcher.tapes.start_noting()

    def returned_eagerly(self, transcript: Transcript, outputs: Sequence[Value]) -> None:
        if self.phase == "predict" and transcript is self._transcript:
            transcript.results += map(uid, outputs)
            self._predictions += outputs

    def close(self, completed: bool) -> None:
        failed = None if completed or self._transcript is None else self._transcript.error
        self._end_eager_batch()
        if failed is not None:
            self._failed(self._steps[-1], failed)
        elif completed:
            self._check(is_last=True)

    def _end_eager_batch(self) -> None:
        if (transcript := self._transcript) is not None:
            self._watcher.tapes.stop_noting()
            self._transcript = None
            self._handles.update(transcript.handles)
            step = transcript.as_step(0, ())
            step.size = max(size_of(transcript.given) - size_of(transcript.values.values()), 0)
            self.add(step, None)

    def _check(self, is_last: bool = False) -> None:
        steps, predictions = self._steps, self._predictions
        self._steps, self._predictions, self._bytes, self._previous = [], [], 0, steps[-1:] or self._previous
        if self._watcher.is_short_of_memory:
            return
        with self._watcher.looking():
            if self.phase == "validation":
                self._watcher.validated(self._handles, steps, is_last)
                if steps and not steps[0].index:
                    self._record_inputs(steps[0])
            if self._inputs is not None:
                self._inputs.add(steps)
                if is_last:
                    self._watcher.judge.evaluated(self._inputs.evidence(set(self._handles)))
            if self._wanted and (self._model, self.phase) not in self._watcher.explained:
                self._search(steps, predictions)

    def _search(self, steps: Sequence[Step], predictions: Sequence[Value]) -> None:
        for step in (step for step in steps if not step.is_eager):
            screen = IndexScreen.of(step, self._handles)
            if screen.new_among([step]) and screen.overruns(moment := self._moment(step)):
                self._found(overrun_in(moment, self._data, batch_name(step)), moment)
                return
        losses = (numbers(value) for name, value in latest_logs(self.phase).items() if "loss" in str(name))
        is_bad = steps and any(map(self._is_bad, predictions if self.phase == "predict" else losses))
        if is_bad and not self._watcher.has_nonfinite(self._handles):
            self._trace(steps)

    def _trace(self, steps: Sequence[Step]) -> None:
        """Find the origin of a NaN in the first batch whose copy has one, or else in the last batch."""
        for moment in map(self._moment, steps):
            program = moment.step.program
            wanted = program.results if self.phase == "predict" else program.sinks
            if bad := self._bad_among(moment, wanted):
                break
        name = batch_name(moment.step) if bad else f"{self.phase}, by batch {moment.step.index:,}"
        with replayed(moment, bad or wanted, self._data, name) as replay:
            self._found(replay.non_finite(bad or wanted, ()) or replay.unexplained(), moment)

    def _failed(self, step: Step, error: BaseException) -> None:
        earlier = [*self._previous, *(other for other in self._steps if other is not step)]
        self._steps = []
        if not hasattr(error, "error_code") or is_end_of_data(error) or not self._wanted:
            return
        if self._watcher.is_short_of_memory:
            return
        with self._watcher.looking():
            moment, name = self._moment(step), batch_name(step)
            if is_failed_check(str(error)):
                with replayed(moment, checked := checked_tensors(step.program), self._data, name) as replay:
                    self._found(replay.non_finite(checked, ()), moment)
            else:
                self._found(failure_of(moment, earlier, error, self._data, name), moment)

    def _found(self, finding: Finding | None, moment: Moment) -> None:
        watcher, step = self._watcher, moment.step
        if finding is None or (self._model, self.phase) in watcher.explained:
            return
        watcher.explained.add((self._model, self.phase))
        watcher.settle(self._handles)  # So that its layers are recorded after those of the step before.
        if watcher.judge.has_found_in_training(finding, self._handles):
            return
        group = watcher.group_using(self._handles) or TrainedGroup(
            set(self._handles), self._number, "batch_loss"
        )
        watcher.judge.found(finding, group, self.phase)
        moment = moment._replace(step=watcher.traced.with_layers(step))
        measurer = Measurer.of(moment.step.program, watcher.paths, unwatched_too=True)
        measurements = measurer.measure(moment, watcher.recorder.options.memory // 8)
        if self.phase != "validation" or not step.index:
            measurements.batch = {}  # The history's inputs are training's, or have this batch already.
        record_measurements(watcher.recorder, watcher.paths, group, step, measurements)
        watcher.kept.keep(moment, group, Priority.FINDING)

    def _record_inputs(self, step: Step) -> None:
        """Record the first batch of a validation, so that it can be compared with training's."""
        watcher, program = self._watcher, step.program
        if (group := watcher.group_using(self._handles)) is not None:
            given = step.given_by_tensor
            places = [place for place in watcher.input_places_of(group) if place < len(program.batch)]
            parts = [given.get(program.batch[place]) for place in places]
            watcher.report_inputs(
                group, numbered("val_inputs", [np.array(p) for p in parts if p is not None]), self._number
            )

    def _moment(self, step: Step) -> Moment:
        """A step with its variables.

        Metrics' totals that a later batch has made NaN are zeroed, or they would be blamed.
        """
        if step.is_eager:
            return Moment(step, step.values, True)
        values = read_handles(self._handles)
        for key in self._written & values.keys():
            if (
                (array := view_of(values[key])) is not None
                and array.dtype.kind == "f"
                and not np.isfinite(array).all()
            ):
                values[key] = type(values[key])(np.zeros_like(array), "")
        return Moment(step, values, True)

    def _bad_among(self, moment: Moment, wanted: Sequence[Tensor]) -> list[Tensor]:
        with unrecorded():
            values = Copy.of(moment.step, moment.values).values(plan_of(moment.step.program, wanted))
        return [tensor for tensor, value in values.items() if self._is_bad(value)]

    def _is_bad(self, value: Value) -> bool:
        """Whether a value is not finite. An infinite prediction passes: it may be the logarithm of 0."""
        array = array_of(value)
        if array is None or array.dtype.kind in "OSUiub":
            return False
        return bool(np.isnan(array).any() if self.phase == "predict" else not np.isfinite(array).all())
