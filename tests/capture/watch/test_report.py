"""What `--watch` concludes, and which model it concludes it of."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.capture.watch.programs import NAMES, START, STEPS, X, Y, loop, network, true_gradients
from tests.cases import run_case


def causes(report):
    return {row.name: row.cause for row in report.rows}


def test_a_nan_gradient_is_found_a_step_before_the_loss_shows_it():
    run, _, error = run_case("nan_gradient", watch="point")
    bad = run.training.first_nonfinite_gradient
    assert (error, bad.step, bad.name, run.training.ok) == (None, 0, "point", False)
    assert (run["gradients/point"].first_nonfinite.step, run["loss"].first_nonfinite.index) == (0, 1)


def test_weights_that_never_learn_are_told_apart():
    run, _, error = run_case("untrained_variables", watch="net")
    report = run.training
    assert (error, report.unchanged, report.untracked, len(report.changed)) == (None, ["offset"], ["gain"], 2)
    assert "gradient is None" in causes(report)["offset"]
    assert "add_weight" in causes(report)["gain"]


def test_a_loop_that_forgets_training_mode_has_stale_statistics():
    run, cell, error = run_case("batchnorm_stale", watch="net")
    stale = [f"{cell['norm'].name}/{name}" for name in ("moving_mean", "moving_variance")]
    assert (error, run.training.stale_statistics, run.training.steps) == (None, stale, 5)
    assert "pass training=True" in str(run.training)


def test_statistics_that_the_only_forward_pass_both_made_and_moved_are_not_stale():
    with tfnb.capture(watch="net") as run:
        net = keras.Sequential([keras.layers.BatchNormalization()])
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(net(X, training=True) * Y)
        keras.optimizers.SGD().apply(tape.gradient(loss, net.trainable_variables), net.trainable_variables)
    assert run.training.ok, run.training


@pytest.mark.parametrize("decorate", [lambda function: function, tf.function], ids=["eager", "traced"])
def test_the_first_bad_gradient_is_found_at_a_step_that_is_not_recorded(decorate):
    fine, root = tf.Variable(1.0, name="fine"), tf.Variable(3.0, name="root")

    @decorate
    def step():
        with tf.GradientTape() as tape:
            loss = fine**2 + tf.sqrt(root)
        fine.assign_sub(0.1 * tape.gradient(loss, [fine, root])[0])
        root.assign_sub(1.0)

    with tfnb.capture(watch=[fine, root], every=2) as run:
        for _ in range(6):
            step()
    bad = run.training.first_nonfinite_gradient
    assert (bad.step, bad.name) == (3, "root")


def test_a_name_that_the_cell_rebinds_is_followed_to_the_new_model():
    net = network()
    with tfnb.capture(watch="net") as run:
        net, train = loop()
        train()
        net = None
    assert (net, run.training.changed, run.training.steps) == (None, NAMES, STEPS)


def test_models_that_train_in_turn_under_one_name_get_series_of_their_own():
    with tfnb.capture(watch="net") as run:
        for _ in range(2):
            net, train = loop()
            train()
        net = network()
    assert [run[f"gradients/a/kernel{place}"].count for place in ("", "@model2")] == [STEPS, STEPS]
    assert (run.training.changed, net.built) == (NAMES, True)


def test_a_property_that_gives_a_new_list_each_time_is_one_model():
    net, train = loop()
    with tfnb.capture(watch="net.trainable_variables") as run:
        train()
    assert (run.training.steps, len(run.training.changed)) == (STEPS, len(net.weights))


def test_loading_and_freezing_before_training_are_no_findings():
    model = network()
    with tfnb.capture(watch=model) as run:
        model.set_weights([weight * 2 for weight in START])
        model.layers[0].trainable = False
        model.compile("sgd", "mse")
        model.fit(X, Y, verbose=0)
        model.layers[0].trainable = True
    assert [(row.name, row.verdict) for row in run.training.rows] == [("b/kernel", "changed")]


def test_a_cell_that_fails_still_gets_its_report():
    model, train = loop()
    with pytest.raises(ZeroDivisionError), tfnb.capture(watch=model):
        train(), 1 / 0
    assert tfnb.last_run().training.changed == NAMES


@pytest.mark.parametrize("name", ["missing", "number"])
def test_a_name_that_holds_no_model_is_said_to(name):
    number = 3
    with tfnb.capture(watch=name) as run:
        tf.print(number)
    assert (run.training.ok, run.notices) == (False, [])
    assert f"{name!r} never held a model" in str(run.training)


def test_weights_that_change_with_no_gradient_are_still_compared():
    w = tf.Variable([1.0, 2.0], name="w")
    with tfnb.capture(watch=w) as run:
        w.assign([2.0, 4.0])
    assert (run.training.changed, run.training.steps, run["update_ratio/w"][0].value) == (["w"], None, 1)
    np.testing.assert_array_equal([record.value for record in run["weights/w"]], [[1, 2], [2, 4]])


MIRRORED = """
import tfnb
with tfnb.capture(watch="net") as run:
    import numpy as np, tensorflow as tf, keras
    cpu, = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        net = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="d")])
        net.compile("sgd", "mse")
    net.fit(np.ones((8, 2)), np.full((8, 1), 9.0), epochs=3, verbose=0)
before = net.get_weights()
check = tfnb.testing.check_training(net, lambda: net.fit(np.ones((8, 2)), np.ones((8, 1)), verbose=0), 1)
restored = all(np.array_equal(a, b) for a, b in zip(before, net.get_weights()))
print(run.training.changed, run["gradients/d/kernel"].count, run.notices, check.ok, restored)
"""


def test_a_cell_may_import_tensorflow_itself_and_train_on_two_replicas():
    done = subprocess.run([sys.executable, "-c", MIRRORED], capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == "['d/kernel', 'd/bias'] 3 [] True True", done.stderr


FOUND_ON_REPLICAS = """
import numpy as np, tensorflow as tf, tf_keras, tfnb
cpu, = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    net = tf_keras.Sequential([tf_keras.layers.Dense(1, name="d")])
    net.compile("sgd", "mse")
with tfnb.capture(watch=True) as run:
    net.fit(np.ones((8, 2)), np.full((8, 1), 9.0), epochs=3, verbose=0)
print(run.training.changed, run.history["loss"].count, run.notices)
"""


def test_an_unnamed_tf_keras_model_is_followed_on_two_replicas():
    command = [sys.executable, "-c", FOUND_ON_REPLICAS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == "['d/kernel', 'd/bias'] 3 []", done.stderr


def test_scaled_gradients_are_said_to_be_scaled():
    model = network()
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=4.0), "mse")
    with tfnb.capture(watch=model) as run:
        model.train_on_batch(X, Y)
    np.testing.assert_allclose(run["gradients/b/kernel"][0].value, 4 * true_gradients(*START)[1], rtol=1e-4)
    assert "scaled" in run.training.remark


def test_after_a_crash_in_the_first_step_no_variable_is_blamed():
    model = network()
    model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=False)
    with pytest.raises(tf.errors.InvalidArgumentError), tfnb.capture(watch=model) as run:
        model.fit(X, np.full(8, 3), verbose=0)
    assert (run.training.rows, run.training.steps, run.training.ok) == ((), 0, False)
    assert "before any step" in str(run.training)


def half_precision(scale, epochs, **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "relu", dtype="mixed_float16"), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam()), "mse", **options)
    with tfnb.capture(watch=model) as run:
        model.fit(X * scale, Y, batch_size=2, epochs=epochs, verbose=0)
    return run


def test_the_early_skips_of_loss_scaling_are_healthy():
    run = half_precision(2, epochs=10, jit_compile=False)
    scales = run.history["loss_scale"]
    assert scales[-1].value < scales[0].value
    assert (run.training.ok, run.ok, str(run)[0]) == (True, True, "✓")


@pytest.mark.parametrize("jit_compile", [False, True])
def test_updates_that_an_overflow_prevents_are_not_put_down_to_something_else(jit_compile):
    run = half_precision(1e6, epochs=2, jit_compile=jit_compile)
    assert (run.training.ok, run.ok, len(run.training.unchanged)) == (False, False, 4)
    assert all("loss scaling skipped" in cause for cause in causes(run.training).values())


def test_of_gradients_that_turn_nan_together_none_is_called_the_first():
    model = network()
    model.compile("sgd", lambda truth, guess: tf.sqrt(guess - tf.stop_gradient(guess)))
    with tfnb.capture(watch=model) as run:
        model.train_on_batch(X, Y)
    assert run.training.first_nonfinite_gradient.step == 0
    assert "Gradients were first non-finite at step 0." in str(run.training)
