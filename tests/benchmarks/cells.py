"""Whole training cells, timed as a user would: a new process, a new model, the training, and the report."""

import sys
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tfnb
from tests.benchmarks.turns import timed
from tfnb.record.clock import next_sample

BATCH = 32
RNG = np.random.default_rng(0)
SPARSE = "sparse_categorical_crossentropy"

SHORT = "A cell of under a second"

CALLBACKS = []  # Of each `fit`.


@contextmanager
def with_tensorboard():
    """Keras's callback, writing histograms of the weights at the steps that `--watch` samples."""

    class Histograms(keras.callbacks.TensorBoard):
        step = due = 0

        def on_train_batch_end(self, batch, logs=None):
            if self.step == self.due:
                self._log_weights(self.step)  # What `histogram_freq` calls, after an epoch.
                self.due = next_sample(self.step, None)
            self.step += 1

    with tempfile.TemporaryDirectory() as folder:
        CALLBACKS.append(Histograms(folder, write_graph=False))
        yield


WAYS = {
    "plain": nullcontext,
    "bare": lambda: tfnb.capture(),
    "watch": lambda: tfnb.capture(watch=True),
    "unsampled": lambda: tfnb.capture(watch=True, every=10**9),
    "tensorboard": with_tensorboard,
    "check": lambda: nullcontext(tf.debugging.enable_check_numerics()),
}


def table(rows, columns, classes=10):
    x = RNG.normal(size=(rows, columns)).astype("float32")
    return x, x[:, :classes].argmax(1)


def mlp(*widths):
    hidden = (layers.Dense(width, "relu") for width in widths[1:])
    return keras.Sequential([keras.Input(widths[:1]), *hidden, layers.Dense(10, "softmax")])


def fitting(make, x, y, epochs, jit_compile=False, optimizer="adam", steps_per_execution=1):
    def train():
        model = make()
        options = {"jit_compile": jit_compile, "steps_per_execution": steps_per_execution}
        model.compile(optimizer, SPARSE, metrics=["accuracy"], **options)
        model.fit(x, y, batch_size=BATCH, epochs=epochs, validation_split=0.1, verbose=0, callbacks=CALLBACKS)

    return train


def looping(wrap, steps):
    x, y = table(BATCH * 500, 128)

    def train():
        model, optimizer = mlp(128, 256, 256), keras.optimizers.Adam()

        @wrap
        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(
                    keras.losses.sparse_categorical_crossentropy(y, model(x, training=True))
                )
            optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
            return loss

        for batch in tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH).repeat().take(steps):
            step(*batch)

    return train


def gan(steps):
    """Its noise comes from a stateful op, so tfnb keeps that with every step."""
    real = table(64, 32)[0]

    def train():
        generator, critic = (
            keras.Sequential([keras.Input((size,)), layers.Dense(256, "relu"), layers.Dense(width)])
            for size, width in ((16, 32), (32, 1))
        )
        optimizers = keras.optimizers.Adam(1e-4), keras.optimizers.Adam(1e-4)

        @tf.function
        def step(real):
            with tf.GradientTape(persistent=True) as tape:
                fake = critic(generator(tf.random.normal((64, 16))))
                losses = tf.nn.softplus(-fake), tf.nn.softplus(fake) + tf.nn.softplus(-critic(real))
                losses = list(map(tf.reduce_mean, losses))
            for model, optimizer, loss in zip((generator, critic), optimizers, losses, strict=True):
                optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

        for _ in range(steps):
            step(real)

    return train


def tokens(rows, length, vocabulary):
    x = RNG.integers(0, vocabulary, (rows, length))
    return x, x[:, -1] % 10


def images(rows, side):
    x = RNG.random((rows, side, side, 3), "float32")
    return x, (x[:, :4, :4].mean((1, 2, 3)) * 100).astype(int) % 10


def lstm():
    stack = layers.Embedding(50_000, 64), layers.LSTM(64), layers.Dense(10, "softmax")
    return keras.Sequential([keras.Input((50,), dtype="int32"), *stack])


def mobilenet():
    return keras.applications.MobileNetV2((32, 32, 3), weights=None, classes=10)


def convnet():
    blocks = [
        layer
        for width in (16, 32, 64)
        for layer in (
            layers.Conv2D(width, 3, padding="same"),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.MaxPool2D(),
        )
    ]
    ending = layers.Flatten(), layers.Dropout(0.3), layers.Dense(10, "softmax")
    return keras.Sequential([keras.Input((32, 32, 3)), *blocks, *ending])


def transformer():
    h = layers.Embedding(2000, 64)(given := keras.Input((32,), dtype="int32"))
    for _ in range(2):
        h = layers.LayerNormalization()(h + layers.MultiHeadAttention(4, 16, dropout=0.1)(h, h))
        h = layers.LayerNormalization()(h + layers.Dense(64)(layers.Dense(256, "gelu")(h)))
    return keras.Model(given, layers.Dense(10, "softmax")(layers.GlobalAveragePooling1D()(h)))


# Each makes the data, and gives the cell. They take 10 to 20 s, but for the last.
CELLS = {
    "MLP 64-64-32": lambda: fitting(lambda: mlp(64, 64, 32), *table(64_000, 64), 11),
    "MLP 256-768-768": lambda: fitting(lambda: mlp(256, 768, 768), *table(32_000, 256), 6),
    "MLP 256-768-768 under XLA": lambda: fitting(lambda: mlp(256, 768, 768), *table(32_000, 256), 7, True),
    "Embedding of 50,000 and an LSTM": lambda: fitting(lstm, *tokens(8_000, 50, 50_000), 5),
    "MobileNetV2": lambda: fitting(mobilenet, *images(1_600, 32), 3),
    "Three convolutions with normalisation": lambda: fitting(convnet, *images(8_000, 32), 7),
    "Transformer of two blocks": lambda: fitting(transformer, *tokens(12_000, 32, 2000), 3),
    "Custom loop, traced": lambda: looping(tf.function, 22_000),
    "Custom loop, eager": lambda: looping(lambda step: step, 1_500),
    "A small GAN": lambda: gan(25_000),
    "MLP 64-128-128, 32 steps a call": lambda: fitting(
        lambda: mlp(64, 128, 128), *table(64_000, 64), 22, steps_per_execution=32
    ),
    SHORT: lambda: fitting(lambda: mlp(64, 64, 32), *table(1_600, 64), 2),
}


class Late(keras.callbacks.Callback):
    """Leaves out the first epoch, with its tracing, and the look at the last step."""

    def __init__(self, clock):
        self._clock = clock

    def on_epoch_end(self, epoch, logs=None):
        if epoch == 0:
            self._clock.enter_context(timed())
        elif epoch == self.params["epochs"] - 1:
            self._clock.close()


def run_cell(name, way):
    """A way that ends in " late" is timed only for its later epochs."""
    keras.utils.set_random_seed(0)
    train, (way, _, late) = CELLS[name](), way.partition(" ")
    with ExitStack() as clock:
        if late:
            CALLBACKS.append(Late(clock))
        else:
            clock.enter_context(timed())
        with WAYS[way]() as run:
            train()
        if run is not None:
            str(run)
            assert {notice.code for notice in run.notices} <= {"thinned"}, run.notices


if __name__ == "__main__":
    run_cell(*sys.argv[1:])
