"""Bugs in the scale of the data, and outputs that do not suit the loss."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from keras.optimizers import SGD, Adam, AdamW

from tests.trainings import case, data
from tests.trainings.common import (
    batches,
    classify,
    convnet,
    descend,
    from_logits,
    looping,
    misclassified,
    mlp,
    patches,
    pooled,
    regress,
    relu_conv,
    stack,
    transformer_block,
    unet,
    unexplained,
)
from tests.trainings.data import VALIDATION


@case(codes={"input-scale"}, origin="report")
def table_in_natural_units(bug):
    """Areas, years and incomes reach the first layer as they are. The repair normalises inside the model."""
    x, price = data.houses()
    y = data.floats(price > np.median(price))
    norm = layers.Normalization(mean=x.mean(0), variance=x.var(0))
    model = stack(
        (5,), *([] if bug else [norm]), layers.Dense(24, "relu", name="hidden"), layers.Dense(1, "sigmoid")
    )
    model.compile(Adam(3e-3), "binary_crossentropy", metrics=["accuracy"])
    return classify(model, x, y)


@case(codes={"input-scale"}, origin="report")
def prices_in_dollars(bug):
    """The targets are in the hundreds of thousands. The repair scales the output to match them."""
    x, y = data.houses()
    scale = [] if bug else [layers.Rescaling(float(y.std()), float(y.mean()))]
    model = stack((5,), layers.Dense(32, "relu", name="hidden"), layers.Dense(1, name="head"), *scale)
    model.compile(Adam(5e-3), "mse")
    return regress(model, data.standardized(x), y)


@case(codes={"input-scale"}, origin="report")
def pixels_rescaled_twice(bug):
    """The loader divides the pixels by 255, and so does the model's first layer."""
    x, y = data.digits()
    model = convnet(layers.Rescaling(1 / 255))
    model.compile(SGD(0.04, momentum=0.9), from_logits(), metrics=["accuracy"])
    return classify(model, x if bug else np.round(255 * x), y)


@case(codes={"input-scale"}, origin="modern", layer="time")
def diffusion_step_as_a_raw_number(bug):
    """A denoiser is given its step, from 0 to 999, as a plain feature beside an image of unit scale."""
    x, _ = data.flat_digits()
    rng = np.random.default_rng(0)
    time, noise = data.floats(rng.integers(0, 1000, (len(x), 1))), data.floats(rng.normal(size=x.shape))
    noisy = np.sqrt(1 - time / 1000) * (2 * x - 1) + np.sqrt(time / 1000) * noise
    inputs = {"image": keras.Input((64,), name="image"), "step": keras.Input((1,), name="step")}
    h = layers.Dense(96, name="stem")(inputs["image"]) + layers.Dense(96, name="time")(inputs["step"])
    model = keras.Model(inputs, layers.Dense(64, name="noise")(layers.Activation("silu")(h)))
    model.compile(Adam(5e-3), "mse", jit_compile=True)
    return regress(model, {"image": noisy, "step": time if bug else time / 1000}, noise, 5)


@case(codes={"input-mismatch"}, origin="report")
def validation_table_not_standardised(bug):
    """The scaler is applied to the training rows alone."""
    raw, y = data.houses()
    x, y = data.standardized(raw), data.standardized(y)
    if bug:
        x[1280:] = raw[1280:]
    model = mlp(5, 32, 1)
    model.compile(Adam(5e-3), "mse")
    return regress(model, x, y)


@case(codes={"input-mismatch"}, origin="modern")
def validation_pipeline_skips_the_centring(bug):
    """Pixels are moved to [-1, 1] inside the augmentation, which the validation pipeline leaves out."""
    x, y = data.digits()
    image = keras.Input((8, 8, 1))
    model = keras.Model(image, pooled(transformer_block(patches(image), "block"), 10))
    model.compile(AdamW(5e-3), from_logits())
    other = x if bug else 2 * x - 1

    def augment(images, labels):
        return 2 * images - 1 + tf.random.normal(tf.shape(images), stddev=0.05), labels

    def train():
        validation = batches(other, y, which=VALIDATION)
        model.fit(batches(x, y).map(augment), validation_data=validation, epochs=4, shuffle=False, verbose=0)

    return train, misclassified(model, other, y)


@case(codes={"input-mismatch"}, origin="modern")
def one_input_in_percent_for_validation(bug):
    """Of two named inputs, one is a fraction in the training rows and a percentage in the others."""
    x, y = data.surface()
    share = data.floats(np.random.default_rng(1).random(y.shape))
    y = y + 2 * share
    if bug:
        share[1280:] *= 100
    inputs = {"sensors": keras.Input((6,), name="sensors"), "load": keras.Input((1,), name="load")}
    h = layers.Dense(48, "gelu", name="hidden")(layers.Concatenate()(list(inputs.values())))
    model = keras.Model(inputs, layers.Dense(1, name="head")(h))
    model.compile(AdamW(1e-2), keras.losses.Huber(), jit_compile=True)
    return regress(model, {"sensors": x, "load": share}, y)


@case(codes={"non-finite"}, origin="report")
def gaps_filled_in_training_rows_alone(bug):
    """Missing readings are filled in after the split, and the validation and test rows are forgotten."""
    x, y = data.surface()
    x[7::50, 5] = np.nan
    filled = x[:1280] if bug else x
    filled[np.isnan(filled)] = 0
    model = mlp(6, 32, 1, activation="tanh")
    model.compile(Adam(2e-2), "mse")
    return regress(model, x, y)


@case(codes={"loss-mismatch"}, origin="report", layer="head")
def softmax_over_one_unit(bug):
    """A binary classifier ends in a softmax over its single unit, which is always 1."""
    x, y = data.clusters(2)
    model = mlp(12, 24, 1, last="softmax" if bug else "sigmoid")
    model.compile(Adam(5e-3), "binary_crossentropy", metrics=["accuracy"])
    return classify(model, x, data.floats(y)[:, None])


@case(codes={"loss-mismatch"}, origin="report")
def column_minus_vector_in_the_loss(bug):
    """Outputs of shape (B, 1) are subtracted from targets of shape (B,), so the model learns their mean."""
    x, y = data.surface()
    model, optimizer = mlp(6, 48, 1), Adam(1e-2)

    @tf.function
    def step(inputs, targets):
        with tf.GradientTape() as tape:
            output = model(inputs, training=True)
            loss = tf.reduce_mean(tf.square(targets - (output if bug else output[:, 0])))
        return descend(optimizer, tape, loss, model.trainable_variables)

    return looping(step, x, y[:, 0]), unexplained(model, x, y)


@case(codes={"loss-mismatch"}, origin="report", layer="head")
def softmax_over_independent_tags(bug):
    """Several tags may hold at once, but a softmax and a categorical loss make them compete."""
    x, y = data.tags()
    model = mlp(16, 32, 6, last="softmax" if bug else "sigmoid")
    model.compile(Adam(5e-3), "categorical_crossentropy" if bug else "binary_crossentropy")
    return classify(model, x, y)


@case(codes={"loss-mismatch"}, origin="modern")
def language_model_applies_softmax_twice(bug):
    """A language model returns probabilities to a loop whose loss applies a softmax of its own."""
    x, y = data.sentences(vocabulary=100)
    tokens = keras.Input((8,), dtype="int32")
    h = transformer_block(layers.Embedding(100, 16, name="tokens")(tokens), "block", causal=True)
    model = keras.Model(tokens, layers.Dense(100, "softmax" if bug else None, name="head")(h))
    optimizer = Adam(1e-2)
    optimizer.build(model.trainable_variables)

    @tf.function(jit_compile=True)
    def step(inputs, targets):
        with tf.GradientTape() as tape:
            output = model(inputs, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, output))
        return descend(optimizer, tape, loss, model.trainable_variables)

    return looping(step, x, y, epochs=2), misclassified(model, x, y)


@case(codes={"loss-mismatch"}, origin="modern", layer="noise")
def denoiser_ends_in_a_sigmoid(bug):
    """A U-Net from a segmentation task keeps its sigmoid, though it now predicts noise of either sign."""
    x, _ = data.shapes()
    noise = data.floats(np.random.default_rng(1).normal(size=x.shape))
    image = keras.Input((8, 8, 1))
    head = layers.Conv2D(1, 1, activation="sigmoid" if bug else None, name="noise")
    model = keras.Model(image, head(unet(image, relu_conv)))
    model.compile(Adam(1e-2), "mse")
    return regress(model, 0.6 * x + 0.8 * noise, noise, 2)
