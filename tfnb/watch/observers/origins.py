"""Traces a NaN, a bad index or an error to the op where it began, by following a copy of the step."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import takewhile
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.aliases import Handle, KerasLayer, OpError
from tfnb._tf.devices import is_accelerator
from tfnb._tf.frames import frames_of, instances, layers_around
from tfnb._tf.keras import Data
from tfnb._tf.layers import sublayers, unrecorded
from tfnb._tf.steps import kernel_message, shape_of, view_of
from tfnb._tf.variables import Key, keras_classes, uid
from tfnb.diagnose.origins import blame, wording
from tfnb.diagnose.origins.blame import (
    STEEP,
    Execution,
    FixedSite,
    Lookup,
    Site,
    Tracer,
    origin_of,
    replica_in,
)
from tfnb.diagnose.origins.facts import StepFacts, UserArray
from tfnb.record.finding import Finding, Origin
from tfnb.runtimes.keras import PACKAGES
from tfnb.source.stacks import nearest
from tfnb.stats.arrays import Array
from tfnb.watch.copies import Copy
from tfnb.watch.plans import CHECKS, LOOKUPS, Plan, plan_of
from tfnb.watch.step import FLOATS, Op, Program, Step, Tensor, Value, Values
from tfnb.watch.timeline import Moment

MOST_BYTES = 2 << 30  # Every tensor of the step is kept until its end.
MOST_SECONDS = 60

_CUDNN = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")

_TOO_LARGE = (
    f"To follow the step further would take over {MOST_BYTES >> 30} GiB or {MOST_SECONDS} s. "
    "Try a smaller batch."
)
_NO_RECURRENCE = "It did not recur when the step was replayed op by op, where rounding may differ."
_OTHER_DRAWS = "It did not recur when the step was replayed with other random numbers."
_GAPS = "It could not be followed to its op, since {} cannot be run on a copy."
_NOT_FOLLOWED = "It could not be followed to its op."
_NO_MEMORY = "The step ran out of memory. Try a smaller batch."
_NO_ERROR = "It did not recur when the step was replayed op by op."
_UNSEEN = "It came from outside the tape, where tfnb did not see it made."


class _ReplayTooLarge(Exception):
    """The step needs more memory or time than a replay may take."""


class Replay:
    """A copy of a step with every tensor kept, and with the blame for each NaN and infinity."""

    def __init__(self, moment: Moment, wanted: Sequence[Tensor], data: Data, evaluation: str = "") -> None:
        self.step, self.program = moment.step, moment.step.program
        self.values: dict[Tensor, blame.Value] = {}  # Of the `wanted` tensors.
        self.executions: list[tuple[Op, Execution]] = []
        self.failure: tuple[Op, Execution, str] | None = None  # The first op that was refused.
        self.overruns: list[Lookup] = []
        self.cut_short = False
        self._tracer, self._blames = Tracer(), dict[int, blame.Value]()  # By the numbers of eager tensors.
        self._pushed: dict[int, tuple[blame.Value, blame.Value]] = {}  # A list's rest and last, by its id.
        self._made: dict[Op | None, list[blame.Value]] = {}
        self._batch: dict[Tensor, Array] = {}
        self._bytes, self._deadline = 0, time.monotonic() + MOST_SECONDS
        self.copy = Copy.of(moment.step, moment.values, self)
        try:
            with unrecorded():
                self.copy.run(Plan(self.program, wanted), self._seen)
        except _ReplayTooLarge:
            self.cut_short = True
        self.facts = facts_of(self.step.number, self._shares(), data, evaluation)

    @property
    def is_whole(self) -> bool:
        return not (self.cut_short or self.copy.gaps)

    def given(self, known: dict[Tensor, Value]) -> None:
        for tensor in self.program.batch:
            if (array := view_of(known.get(tensor))) is not None:
                self._batch[tensor] = np.array(array)
                self._blames[uid(known[tensor])] = self._tracer.given(self._batch[tensor], "input")

    def ran(self, op: Op, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        if op.repeats in self._made:
            self._blames.update(zip(map(uid, outputs), self._made[op.repeats], strict=True))
            return
        if op.type != "Const" and all(value is None or uid(value) in self._blames for value in outputs):
            return  # It is the batch, or a variable's value that has been read or written before.
        execution = self._execution(op, () if op.type == "ReadVariableOp" else inputs)
        if op.type == "TensorListPopBack" and (parts := self._pushed.get(id(execution.inputs[0]))):
            made = list(parts)  # So a loop's gradient meets the forward tensors.
        else:
            # cuDNN's further outputs are its scratch memory, which may hold any bits.
            shown = outputs[:3] if op.type in _CUDNN else outputs
            arrays = [*map(view_of, shown), *[None] * (len(outputs) - len(shown))]
            made = self._made[op] = self._tracer.ran(execution, arrays)
            self._bytes += sum(
                array.nbytes for array in arrays if array is not None and op.type != "ReadVariableOp"
            )
        if op.type == "TensorListPushBack":
            self._pushed[id(made[0])] = execution.inputs[0], execution.inputs[1]
        self._blames.update(
            (uid(value), one) for value, one in zip(outputs, made, strict=True) if value is not None
        )
        if self._bytes > MOST_BYTES or time.monotonic() > self._deadline:
            raise _ReplayTooLarge

    def failed(self, op: Op, inputs: Sequence[Value], error: Exception) -> None:
        execution = self._execution(op, inputs)
        self.failure = self.failure or (op, execution, kernel_message(error))

    def out_of_range(self, of_labels: bool | None = None) -> Finding | None:
        lookups = (lookup for lookup in self.overruns if of_labels in (None, lookup.of_labels))
        return next(filter(None, (wording.out_of_range(lookup, self.facts) for lookup in lookups)), None)

    def non_finite(self, losses: Sequence[Tensor], others: Sequence[Tensor]) -> Finding | None:
        """The origin of what is not finite in `losses` or, if those are finite, in `others`.

        A replay that did not get to them gives the first NaN that it met, which may be one in the batch.
        """
        if label := self.out_of_range(of_labels=True):  # Where such a label raises no error, it gives a NaN.
            return label
        bad = [self.values[tensor] for tensor in losses if tensor in self.values]
        if not (in_loss := any(value.culprits for value in bad)):
            bad = [self.values[tensor] for tensor in others if tensor in self.values]
        if not (self.is_whole or any(value.culprits for value in bad)):
            bad = [value for value in self._blames.values() if value.nan and not value.nan.unselected]
            in_loss = True
        if (culprit := origin_of(bad)) is None:
            return None
        return wording.non_finite(culprit, self._facts_behind(culprit), in_loss, any(one.nan for one in bad))

    def unexplained(self) -> Finding:
        """The finding for a step that had a NaN when it ran, but has none in its copy."""
        why = _UNSEEN if self.program.eager else _NO_RECURRENCE if self.copy.exact else _OTHER_DRAWS
        why = _TOO_LARGE if self.cut_short else _GAPS.format(self.copy.gaps[0]) if self.copy.gaps else why
        return wording.not_recurring(self.facts, why)

    def nonfinite_update(self, after: Values) -> Finding | None:
        """The finding for weights that are not finite after a step whose gradients were finite."""
        reads = {
            op.inputs[0].variable: op.site
            for op in reversed(self.program.ops)
            if op.inputs and op.site.scope and not op.site.backward
        }
        values = [self._tracer.given(view_of(value), "update") for value in after.values()]
        for key, value in zip(after, values, strict=True):
            value.maker = Execution("ReadVariableOp", [], FixedSite(reads[key].scope if key in reads else ""))
        culprit = origin_of(values)
        return None if culprit is None else wording.non_finite(culprit, self.facts, False, False)

    def release(self) -> None:
        self._tracer.release()

    def _seen(self, tensor: Tensor, value: Value) -> None:
        """Keep a wanted tensor. In a loop, keep it from the first iteration in which it is not finite."""
        if not (tensor in self.values and self.values[tensor].culprits):
            self.values[tensor] = self._blame(value)

    def _execution(self, op: Op, inputs: Sequence[Value]) -> Execution:
        self.executions.append((op, execution := Execution(op.type, list(map(self._blame, inputs)), op.site)))
        if not op.site.backward and (lookup := Lookup.of(execution)) and _overruns(lookup):
            self.overruns.append(lookup)
        return execution

    def _blame(self, value: Value) -> blame.Value:
        if value is None:
            return blame.Value(None)
        if uid(value) not in self._blames:
            self._blames[uid(value)] = self._tracer.given(view_of(value), "constant")
        return self._blames[uid(value)]

    def _facts_behind(self, culprit: blame.Culprit) -> StepFacts:
        """The facts with only the culprit's batch.

        One call of `predict` may take several batches, which share no op until their results are joined.
        """
        if self.step.phase != "predict" or len(self.facts.shares) > 1:
            return self.facts
        makers = (op for op, execution in self.executions if execution is culprit.value.maker)
        upstream = self.program.upstream(tensor for op in makers for tensor in op.inputs)
        parts = [part for t, part in self._batch.items() if t in upstream or part is culprit.value.array]
        is_joined = any(
            op.type == "ConcatV2" for op in map(self.program.makers.get, self.program.results) if op
        )
        if not (parts and is_joined):
            return self.facts
        nth = list(map(id, self._batch.values())).index(id(parts[0])) // len(parts)
        return replace(self.facts, shares=[parts], evaluation=batch_name(self.step, nth))

    def _shares(self) -> list[list[Array]]:
        """The batch of each replica. A strategy puts the ops of each but the first in a name scope."""
        replicas = dict.fromkeys(self._batch, 0)
        for op in self.program.ops:
            for tensor in filter(replicas.__contains__, op.inputs):
                replicas[tensor] = max(replicas[tensor], replica_in(op.site.scope))
        shares = [
            [self._batch[t] for t in replicas if replicas[t] == n] for n in sorted(set(replicas.values()))
        ]
        forms = {tuple(part.shape[1:] if part.ndim else None for part in share) for share in shares}
        return shares if len(forms) == 1 and None not in forms.pop() else [list(self._batch.values())]


@contextmanager
def replayed(moment: Moment, wanted: Sequence[Tensor], data: Data, evaluation: str = "") -> Iterator[Replay]:
    program = moment.step.program
    # These may be to blame though no gradient reads them: a `where` leaves them out of the result alone.
    steep = [op.outputs[0] for op in program.ops if op.type in STEEP and op.outputs and not op.site.backward]
    upstream = program.upstream(wanted)
    beside = [tensor for tensor in steep if not upstream.isdisjoint(program.makers[tensor].inputs)]
    replay = Replay(moment, [*wanted, *beside], data, evaluation)
    try:
        yield replay
    finally:
        replay.release()


def failure_of(
    moment: Moment, earlier: Sequence[Step], error: OpError, data: Data, evaluation: str = ""
) -> Finding:
    """The finding for a step that raised. `earlier` are the steps just before it."""
    program = moment.step.program
    if isinstance(error, tf.errors.ResourceExhaustedError):  # A replay would only run out again.
        facts = facts_of(moment.step.number, [], data, evaluation)
        return wording.step_failed(
            f"{kernel_message(error)} {_NO_MEMORY}", facts, FixedSite(source=nearest())
        )
    failed = program.failed
    wanted = failed.inputs if failed else [tensor for op in program.ops for tensor in op.outputs]
    with replayed(
        moment, [tensor for tensor in wanted if tensor.variable is None], data, evaluation
    ) as replay:
        if failed is not None:
            values = [
                replay.values.get(t) or blame.Value(view_of(moment.values.get(t.variable or -1)))
                for t in failed.inputs
            ]
            replay.failure = failed, Execution(failed.type, values, failed.site), kernel_message(error)
            replay.overruns += filter(None, [Lookup.of(replay.failure[1])])
        if replay.failure is None:
            gap = _NO_ERROR if replay.is_whole else _NOT_FOLLOWED
            return wording.step_failed(
                f"{kernel_message(error)} {gap}", replay.facts, FixedSite(source=nearest())
            )
        if found := replay.out_of_range():
            return found
        op, execution, said = replay.failure
        if not earlier:
            return wording.op_error(execution, said, replay.facts, None, 0)
        shapes = _batch_shapes(earlier[-1])
        alike = list(takewhile(lambda step: _batch_shapes(step) == shapes, reversed(earlier)))
        before = _shapes_before(Moment(earlier[-1], earlier[-1].values | moment.values, False), op)
        return wording.op_error(execution, said, replay.facts, before, alike[-1].number)


def error_in_layers(error: BaseException, facts: StepFacts) -> Finding:
    """The finding for an error that no kernel raised: one from tracing, or a layer's own check."""
    said = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:600]
    found = wording.step_failed(said, facts, place_in(frames_of(error)))
    op = re.search(r"\}\} = (\w+)\[", str(error))  # Its shapes could not be worked out.
    return replace(found, origin=Origin("forward", op[1])) if op else found


def place_in(frames: Sequence[FrameType]) -> FixedSite:
    """The layer and the user's line of a stack."""
    scope = "/".join(layer.name for layer in layers_around(frames))
    in_loss = any(frame.f_code.co_name == "compute_loss" for frame in frames)
    return FixedSite(scope or "compute_loss" * in_loss, source=nearest(frames[0]) if frames else None)


def checked_tensors(program: Program) -> list[Tensor]:
    """What the user's own checks of numerics look at, in a step that one of them may have stopped."""
    checks = [op for op in program.ops if op.type in CHECKS]
    return [
        tensor
        for op in [*checks, *filter(None, [program.failed])]
        for tensor in op.inputs
        if tensor.dtype in FLOATS
    ]


class IndexScreen:
    """Finds the steps whose indices may be out of range where XLA or a GPU lets that pass without a trace.

    Only a batch that has a larger or a smaller number than all before it is followed to its lookups. Of `n`
    batches, about `2 ln n` are.
    """

    def __init__(self, program: Program, lenient: bool) -> None:
        holders = _with_lookups(program) if lenient else []
        indices = program.upstream(t for op in holders for t in (op.inputs if op.blocks else op.inputs[1:2]))
        batch = set(program.batch) & indices
        self._ranges = {
            place: [math.inf, -math.inf] for place, tensor in enumerate(program.given) if tensor in batch
        }
        self._wanted = [tensor for op in holders for tensor in op.outputs]

    @classmethod
    def of(cls, step: Step, handles: Mapping[Key, Handle]) -> IndexScreen:
        """The screen for this step's program, which is cached on it."""
        program, on_accelerator = step.program, (is_accelerator(handle.device) for handle in handles.values())
        return program.cached(cls, lambda: cls(program, program.compiled or any(on_accelerator)))

    def new_among(self, steps: Sequence[Step]) -> list[Step]:
        return list(filter(self._is_new, steps)) if self._ranges else []

    def _is_new(self, step: Step) -> bool:
        new = False
        for place, limits in self._ranges.items():
            if (array := np.asarray(step.given[place])).size and array.dtype.kind in "iuf":
                low, high = array.min(), array.max()
                if low < limits[0] or high > limits[1]:
                    limits[:], new = (min(low, limits[0]), max(high, limits[1])), True
        return new

    def overruns(self, moment: Moment) -> bool:
        with unrecorded():
            (copy := Copy.of(moment.step, moment.values)).run(plan_of(moment.step.program, self._wanted))
        return copy.overran


def overrun_in(moment: Moment, data: Data, evaluation: str = "") -> Finding | None:
    """The finding for an index that is out of range in this step."""
    lookups = [tensor for op in _with_lookups(moment.step.program) for tensor in op.outputs]
    with replayed(moment, lookups, data, evaluation) as replay:
        return replay.out_of_range()


def batch_name(step: Step, nth: int = 0) -> str:
    """What to call a step of an evaluation, or the `nth` of its batches."""
    batch = f"batch {step.index + nth:,} of {step.phase}"
    return f"{batch} after step {step.number}" if step.phase == "validation" else batch


def facts_of(number: int, shares: Sequence[Sequence[Array]], data: Data, evaluation: str = "") -> StepFacts:
    arrays = {}
    for name, given in data.arrays.items():
        with suppress(ValueError, TypeError):  # It is ragged, or sparse.
            rest = [_as_array(data.rest[name])] if name in data.rest else []
            arrays[name] = UserArray(_as_array(given), list(getattr(given, "columns", ())), *rest)
    layers = cache(lambda: instances(*keras_classes("layers.Layer", packages=PACKAGES)))
    return StepFacts(
        number, shares or [[]], lambda site: _layer_at(site, layers()), arrays, data.first_row, evaluation
    )


def _as_array(given: Any) -> Array:
    """NumPy would make objects of a table that has both numbers and booleans."""
    array = np.asarray(given)
    is_mixed = array.dtype.hasobject and hasattr(given, "columns")
    return array.astype(float) if is_mixed and all(one.kind in "biuf" for one in given.dtypes) else array


def _with_lookups(program: Program) -> list[Op]:
    return [op for op in program.ops if any(map(_is_lookup, op.within()))]


def _is_lookup(op: Op) -> bool:
    return (
        op.type in LOOKUPS
        and (op.type == "ResourceGather" or op.inputs[0].dtype in FLOATS)
        and not op.site.backward
    )


def _overruns(lookup: Lookup) -> bool:
    return bool(((lookup.indices < 0) | (lookup.indices >= lookup.limit)).any())


def _batch_shapes(step: Step) -> list[tuple[int, ...]]:
    given = step.given_by_tensor
    return [shape_of(given[tensor]) for tensor in step.program.batch if given.get(tensor) is not None]


def _shapes_before(moment: Moment, failed: Op) -> wording.Shapes | None:
    """What the op that has failed was given in the step before, which may have had another trace."""

    def name(op: Op) -> object:
        return op.site if op.node is None else [link.name for link in op.node.chain]

    alike = [
        op
        for op in moment.step.program.ops
        if any(o.type == failed.type and name(o) == name(failed) for o in op.within())
    ]
    with replayed(moment, [tensor for op in alike for tensor in op.outputs], Data()) as replay:
        found = (
            execution
            for op, execution in replay.executions
            if op.type == failed.type and name(op) == name(failed)
        )
        return next(map(wording.shapes_of, found), None)


def _layer_at(site: Site, layers: list[KerasLayer]) -> str | None:
    """The path of the innermost layer that a scope names. TensorFlow may have added a number to each name."""
    parts = [
        part for part in site.scope.split("/") if not re.fullmatch(r"gradient_tape|replica_\d+(_\d+)?", part)
    ]
    chains = [
        _descend([root], parts[start + 1 :], exact=root.name == part)
        for start, part in enumerate(parts)
        for root in _named(layers, part, True)
    ]
    if not (chain := max(chains, key=len, default=[])) or (len(chain) == 1 and sublayers(chain[0])):
        return None
    path = getattr(chain[-1], "path", None) or "/".join(layer.name for layer in chain)
    return str(path.removeprefix(f"{chain[0].name}/"))


def _descend(chain: list[KerasLayer], parts: list[str], exact: bool) -> list[KerasLayer]:
    for part in parts:
        chain += _named(sublayers(chain[-1]), part, exact)[:1]
    return chain


def _named(layers: list[KerasLayer], scope: str, exact_first: bool) -> list[KerasLayer]:
    names = [scope, re.sub(r"_\d+$", "", scope)][:: 1 if exact_first else -1]
    return [layer for name in names for layer in layers if getattr(layer, "name", None) == name]
