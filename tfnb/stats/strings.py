"""What stands in for the histogram of a string tensor."""

from __future__ import annotations

from collections import Counter

from tfnb.stats.arrays import Array, chunks


def most_common(array: Array, limit: int) -> list[tuple[bytes, int]]:
    """The `limit` commonest strings and their counts; of equals, the one that comes first."""
    counts: Counter[object] = Counter()
    for chunk in chunks(array):
        counts.update(chunk.tolist())
    return [(_encoded(item), count) for item, count in counts.most_common(limit)]


def _encoded(item: object) -> bytes:
    return item if isinstance(item, bytes) else str(item).encode(errors="backslashreplace")
