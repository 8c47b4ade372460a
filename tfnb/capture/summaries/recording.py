"""One summary, on its way into a recording."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfnb.capture.prints.values import reader
from tfnb.record.leaf import Leaf
from tfnb.record.recorder import Recorder
from tfnb.record.series import Kind
from tfnb.record.source import Source


def record_summary(
    recorder: Recorder, kind: Kind, tag: str, data: Any, step: Any, source: Source | None
) -> None:
    """`data` and `step` are anything that TensorFlow takes for a tensor. With no step, the index serves."""
    value = data.copy if isinstance(data, np.ndarray) else reader(data)
    number = None if step is None else int(reader(step)().item())
    recorder.print("", [Leaf(tag, value, verbatim=True, kind=kind, step=number)], source)


def holds(condition: Any) -> bool:
    """Whether a condition of `record_if` is true now."""
    return bool(tf.cast(condition() if callable(condition) else condition, tf.bool))
