"""A healthy model is not accused, however its loss is written."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(320, 4, 6)).astype("float32")
LOGITS = (X @ RNG.normal(size=(6, 3))).astype("float32")
CLASSES, SOFT = LOGITS.argmax(-1), tf.nn.softmax(LOGITS).numpy()
IS_KNOWN = RNG.random(CLASSES.shape) < 0.4
PADDED = np.where(IS_KNOWN, CLASSES + 1, 0)


def entropy(y, logits):
    return keras.losses.sparse_categorical_crossentropy(y, logits, from_logits=True)


def weighted_binary(y, p):
    p = tf.clip_by_value(p, 1e-7, 1 - 1e-7)
    return -(3 * y * tf.math.log(p) + (1 - y) * tf.math.log(1 - p))


def with_margin(y, logits):
    return entropy(y, 4 * (logits - 0.3 * tf.one_hot(tf.cast(y, "int32"), 3)))


def fitted(units, activation, loss, y, x=X):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dense(units, activation)])
    model.compile(keras.optimizers.Adam(0.05), loss)
    with tfnb.capture(watch=True) as run:
        model.fit(x, y, epochs=25, verbose=0)
    assert run.ok, run
    return run, model.predict(x, verbose=0)


CLASSIFIERS = {
    "KL divergence": (3, "softmax", "kld", SOFT),
    "a weight on the positives": (1, "sigmoid", weighted_binary, (LOGITS[..., :1] > 0.5).astype("float32")),
    "a margin": (3, None, with_margin, CLASSES),
    "padding left out by where": (4, None, lambda y, z: tf.where(y > 0, entropy(y, z), 0.0), PADDED),
    "padding left out by boolean_mask": (
        *(4, None),
        lambda y, z: tf.reduce_mean(tf.boolean_mask(entropy(y, z), y > 0)),
        PADDED,
    ),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_is_scored_on_its_classes(name):
    examples = fitted(*CLASSIFIERS[name])[0].examples["train"]
    has_labels = IS_KNOWN.any(1) if "padding" in name else slice(None)
    assert np.mean((examples["label"] == examples["prediction"])[has_labels]) > 0.6  # Of its worst target.


UNKNOWN = {
    "KL divergence of logits": (
        lambda y, z: tf.reduce_sum(tf.nn.softmax(y) * (tf.nn.log_softmax(y) - tf.nn.log_softmax(z)), -1),
        LOGITS,
    ),
    "missing targets": (
        lambda y, p: tf.reduce_sum(tf.where(y < -50, 0.0, tf.square(y - p)), -1),
        np.where(IS_KNOWN[..., None], LOGITS, -99),
    ),
    "cosine": ("cosine_similarity", LOGITS),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_a_loss_that_cannot_be_read_gives_neither_a_score_nor_examples(name):
    run, _ = fitted(3, None, *UNKNOWN[name])
    assert ("not-learning" in run.unchecked, dict(run.examples)) == (True, {})


def test_a_negative_likelihood_keeps_its_sign():
    x, y = X[:, 0], LOGITS[:, 0, :1]
    run, predicted = fitted(1, None, lambda y, p: tf.square(y - p)[:, 0] - 2, y, x)
    np.testing.assert_allclose(run.examples["train"]["loss"], np.square(y - predicted)[:, 0] - 2, atol=1e-4)
