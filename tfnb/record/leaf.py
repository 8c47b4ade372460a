"""A tensor on its way from TensorFlow into a recording."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tfnb.record.series import Kind, Shape


@dataclass(slots=True)
class Leaf:
    """One tensor of a print.

    The recorder keeps `value` without copying it, so nothing may write to it afterwards. Pass a function
    where getting the array has a cost: it is called only if this print is recorded.
    """

    label: str  # The text before the tensor, a message, a tag or source text; empty if there is none.
    value: NDArray[Any] | Callable[[], NDArray[Any]]
    path: str = ""  # Within a nest: "0", "encoder/bias".
    verbatim: bool = False  # The label is known to be fixed, so a number in it is no counter.
    place: str = ""  # "replica1"
    kind: Kind = "print"
    step: int | None = None
    hash: int | None = None
    shape: Shape | None = None  # Of a sparse or ragged tensor, whose stored values are `value`.
