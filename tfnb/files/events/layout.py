"""Where in a folder a run is written, and which files of a folder are one run.

TensorBoard takes each folder for one run. So a writer takes the log folder, or `worker1` within it, and if
that has event files already, the next of `run2`, `run3`, ... within that. Workers never have to agree.
"""

from __future__ import annotations

import json
import os
import re
import time
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import tensorflow as tf

from tfnb.files import storage
from tfnb.files.events.container import Inlet, is_parcel
from tfnb.files.events.schema import Header, NewerFormatError, load_header
from tfnb.files.storage import is_event_file

_SUFFIX = ".tfnb"
_NUMBERED = re.compile(r"run(\d+)")


@dataclass(frozen=True, slots=True)
class Found:
    """An event file. `folder` is relative to the one opened; `header` is None if it is not tfnb's."""

    path: str
    folder: str
    written: float = 0.0  # When it was begun. A run may be saved long after it started.
    header: Header | None = None

    @property
    def worker(self) -> str:
        return self.header.worker if self.header else ""


def this_worker() -> tuple[str, int]:
    """This process's name in its cluster, and how many train in it. No name if it is alone."""
    if (resolver := tf.distribute.get_strategy().cluster_resolver) and resolver.task_type:
        jobs, job, index = resolver.cluster_spec().as_dict(), resolver.task_type, resolver.task_id
    else:
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            jobs, job, index = dict(config["cluster"]), config["task"]["type"], int(config["task"]["index"])
        except (KeyError, TypeError, ValueError):
            return "", 1
    workers = len(jobs.get("chief", ())) + len(jobs.get("worker", ()))
    return (f"{job}{index}", max(workers, 1)) if workers > 1 or job not in ("chief", "worker") else ("", 1)


def new_file(logdir: str, worker: str) -> str:
    """A path that no other writer has or will pick, in a folder that now exists."""
    folder = storage.join(storage.absolute(logdir), worker)  # The code may change its folder.
    storage.make_folder(folder)
    names = storage.names_in(folder)
    if any(map(is_event_file, names)):
        numbers = [int(found[1]) for found in map(_NUMBERED.fullmatch, names) if found]
        folder = storage.join(folder, f"run{max([1, *numbers]) + 1}")
        storage.make_folder(folder)
    return storage.join(folder, f"events.out.tfevents.{time.time():.0f}.{uuid.uuid4().hex[:12]}{_SUFFIX}")


def event_files(path: str) -> list[tuple[str, str]]:
    """The path and the relative folder of each event file at or under `path`, oldest first in a folder."""
    if not storage.is_folder(path):
        return [(path, "")]
    found = sorted((folder, name) for folder, name in storage.files_under(path) if is_event_file(name))
    return [(storage.join(storage.join(path, folder), name), folder) for folder, name in found]


def inspect(path: str, folder: str) -> Found | None:
    """Whose file this is, or None while too little of it is written to tell."""
    inlet = Inlet(path)
    with closing(inlet.events()) as events:
        first = list(islice(events, 2))
    if len(first) < 2:
        return Found(path, folder) if inlet.damaged or (first and not path.endswith(_SUFFIX)) else None
    if not is_parcel(first[1]):
        return Found(path, folder)
    try:
        return Found(path, folder, first[0].wall_time, load_header(inlet.unpack(first[1])[0][0], path))
    except NewerFormatError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not start as tfnb's files do ({error!r}).") from None


def newest_run(files: Sequence[Found]) -> list[Found]:
    """The files of tfnb's newest run; if it wrote none, all of them."""
    ours = sorted((file for file in files if file.header), key=lambda file: file.written)
    if not ours:
        return list(files)
    latest = ours[-1]
    if not latest.worker:
        return [latest]
    earlier = [file for file in ours[:-1] if file.worker == latest.worker]
    newest = {file.worker: file for file in ours if file.worker}
    # A worker that has not started yet, or no longer exists, still has a file from the job before.
    return [
        file
        for _, file in sorted(newest.items())
        if file is latest or _overlap(file, latest) or not any(_overlap(file, old) for old in earlier)
    ]


def _overlap(one: Found, other: Found) -> bool:
    return one.written <= storage.modified(other.path) and other.written <= storage.modified(one.path)
