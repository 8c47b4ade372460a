"""One printed tensor (`Record`), and the prints of one tensor over time (`Series`)."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from tfnb.record.clock import Phase
from tfnb.record.counters import Counters
from tfnb.record.source import Source
from tfnb.stats import Sketch, Stats, histogram, stats_of_number
from tfnb.stats.arrays import Array

Kind = Literal["print", "scalar", "histogram", "image", "watch", "tensorout"]
Shape = tuple[int | None, ...]


@dataclass(slots=True, eq=False)
class Record(metaclass=ABCMeta):
    """One print of one tensor.

    For a sparse or ragged tensor, `shape` is the tensor's (`None` for a ragged axis), and `value` and
    `stats` are those of its stored values. Retention may swap `value` for `sketch` at any time, from any
    thread; it sets the sketch first. A hash read from a file has neither.
    """

    index: int
    step: int
    shape: Shape
    dtype: str
    stats: Stats
    value: Array | None = field(repr=False)
    hash: int | None = None
    tick: int = field(default=0, repr=False)  # The print's place among all of the run's prints.
    time: float = field(default=0.0, repr=False)  # Seconds since the epoch.
    sketch: Sketch | None = field(default=None, repr=False)
    train_step: int | None = None
    phase: Phase | None = None
    counters: Counters = field(default=(), repr=False)

    @property
    def mean(self) -> float:
        return self.stats.mean

    def histogram(
        self, buckets: int = 30, range: tuple[float | None, float | None] | None = None
    ) -> NDArray[np.float64]:
        """Rows of left edge, right edge and count: exact while the value is kept, then from its sketch."""
        if (value := self.value) is not None:
            return histogram(value, buckets, range)
        if self.sketch is None:
            raise ValueError(f"Print {self.index} has no histogram: its values were not recorded.")
        return self.sketch.histogram(buckets, range)


@Record.register
class NumberRecord(msgspec.Struct, eq=False, gc=False):
    """A `Record` of a finite float32 in the history.

    Each training step has several, so it is one object and not three, which the cycle collector ignores.
    """

    index: int
    step: int
    mean: float
    time: float
    tick: int
    phase: Phase

    shape, dtype, hash, sketch, counters = (), "float32", None, None, ()
    histogram, __repr__ = Record.histogram, Record.__repr__

    @property
    def train_step(self) -> int:
        return self.step

    @property
    def stats(self) -> Stats:
        return stats_of_number(self.mean)

    @property
    def value(self) -> Array:
        return np.array(self.mean, np.float32)


class Series(Sequence[Record]):
    """The retained prints of one tensor, oldest first. `count` is how many prints there were."""

    count: int  # type: ignore[assignment]  # The number of prints is more use than `Sequence.count`.

    def __init__(self, name: str, source: Source | None = None, kind: Kind = "print") -> None:
        self.name = name
        self.source = source
        self.kind = kind
        self.count = 0
        self.first_nonfinite: Record | None = None
        self.first_nan: Record | None = None
        # Only appended to or replaced, so that other threads can read it without a lock.
        self._records: list[Record] = []

    @overload
    def __getitem__(self, position: int) -> Record: ...
    @overload
    def __getitem__(self, position: slice) -> list[Record]: ...
    def __getitem__(self, position: int | slice) -> Record | list[Record]:
        return self._records[position]

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        return f"<Series {self.name!r}: {len(self):,} of {self.count:,} prints>"
