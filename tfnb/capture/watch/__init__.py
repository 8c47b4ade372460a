"""`--watch`: a model's weights, gradients and updates as series, and a report on its training.

`inventory` finds the variables, `watcher` sees the steps, eagerly or through `flow` and `taps` in graphs, and
`ledger` keeps the account. `tfnb.testing.check_training` uses the same parts, and `restoring`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tfnb.capture.importing import once_imported
from tfnb.record.findings import Findings
from tfnb.record.recorder import Recorder


@contextmanager
def watch(recorder: Recorder, name: str, find: Callable[[], object]) -> Iterator[None]:
    """Follow the model that `find` gives, which may be another one, or none yet, at each call."""

    close: Callable[[], Findings] | None = None

    def conclude() -> None:
        with recorder.guard("reporting on the watched model"):
            recorder.conclude(never_found(name) if close is None else close())

    def start() -> None:
        nonlocal close
        with recorder.guard("starting to watch the model"):
            from tfnb.capture.functions import also
            from tfnb.capture.watch.watcher import Watcher

            watcher = Watcher(name, find, recorder)
            close = watcher.close
            stack.enter_context(watcher.listening())
            stack.enter_context(also(watcher.calling))

    with ExitStack() as stack:
        stack.callback(conclude)
        with once_imported("tensorflow", start):
            yield


def never_found(name: str) -> Findings:
    remark = f"{name!r} never held a model with variables. Watch a Keras model, a tf.Module, or variables."
    return Findings((), remark=remark)
