"""Guards every training step under `--watch`, and traces the first bad one to its origin.

`graphs` guards traced and compiled steps, and replays the bad one. `tapes` follows eager steps, which need no
replay. Both ask `judge`, which decides what is worth a finding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tfnb._tf.hooks import once_imported
from tfnb.record.recorder import Recorder


@contextmanager
def guard(recorder: Recorder) -> Iterator[None]:
    """Give `recorder` a finding for each kind of thing that goes wrong in the block's training steps."""

    def close(finish: Callable[[], None]) -> None:
        with recorder.guard("looking at the last step's update"):
            finish()

    def start() -> None:
        with recorder.guard("starting to guard training"):
            from tfnb.runtimes.guarding.graphs import GraphSteps
            from tfnb.runtimes.guarding.judge import Judge
            from tfnb.runtimes.guarding.tapes import EagerSteps

            stack.callback(close, (judge := Judge(recorder)).close)
            stack.enter_context(GraphSteps(recorder, judge).guarding())
            stack.enter_context(EagerSteps(recorder, judge).guarding())

    with ExitStack() as stack, once_imported("tensorflow", start):
        yield
