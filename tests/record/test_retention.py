import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.record.feeding import feed, recorder
from tfnb.record.log import Log
from tfnb.record.recording import Recording
from tfnb.record.restorer import Restorer
from tfnb.record.thinning import Outline


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def noise(count, size):
    rng = np.random.default_rng(0)
    return (rng.random(size, "float32") for _ in range(count))


def test_within_the_budget_everything_is_kept():
    rec = recorder()
    series = feed(rec, "w", noise(50, 10_000))
    assert all(np.array_equal(record.value, w) for record, w in zip(series, noise(50, 10_000), strict=True))
    assert rec.recording.notices == []


def test_values_go_before_records_and_histograms_stay_exact():
    rec = recorder(memory="4MB")
    series = feed(rec, "w", noise(100, 50_000))
    assert len(series) == 100
    kept = [record.index for record in series if record.value is not None]
    assert (kept[0], kept[-1]) == (0, 99)
    assert 4 <= len(kept) <= 20
    assert max(np.diff(kept)) <= 32
    for record, w in zip(series, noise(100, 50_000), strict=True):
        assert record.stats.max == w.max()
        assert np.abs(record.histogram()[:, 2] - np.histogram(w.astype(float), 30)[0]).max() <= 1
    assert [notice.code for notice in rec.recording.notices] == ["thinned"]


@pytest.mark.parametrize(("count", "size"), [(20_000, ()), (5_000, 20), (1_000, 5_000), (40, 300_000)])
def test_memory_stays_within_the_budget_plus_a_quarter_plus_one_tensor(count, size):
    budget = 4_000_000
    feed(recorder(memory=1), "warm-up", noise(3, size))
    rec = recorder(memory=budget)
    peak = peak_bytes(lambda: feed(rec, "x", noise(count, size)))
    assert rec.recording.series["x"].count == count
    assert peak <= 1.25 * budget + 4 * np.prod(size)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 2_998), min_size=3, max_size=3, unique=True), st.integers(20_000, 300_000))
def test_no_spike_and_no_first_nan_is_thinned_away(places, memory):
    up, down, bad = places
    values = np.sin(np.arange(3_000, dtype="float32"))
    values[[up, down, bad]] = 50, -50, np.nan
    rec = recorder(memory=memory)
    series = feed(rec, "x", values)
    indices = [record.index for record in series]
    assert indices == sorted(set(indices))
    assert len(indices) < series.count == 3_000
    assert {0, 2_999, up, down, bad - 1, bad} <= set(indices)
    assert series.first_nonfinite.index == bad
    assert rec.recording.first_nan.last_good.index == bad - 1


def test_thinning_is_even():
    series = feed(recorder(memory="500kB"), "x", np.zeros(20_000, "float32"))
    per_quarter, _ = np.histogram([record.index for record in series][:-200], 4)
    assert per_quarter.min() > 0.4 * per_quarter.max() > 5


def test_a_flood_does_not_cost_a_quiet_series_its_value():
    rec = recorder(memory="2MB")
    photo = feed(rec, "photo", noise(1, (200, 200, 3)))
    feed(rec, "loss", noise(10_000, ()))
    assert photo[0].value is not None


def test_values_on_both_sides_of_the_first_nan_outlast_the_rest():
    values = list(noise(200, 20_000))
    values[77][5] = np.nan
    series = feed(recorder(memory="2MB"), "x", values)
    assert {76, 77} <= {record.index for record in series if record.value is not None}


@pytest.mark.parametrize("masked", [slice(None), slice(10, 11)])
def test_they_do_so_also_after_infinities(masked):
    values = np.stack(list(noise(1_000, 20_000)))
    values[masked, 2] = -np.inf
    values[77:, 5] = np.nan
    series = feed(recorder(memory="1MB"), "x", values)
    assert len(series) < series.count
    assert {76, 77} <= {record.index for record in series if record.value is not None}
    assert (series.first_nan.index, series.first_nan.stats.first_nan) == (77, (5,))


def test_a_budget_too_small_for_anything_still_keeps_the_ends():
    series = feed(recorder(memory=1), "x", noise(50, 5_000))
    assert (series[0].index, series[-1].index, series[-1].value) == (0, 49, None)
    assert series[-1].histogram()[:, 2].sum() == 5_000


@settings(max_examples=20)
@given(st.lists(st.integers(1, 400), min_size=1, max_size=8), st.integers(16, 100))
def test_an_outline_is_short_and_keeps_the_extremes_as_the_series_grows(bursts, limit):
    rec, rng, seen = Restorer(Recording()), np.random.default_rng(0), []
    outline = Outline(rec.series("x"), limit)
    donor = recorder()
    for burst in bursts:
        seen += list(rng.normal(size=burst))
        for record in feed(donor, "x", seen[-burst:])[-burst:]:
            rec.keep(rec.series("x"), record)
        indices = [record.index for record in outline.records()]
        assert len(indices) <= limit
        assert indices == sorted(set(indices))
        assert {0, len(seen) - 1, np.argmin(seen), np.argmax(seen)} <= set(indices)


@given(st.lists(st.integers(1, 3), max_size=300))
def test_the_log_accounts_for_every_line(heights):
    log, lines = Log(8192), []
    for tick, height in enumerate(heights):
        text = "".join(f"{tick}.{row}\n" for row in range(height))
        lines += text.splitlines()
        log.write(tick, text)
    excerpt = log.excerpt()
    head, tail = ([line for entry in part for line in entry.text.splitlines()] for part in excerpt[::2])
    assert lines[: len(head)] == head
    assert lines[len(head) + excerpt.skipped :] == tail
    assert (f"{excerpt.skipped:,} lines left out" in str(excerpt)) == bool(excerpt.skipped)


def test_one_huge_print_keeps_both_its_ends():
    log = Log(8192)
    log.write(0, "start" + "x" * 100_000 + "end\n")
    text = str(log.excerpt())
    assert (text[:5], text[-4:]) == ("start", "end\n")
    assert "characters left out" in text
    assert len(text) < 8192
