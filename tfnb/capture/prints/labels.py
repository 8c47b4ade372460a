"""Which words name a tensor of a print. Eager and graph prints follow the same rules, which are here."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tfnb.capture.prints.calls import Argument
from tfnb.record.leaf import Leaf
from tfnb.record.naming import clean_label
from tfnb.record.series import Shape

Path = tuple[object, ...]  # Within a nest: `Index`es, and keys.

_WORD = re.compile(r"\w")


class Index(int):
    """A place in a list, as against a key that happens to be a number."""


class Name(NamedTuple):
    """What `Leaf` needs to name a series."""

    label: str
    path: str = ""
    verbatim: bool = False

    def leaf(self, value: Any, place: str = "", shape: Shape | None = None) -> Leaf:
        return Leaf(self.label, value, self.path, self.verbatim, place, shape=shape)


def name_of(before: str, verbatim: bool, argument: Argument | None, path: Path = ()) -> Name:
    """Name a tensor by the string `before` it, else by its keys, else by its `argument`'s source text."""
    if _WORD.search(clean_label(before, verbatim)):  # An arrow or a bar between two tensors is no label.
        return Name(before, _joined(path), verbatim)
    if argument is None or (path and not isinstance(path[0], Index)):
        return Name("", _joined(path))
    if path and isinstance(first := path[0], Index) and argument.items:
        return Name(argument.items[first], _joined(path[1:]), True)
    return Name(argument.text, _joined(path), True)


def unquantised(array: NDArray[Any]) -> NDArray[Any]:
    """TensorFlow gives a quantised tensor as records of one field."""
    return array if array.dtype.names is None else array[array.dtype.names[0]]


def _joined(path: Path) -> str:
    return "/".join(map(str, path))
