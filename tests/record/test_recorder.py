import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.record.feeding import HERE, THERE, feed, recorder
from tfnb.record.failure import Explanation, Failure
from tfnb.record.leaf import Leaf
from tfnb.record.options import parse_options
from tfnb.record.recorder import MAX_CARDS
from tfnb.record.source import Source


@pytest.mark.parametrize(
    ("options", "indices"),
    [({"every": 4}, [0, 4, 8]), ({"first": 2}, [0, 1]), ({"every": 3, "first": 2}, [0, 3])],
)
def test_every_and_first_choose_prints_and_count_all(options, indices):
    series = feed(recorder(**options), "x", np.arange(10))
    assert [int(record.value) for record in series] == [record.index for record in series] == indices
    assert series.count == 10


def test_a_print_that_is_not_recorded_is_not_fetched():
    rec, fetched = recorder(match="^w", every=2), []
    for i in range(4):
        leaves = [Leaf(name, lambda n=name, i=i: fetched.append((n, i)) or np.ones(1)) for name in "wb"]
        rec.print("", leaves, HERE)
    assert fetched == [("w", 0), ("w", 2)]
    assert list(rec.recording.series) == ["w"]


@pytest.mark.parametrize("options", [{}, {"every": 3}, {"every": 2, "first": 2}, {"match": "y"}])
def test_a_peek_foretells_whether_a_print_is_recorded(options):
    rec, leaves = recorder(**options), [Leaf("x", np.ones(1))]
    assert rec.wants(leaves, HERE)  # A new name leaves room for doubt.
    rec.print("", leaves, HERE)
    series = rec.recording.series.get("x", ())
    for _ in range(10):
        before, wanted = len(series), rec.wants(leaves, HERE)
        rec.print("", leaves, HERE)
        assert len(series) - before == wanted


def test_a_print_whose_values_were_not_fetched_is_counted_and_not_recorded():
    series = feed(recorder(), "x", [lambda: None, lambda: np.ones(1)])
    assert (series.count, [record.index for record in series]) == (2, [1])


@pytest.mark.parametrize("writeable", [False, True])
def test_a_value_can_be_edited_only_if_it_could_when_it_was_printed(writeable):
    value = np.ones(3)
    value.flags.writeable = writeable
    assert feed(recorder(), "x", [value])[0].value.flags.writeable == writeable


def test_a_finished_run_takes_notices_and_nothing_else():
    rec = recorder()
    rec.finish()
    feed(rec, "x", [1])
    rec.fail(Failure("Assert"))
    rec.notice("internal-error", "The disk is full.")
    recording = rec.recording
    assert (recording.prints, recording.series, recording.failures, len(recording.notices)) == (0, {}, [], 1)


def test_threads_lose_no_print():
    rec = recorder(memory="300kB")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: feed(rec, "x", np.arange(1_000)), range(4)))
    series = rec.recording.series["x"]
    assert series.count == rec.recording.prints == series[-1].index + 1 == 4_000


def test_the_first_nan_is_sought_over_all_series_and_infinity_is_no_alarm():
    rec = recorder()
    for mask, grad, loss in [(-np.inf, 1.0, 1.0), (-np.inf, np.nan, 1.0), (-np.inf, np.nan, np.nan)]:
        rec.print("", [Leaf("mask", np.float32(mask)), Leaf("loss", np.float32(loss))], HERE)
        rec.print("", [Leaf("grad", np.float32(grad))], THERE)
    first = rec.recording.first_nan
    assert (first.series.name, first.record.index, first.last_good.index) == ("grad", 1, 0)
    assert rec.recording.series["mask"].first_nonfinite.index == 0


def test_a_repeated_failure_is_one_card_that_shows_the_first():
    rec = recorder()
    for step in range(3):
        rec.fail(Failure("assert_positive", f"step {step}", values=[-step], source=HERE))
    rec.fail(Failure("assert_positive", "step 3", source=THERE))
    assert [(f.occurrences, f.values) for f in rec.recording.failures] == [(3, [0]), (1, [])]


@pytest.mark.parametrize(
    ("conditions", "cards"),
    [(["x < 1", "y < 1"], 2), (["x < 1", "x < 2"], 2), (["3.5 < 1", "-4e-05 < 1", "NaN < 1"], 1)],
)
def test_checks_of_one_line_are_told_apart_by_their_conditions_and_not_by_their_values(conditions, cards):
    rec, line = recorder(), Source("train.py", 3, "less(x, 1), less(y, 1), less(x, 2)")
    for condition in conditions * 2:
        rec.fail(Failure("assert_less", source=line, explanation=Explanation(condition=condition)))
    assert len(rec.recording.failures) == cards


def test_a_failure_given_once_is_dropped_if_its_line_has_such_a_card():
    rec = recorder()
    rec.fail(Failure("assert_less", source=HERE))
    for source, raised in [(HERE, True), (HERE, False), (THERE, True)]:
        rec.fail(Failure("Assert", source=source, raised=raised), once=True)
    cards = [(failure.check, failure.source, failure.occurrences) for failure in rec.recording.failures]
    assert cards == [("assert_less", HERE, 1), ("Assert", HERE, 1), ("Assert", THERE, 1)]


def test_endless_distinct_failures_and_notices_are_bounded_and_counted():
    rec = recorder()
    for i in range(1_000):
        rec.fail(Failure("Assert", f"image_{i}.png", source=HERE))
        rec.notice("unreadable-line", f"line {i}")
    assert len(rec.recording.failures) == len(rec.recording.notices) == MAX_CARDS + 1
    assert sum(failure.occurrences for failure in rec.recording.failures) == 1_000


def test_a_fault_becomes_a_notice():
    rec = recorder()
    with rec.guard("dividing"):
        print(1 / 0)
    [notice] = rec.recording.notices
    assert notice.code == "internal-error"
    assert "dividing (ZeroDivisionError" in notice.message


@pytest.mark.parametrize(
    ("given", "size"), [("64MB", 64e6), ("1.5 GiB", 1.5 * 2**30), ("10k", 1e4), ("4096", 4096), (1e6, 1e6)]
)
def test_sizes_are_read_as_people_write_them(given, size):
    assert parse_options(memory=given).memory == size


def test_numpy_s_numbers_and_booleans_are_taken_as_python_s():
    assert parse_options(memory=np.int64(1000), tee=np.True_) == parse_options(memory=1000, tee=True)
    assert parse_options(memory=np.float32(1000), tee=0) == parse_options(memory=1000)


@pytest.mark.parametrize(("given", "crop"), [(8, (8, 8)), ("8", (8, 8)), ("8x9", (8, 9)), ([8, 9], (8, 9))])
def test_a_crop_is_one_side_or_two(given, crop):
    assert parse_options(crop=given).crop == crop


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("every", 0),
        ("every", 1.5),
        ("every", True),
        ("first", "-1"),
        ("bins", 10**6),
        ("match", "("),
        ("match", b"x"),
        ("match", re.compile(b"x")),
        ("keep_going", "no"),
        ("tee", None),
        ("static", 2),
        ("crop", "8x"),
        ("crop", (1, 2, 3)),
        ("memory", "lots"),
        ("memory", 0),
        ("memory", float("nan")),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        parse_options(**{name: value})
