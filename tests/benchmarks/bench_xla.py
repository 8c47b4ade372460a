"""What printing costs a `fit` that XLA compiles, against the same model with no print."""

import keras
import numpy as np
import tensorflow as tf

import tfnb
from tests.benchmarks.harness import Result, against, best_times


class Peek(keras.layers.Layer):
    def call(self, x):
        tf.print("activation", x)
        return x


class Printing(keras.Sequential):
    def compute_loss(self, *args, **kwargs):
        loss = super().compute_loss(*args, **kwargs)
        tf.print("loss", loss)
        return loss


def measure():
    rng = np.random.default_rng(0)
    x, y = rng.random((9600, 256), "float32"), rng.random((9600, 1), "float32")

    def fit(kind, *between):
        first, second = (keras.layers.Dense(768, "relu") for _ in range(2))
        model = kind([keras.Input((256,)), first, *between, second, keras.layers.Dense(1)])
        model.compile("adam", "mse", jit_compile=True)
        return lambda: model.fit(x, y, batch_size=32, verbose=0)

    plain, printing = fit(keras.Sequential), fit(Printing, Peek())

    def captured():
        with tfnb.capture():
            printing()

    base, ours = best_times(plain, captured, rounds=8)
    work = "300 compiled steps of an MLP 256-768-768-1 that prints its loss and an activation"
    yield Result(work, ours / base, at_most=1.15, detail=against(ours, base))
