"""Bugs that make numbers invalid, or keep a gradient or an update from its variable."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from keras.initializers import RandomNormal
from keras.optimizers import SGD, Adam, AdamW

from tests.trainings import case, data
from tests.trainings.common import (
    SPARSE,
    classify,
    descend,
    fitting,
    from_logits,
    looping,
    misclassified,
    mixed_float16,
    mlp,
    regress,
    relu_conv,
    stack,
    unet,
    unexplained,
)


@case(codes={"non-finite"}, origin="report")
def missing_values_in_a_column(bug):
    """A few cells of the table are empty and were read as NaN."""
    x, y = data.surface()
    x[100:1200:400, 4] = np.nan if bug else 0
    model = mlp(6, 32, 32, 1)
    model.compile(Adam(5e-3), "mse")
    return regress(model, x, y)


@case(codes={"non-finite"}, origin="modern")
def pruned_unit_quantised_with_a_scale_of_zero(bug):
    """After training, one unit is pruned and each is rounded to 8 bits in NumPy, which divides 0 by 0."""
    x, y = data.surface()
    model = mlp(6, 32, 1, activation="tanh")
    model.compile(Adam(2e-2), "mse")

    def train():
        fitting(model, x, y)()
        variable = model.get_layer("hidden0").kernel
        kernel = variable.numpy()
        kernel[:, np.abs(kernel).sum(0).argmin()] = 0
        scale = np.abs(kernel).max(0) / 127 + (0 if bug else 1e-12)
        with np.errstate(invalid="ignore"):
            variable.assign(np.round(kernel / scale) * scale)

    return train, unexplained(model, x, y)


@case(codes={"non-finite"}, origin="modern", layer="attention")
def attention_over_an_empty_text(bug):
    """Padding is masked with minus infinity, and one text is all padding, so its softmax is 0 / 0."""
    x, y = data.topics()
    x[700] = 0

    class Attention(layers.Layer):
        def build(self, shape):
            self.query = self.add_weight(shape=(shape[-1], 1), name="query")

        def call(self, h, tokens):
            scores = tf.where(tokens[..., None] > 0, h @ self.query, -np.inf if bug else -1e9)
            return tf.reduce_sum(tf.nn.softmax(scores, axis=1) * h, 1)

    tokens = keras.Input((12,), dtype="int32")
    h = Attention(name="attention")(layers.Embedding(60, 16, name="tokens")(tokens), tokens)
    model = keras.Model(tokens, layers.Dense(4, name="head")(h))
    model.compile(Adam(1e-2), from_logits(), jit_compile=True)
    return classify(model, x, y)


@case(codes={"out-of-range"}, origin="report", layer="tokens", raises=True)
def vocabulary_without_room_for_padding(bug):
    """Words are numbered from 1, but the table has only as many rows as there are words."""
    x, y = data.topics()
    embedding = layers.Embedding(59 if bug else 60, 16, name="tokens")
    model = stack(
        (12,), embedding, layers.GlobalAveragePooling1D(), layers.Dense(4, "softmax"), dtype="int32"
    )
    model.compile(Adam(1e-2), SPARSE)
    return classify(model, x, y)


@case(codes={"out-of-range"}, origin="modern")
def void_pixels_not_ignored(bug):
    """The masks mark unlabelled pixels with 255, and the compiled loss is not told to ignore them."""
    x, y = data.shapes()
    y[:1280:5, 0, :3] = 255
    image = keras.Input((8, 8, 1))
    model = keras.Model(image, layers.Conv2D(3, 1, name="head")(unet(image, relu_conv)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=None if bug else 255)
    model.compile(Adam(1e-2), loss, jit_compile=True)
    return classify(model, x, y, 2, validate=False)


@case(codes={"op-error"}, origin="report", raises=True)
def batch_size_written_into_a_reshape(bug):
    """A reshape spells out the batch size, which the last batch of the epoch does not have."""
    x, y = data.digits()
    model = mlp(64, 32, 10)
    optimizer = Adam(1e-2)

    @tf.function(input_signature=[tf.TensorSpec((None, 8, 8, 1)), tf.TensorSpec((None,), tf.int64)])
    def step(images, labels):
        with tf.GradientTape() as tape:
            logits = model(tf.reshape(images, (48 if bug else -1, 64)), training=True)
            loss = from_logits()(labels, logits)
        return descend(optimizer, tape, loss, model.trainable_variables)

    return looping(step, x, y, epochs=5, size=48), misclassified(model, x.reshape(-1, 64), y)


@case(codes={"skipped-steps"}, origin="modern")
def loss_scale_far_too_high(bug):
    """The first loss scale is typed as 1e35 for 1e3, and the run ends before it has been halved enough."""
    x, y = data.flat_digits()
    with mixed_float16():
        model = stack((64,), layers.Dense(32, "gelu"), layers.Dense(10, dtype="float32", name="head"))
    optimizer = keras.optimizers.LossScaleOptimizer(Adam(1e-2), initial_scale=1e35 if bug else 1e3)
    model.compile(optimizer, from_logits())
    return classify(model, x, y, 2)


@case(codes={"no-gradient"}, origin="report", raises=True)
def dice_loss_on_thresholded_output(bug):
    """The Dice loss first thresholds the probabilities, as the metric of that name does."""
    x, y = data.tags()

    def dice(labels, output):
        output = tf.cast(output > 0.5, tf.float32) if bug else output
        return 1 - 2 * tf.reduce_sum(labels * output) / (tf.reduce_sum(labels + output) + 1)

    model = mlp(16, 32, 6, last="sigmoid")
    model.compile(Adam(1e-2), dice)
    return classify(model, x, y)


@case(codes={"no-gradient"}, origin="report")
def features_pass_through_numpy(bug):
    """An eager loop centres the encoder's features with NumPy, so only the head learns."""
    x, y = data.clusters()
    encoder = stack(
        (12,), layers.Dense(16, "relu", name="encode"), layers.Dense(4, name="code"), name="encoder"
    )
    head = stack((4,), layers.Dense(4, name="head"), name="classifier")
    optimizer = SGD(0.3)

    def forward(inputs):
        code = encoder(inputs)
        return head(code.numpy() - code.numpy().mean(0) if bug else code - tf.reduce_mean(code, 0))

    def step(inputs, labels):
        with tf.GradientTape() as tape:
            loss = from_logits()(labels, forward(inputs))
        descend(optimizer, tape, loss, encoder.trainable_variables + head.trainable_variables)

    return looping(step, x, y, epochs=2), misclassified(forward, x, y)


@case(codes={"no-gradient"}, origin="modern")
def quantiser_without_straight_through(bug):
    """A scalar quantiser rounds the code, and no straight-through estimator leads back to the encoder."""
    x, y = data.clusters()

    class Quantise(layers.Layer):
        def call(self, h):
            rounded = tf.round(2 * h) / 2
            return rounded if bug else h + tf.stop_gradient(rounded - h)

    model = stack(
        (12,),
        layers.Dense(32, "gelu", name="encode"),
        layers.Dense(3, name="code"),
        Quantise(name="quantise"),
        layers.Dense(32, "gelu", name="decode"),
        layers.Dense(4, name="head"),
    )
    model.compile(AdamW(5e-3), from_logits(), jit_compile=True)
    return classify(model, x, y)


@case(codes={"no-gradient"}, origin="modern", layer="adapted")
def lora_with_both_factors_zero(bug):
    """Both low-rank factors start at zero, so each makes the other's gradient zero for ever."""
    x, y = data.clusters()

    class Adapted(layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight(shape=(12, 8), trainable=False, name="kernel")
            self.a = self.add_weight(shape=(12, 4), initializer="zeros" if bug else "he_uniform", name="a")
            self.b = self.add_weight(shape=(4, 8), initializer="zeros", name="b")

        def call(self, h):
            return tf.nn.gelu(h @ self.kernel + h @ self.a @ self.b)

    model = stack((12,), Adapted(name="adapted"), layers.Dense(4, name="head"))
    model.compile(AdamW(1e-2), from_logits())
    return classify(model, x, y, 6)


@case(codes={"not-updated"}, origin="report")
def first_weights_missing_from_the_list(bug):
    """The list of variables is written by hand, and a layer that was added later is not in it."""
    x, y = data.surface()
    w1, b1 = (
        tf.Variable(tf.random.normal((6, 16), stddev=0.3), name="w1"),
        tf.Variable(tf.zeros(16), name="b1"),
    )
    w2, b2 = (
        tf.Variable(tf.random.normal((16, 1), stddev=0.3), name="w2"),
        tf.Variable(tf.zeros(1), name="b2"),
    )
    optimizer = Adam(1e-2)

    def forward(inputs):
        return tf.nn.relu(inputs @ w1 + b1) @ w2 + b2

    @tf.function
    def step(inputs, targets):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((forward(inputs) - targets) ** 2)
        return descend(optimizer, tape, loss, [w2, b2] if bug else [w1, b1, w2, b2])

    return looping(step, x, y), unexplained(forward, x, y)


@case(codes={"not-updated"}, origin="report")
def frozen_without_compiling_again(bug):
    """The base is frozen after a first `fit`, whose traced step goes on changing it and spoils it."""
    x, y = data.flat_digits()
    base = stack((64,), layers.Dense(24, "tanh", name="features"), name="base")
    old = keras.Sequential([base, layers.Dense(10, name="old_head")])
    old.compile(Adam(2e-2), from_logits())
    fitting(old, x, y, 3, validate=False)()
    model = keras.Sequential([base, layers.Dense(2, name="head")])
    model.compile(Adam(3e-2), from_logits())
    parity = y % 2
    model.fit(x[:32], parity[:32], verbose=0)
    base.trainable = False
    if not bug:
        model.compile(Adam(3e-2), from_logits())
    old_error, new_error = misclassified(old, x, y), misclassified(model, x, parity)
    return fitting(model, x, parity, 6), lambda: old_error() + new_error()


@case(codes={"not-updated"}, origin="modern", layer="message")
def graph_layer_with_a_bare_variable(bug):
    """A graph convolution holds its kernel as a `tf.Variable`, which Keras does not track."""
    x, adjacency, y = data.graphs()

    class Message(layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.kernel = (tf.Variable if bug else keras.Variable)(
                tf.random.normal((5, 3)) / 2, name="kernel"
            )

        def call(self, h, edges):
            return tf.tanh(edges @ h @ self.kernel)

    nodes, edges = keras.Input((8, 5)), keras.Input((8, 8))
    model = keras.Model([nodes, edges], layers.Dense(3, name="head")(Message(name="message")(nodes, edges)))
    model.compile(Adam(2e-2), from_logits(), jit_compile=True)
    return classify(model, [x, adjacency], y)


@case(codes={"not-updated"}, origin="modern")
def train_step_updates_the_decoder_alone(bug):
    """An autoencoder's own `train_step` asks for the gradients of the decoder's weights only."""
    x, _ = data.flat_digits()

    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = mlp(64, 32, 8, name="encoder"), mlp(8, 32, 64, name="decoder")

        def call(self, images):
            return self.decoder(self.encoder(images))

        def train_step(self, batch):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self(batch[0], training=True) - batch[1]) ** 2)
            return {
                "loss": descend(self.optimizer, tape, loss, (self.decoder if bug else self).trainable_weights)
            }

    model = Autoencoder()
    model.compile(Adam(5e-3))
    return regress(model, x, x, 6, validate=False)


@case(codes={"stale-statistics"}, origin="report")
def loop_forgets_training_true(bug):
    """A custom loop calls the model without `training=True`, so batch normalisation never normalises."""
    x, y = data.flat_digits()
    parts = []
    for i in range(3):
        parts += [
            layers.Dense(32, name=f"dense{i}"),
            layers.BatchNormalization(momentum=0.9, name=f"norm{i}"),
            layers.ReLU(),
        ]
    model = stack((64,), *parts, layers.Dense(10, name="head"))
    optimizer = SGD(0.03)

    @tf.function
    def step(images, labels):
        with tf.GradientTape() as tape:
            loss = from_logits()(labels, model(images) if bug else model(images, training=True))
        return descend(optimizer, tape, loss, model.trainable_variables)

    return looping(step, x, y, epochs=5), misclassified(model, x, y)


@case(codes={"stale-statistics"}, origin="report", layer="norm")
def few_large_batches_for_the_default_momentum(bug):
    """Sixty large batches leave moving statistics of momentum 0.99 half way from their initial values."""
    x, y = data.surface()
    norm = layers.BatchNormalization(momentum=0.99 if bug else 0.8, name="norm")
    model = stack((6,), norm, layers.Dense(48, "relu", name="hidden"), layers.Dense(1, name="head"))
    model.compile(Adam(2e-2), "mse")
    return regress(model, 0.3 * x + 1.5, y, 12, batch_size=256)


@case(codes={"stale-statistics"}, origin="modern")
def unet_with_a_momentum_of_one(bug):
    """The momentum of a U-Net's normalisation is 1, so its moving statistics never move."""
    x, y = data.shapes()

    def convolve(h, width, name):
        h = layers.Conv2D(width, 3, padding="same", use_bias=False, name=name)(h)
        return layers.ReLU()(layers.BatchNormalization(momentum=1.0 if bug else 0.8, name=f"{name}_norm")(h))

    image = keras.Input((8, 8, 1))
    model = keras.Model(image, layers.Conv2D(3, 1, name="head")(unet(image, convolve)))
    model.compile(Adam(1e-2), from_logits())
    return classify(model, x, y, 2)


@case(codes={"stale-statistics"}, origin="modern")
def train_step_in_inference_mode(bug):
    """A compiled `train_step` was copied from `test_step`, and still runs the network for inference."""
    x, y = data.flat_digits()

    class Classifier(keras.Model):
        def train_step(self, batch):
            with tf.GradientTape() as tape:
                loss = from_logits()(batch[1], self(batch[0], training=not bug))
            return {"loss": descend(self.optimizer, tape, loss, self.trainable_weights)}

    def unit(h, name):
        h = layers.Dense(32, kernel_initializer=RandomNormal(stddev=0.02), use_bias=False, name=name)(h)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.8, name=f"{name}_norm")(h))

    image = keras.Input((64,))
    h = unit(image, "stem")
    model = Classifier(image, layers.Dense(10, name="head")(h + unit(h, "block")))
    model.compile(SGD(0.02), jit_compile=True)
    return classify(model, x, y, validate=False)
