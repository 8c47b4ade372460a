"""A training report as text and as an HTML table, problems first.

Untrusted notebooks keep inline styles only, so there is no style sheet. Text inherits its colour, and rules
and tints are translucent, which suits light and dark themes alike. Long lists are cut, because the table is
saved with the notebook; the report's attributes hold every name.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

from tfnb.record.findings import Finding, Findings, Verdict
from tfnb.view.markup import NO_MATH

MAX_ROWS = 40  # Of each verdict.
OPEN_ROWS = 8  # More healthy rows than this are folded away.

_WORDS: dict[Verdict, str] = {
    "nonfinite": "not finite",
    "untracked": "untracked",
    "frozen-moved": "frozen but moved",
    "unchanged": "unchanged",
    "stale-statistics": "stale statistics",
    "changed": "changed",
}
_HEADINGS = ("variable", "shape", "verdict", "largest change", "relative")
_RUN_UPDATES = (
    "Build the train op under tf.control_dependencies(tf.compat.v1.get_collection("
    "tf.compat.v1.GraphKeys.UPDATE_OPS)), or moving averages keep their first values."
)
_CELL = "padding:2px 12px 2px 6px;vertical-align:top;border:0;text-align:"
_RULE = "border-top:1px solid rgba(128,136,145,0.3);"
_GOOD, _BAD = "#2e9e5b", "#e0564a"


@dataclass(frozen=True, slots=True)
class _Group:
    """Rows that share a verdict and a cause, so that the cause is said once."""

    rows: list[Finding]
    left_out: int
    cause: str


def training_text(findings: Findings) -> str:
    """The report for a terminal."""
    groups = _groups(findings)
    table = [_HEADINGS, *(_cells(row) for group in groups for row in group.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]

    def line(cells: tuple[str, ...]) -> str:
        return "  " + "  ".join(map(str.ljust, cells, widths)).rstrip()

    lines = [_headline(findings), *_remarks(findings)]
    if groups:
        lines.append(line(_HEADINGS))
    for group in groups:
        lines += [line(_cells(row)) for row in group.rows]
        lines += [f"    {note}" for note in _notes(group)]
    return "\n".join(lines)


def training_html(findings: Findings) -> str:
    """The report for a notebook."""
    groups = _groups(findings)
    healthy = [group for group in groups if group.rows[0].verdict == "changed"]
    count = sum(row.verdict == "changed" for row in findings.rows)
    if count > OPEN_ROWS:
        summary = f'<summary style="cursor:pointer">{count:,} variables changed</summary>'
        tables = _table(groups[: -len(healthy)]) + f"<details>{summary}{_table(healthy)}</details>"
    else:
        tables = _table(groups)
    remarks = "".join(f"<div>{escape(remark)}</div>" for remark in _remarks(findings))
    return _card(findings.ok, _headline(findings), remarks + tables)


def updates_text(ran: Mapping[str, bool]) -> str:
    """Whether a train op ran each op of `UPDATE_OPS`, for a terminal."""
    lines = [f"  {name}: {'ran' if done else 'did not run'}" for name, done in ran.items()]
    return "\n".join([_updates_headline(ran), *lines, *([] if all(ran.values()) else [_RUN_UPDATES])])


def updates_html(ran: Mapping[str, bool]) -> str:
    """The same for a notebook."""
    rows = [(name, "ran" if done else "did not run") for name, done in ran.items()]
    body = "".join(f"<tr>{_row('td', cells, _RULE)}</tr>" for cells in rows)
    table = _frame(("update op", "verdict"), body) if ran else ""
    advice = "" if all(ran.values()) else f"<div>{escape(_RUN_UPDATES)}</div>"
    return _card(all(ran.values()), _updates_headline(ran), table + advice)


def _updates_headline(ran: Mapping[str, bool]) -> str:
    if not ran:
        return "Nothing was added to UPDATE_OPS."
    return f"The train op runs {sum(ran.values()):,} of {len(ran):,} update op{'s' * (len(ran) != 1)}."


def _card(ok: bool, headline: str, content: str) -> str:
    colour, mark = (_GOOD, "✓") if ok else (_BAD, "✗")
    style = f"border-left:3px solid {colour};padding:4px 10px;margin:6px 0;overflow-x:auto"
    title = f'<div><b><span style="color:{colour}">{mark}</span> {escape(headline)}</b></div>'
    return f'<div class="{NO_MATH}" style="{style}">{title}{content}</div>'


def _headline(findings: Findings) -> str:
    counts = Counter(row.verdict for row in findings.rows)
    tally = ", ".join(f"{counts[verdict]:,} {word}" for verdict, word in _WORDS.items() if counts[verdict])
    steps = "" if findings.steps is None else f", {findings.steps:,} step{'s' * (findings.steps != 1)}"
    return f"Training{steps}: {tally or 'no variable to report on'}"


def _remarks(findings: Findings) -> list[str]:
    remarks = [findings.remark] if findings.remark else []
    if bad := findings.first_nonfinite_gradient:
        remarks.insert(0, f"The gradient of {bad.name} was the first to be non-finite, at step {bad.step:,}.")
    return remarks


def _groups(findings: Findings) -> list[_Group]:
    groups = []
    for verdict in _WORDS:
        by_cause: dict[str, list[Finding]] = {}
        for row in findings.rows:
            if row.verdict == verdict:
                by_cause.setdefault(row.cause, []).append(row)
        room = MAX_ROWS
        for cause, rows in sorted(by_cause.items(), key=lambda item: not item[0]):
            shown = rows[: max(room, 1)]
            room -= len(shown)
            groups.append(_Group(shown, len(rows) - len(shown), cause))
    return groups


def _notes(group: _Group) -> list[str]:
    notes = [f"… and {group.left_out:,} more"] if group.left_out else []
    return [*notes, f"↳ {group.cause}"] if group.cause else notes


def _cells(row: Finding) -> tuple[str, ...]:
    shape = "×".join(map(str, row.shape)) or "scalar"
    from_zero = math.isinf(row.relative) and math.isfinite(row.change)
    relative = "from zero" if from_zero else f"{row.relative:.3g}"
    return row.name, shape, _WORDS[row.verdict], f"{row.change:.3g}", relative


def _table(groups: list[_Group]) -> str:
    if not groups:
        return ""
    body = []
    for group in groups:
        tint = "transparent" if group.rows[0].verdict == "changed" else "rgba(224,86,74,0.1)"
        start = f'<tr style="background-color:{tint}">'
        body += [f"{start}{_row('td', _cells(row), _RULE)}</tr>" for row in group.rows]
        for note in _notes(group):
            body.append(
                f'{start}<td colspan="5" style="{_CELL}left;white-space:normal">{escape(note)}</td></tr>'
            )
    return _frame(_HEADINGS, "".join(body))


def _frame(headings: tuple[str, ...], body: str) -> str:
    return (
        '<table style="border-collapse:collapse;table-layout:auto;margin:4px 0;color:inherit">'
        f"<thead><tr>{_row('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
    )


def _row(tag: str, cells: tuple[str, ...], style: str = "") -> str:
    sides = ("left;overflow-wrap:anywhere", "left", "left", "right", "right")
    return "".join(
        f'<{tag} style="{_CELL}{side};{style}">{escape(cell)}</{tag}>'
        for cell, side in zip(cells, sides, strict=False)
    )
