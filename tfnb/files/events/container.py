"""How tfnb's entries travel inside an event file.

Entries go in parcels: summary values of the plugin `tfnb`, which TensorBoard passes over, with two strings.
One is a JSON list of entries and the other is binary data. Data that would make a parcel large goes ahead in
parcels without entries, so a tensor of any size is written a few megabytes at a time.
"""

from __future__ import annotations

import inspect
import json
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfnb.files import storage
from tfnb.files.events.schema import Array, Json

Event = tf.compat.v1.Event
Span = list[int]  # Start and stop, in the data since the last parcel that had entries.

PLUGIN = "tfnb"
TAG = "_tfnb"
_PARCEL_BYTES = 1 << 22
_PARCEL_ENTRIES = 2000
_FRAME_BYTES = 16  # A record's length and two checksums.

# The only public reader that resumes where a growing file ended, and needs no eager mode. Its wrapper just
# logs that it is deprecated.
_open_records = inspect.unwrap(tf.compat.v1.io.tf_record_iterator)


class Outlet:
    """An event file being written. Failures are OSErrors."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._entries: list[Json] = []
        self._data = bytearray()
        self._offset = 0
        self._parcels = 0
        with storage.os_errors(path):
            self._writer = tf.io.TFRecordWriter(path)
        self.write(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write(self, event: Any) -> None:
        try:
            self._writer.write(event.SerializeToString())
        except tf.errors.OpError:
            with storage.os_errors(self.path):
                raise

    def attach(self, *parts: Array | bytes) -> Span:
        """Add data for the next entry to refer to."""
        start = self._offset
        for part in parts:
            data = memoryview(part) if isinstance(part, bytes) else part.view(np.uint8).data
            self._offset += len(data)
            for cut in range(0, len(data), _PARCEL_BYTES):
                if len(self._data) >= _PARCEL_BYTES:
                    self._send([])
                self._data += data[cut : cut + _PARCEL_BYTES]
        return [start, self._offset]

    def add(self, kind: str, fields: Json) -> None:
        self._entries.append({"type": kind, **fields})
        if len(self._entries) >= _PARCEL_ENTRIES or self._offset >= _PARCEL_BYTES:
            self._seal()

    def flush(self) -> None:
        if self._entries:
            self._seal()
        with storage.os_errors(self.path):
            self._writer.flush()

    def close(self) -> None:
        with storage.os_errors(self.path):
            self._writer.close()

    def abandon(self) -> None:
        """Close after a failure, which need not be told twice."""
        with suppress(OSError):
            self.close()

    def discard(self) -> None:
        self.abandon()
        with suppress(tf.errors.OpError):
            tf.io.gfile.remove(self.path)

    def _seal(self) -> None:
        self._send(self._entries)
        self._entries, self._offset = [], 0

    def _send(self, entries: list[Json]) -> None:
        event = Event(wall_time=time.time(), step=self._parcels)
        value = event.summary.value.add(tag=TAG)
        value.metadata.plugin_data.plugin_name = PLUGIN
        text = json.dumps(entries, separators=(",", ":"), allow_nan=False, default=_plain)
        set_strings(value.tensor, [text.encode(), bytes(self._data)])
        self._data.clear()
        self._parcels += 1
        self.write(event)


class Inlet:
    """An event file being read, which may still grow. It is open only while `events` runs."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.position = 0
        self.last_time = 0.0
        self.torn = False  # It ends within a record, for now.
        self.damaged = False  # A checksum failed, and nothing after it can be found.
        self._records: Any = None
        self._data = bytearray()

    def events(self) -> Generator[Any, None, None]:
        """Those not yet read."""
        if self.damaged or (size := storage.size_of(self.path)) <= self.position:
            return
        with storage.os_errors(self.path):
            if self._records is None:
                self._records = _open_records(self.path)
            else:
                self._records.reopen()
            try:
                for record in self._records:
                    event = Event.FromString(record)
                    self.position += len(record) + _FRAME_BYTES
                    self.last_time = max(self.last_time, event.wall_time)
                    yield event
            except tf.errors.DataLossError as error:
                self.damaged = "truncated" not in error.message
            except DecodeError:
                self.damaged = True
            finally:
                self._records.close()
        self.torn = not self.damaged and self.position < size

    def unpack(self, event: Any) -> tuple[list[Json], bytearray]:
        """The entries that this event brings, and the data that they refer to."""
        if not is_parcel(event):
            return [], bytearray()
        text, data = event.summary.value[0].tensor.string_val[:2]
        self._data += data
        if not (entries := json.loads(text)):
            return [], bytearray()
        data, self._data = self._data, bytearray()
        return entries, data


def is_parcel(event: Any) -> bool:
    values = event.summary.value
    return len(values) == 1 and bool(values[0].metadata.plugin_data.plugin_name == PLUGIN)


def set_strings(tensor: Any, strings: list[bytes]) -> None:
    tensor.dtype = tf.string.as_datatype_enum
    tensor.tensor_shape.dim.add(size=len(strings))
    tensor.string_val.extend(strings)


def _plain(value: object) -> object:
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    raise TypeError(f"{type(value).__name__} has no stored form")
