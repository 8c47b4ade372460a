"""What guarding the steps of `fit` costs, and how long the replay of a bad step takes."""

import time
from contextlib import contextmanager, nullcontext
from itertools import product

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tests.benchmarks.harness import Result, against
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording
from tfnb.runtimes.guarding import guard
from tfnb.runtimes.hub import HUB

STEPS, ROUNDS = 150, 5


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


def model_of(body, jit_compile):
    model = keras.Sequential([body(), layers.Flatten(), layers.Dense(1)])
    model.compile("adam", "mse", jit_compile=jit_compile)
    return model


def seconds_to_fit(model, context, x):
    """After one step, in which a twin is made and compiled."""
    with context():
        model.fit(np.ones_like(x[:32]), np.ones(32, "float32"), verbose=0)
        start = time.perf_counter()
        model.fit(x, x[:, 0, 0], batch_size=32, verbose=0)
        return time.perf_counter() - start


@contextmanager
def guarded():
    """The part of `watch=True` that finds origins, without the series of weights and gradients."""
    recorder = Recorder(Recording())
    with HUB.recording(recorder), guard(recorder):
        yield


@contextmanager
def checking_numerics():
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


def measure():
    x = np.random.default_rng(0).random((32 * STEPS, 16, 64), "float32")
    for body, jit_compile in product((mlp, convolutional, transformer), (False, True)):
        model = model_of(body, jit_compile)
        works = [(model, nullcontext), (model, guarded)]
        works += [] if jit_compile else [(model_of(body, False), checking_numerics)]  # It fails under XLA.
        times = [[seconds_to_fit(*work, x) / STEPS for work in works] for _ in range(ROUNDS)]
        plain, ours, *theirs = np.min(times, axis=0)
        beside = "".join(f"; enable_check_numerics {one / plain:.2f}×" for one in theirs)
        work = f"Guarding a step: {body.__name__}{' under XLA' * jit_compile}"
        yield Result(work, ours / plain, at_most=1.15, detail=against(ours, plain) + beside)

    x[3, 5, 7] = np.nan
    seconds = seconds_to_fit(model, guarded, x[:32])
    yield Result("A bad step of that transformer, with its replay", seconds, " s", at_most=2)
