"""Feeds a recorder without TensorFlow."""

from tfnb.record.leaf import Leaf
from tfnb.record.options import parse_options
from tfnb.record.recorder import Recorder
from tfnb.record.recording import Recording
from tfnb.record.source import Source

HERE = Source("train.py", 3, "tf.print(...)")
THERE = Source("train.py", 9, "tf.print(...)")


def recorder(**options):
    return Recorder(Recording(parse_options(**options)))


def feed(rec, label, values):
    for value in values:
        rec.print(f"{label}\n", [Leaf(label, value)], HERE)
    return rec.recording.series.get(label)
