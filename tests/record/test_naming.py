import numpy as np
import pytest

from tests.record.feeding import HERE, THERE, recorder
from tfnb.record.leaf import Leaf

ONE = np.float32(1)


def names(labels, **leaf):
    rec = recorder()
    for label in labels:
        rec.print("", [Leaf(label, ONE, **leaf)], HERE)
    return list(rec.recording.series)


@pytest.mark.parametrize("label", ["loss", "loss:", " loss = ", ", loss:", "\nloss:\n"])
def test_punctuation_around_a_label_is_dropped(label):
    assert names([label]) == ["loss"]


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("step {} loss", "step loss"),
        ("Epoch {}/10", "Epoch"),
        ("Epoch {} of 10, loss:", "Epoch loss"),
        ("step={}: loss", "step loss"),
        ("[{}] loss", "loss"),
        ("{}% done", "done"),
        ("lr 0.{}e-3 loss", "lr loss"),
        ("batch #{}", "batch"),
        ("step {}. loss", "step loss"),
        ("{}", "line 3"),
    ],
)
def test_a_counter_starts_no_new_series(template, name):
    assert names(template.format(i) for i in (1, 2, 10)) == [name]


@pytest.mark.parametrize(
    "template", ["layer{}", "dense_{}", "conv-{}", "block/{}/w", "w[{}]", "{}st", "h.{}"]
)
def test_a_number_within_a_word_does(template):
    labels = [template.format(i) for i in (1, 2)]
    assert names(labels) == labels


def test_a_fixed_label_keeps_its_numbers():
    assert names(["top 1 accuracy", "top 5 accuracy"], verbatim=True) == ["top 1 accuracy", "top 5 accuracy"]


def test_one_label_at_two_places_gives_two_series():
    rec = recorder()
    for _ in range(2):
        rec.print("", [Leaf("x", ONE), Leaf("x", ONE)], HERE)
        rec.print("", [Leaf("x", ONE, place="replica1")], THERE)
        rec.print("", [Leaf("x", ONE)], THERE)
    counts = {name: series.count for name, series in rec.recording.series.items()}
    assert counts == {"x": 2, "x#2": 2, "x@replica1": 2, "x#3": 2}


def test_a_tag_is_one_series_wherever_it_is_written():
    rec = recorder()
    for source in (HERE, THERE):
        rec.print("", [Leaf("loss", ONE, kind="scalar")], source)
    assert rec.recording.series["loss"].count == 2


def test_paths_follow_the_label_or_stand_alone():
    assert names(["weights"], path="0") + names([""], path="accuracy") == ["weights/0", "accuracy"]


def test_a_line_that_invents_names_is_merged_and_loses_nothing():
    rec = recorder()
    rec.print("", [Leaf("loss", ONE)], THERE)
    for i in range(10_000):
        rec.print("", [Leaf(f"item_{i}", np.float32(np.nan if i == 7 else i))], HERE)
    recording = rec.recording
    assert list(recording.series) == ["loss", "line 3"]
    merged = recording.series["line 3"]
    assert merged.count == 10_000
    assert [record.index for record in merged if record.value != record.index] == [7]
    assert (recording.first_nan.series, recording.first_nan.record.index) == (merged, 7)
    assert [(notice.code, notice.source) for notice in recording.notices] == [("thinned", HERE)]


def test_a_large_nest_is_not_merged():
    rec = recorder()
    rec.print("", [Leaf("weights", ONE, path=str(i)) for i in range(400)], HERE)
    assert len(rec.recording.series) == 400


@pytest.mark.parametrize("kind", ["print", "scalar"])
def test_each_owner_has_its_own_series_and_later_ones_are_named_after_it(kind):
    rec = recorder()
    for owner, name in [(1, "train"), (2, "validation"), (3, ""), (4, "validation")] * 2:
        rec.print("", [Leaf("loss", ONE, kind=kind, owner=owner, owner_name=name)], HERE)
    counts = {name: series.count for name, series in rec.recording.series.items()}
    assert counts == {"loss": 2, "loss@validation": 2, "loss#2": 2, "loss@validation#2": 2}


@pytest.mark.parametrize(("field", "width"), [("path", 1), ("owner", 1), ("path", 100)])
def test_keys_and_owners_that_never_repeat_are_merged_and_lose_nothing(field, width):
    rec = recorder()
    for i in range(0, 300 * width, width):
        rec.print("", [Leaf("x", np.int32(n), **{field: f"id_{n}"}) for n in range(i, i + width)], HERE)
    [merged] = rec.recording.series.values()
    assert [record.value for record in merged] == list(range(merged.count)) == list(range(300 * width))
    assert [notice.code for notice in rec.recording.notices] == ["thinned"]


def test_the_weights_of_several_large_models_keep_their_series_at_every_step():
    rec = recorder()
    for model in ["encoder", "decoder"] * 3:
        rec.print("", [Leaf("", ONE, path=f"{model}/w{i}") for i in range(1_000)], HERE)
    assert [series.count for series in rec.recording.series.values()] == [3] * 2_000
