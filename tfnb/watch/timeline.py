"""The recent steps of one model, from which a copy can be brought to any of them.

A snapshot is all of a step's variables, the optimizer's and the seeds too. It is taken every so many steps,
and the steps between keep only their batches and whatever something else has written meanwhile, as a callback
may. On the host a snapshot is not a copy: TensorFlow makes one when the step writes a variable that is held.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple

from msgspec.structs import replace

from tfnb._tf.aliases import AtomicFunction, Handle
from tfnb._tf.devices import accelerators, fresh_handle, on_host, peak_bytes
from tfnb._tf.steps import size_of
from tfnb._tf.variables import Key, read_handles
from tfnb.graph.view import Graph
from tfnb.watch.copies import CopyVariable, advance
from tfnb.watch.step import Program, Step, Values

RECENT = 50  # So many steps are kept if they fit.

_LONGEST_STRETCH = 256  # Between two snapshots.
_FEW_STEPS = 4  # Too few to time.
_MOST_FUNCTIONS = 4
_SHARE = 0.01  # Of the time, for snapshots that are probably not needed.
_BYTES_A_SECOND, _SECONDS_A_VARIABLE = 1.5e9, 3e-5  # Of taking a snapshot and checking it.


@dataclass(frozen=True, eq=False)
class Binding:
    """The variables that a traced step runs on."""

    handles: Mapping[Key, Handle]
    written: frozenset[Key]  # By the step itself.
    looked_at: frozenset[Key]  # Those that its losses and gradients need, and those that it trains.
    repeatable: bool  # A copy draws the same numbers, so it can go forward from a snapshot.


class Moment(NamedTuple):
    """A step with the variables as they were before it. They are not `exact` if they are a guess."""

    step: Step
    values: Values
    exact: bool

    def kept(self) -> Step:
        """The step with a full snapshot of its own, so that it can be copied without its timeline."""
        program = self.step.program
        step = replace(self.step, describe=lambda: program, given=self.step.given[:], after=None)
        step.values, step.whole, step.exact = dict(self.values), True, self.exact
        step.move_to_host()
        return step


class Timeline:
    """One model's recent steps. A checkpoint is where a snapshot is taken and older steps may be dropped."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.count = 0  # Of all the steps that there were.
        self.handles: dict[Key, Handle] = {}
        self.functions: dict[Program, tuple[AtomicFunction, Collection[Graph]]] = {}  # See `hold`.
        self.stale: set[Key] = set()  # Written by something else since the latest step.
        self.budget = 0  # The bytes that it may keep alive, though it always keeps one snapshot.
        self.is_stretched = False  # Enough steps or bytes have built up for the next checkpoint.
        self._binding: Binding | None = None  # That of the latest step, if a copy can go on from it.
        self._known: set[Key] = set()  # The variables that a copy would have by now.
        self._stretch = self._stretch_bytes = 0  # Steps and bytes since the latest checkpoint.
        self._interval, self._snapshot_seconds, self._snapshot_bytes = 16, 0.0, 0
        self._began = self._forward_seconds = 0.0
        self._self_contained = False  # The latest step has only the variables that a look needs.
        self._host_copies: Values = {}  # Of an accelerator's variables, valid until they are written.
        self._cursor: tuple[int, dict[Key, CopyVariable], bool] | None = None

    def add(self, step: Step, binding: Binding | None, snapshot: bool) -> None:
        """Take in a step that is about to run. One that is `whole` by itself has no `binding`."""
        step.index, self.count = self.count, self.count + 1
        if binding and (snapshot or self.stale or self._self_contained or binding is not self._binding):
            self._read_variables(step, binding, snapshot)
        else:
            self._stretch_bytes += step.size
        if accelerators():
            self._spare_device(step, binding)
        self._binding, self._stretch = binding, self._stretch + 1
        self.is_stretched = self._stretch >= self._interval or 2 * self._stretch_bytes > self.budget
        self.steps.append(step)

    def hold(self, program: Program, function: AtomicFunction, graphs: Collection[Graph]) -> None:
        """Keep the latest few functions alive. Each takes copies forward, and knows its `graphs`' lines.

        One that calls Python or reads an iterator is not kept, since it may hold the model or its input.
        """
        self.functions[program] = function, graphs
        if any("PyFunc" in op.type or "Iterator" in op.type for op in program.all_ops()):
            self._release(program)
        if len(self.functions) > _MOST_FUNCTIONS:
            self._release(oldest := next(iter(self.functions)))
            del self.functions[oldest]

    def checkpoint(self, is_end_known: bool) -> None:
        """Drop the steps that are no longer recent or do not fit, and choose the next interval.

        A snapshot costs `c`. To go one step forward costs `s` in all: once at the end, and as often as a copy
        has had to so far. With a snapshot in every `k` of `n` steps, `n·c/k + s·k/2` is least at
        `k = √(2nc/s)`. If the last step is known, it has a snapshot of its own, and the others need only keep
        the search for a NaN short.
        """
        now = time.monotonic()
        if self._binding is None:
            self._interval = RECENT
        elif self._stretch > _FEW_STEPS:
            step_seconds = max(now - self._began, 1e-6) / self._stretch
            best = math.sqrt(2 * self.count * self._snapshot_seconds / (step_seconds + self._forward_seconds))
            best = max(best, self._snapshot_seconds / step_seconds / _SHARE) if is_end_known else best
            self._interval = min(max(round(best), 5), _LONGEST_STRETCH)
        self._stretch, self._stretch_bytes, self._began = 0, 0, now
        size, kept = self._snapshot_bytes if self._binding else 0, len(self.steps)
        for place in reversed(range(len(self.steps))):
            size += (step := self.steps[place]).size
            if step.whole:
                if len(self.steps) - kept >= RECENT or 2 * size > self.budget:
                    break
                kept = place
        del self.steps[:kept]
        if not self.steps:
            self._binding = None

    def excerpt(self) -> Timeline:
        """The timeline as it is now, for steps that can be looked at only later."""
        excerpt = copy.copy(self)
        excerpt.steps, excerpt._host_copies = self.steps[:], {}
        return excerpt

    def interrupt(self) -> None:
        """Make the next step take a snapshot.

        No copy can go on from the latest step, as when that has failed.
        """
        self._binding, self._host_copies = None, {}

    def moment(self, step: Step, wanted: Iterable[Key]) -> Moment | None:
        """A step with its `wanted` variables, or None if its snapshot has gone.

        Asking in order is quickest.
        """
        if step.whole:
            return Moment(step, {key: step.values[key] for key in wanted if key in step.values}, step.exact)
        if not self.steps or (place := step.index - self.steps[0].index) < 0:
            return None
        start = next((at for at in range(place, -1, -1) if self.steps[at].whole), -1)
        if self._cursor is not None and start <= self._cursor[0] - self.steps[0].index <= place:
            index, variables, exact = self._cursor
            start = index - self.steps[0].index
        elif start < 0:
            return None
        else:
            variables, exact = self._start_copy(self.steps[start]), self.steps[start].exact
        has_room = start < place and self._fits(size_of(variable.read() for variable in variables.values()))
        began = time.monotonic()
        for at in range(start, place):
            exact &= advance(self.steps[at], variables, has_room)
            variables.update((key, CopyVariable(value)) for key, value in self.steps[at + 1].values.items())
        if place - start > _FEW_STEPS:
            self._forward_seconds += (time.monotonic() - began) / (place - start)
        self._cursor = step.index, variables, exact
        values = {key: on_host(variables[key].read()) for key in wanted if key in variables}
        return Moment(step, values, exact and all(value is not None for value in values.values()))

    def nearest_values(self, step: Step) -> Values:
        """The variables of the latest snapshot up to a step, for where it is not worth going forward."""
        earlier = (kept for kept in reversed(self.steps) if kept.whole and kept.index <= step.index)
        return next(earlier, step).values

    def after(self, step: Step, wanted: Collection[Key]) -> Moment | None:
        """The variables as a step left them. Call it only between steps."""
        kept = step.after or {}
        if kept and all(key in kept for key in step.trained):
            return Moment(step, kept, step.exact)
        if step.index == self.count - 1:
            return Moment(step, self.read(wanted) | kept, True)
        place = step.index + 1 - self.steps[0].index if self.steps else -1
        later = self.moment(self.steps[place], wanted) if place >= 0 else None
        return later and later._replace(values=later.values | kept)

    def last_pass_of(self, step: Step) -> Step:
        """The last of the steps that share a number with this one, and so its update."""
        for later in self.steps:
            if later.number == step.number and later.index == step.index + 1 and not step.applied:
                step = later
        return step

    def keep_after(self, latest: Step, keys: Iterable[Key]) -> int:
        """Keep some variables as the latest step has left them. Gives the bytes of those that are new."""
        kept = latest.after or {}
        latest.after = kept | (new := self.read([key for key in keys if key not in kept]))
        return size_of(new.values())

    def read(self, keys: Collection[Key]) -> Values:
        """Variables as they are now, on the host.

        From an accelerator, each value is transferred only once.
        """
        if not accelerators():
            return self._in_place(keys)
        copies = self._host_copies if self._binding is not None else {}
        lacking = self._in_place(key for key in keys if key not in copies or key in self.stale)
        copies.update((key, on_host(value)) for key, value in lacking.items())
        return {key: copies[key] for key in keys if key in copies}

    def weights(self, step: Step) -> Values:
        """The variables that a step trains, as they are now.

        They leave a device only if a snapshot needs them.
        """
        return self._in_place(step.trained) if step.is_eager else self.read(step.trained)

    def reachable(self) -> Iterator[Step]:
        return dropwhile(lambda step: not step.whole, self.steps[:])

    def close(self) -> None:
        """No step will follow. Those that are kept no longer hold the user's variables."""
        self.handles, self.functions, self._binding, self._host_copies = {}, {}, None, {}
        if sum(step.size for step in self.steps) > self.budget:
            self.steps = []
        for step in self.steps if accelerators() else ():
            step.move_to_host()

    def rest(self) -> None:
        """Let go of the copy that has gone forward."""
        self._cursor = None

    def _release(self, program: Program) -> None:
        for graph in self.functions[program][1]:
            graph.keep_traces()
        self.functions[program] = None, ()

    def _in_place(self, keys: Iterable[Key]) -> Values:
        return read_handles({key: self.handles[key] for key in keys if key in self.handles})

    def _fits(self, size: int) -> bool:
        """Whether so many more bytes would raise an accelerator's peak by a quarter at most."""
        return not accelerators() or size <= self.budget or 5 * size <= peak_bytes()

    def _spare_device(self, step: Step, binding: Binding | None) -> None:
        """Keep little of a step that is about to run on an accelerator, and forget what it will write."""
        if binding is not None and self._fits(step.size - step.whole * self._snapshot_bytes):
            step.given[:] = map(fresh_handle, step.given)
        elif binding is not None or not self._fits(step.size):
            step.move_to_host()
        for key in self._host_copies.keys() & binding.written if binding else list(self._host_copies):
            del self._host_copies[key]

    def _start_copy(self, step: Step) -> dict[Key, CopyVariable]:
        """The variables that a copy starts with.

        A snapshot too large to hold twice is moved into the copy.
        """
        variables = {key: CopyVariable(value) for key, value in step.values.items()}
        if step.size > self.budget:
            step.values, step.whole, step.size, self._binding = {}, False, 0, None
        return variables

    def _read_variables(self, step: Step, binding: Binding, snapshot: bool) -> None:
        if binding is not self._binding:
            self.handles.update(binding.handles)
        if snapshot or self._binding is None or self._self_contained:
            step.values, step.whole = self.read(binding.looked_at), True
            if snapshot or self.stale or binding is not self._binding:
                self._complete_snapshot(step, binding)
            step.size += self._snapshot_bytes
            self._stretch_bytes += step.size - (0 if self._stretch else self._snapshot_bytes)
        else:
            step.values = self.read((binding.handles.keys() - self._known) | (self.stale & self._known))
            step.size += size_of(step.values.values())
            self._known.update(step.values)
            self._stretch_bytes += step.size
        while self.stale:
            self._host_copies.pop(self.stale.pop(), None)

    def _complete_snapshot(self, step: Step, binding: Binding) -> None:
        """Add what it takes to go forward from a step, unless that is of no use, and note the cost."""
        # Where a copy would draw other numbers, each step has weights of its own, if they are few.
        own = (step.values[key] for key in binding.written if key in step.values)
        self._self_contained = not binding.repeatable and 8 * size_of(own) <= self.budget
        if not self._self_contained:
            step.values |= self.read(binding.handles.keys() - binding.looked_at)
        self._known, changing = set(step.values), binding.written | self.stale
        self._snapshot_bytes = size = size_of(step.values[key] for key in changing if key in step.values)
        self._snapshot_seconds = size / _BYTES_A_SECOND + len(step.values) * _SECONDS_A_VARIABLE
