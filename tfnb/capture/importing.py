"""Waits for the user's code to import a module.

TensorFlow reads settings such as TF_CPP_MIN_LOG_LEVEL as it is imported. A cell that sets them first must
still be in time, so a capture does not import TensorFlow ahead of the cell.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Lookout(MetaPathFinder):
    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name = name
        self._then = then

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_tell(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)  # Another lookout may have been here first.
            execute(module)
            if self in sys.meta_path:
                self._then()

        loader.exec_module = execute_and_tell


@contextmanager
def once_imported(name: str, then: Callable[[], None]) -> Iterator[None]:
    """Call `then` at once if module `name` is loaded, else as soon as the block has imported it."""
    if name in sys.modules:
        then()
        yield
        return
    lookout = _Lookout(name, then)
    sys.meta_path.insert(0, lookout)
    try:
        yield
    finally:
        sys.meta_path.remove(lookout)
