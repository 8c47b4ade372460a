"""`tf.compat.v1.Print`: its line and its leaves.

The op formats and writes in one step, straight to descriptor 2, so its text has to be made again here.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tfnb.capture.prints.calls import Call
from tfnb.capture.prints.labels import Index, name_of, unquantised
from tfnb.capture.private.prints import format_elements
from tfnb.record.leaf import Leaf


@dataclass(frozen=True, slots=True)
class LegacyPrint:
    """One Print op. `calls` are those on the line that made it."""

    message: str
    first_n: int
    summarize: int
    calls: Sequence[Call] = ()
    _runs: Iterator[int] = field(default_factory=itertools.count)

    def is_due(self) -> bool:
        """Count a run of the op, and tell whether `first_n` lets it print."""
        return self.first_n < 0 or next(self._runs) < self.first_n

    def text(self, data: Sequence[NDArray[Any]]) -> str:
        return self.message + "".join(f"[{_summary(array, self.summarize)}]" for array in data) + "\n"

    def leaves(self, data: Sequence[NDArray[Any]], place: str = "") -> list[Leaf]:
        call = next((call for call in self.calls if call.name == "Print"), None)
        verbatim = call is not None and call.has_literal(self.message)
        listed = call.keywords.get("data", next(iter((call.arguments or ())[1:]), None)) if call else None
        names = [name_of(self.message, verbatim, listed, (Index(index),)) for index in range(len(data))]
        if len(names) == 1:
            names = [names[0]._replace(path="")]
        return [name.leaf(unquantised(array), place) for name, array in zip(names, data, strict=True)]


def _summary(array: NDArray[Any], most: int) -> str:
    """As `Tensor::SummarizeValue`: the first elements, with a bracket for each axis but the outermost."""
    limit = array.size if most < 0 else min(most, array.size)
    rest = "..." if limit < array.size else ""
    if limit == 0:
        return "" if array.dtype == bool else rest
    elements = format_elements(array.flat[:limit])
    if array.dtype.kind == "c":  # TensorFlow has no layout for a type that it cannot show.
        return " ".join(elements) + rest
    return _rows(elements, array.shape or (1,), outermost=True) + rest


def _rows(elements: list[str], shape: tuple[int, ...], outermost: bool = False) -> str:
    if len(shape) == 1:
        return " ".join(elements) + ("..." if len(elements) < shape[0] and not outermost else "")
    size = math.prod(shape[1:])
    return "".join(f"[{_rows(elements[i : i + size], shape[1:])}]" for i in range(0, len(elements), size))
