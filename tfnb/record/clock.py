"""Which training step it is. Steps are counted from 0 in each capture, across all that trains in it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Literal

Phase = Literal["train", "validation", "evaluate", "predict"]

_LONGEST_GAP = 1024


def next_sample(step: int, every: int | None = None) -> int:
    """The first step after `step` that is sampled: each of the first eight, then four for each doubling."""
    gap = every or min(max(1 << step.bit_length() >> 3, 1), _LONGEST_GAP)
    return (step // gap + 1) * gap


@dataclass(eq=False, slots=True)
class Progress:
    """Where the training of one thread stands."""

    step: int | None = None  # The step under way. Outside training, the last training step.
    phase: Phase | None = None
    latest: int | None = None  # The last step that began.
    last: int | None = None  # The step with which a `fit` is expected to end.
    suffix: str | None = None  # What ends the names of the series of the model that Keras trains.
    announced: bool = False  # Keras is in a call of its training function.
    parts: list[Hashable] = field(default_factory=list)  # Of the step under way.


class Clock:
    """Keras announces its steps. Any other loop is known only by the parts of a step that `--watch` sees.

    Threads that train share the count of steps, and each has its own `Progress`. Any other thread, such as
    one on which TensorFlow runs a tap, sees the progress that moved last.
    """

    def __init__(self) -> None:
        self.steps = 0  # How many have begun.
        self._moved = Progress()
        self._threads = threading.local()
        self._lock = threading.RLock()

    @property
    def here(self) -> Progress:
        return getattr(self._threads, "progress", self._moved)

    @property
    def step(self) -> int | None:
        return self.here.step

    @property
    def phase(self) -> Phase | None:
        return self.here.phase

    def own(self) -> Progress:
        """The progress of this thread, which is about to train or evaluate."""
        try:
            self._moved = progress = self._threads.progress
        except AttributeError:
            self._moved = progress = self._threads.progress = Progress(latest=self._moved.latest)
        return progress  # type: ignore[no-any-return]

    def announce(self, progress: Progress) -> int:
        """Keras is about to call its training function on this thread, for one step or several."""
        self._moved, progress.announced = progress, True
        return self._begin(progress)

    def end_call(self, progress: Progress, last: int) -> None:
        """That call has returned, after the step `last`."""
        with self._lock:
            self.steps, progress.latest = max(self.steps, last + 1), last
        self._moved, progress.step, progress.phase, progress.announced = progress, None, None, False

    def enter(self, part: Hashable, progress: Progress) -> int:
        """A part of a step begins, such as a GAN's critic. One that comes round again begins a new step."""
        if part in progress.parts or progress.phase != "train":
            self._begin(progress)
        progress.parts.append(part)
        return progress.step or 0

    def split(self, step: int) -> int:
        """The latest part of `step` has turned out to be a step of its own. Gives its number."""
        if (progress := self.here).step != step or progress.announced:
            return step
        latest = progress.parts[-1:]
        step, progress.parts = self._begin(progress), latest
        return step

    def bookmark(self) -> Callable[[], None]:
        """A function that puts the clock back to where it is now."""
        progress, steps = self.here, self.steps
        then = replace(progress, parts=progress.parts[:])

        def go_back() -> None:
            self._uncount(progress, steps)
            progress.step, progress.phase, progress.latest = then.step, then.phase, then.latest
            progress.parts = then.parts

        return go_back

    def pause(self, phase: Phase | None = None) -> None:
        """No training step is under way on this thread."""
        progress = self.own()
        progress.step, progress.phase, progress.announced = progress.latest if phase else None, phase, False

    def retract(self) -> None:
        """The call that was announced has raised, perhaps only because the data ran out."""
        progress = self.here
        if progress.announced and not progress.parts and progress.step is not None:
            self._uncount(progress, progress.step)
            progress.latest = progress.step - 1 if progress.step else None
        self.pause()

    def _uncount(self, progress: Progress, step: int) -> None:
        """Take back a step, unless another thread has begun one since."""
        with self._lock:
            if progress.latest == step == self.steps - 1:
                self.steps = step

    def _begin(self, progress: Progress) -> int:
        with self._lock:
            step, self.steps = self.steps, self.steps + 1
        progress.step = progress.latest = step
        progress.phase, progress.parts = "train", []
        return step
