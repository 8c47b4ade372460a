"""What capturing adds to checks that pass."""

import numpy as np
import tensorflow as tf

import tfnb
from tests.benchmarks.harness import Result, against, best_times
from tfnb.graph.library import Library
from tfnb.probes import RULES
from tfnb.transports.sink import Sink
from tfnb.transports.twinning import Variant, make_twin

SMALL, LARGE = np.ones(100, "float32"), np.ones(1_000_000, "float32")


def eager():
    x = tf.constant(SMALL)
    return lambda: [tf.debugging.assert_positive(x) for _ in range(300)]


def called(check, values, calls):
    function, x = tf.function(lambda x: [check(x), x[0]][1], autograph=False), tf.constant(values)
    return lambda: [function(x) for _ in range(calls)]


def session(operand):
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, [None])
        check, runner = tf.debugging.assert_positive(operand(x)), tf.compat.v1.Session()
    return lambda: [runner.run(check, {x: SMALL}) for _ in range(300)]


def bare(x):
    tf.debugging.Assert(tf.reduce_all(x > 0), ["positive"])


def numerics(x):
    tf.debugging.check_numerics(x, "finite")


def rewriting(checks):
    """What makes the twin of a function with so many checks, without TensorFlow's optimising it."""

    def body(x):
        for _ in range(checks // 2):
            x = tf.debugging.check_numerics(x + 1, "finite")
            tf.debugging.assert_positive(x)
        return x

    function = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec([None]))
    return lambda: make_twin(Sink(), Variant(), Library(), [function.name.decode()], [RULES])


def measure():
    works = {
        "eager `assert_positive`": (eager(), 1.1),
        "`assert_positive` in a function": (called(tf.debugging.assert_positive, SMALL, 300), 1.1),
        "`Assert` in a function": (called(bare, SMALL, 300), 1.25),
        "`check_numerics` in a function": (called(numerics, SMALL, 300), 1.25),
        "`check_numerics` of 10⁶ elements in a function": (called(numerics, LARGE, 30), 1.1),
        "`assert_positive` in a session, on a feed": (session(lambda x: x), None),
        "`assert_positive` in a session, on random numbers": (
            session(lambda x: x + tf.random.uniform([])),
            None,
        ),
    }
    for name, (work, target) in works.items():
        plain, captured = [], []
        for _ in range(3):
            plain += best_times(work, rounds=3)
            with tfnb.capture():
                captured += best_times(work, rounds=3)
        ours, theirs = min(captured), min(plain)
        yield Result(
            f"a passing {name}: time with capture",
            ours / theirs,
            at_most=target,
            detail=against(ours, theirs),
        )
    few, many = best_times(rewriting(100), rewriting(400), rounds=3)
    yield Result(
        "four times the checks (100 to 400): time to make the twin",
        many / few,
        at_most=5,
        detail=against(many, few),
    )
