"""Guards the steps that graph functions take. A bad one is replayed once its call has returned or failed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.steps import captured_inputs, said_by, shape_of
from tfnb.diagnose.origins import wording
from tfnb.diagnose.origins.blame import Array, Execution, Lookup, Place, Tracer
from tfnb.graph.library import Library, Notes
from tfnb.graph.passes import Pass
from tfnb.graph.replay import MOST_BYTES, MOST_SECONDS, NodeSite, OpFailed, Replay, Slot, TooLarge
from tfnb.graph.view import Graph, Tensor
from tfnb.probes.guard import Guard, StepPlan
from tfnb.probes.probe import Values
from tfnb.record.recorder import Recorder
from tfnb.runtimes.failures import is_failed_check
from tfnb.runtimes.functions import Borrow, FunctionCall
from tfnb.runtimes.guarding.judge import Judge, arrays_of, facts_of
from tfnb.runtimes.retracing import Retracer
from tfnb.source.stacks import nearest

# Is told of each step's number, and of what it is given.
Entering = Callable[[StepPlan, int, Sequence[Any]], None]

_TOO_LARGE = (
    f"Replaying the step would take over {MOST_BYTES >> 30} GiB or {MOST_SECONDS} s. Try a smaller batch."
)
_NO_RECURRENCE = "It did not recur when the step was replayed op by op, where rounding may differ."
_GAPS = "It did not recur when the step was replayed, in which {} could not be run as it had been."


class GraphSteps:
    """The `StepListener` of one capture."""

    def __init__(
        self, recorder: Recorder, judge: Judge, notes: Notes, borrow: Borrow, entering: Entering
    ) -> None:
        self._recorder, self._judge, self._notes = recorder, judge, notes
        self._borrow, self._entering = borrow, entering
        self._guards: dict[tuple[Hashable, ...], Guard | None] = {}
        self._batches: list[tuple[int, StepPlan, Sequence[Any]]] = []  # The last step's, and this one's.
        self._shapes: object = None  # Those of the latest batch.
        self._changes = [0, 0]  # The last two steps at which they changed.
        self._pending: dict[str, Callable[[], object]] = {}  # Left for the thread that trains.

    def guard_of(self, call: FunctionCall) -> Guard | None:
        """None if the function takes no training step."""
        if call.key not in self._guards:
            # The two halves of a function under an eager tape are that tape's to follow.
            whole = call.function.startswith("__inference_") and "__backward_" not in call.function
            guard = self._borrow(call.function, call.key, partial(self._make_guard, call)) if whole else None
            self._guards[call.key] = guard if guard and self._trains(guard) else None
        return self._guards[call.key]

    def calling(self, call: FunctionCall, guard: Guard | None) -> None:
        if guard is not None:
            guard.listener = self
            if (plan := guard.outermost) is not None:
                self.entered(plan, [call.inputs[position] for position in plan.positions])

    def close(self) -> None:
        """A twin may stay in use, and must then report to nobody."""
        for guard in filter(None, self._guards.values()):
            guard.listener = None

    def entered(self, plan: StepPlan, given: Sequence[Any]) -> None:
        step, batch = self._recorder.clock.enter(plan.part), given[: len(plan.batch)]
        self._entering(plan, step, given)
        if (shapes := list(map(shape_of, batch))) != self._shapes:
            self._shapes, self._changes = shapes, [self._changes[1], step]
        self._judge.stepping(step, lambda: batch, plan.trained)
        self._batches = [*self._batches[-1:], (step, plan, batch)]

    def overran(self, lookup: Lookup) -> None:
        if self._batches and not self._judge.overran:
            step, plan, batch = self._batches[-1]
            self._pending.setdefault(
                "index", lambda: self._judge.lookup(lookup, facts_of(step, arrays_of(batch), plan.replicas))
            )

    def tripped(self, plan: StepPlan, sums: Array, values: Values) -> None:
        step, loss_finite = self._recorder.clock.step or 0, all(np.isfinite(sums[: len(plan.losses)]))
        if self._judge.wants(step, loss_finite, plan.scaled):
            before = self._batches[0][2] if len(self._batches) > 1 else []
            self._pending.setdefault("nan", partial(self._replay, plan, step, sums, values, before))

    def called(self, function: str, error: Exception | None) -> None:
        while self._pending:
            with self._recorder.guard("replaying a bad step"):
                self._pending.pop(min(self._pending))()
        if error is None or isinstance(error, tf.errors.OutOfRangeError) or is_failed_check(str(error)):
            return  # The data has run out, or the error has a card of its own.
        if self._batches and any(guard for key, guard in self._guards.items() if key[0] == function):
            with self._recorder.guard("replaying a failed step"):
                self._replay_failure(error)

    def _make_guard(self, call: FunctionCall) -> Guard:
        guard = Guard(Library(inputs=call.inputs), call.function, captured_inputs())
        guard.unnoted = max(map(Retracer(self._notes).annotate, guard.paths), default="")
        return guard

    def _trains(self, guard: Guard) -> bool:
        """A backward pass that is for no variable makes a saliency map, say."""
        passes = [taken for path in guard.paths for taken in self._notes.on(path[-1], Pass)]
        return not passes or any(taken.variables for taken in passes)

    def _replay(self, plan: StepPlan, step: int, sums: Array, values: Values, before: Sequence[Any]) -> None:
        sent = dict(zip(plan.sent, values, strict=True))
        sent |= {ref: sent[ref].copy() for ref in plan.batch}
        facts = facts_of(step, [sent[ref] for ref in plan.batch], plan.replicas)
        graph, replay = Graph.of(Library(), plan.function), Replay(tracer := Tracer(), plan.compiled)
        known = _captured(plan, replay) | {ref: replay.given(sent[ref], "input") for ref in plan.batch}
        known |= {ref: replay.given(sent[ref], "result") for ref in plan.settings + plan.draws}
        known |= {ref: replay.read(graph.nodes[ref.partition(":")[0]], sent[ref]) for ref in plan.reads}
        known |= {ref: replay.variable(sent[ref]) for ref in plan.variables}
        try:
            wanted = [Tensor(graph, ref) for ref in plan.steep + plan.losses + plan.gradients]
            slots = replay.run(graph, known, wanted)[len(plan.steep) :]
            why_not = _GAPS.format(replay.gaps[0]) if replay.gaps else _NO_RECURRENCE
        except OpFailed as failure:
            slots, why_not = [], _GAPS.format(failure.execution.op)
        except TooLarge:
            slots, why_not = [], _TOO_LARGE
        if slots and not replay.gaps and not np.isnan(sums).any():
            why_not = ""  # If no infinity is found, nothing overflowed but the guard's own sum.
        found, count = [slot.value for slot in slots], len(plan.losses)
        losses = [value for value in found[:count] if value.array is not None and value.array.size == 1]
        self._judge.traced(losses, found[count:], facts, why_not, arrays_of(before))
        tracer.release()

    def _replay_failure(self, error: Any) -> None:
        """Few errors come after an update, so the program's variables are still those of the step."""
        step, plan, batch = self._batches[-1]
        facts, failure = facts_of(step, arrays := arrays_of(batch), plan.replicas), None
        try:
            _run_live(Replay(Tracer()), plan, arrays)
        except OpFailed as caught:
            failure = caught
        except TooLarge:
            pass
        if failure is None:
            said = f"{said_by(error)} It did not recur when the step was replayed op by op."
            self._judge.failed(wording.step_failed(said, facts, Place(source=nearest())))
        elif not self._judge.lookup(Lookup.of(failure.execution), facts):
            since = self._changes[self._changes[1] != step]
            before = self._shapes_before(plan, failure.execution)
            self._judge.failed(wording.op_error(failure.execution, str(failure), facts, before, since))

    def _shapes_before(self, plan: StepPlan, failed: Execution) -> wording.Shapes | None:
        """What the same node was given in the step before."""
        replay = Replay(Tracer())
        if len(self._batches) > 1 and len(earlier := self._batches[0][2]) == len(plan.batch):
            with suppress(OpFailed, TooLarge):
                _run_live(replay, plan, arrays_of(earlier))
        return next((wording.shapes_of(op) for op in replay.executions if _path(op) == _path(failed)), None)


def _run_live(replay: Replay, plan: StepPlan, batch: Sequence[Array]) -> None:
    known = {ref: replay.given(array, "input") for ref, array in zip(plan.batch, batch, strict=True)}
    replay.run(Graph.of(Library(), plan.function), _captured(plan, replay) | known)


def _captured(plan: StepPlan, replay: Replay) -> dict[str, Slot]:
    return {
        ref: replay.given(tensor, "constant") for ref, tensor in plan.passed.items() if tensor is not None
    }


def _path(execution: Execution) -> object:
    return execution.site.node.path if isinstance(execution.site, NodeSite) else None
