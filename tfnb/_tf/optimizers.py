"""Reads the optimizers of Keras 3 and `tf_keras`, cheaply enough for every step.

The results are tensors, which can stay on their device until a batch of them is wanted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfnb._tf.functions import op_signature
from tfnb._tf.variables import keras_classes, read_handle

_HARMLESS = ("Assert", "If", "Case", "While", "StatefulPartitionedCall")  # What these call is looked at.


class Scheduled(NamedTuple):
    """A learning rate that is `schedule(iteration)`. To ask the optimizer would take a millisecond."""

    schedule: Any
    iteration: Any


def scales_loss(optimizer: Any) -> bool:
    return hasattr(optimizer, "inner_optimizer")


def loss_scalers(package: str) -> list[tuple[type, str]]:
    """The classes of `keras` or `tf_keras` that can multiply a loss, each with the method that does."""
    if package == "keras":
        classes = keras_classes("optimizers.Optimizer", "optimizers.LossScaleOptimizer")
        return [(owner, "scale_loss") for owner in classes]
    bases = keras_classes("mixed_precision.LossScaleOptimizer", packages=(package,))
    return [(owner, "get_scaled_loss") for base in bases for owner in base.__subclasses__()]


def learning_rate(optimizer: Any) -> Any:
    """The rate of the next step: a tensor, a number, `Scheduled`, or None if it is a plain function."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    legacy = getattr(inner, "_hyper", None)
    rate = getattr(inner, "_learning_rate", None) if legacy is None else legacy.get("learning_rate")
    if not callable(rate):
        return np.float32(rate) if isinstance(rate, float) else _now(rate)  # Until it is built.
    return Scheduled(rate, iterations(inner)) if hasattr(rate, "get_config") else None


def loss_scale(optimizer: Any) -> Any:
    """What the next step's loss is multiplied by, or None."""
    if not scales_loss(optimizer):
        return None
    if hasattr(optimizer, "loss_scale"):
        return optimizer.loss_scale
    return _now(getattr(optimizer, "dynamic_scale", optimizer.initial_scale))


def iterations(optimizer: Any) -> Any:
    """How many gradients it has taken, accumulated ones included. None if it has not begun to count."""
    return _now(getattr(optimizer, "_iterations", None))


def steps_per_call(model: Any) -> int:
    """`tf_keras` has a variable for it, which it lowers for the last call of an epoch."""
    steps = _now(getattr(model, "steps_per_execution", None))
    return 1 if steps is None else int(steps)


def is_pure(function: Any) -> bool:
    """Whether a concrete function neither prints, nor draws random numbers, nor uses a variable."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return not any(op_signature(node.op).is_stateful for node in nodes if node.op not in _HARMLESS)


def has_stepped(optimizer: Any) -> bool:
    """False for one that is never given gradients, such as the one that a bare `compile()` makes for a GAN."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    return bool(getattr(inner, "built", getattr(inner, "_built", True)))


def variables_of(optimizer: Any) -> Sequence[Any]:
    """Those that it was built for. Only the optimizers of Keras 3 say."""
    return vars(optimizer).get("_trainable_variables") or ()


def _now(variable: Any) -> Any:
    variable = getattr(variable, "_value", variable)
    variable = getattr(variable, "_primary", variable)
    if not isinstance(variable, tf.Variable):
        return variable
    return read_handle(variable.handle, variable.dtype)
