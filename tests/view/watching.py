"""Recordings of watched training, made by hand so that each number in them is known."""

import numpy as np

from tfnb.record.finding import Finding
from tfnb.record.judgement import Judgement, ModelInfo
from tfnb.record.layer import LayerInfo
from tfnb.record.leaf import Leaf
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording

SHAPE = (4, 6, 6, 3)  # Of every layer's output.


def output_of(layer, step):
    """The nth layer's output spans 0 … 10 * (n + 1) + step."""
    return np.linspace(0, 10 * (layer + 1) + step, np.prod(SHAPE), dtype="float32").reshape(SHAPE)


class Watching:
    """A model whose layers have these paths, and a kernel each. `a/b` is called by `a`."""

    def __init__(self, paths, kind=lambda path: "Conv2D"):
        self.recorder = Recorder(Recording())
        self.recording = self.recorder.recording
        self.layers = [LayerInfo(path, kind(path), path.rpartition("/")[0] or None) for path in paths]
        self.steps, self.suffix = 0, ""  # That of its series in the history.

    def train(self, steps, **batch):
        """Even steps are sampled. The nth layer's gradient is 10 ** -(n % 5) throughout."""
        recorder, batch = self.recorder, batch or {"inputs": np.eye(4), "labels": np.arange(4)}
        batch = {name + self.suffix: part for name, part in batch.items()}
        for step in range(self.steps, self.steps + steps):
            recorder.clock.announce(recorder.clock.own())
            recorder.report({"loss" + self.suffix: np.float32(1 / (1 + step))}, step, "train", 0.0)
            if step % 2 == 0:
                recorder.report(batch, step, "train", 0.0)
                recorder.observe({info: self._seen(n, step) for n, info in enumerate(self.layers)}, step)
                recorder.print("", [leaf for info in self.layers for leaf in self._kernel(info.path, step)])
            recorder.clock.end_call(recorder.clock.own(), step)
        self.steps += steps
        return self

    def finish(self, *findings):
        for topic, finding in enumerate(findings):
            self.recorder.find(str(topic), finding)
        self.recorder.finish()
        return self.recording

    @staticmethod
    def _seen(layer, step):
        gradient = np.full(SHAPE, 10.0 ** -(layer % 5), "float32")
        return {"output": output_of(layer, step), "gradient": gradient, "dead": np.float32(step % 100 / 100)}

    @staticmethod
    def _kernel(path, step):
        path, at, model = path.partition("@")
        values = {
            "weights": np.arange(9.0) + step,
            "gradients": np.ones(9),
            "update_ratio": np.float64(0.002),
        }
        return [
            Leaf(f"{what}/{path}/kernel{at}{model}", one, verbatim=True, kind="watch")
            for what, one in values.items()
        ]


def two_fits(named=True):
    """`good` trains for six steps and then `<bad>` does, on inputs that a finding objects to."""
    watching = Watching(["hidden", "out"]).train(6)
    watching.layers, watching.suffix = Watching(["hidden@model2", "head"]).layers, "@model2"
    watching.train(6, inputs=255 * np.eye(4), labels=np.arange(4))
    message, name = "Large inputs reach `hidden@model2`", "<bad>" if named else None
    finding = Finding("input-scale", "warning", message, 6, "hidden@model2", model=name)
    models = (
        ModelInfo("good", ("loss", "inputs", "labels"), ("hidden", "out")),
        ModelInfo("<bad>", ("loss@model2", "inputs@model2", "labels@model2"), ("hidden@model2", "head")),
    )
    if named:
        watching.recorder.judge({"scale": finding}, Judgement(("dead-units",), models=models))
    return watching.finish(*[finding] * (not named))
