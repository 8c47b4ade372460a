"""A fault is planted at a seeded random layer, step and row, and exactly that place must be named."""

from contextlib import nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfnb
from tests.capture.origins.programs import BATCH, MODES, WRAPS, Planted, build, step_function, watch_fit
from tests.capture.support import run_script


class FirstSpoilt(keras.callbacks.Callback):
    step = None

    def on_train_batch_end(self, batch, logs=None):
        if self.step is None and not all(np.isfinite(weight).all() for weight in self.model.get_weights()):
            self.step = batch


@pytest.mark.parametrize(
    ("architecture", "mode", "phase"),
    [
        (architecture, mode, ("forward", "backward")[(i + j) % 2])
        for i, architecture in enumerate(["mlp", "conv", "rnn", "attention"])
        for j, mode in enumerate(MODES)
    ],
)
def test_a_shuffled_fit_names_the_place_and_the_row_of_the_data(architecture, mode, phase):
    planted, spoilt = Planted.at_random((architecture, mode), phase), FirstSpoilt()
    run = watch_fit(build(architecture), planted.inputs, planted.y, mode, shuffle=True, callbacks=[spoilt])
    planted.assert_named(run, spoilt.step)
    assert f"(row {planted.row} of your data)" in run.findings[0].message


@pytest.mark.parametrize(("mode", "phase"), [*zip(WRAPS, ["backward", "backward", "forward"], strict=True)])
def test_a_custom_loop_that_was_traced_before(mode, phase):
    planted, step = (
        Planted.at_random((mode, phase), phase),
        step_function(build("mlp"), keras.optimizers.Adam(), WRAPS[mode]),
    )
    step(*next(planted.batches()))
    with tfnb.capture(watch=True) as run:
        for batch in planted.batches():
            step(*batch)
    planted.assert_named(run)


@pytest.mark.parametrize(
    ("library", "jit_compile", "steps_per_execution"),
    [(keras, False, 4), (keras, True, 1), (keras, True, 4), (tf_keras, False, 1), (tf_keras, True, 4)],
)
def test_a_fit_that_was_traced_before(library, jit_compile, steps_per_execution):
    planted = Planted.at_random((library.__name__, jit_compile, steps_per_execution), "backward")
    model, options = build("mlp", library), {"batch_size": BATCH, "shuffle": False, "verbose": 0}
    model.compile("adam", "mse", jit_compile=jit_compile, steps_per_execution=steps_per_execution)
    model.fit([planted.inputs[0], np.ones_like(planted.inputs[1])], planted.y, **options)
    with tfnb.capture(watch=True) as run:
        model.fit(planted.inputs, planted.y, **options)
    planted.assert_named(run)


def test_train_on_batch():
    planted, model = Planted.at_random("batch", "forward"), build("mlp")
    model.compile("sgd", "mse")
    with tfnb.capture(watch=True) as run:
        for batch in planted.batches():
            model.train_on_batch(*batch)
    planted.assert_named(run)


MIRRORED = """
import tensorflow as tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, tf_keras
from tests.capture.origins.programs import Planted, build, watch_fit

for library, row in ((keras, 30), (tf_keras, 21)):  # These fall to the second replica.
    planted = Planted.at_random("mirrored", None)
    planted.row, planted.phase, planted.inputs[1][row, planted.trap] = row, "backward", 0
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        run = watch_fit(build("mlp", library), planted.inputs, planted.y)
    planted.assert_named(run)
    found[f"{library.__name__} {row}"] = f"(row {row} of your data)" in run.findings[0].message
"""


def test_a_later_replica_of_a_mirrored_strategy(tmp_path):
    assert run_script(tmp_path, MIRRORED)[0] == {"keras 30": True, "tf_keras 21": True}


@pytest.mark.parametrize("mode", MODES)
def test_within_the_loop_of_an_rnn(mode):
    class Cell(keras.layers.Layer):
        state_size = 2

        def build(self, shape):
            self.kernel = self.add_weight((shape[-1], 2), "ones")

        def call(self, x, states):
            state = states[0] + tf.sqrt(x @ self.kernel)
            return state, [state]

    x = np.random.default_rng(0).random((24, 5, 3), "f4") + 1
    x[19, 2] = 0
    model = keras.Sequential([keras.Input((5, 3)), keras.layers.RNN(Cell(name="cell"), name="loop")])
    (finding,) = watch_fit(model, x, np.full((24, 2), 10.0), mode).findings
    assert (finding.step, finding.origin.phase, finding.origin.op) == (2, "backward", "Sqrt")
    assert (finding.layer, finding.origin.index, "tf.sqrt" in finding.source.text) == (
        "loop/cell",
        (3, 0),
        True,
    )


@pytest.mark.parametrize(("architecture", "mode"), [*zip(["attention", "conv", "mlp"], MODES, strict=True)])
def test_training_goes_on_bit_for_bit_after_the_bad_step(architecture, mode):
    def weights(context):
        planted, model = Planted.at_random(architecture, "backward"), build(architecture)
        model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam()), "mse", **MODES[mode])
        planted.y[:BATCH] = np.inf  # These steps are skipped, so the weights stay worth comparing.
        with context:
            model.fit(planted.inputs, planted.y, batch_size=BATCH, shuffle=False, verbose=0)
        assert all(np.isfinite(weight).all() for weight in model.get_weights())
        return [weight.tobytes() for weight in model.get_weights()]

    assert weights(tfnb.capture(watch=True)) == weights(nullcontext())
    assert [finding.step for finding in tfnb.last_run().findings] == [0]


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("bad_step", [12, 13, 15])
def test_a_gradient_that_is_accumulated_is_traced_to_its_own_step_and_not_to_the_update(bad_step, eager):
    weight, optimizer = tf.Variable(1.0), keras.optimizers.SGD(1e-3, gradient_accumulation_steps=4)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.sqrt(weight * x)
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

    step = step if eager else tf.function(step)
    with tfnb.capture(watch=weight) as run:
        for number in range(20):  # Step 14 is sampled, and sound.
            step(tf.constant(float(number != bad_step)))
    assert (run.findings[0].step, run.findings[0].origin.op) == (bad_step, "Sqrt")
