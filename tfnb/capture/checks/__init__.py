"""Explains failed `tf.debugging` checks, wherever they run.

- `eager`: checks that fail in Python, because they run eagerly or their operands are known when traced.
- `graph`: the edit that taps the checks of functions and datasets, on their failing branch.
- `sessions`: checks in the graph of a `Session`, which cannot be edited.
- `untapped`: failures known only by TensorFlow's error message.

`walk` reads a check out of any graph, and `site` and `calls` find the user's words for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tfnb.capture.checks.eager import tap_eager_checks
from tfnb.capture.checks.sessions import tap_session_checks
from tfnb.capture.hooks import Sink


@contextmanager
def tap_checks(sink: Sink) -> Iterator[None]:
    """Send failed checks to `sink`. Those of functions and datasets arrive through their twins."""
    with tap_eager_checks(sink), tap_session_checks(sink):
        yield
