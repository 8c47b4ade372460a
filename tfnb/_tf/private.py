"""Imports TensorFlow's private modules so that one which has moved fails only the code that uses it."""

from __future__ import annotations

from importlib import import_module
from typing import Any, NoReturn


class Moved(AttributeError):
    """Something private to TensorFlow or Keras is not where, or not what, tfnb knows it to be."""


class _Missing:
    """Stands for a module or an attribute that is gone. Any use of it raises `Moved`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        raise Moved(f"{self._name} is gone")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Moved(f"{self._name} is gone")


def private(module: str, attribute: str | None = None) -> Any:
    """`tensorflow.<module>`, or one of its attributes."""
    try:
        found = import_module(f"tensorflow.{module}")
        return found if attribute is None else getattr(found, attribute)
    except (ImportError, AttributeError):
        return _Missing(".".join(filter(None, ("tensorflow", module, attribute))))
