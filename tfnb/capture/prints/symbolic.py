"""Spots a print of a tensor's description where its values were meant."""

from __future__ import annotations

import re

KERAS_ADVICE = (
    "This prints a KerasTensor, which stands for a layer's output while the model is built, and has no "
    'values. Put a layer there instead: x = tfnb.PrintIdentity("x")(x).'
)
_SYMBOLIC = (
    "Python formatted a symbolic tensor into this text once, while the function was traced, so its values "
    'never appear. Pass the tensor as an argument of its own: tf.print("loss", loss).'
)
_KERAS_TENSOR = re.compile(r"<KerasTensor[ :]|KerasTensor\(type_spec=")
_SYMBOLIC_TENSOR = re.compile(
    r"""Tensor\("[^"]+:\d+",\ (?:shape|dtype)=
      | <tf\.Tensor\ '[^']+:\d+'\ shape=
      | <tf\.Variable\ '[^']+'\ shape=\([^)]*\)\ dtype=\w+>""",
    re.VERBOSE,
)


def trace_time_advice(text: str) -> str | None:
    """The message of a `trace-time-value` notice, if the fixed text of a print deserves one."""
    if "Tensor" not in text and "<tf.Variable" not in text:
        return None
    if _KERAS_TENSOR.search(text):
        return KERAS_ADVICE
    return _SYMBOLIC if _SYMBOLIC_TENSOR.search(text) else None
