"""Findings for a NaN that is known only from Keras's logs or from the final weights, as without `--watch`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tfnb.record.finding import Finding
from tfnb.record.series import Series
from tfnb.record.wording import number

_USE_WATCH = "Run it again with --watch to learn the op, the layer and the row of data where that begins."


def in_history(history: Mapping[str, Series], watching: bool = False) -> Finding | None:
    """The first loss that is not finite."""
    bad = [
        (record.step, name, record.stats)
        for name, series in dict(history).items()
        if (record := series.first_nonfinite) and "loss" in name and not name.startswith("loss_scale")
    ]
    if not bad:
        return None
    step, name, stats = min(bad, key=lambda found: (found[0], found[1] != "loss"))
    value = "NaN" if stats.nan else number(np.inf if stats.posinf else -np.inf)
    advice = "Where that began was out of sight." if watching else _USE_WATCH
    return Finding("non-finite", "error", f"`{name}` became {value} at step {step:,}\n{advice}", step)


def in_weights(count: int, total: int, step: int) -> Finding:
    headline = f"NaN or Inf in {count:,} of {total:,} weights by the end of step {step:,}"
    return Finding("non-finite", "error", f"{headline}\n{_USE_WATCH}", step)
