"""The steps that `run.at` can open: the recent ones of each timeline, and some that are kept for good."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from tfnb._tf.steps import size_of
from tfnb._tf.variables import Key
from tfnb.diagnose.findings.evidence import TrainedGroup
from tfnb.record.leaf import Leaf
from tfnb.record.options import Options
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording
from tfnb.watch.model.layers import Paths
from tfnb.watch.observers.layers import Measurements, Measurer
from tfnb.watch.observers.reducing import content_of
from tfnb.watch.step import Step
from tfnb.watch.timeline import Moment, Timeline

_NO_LIMIT = 1 << 50


class Priority(IntEnum):
    """Why a step is kept. When room runs out, the lowest goes first."""

    SAMPLE = 0
    SPIKE = 1
    END = 2  # The first step or the last.
    FINDING = 3


@dataclass(eq=False)
class _Kept:
    step: Step
    group: TrainedGroup
    priority: Priority
    size: int


class KeptSteps:
    """The steps that can be opened again, within `budget` bytes.

    The latest model's first and last steps, and those behind its findings, are kept even beyond that.
    """

    def __init__(self, paths: Paths, options: Options, budget: int) -> None:
        self.timelines: dict[TrainedGroup, Timeline] = {}
        self.names: dict[Key, str] = {}  # The name of each variable.
        self._paths, self._options, self._budget = paths, options, budget
        self._kept: list[_Kept] = []

    def keep(self, moment: Moment, group: TrainedGroup, priority: Priority) -> None:
        step = moment.kept()
        trained = (value for key, value in step.values.items() if key in group.variables)
        kept = _Kept(step, group, priority, size_of(trained) + size_of(step.given))
        for earlier in (
            other for other in self._kept if other.group is group and other.step.phase == step.phase
        ):
            if earlier.step.index == step.index and earlier.step.number == step.number:
                earlier.priority = max(earlier.priority, priority)
                return
            if (
                earlier.priority == priority == Priority.END and earlier.step.index
            ):  # It is no longer the last.
                earlier.priority = Priority.SAMPLE
        self._kept.append(kept)
        spare = [other for other in reversed(self._kept) if other.priority < Priority.END]
        spare = [
            *sorted(spare, key=lambda other: other.priority),
            *(o for o in self._kept if o.priority >= Priority.END and o.group is not group),
        ]
        size = sum(other.size for other in self._kept)
        for other in spare:
            if size > self._budget:
                size -= other.size
                self._kept.remove(other)

    def numbers(self) -> set[int]:
        recent = (step for timeline in self.timelines.values() for step in timeline.reachable())
        return {step.number for step in (*recent, *(kept.step for kept in self._kept))}

    def reopen(self, number: int) -> Recording | None:
        recorder = Recorder(
            Recording(replace(self._options, memory=_NO_LIMIT, match=None, first=None, every=1))
        )
        moments = sorted(self._moments(number), key=lambda pair: pair[0].step.phase != "train")
        for moment, group in moments:
            measurements = Measurer.of(moment.step.program, self._paths).measure(moment, math.inf)
            record_measurements(recorder, self._paths, group, moment.step, measurements)
            if difference := measurements.difference_from(moment):
                recorder.notice("copy-differs", difference, group.source)
            if moment.step.loss is not None:
                recorder.report(
                    {group.loss: content_of(moment.step.loss)}, number, "train", recorder.recording.started
                )
            recorder.print("", list(self._variables(number, measurements)))
        recorder.finish()
        return recorder.recording if moments else None

    def _moments(self, number: int) -> Iterator[tuple[Moment, TrainedGroup]]:
        kept = [kept for kept in self._kept if kept.step.number == number]
        yield from ((Moment(one.step, one.step.values, one.step.exact), one.group) for one in kept)
        for group, timeline in self.timelines.items():
            step = next((step for step in timeline.reachable() if step.number == number), None)
            if step and not any(one.group is group and one.step.phase == "train" for one in kept):
                if moment := timeline.moment(step, step.program.looked_at):
                    yield moment, group
                timeline.rest()

    def _variables(self, number: int, measurements: Measurements) -> Iterator[Leaf]:
        for key in filter(measurements.variables.__contains__, self.names):
            seen = measurements.variables[key]
            contents = {
                "weights": map(content_of, seen.weights),
                "gradients": (pair[0] for pair in seen.gradients),
            }
            for label, found in contents.items():
                if (content := next(found, None)) is not None:
                    value = content.copy() if isinstance(content, np.ndarray) else content
                    yield Leaf(
                        label, value, self.names[key], True, kind="watch", step=number, train_step=number
                    )


def record_measurements(
    recorder: Recorder, paths: Paths, group: TrainedGroup, step: Step, measurements: Measurements
) -> None:
    """Record a step's layers and its batch."""
    infos = paths.infos(group, list(measurements.layers))
    recorder.observe(
        {infos[call.number]: seen for call, seen in measurements.layers.items()}, step.number, step.phase
    )
    prefix = "val_" * (step.phase == "validation")
    batch = {prefix + name + group.suffix: part for name, part in measurements.batch.items()}
    recorder.report(batch, step.number, step.phase, time.time())
