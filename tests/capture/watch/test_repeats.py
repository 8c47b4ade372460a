"""A step that is called again is followed more lightly. Whatever changes between two calls is still seen."""

import gc
import threading
from contextlib import nullcontext

import pytest
import tensorflow as tf

import tfnb

X = tf.constant([1.0, 2.0])


def descend(weight, x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sqrt(weight * x))
    weight.assign_sub(0.01 * tape.gradient(loss, weight))


def test_a_step_that_is_given_another_variable_trains_another_model():
    first, second = tf.Variable([3.0, 4.0], name="first"), tf.Variable([1.0, 1.0], name="second")
    step = tf.function(descend).get_concrete_function(first, X)
    with tfnb.capture(watch=[first, second], every=1) as run:
        for weight in [first] * 4 + [second] * 3 + [first] * 2:
            step(weight, X)
    steps = {name: [one.train_step for one in run[f"gradients/{name}"]] for name in ("first", "second")}
    assert steps == {"first": [0, 1, 2, 3, 7, 8], "second": [4, 5, 6]}


def test_a_seed_that_is_set_between_steps_gives_the_numbers_that_it_gives_unwatched():
    def weights(context):
        weight, found = tf.Variable([3.0, 4.0]), []
        step = tf.function(lambda: descend(weight, tf.random.uniform([2], 1, 2)))
        with context(weight):
            for seed in (1, 1, 2):
                tf.random.set_seed(seed)
                found += [(step(), weight.numpy().tobytes()) for _ in range(4)]
        found += [(step(), weight.numpy().tobytes()) for _ in range(2)]
        tf.random.set_seed(None)
        return found

    assert weights(lambda weight: tfnb.capture(watch=weight)) == weights(nullcontext)


def test_a_capture_within_the_watch_gets_the_prints_of_its_own_steps():
    weight = tf.Variable([3.0, 4.0], name="w")

    @tf.function
    def step(x):
        tf.print("x", x)
        descend(weight, x)

    with tfnb.capture(watch=weight) as outer:
        for _ in range(3):
            step(X)
        with tfnb.capture() as inner:
            step(2 * X)
        step(X)
    assert [[one.value[0] for one in run["x"]] for run in (outer, inner)] == [[1] * 4, [2]]
    assert len(outer.history["batch_loss"]) == 5


def test_steps_on_another_thread_are_counted_too():
    weight = tf.Variable([3.0, 4.0], name="w")
    step = tf.function(lambda: descend(weight, X))

    def train():
        for _ in range(4):
            step()

    with tfnb.capture(watch=weight) as run:
        train()
        (thread := threading.Thread(target=train)).start()
        thread.join()
        train()
    assert ([one.step for one in run.history["batch_loss"]], run.notices) == (list(range(12)), [])


@pytest.mark.parametrize("functions", [1, 3, 12])
def test_an_origin_has_its_line_after_its_function_is_gone(functions):
    weight = tf.Variable([3.0, 4.0], name="w")
    with tfnb.capture(watch=weight, every=1000) as run:
        for nth in range(functions):
            step = tf.function(lambda x: descend(weight, x))
            for x in (X, X, X, -X if nth == 0 else X):
                step(x)
            del step
            gc.collect()
    (finding,) = (finding for finding in run.findings if finding.code == "non-finite")
    assert (finding.step, finding.source.text) == (3, "loss = tf.reduce_sum(tf.sqrt(weight * x))")


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_cycle_collector_is_as_the_program_has_set_it(is_enabled):
    weight, states = tf.Variable([3.0, 4.0], name="w"), []
    step = tf.function(lambda: descend(weight, X))
    (gc.enable if is_enabled else gc.disable)()
    try:
        with tfnb.capture(watch=weight):
            states += [step() or gc.isenabled() for _ in range(4)]
        states.append(gc.isenabled())
    finally:
        gc.enable()
    assert states == [is_enabled] * 5
