"""Failures in graphs that tfnb could not tap, such as that of an iterator made before the capture.

All that is known of those is TensorFlow's error message. It names the check, and often its line, but not
the elements that failed.
"""

from __future__ import annotations

import re
from itertools import islice
from types import FrameType
from weakref import WeakKeyDictionary

from tfnb.capture import sources
from tfnb.capture.checks import wording
from tfnb.capture.checks.site import Site
from tfnb.capture.private import graphs
from tfnb.capture.private.stacks import Position, node_trace
from tfnb.record.failure import Explanation, Failure
from tfnb.record.recorder import Recorder

_ASSERTION = re.compile(r"assertion failed: \[(.*?)\]\s*(?:\[\[\{\{node ([^}]+)|\[Op:|\[\[|$)", re.DOTALL)
_NUMERICS = re.compile(r"([^\n}]*) : Tensor had ([^\n]*?) values")
_ITERATOR = re.compile(r".*Iterator::\S+")
_FUNCTION = re.compile(r"\{\{function_node (\S+?)\}\}")
_NODE = re.compile(r"\{\{node (\S+?)\}\}")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_WAY_OUT = "; to see them, read the dataset anew with --keep-going"
_FROM_PYTHON = "Traceback (most recent call last)"  # Of a `py_function`, in which it was seen to fail.

# The ops whose taps have let a failure be raised. Their errors are no news, whenever they arrive.
_EXPLAINED: WeakKeyDictionary[Recorder, set[str]] = WeakKeyDictionary()


def note_explained(recorder: Recorder, op: str) -> None:
    _EXPLAINED.setdefault(recorder, set()).add(op)


def is_failed_check(error: str) -> bool:
    return _FROM_PYTHON not in error and bool(_ASSERTION.search(error) or _NUMERICS.search(error))


def report(recorder: Recorder, error: str, frame: FrameType) -> None:
    """Record the failed check that `error` tells of, if it does and if no tap has."""
    if not is_failed_check(error) or any(f"{op}}}}}" in error for op in tuple(_EXPLAINED.get(recorder, ()))):
        return
    if assertion := _ASSERTION.search(error):
        items = assertion[1].split("] [")
        data = [wording.as_array(item) for item in items]
        check, message = wording.check_named(assertion[2] or "Assert", data), wording.message_in(data)
        headline = " ".join(" ".join(items).split())
    elif numerics := _NUMERICS.search(error):
        check, message, subject = wording.numerics("check_numerics", error, "A tensor")
        message = _ITERATOR.sub("", numerics[1]).strip() if check == "check_numerics" else message
        headline = f"{subject} had {numerics[2]} values"
    site = Site(check, tuple(islice(sources.user_lines(_written_at(error)), 1)))
    site = site.called_from(sources.user_lines(sources.live_trace(frame)))
    way_out = _WAY_OUT if "Iterator" in error and not recorder.options.keep_going else ""
    headline += f" (tfnb could not reach its operands{way_out})"
    found = Failure(check, explanation=Explanation(headline))
    recorder.fail(site.failure(found, message, raised=True))


def _written_at(error: str) -> list[Position]:
    """The stack of the op that failed, if the error gives it, or names an op of which there is only one."""
    if (frames := _FRAME.findall(error)) or (node := _NODE.search(error)) is None:
        return [(file, int(line)) for file, line in reversed(frames)]
    functions = _FUNCTION.findall(error)
    if "Iterator" in error:  # A dataset does not say which of its functions has failed.
        functions += [name for name in graphs.function_names() if "Dataset_" in name]
    traces = [node_trace(info, node[1]) for info in map(graphs.debug_info, functions) if info is not None]
    traces = list(filter(None, traces))
    return traces[0] if len({trace[0] for trace in traces}) == 1 else []
