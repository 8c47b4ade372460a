"""Keeps results the same on threads that flush denormal numbers to zero, as TensorFlow's workers do."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_SMALLEST_NORMAL = sys.float_info.min
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # FE_DFL_ENV in Linux's C libraries.
_ENVIRONMENT_BYTES = 256  # More than any fenv_t.


def _flushing() -> bool:
    return _SMALLEST_NORMAL / 2 == 0


def keeps_denormals(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with IEEE arithmetic, and then give the thread its own mode back."""
    if sys.platform != "linux":
        return function

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if not _flushing():
            return function(*args, **kwargs)
        saved = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
        ctypes.pythonapi.fegetenv(saved)
        ctypes.pythonapi.fesetenv(_DEFAULT_ENVIRONMENT)
        try:
            return function(*args, **kwargs)
        finally:
            ctypes.pythonapi.fesetenv(saved)

    return wrapper
