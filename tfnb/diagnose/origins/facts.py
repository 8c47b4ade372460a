"""What is known of a step besides its ops, and the way from a row of its batch to the user's own data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfnb.diagnose.origins.blame import Site
from tfnb.stats.arrays import Array

Index = tuple[int, ...]

MOST_ROWS = 1000  # That a finding lists.
_MOST_MATCHED = 64  # Elements of a batch that are looked up, to tell which array they are from.


class UserArray(NamedTuple):
    """One of the arrays that Keras's loop was given."""

    values: Array
    columns: Sequence[object] = ()  # Their names, if it is a table.
    rest: Array | None = None  # The further rows that `validation_split` has cut off.


class BadValues(NamedTuple):
    """All values with one fault in one of the user's arrays."""

    name: str
    column: str  # Of the one that a step has met. Empty if the array has only one.
    total: int
    rows: list[int]


@dataclass(frozen=True)
class BatchElement:
    """An element of a tensor, with its row of the batch and its rows of the user's data."""

    index: Index
    row: int | None = None
    data_rows: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        """Where the element came from, for the end of a clause."""
        rows = self.data_rows
        alike = f", or one of {len(rows) - 1:,} like it" if len(rows) > 1 else ""
        own = f" (row {rows[0]} of your data{alike})" if rows else ""
        return "" if self.row is None else f", from row {self.row} of the batch{own}"


class _Packed(NamedTuple):
    """A sparse or ragged tensor. It comes as several arrays, none of which has a row for each example."""

    parts: Sequence[Array]
    size: int
    places: Array  # The index of each stored value.

    @classmethod
    def at(cls, arrays: Sequence[Array]) -> _Packed | None:
        """The one that the first few arrays make up, if they do."""
        if len(arrays) > 2:
            indices, values, shape = arrays[:3]
            is_sparse = values.ndim == shape.ndim == 1 and indices.shape == (len(values), len(shape))
            if is_sparse and indices.dtype == shape.dtype == np.int64 and (indices < shape).all():
                return cls(arrays[:3], int(shape[0]), indices)
        if len(arrays) > 1 and arrays[0].ndim and arrays[1].ndim == 1 and arrays[1].dtype.kind == "i":
            values, splits = arrays[:2]
            is_split = 0 < len(splits) != len(values) and (splits[0], splits[-1]) == (0, len(values))
            if is_split and (lengths := np.diff(splits)).min(initial=0) >= 0:
                rows = np.repeat(np.arange(len(lengths)), lengths)
                return cls(arrays[:2], len(lengths), np.stack([rows, np.arange(len(rows)) - splits[rows]], 1))
        return None


@dataclass(frozen=True)
class StepFacts:
    number: int
    shares: Sequence[Sequence[Array]]  # The inputs of each replica.
    layer_of: Callable[[Site], str | None]
    data: Mapping[str, UserArray]  # The arrays that Keras's loop was given, if it was given arrays.
    first_row: int = 0  # Their place among the user's rows.
    evaluation: str = ""  # Such as "batch 3 of evaluate", unless it is a training step.

    @property
    def when(self) -> str:
        return f"in {self.evaluation}" if self.evaluation else f"at step {self.number}"

    @cached_property
    def batch(self) -> list[Array]:
        groups = zip(*self.shares, strict=True)
        return [np.concatenate(parts) if len(parts) > 1 else parts[0] for parts in groups]

    @property
    def size(self) -> int:
        if self._packed:
            return self._packed[0].size
        return next((len(array) for array in self.batch if array.ndim), 0)

    def placed(self, index: Index, shape: Index, replica: int) -> BatchElement:
        """Where an element of one replica's tensor stands in the whole batch, and in the user's data."""
        if len(self.shares) == 1:
            return self._example(index, shape)
        sizes = [len(share[0]) for share in self.shares]
        if shape[:1] != tuple(sizes[replica : replica + 1]):
            return BatchElement(index)
        return self._example((sum(sizes[:replica]) + index[0], *index[1:]), (self.size,))

    def bad_values(self, part: Array, index: Index, is_bad: Callable[[Array], Array]) -> BadValues | None:
        """Search the user's array from which an element of `part`, a tensor of the batch, was taken."""
        if (name := self._source_of(part, index)) is None:
            return None
        whole, columns, rest = self.data[name]
        pieces = (piece for piece in (whole, rest) if piece is not None and len(piece))
        counts = np.concatenate([is_bad(piece).reshape(len(piece), -1).sum(1) for piece in pieces])
        rows = np.flatnonzero(counts)[:MOST_ROWS] + self.first_row
        column = repr(columns[index[-1]]) if len(columns) > 1 else ", ".join(map(str, index[1:]))
        return BadValues(name, column * (whole[0].size > 1), int(counts.sum()), rows.tolist())

    @cached_property
    def _packed(self) -> list[_Packed]:
        return list(filter(None, (_Packed.at(self.batch[place:]) for place in range(len(self.batch)))))

    def _source_of(self, part: Array, index: Index) -> str | None:
        """The user's array that most likely gave `part`. One id may well be in several, but not all ids."""
        numeric = {name: whole for name, whole in self._like(part).items() if whole.dtype.kind in "iuf"}
        arrays = {name: whole for name, whole in numeric.items() if len(rows_equal(whole, part[index[0]]))}
        rows = part[: _MOST_MATCHED // max(part[:1].size, 1)] if len(arrays) > 1 else ()

        def odds(name: str) -> int:
            return math.prod(len(rows_equal(arrays[name], row)) for row in rows)

        return max(arrays, key=odds, default=None)

    def _like(self, part: Array) -> dict[str, Array]:
        """The user's arrays whose rows are as large as those of `part`."""
        size = part[:1].size if part.ndim else 0
        arrays = {name: own.values for name, own in self.data.items() if own.values.ndim}
        return {name: whole for name, whole in arrays.items() if whole[:1].size == size > 0}

    def _example(self, index: Index, shape: Index) -> BatchElement:
        """An element with its rows. It has rows only if its tensor is laid out by examples."""
        places = next((one.places for one in self._packed if shape[:1] == (len(one.places),)), None)
        if places is not None and len(places) != self.size:
            index = (*places[index[0]].tolist(), *index[1:])
            row = index[0]
        elif places is not None and len(shape) == 1 and places[index[0], 0] != index[0]:
            return BatchElement(index)  # It may be a stored value, or one for each example.
        elif self.size and shape and shape[0] % self.size == 0:
            row = index[0] // (shape[0] // self.size)
        else:
            return BatchElement(index)
        return BatchElement(index, row, (self._data_rows(row) + self.first_row).tolist())

    def _data_rows(self, row: int) -> Array:
        """The rows of the user's arrays that are this row of the batch. Shuffling leaves no other trace.

        A part that contradicts the larger ones is none of those arrays, as the weights of classes are not.
        """
        rows = np.empty(0, int)
        packed = {id(part) for one in self._packed for part in one.parts}
        parts = [part for part in self.batch if part.ndim and row < len(part) and id(part) not in packed]
        for part in sorted(parts, key=lambda part: -part[:1].size):
            found = [rows_equal(whole, part[row : row + 1]) for whole in self._like(part).values()]
            equal = np.unique(np.concatenate([rows[:0], *found]))
            both = np.intersect1d(rows, equal) if len(rows) else equal
            rows = both if len(both) else rows
        return rows


def rows_equal(whole: Array, row: Array) -> Array:
    """The rows of `whole` that equal `row`.

    It narrows them column by column, to read little of a large array.
    """
    rows, dtype = np.arange(len(whole)), np.asarray(row).dtype
    if (whole.dtype.kind in "OSU") != (dtype.kind in "OSU"):
        return rows[:0]
    for place, wanted in zip(np.ndindex(whole.shape[1:]), np.ravel(row), strict=False):
        with np.errstate(all="ignore"):
            column = whole[(rows, *place)].astype(dtype)
        if isinstance(wanted, bytes) and dtype.hasobject:  # TensorFlow has encoded the user's text.
            column[column == wanted.decode(errors="replace")] = wanted
        if not len(rows := rows[(column == wanted) | ((column != column) & (wanted != wanted))]):
            break
    return rows
