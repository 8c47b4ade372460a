"""Where a step has its batch, and which part each array of it plays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import structs

from tfnb._tf.steps import array_of
from tfnb.diagnose.findings.anatomy import LossInputs
from tfnb.diagnose.findings.flows import RESHAPING
from tfnb.stats.arrays import Array
from tfnb.watch.observers.layers import Measurer
from tfnb.watch.plans import kind_of
from tfnb.watch.step import Program, Step, Tensor

_MOST_FEEDS = 16


@dataclass(frozen=True, eq=False)
class Feed:
    """A step that can be given another batch, and other weights. `places` are among what it is given."""

    step: Step
    places: Sequence[int]
    batch: Sequence[Array]  # The step's own batch.

    @classmethod
    def of(cls, step: Step) -> Feed | None:
        """The feed of a step. None if its batch has no arrays with a row for each example."""
        program = step.program
        places = {tensor: place for place, tensor in enumerate(program.given[: len(step.given)])}
        given = {
            places[tensor]: array_of(step.given[places[tensor]])
            for tensor in program.batch
            if tensor in places
        }
        arrays = {place: array for place, array in given.items() if array is not None and array.ndim}
        if not (sizes := Counter(map(len, arrays.values())).most_common(1)) or not sizes[0][0]:
            return None
        batch = {place: array for place, array in arrays.items() if len(array) == sizes[0][0]}
        # An eager step has kept the weights that it read. Without them, a copy reads its own.
        reads = {t for op in program.ops if op.kept and kind_of(op.type) == "variable" for t in op.outputs}
        kept = [
            None if tensor in reads else value
            for tensor, value in zip(program.given, step.given_without_draws, strict=False)
        ]
        bare = structs.replace(
            step, given=kept, describe=lambda: program, values={}, after=None, counted=None
        )
        bare.move_to_host()
        return cls(bare, list(batch), list(batch.values()))

    @property
    def program(self) -> Program:
        return self.step.program

    @property
    def size(self) -> int:
        return len(self.batch[0])

    @property
    def tensors(self) -> list[Tensor]:
        return [self.program.given[place] for place in self.places]

    def batch_of(self, step: Step) -> list[Array] | None:
        """The batch of another step of the same program."""
        arrays = [array_of(step.given[place]) for place in self.places if place < len(step.given)]
        batch = [array for array in arrays if array is not None and array.ndim]
        is_whole = len(batch) == len(self.places) and {len(array) for array in batch} == {len(batch[0])} != {
            0
        }
        return batch if is_whole else None

    def takes(self, arrays: Sequence[Array]) -> bool:
        """Whether arrays have rows of the same sizes as the batch.

        Either may also end with sample weights.
        """
        pairs = zip(arrays, self.batch, strict=False)
        return abs(len(arrays) - len(self.batch)) < 2 and all(_row_size(a) == _row_size(b) for a, b in pairs)

    def fed(self, arrays: Sequence[Array], program: Program | None = None) -> Step:
        """The step with `arrays` as its batch. `program`, if given, must be derived from the step's own."""
        given, weights = self.step.given[:], np.ones(len(arrays[0]))
        for place, array, own in zip(self.places, [*arrays, weights], self.batch, strict=False):
            given[place] = conformed(array, own)
        return structs.replace(
            self.step, given=given, describe=self.step.describe if program is None else lambda: program
        )


class Feeds:
    """Finds the batch of each step, with one cached feed for each program.

    Turning each eager step into a program would take a millisecond.
    """

    def __init__(self) -> None:
        self._known: dict[object, Feed | None] = {}

    def batch_of(self, step: Step) -> list[Array] | None:
        key = len(step.given) if step.is_eager else step.describe
        if key not in self._known:
            if len(self._known) >= _MOST_FEEDS:
                return None
            self._known[key] = Feed.of(step)
        return None if (feed := self._known[key]) is None else feed.batch_of(step)


class BatchLayout(NamedTuple):
    """The parts that the arrays of a training batch play. Each goes by its place among them."""

    inputs: Sequence[int]
    losses: Sequence[LossInputs]  # One for each output,
    labels: Sequence[int | None]  # with the array that holds its labels, if one does.
    direct: dict[int, list[int]]  # By a model's serial, the inputs that it is called with as they are.

    @classmethod
    def of(cls, feed: Feed, measurer: Measurer) -> BatchLayout:
        program, places = feed.program, {tensor: place for place, tensor in enumerate(feed.tensors)}
        inputs = [places[tensor] for n in measurer.inputs if (tensor := program.batch[n]) in places]
        labels: list[int | None] = []
        for loss in measurer.losses:
            sources = [
                places[tensor] for tensor in program.upstream([loss.target.tensor]) if tensor in places
            ]
            labels.append(sources[0] if len(sources) == 1 and sources[0] not in inputs else None)
        direct = {
            call.layer.serial: [places[own] for t in call.inputs if (own := _plain(program, t)) in places]
            for call in program.calls
            if call.parent is None
        }
        return cls(sorted(inputs), measurer.losses, labels, direct)


def conformed(array: Array, like: Array) -> Array:
    """Cast and reshape a user's array as Keras does, so that its rows match those of `like`."""
    array = array if like.dtype.kind in "OSU" else array.astype(like.dtype, copy=False)
    return array.reshape(len(array), *like.shape[1:]) if _row_size(array) == _row_size(like) else array


def _row_size(array: Array) -> int:
    return int(np.prod(array.shape[1:]))


def _plain(program: Program, tensor: Tensor) -> Tensor:
    while (op := program.makers.get(tensor)) is not None and op.type in RESHAPING and not op.kept:
        tensor = op.inputs[0]
    return tensor
