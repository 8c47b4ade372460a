"""Records values that are already at hand, as if they had been printed."""

from __future__ import annotations

from types import FrameType

import numpy as np

from tfnb.capture import sources
from tfnb.capture.prints.calls import calls_at
from tfnb.capture.prints.values import leaves_of
from tfnb.record.recorder import Recorder


def record_values(recorder: Recorder, values: object, caller: FrameType) -> None:
    """Record each tensor in `values`, named after the argument that `caller` wrote."""
    calls = [call for call in calls_at(sources.position_of(caller)) if len(call.arguments or ()) == 1]
    running = [call for call in calls if call.end == sources.end_of_call(caller)]
    arguments = next((call.arguments for call in running or calls if running or call.name == "show"), None)
    leaves = leaves_of([values], arguments) or leaves_of([_as_array(values)], arguments)
    if not leaves:
        raise TypeError(f"show takes tensors, arrays, numbers or a nest of them; {values!r:.80} holds none.")
    try:
        recorder.print("", leaves, sources.nearest(caller))
    except (AttributeError, NotImplementedError) as error:
        raise TypeError(
            "show needs values, and a symbolic tensor has none yet. In a graph, use tf.print under "
            "%%tfprint or tfnb.capture()."
        ) from error


def _as_array(values: object) -> object:
    """A data frame, a picture or another library's tensor as an array."""
    return (
        np.asarray(values) if hasattr(values, "__array__") or hasattr(values, "__array_interface__") else None
    )
