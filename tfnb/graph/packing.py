"""Brings tensors that are shaped as variables from an accelerator to a callback, in one crossing.

The small ones cross as one tensor. A large one does not cross: it waits on its device, in a variable of its
own, where the callback can have it reduced.
"""

from __future__ import annotations

import math
import uuid
import weakref
from collections.abc import Sequence
from itertools import chain, count
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfnb._tf.steps import destroy_variable, named_variable, read_handle
from tfnb.graph import rewriter
from tfnb.graph.rewriter import add, compute
from tfnb.graph.view import Tensor

LARGE = 1 << 16  # Elements. Fewer take less time to cross than to be reduced.

_ANY_SHAPE = tf.compat.v1.AttrValue(shape={"unknown_rank": True})


def is_remote(device: str) -> bool:
    return "/device:CPU:" not in device


def stays(device: str, dtype: Any, shape: Sequence[int]) -> bool:
    """Whether a tensor is to be reduced on its device."""
    return is_remote(device) and dtype.is_floating and dtype.size <= 4 and math.prod(shape) > LARGE


class Packing:
    """For a probe's tensors, each with the shape of its variable or of some of that one's rows.

    Any tensors that come after those cross as they are.
    """

    def __init__(self, dtypes: Sequence[Any], shapes: Sequence[Sequence[int]], device: str) -> None:
        self._dtypes, self._shapes, self._device = dtypes, shapes, device
        kinds = list(enumerate(zip(dtypes, shapes, strict=True)))
        self._names = {at: f"{rewriter.MARK}{uuid.uuid4().hex}" for at, kind in kinds if stays(device, *kind)}
        self._handles = {at: named_variable(name, dtypes[at], device) for at, name in self._names.items()}
        self._joined = [at for at, (dtype, _) in kinds if at not in self._names and dtype == tf.float32]
        self._apart = sorted({*range(len(kinds))} - {*self._names, *self._joined})
        for handle in self._handles.values():
            weakref.finalize(self, destroy_variable, handle).atexit = False

    def pack(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """What crosses in their place."""
        graph, device = tensors[0].graph, self._device
        flats = [compute("Reshape", tensors[at], [-1]) for at in self._joined]
        flats += [rewriter.constant(graph, [], tf.float32) for _ in range(2)]  # `ConcatV2` wants two or more.
        sizes = compute("Pack", [compute("Size", flat, out_type=tf.int64) for flat in flats])
        joined = add(graph, "ConcatV2", flats, 0, device=device)
        for at, name in self._names.items():
            attrs: dict[str, Any] = {"dtype": self._dtypes[at], "shape": _ANY_SHAPE, "shared_name": name}
            [handle] = add(graph, "VarHandleOp", device=device, **attrs).outputs
            rewriter.wait_for(joined, [add(graph, "AssignVariableOp", handle, tensors[at], device=device)])
        return [sizes, *joined.outputs, *(tensors[at] for at in self._apart), *tensors[len(self._dtypes) :]]

    def unpack(self, values: Sequence[NDArray[Any]]) -> list[Any]:
        """Arrays, and eager tensors for those that stayed."""
        sizes, joined, *apart = values
        found = dict(zip(chain(self._apart, count(len(self._dtypes))), apart, strict=False))
        for at, flat in zip(self._joined, np.split(joined, np.cumsum(sizes)), strict=False):
            shape = self._shapes[at]
            found[at] = flat.reshape(shape if flat.size == math.prod(shape) else (-1, *shape[1:])).copy()
        found |= {at: read_handle(handle, self._dtypes[at]) for at, handle in self._handles.items()}
        return [found[at] for at in range(len(found))]
