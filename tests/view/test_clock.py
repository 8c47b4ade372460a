"""Charts and comparisons go by the training step, where prints have one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfnb
from tests.view.plotting import Browser, normals
from tests.view.test_charts import drawn, texts
from tfnb.record.leaf import Leaf
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording
from tfnb.run import Run
from tfnb.view.charts.binning import Settings
from tfnb.view.charts.plotter import Plotter


class Training:
    """Prints as `fit` would make them."""

    def __init__(self):
        self.recorder = Recorder(Recording())
        self.recording = self.recorder.recording

    def print(self, **tensors):
        for name, value in tensors.items():
            self.recorder.print("", [Leaf(name, np.asarray(value), verbatim=True)])

    def step(self, prints=1, steps=1, **tensors):
        clock = self.recorder.clock
        first = clock.announce(clock.own())
        for _ in range(prints):
            self.print(**tensors)
        clock.end_call(clock.own(), first + steps - 1)

    def validate(self, batches=1, **tensors):
        self.recorder.clock.pause(phase="validation")
        for _ in range(batches):
            self.print(**tensors)
        self.recorder.clock.pause()

    def timeline(self, name="x", **selection):
        return Plotter(self.recording.series[name]).timeline(Settings(), **selection)

    def chart(self, series="x", **request):
        with Browser(self.recording) as browser:
            return browser.ask(series=series, tab="chart", **request)["chart"]


def epochs(training, validation, batches=1):
    """Three epochs of ten steps. The arguments give the tensors to print, from the step."""
    run = Training()
    for step in range(30):
        run.step(**training(step))
        if step % 10 == 9:
            run.validate(batches, **validation(step))
    return run


def steps_at(chart, points):
    area = chart["time"]
    low, high = area["x"]["low"], area["x"]["high"]
    return low + (points[:, 0] - area["left"]) / area["width"] * (high - low)


def test_validation_prints_are_marked_and_take_no_steps():
    run = epochs(lambda step: {"x": 1.0}, lambda step: {"x": 5.0}, batches=4)
    chart = run.chart(smoothing=0.9)
    assert steps_at(chart, drawn(chart, "curve")) == pytest.approx(range(30), abs=0.01)
    assert np.ptp(drawn(chart, "curve")[:, 1]) == 0
    marks = steps_at(chart, drawn(chart, "validation")[1::4])
    assert np.floor(marks).tolist() == np.repeat([9, 19, 29], 4).tolist()
    assert any("validation" in text for text in texts(chart))


def test_validation_prints_stay_out_of_the_bands():
    value = normals(1)[0]
    chart = epochs(lambda step: {"x": value}, lambda step: {"x": value + 9}, batches=2).chart()
    assert steps_at(chart, drawn(chart, "median")) == pytest.approx(range(30), abs=0.02)
    assert drawn(chart, "validation")[:, 1].max() < drawn(chart, "median")[:, 1].min()


def test_an_overlay_of_validation_lies_at_the_steps_after_which_it_was_made():
    chart = epochs(lambda step: {"x": 30.0 - step}, lambda step: {"val": 31.0 - step}).chart(overlay="val")
    assert steps_at(chart, drawn(chart, "overlay")) == pytest.approx([9, 19, 29], abs=0.01)


def test_with_no_clock_an_overlay_lies_where_it_was_printed():
    run = Training()
    for step in range(30):
        run.print(x=30.0 - step, **{"val": 1.0 * step} if step % 10 == 9 else {})
    chart = run.chart(overlay="val")
    assert steps_at(chart, drawn(chart, "overlay")) == pytest.approx([9, 19, 29], abs=0.01)


def test_a_histogram_is_overlaid_with_nothing_from_its_future_and_says_when_the_outline_is_from():
    value = normals(1)[0]
    chart = epochs(lambda step: {"x": value}, lambda step: {"val": value + step}).chart(overlay="val")
    notes = [bars["notes"][3] for bars in chart["bars"]]
    assert notes[8:11] == ["", "outline: val", "outline: val at 9"]
    bars = chart["bars"][25]
    assert bars["overlay"] == np.histogram(value + 19, np.linspace(bars["low"], bars["high"], 31))[0].tolist()


def test_each_print_is_labelled_by_its_step_and_phase():
    run = Training()
    run.print(x=0)
    run.step(2, x=0)
    run.step(x=0)
    run.validate(x=0)
    run.print(x=0)
    timeline = run.timeline()
    assert list(map(timeline.label, timeline.records)) == [
        "before step 0",
        "step 0",
        "step 0",
        "step 1",
        "validation after step 1",
        "after step 1",
    ]
    assert run.timeline(x=1).selected.index == 3


def test_the_prints_of_a_call_that_takes_many_steps_are_spread_over_them():
    run = Training()
    for _ in range(3):
        run.step(8, steps=8, x=0)
    assert run.timeline().xs == tuple(range(24))


def test_prints_that_mostly_lie_outside_training_go_by_their_number():
    run = Training()
    run.step(x=0)
    for _ in range(5):
        run.print(x=0)
    timeline = run.timeline()
    assert (timeline.xs, timeline.label(timeline.selected)) == (tuple(range(6)), "print 5")


@given(st.lists(st.tuples(st.sampled_from(["step", "validate"]), st.integers(0, 4), st.integers(1, 3))))
def test_every_print_has_a_place_of_its_own_and_no_earlier_than_its_step(calls):
    run = Training()
    run.print(x=0)
    for call, prints, steps in calls:
        run.step(prints, steps, x=0) if call == "step" else run.validate(prints, x=0)
    timeline = run.timeline()
    assert (np.diff(timeline.xs) > 0).all()
    if timeline.axis.unit == "step":
        assert all(timeline.x(one) >= one.train_step for one in timeline.records if one.train_step)


def test_a_comparison_names_steps_and_not_prints():
    def run(first_changed):
        return epochs(
            lambda step: {"x": float(step >= first_changed)},
            lambda step: {"x": float(step >= first_changed)},
            batches=3,
        ).recording

    comparison = tfnb.compare(Run(run(99)), Run(run(18)))
    assert comparison.first.index == 21
    assert str(comparison.first).startswith("x, step 18: ")
    assert str(comparison).startswith("The runs first differ at x, step 18 ")
    assert "validation after step 19" in str(comparison)
    assert "<img" in comparison._repr_html_()
