"""Makes the tensors of a probe cheap to bring out of a step, however many and however large they are.

The small ones cross as one tensor, since each output of XLA and each copy from an accelerator has a price of
its own. A large one does not leave an accelerator: it is parked there, where a callback can have it reduced.
"""

from __future__ import annotations

import math
import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfnb._tf.steps import destroy_variable, named_variable, read_handle, variable_shape, view_of
from tfnb.graph import rewriter
from tfnb.graph.rewriter import add, compute
from tfnb.graph.view import Tensor

Shape = tuple[int, ...]

LARGE = 1 << 16  # Elements. Fewer take less time to cross than to be reduced.
_SMALL = 1 << 12  # On the host, more take longer to copy than to hand over apart.

_ANY_SHAPE = tf.compat.v1.AttrValue(shape={"unknown_rank": True})


def is_remote(device: str) -> bool:
    return "/device:CPU:" not in device


def stays(device: str, dtype: Any, shape: Sequence[int]) -> bool:
    """Whether a tensor is to be reduced on its device."""
    return is_remote(device) and dtype.is_floating and dtype.size <= 4 and math.prod(shape) > LARGE


class Bundle:
    """Joins the small float32 among some tensors, if they are variables or in `shapes`. It holds no graph.

    More count as small if they have to cross from `device`.
    """

    def __init__(self, tensors: Sequence[Tensor], shapes: Mapping[Tensor, Shape], device: str) -> None:
        most = LARGE if is_remote(device) else _SMALL
        self._device, self._parts, end = device, dict[int, tuple[slice, Shape]](), 0
        for at, tensor in enumerate(tensors):
            read = tensor.made_by("ReadVariableOp")
            shape = variable_shape(read[0].passed) if read else shapes.get(tensor)
            if tensor.dtype == tf.float32 and shape is not None and math.prod(shape) <= most:
                start, end = end, end + math.prod(shape)
                self._parts[at] = slice(start, end), shape

    def pack(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The joined tensor, and then all that are not in it."""
        graph = tensors[0].graph
        flats = [compute("Reshape", tensors[at], [-1]) for at in self._parts]
        flats += [rewriter.constant(graph, [], tf.float32) for _ in range(2)]  # `ConcatV2` wants two or more.
        joined = add(graph, "ConcatV2", flats, 0, device="" if graph.compiled else self._device)
        return [*joined.outputs, *(tensor for at, tensor in enumerate(tensors) if at not in self._parts)]

    def unpack(self, values: Sequence[Any]) -> list[Any]:
        """Those that were joined are views of one array. The others are as they came."""
        joined, *found = values
        joined = joined if isinstance(joined, np.ndarray) else view_of(joined)
        for at, (part, shape) in self._parts.items():
            found.insert(at, joined[part].reshape(shape))
        return found


class Parking:
    """Leaves some of a probe's tensors on their device, each in a variable. `dtypes` are theirs, by place."""

    def __init__(self, dtypes: Mapping[int, Any], device: str) -> None:
        self._dtypes, self._device = dtypes, device
        self._names = {at: f"{rewriter.MARK}{uuid.uuid4().hex}" for at in dtypes}
        self._handles = {at: named_variable(name, dtypes[at], device) for at, name in self._names.items()}
        for handle in self._handles.values():
            weakref.finalize(self, destroy_variable, handle).atexit = False

    def park(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The others, which cross once those are parked."""
        first, *rest = (tensor for at, tensor in enumerate(tensors) if at not in self._names)
        graph, device = first.graph, self._device
        gate = add(graph, "Identity", first, device=device)
        for at, name in self._names.items():
            attrs: dict[str, Any] = {"dtype": self._dtypes[at], "shape": _ANY_SHAPE, "shared_name": name}
            [handle] = add(graph, "VarHandleOp", device=device, **attrs).outputs
            rewriter.wait_for(gate, [add(graph, "AssignVariableOp", handle, tensors[at], device=device)])
        return [*gate.outputs, *rest]

    def fetch(self, values: Sequence[Any]) -> list[Any]:
        """What has crossed, with an eager tensor in the place of each that was parked."""
        found = list(values)
        for at, handle in self._handles.items():
            found.insert(at, read_handle(handle, self._dtypes[at]))
        return found
