"""What counts as one step of a user's own loop, and what counts as that step's update."""

import threading
import time
from contextlib import suppress

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb

X = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")


def eager(function):
    return function


ROUTES = {"eager": eager, "traced": tf.function}


class Line:
    """A linear model, with two ways to train it."""

    def __init__(self):
        self.weight, self.optimizer = tf.Variable([1.0, 2.0, 3.0], name="w"), keras.optimizers.SGD(0.01)
        self.optimizer.build([self.weight])

    def squared(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x * self.weight) ** 2)
        self.optimizer.apply_gradients([(tape.gradient(loss, self.weight), self.weight)])
        return loss

    def absolute(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(abs(x * self.weight))
        self.optimizer.apply_gradients([(tape.gradient(loss, self.weight), self.weight)])
        return loss

    def gradient(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(x * self.weight)
        return tape.gradient(loss, self.weight)


def losses_of(run):
    return [(record.step, record.mean) for record in run.history["batch_loss"]]


@pytest.mark.parametrize("second", ROUTES)
@pytest.mark.parametrize("first", ROUTES)
@pytest.mark.parametrize("turns", ["aaaaaaabbbbbbb", "aaabaaabaaab", "abababab"])
def test_each_update_is_a_step_whichever_code_makes_it(turns, first, second):
    line, weights, losses = Line(), [], []
    steps = {"a": ROUTES[first](line.squared), "b": ROUTES[second](line.absolute)}
    with tfnb.capture(watch=line.weight) as run:
        for turn in turns:
            weights.append(line.weight.numpy().tolist())
            losses.append(float(steps[turn](X)))
    assert losses_of(run) == list(enumerate(losses))
    assert [record.train_step for record in run["update_ratio/w"]][:8] == list(range(8))
    assert [run.at(step)["weights/w"][0].value.tolist() for step in range(len(turns))] == weights


@pytest.mark.parametrize("second", ROUTES)
@pytest.mark.parametrize("first", ROUTES)
def test_a_gradient_that_is_only_looked_at_is_no_step(first, second):
    line, losses = Line(), []
    step, look = ROUTES[first](line.squared), ROUTES[second](line.gradient)
    with tfnb.capture(watch=line.weight) as run:
        for number in range(12):
            losses.append(float(step(X)))
            if number % 4 == 1:
                look(X)
    assert losses_of(run) == list(enumerate(losses))


def test_slow_updates_with_a_look_between_them_all_have_their_loss_and_their_sample():
    line, losses = Line(), []
    with tfnb.capture(watch=line.weight) as run:
        for number in range(14):
            time.sleep(0.21 * (number > 8))  # So long that each loss is recorded by itself.
            losses.append(float((line.absolute if number % 2 else line.squared)(X)))
            if number % 2 == 0:
                line.gradient(X)
    assert losses_of(run) == list(enumerate(losses))
    assert [record.train_step for record in run["update_ratio/w"]][:9] == list(range(9))


def in_two_functions(line, differentiate, apply):
    gradient_of = differentiate(line.gradient)
    update = apply(lambda gradient: line.optimizer.apply_gradients([(gradient, line.weight)]))
    return lambda x: update(gradient_of(x))


def sharpness_aware(line, route=eager):
    move = route(lambda by: line.weight.assign_add(by))

    def step(x):
        move(nudge := 0.05 * line.gradient(x))
        with tf.GradientTape() as tape:
            loss = 100 * tf.reduce_mean((x * line.weight) ** 2)
        gradient = tape.gradient(loss, line.weight)
        move(-nudge)
        line.optimizer.apply_gradients([(gradient / 100, line.weight)])

    return step


STEPS = {
    "eager gradient, traced update": lambda line: in_two_functions(line, eager, tf.function),
    "traced gradient, eager update": lambda line: in_two_functions(line, tf.function, eager),
    "each traced": lambda line: in_two_functions(line, tf.function, tf.function),
    "two gradients for one update": sharpness_aware,
    "the same with a traced nudge": lambda line: sharpness_aware(line, tf.function),
}


@pytest.mark.parametrize("way", STEPS)
def test_a_step_in_several_pieces_has_the_weights_before_it_and_the_whole_update(way):
    line, weights = Line(), []
    step = STEPS[way](line)
    with tfnb.capture(watch=line.weight) as run:
        for _ in range(10):
            weights.append(line.weight.numpy())
            step(X)
    moves = np.diff([*weights, line.weight.numpy()], axis=0)
    ratios = np.linalg.norm(moves, axis=1) / np.linalg.norm(weights, axis=1)
    assert [record.train_step for record in run["update_ratio/w"]] == list(range(10))
    np.testing.assert_allclose([record.mean for record in run["update_ratio/w"]], ratios, rtol=1e-4)
    assert run.at(9)["weights/w"][0].value.tolist() == weights[9].tolist()


@pytest.mark.parametrize("route", ROUTES)
def test_an_error_in_the_second_of_two_updates_is_at_its_own_step(route):
    line = Line()

    def gradient(index):
        with tf.GradientTape() as tape:
            loss = tf.gather(1 * line.weight, index) ** 2
        return tape.gradient(loss, line.weight)

    gradient = ROUTES[route](gradient)
    with suppress(tf.errors.InvalidArgumentError), tfnb.capture(watch=line.weight) as run:
        for index in range(4):
            line.squared(X)
            line.optimizer.apply_gradients([(gradient(tf.constant(index)), line.weight)])
    assert (run.findings[0].code, run.findings[0].step) == ("out-of-range", 7)


@pytest.mark.parametrize("route", ROUTES)
def test_what_is_written_between_steps_is_no_part_of_an_update(route):
    line, ratios = Line(), []
    step = ROUTES[route](line.squared)
    with tfnb.capture(watch=line.weight, every=1) as run:
        for number in range(6):
            before = line.weight.numpy()
            step(X)
            ratios.append(np.linalg.norm(line.weight.numpy() - before) / np.linalg.norm(before))
            if number % 2:
                line.weight.assign(2 * line.weight)
    np.testing.assert_allclose([record.mean for record in run["update_ratio/w"]], ratios, rtol=1e-4)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("spoilt", [5, 12, 19])
def test_a_nan_that_is_written_between_steps_is_not_blamed_on_the_optimizer(spoilt, route):
    line = Line()
    step = ROUTES[route](line.squared)
    with tfnb.capture(watch=line.weight) as run:
        for number in range(24):
            if number == spoilt:
                line.weight[1].assign(np.nan)
            step(X)
    finding = run.findings[0]
    assert (finding.step, finding.origin.index) == (spoilt, (1,))
    assert "was NaN before the step began" in finding.message


def test_the_size_of_an_update_is_taken_from_the_steps_that_make_one():
    kernel, total = tf.Variable(np.eye(3, dtype="float32")), tf.Variable(tf.zeros([3, 3]), trainable=False)

    @tf.function
    def step(x, y, applies):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ kernel - y) ** 2)
        total.assign_add(tape.gradient(loss, kernel))
        if applies:
            kernel.assign_sub(0.005 * total)
            total.assign(0 * total)

    with tfnb.capture(watch=kernel) as run:
        for number in range(110):
            step(X, 3 * X, tf.constant(number % 4 == 3))
    [finding] = run.findings
    assert "step changes the weights by" in finding.message
    assert "by 0%" not in finding.message


def test_threads_that_share_a_model_have_each_loss_recorded_once():
    line = Line()
    step = tf.function(line.squared)
    threads = [threading.Thread(target=lambda: [step(X) for _ in range(200)]) for _ in range(3)]
    with tfnb.capture(watch=line.weight) as run:
        step(X)
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert sorted(step for step, _ in losses_of(run)) == list(range(601))
    assert {notice.code for notice in run.notices} <= {"copy-differs"}
