"""Stack traces: those that TensorFlow keeps, those of code that AutoGraph has converted, and errors' own."""

from __future__ import annotations

import threading
from typing import Any

from tensorflow.python.autograph.impl import api as autograph
from tensorflow.python.util import tf_stack

Position = tuple[str, int]  # A file and a line, as Python numbers it.


def before_conversion(position: Position) -> Position:
    """Where a line of the converted code that this thread is running came from."""
    mapper = tf_stack._source_mapper_stacks[threading.get_ident()][-1]
    file, line, *_ = mapper.get_effective_source_map().get(position, position)
    return file, line


def drop_own_frames(error: BaseException) -> None:
    """Call this where a hook catches an error of TensorFlow's, and then `raise` it on."""
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_globals.get("__name__", "").startswith("tfnb."):
        trace = trace.tb_next
    error.__traceback__ = trace


def node_trace(debug_info: Any, node: str) -> list[Position]:
    """The stack at which a node was made, innermost first. TensorFlow has left its own frames out."""
    if node in debug_info.name_to_trace_id:
        trace = debug_info.traces_by_id[debug_info.name_to_trace_id[node]]
        frames = [debug_info.frames_by_id[frame] for frame in trace.frame_id]
    else:
        frames = debug_info.traces[node].file_line_cols if node in debug_info.traces else []
    return [_as_written((debug_info.files[frame.file_index], frame.line)) for frame in reversed(frames)]


def _as_written(position: Position) -> Position:
    """TensorFlow maps converted lines back only on the caller's thread, not on a replica's."""
    if "__autograph_generated_file" in position[0]:
        for factories in list(autograph._TRANSPILER._cache._cache.values()):
            for factory in list(factories.values()):
                if (origin := factory.source_map.get(position)) is not None:
                    return origin.loc.filename, origin.loc.lineno
    return position
