"""Times several fits, each in a process of its own. They take turns, a few steps at a time.

A shared machine changes its speed by a third from one second to the next. Whole fits in turn meet different
speeds, and their ratio then moves by more than tfnb costs.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import keras

_STEPS = 20  # Of one turn.
_PATIENCE = 900  # Seconds, in case another process has failed.


class _Turns(keras.callbacks.Callback):
    def __init__(self, own, following):
        self._own, self._following = own, following
        self.paused = 0.0

    def wait(self):
        if not self._own.acquire(timeout=_PATIENCE):
            raise TimeoutError("Another process has kept its turn.")

    def on_train_batch_begin(self, batch, logs=None):
        if batch % _STEPS == _STEPS // 2:
            start = time.perf_counter()
            self._following.release()
            self.wait()
            self.paused += time.perf_counter() - start


def _mean_seconds(steps, ready, work, own, following):
    make_fit, context = work
    fit, turns = make_fit(), _Turns(own, following)
    rounds = steps // fit.steps
    fit.seconds()
    fit.seconds(context)  # Now all is traced and compiled.
    ready.wait(_PATIENCE)
    turns.wait()
    seconds = sum(fit.seconds(context, [turns]) for _ in range(rounds))
    following.release()
    return (seconds - turns.paused) / rounds


def in_turns(works, steps):
    """The mean of `make_fit().seconds(context)` for each pair, repeated until it has taken so many steps."""
    spawning, count = multiprocessing.get_context("spawn"), len(works)
    with spawning.Manager() as manager, ProcessPoolExecutor(count, spawning) as pool:
        turns = [manager.Semaphore(int(place == 0)) for place in range(count)]
        timed = partial(_mean_seconds, steps, manager.Barrier(count))
        return list(pool.map(timed, works, turns, [*turns[1:], turns[0]]))
