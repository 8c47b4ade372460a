"""Opens whatever `tfnb.load` is given, or says why it can't."""

from __future__ import annotations

import errno
import os

from tfnb.files import storage
from tfnb.files.tensorout.reader import SUFFIX, read_tensorout
from tfnb.record.recording import Recording

_HEAD_BYTES = 4096
_EVENT_MARK = b"brain.Event:"  # In an event file's first record.
_PACKED = {
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip",
    b"\xfd7zXZ": "xz",
    b"BZh": "bzip2",
    b"\x28\xb5\x2f\xfd": "zstd",
}


def read(location: storage.Location) -> Recording:
    """A .tensorout file, an event file, or a folder of event files. A file's content decides its kind."""
    path = storage.path_of(location)
    if not storage.exists(path):
        hint = (
            f" (PrintIdentity adds {SUFFIX}, and that file exists)" if storage.exists(path + SUFFIX) else ""
        )
        raise FileNotFoundError(errno.ENOENT, f"No such file or folder{hint}", path)
    if storage.is_folder(path):
        _expect_event_files(path)
    else:
        with storage.open_bytes(path) as file:
            head = file.read(_HEAD_BYTES)
        if _EVENT_MARK not in head[:64] and not storage.is_event_file(os.path.basename(path)):
            _refuse_archives(path, head)
            return read_tensorout(path)
    from tfnb.files.events.following import read_events  # It brings in TensorFlow.

    return read_events(path)


def _expect_event_files(folder: str) -> None:
    if any(storage.is_event_file(name) for _, name in storage.files_under(folder)):
        return
    names = sorted(name for name in storage.names_in(folder) if name.endswith(SUFFIX))
    hint = (
        f" To open a {SUFFIX} file, give its own path, such as {storage.join(folder, names[0])}."
        if names
        else ""
    )
    raise ValueError(f"There is no TensorBoard event file in or under {folder}.{hint}")


def _refuse_archives(path: str, head: bytes) -> None:
    for mark, kind in _PACKED.items():
        if head.startswith(mark):
            raise ValueError(
                f"{path} is a {kind} archive. Unpack it, and load the {SUFFIX} file or folder in it."
            )
