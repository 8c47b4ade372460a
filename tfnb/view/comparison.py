"""A comparison of two runs as text, and as a table with charts.

One divergence usually spoils every print after it. So the table gives each series' first difference a row
before any gets a second, and the rows are then shown in execution order.
"""

from __future__ import annotations

from collections import Counter

from tfnb.record.difference import Difference, Divergence
from tfnb.view.markup import GREEN, NO_MATH, RED, RULE, code, escape, muted, picture, plural, printable

MAX_ROWS = 20
MAX_CHARTS = 4
_ROWS_OF_A_SERIES = 3  # Once there are too many to show all.
_HEADINGS = ("series", "print", "kind", "difference")
_SIDES = ("left", "right", "left", "left")
_CELL = "padding:2px 12px 2px 6px;vertical-align:top;border:0;white-space:normal"


def comparison_text(divergence: Divergence) -> str:
    rows = _shown(divergence.differences)
    table = [_HEADINGS, *map(_cells, rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return "\n".join(
        [_headline(divergence), *lines, *(printable(note, 500) for note in _notes(divergence, rows))]
    )


def comparison_html(divergence: Divergence) -> str:
    rows = _shown(divergence.differences)
    colour, mark = (RED, "✗") if rows else (GREEN, "✓")
    notes = "".join(f"<div>{muted(escape(note, 500))}</div>" for note in _notes(divergence, rows))
    return (
        f'<div class="{NO_MATH}" style="border-left:3px solid {colour};padding:4px 10px;margin:6px 0">'
        f'<div><b><span style="color:{colour}">{mark}</span> {escape(_headline(divergence))}</b></div>'
        f"{_table(rows)}{notes}{_charts(divergence)}</div>"
    )


def _headline(divergence: Divergence) -> str:
    compared = f"{plural(divergence.compared, 'print')} compared"
    if not divergence.differences:
        if not divergence.compared:
            return "No difference found, but there was nothing to compare"
        return f"{'No difference found' if divergence.notes else 'The runs are equal'}: {compared}"
    first, total = divergence.differences[0], plural(len(divergence.differences), "difference")
    where = f"{_name(first)}, print {first.index:,}"
    return f"The runs first differ at {where} ({total} in {len(divergence.curves):,} series; {compared})"


def _shown(differences: list[Difference]) -> list[Difference]:
    if len(differences) <= MAX_ROWS:
        return differences
    seen: Counter[str] = Counter()
    ranks = []
    for position, difference in enumerate(differences):
        if seen[difference.name] < _ROWS_OF_A_SERIES:
            ranks.append((seen[difference.name], position))
        seen[difference.name] += 1
    return [
        differences[position] for position in sorted(position for _, position in sorted(ranks)[:MAX_ROWS])
    ]


def _notes(divergence: Divergence, rows: list[Difference]) -> list[str]:
    more = len(divergence.differences) - len(rows)
    return [f"… and {more:,} more, all listed in .differences"] * bool(more) + divergence.notes


def _name(difference: Difference) -> str:
    return printable(difference.name, 60).replace("\n", " ")


def _cells(difference: Difference) -> tuple[str, ...]:
    return _name(difference), f"{difference.index:,}", difference.kind, printable(difference.message)


def _table(rows: list[Difference]) -> str:
    if not rows:
        return ""
    body = []
    for difference in rows:
        name, *others = _cells(difference)
        tint = "rgba(229,72,77,0.1)" if difference is rows[0] else "transparent"
        cells = _row("td", [code(name), *map(escape, others)], f"border-top:{RULE}")
        body.append(f'<tr style="background-color:{tint}">{cells}</tr>')
    return (
        '<table style="border-collapse:collapse;table-layout:auto;margin:4px 0;color:inherit">'
        f"<thead><tr>{_row('th', list(_HEADINGS))}</tr></thead><tbody>{''.join(body)}</tbody></table>"
    )


def _row(tag: str, cells: list[str], style: str = "") -> str:
    pairs = zip(cells, _SIDES, strict=True)
    return "".join(f'<{tag} style="{_CELL};text-align:{side};{style}">{cell}</{tag}>' for cell, side in pairs)


def _charts(divergence: Divergence) -> str:
    """Of the first series to differ, each at its first difference that has something to draw."""
    if not divergence.differences:
        return ""
    from tfnb.view.overlay import WIDTH, overlay_png  # It brings in matplotlib.

    charts: dict[str, str] = {}
    for difference in divergence.differences:
        if len(charts) == MAX_CHARTS:
            break
        if difference.name in charts:
            continue
        title = f"{_name(difference)}, print {difference.index:,}"
        try:
            data = overlay_png(difference, *divergence.curves[difference.name])
        except Exception as error:
            charts[difference.name] = muted(escape(f"The chart of {title} failed to draw: {error!r}"))
        else:
            if data is not None:
                charts[difference.name] = code(title) + picture(data, f"Both runs' {title}, overlaid", WIDTH)
    box = "display:inline-block;vertical-align:top;max-width:100%;margin:8px 16px 0 0"
    return "".join(f'<div style="{box}">{chart}</div>' for chart in charts.values())
