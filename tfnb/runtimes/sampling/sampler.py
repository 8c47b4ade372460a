"""Decides which steps are sampled, and records what is seen in them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.layers import unrecorded
from tfnb.diagnose.findings import anatomy
from tfnb.diagnose.findings.evidence import Course
from tfnb.diagnose.findings.flows import Wiring
from tfnb.graph.passes import Pass
from tfnb.graph.standins import SessionGraph
from tfnb.probes.batches import Loss
from tfnb.record.clock import next_sample
from tfnb.record.recorder import Recorder
from tfnb.record.source import Source
from tfnb.runtimes.hub import HUB
from tfnb.runtimes.sampling.paths import Paths
from tfnb.runtimes.sampling.survey import Survey, Tensors, numbered
from tfnb.runtimes.sampling.wiring import eager_step, unfinished_step
from tfnb.runtimes.tapes import Forward, Op, TapeListener
from tfnb.runtimes.watch.ledger import Ledger

_LEAN = 64  # Most samples have so many times less room. To keep a small value is quicker than to sketch it.


@dataclass
class _Progress:
    """How far one course has come. Its steps are counted from its own first."""

    next_due: int = 0
    next_whole: int = 0  # The next sample that has the whole room for its values.
    latest_loss: int = -1
    inputs: Sequence[int] = ()  # Their places in its batches.
    makers: set[Hashable] = field(default_factory=set)  # Of its losses: each line, with how many it trains.


@dataclass(frozen=True)
class Due:
    """A sample that is to be taken."""

    course: Course
    step: int
    room: int  # For its values, in bytes.


class Sampler(TapeListener):
    def __init__(self, recorder: Recorder, ledgers: Callable[[], Sequence[Ledger]], rehearsal: bool) -> None:
        self.paths = Paths(ledgers)
        self._recorder, self._rehearsal = recorder, rehearsal
        self._room = recorder.options.memory // (2 if rehearsal else 8)  # For the values of one sample.
        self._progress: dict[Course, _Progress] = {}
        self._lock = threading.RLock()
        self._forward: Forward | None = None  # The eager step that is under way.
        self._unfinished: tuple[Any, Pass] | None = None  # The latest trace that had a gradient of None.
        self._validated = -1

    def due(self, taken: Pass, step: int) -> Due | None:
        """Whether to sample the step of this backward pass. Its answer depends on the step alone."""
        with self._lock:
            course = self._course(taken.variables.keys(), taken.source, step)
            progress, age = self._progress[course], step - course.first_step
            if age < progress.next_due:
                return None
            progress.next_due = next_sample(age, self._recorder.options.sample_every)
            if whole := age >= progress.next_whole:
                progress.next_whole = max(2 * age, 1)
            return Due(course, step, self._room if whole else self._room // _LEAN)

    def take(self, due: Due, survey: Survey, values: Tensors) -> None:
        recorder, course = self._recorder, due.course
        with unrecorded():
            seen = survey.sight(due.step, values, due.room)
        infos = self.paths.infos(course, list(seen.layers))
        recorder.observe({infos[call]: contents for call, contents in seen.layers.items()}, due.step)
        batch = {name + course.suffix: part for name, part in seen.batch.items()}
        recorder.report(batch, due.step, "train", time.time())
        course.add(seen.evidence)
        course.uses |= survey.uses
        self._progress[course].inputs = survey.inputs

    def lost(self, losses: Sequence[Loss]) -> None:
        """The step that is under way has worked out its losses."""
        step = self._recorder.clock.step or 0
        HUB.keras.postpone(self._recorder, partial(self._record_losses, losses, step, time.time()))

    def validating(self, inputs: Sequence[Any], whole: bool = False) -> None:
        """Take the first batch of each validation. If it is `whole`, it has its labels too."""
        step = self._recorder.clock.step
        if step is None or step == self._validated or not (self._progress and len(inputs)):
            return
        self._validated = step
        course, progress = max(self._progress.items(), key=lambda pair: pair[1].latest_loss)
        parts = [inputs[place] for place in progress.inputs if place < len(inputs)] if whole else list(inputs)
        values = {name + course.suffix: np.array(part) for name, part in numbered("val_inputs", parts)}
        self._recorder.report(values, step, "validation", time.time())

    def began(self, forward: Forward) -> None:
        if forward.first_replica:
            self._finish_eager_step()
            self._forward = forward

    def differentiated(self, taken: Pass, forward: Forward | None, backward: list[Op] | None) -> None:
        if forward is None and any(gradient is None for gradient in taken.gradients.values()):
            self._unfinished = tf.compat.v1.get_default_graph(), taken
        elif forward is not None and self._rehearsal and not taken.variables:
            forward.passes.append(taken)
        elif forward is not None and taken.variables and taken.first_replica and taken.loss is not None:
            self.lost([(taken.variables.keys(), taken.source, float(np.mean(taken.loss)))])

    def close(self) -> list[Course]:
        self._finish_eager_step()
        if self._unfinished is not None:
            graph, taken = self._unfinished
            if not (course := self._course(taken.variables.keys(), taken.source, 0)).uses:
                step = unfinished_step(SessionGraph(graph), graph, [taken])
                course.uses = anatomy.uses(Wiring(step.flows, [], step.losses, course.variables))
        return list(self._progress)

    def _record_losses(self, losses: Sequence[Loss], step: int, when: float) -> None:
        values = {}
        with self._lock:
            for keys, source, value in losses:
                progress = self._progress[course := self._course(keys, source, step)]
                if (maker := (source, len(keys))) not in progress.makers:
                    progress.makers.add(maker)
                    course.bouts.append(step)
                if progress.latest_loss != step:
                    progress.latest_loss, values[course.loss] = step, np.asarray(value, np.float32)
        self._recorder.report(values, step, "train", when)

    def _finish_eager_step(self) -> None:
        """Only when the next begins is it known that no more gradients are taken of a forward pass."""
        forward, self._forward = self._forward, None
        if forward is not None and forward.passes and (due := self.due(forward.passes[0], forward.step)):
            survey = Survey(eager_step(forward), self.paths)
            self.take(due, survey, {flow: flow.tensor for flow in survey.wanted})

    def _course(self, keys: Set[int], source: Source | None, step: int) -> Course:
        """Training that goes on with more variables, or with fewer, is the same course."""
        course = next((known for known in self._progress if not known.variables.isdisjoint(keys)), None)
        if course is None:
            name = f"batch_loss@model{len(self._progress) + 1}" if self._progress else "batch_loss"
            self._progress[course := Course(set(), step, name, source)] = _Progress()
        course.variables.update(keys)
        return course
