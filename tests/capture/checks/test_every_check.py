"""Each check gives the same card eagerly, in a function, in a dataset and in a session."""

import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow import debugging

import tfnb
from tests.capture.checks.ways import faults

v1 = tf.compat.v1
A = np.float32([[1, -2, 3], [0, 5, -6]])
B = np.float32([1, 4, 2])
GAPPED = np.float32([1, np.inf, np.nan])
LOW, HIGH = -2.0, 4.0


def non_negative(a, b):
    return debugging.assert_non_negative(a, message="variance")


def positive(a, b):
    return debugging.assert_positive(a * 2, name="renamed")


def negative(a, b):
    return v1.assert_negative(b, data=["custom data", b])


def non_positive(a, b):
    return v1.debugging.assert_non_positive(x=a, message="at most zero")


def equal(a, b):
    return debugging.assert_equal(a, b, "same")


def none_equal(a, b):
    return v1.assert_none_equal(a, b)


def less(a, b):
    return debugging.assert_less(a, 5.0, name="renamed")


def less_equal(a, b):
    return debugging.assert_less_equal(y=b, x=a)


def greater(a, b):
    return v1.assert_greater(3.0, b)


def greater_equal(a, b):
    return debugging.assert_greater_equal(a, -2.0)


def near(a, b):
    return debugging.assert_near(a, b, atol=6.5, rtol=0.0, message="close")


def lower_bound(a, b):
    return debugging.assert_non_negative(a - LOW)


def upper_bound(a, b):
    return debugging.assert_non_positive(a - HIGH)


def condition(a, b):
    return debugging.Assert(tf.reduce_all((a >= LOW) & (a <= 9)), ["out of range:", a])


def reflected_condition(a, b):
    return debugging.Assert(tf.reduce_all(1 < b), ["too small"])  # noqa: SIM300


def no_nan(a, b):
    return debugging.Assert(~tf.reduce_any(tf.math.is_nan(GAPPED)), ["gaps"])


def numerics(a, b):
    return debugging.check_numerics(b / a, "ratio")


def all_finite(a, b):
    return debugging.assert_all_finite(tf.sqrt(a), "root")


def old_all_finite(a, b):
    return v1.verify_tensor_all_finite(t=tf.sqrt(a), msg="root")


# The check, its message, the mask of what fails according to NumPy, and the headline up to its count.
CARDS = {
    non_negative: ("assert_non_negative", "variance", A < 0, "a[0, 1] = -2;"),
    positive: ("assert_positive", "", A <= 0, "(a * 2)[0, 1] = -4;"),
    negative: ("assert_negative", "custom data", B >= 0, "b[0] = 1;"),
    non_positive: ("assert_non_positive", "at most zero", A > 0, "a[0, 0] = 1;"),
    equal: ("assert_equal", "same", A != B, "a[0, 1] = -2 differs from b[1] = 4;"),
    none_equal: ("assert_none_equal", "", A == B, "a[0, 0] = 1 equals b[0] = 1;"),
    less: ("assert_less", "", A >= 5, "a[1, 1] = 5 is not less than 5;"),
    less_equal: ("assert_less_equal", "", A > B, "a[0, 2] = 3 is greater than b[2] = 2;"),
    greater: ("assert_greater", "", B >= 3, "b[1] = 4 is not less than 3;"),
    greater_equal: ("assert_greater_equal", "", A < -2, "a[1, 2] = -6 is less than -2;"),
    near: ("assert_near", "close", abs(A - B) >= 6.5, "a[1, 2] = -6 is not near b[2] = 2 (off by 8,"),
    lower_bound: ("assert_non_negative", "", A < LOW, "a[1, 2] = -6 is below the lower bound, LOW = -2;"),
    upper_bound: ("assert_non_positive", "", A > HIGH, "a[1, 1] = 5 is above the upper bound, HIGH = 4;"),
    condition: ("Assert", "out of range:", A < LOW, "a[1, 2] = -6 is less than LOW = -2;"),
    reflected_condition: ("Assert", "too small", B <= 1, "b[0] = 1 is not greater than 1;"),
    no_nan: ("Assert", "gaps", np.isnan(GAPPED), "GAPPED[2] = NaN;"),
    numerics: ("check_numerics", "ratio", A == 0, "(b / a)[1, 0] = Inf;"),
    all_finite: ("assert_all_finite", "root", A < 0, "tf.sqrt(a)[0, 1] = NaN;"),
    old_all_finite: ("assert_all_finite", "root", A < 0, "tf.sqrt(a)[0, 1] = NaN;"),
}


def every_check(a, b):
    checks = []
    for check in CARDS:
        checks.append(check(a, b))
    return checks


def assert_is_card_of(check, failure):
    name, message, failed, headline = CARDS[check]
    assert (failure.check, failure.message) == (name, message)
    assert (failure.count, failure.size, failure.occurrences) == (failed.sum(), failed.size, 1)
    assert failure.indices == [tuple(index) for index in np.argwhere(failed)]
    assert failure.explanation.headline.startswith(headline)
    assert (failure.source.file, failure.source.line) == (__file__, inspect.getsourcelines(check)[1] + 1)


def test_keep_going_explains_every_check_and_raises_none(execute):
    with tfnb.capture(keep_going=True) as run:
        execute(every_check, A, B)
    assert not faults(run)
    for check, failure in zip(CARDS, sorted(run.failures, key=lambda f: f.source.line), strict=True):
        assert_is_card_of(check, failure)
        assert not failure.raised


@pytest.mark.parametrize("check", [equal, lower_bound, reflected_condition, all_finite])
def test_a_raised_failure_is_explained_once(execute, check):
    with pytest.raises(tf.errors.InvalidArgumentError), tfnb.capture() as run:
        execute(check, A, B)
    [failure] = run.failures
    assert_is_card_of(check, failure)
    assert failure.raised


@pytest.mark.parametrize("keep_going", [False, True])
def test_checks_that_pass_leave_no_card(execute, keep_going):
    def passing(a, b):
        huge = debugging.check_numerics(tf.fill([4], 3e38) + a[0, 0], "its sum overflows")
        return [
            huge,
            debugging.assert_positive(b - 0.5),
            debugging.assert_rank(a, 2),
            reflected_condition(a, b + 1),
        ]

    with tfnb.capture(keep_going=keep_going) as run:
        execute(passing, A, B)
    assert (run.failures, faults(run)) == ([], [])


def test_a_condition_that_cannot_be_taken_apart_is_shown_with_its_data(execute):
    def check(a):
        return debugging.Assert(tf.reduce_any(a > 9), ["none large in", a])

    with tfnb.capture(keep_going=True) as run:
        execute(check, B)
    [failure] = run.failures
    assert failure.explanation.headline == "tf.reduce_any(a > 9) is false: none large in [1, 4, 2]"


def test_two_checks_in_one_statement_are_each_told_in_their_own_words(execute):
    def check(a, b):
        return [
            debugging.assert_less(b, 9.0),
            debugging.assert_less(a, 5.0),
        ]

    with pytest.raises(tf.errors.InvalidArgumentError), tfnb.capture() as run:
        execute(check, A, B)
    [failure] = run.failures
    assert failure.source.text == "debugging.assert_less(a, 5.0),"
    assert failure.explanation.condition == "a < 5.0"


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64])
def test_check_numerics_takes_every_float_type(execute, dtype):
    def check(a):
        return debugging.check_numerics(tf.cast(a, dtype), "cast")

    with pytest.raises(tf.errors.InvalidArgumentError, match="cast : Tensor had Inf"), tfnb.capture() as run:
        execute(check, np.float32([1, np.inf]))
    assert [(failure.indices, failure.values) for failure in run.failures] == [([(1,)], [np.inf])]


def test_strings_are_compared_and_shown_as_text(execute):
    def check(names):
        return debugging.assert_equal(names, "cat")

    with tfnb.capture(keep_going=True) as run:
        execute(check, np.array([b"cat", "chât".encode()], object))
    assert [(failure.indices, failure.values) for failure in run.failures] == [([(1,)], ["chât"])]
