"""The runtime for training: a watched model's weights, gradients and updates as series, and a report on them.

`inventory` finds the variables, `watcher` sees the steps, and `ledger` keeps the account.
`tfnb.testing.check_training` uses the same parts, and `restoring`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from tfnb._tf.hooks import once_imported
from tfnb.record.recorder import Recorder
from tfnb.record.verdicts import Verdicts
from tfnb.runtimes.hub import HUB


@contextmanager
def watch(recorder: Recorder, name: str, find: Callable[[], object]) -> Iterator[None]:
    """Follow the model that `find` gives, which may be another one, or none yet, at each call."""
    close: Callable[[], Verdicts] = partial(never_found, name)

    def conclude() -> None:
        with recorder.guard("reporting on the watched model"):
            recorder.conclude(close())

    def start() -> None:
        nonlocal close
        with recorder.guard("starting to watch the model"):
            from tfnb.runtimes.watch.watcher import Watcher

            watcher = Watcher(name, find, HUB.functions.twins.notes, recorder)
            close = watcher.close
            stack.enter_context(watcher.listening())
            stack.enter_context(HUB.functions.advised_by(watcher.calling))

    with ExitStack() as stack:
        stack.callback(conclude)
        with once_imported("tensorflow", start):
            yield


def never_found(name: str) -> Verdicts:
    remark = f"{name!r} never held a model with variables. Watch a Keras model, a tf.Module, or variables."
    return Verdicts((), remark=remark)
