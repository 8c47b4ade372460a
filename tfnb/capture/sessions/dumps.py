"""Debug watches: a session writes a watched tensor to a file each time that it is computed.

They are added after Grappler has optimised the graph, so they change no result, work on a finalised graph,
reach into loops and branches, and leave what was computed before a failure. For the same reason they must
name the nodes of the optimised graph, which need not be the user's.
"""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from tfnb.capture.private.sessions import Request, RunOptions, prepare

_DUMP = re.compile(r"_tfdbg_device_[^/]*/(?P<node>.+)_(?P<slot>\d+)_DebugIdentity_(?P<time>\d+)(-\d+)?")


@dataclass(frozen=True, slots=True)
class Dump:
    """One value of a watched tensor."""

    tensor: str  # "while/add:0"
    time: int  # In microseconds.
    path: Path

    def load(self) -> NDArray[Any]:
        array: NDArray[Any] = tf.make_ndarray(_event(self.path).summary.value[0].tensor)
        return array


def add_watches(options: Any, tensors: Iterable[str], folder: str) -> None:
    """Make `RunOptions` dump these tensors into `folder`, as well as wherever they go already."""
    debug, url = options.debug_options, f"file://{folder}"
    present = {f"{watch.node_name}:{watch.output_slot}": watch for watch in debug.debug_tensor_watch_opts}
    for tensor in tensors:
        node, slot = tensor.split(":")
        if (watch := present.get(tensor)) is None:
            watch = debug.debug_tensor_watch_opts.add(node_name=node, output_slot=int(slot))
        if "DebugIdentity" not in watch.debug_ops:
            watch.debug_ops.append("DebugIdentity")
        watch.debug_urls.append(url)
    debug.reset_disk_byte_usage = True  # Or a process may dump no more than 100 GB in all.


def read_dumps(folder: str) -> list[Dump]:
    """In the order in which they were written."""
    dumps = []
    for path in Path(folder).rglob("*_DebugIdentity_*"):
        if found := _DUMP.fullmatch(path.relative_to(folder).as_posix()):
            dumps.append(Dump(f"{found['node']}:{found['slot']}", int(found["time"]), path))
    return sorted(dumps, key=lambda dump: dump.time)


def empty(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def optimised_nodes(session: Any, request: Request) -> dict[str, Any]:
    """The `NodeDef`s that a run would execute. A session writes them out for whoever watches anything."""
    with tempfile.TemporaryDirectory(prefix="tfnb-") as folder:
        options = RunOptions()
        add_watches(options, ["tfnb_watches_nothing:0"], folder)
        prepare(session, request, options)
        parts = [_event(path).graph_def for path in Path(folder).rglob("_tfdbg_graph_*")]
    return {node.name: node for part in parts for node in tf.compat.v1.GraphDef.FromString(part).node}


def data_inputs(node: Any) -> list[str]:
    return [name if ":" in name else f"{name}:0" for name in node.input if not name.startswith("^")]


def _event(path: Path) -> Any:
    return tf.compat.v1.Event.FromString(path.read_bytes())
