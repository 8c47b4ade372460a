"""Scores a model's latest weights on batches that the program itself has taken.

A sample is one batch, with the weights of its time: too little, and too old, to say that a model has not
learnt. So some batches from all over the run are kept, and copies run their forward pass again.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from msgspec.structs import replace

from tfnb._tf.layers import unrecorded
from tfnb._tf.steps import shape_of, size_of
from tfnb._tf.variables import Key
from tfnb.diagnose.findings import anatomy
from tfnb.diagnose.findings.flows import Wiring
from tfnb.diagnose.findings.scores import POOR, Predictions, Score, score_of
from tfnb.watch.copies import Copy
from tfnb.watch.data.inference import without_noise
from tfnb.watch.observers import measuring
from tfnb.watch.observers.wiring import flows_of
from tfnb.watch.plans import plan_of
from tfnb.watch.step import Program, Step, Tensor, Value, Values

FEWEST_EXAMPLES, MOST_EXAMPLES = 128, 1024
_MOST_BATCHES = 256
_MOST_ELEMENTS, _BATCH_ELEMENTS = 3 << 20, 1 << 20  # Of outputs: in all, and from one batch.


Weights = Callable[[Step, Set[Key]], Values]  # Gives those variables that a step is to be run with.


class Reservoir:
    """A random choice of batches, within `budget` bytes. With a `recency` of 1 all are equally likely."""

    def __init__(self, budget: int, recency: float = 1) -> None:
        self.steps: list[Step] = []
        self._budget, self._recency, self._random = budget, recency, random.Random(0)
        self._count = self._room = 0

    def renew(self) -> None:
        """Prepare for other data, which quickly replaces the batches that are kept."""
        self._count = 0

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._count, self._room = self._count + 1, self._room or self._room_for(step)
            if len(self.steps) < self._room:
                self.steps.insert(self._random.randint(0, len(self.steps)), _bare(step))
            elif self._count <= self._room:
                self.steps[self._count - 1] = _bare(step)
            elif self._random.random() * self._count < self._recency * self._room:
                self.steps[self._random.randrange(self._room)] = _bare(step)

    def _room_for(self, step: Step) -> int:
        given = step.given_by_tensor
        batch = [value for value in map(given.get, step.program.batch) if value is not None]
        examples = max((shape[0] for shape in map(shape_of, batch) if shape), default=MOST_EXAMPLES)
        wanted = min(math.ceil(MOST_EXAMPLES / max(examples, 1)), _MOST_BATCHES)
        return max(min(wanted, self._budget // (size_of(step.given_without_draws) + 1)), 1)


def scores_of(
    number: int,
    steps: Sequence[Step],
    affordable: int,
    losses_in: Callable[[Program], Sequence[anatomy.LossInputs]],
    weights: Weights,
) -> list[Score]:
    """A score for each output that has a target.

    It scores at least `FEWEST_EXAMPLES`, and goes on, up to `affordable` steps, only while a score is in
    doubt.
    """
    found: dict[int, tuple[anatomy.LossInputs, list[Predictions]]] = {}
    examples = elements = 0
    enough = FEWEST_EXAMPLES

    def scores() -> list[Score]:
        return list(filter(None, (score_of(number, *pair) for pair in found.values())))

    for taken, step in enumerate(steps, 1):
        losses = [loss for loss in losses_in(step.program) if loss.measure != "other"]
        flows = [flow for loss in losses for flow in (loss.output, loss.target, loss.weight) if flow]
        plan = plan_of(without_noise(step.program), [flow.tensor for flow in flows])
        with unrecorded():
            values = Copy.of(step, weights(step, plan.variables)).values(plan)
            tables = [_predictions(loss, values) for loss in losses]
        for place, (loss, table) in enumerate(zip(losses, tables, strict=True)):
            if table is not None:
                found.setdefault(place, (loss, []))[1].append(table)
                elements += table.outputs.size
        examples += max((int(table.examples[-1]) + 1 for table in tables if table is not None), default=0)
        if not found or examples >= MOST_EXAMPLES or elements > _MOST_ELEMENTS:
            break
        if examples >= FEWEST_EXAMPLES and taken >= affordable:
            break
        if examples >= enough:
            if (sure := scores()) and all(score.low > POOR for score in sure):
                return sure
            enough = 2 * examples
    return scores()


def losses_without_tape(program: Program, trained: Set[Key]) -> list[anatomy.LossInputs]:
    """The losses of a validation step, which are found among what it adds to its metrics."""

    def make() -> list[anatomy.LossInputs]:
        flows = flows_of(program, program.sinks)
        wiring = Wiring(list(flows.values()), [], [flows[sink] for sink in program.sinks], trained)
        return anatomy.loss_inputs(wiring)

    return program.cached(losses_without_tape, make)


def _predictions(loss: anatomy.LossInputs, values: Mapping[Tensor, Value]) -> Predictions | None:
    output, target = values.get(loss.output.tensor), values.get(loss.target.tensor)
    if output is None or target is None:
        return None
    weight = values.get(loss.weight.tensor) if loss.weight else None
    return Predictions.of(loss, *measuring.heads(output, target, weight, elements=_BATCH_ELEMENTS))


def _bare(step: Step) -> Step:
    """The step without its snapshot and its random numbers, and on the host."""
    (bare := replace(step, given=step.given_without_draws, values={}, after=None)).move_to_host()
    return bare
