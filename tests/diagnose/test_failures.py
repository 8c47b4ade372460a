"""Failures are explained from plain arrays, and agree with NumPy on which elements failed."""

import operator

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tfnb.diagnose.failures import structure, values
from tfnb.diagnose.failures.operand import Operand
from tfnb.diagnose.failures.structure import Constraint

RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def named(text, value, dtype="float32"):
    return Operand(text, np.asarray(value, dtype))


@st.composite
def broadcastable_pairs(draw):
    dtype = np.dtype(draw(st.sampled_from(["float16", "float32", "float64", "int8", "int64", "uint64"])))
    elements = arrays.from_dtype(dtype, **({"allow_subnormal": False} if dtype.kind == "f" else {}))
    shapes = draw(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=4))
    return [draw(arrays.arrays(dtype, shape, elements=elements)) for shape in shapes.input_shapes]


@given(broadcastable_pairs(), st.sampled_from(list(RELATIONS)))
def test_a_comparison_finds_the_elements_that_numpy_finds(pair, relation):
    x, y = pair
    failed = ~np.asarray(RELATIONS[relation](x, y))
    failure = values.comparison(Operand("x", x), relation, Operand("y", y))
    if not failed.any():
        assert failure is None
        return
    subject = np.broadcast_to(y if x.ndim == 0 < y.ndim else x, failed.shape)
    assert (failure.count, failure.size) == (failed.sum(), failed.size)
    assert failure.indices == [tuple(index) for index in np.argwhere(failed)[:10]]
    np.testing.assert_array_equal(np.array(failure.values, x.dtype), subject[failed][:10])
    if (spread := failure.explanation.spread) is not None:
        finite = np.isfinite(subject)
        assert np.all(np.array(spread.edges[:-1]) < spread.edges[1:])
        assert all(spread.edges[0] <= bound <= spread.edges[-1] for bound in spread.bounds)
        for counts, counted in ((spread.counts, finite), (spread.failing, finite & failed)):
            bucket = np.searchsorted(spread.edges[1:-1], subject[counted].astype("float64"), side="right")
            assert list(counts) == np.bincount(bucket, minlength=len(counts)).tolist()


@given(broadcastable_pairs())
def test_finiteness_and_signs_count_what_numpy_counts(pair):
    x = pair[0]
    for failure, failed in (
        (values.finite(Operand("x", x)), ~np.isfinite(x)),
        (values.sign(Operand("x", x), ">="), ~(x >= 0)),
        (values.sign(Operand("x", x), "<"), ~(x < 0)),
    ):
        assert (failure.count if failure else 0) == failed.sum()


@given(arrays.arrays("float32", (3, 4), elements=st.floats(-2, 2, width=32)), st.floats(0.125, 1, width=32))
def test_nearness_counts_what_is_at_least_the_tolerance_away(x, tolerance):
    failure = values.near(Operand("x", x), named("y", 1), np.float32(tolerance))
    assert (failure.count if failure else 0) == (np.abs(x - 1) >= tolerance).sum()


@pytest.mark.parametrize(
    ("failure", "headline"),
    [
        (
            values.sign(named("x", [1] * 321 + [-7] + [1] * 178), ">="),
            "x[321] = -7; 1 of 500 elements is negative",
        ),
        (
            values.sign(named("a * b", [[0, -0.1]]), ">"),
            "(a * b)[0, 0] = 0; 2 of 2 elements are not positive",
        ),
        (values.sign(named("x", [np.nan, 1]), "<="), "x[0] = NaN; 2 of 2 elements are positive or NaN"),
        (values.sign(named("loss", -0.1), ">="), "loss = -0.1 is negative"),
        (values.sign(named("x", [1e-40, 1]), ">"), "x[0] = 1e-40; 1 of 2 elements is not positive"),
        (
            values.sign(named("x", [1, -2], ml_dtypes.bfloat16), ">="),
            "x[1] = -2; 1 of 2 elements is negative",
        ),
        (
            values.comparison(named("rows", [[1], [5]]), "<", named("limits", [9, 4, 9])),
            "rows[1, 0] = 5 is not less than limits[1] = 4; 1 of 6 elements fails",
        ),
        (
            values.comparison(named("0", 0), "<=", named("y", [1, -1])),
            "y[1] = -1 is less than 0; 1 of 2 elements fails",
        ),
        (values.comparison(named("", 20, int), ">=", named("", 24, int)), "20 is less than 24"),
        (
            values.comparison(named("s", [b"a", b"\xff"], object), "==", named("'a'", b"a", object)),
            r"s[1] = '\\xff' differs from 'a'; 1 of 2 elements fails",
        ),
        (values.finite(named("h", [1, -np.inf, np.nan])), "h[1] = -Inf; 2 of 3 elements are NaN or infinite"),
        (
            values.near(named("x", [1, 1.5]), named("y", 1), np.float32(0.25)),
            "x[1] = 1.5 is not near y = 1 (off by 0.5, tolerance 0.25); 1 of 2 elements fails",
        ),
    ],
)
def test_a_headline_is_a_sentence_in_the_users_terms(failure, headline):
    assert failure.explanation.headline == headline


@pytest.mark.parametrize(
    ("left", "relation", "right", "words"),
    [
        ("x", ">=", "lower", "x[0] = -2 is below the lower bound, lower = 0"),
        ("x", "<=", "upper", "x[2] = 3 is above the upper bound, upper = 1"),
        ("upper", ">=", "x", "x[2] = 3 is above the upper bound, upper = 1"),
        ("lower", "<=", "x", "x[0] = -2 is below the lower bound, lower = 0"),
    ],
)
def test_a_bounds_check_says_which_side_failed_however_it_is_written(left, relation, right, words):
    given = {"x": np.array([-2.0, 0.5, 3.0]), "lower": np.array(0.0), "upper": np.array(1.0)}
    difference = Operand(f"{left} - {right}", given[left] - given[right])
    known = values.bound(difference, relation, (left, right), (given[left], given[right]))
    unknown = values.bound(difference, relation, (left, right), None)
    assert known.explanation.headline == f"{words}; 1 of 3 elements fails"
    assert " ".join(words.split()[3:8]).strip(",") in unknown.explanation.headline


@pytest.mark.parametrize(
    ("symbols", "shape", "fits"),
    [
        (("N", 3), (5, 3), True),
        (("N", 3), (4, 3), False),
        (("N", "3"), (5, 4), False),
        ((None, "."), (1, 2), True),
        ((..., "N"), (2, 2, 5), True),
        (("*", "M", "M"), (2, 3), False),
        (("N", 3), (5,), False),
        ((), (1,), True),
        ((), (2,), False),
        (("N",), (None,), True),
    ],
)
def test_a_symbol_takes_its_size_from_its_first_appearance(symbols, shape, fits):
    failure = structure.shapes([Constraint("x", (5,), ("N",)), Constraint("y", shape, symbols)])
    assert (failure is None) == fits
    assert fits or failure.explanation.actual == str(shape)
