"""What a run knows of its training comes back from its files."""

import numpy as np
import pytest

import tfnb
from tests.files.making import described, making
from tfnb.files.events import encoder
from tfnb.record.finding import Finding, Origin
from tfnb.record.source import Source

BATCH = [np.arange(6, dtype="float32").reshape(2, 3), np.array([b"cat", b"dog"], object)]
ORIGIN = Origin("backward", "Sqrt", (1, 0), (0.0, float("inf")), BATCH)
FINDING = Finding("non-finite", "error", "NaN\nTry this.", 1, "far", Source("a.py", 9, "tf.sqrt(x)"), ORIGIN)


def train(maker):
    recorder = maker.recorder
    for step, loss in enumerate([2.0, np.nan]):
        recorder.clock.announce()
        maker(x=step)
        recorder.report({"loss": np.float32(loss), "f1": np.ones(3)}, step, "train", 5.0)
    recorder.clock.pause(phase="validation")
    maker(x=2)
    recorder.report({"val_loss": np.float32(3)}, 1, "validation", 6.0)
    recorder.find("non-finite", Finding("non-finite", "error", "Vague", 1))
    recorder.find("non-finite", FINDING)


def without_ticks(description):
    return description | {"history": [[(r[:2], r[3:]) for r in one[2]] for one in description["history"]]}


@pytest.mark.parametrize("streamed", [False, True], ids=["saved", "streamed"])
def test_history_findings_and_steps_come_back(tmp_path, streamed):
    with making(tmp_path if streamed else None) as maker:
        train(maker)
    if not streamed:
        maker.run.save(tmp_path)
    loaded = tfnb.load(tmp_path)
    assert without_ticks(described(loaded)) == without_ticks(described(maker.run))
    assert (list(loaded), list(loaded.history)) == (["x"], ["loss", "f1", "val_loss"])
    assert [(one.train_step, one.phase) for one in loaded["x"]] == [
        (0, "train"),
        (1, "train"),
        (1, "validation"),
    ]
    assert (loaded.findings, loaded.ok, str(loaded)[0]) == ([FINDING], False, "✗")
    assert [array.tolist() for array in loaded.findings[0].origin.batch] == [one.tolist() for one in BATCH]


def test_a_batch_that_is_too_large_is_left_out_of_its_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "BATCH_BYTES", 10)
    with making(tmp_path) as maker:
        train(maker)
    (finding,) = tfnb.load(tmp_path).findings
    assert (finding, finding.origin.batch) == (FINDING, [])
