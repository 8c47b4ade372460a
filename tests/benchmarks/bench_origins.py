"""What following `fit` and guarding its steps cost, and how long the replay of a bad step takes."""

import time
from contextlib import contextmanager, nullcontext
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tfnb
from tests.benchmarks.harness import Result, against, best_times
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording
from tfnb.runtimes.guarding import guard
from tfnb.runtimes.hub import HUB

STEPS = 120


def mlp():
    return keras.Sequential(
        [keras.Input((16, 64)), layers.Flatten(), *(layers.Dense(768, "relu") for _ in "ab")]
    )


def convolutional():
    convolutions = (layers.Conv1D(128, 5, activation="relu", padding="same") for _ in "abc")
    return keras.Sequential([keras.Input((16, 64)), *convolutions, layers.BatchNormalization()])


def transformer():
    h = x = keras.Input((16, 64))
    for _ in range(2):
        h = layers.LayerNormalization()(h + layers.MultiHeadAttention(4, 16, dropout=0.1)(h, h))
        h = layers.LayerNormalization()(h + layers.Dense(64)(layers.Dense(256, "gelu")(h)))
    return keras.Model(x, h)


def fitter(body, jit_compile):
    """Gives a function that fits within a context, on data that it may be given."""
    model = keras.Sequential([body(), layers.Flatten(), layers.Dense(1)])
    model.compile("adam", "mse", jit_compile=jit_compile)
    ordinary = np.random.default_rng(0).random((32 * STEPS, 16, 64), "float32")

    def fit(context, x=ordinary):
        with context():
            model.fit(x, x[:, 0, 0], batch_size=32, verbose=0)

    return fit


@contextmanager
def guarded():
    """The part of `watch=True` that finds origins, without the series of weights and gradients."""
    recorder = Recorder(Recording())
    with HUB.recording(recorder), guard(recorder):
        yield recorder.recording


@contextmanager
def checking_numerics():
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


def measure():
    for body in (mlp, convolutional, transformer):
        for jit_compile in (False, True):
            fit, name = fitter(body, jit_compile), f"{body.__name__}{' under XLA' * jit_compile}"
            works = [partial(fit, context) for context in (nullcontext, tfnb.capture, guarded)]
            works += [] if jit_compile else [partial(fitter(body, False), checking_numerics)]
            plain, followed, ours, *theirs = best_times(*works, rounds=5)
            yield Result(f"history, {name}", followed / plain, at_most=1.03, detail=against(followed, plain))
            beside = "".join(f"; enable_check_numerics {one / plain:.2f}×" for one in theirs)
            yield Result(f"guard, {name}", ours / plain, at_most=1.15, detail=against(ours, plain) + beside)
    yield Result("seconds that a bad step of the transformer adds", replay_seconds(), at_most=2, unit=" s")


def replay_seconds():
    fit, x = fitter(transformer, True), np.ones((32, 16, 64), "float32")
    with guarded() as recording:
        fit(nullcontext, x)
        x[3, 5, 7], start = np.nan, time.perf_counter()
        fit(nullcontext, x)
        seconds = time.perf_counter() - start
    assert recording.findings["non-finite"].origin.index[1:] == (5, 7)
    return seconds
