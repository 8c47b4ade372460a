"""Models to time `fit` on, and what a user would turn on instead of `--watch`."""

import gc
import tempfile
import time
from contextlib import contextmanager, nullcontext

import keras
import numpy as np
import tensorflow as tf
from keras import layers

BATCH = 32


def mlp(*widths):
    hidden = (layers.Dense(width, "relu") for width in widths[1:])
    return keras.Sequential([keras.Input(widths[:1]), *hidden, layers.Dense(1)])


def convolutional():
    convolutions = (layers.Conv1D(128, 5, activation="relu", padding="same") for _ in "abc")
    ending = layers.BatchNormalization(), layers.Flatten(), layers.Dense(1)
    return keras.Sequential([keras.Input((16, 64)), *convolutions, *ending])


def transformer():
    h = x = keras.Input((16, 64))
    for _ in range(2):
        h = layers.LayerNormalization()(h + layers.MultiHeadAttention(4, 16, dropout=0.1)(h, h))
        h = layers.LayerNormalization()(h + layers.Dense(64)(layers.Dense(256, "gelu")(h)))
    return keras.Model(x, layers.Dense(1)(layers.Flatten()(h)))


def many_small(variables):
    """Rows of ten layers side by side, since Keras cannot build a chain of 500."""
    x = keras.Input((16,))
    ends = []
    for _ in range(variables // 20):
        h = x
        for width in [16] * 9 + [1]:
            h = layers.Dense(width, "tanh" if width > 1 else None)(h)
        ends.append(h)
    return keras.Model(x, layers.Average()(ends))


class _End(keras.callbacks.Callback):
    def on_train_end(self, logs=None):
        self.time = time.perf_counter()


class Fit:
    """A compiled model, and its data."""

    def __init__(self, model, steps, jit_compile=False, optimizer="adam"):
        self.model, self.steps = model, steps
        self.x = (
            np.random.default_rng(0).normal(size=(BATCH * steps, *model.input_shape[1:])).astype("float32")
        )
        self.y = self.x.reshape(len(self.x), -1)[:, :1].copy()
        model.compile(optimizer, "mse", jit_compile=jit_compile)
        self._weights = model.get_weights()

    def seconds(self, context=nullcontext, callbacks=()):
        """Of all the steps from the first weights, with the opening and closing of `context`.

        A `fit` that is over may wait for a sleeping thread of tf.data, for as long again. That is left out.
        """
        self.model.set_weights(self._weights)
        gc.collect()
        start, end = time.perf_counter(), _End()
        with context():
            self.model.fit(self.x, self.y, batch_size=BATCH, verbose=0, callbacks=[*callbacks, end])
            waited = time.perf_counter() - end.time
        return time.perf_counter() - start - waited

    def with_tensorboard(self, every):
        """Keras's callback, writing histograms of the weights at every so many steps."""

        class Histograms(keras.callbacks.TensorBoard):
            def on_train_batch_end(self, batch, logs=None):
                super().on_train_batch_end(batch, logs)
                if batch % every == 0:
                    self._log_weights(batch)  # What `histogram_freq` calls, after an epoch.

        with tempfile.TemporaryDirectory() as folder:
            return self.seconds(callbacks=[Histograms(folder, write_graph=False)])


@contextmanager
def checking_numerics():
    """It works on what is traced within it, so give it a model of its own. It fails under XLA."""
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


def mean_of(rounds, *works):
    """What each gives. They take turns, after a round in which all is traced and compiled.

    On a shared machine the best round would be that of whichever work met its one quiet moment.
    """
    return np.mean([[work() for work in works] for _ in range(rounds + 1)][1:], axis=0)
