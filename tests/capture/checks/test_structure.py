"""Checks of rank, shape and type show expected beside actual, whether they fail at once or when run."""

from contextlib import suppress

import numpy as np
import pytest
import tensorflow as tf
from tensorflow import debugging

import tfnb
from tests.capture.checks.ways import faults, in_function, in_session, raised_by

# Each is given an int32 tensor of shape (3, 4). Then the check's name, what is expected and what is there.
STATIC = [
    (lambda x: debugging.assert_rank(x, 3, message="m"), "assert_rank", "3", "2, shape (3, 4)"),
    (
        lambda x: tf.compat.v1.assert_rank_at_least(x, 3),
        "assert_rank_at_least",
        "at least 3",
        "2, shape (3, 4)",
    ),
    (lambda x: debugging.assert_rank_in(x, [0, 1]), "assert_rank_in", "0 or 1", "2, shape (3, 4)"),
    (lambda x: debugging.assert_scalar(x), "assert_scalar", "0", "2, shape (3, 4)"),
    (lambda x: debugging.assert_type(x, tf.float32), "assert_type", "float32", "int32"),
    (lambda x: debugging.assert_integer(x / 2), "assert_integer", "an integer type", "float64"),
    (
        lambda x: debugging.assert_same_float_dtype([x]),
        "assert_same_float_dtype",
        "a floating-point type",
        "int32",
    ),
    (lambda x: debugging.assert_shapes([(x, ("N", 3, "C"))]), "assert_shapes", "(N, 3, C)", "(3, 4)"),
    (
        lambda x: debugging.assert_shapes([(x, ("N", None)), (x[0], ("N",))]),
        "assert_shapes",
        "(N,) with N = 3, as in x",
        "(4,)",
    ),
    (
        lambda x: debugging.assert_equal(x, x[:2]),
        "assert_equal",
        "one that broadcasts with (2, 4), the shape of x[:2]",
        "(3, 4)",
    ),
]


def eagerly(check):
    check(tf.ones((3, 4), tf.int32))


def when_traced(check):
    tf.function(lambda x: [check(x), x][1], autograph=False)(tf.ones((3, 4), tf.int32))


@pytest.mark.parametrize("way", [eagerly, when_traced])
@pytest.mark.parametrize(("check", "name", "expected", "actual"), STATIC)
def test_a_static_check_is_explained_and_raises_only_without_keep_going(way, check, name, expected, actual):
    plain = raised_by(way, check)
    with tfnb.capture() as run:
        assert raised_by(way, check) == plain
    [failure] = run.failures
    assert (failure.check, failure.raised, failure.occurrences) == (name, True, 1)
    assert (failure.explanation.expected, failure.explanation.actual) == (expected, actual)
    assert f"{name}(" in failure.source.text

    with tfnb.capture(keep_going=True) as run:
        way(check)
    assert [(card.check, card.raised, card.occurrences) for card in run.failures] == [(name, False, 1)]
    assert not faults(run)


@pytest.mark.parametrize(
    ("check", "headline"),
    [
        (lambda x: debugging.assert_rank(x, 3), "x has rank 2, shape (3, 4); expected 3"),
        (lambda x: debugging.assert_rank_at_least(x, 3), "x has rank 2, shape (3, 4); expected at least 3"),
        (lambda x: debugging.assert_rank_in(x, [1, 3], "m"), "x has rank 2, shape (3, 4); expected 1 or 3"),
        (lambda x: debugging.assert_shapes([(x, ("N", "N"))]), "x has shape (3, 4); expected (3, 3)"),
        (lambda x: debugging.assert_shapes([(x, (..., 5))]), "x has shape (3, 4); expected (3, 5)"),
        (lambda x: debugging.assert_shapes([(x, (1, 2, 3))]), "x has rank 2, shape (3, 4); expected 3"),
    ],
)
def test_a_shape_that_is_known_only_at_run_time_is_explained_then(check, headline):
    function = tf.function(lambda x: [check(x), x][1], input_signature=[tf.TensorSpec(None)], autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError), tfnb.capture() as run:
        function(tf.ones((3, 4)))
    assert [failure.explanation.headline for failure in run.failures] == [headline]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: debugging.assert_rank(tf.ones(2), 1.5),
        lambda: debugging.assert_rank(tf.ones(2), [1, 2]),
        lambda: debugging.assert_shapes([(tf.ones(2), 2)]),
        lambda: debugging.assert_equal(tf.ones(2), tf.ones(2, tf.int32)),
        lambda: debugging.assert_less(tf.constant("a"), "b"),
        lambda: debugging.assert_positive(None),
        lambda: debugging.assert_near(tf.ones(2), "a"),
        lambda: debugging.check_numerics(tf.ones(2, tf.int32), "integers"),
        lambda: debugging.Assert(tf.constant([True, False]), ["two conditions"]),
    ],
)
def test_a_check_that_is_called_wrongly_is_no_failure_and_still_raises(misuse):
    plain = raised_by(misuse)
    with tfnb.capture(keep_going=True) as run:
        assert raised_by(misuse)[:2] == plain[:2]
    assert (run.failures, faults(run)) == ([], [])


def test_a_function_traced_past_a_failed_check_still_fails_after_the_capture():
    @tf.function
    def sloppy():
        limits = tf.constant([1, -1])
        debugging.assert_positive(limits, message="limits")
        return limits

    with tfnb.capture(keep_going=True) as run:
        assert sloppy().numpy().tolist() == [1, -1]
    [failure] = run.failures
    assert (failure.indices, failure.occurrences, failure.source.text[:25]) == (
        [(1,)],
        1,
        "debugging.assert_positive",
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"limits\[1\] = -1"):
        sloppy()


@pytest.mark.parametrize("keep_going", [False, True])
@pytest.mark.parametrize("way", [in_function, in_session])
@pytest.mark.parametrize(
    ("check", "headline"),
    [
        (lambda x, n: debugging.assert_rank(x, n), "The rank asked for has rank 1, shape (2,)"),
        (lambda x, n: debugging.assert_rank_in(x, [n]), "The rank asked for has rank 1, shape (2,)"),
        (lambda x, n: debugging.assert_rank_in(x, [n[0], 2]), "expected 3 or 2"),
        (lambda x, n: debugging.assert_rank_at_least(x, n[1]), "expected at least 4"),
        (lambda x, n: tf.compat.v1.assert_rank(x, n[0], data=[n]), "differs"),
        (
            lambda x, n: tf.compat.v1.debugging.assert_shapes([(x, (2, 3))]),
            "has rank 0, shape (); expected 2",
        ),
        (lambda x, n: tf.compat.v1.debugging.assert_shapes([(x, ("rows", "rows"))]), "has rank 0"),
        (lambda x, n: tf.compat.v1.debugging.assert_shapes([(x, (..., None, 3))]), "expected at least 2"),
    ],
)
def test_operands_whose_ranks_are_unknown_until_the_run_are_explained(way, check, headline, keep_going):
    def unknown(*tensors):
        return check(*(tf.compat.v1.placeholder_with_default(tensor, None) for tensor in tensors))

    with tfnb.capture(keep_going=keep_going) as run, suppress(tf.errors.InvalidArgumentError):
        way(unknown, np.float32(1), np.int32([3, 4]))
    assert (faults(run), any(headline in str(failure) for failure in run.failures)) == ([], True)
