"""Finds the compiled libraries, which an install without a C++ compiler lacks."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path


def turned_off() -> bool:
    """Whether `TFNB_NO_NATIVE` asks for Python in place of compiled code."""
    return bool(os.environ.get("TFNB_NO_NATIVE"))


def library_path(name: str) -> Path | None:
    """The library `summary`, `text` or `op`; None if it is absent or `TFNB_NO_NATIVE` is set."""
    path = Path(__file__).parent / "lib" / f"libtfnb_{name}.so"
    return path if path.is_file() and not turned_off() else None


def load(name: str) -> ctypes.CDLL | None:
    """The library, or None if there is none that this machine can load."""
    if (path := library_path(name)) is None:
        return None
    try:
        return ctypes.CDLL(str(path))
    except OSError:  # Built for another processor, or against a newer C++ runtime.
        return None


def available() -> bool:
    """Whether summaries are computed by compiled code."""
    return load("summary") is not None
