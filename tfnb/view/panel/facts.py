"""The line of numbers that describes one print."""

from __future__ import annotations

from tfnb.record.series import Record
from tfnb.view.charts.wording import number


def facts(record: Record) -> str:
    """Tab-separated facts, each a label, a space and a value."""
    stats, value, found = record.stats, record.value, []
    if stats.size == 1 and value is not None and record.dtype != "string":
        found.append(f"value {value.flat[0]!s}")
    elif stats.size == 1 and stats.mean == stats.mean:
        found.append(f"value {stats.mean!r}")
    elif stats.min == stats.min:
        if record.dtype == "bool":
            found.append(f"True {share(stats.size - stats.zeros, stats.size)}")
        else:
            of = "|z|\N{NO-BREAK SPACE}" if record.dtype.startswith("complex") else ""
            digits = 15 if "int" in record.dtype else 4
            found += [f"{of}mean {number(stats.mean)}", f"std {number(stats.std)}"]
            found += [f"min {number(stats.min, digits)}", f"max {number(stats.max, digits)}"]
            found += [f"zeros {share(stats.zeros, stats.size)}"] if stats.zeros else []
    if record.hash is not None:
        found.append(f"hash {record.hash}")
    elif not stats.size:
        found.append("elements 0")
    return "\t".join(found)


def share(part: int, whole: int) -> str:
    """A percentage that is 0 or 100 only when it is exactly so."""
    text = f"{part / whole:.0%}"
    return "<1%" if text == "0%" and part else ">99%" if text == "100%" and part < whole else text
