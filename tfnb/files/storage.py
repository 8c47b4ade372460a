"""Paths of any scheme that `tf.io.gfile` knows, with Python's own exceptions.

Local paths don't go through TensorFlow, so that opening a .tensorout file does not cost its import.
"""

from __future__ import annotations

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

Location = str | os.PathLike[str]

_FILE_URL = re.compile(r"^file://(/(?=[A-Za-z]:))?")  # A drive letter comes after a third slash.


def path_of(location: Location) -> str:
    if not isinstance(location, str | os.PathLike):
        raise TypeError(f"Expected a path, not {type(location).__name__}.")
    if not (path := os.fsdecode(location)):
        raise ValueError("The path is empty. The current folder is '.'.")
    return os.path.expanduser(_FILE_URL.sub("", path))


def absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(path)


def join(folder: str, name: str) -> str:
    if not name:
        return folder
    return f"{folder.removesuffix('/')}/{name}" if "://" in folder else os.path.join(folder, name)


def is_event_file(name: str) -> bool:
    """By its name, as TensorBoard tells."""
    return "tfevents" in name and not name.endswith(".profile-empty")


def exists(path: str) -> bool:
    with _file_system(path) as gfile:
        return bool(gfile.exists(path)) if gfile else os.path.exists(path)


def is_folder(path: str) -> bool:
    with _file_system(path) as gfile:
        return bool(gfile.isdir(path)) if gfile else os.path.isdir(path)


def size_of(path: str) -> int:
    with _file_system(path) as gfile:
        return int(gfile.stat(path).length) if gfile else os.path.getsize(path)


def modified(path: str) -> float:
    """Seconds since the epoch, or 0 where the file system does not say."""
    with _file_system(path) as gfile:
        return float(gfile.stat(path).mtime_nsec) / 1e9 if gfile else os.path.getmtime(path)


def names_in(folder: str) -> list[str]:
    with _file_system(folder) as gfile:
        return [name.rstrip("/") for name in (gfile or os).listdir(folder)]


def files_under(folder: str) -> Iterator[tuple[str, str]]:
    """Each file's folder, relative to `folder` and with forward slashes on any system, and its name."""
    with _file_system(folder) as gfile:
        for parent, _, names in gfile.walk(folder) if gfile else os.walk(folder, followlinks=True):
            for name in names:
                yield parent[len(folder) :].replace(os.sep, "/").strip("/"), name


def make_folder(folder: str) -> None:
    with _file_system(folder) as gfile:
        if gfile:
            gfile.makedirs(folder)
        elif os.path.isfile(folder):
            raise NotADirectoryError(errno.ENOTDIR, "This is a file, not a folder", folder)
        else:
            os.makedirs(folder, exist_ok=True)


def open_bytes(path: str) -> BinaryIO:
    with _file_system(path) as gfile:
        return (
            io.BufferedReader(_Remote(path, gfile.GFile(path, "rb")), 1 << 20) if gfile else open(path, "rb")
        )


@contextmanager
def os_errors(path: str) -> Iterator[None]:
    """Raise TensorFlow's errors about `path` as the OSError that Python would."""
    import tensorflow as tf

    codes = {
        tf.errors.NotFoundError: errno.ENOENT,
        tf.errors.PermissionDeniedError: errno.EACCES,
        tf.errors.ResourceExhaustedError: errno.ENOSPC,
        tf.errors.UnimplementedError: errno.ENOTSUP,  # An unknown scheme.
    }
    try:
        yield
    except tf.errors.OpError as error:
        cause = error.message.removeprefix(f"{path}; ")
        raise OSError(codes.get(type(error), errno.EIO), cause, path) from None


@contextmanager
def _file_system(path: str) -> Iterator[Any]:
    """`tf.io.gfile`, or None for a local path."""
    if "://" not in path:
        yield None
        return
    import tensorflow as tf

    with os_errors(path):
        yield tf.io.gfile


class _Remote(io.RawIOBase):
    """A GFile as a stream that `io` can buffer and decode."""

    def __init__(self, path: str, file: Any) -> None:
        self._path, self._file, self._position = path, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with os_errors(self._path):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()
