"""What a run knows of its training comes back from its files."""

import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tests.files.making import advance_clock, described, follow, headings, making, reduced
from tests.files.test_tensorboard import accumulated
from tfnb.files.events import encoder
from tfnb.record.finding import Finding, Origin
from tfnb.record.judgement import Judgement, ModelInfo
from tfnb.record.layer import LayerInfo
from tfnb.record.source import Source
from tfnb.record.verdicts import VariableVerdict, Verdicts
from tfnb.run import recording_of

BATCH = [np.arange(6, dtype="float32").reshape(2, 3), np.array([b"cat", b"dog"], object)]
ORIGIN = Origin("backward", "Sqrt", (1, 0), (0.0, float("inf")), BATCH, row=1)
FINDING = Finding(
    "non-finite", "error", "NaN\nTry this.", 1, "far", Source("a.py", 9, "tf.sqrt(x)"), ORIGIN, 3
)
BLOCK, INNER = (
    LayerInfo("block", "Block"),
    LayerInfo("block/far", "Far", "block", FINDING.source, "channels_first"),
)
OUTPUT = np.random.default_rng(0).normal(size=(32, 100)).astype("float32")


def train(maker):
    recorder = maker.recorder
    for step, loss in enumerate([2.0, np.nan]):
        recorder.clock.announce(recorder.clock.own())
        maker(x=step)
        recorder.report({"loss": np.float32(loss), "f1": np.ones(3)}, step, "train", 5.0)
        inner = {
            "output": reduced(OUTPUT * loss),
            "gradient": reduced(OUTPUT, False),
            "dead": np.float32(0.5),
        }
        recorder.observe({BLOCK: {"output": OUTPUT}, INNER: inner}, step)
    recorder.clock.pause(phase="validation")
    maker(x=2)
    recorder.report({"val_loss": np.float32(3)}, 1, "validation", 6.0)
    recorder.find("non-finite", Finding("non-finite", "error", "Vague", 1))
    recorder.find("non-finite", FINDING)


@pytest.mark.parametrize("streamed", [False, True], ids=["saved", "streamed"])
def test_history_layers_findings_and_steps_come_back(tmp_path, streamed):
    with making(tmp_path if streamed else None) as maker:
        train(maker)
    if not streamed:
        maker.run.save(tmp_path)
    loaded = tfnb.load(tmp_path)
    assert described(loaded) == described(maker.run)
    assert (list(loaded), list(loaded.history)) == (["x"], ["loss", "f1", "val_loss"])
    assert [(one.train_step, one.phase) for one in loaded["x"]] == [
        (0, "train"),
        (1, "train"),
        (1, "validation"),
    ]
    assert [(layer.info, layer.dead) for layer in loaded.layers.values()] == [(BLOCK, None), (INNER, 0.5)]
    assert (loaded.findings, loaded.ok, str(loaded)[0]) == ([FINDING], False, "✗")
    assert [array.tolist() for array in loaded.findings[0].origin.batch] == [one.tolist() for one in BATCH]
    assert "row 1 of the batch: [3, 4, 5]" in str(loaded)


SLOW = Finding("not-learning", "warning", "At chance", 1, model="critic")
JUDGEMENT = Judgement(
    ("dead-units", "diverging"),
    {"input-mismatch": "no validation data"},
    (ModelInfo("critic", ("loss",), ("block",)), ModelInfo("generator")),
)


def test_a_finding_that_changes_is_withdrawn_and_comes_back_does_so_in_a_followed_run(tmp_path):
    worse = replace(SLOW, severity="error")
    with making(tmp_path / "streamed") as maker:
        followed = tfnb.load(tmp_path / "streamed")
        for findings in ({"slow": SLOW}, {"slow": worse, "nan": FINDING}, {"nan": FINDING}, {"slow": worse}):
            maker.recorder.judge(findings, JUDGEMENT)
            follow(followed, lambda: followed.findings == maker.run.findings)
        maker.recorder.judge({}, JUDGEMENT)
    follow(followed, lambda: recording_of(followed).poll is None)
    maker.run.save(tmp_path / "saved")
    for copy in (followed, tfnb.load(tmp_path / "streamed"), tfnb.load(tmp_path / "saved")):
        assert (copy.findings, copy.unchecked, copy.ok) == ([], JUDGEMENT.unchecked, True)
        assert recording_of(copy).judgement == JUDGEMENT


@pytest.mark.parametrize("seconds_later", [0, 600])
def test_a_run_that_lacks_its_end_is_not_ok_nor_is_a_copy_of_it(tmp_path, monkeypatch, seconds_later):
    with making(tmp_path / "cut") as maker:
        maker(x=1)
    [file] = (tmp_path / "cut").iterdir()
    assert tfnb.load(file).ok
    file.write_bytes(file.read_bytes()[:-20])
    advance_clock(monkeypatch, seconds_later)
    (cut := tfnb.load(file)).save(tmp_path / "copy")
    for run in (cut, tfnb.load(tmp_path / "copy")):
        assert not run.ok
        assert "The run lacks its end." in str(run)


def test_each_worker_s_findings_are_under_its_name_and_a_check_passes_only_on_all(tmp_path, monkeypatch):
    alone, models = replace(SLOW, model=None), (ModelInfo("net", ("loss",)),)
    for index, findings, passed in ((0, {"slow": alone}, ("dead-units",)), (1, {}, JUDGEMENT.passed)):
        config = {"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": index}}
        monkeypatch.setenv("TF_CONFIG", json.dumps(config))
        with making(tmp_path) as maker:
            maker.recorder.judge(findings, Judgement(passed, models=models))
    run = tfnb.load(tmp_path)
    assert [(finding.model, finding.message) for finding in run.findings] == [
        ("worker0", "worker0: At chance")
    ]
    assert recording_of(run).judgement == Judgement(
        ("dead-units",), models=tuple(ModelInfo(name, (f"loss@{name}",)) for name in ("worker0", "worker1"))
    )


@pytest.mark.parametrize("problems", [0, 1])
def test_a_report_on_training_is_as_good_or_bad_after_loading(tmp_path, problems):
    rows = VariableVerdict("kernel", "changed"), VariableVerdict("unused", "unchanged", expected=True)
    with making(tmp_path) as maker:
        maker.recorder.conclude(Verdicts(rows, 5, problems=problems))
    loaded = tfnb.load(tmp_path).training
    assert (loaded.rows, loaded.problems, loaded.ok) == (rows, problems, not problems)


def test_a_batch_that_is_too_large_is_left_out_of_its_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "BATCH_BYTES", 10)
    with making(tmp_path) as maker:
        train(maker)
    (finding,) = (run := tfnb.load(tmp_path)).findings
    assert (finding, finding.origin.batch, headings(run)) == (FINDING, [], ["Not stored"])


def test_a_watched_run_of_the_first_release_opens_as_that_release_saw_it():
    """Never write this fixture again. Beside it is what the release itself said of the run in memory."""
    folder = Path(__file__).parent / "version1_watched"
    run = tfnb.load(folder)
    assert json.loads((folder / "expected.json").read_text()) == {
        "series": {name: [repr(record.value.tolist()) for record in series] for name, series in run.items()},
        "text": run.text,
        "failures": [str(failure) for failure in run.failures],
        "verdicts": {row.name: row.verdict for row in run.training.rows},
        "steps": run.training.steps,
    }
    assert (run.notices, run.history, run.layers, run.findings) == ([], {}, {}, [])
    assert run["gradients/hidden/kernel"].first_nan.stats.first_nan == (0, 0)
    assert "First NaN: gradients/hidden/kernel" in str(run)


class Distance(keras.layers.Layer):
    def call(self, x):
        tf.print("rows", tf.shape(x)[0])
        return tf.sqrt(tf.reduce_sum(x * x, axis=1, keepdims=True))


def test_a_watched_fit_is_saved_streamed_followed_and_loaded_whole(tmp_path):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(24, 4)).astype("float32")
    x[21] = 0  # The gradient of its distance is infinite.
    hidden = keras.layers.Dense(8, "tanh", use_bias=False, name="hidden")
    model = keras.Sequential([keras.Input((4,)), hidden, Distance(name="distance")])
    model.compile("sgd", "mse", jit_compile=False)
    with tfnb.capture(watch=True, logdir=tmp_path / "streamed") as run:
        followed = tfnb.load(tmp_path / "streamed")
        poll = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda *_, **__: recording_of(followed).poll()
        )
        data = (x, np.ones((24, 1), "float32"))
        model.fit(*data, batch_size=4, shuffle=False, validation_data=data, callbacks=[poll], verbose=0)
    follow(followed, lambda: recording_of(followed).poll is None)
    run.save(tmp_path / "saved")

    assert list(run.layers) == ["hidden", "distance"]
    assert {"loss", "val_loss", "batch_loss", "inputs", "labels", "val_inputs"} <= set(run.history)
    assert {(one.train_step, one.phase) for one in run["rows"]} >= {(0, "train"), (5, "validation")}
    for copy in (followed, tfnb.load(tmp_path / "streamed"), tfnb.load(tmp_path / "saved")):
        assert described(copy) == described(run)
        assert str(copy) == str(run)
        origin = copy.findings[0].origin
        assert (origin.phase, origin.op, origin.batch[0].tolist()) == ("backward", "Sqrt", x[20:].tolist())
    tags = accumulated(tmp_path / "streamed").Tags()
    assert {"history/loss", "history/val_loss", "history/batch_loss"} <= set(tags["scalars"])
    assert {"history/inputs", "history/labels", "history/val_inputs"} <= set(tags["histograms"])
