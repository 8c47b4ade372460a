"""What stays compiled, and what has to leave XLA to print."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.capture.support import codes, notice, values
from tests.cases import run_case


def is_compiled(x):
    """XLA clamps an index that is out of range, where TensorFlow's own kernel raises."""
    return tf.gather(x, tf.size(x) + tf.cast(x[0], tf.int32))


def test_a_compiled_function_prints_with_a_notice_in_every_capture():
    run, cell, error = run_case("xla_print")
    assert (error, values(run["x"]), codes(run)) == (None, [[4, 8]], ["xla-uncompiled"])
    assert notice(run, "xla-uncompiled").source.text == 'tf.print("x", x)'
    with tfnb.capture() as again:
        assert cell["halve"](tf.constant([4.0, 8.0])).numpy().tolist() == [2, 4]
    assert codes(again) == ["xla-uncompiled"]


def test_after_the_capture_the_function_is_compiled_again():
    _, cell, _ = run_case("xla_print")
    with pytest.raises(tf.errors.InvalidArgumentError, match="XLA"):
        cell["halve"](tf.constant([4.0, 8.0]))


def test_a_function_that_prints_nothing_stays_compiled_even_within_one_that_prints():
    quiet = tf.function(is_compiled, jit_compile=True)

    @tf.function(jit_compile=True)
    def loud(x):
        if x[0] > 0:
            x = tfnb.print_identity(x, "x")
        return quiet(x)

    x = tf.constant([1.0, 2.0])
    with tfnb.capture() as run:
        assert float(quiet(x)) == 2
    assert codes(run) == []
    with tfnb.capture() as run:
        assert float(tf.function(lambda x: loud(x) + quiet(x))(x)) == 4
    assert (values(run["x"]), codes(run)) == ([[1, 2]], ["xla-uncompiled"])


def test_no_xla_uncompiles_all_and_needs_no_notice():
    quiet = tf.function(is_compiled, jit_compile=True)
    for program in (quiet, tf.function(lambda x: quiet(x))):
        with tfnb.capture(no_xla=True) as run, pytest.raises(tf.errors.InvalidArgumentError, match="not in"):
            program(tf.constant([1.0, 2.0]))
        assert codes(run) == []


def test_gradients_pass_through_an_uncompiled_function():
    @tf.function(jit_compile=True)
    def cube(x):
        tf.print("x", x)
        return x**3 if x > 0 else x

    x = tf.Variable(2.0)
    with tfnb.capture() as run:
        with tf.GradientTape() as tape:
            y = cube(x)
        assert float(tape.gradient(y, x)) == 12
    assert values(run["x"]) == [2]


def test_a_compiled_keras_model_trains_and_prints():
    model = keras.Sequential(
        [keras.Input((1,)), tfnb.PrintIdentity("in"), keras.layers.Dense(1, use_bias=False)]
    )
    model.set_weights([np.zeros((1, 1))])
    model.compile(keras.optimizers.SGD(0.25), "mse", jit_compile=True)
    with tfnb.capture() as run:
        model.fit(np.ones((2, 1)), np.ones(2), batch_size=1, verbose=0)
    assert (run["in"].count, codes(run)) == (2, ["xla-uncompiled"])
    assert model.get_weights()[0].item() == 0.75
