"""Makes results independent of the caller's floating-point settings.

TensorFlow's worker threads flush denormal numbers to zero. And the code here lets intermediate results
overflow to infinity on purpose, which NumPy would warn of or, after `np.seterr`, raise.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

_SMALLEST_NORMAL = sys.float_info.min
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # FE_DFL_ENV in Linux's C libraries.
_ENVIRONMENT_BYTES = 256  # More than any fenv_t.


def standard_arithmetic(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with silent IEEE arithmetic, and then give the thread its own settings back."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        flushing = _SMALLEST_NORMAL / 2 == 0 and sys.platform == "linux"
        if flushing:
            saved = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
            ctypes.pythonapi.fegetenv(saved)
            ctypes.pythonapi.fesetenv(_DEFAULT_ENVIRONMENT)
        try:
            with np.errstate(all="ignore"):
                return function(*args, **kwargs)
        finally:
            if flushing:
                ctypes.pythonapi.fesetenv(saved)

    return wrapper
