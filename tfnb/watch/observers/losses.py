"""Records each batch's own loss. It is put aside as its step ends, and read later, so that no step waits."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from tfnb._tf.aliases import KerasModel
from tfnb._tf.devices import set_aside
from tfnb._tf.variables import handle_of, read_handles
from tfnb.diagnose.findings.evidence import TrainedGroup
from tfnb.record.recorder import Recorder, Report
from tfnb.runtimes.history import transposed
from tfnb.watch.step import Step, Update, Value

_PENDING_SECONDS = 0.2
_MOST_LATE = 256  # Steps that other threads may take while one runs.
_PRECISION = 0.01  # Of a loss that is worked out from a running total.

_Row = tuple[int, float, float]  # A step's number, the time and the loss.


class BatchLosses:
    def __init__(
        self,
        recorder: Recorder,
        group_of: Callable[[Update, int], TrainedGroup],
        alarm: Callable[[Step], None],
    ) -> None:
        """`alarm` is told of each step whose loss is not finite."""
        self._recorder, self._group_of, self._alarm = recorder, group_of, alarm
        self._pending: deque[tuple[Step, Update, Sequence[Value], float]] = deque()
        self._lock, self._due = threading.RLock(), math.inf  # The first step is checked at once anyway.
        self._recorded: dict[str, set[int]] = {}  # The steps of each series' latest records.

    def add(self, step: Step, update: Update, shares: Sequence[Value]) -> None:
        """Put a step's loss aside.

        `shares` has each replica's part of it, and is empty if it is not known.
        """
        if not (shares and update.variables):  # `inspect` without labels trains no variable, and has no loss.
            return
        entry = step, update, set_aside(shares), (now := time.time())
        if now >= self._due and not step.applied:  # Its update may yet give it another number.
            self.flush()
        self._pending.append(entry)
        if now >= self._due:
            self.flush()

    def fill_in(self, step: Step, losses: Sequence[float]) -> None:
        """Where a step does not show its own losses, those of its copy stand in."""
        if step.loss is None and len(losses) == len(step.program.losses):
            for update, loss in zip(step.program.losses, losses, strict=True):
                self.add(step, update, [loss])
            self.flush()

    def flush(self) -> None:
        with self._lock:
            self._due, series = time.time() + _PENDING_SECONDS, dict[str, list[_Row]]()
            pending = [self._pending.popleft() for _ in range(len(self._pending))]
            for update, alike in groupby(pending, itemgetter(1)):
                rows = [self._read(step, shares, when) for step, _, shares, when in alike]
                self._group_of(update, rows[0][0])  # It begins there, if it is new.
                series.setdefault(self._group_of(update, rows[-1][0]).loss, []).extend(rows)
            for name, rows in series.items():
                self._report(name, sorted(rows, key=itemgetter(0, 1)))

    def _read(self, step: Step, shares: Sequence[Value], when: float) -> _Row:
        loss = sum(map(_mean, shares))
        if step.loss is None or (math.isfinite(step.loss) and not math.isfinite(loss)):
            step.loss = loss
        if not math.isfinite(loss) and step.updates:
            self._alarm(step)
        return step.number, when, loss

    def _report(self, name: str, rows: Sequence[_Row]) -> None:
        """Of a step's losses, the first is recorded. Those of threads that share a model may come late."""
        recorded, firsts = self._recorded.get(name, ()), dict[int, _Row]()
        for row in rows:
            if row[0] not in recorded:
                firsts.setdefault(row[0], row)
        if firsts:
            oldest = rows[-1][0] - _MOST_LATE
            self._recorded[name] = {number for number in (*recorded, *firsts) if number > oldest}
            steps, times, losses = transposed([*firsts.values()])
            with np.errstate(over="ignore"):
                column = list(np.array(losses, np.float32))
            self._recorder.report_steps(Report({name: column}, steps, times, "train"))


class Spikes:
    """Detects losses that leap above the recent ones.

    The threshold rises with each, so that few are copied.
    """

    def __init__(self) -> None:
        self._recent, self._factor, self._first = deque[float](maxlen=50), 2.5, 0.0
        self._latest = 0.0  # The size of the previous loss, if that was a spike.
        self._number = -1

    def is_spike(self, step: Step) -> bool:
        """Only the first pass of a step counts. Another may have a loss of quite another size."""
        if step.loss is None or step.number == self._number:
            return False
        size, recent, self._number = abs(step.loss), self._recent, step.number
        self._first, level = self._first or size, size / self._factor
        spike = len(recent) > 2 and (level > recent[-1] or level > recent[-2]) and size > self._latest
        spike = spike and level > sorted(recent)[-2]  # One huge spike must not hide the next.
        if size > 3 * self._first > 0:  # A loss may also creep up.
            spike, self._first = True, math.inf
        self._factor *= 1.1 if spike else 1
        self._latest = size if spike else 0.0
        recent.append(size)
        return spike


class RunningTotal:
    """Keras's running total of the loss.

    Where no twin may return a step's loss, it is the total's increase.
    """

    def __init__(self, model: KerasModel) -> None:
        tracker = next((metric for metric in model.metrics if metric.name == "loss"), None)
        parts = (handle_of(getattr(tracker, name, None)) for name in ("total", "count"))
        self._handles = {place: handle for place, handle in enumerate(parts) if handle is not None}
        self._before = self._read()

    def gain(self) -> list[float]:
        """The mean loss since this object was made, or nothing once the total is too large to show it."""
        if len(before := self._before) < 2:
            return []
        total, count = (now - then for now, then in zip(self._read(), before, strict=True))
        too_coarse = np.spacing(np.float32(abs(before[0]))) > _PRECISION * abs(total)
        return [total / count] if count > 0 and math.isfinite(before[0]) and not too_coarse else []

    def _read(self) -> list[float]:
        return [float(value) for value in read_handles(self._handles).values()]


def _mean(share: Value) -> float:
    return float(share if getattr(share, "ndim", 0) == 0 else np.mean(np.asarray(share), dtype=np.float64))
