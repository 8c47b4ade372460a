"""PrintIdentity under a capture: a series with the whole tensor, and the op's line in the log."""

from __future__ import annotations

from collections.abc import Sequence

from tfnb.capture.prints.calls import Call
from tfnb.capture.prints.labels import Name, name_of
from tfnb.ops.printing import Printed
from tfnb.record.recorder import Recorder
from tfnb.record.source import Source

_SPELLINGS = ("print_identity", "tfprint")


def identity_name(msg: str, calls: Sequence[Call]) -> Name:
    """A number in `msg` is taken for a counter only where the call is seen to work `msg` out."""
    calls = [call for call in calls if call.name in _SPELLINGS]
    call = next((call for call in calls if call.has_literal(msg)), None)
    verbatim = call is not None or not calls
    call = call or next(iter(calls), None)
    return name_of(msg, verbatim, next(iter(call.arguments or ()), None) if call else None)


def record_identity(
    recorder: Recorder, printed: Printed, name: Name, place: str, source: Source | None
) -> None:
    leaf = name.leaf(printed.value, place)
    leaf.hash = printed.hash
    recorder.print("" if printed.filename else printed.line.decode(errors="replace"), [leaf], source)
