"""The stack traces that TensorFlow keeps, and the source maps of code that AutoGraph has converted."""

from __future__ import annotations

import threading
from typing import Any

from tensorflow.python.util import tf_stack

Position = tuple[str, int]  # A file and a line, as Python numbers it.


def before_conversion(position: Position) -> Position:
    """Where a line of the converted code that this thread is running came from."""
    mapper = tf_stack._source_mapper_stacks[threading.get_ident()][-1]
    file, line, *_ = mapper.get_effective_source_map().get(position, position)
    return file, line


def node_trace(debug_info: Any, node: str) -> list[Position]:
    """The stack at which a node was made, innermost first. TensorFlow has left its own frames out."""
    if node in debug_info.name_to_trace_id:
        trace = debug_info.traces_by_id[debug_info.name_to_trace_id[node]]
        frames = [debug_info.frames_by_id[frame] for frame in trace.frame_id]
    else:
        frames = debug_info.traces[node].file_line_cols if node in debug_info.traces else []
    return [(debug_info.files[frame.file_index], frame.line) for frame in reversed(frames)]
