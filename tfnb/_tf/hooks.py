"""Replaces attributes for a while. This is the only module that does, and it does not import TensorFlow.

Captures overlap and end in any order, so a hook cannot just put back what it found. Each attribute has its
original and a list of wrappers, and is built again from those whenever the list changes.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import CellType, ModuleType
from typing import Any

from tfnb._tf.private import Moved

Wrap = Callable[[Any], Any]


@dataclass(slots=True)
class _Attribute:
    original: Any
    own: Any  # None if it is inherited; the bare descriptor if it is a static or class method.
    wraps: dict[object, Wrap] = field(default_factory=dict)


class _Hooks:
    def __init__(self) -> None:
        self._attributes: dict[tuple[int, str], _Attribute] = {}
        self._lock = threading.RLock()

    @contextmanager
    def hook(
        self, owner: object, name: str, wrap: Wrap, new: bool = False, takes: str | None = None
    ) -> Iterator[None]:
        """Within the block, `owner.name` is `wrap(original)`. Unless it is `new`, there must be one.

        `takes` lists the parameters that the wrapper counts on, as in `"self target sources ..."`. If the
        original has others, it is left alone and `Moved` is raised.
        """
        key, ticket = (id(owner), name), object()
        with self._lock:
            if takes is not None:
                self.check_signature(owner, name, takes)
            if key not in self._attributes:
                original = getattr(owner, name, None) if new else getattr(owner, name)
                own = original if isinstance(owner, CellType) else vars(owner).get(name)
                self._attributes[key] = _Attribute(original, own)
            self._attributes[key].wraps[ticket] = wrap
        try:
            self._install(owner, name)
            yield
        finally:
            with self._lock:
                del self._attributes[key].wraps[ticket]
                self._install(owner, name)

    def check_signature(self, owner: object, name: str, takes: str) -> None:
        """Raise `Moved` unless `owner.name`, under any hooks, takes these parameters. `...` is any more."""
        known = self._attributes.get((id(owner), name))
        found = list(inspect.signature(known.original if known else getattr(owner, name)).parameters)
        wanted = takes.split()
        if (found[: len(wanted) - 1] != wanted[:-1]) if wanted[-1] == "..." else (found != wanted):
            raise Moved(f"{name} now takes ({', '.join(found)})")

    def _install(self, owner: object, name: str) -> None:
        with self._lock:
            attribute = self._attributes[id(owner), name]
            if wraps := attribute.wraps.values():
                setattr(owner, name, reduce(lambda inner, wrap: wrap(inner), wraps, attribute.original))
            elif self._attributes.pop((id(owner), name)).own is None:
                delattr(owner, name)
            else:
                setattr(owner, name, attribute.own)


_HOOKS = _Hooks()  # What is hooked belongs to the process, so there is one list of it.
hook, check_signature = _HOOKS.hook, _HOOKS.check_signature


def hook_call(
    user: ModuleType,
    function: str,
    wrap: Wrap,
    when: Callable[[], bool] = lambda: True,
    takes: str | None = None,
) -> AbstractContextManager[None]:
    """Have the module `user`, and no other, call `wrap(function)` for its `module.function`.

    `when` is asked as the function is looked up, so at other times no frame of tfnb's is on the stack.
    """
    alias, name = function.split(".")
    if takes is not None:
        check_signature(getattr(user, alias), name, takes)
    return hook(user, alias, lambda module: _StandIn(module, name, wrap(getattr(module, name)), when))


class _StandIn:
    def __init__(self, module: ModuleType, name: str, wrapper: object, when: Callable[[], bool]) -> None:
        self._module, self._name, self._wrapper, self._when = module, name, wrapper, when

    def __getattr__(self, name: str) -> Any:
        return self._wrapper if name == self._name and self._when() else getattr(self._module, name)


@contextmanager
def once_imported(name: str, then: Callable[[], None]) -> Iterator[None]:
    """Call `then` at once if module `name` is loaded, else as soon as the block has imported it.

    TensorFlow reads settings such as TF_CPP_MIN_LOG_LEVEL as it is imported. A cell that sets them first must
    still be in time, so a capture does not import TensorFlow ahead of the cell.
    """
    if name in sys.modules:
        then()
        yield
        return
    sys.meta_path.insert(0, finder := _ImportListener(name, then))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _ImportListener(MetaPathFinder):
    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_tell(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)  # Another listener may have been here first.
            execute(module)
            if self in sys.meta_path:
                self._then()

        loader.exec_module = execute_and_tell
