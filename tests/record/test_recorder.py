from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.record.feeding import HERE, THERE, feed, recorder
from tfnb.record.failure import Failure
from tfnb.record.leaf import Leaf
from tfnb.record.options import parse_options
from tfnb.record.recorder import MAX_CARDS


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
