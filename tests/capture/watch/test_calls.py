"""A watched step that XLA compiles has more results than the program's own. The program never sees them."""

import signal
import threading
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import tensorflow as tf

import tfnb

X = tf.constant([1.0, 2.0])


def stepper(results=lambda loss, weight: loss, noise=lambda: 1.0):
    weight = tf.Variable([3.0, 4.0], name="w")

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * x) * noise()
        weight.assign_sub(0.5 * tape.gradient(loss, weight))
        return results(loss, weight)

    return weight, step


@contextmanager
def checking_numerics():
    tf.debugging.enable_check_numerics()
    try:
        yield
    finally:
        tf.debugging.disable_check_numerics()


def gradients(run):
    return [record.value.tolist() for record in run["gradients/w"]]


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (lambda loss, weight: None, "None"),
        (lambda loss, weight: loss, "8.5"),
        (lambda loss, weight: {"a": (loss, loss), "b": tf.reduce_max(weight)}, "{'a': (8.5, 8.5), 'b': 2.0}"),
    ],
)
@pytest.mark.parametrize("scope", [nullcontext, tf.experimental.async_scope, checking_numerics])
def test_it_returns_its_own_results(results, expected, scope):
    weight, step = stepper(results)
    with tfnb.capture(watch=weight) as run:
        step(X)
        with scope():
            given = step(X)
    assert str(tf.nest.map_structure(lambda one: one if one is None else float(one), given)) == expected
    assert (gradients(run), weight.numpy().tolist(), run.notices) == ([[1, 2], [1, 2]], [2, 2], [])


def test_enable_check_numerics_does_not_raise_for_a_gradient_that_is_not_returned():
    weight, step = stepper(lambda loss, weight: tf.constant(1.0))
    bad = tf.constant([1.0, np.inf])
    with tfnb.capture(watch=weight) as run:
        step(X)
        with checking_numerics():
            assert step(bad) == 1
    assert (gradients(run), run.failures) == ([[1, 2], [1, np.inf]], [])
    assert [(finding.code, finding.step) for finding in run.findings] == [("non-finite", 1)]


def test_an_interrupt_loses_no_step():
    weight, step = stepper(noise=lambda: tf.sign(1 + tf.reduce_sum(tf.tanh(busy @ busy))))
    busy, handler = tf.Variable(tf.ones([400, 400]), trainable=False), signal.getsignal(signal.SIGINT)

    def train():
        step(X)
        threading.Timer(0.03, signal.raise_signal, [signal.SIGINT]).start()
        for _ in range(10_000):
            step(X)

    for _ in range(5):
        weight.assign([0, 0])
        with pytest.raises(KeyboardInterrupt), tfnb.capture(watch=weight) as run:
            train()
        assert weight[1] == -run["gradients/w"].count
        assert (run.notices, signal.getsignal(signal.SIGINT)) == ([], handler)


def test_a_seeded_step_returns_its_own_results_after_the_capture_too():
    def losses(context):
        weight, step = stepper(noise=lambda: 1 + 0 * tf.random.uniform([], seed=1))
        with context(weight):
            found = [step(X)]
        return np.array([*found, step(X), step(X)]).tolist()

    assert losses(lambda w: tfnb.capture(watch=w)) == losses(lambda w: nullcontext()) == [11, 8.5, 6]
    assert gradients(tfnb.last_run()) == [[1, 2]]
