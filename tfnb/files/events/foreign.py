"""Ordinary TensorBoard logs: scalars, histograms, images and text, in TensorFlow 1's form and in 2's."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from tfnb.files.events.container import Inlet
from tfnb.files.events.feed import Feed, Step
from tfnb.files.events.schema import Array
from tfnb.record.recorder import dtype_name
from tfnb.record.restorer import Restorer
from tfnb.record.series import Kind, Record
from tfnb.stats import Stats, sketch_of_buckets, stats_of

_UNMISSED = ("graph", "hparams", "custom_scalars")  # Plugins whose data is no series.


class Foreign(Feed):
    def __init__(self, inlet: Inlet, recorder: Restorer, place: str) -> None:
        super().__init__(inlet, recorder, place)
        self._plugins: dict[str, str] = {}  # Only a tag's first value need say whose it is.

    def steps(self) -> Iterator[Step]:
        for event in self.inlet.events():
            self.started = self.started or event.wall_time
            for value in event.summary.value:
                yield event.wall_time, partial(self._add, event, value)

    def _add(self, event: Any, value: Any) -> None:
        tag, form = value.tag or value.node_name, value.WhichOneof("value")
        plugin = self._plugins.setdefault(tag, value.metadata.plugin_data.plugin_name)
        try:
            if form == "simple_value":
                self._keep_values(event, tag, "scalar", np.array(value.simple_value, np.float32))
            elif form == "histo":
                self._keep_buckets(event, tag, _old_rows(value.histo), value.histo)
            elif form == "image":
                self._keep_values(event, tag, "image", _pixels([value.image.encoded_image_string]))
            elif form == "tensor" and plugin in ("scalars", "histograms", "images", "text", ""):
                self._add_tensor(event, tag, plugin, tf.make_ndarray(value.tensor))
            elif not plugin.startswith(_UNMISSED):
                message = f"Summaries of the kind {plugin or form!r} are left out. TensorBoard shows them."
                self.recorder.notice("thinned", message)
        except (LookupError, TypeError, ValueError, OSError) as error:
            self.malformed(error)

    def _add_tensor(self, event: Any, tag: str, plugin: str, tensor: Array) -> None:
        if plugin == "histograms":
            self._keep_buckets(event, tag, tensor.astype(np.float64).reshape(-1, 3))
        elif plugin == "images":
            self._keep_values(event, tag, "image", _pixels(tensor.tolist()[2:]))  # After width and height.
        elif plugin == "text":
            text = " ".join(part.decode(errors="replace") for part in tensor.flat)
            self.printed(f"{tag}, step {event.step}: {text}\n")
        else:
            self._keep_values(event, tag, "scalar" if plugin else "print", tensor)

    def _keep_values(self, event: Any, tag: str, kind: Kind, values: Array) -> None:
        record = Record(0, 0, values.shape, dtype_name(values.dtype), stats_of(values), values)
        self._keep(event, tag, kind, record)

    def _keep_buckets(self, event: Any, tag: str, rows: Array, old: Any = None) -> None:
        if not np.isfinite(rows).all():
            # TensorFlow writes such a histogram for a tensor that holds a NaN or an infinity.
            message = f"The histogram {self.name(tag)!r} has buckets that are not finite, first at step "
            if not any(notice.message.startswith(message) for notice in self.recorder.recording.notices):
                advice = "Its tensor had a NaN or an infinity; capture the run with tfnb to see where."
                self.recorder.notice("unreadable-line", f"{message}{event.step}. {advice}")
            return
        edges = np.append(rows[:, 0], rows[-1, 1]) if len(rows) else np.zeros(2)
        counts = rows[:, 2].round().astype(np.int64) if len(rows) else np.zeros(1, np.int64)
        stats = _estimate(edges, counts, old)
        sketch = sketch_of_buckets(edges, counts)
        self._keep(
            event, tag, "histogram", Record(0, 0, (stats.size,), "unknown", stats, None, sketch=sketch)
        )
        self.recorder.notice(
            "thinned",
            "TensorBoard's histograms hold only buckets: shapes are lost, zeros are not counted, and mean, "
            "std and any other binning are estimates.",
        )

    def _keep(self, event: Any, tag: str, kind: Kind, record: Record) -> None:
        series = self.recorder.series(self.name(tag), kind=kind)
        record.index, record.step, record.time = series.count, event.step, event.wall_time
        record.tick = self.printed()
        self.recorder.keep(series, record)


def _old_rows(histogram: Any) -> Array:
    """Left, right and count, from limits that reach far beyond the data on both sides."""
    counts = np.array(histogram.bucket)
    rights = np.clip(histogram.bucket_limit, histogram.min, histogram.max)
    rows = np.stack([np.append(histogram.min, rights)[:-1], rights, counts], axis=1)
    (filled,) = counts.nonzero()
    return rows[filled[0] : filled[-1] + 1] if filled.size else rows[:0]


def _estimate(edges: Array, counts: Array, old: Any) -> Stats:
    if not (size := int(counts.sum())):
        return Stats(0, math.nan, math.nan, math.nan, math.nan, 0, 0, 0, 0, None)
    if old is not None:
        mean = old.sum / size
        variance = max(old.sum_squares / size - mean * mean, 0.0)
    else:
        middles = edges[:-1] / 2 + edges[1:] / 2
        mean = float(np.average(middles, weights=counts))
        variance = float(np.average((middles - mean) ** 2, weights=counts))
    return Stats(size, float(edges[0]), float(edges[-1]), mean, math.sqrt(variance), 0, 0, 0, 0, None)


def _pixels(encoded: list[bytes]) -> Array:
    """uint8 [k, h, w, c]."""
    images = [Image.open(io.BytesIO(data)) for data in encoded]
    plain = [image if image.mode in ("L", "LA", "RGB", "RGBA") else image.convert("RGBA") for image in images]
    return (
        np.stack([np.atleast_3d(np.asarray(one)) for one in plain])
        if plain
        else np.zeros((0, 0, 0, 3), np.uint8)
    )
