"""What is not claimed: no alarm on a healthy step, and no row that the evidence does not give."""

from contextlib import nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.capture.origins.programs import WRAPS, watch_fit, watch_steps

every_mode = pytest.mark.parametrize("mode", WRAPS)


@every_mode
def test_a_metric_that_is_nan_is_not_taken_for_the_loss(mode):
    weight = tf.Variable(1.0)

    @WRAPS[mode]
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * x)
            chosen = tf.cast(weight * x > 9, tf.float32)
            precision = tf.reduce_sum(chosen * x) / tf.reduce_sum(chosen)
        weight.assign_sub(0.1 * tape.gradient(loss, weight))
        return loss, precision

    with tfnb.capture(watch=True) as run:
        assert np.isnan(step(tf.ones(3))[1])
    assert (run.findings, list(run.notices)) == ([], [])


def test_a_tape_for_saliency_gets_no_notice():
    weight, x = tf.Variable(2.0), tf.ones(3)
    with tfnb.capture(watch=True) as run:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = weight * x
        tape.gradient(y, x)
    assert (run.findings, list(run.notices)) == ([], [])


@every_mode
@pytest.mark.parametrize(
    "loss",
    [
        lambda w, x: tf.math.log(w - 1) + tf.reduce_sum(x),
        lambda w, x: tf.math.log(w * tf.transpose(w * x)),
    ],
    ids=["regulariser", "transposed"],
)
def test_an_axis_that_is_only_as_long_as_the_batch_gives_no_row(loss, mode):
    (finding,) = watch_steps(loss, [[[1, 0], [1, 1]]], mode, start=[1.0, 2.0]).findings
    assert finding.origin.op == "Log"
    assert "row" not in finding.message


@every_mode
def test_the_mean_of_nothing_is_not_called_an_overflow(mode):
    (finding,) = watch_steps(lambda w, x: tf.reduce_mean((w * x)[x > 0]), [[1, 1], [0, 0]], mode).findings
    assert (finding.step, finding.origin.op) == (1, "Mean")
    assert "no elements" in finding.message


@pytest.mark.parametrize("name", ["x['age']", "y", "sample_weight"])
def test_a_nan_in_the_data_is_given_the_name_that_fit_has_for_it(name):
    inputs = {key: keras.Input((1,), name=key) for key in ("height", "age")}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["height"] + inputs["age"]))
    height, age, y, weights = np.random.default_rng(0).random((4, 16))
    {"x['age']": age, "y": y, "sample_weight": weights}[name][11] = np.nan
    (finding,) = watch_fit(model, {"height": height, "age": age}, y, sample_weight=weights).findings
    assert f"of `{name}` is NaN, from row 3 of the batch (row 11 of your data)" in finding.message


def test_a_sum_that_reads_the_batch_keeps_its_bits():
    rng = np.random.default_rng(1)
    start, rows = rng.normal(size=(4, 4)).astype("f4"), rng.normal(size=(32, 4)).astype("f4")

    def trained():
        w = tf.Variable(start)

        @tf.function
        def train(batches):
            for x in batches:
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(tf.sin(x + tf.tanh(x @ w) + tf.cos(x @ w) + tf.exp(x @ w)))
                w.assign_sub(0.01 * tape.gradient(loss, w))

        train(tf.data.Dataset.from_tensor_slices(rows).batch(8, drop_remainder=True))
        return w.numpy().tobytes()

    with tfnb.capture(watch=True) as run:
        watched = trained()
    assert (watched, run.findings) == (trained(), [])


def test_watching_does_not_change_how_a_sum_of_gradients_is_grouped():
    x = np.random.default_rng(0).normal(size=(32, 4)).astype("float32")

    def weights(context):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(3), keras.layers.BatchNormalization(), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input((4,)), *layers])
        model.compile("adam", "mse", jit_compile=False)
        with context:
            model.fit(x, x[:, 0], batch_size=8, shuffle=False, verbose=0)
        return [weight.tobytes() for weight in model.get_weights()]

    assert weights(tfnb.capture(watch=True)) == weights(nullcontext())


@pytest.mark.parametrize("rows", [2, 200])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("row", "slope"),
    [
        ([1, 2], 3),
        ([3e38, -3e38], 0),
        ([1e30, -1e30], 1e10),
        ([1, np.inf], 0),
        ([np.nan, 1], 0),
        ([0, 0], np.inf),
    ],
)
def test_a_compiled_dense_kernel_raises_the_alarm_just_when_its_gradient_is_not_finite(
    rows, masked, row, slope
):
    kernel, x = tf.Variable(tf.zeros([20, 20])), np.zeros((rows, 20), "float32")
    x[:2, :2], x[:2, 2] = [row, np.negative(row)], 1  # Their signs cancel in any sum but the gradient's.
    x[:2, 3] = 1, -1

    @tf.function(jit_compile=True)
    def step(x, slope):
        with tf.GradientTape() as tape:
            x = x[x[:, 2] > 0] if masked else x
            loss = tf.reduce_sum(x @ kernel * (x[:, 3:4] * slope))
        kernel.assign_sub(0 * tf.clip_by_value(tape.gradient(loss, kernel), -1, 1))

    with tfnb.capture(watch=kernel) as run:
        step(x, np.float32(slope))
    with np.errstate(all="ignore"):
        finite = np.isfinite(x[0] * np.float32(slope)).all()
    alarms = [finding.step for finding in run.findings if finding.code == "non-finite"]
    assert (alarms, run.notices) == ([] if finite else [0], [])
