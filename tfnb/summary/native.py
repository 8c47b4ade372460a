"""Finds the compiled libraries, which an install without a C++ compiler lacks."""

from __future__ import annotations

import os
from pathlib import Path


def library_path(name: str) -> Path | None:
    """The library `summary`, `text` or `op`; None if it is absent or `TFNB_NO_NATIVE` is set."""
    path = Path(__file__).parent / "lib" / f"libtfnb_{name}.so"
    return path if path.is_file() and not os.environ.get("TFNB_NO_NATIVE") else None


def available() -> bool:
    """Whether summaries are computed by compiled code."""
    return library_path("summary") is not None
