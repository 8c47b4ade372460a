"""PrintIdentity as a layer of whichever Keras `tf.keras` is. Importing it lets Keras load saved models."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfnb.ops.dispatch import checked_options, print_tensor
from tfnb.ops.tracing import unconverted

if TYPE_CHECKING:

    class Layer:
        """What is used of Keras's untyped class."""

        def __init__(self, **kwargs: Any) -> None: ...
        def __call__(self, inputs: Any) -> Any: ...
        def get_config(self) -> dict[str, Any]: ...

else:
    Layer = tf.keras.layers.Layer


class PrintIdentity(Layer):
    """Passes its input on unchanged, and prints it as `print_identity` does. Other keywords go to Keras.

    Masks pass through, and nothing is cast, also under mixed precision. Each tensor of a list or dict is
    printed on its own, with its path after `msg`.
    """

    def __init__(
        self, msg: str = "", filename: str | os.PathLike[str] = "", hash: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.msg, self.filename, self.hash = checked_options(msg, filename, hash)
        self.supports_masking = True
        # XLA can't print. Keras turns it on unasked where there is an accelerator, unless a layer objects.
        self.supports_jit = all(device.device_type == "CPU" for device in tf.config.list_physical_devices())
        self.built = True

    def call(self, inputs: Any) -> Any:
        return self._print(inputs, self.msg)

    def compute_output_spec(self, inputs: Any) -> Any:
        """Keras would otherwise take the output's dtype from the precision policy."""
        return tf.nest.map_structure(_like, inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "msg": self.msg, "filename": self.filename, "hash": self.hash}

    @unconverted
    def _print(self, inputs: Any, msg: str) -> Any:
        if not tf.nest.is_nested(inputs):
            return None if inputs is None else print_tensor(inputs, msg, self.filename, self.hash)
        keys = _paths(inputs, msg)
        pairs = zip(tf.nest.flatten(inputs), keys, strict=True)
        return tf.nest.pack_sequence_as(inputs, [self._print(tensor, key) for tensor, key in pairs])


tf.keras.utils.register_keras_serializable(package="tfnb")(PrintIdentity)


def _like(symbol: Any) -> Any:
    kinds = {kind: True for kind in ("sparse", "ragged") if getattr(symbol, kind, False)}
    return None if symbol is None else tf.keras.KerasTensor(symbol.shape, symbol.dtype, **kinds)


def _paths(nest: Any, path: str) -> list[str]:
    """The path of each leaf, in the order of `tf.nest.flatten`."""
    if not tf.nest.is_nested(nest):
        return [path]
    keys = sorted(nest) if hasattr(nest, "keys") else range(len(nest))
    return [leaf for key in keys for leaf in _paths(nest[key], f"{path}/{key}" if path else str(key))]
