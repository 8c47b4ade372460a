"""The watch of one capture. Sources hand it steps, and it hands each to the training that it belongs to."""

from __future__ import annotations

import threading
import time
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import tensorflow as tf

from tfnb._tf.aliases import Handle, KerasOptimizer
from tfnb._tf.frames import uncollected
from tfnb._tf.functions import calling_function, on_definition
from tfnb._tf.keras import Data
from tfnb._tf.private import optional
from tfnb._tf.variables import Key, on_writes
from tfnb.diagnose.findings.evidence import TrainedGroup
from tfnb.files.workers import this_worker
from tfnb.graph.view import Graph
from tfnb.record.clock import Phase
from tfnb.record.leaf import Content
from tfnb.record.notice import Code
from tfnb.record.recorder import Recorder
from tfnb.runtimes.failures import is_failed_check
from tfnb.runtimes.hub import HUB
from tfnb.watch import Watched
from tfnb.watch.data.examiner import ModelExaminer
from tfnb.watch.data.observer import EARLY_SHARE, ROWS_SHARE
from tfnb.watch.judging import Judge
from tfnb.watch.kept import KeptSteps
from tfnb.watch.loops import Loops
from tfnb.watch.model.layers import Paths
from tfnb.watch.model.ledger import Ledger
from tfnb.watch.model.names import Names
from tfnb.watch.model.subjects import Subject, Subjects
from tfnb.watch.observers import variables
from tfnb.watch.observers.losses import BatchLosses
from tfnb.watch.observers.origins import error_in_layers, facts_of
from tfnb.watch.observers.speed import Retracing, Stopwatch
from tfnb.watch.reviews import BATCHES_SHARE
from tfnb.watch.sources.keras import KerasHooks
from tfnb.watch.sources.retracing import Retracer
from tfnb.watch.sources.tapes import Tapes
from tfnb.watch.sources.traced import TracedSteps
from tfnb.watch.step import Step, Update
from tfnb.watch.timeline import Binding
from tfnb.watch.training import Training
from tfnb.watch.trials.experimenter import ModelExperimenter

_RECENT_SHARE, _KEPT_SHARE = 4, 8  # A quarter of `--memory` is for recent steps, and an eighth for others.
_MOST_RECENT = 4  # So many trainings keep their recent steps.

_NO_MEMORY = (
    "--watch ran out of memory, and has looked at no step since. Training went on as it would have. Try a "
    "smaller batch."
)
_BLIND_TO_WRITES = "A step that --watch runs again may miss what a callback has changed."


class _FinishedTraining(NamedTuple):
    """What a run keeps of a training, to show its examples and to try fixes."""

    last_step: int
    examiner: ModelExaminer | None
    experimenter: ModelExperimenter


class Watcher:
    """Follows the watched models within one `following` block."""

    def __init__(self, recorder: Recorder, watched: Watched) -> None:
        self.recorder, self.watched, self.forward_only = recorder, watched, watched.forward_only
        memory = recorder.options.memory
        shares = _RECENT_SHARE, _KEPT_SHARE, ROWS_SHARE, EARLY_SHARE, BATCHES_SHARE, BATCHES_SHARE
        recorder.reserve(sum(memory // share for share in shares[: 2 if self.forward_only else None]))
        self.subjects = Subjects(watched, self._retire)
        self.names = Names(lambda: self.subjects.ledgers, watched.globals)
        self.paths = Paths(lambda: self.subjects.ledgers)
        self.kept = recorder.recording.kept_steps = KeptSteps(
            self.paths, recorder.options, memory // _KEPT_SHARE
        )
        self.losses = BatchLosses(recorder, self.group_of, self._check_soon)
        self.judge, self.loops = Judge(self), Loops(self)
        self.retracer = Retracer(HUB.functions.twins.notes)
        self.tapes, self.traced = Tapes(self), TracedSteps(self)
        self.stopwatch = Stopwatch()
        self.groups: list[TrainedGroup] = []  # The groups whose gradients a tape has given.
        self.input_places: dict[TrainedGroup, list[int]] = {}  # Where a group's batches have its inputs.
        self.explained: set[tuple[int, Phase]] = set()  # Models whose evaluation has a finding.
        self.is_short_of_memory = False  # Then no step is kept or looked at.
        self.worker = ""  # This process's name, once it has trained as one of several.
        self.optimizer: weakref.ref[KerasOptimizer] | None = None  # The latest to be applied or traced.
        self._groups: dict[Update, TrainedGroup] = {}
        self._differentiated: set[Key] = set()
        self._trainings: dict[TrainedGroup, Training] = {}  # The latest to begin is last.
        self._latest: _FinishedTraining | None = None  # The latest of the trainings that are over.
        self._stepped: tuple[Binding | None, Training | None] = None, None  # Of the latest traced step.
        self._noticed: set[tuple[TrainedGroup, Code]] = set()
        self._lock, self._hooks = threading.RLock(), ExitStack()
        self.hears_writes: bool | None = None  # None until that is needed.

    @contextmanager
    def following(self) -> Iterator[None]:
        with self._hooks as hooks:
            self.subjects.refresh()
            hooks.enter_context(self.tapes.listening())
            hooks.enter_context(KerasHooks(self).listening())
            hooks.enter_context(HUB.functions.observed_by(self.traced))
            hooks.enter_context(HUB.keras.observed_by(self.recorder, self.loops))
            hooks.enter_context(on_definition(Retracing(self).defined))
            yield

    @contextmanager
    def looking(self) -> Iterator[None]:
        """A block for work on copies. An error in it becomes a notice, and never reaches the program."""
        try:
            with self.tapes.paused(), uncollected():
                yield
        except Exception as error:
            self.fault("looking at a step", error)

    def fault(self, doing: str, error: Exception) -> None:
        """Report an error.

        Running out of memory ends all looks: a GPU's allocator takes ten seconds to fail.
        """
        if isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
            self.is_short_of_memory = True
            self.recorder.notice("out-of-memory", _NO_MEMORY)
        else:
            self.recorder.fault(doing, error)

    def conclude(self, crashed: bool) -> None:
        """Record the findings and the report. `crashed`: the user's code has raised."""
        HUB.keras.settle(self.recorder)
        self.loops.close()
        self.traced.release()
        self._finish(sorted(self.trainings(), key=lambda training: training.group.last_step))
        try:
            if not self.watched.is_standing or self._trainings or self.judge.has_seen_anything:
                self.judge.conclude(crashed)
        finally:
            self._let_go(self.trainings())
            self.paths.forget_models()
            if self._latest is not None:
                recording = self.recorder.recording
                _, recording.examiner, recording.experimenter = self._latest

    def close(self, subject: Subject, ledger: Ledger) -> None:
        """A model's training is over. Its last step is looked at, and its ledger is closed."""
        self._finish(self.trainings(ledger.variables))
        self.kept.names.update((key, account.name) for key, account in ledger.variables.items())
        self.judge.closed.append(
            (subject, variables.close(self.recorder, ledger, self._tally(ledger), self.forward_only))
        )

    def update_accounts(self, group: TrainedGroup) -> None:
        for ledger in (ledger for ledger in self.subjects.ledgers if ledger.has_any(group.variables)):
            ledger.latest = variables.account_of(ledger, self._tally(ledger))

    # What sources tell of steps.

    def stepping(
        self, step: Step, on: Binding | Mapping[Key, Handle], may_look: bool, taped: bool = True
    ) -> bool:
        """A training step is about to change its weights. Tells whether it will be sampled."""
        binding, training = self._stepped
        if on is not binding or training is None:
            training = self._training_for(step, on, may_look, taped)
        if type(on) is Binding and (
            len(self._trainings) > 1 or not on.written.isdisjoint(self.loops.settings)
        ):
            self.written(on.written, other_than=training)
        try:
            if not may_look:  # A tap must not wait: the copy that another thread runs may need its thread.
                return training.begin(step, on, may_look)
            with training.lock:
                return training.begin(step, on, may_look)
        except (tf.errors.ResourceExhaustedError, MemoryError) as error:
            self.fault("taking a snapshot", error)
            return False

    def raise_if_due(self, update: Update) -> None:
        """For `--stop`, before a step that makes this update."""
        if update in self._groups:
            self.loops.raise_if_due(self._groups[update])

    def extend(self, step: Step, update: Update, handles: Mapping[Key, Handle]) -> None:
        """An eager step has another backward pass."""
        step.updates = [*step.updates, update]
        self._training_of(step).timeline.handles.update(handles)

    def hold(self, step: Step, graphs: Collection[Graph]) -> None:
        """Keep the function that is being called for this step alive. `graphs` are its own."""
        if step.program not in (timeline := self._training_of(step).timeline).functions:
            timeline.hold(step.program, calling_function(), graphs)

    def call_returned(self, step: Step) -> None:
        """A call has returned whose steps began in taps. `step` was the last of them."""
        self._training_of(step).look_at_waiting()

    def step_failed(self, step: Step, error: BaseException) -> None:
        if isinstance(error, tf.errors.OpError):
            with self.looking():
                self._training_of(step).failed(step, error)

    def eager_step_failed(self, step: Step, handles: Mapping[Key, Handle], error: Exception) -> None:
        if (training := next(reversed(self.trainings(handles)), None)) is None:
            self.subjects.eager_step(tuple(handles), trains=False)
            training = self._start(TrainedGroup(set(handles), step.number, "batch_loss"), may_look=True)
        with self.looking():
            training.begin(step, handles, may_look=True)
            training.failed(step, error)

    def python_failed(self, error: Exception) -> None:
        """An error from tracing or from a layer's own check, not a kernel's, has left a tape's block."""
        clock = self.recorder.clock
        if (
            isinstance(error, tf.errors.OpError | ValueError)
            and not is_failed_check(str(error))
            and clock.phase == "train"
        ):
            self.judge.found(error_in_layers(error, facts_of(clock.step or 0, [], Data())), None)

    def written(self, keys: Collection[Key], other_than: Training | None = None) -> None:
        """Variables are about to be written outside a step, so no copy will repeat the write."""
        for key in [key for key in list(self.loops.settings) if key in keys]:
            self.loops.settings.pop(key, None)
        for training in list(self._trainings.values()) if keys else ():
            if training is not other_than:
                training.written(keys)

    def applied(self, keys: Set[Key]) -> None:
        """These variables have had an update, outside the function or the tape that gave its gradients."""
        for training in self.trainings(keys) if keys else ():
            training.applied(keys)

    # What sources and observers ask.

    def group_of(self, update: Update, step: int, taped: bool = True) -> TrainedGroup:
        """The group that an update belongs to. Updates that share any variable are of the same group."""
        if (group := self._groups.get(update)) is None:
            with self._lock:
                known = self.groups if taped else dict.fromkeys(self._groups.values())
                group = next((one for one in known if not one.variables.isdisjoint(update.variables)), None)
                if group is None:
                    name = f"batch_loss@model{len(self.groups) + 1}" if self.groups else "batch_loss"
                    group = TrainedGroup(
                        set(), step, name, update.source, thread=id(self.recorder.clock.here)
                    )
                    self.groups += [group] * taped
                group.variables.update(update.variables)
                self._differentiated.update(update.variables if taped else ())
                group.phase_starts.append(step)
                self._groups[update] = group
        group.last_step = max(group.last_step, step)
        return group

    def first_made(self, update: Update, step: int) -> None:
        if not update.hidden and update not in self._groups:
            self.group_of(update, step)
        if update in self._groups:  # A step's second update has a group, but no training of its own.
            self._name(self._groups[update])
        for ledger in self.subjects.ledgers:
            variables.note_update(ledger, update)

    def are_differentiated(self, keys: Iterable[Key]) -> bool:
        return self._differentiated.issuperset(keys)

    def hidden_among(self, keys: Iterable[Key]) -> tuple[Key, ...]:
        """The watched weights of which no tape has given a gradient."""
        ledgers, unseen = self.subjects.ledgers, (key for key in keys if key not in self._differentiated)
        return tuple(key for key in unseen if any(ledger.is_weight(key) for ledger in ledgers))

    def group_using(self, keys: Collection[Key]) -> TrainedGroup | None:
        return next((group for group in reversed(self.groups) if not group.variables.isdisjoint(keys)), None)

    def input_places_of(self, group: TrainedGroup) -> list[int]:
        if group not in self.input_places:  # Its first step may be its only one so far.
            self.settle(group.variables)
        return self.input_places.get(group, [])

    def follows(self, model: int) -> bool:
        """Whether the model with this serial is one to watch."""
        self.subjects.refresh()
        return self.watched.anything is not None or any(
            model in ledger.layers for ledger in self.subjects.ledgers
        )

    def trainings(self, using: Collection[Key] | None = None) -> list[Training]:
        """The trainings that are not over. With `using`, only those that train any of these variables."""
        found = list(self._trainings.values())
        return [one for one in found if using is None or not one.group.variables.isdisjoint(using)]

    def settle(self, keys: Collection[Key]) -> None:
        """Bring the training of these variables up to date."""
        for training in self.trainings(keys):
            with self.looking():
                training.settle()

    def has_nonfinite(self, keys: Collection[Key]) -> bool:
        """Whether training has put a NaN into these variables, which a finding tells of already."""
        self.settle(keys)
        return any(
            training.nan_search.cause and not training.nan_search.skips for training in self.trainings(keys)
        )

    def validated(self, keys: Collection[Key], steps: Sequence[Step], is_last: bool) -> None:
        """Some steps of a validation have run on these variables."""
        for training in self.trainings(keys):
            training.data.validated(steps, is_last)
            if steps and not steps[0].is_eager:
                if not steps[0].index:
                    training.reviews.validation.renew()
                training.reviews.validation.add(steps)

    def report_inputs(self, group: TrainedGroup, parts: Iterable[tuple[str, Content]], step: int) -> None:
        self.recorder.report(
            {name + group.suffix: part for name, part in parts}, step, "validation", time.time()
        )

    def notice_once(self, group: TrainedGroup, code: Code, message: str) -> None:
        if (group, code) not in self._noticed:
            self._noticed.add((group, code))
            self.recorder.notice(code, message, group.source)

    def _training_for(
        self, step: Step, on: Binding | Mapping[Key, Handle], may_look: bool, taped: bool
    ) -> Training:
        group = self.group_of(step.updates[0], step.number, taped)
        training = self._trainings.get(group) or self._start(group, may_look)
        if isinstance(on, Binding):
            self._stepped = on, training
            if self.hears_writes is None:
                self.hears_writes = False
                with optional("writes to variables", _BLIND_TO_WRITES):
                    self._hooks.enter_context(on_writes(self._written_eagerly))
                    self.hears_writes = True
        return training

    def _start(self, group: TrainedGroup, may_look: bool) -> Training:
        with self._lock:
            self._name(group)
            self.stopwatch.laps.clear()
            self.worker = self.worker or this_worker()[0]
            training = self._trainings[group] = Training(self, group)
            self.kept.timelines[group] = training.timeline
            by_age = sorted(
                self._trainings.values(), key=lambda other: (other is training, other.group.last_step)
            )
            for older in by_age[:-_MOST_RECENT] if may_look else ():
                if older.group.thread == group.thread and older.timeline.steps:
                    older.drop_recent_steps()
            for one in (recent := by_age[-_MOST_RECENT:]):
                one.timeline.budget = self.recorder.options.memory // _RECENT_SHARE // len(recent)
        return training

    def _name(self, group: TrainedGroup) -> None:
        if not group.name and group in self.groups:
            group.name, group.keras_suffix = self.names.of_group(group.variables), self.loops.suffix

    def _training_of(self, step: Step) -> Training:
        return self._trainings[self._groups[step.updates[0]]]

    def _finish(self, trainings: Iterable[Training]) -> None:
        for training in trainings:
            with self.looking():
                training.finish()

    def _tally(self, ledger: Ledger) -> variables.StepCounts:
        return variables.StepCounts(
            sum((training.counts for training in self.trainings(ledger.variables)), Counter())
        )

    def _check_soon(self, step: Step) -> None:
        if (
            training := self._trainings.get(self._groups[step.updates[0]])
        ) and training.nan_search.cause is None:
            training.is_urgent = True

    def _retire(self, subject: Subject, ledger: Ledger) -> None:
        trainings = self.trainings(ledger.variables)
        self.close(subject, ledger)
        others = self.subjects.ledgers
        self._let_go(
            [
                training
                for training in trainings
                if not any(o.has_any(training.group.variables) for o in others)
            ]
        )

    def _let_go(self, trainings: Sequence[Training]) -> None:
        """Release finished trainings. A handle keeps its variable's memory alive, on an accelerator too.

        Of the trainings that are over, only the latest to end keep their recent steps.
        """
        for group in [group for group in self.kept.timelines if trainings and group not in self._trainings]:
            del self.kept.timelines[group]
        last = max(trainings, key=lambda training: training.group.last_step, default=None)
        if last and not self.forward_only and last.group.last_step >= (self._latest or [0])[0]:
            with self.looking():
                self._latest = _FinishedTraining(
                    last.group.last_step, last.data.examiner, last.start.experimenter()
                )
        self._stepped = None, None
        for training in trainings:
            del self._trainings[training.group]
            training.timeline.close()
            training.data.forget()
            training.start.forget()

    def _written_eagerly(self, key: Key) -> None:
        try:
            self.written((key,))
        except Exception as error:
            self.fault("reading a variable", error)
