"""What every route is made of: a place to send prints, and a hook that undoes itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tfnb.record.recorder import Recorder


class Sink:
    """Points at the recorder of the innermost open capture.

    Taps can outlive the capture that made them, in an iterator or a cached twin, so they read `recorder`
    each time they fire. If it is `None` they must behave as plain TensorFlow would.
    """

    def __init__(self) -> None:
        self.recorder: Recorder | None = None


@contextmanager
def wrapped(owner: object, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Replace `owner.name` by `wrap(original)` for a while. Raises AttributeError if there is none."""
    original = getattr(owner, name)
    own = vars(owner).get(name)  # None if inherited; the bare descriptor if a static or class method.
    setattr(owner, name, wrap(original))
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)
