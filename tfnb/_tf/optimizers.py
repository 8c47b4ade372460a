"""Reads the optimizers of Keras 3 and `tf_keras`, cheaply enough for every step.

The results are tensors, which can stay on their device until a batch of them is wanted.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfnb._tf.aliases import (
    ConcreteFunction,
    DType,
    Handle,
    KerasModel,
    KerasOptimizer,
    RateSchedule,
    TfVariable,
)
from tfnb._tf.devices import set_aside
from tfnb._tf.frames import instances
from tfnb._tf.functions import op_signature
from tfnb._tf.variables import Key, handle_of, keras_classes, key_of, read_handle, read_handles, unwrap

# Stateful only if the functions that they call are.
_HARMLESS = ("Assert", "If", "Case", "While", "StatefulPartitionedCall")


class Scheduled(NamedTuple):
    """A learning rate that is `schedule(iteration)`. To ask the optimizer would take a millisecond."""

    schedule: RateSchedule
    iteration: Any


def scales_loss(optimizer: KerasOptimizer) -> bool:
    return hasattr(optimizer, "inner_optimizer")


def loss_scalers(package: str) -> list[tuple[type, str]]:
    """The classes of `keras` or `tf_keras` that can multiply a loss, each with the method that does."""
    if package == "keras":
        classes = keras_classes("optimizers.Optimizer", "optimizers.LossScaleOptimizer")
        return [(owner, "scale_loss") for owner in classes]
    bases: Sequence[Any] = keras_classes("mixed_precision.LossScaleOptimizer", packages=(package,))
    return [(owner, "get_scaled_loss") for base in bases for owner in base.__subclasses__()]


def read_setting(handle: Handle, dtype: DType) -> Any:
    """The value of a variable such as the learning rate, set aside."""
    return set_aside([read_handle(handle, dtype)])[0]


class OptimizerSettings:
    """Reads the learning rate and loss scale of an optimizer's next step. Look-ups are cached for speed.

    `names` are those of its series in the history. A `MultiOptimizer` has no rate, but one for each part.
    """

    def __init__(self, optimizer: KerasOptimizer, read: Callable[[Handle, Any], Any]) -> None:
        self.optimizer = optimizer
        self._inner: KerasOptimizer = getattr(optimizer, "inner_optimizer", optimizer)
        self.names: tuple[str, ...] = ()
        self._read = read
        self._parts = getattr(self._inner, "_inner_optimizers", [self._inner])
        self._rates: list[Any] = []
        self._readers: list[Callable[[], Any]] = []
        self._has_stepped = False

    def read(self) -> tuple[Any, ...]:
        """The value for each of `names`: a tensor, a number, None, or a `Scheduled` rate."""
        rates = list(map(_rate_of, self._parts))
        if len(rates) != len(self._rates) or not all(map(operator.is_, rates, self._rates)):
            self._look_up(rates)
        return tuple([read() for read in self._readers])

    def has_stepped(self) -> bool:
        """False for an optimizer that gets no gradients, like the one that a bare `compile()` gives a GAN."""
        self._has_stepped = self._has_stepped or getattr(
            self._inner, "built", getattr(self._inner, "_built", True)
        )
        return self._has_stepped

    def _look_up(self, rates: list[Any]) -> None:
        self._rates, self._readers = rates, list(map(self._reader, self._parts, rates))
        self.names = ("learning_rate",)
        if self._inner not in self._parts:
            own = [part.name for part in self._parts]
            repeats = (own[:place].count(name) for place, name in enumerate(own))
            self.names = tuple(
                f"learning_rate/{name}" + f"#{n + 1}" * bool(n) for name, n in zip(own, repeats, strict=True)
            )
        if self._inner is not self.optimizer or getattr(self._inner, "loss_scale_factor", None):
            self.names += ("loss_scale",)
            self._readers.append(lambda: set_aside([self._loss_scale()])[0])

    def _reader(self, optimizer: KerasOptimizer, rate: Any) -> Callable[[], Any]:
        if callable(rate):  # A plain function has no step to be given.
            return lambda: Scheduled(rate, iterations(optimizer)) if hasattr(rate, "get_config") else None
        if (handle := handle_of(rate)) is not None:
            return partial(self._read, handle, unwrap(rate).dtype)
        return lambda: np.float32(rate) if isinstance(rate, float) else rate  # Until it is built.

    def _loss_scale(self) -> Any:
        if self._inner is self.optimizer:
            return np.float32(self.optimizer.loss_scale_factor or 1)
        if hasattr(self.optimizer, "loss_scale"):
            return self.optimizer.loss_scale
        return _now(getattr(self.optimizer, "dynamic_scale", self.optimizer.initial_scale))


class Accumulation(NamedTuple):
    """Gradient accumulation: an optimizer adds up the gradients of so many `steps` for each update."""

    steps: int = 1
    counter: Handle = None

    def steps_to_update(self) -> int:
        """The number of steps until the next update, counting the step that makes it."""
        return self.steps - int(read_handles({0: self.counter})[0]) % self.steps


def accumulation_of(keys: Collection[Key]) -> Accumulation:
    """The accumulation of these variables' optimizer. It searches the heap, and finds only built ones."""
    for optimizer in instances(*keras_classes("optimizers.Optimizer")):
        if _span(optimizer) > 1 and not set(map(key_of, variables_of(optimizer))).isdisjoint(keys):
            return Accumulation(_span(optimizer), handle_of(optimizer._iterations))
    return Accumulation()


def iterations(optimizer: KerasOptimizer) -> Any:
    """How many gradients an optimizer has taken, accumulated ones included. None until it counts them."""
    return _now(getattr(optimizer, "_iterations", None))


def steps_per_call(model: KerasModel) -> int:
    """A model's `steps_per_execution`. `tf_keras` lowers that variable for the last call of an epoch."""
    steps = getattr(model, "steps_per_execution", None)
    return steps if type(steps) is int else 1 if steps is None else int(_now(steps))


def takes_several_steps(model: KerasModel) -> bool:
    """Whether some call of the `fit` that is beginning may take more than one step."""
    return steps_per_call(model) > 1 or getattr(model, "autotune_steps_per_execution", False)


def is_pure(function: ConcreteFunction) -> bool:
    """Whether a concrete function neither prints, nor draws random numbers, nor uses a variable."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return not any(op_signature(node.op).is_stateful for node in nodes if node.op not in _HARMLESS)


def variables_of(optimizer: KerasOptimizer) -> Sequence[TfVariable]:
    """The variables that an optimizer was built for. Only the optimizers of Keras 3 list them."""
    return vars(optimizer).get("_trainable_variables") or ()


def rate_given(optimizer: KerasOptimizer) -> Any:
    """An optimizer's schedule, or else its present learning rate as a float."""
    rate = _rate_of(optimizer)
    return rate if callable(rate) else float(f"{float(_now(rate)):.6g}")


def _rate_of(optimizer: KerasOptimizer) -> Any:
    legacy = getattr(optimizer, "_hyper", None)
    return optimizer._learning_rate if legacy is None else legacy.get("learning_rate")


def _span(optimizer: KerasOptimizer) -> int:
    return getattr(optimizer, "gradient_accumulation_steps", None) or 1


def _now(variable: TfVariable) -> Any:
    return (
        variable if (handle := handle_of(variable)) is None else read_handle(handle, unwrap(variable).dtype)
    )
