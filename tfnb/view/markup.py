"""The small vocabulary of HTML that cards, images and the static report are written in.

An untrusted notebook loses style sheets, SVG and CSS variables, so styles are inline and pictures are data
URIs. Text inherits its colour and tints are translucent, which suits light and dark themes alike.
"""

from __future__ import annotations

import base64
import html
import json
import re
from collections.abc import Iterable

from tfnb.record.wording import printable

RED, AMBER, GREEN, BLUE, GREY = "#e5484d", "#c47f0a", "#2e9e5b", "#3b8bdd", "#808891"
RULE = "1px solid rgba(128,136,145,0.3)"
MUTED = "opacity:0.7"
# JupyterLab gives `code` and `pre` a background and margins of their own.
MONO = "font-family:monospace;font-size:12px;background-color:transparent;color:inherit;padding:0;margin:0"
WRAPPED = "white-space:pre-wrap;overflow-wrap:break-word"
ROW = "display:flex;flex-wrap:wrap;align-items:flex-start"
NO_MATH = "mathjax_ignore tex2jax_ignore"  # Or MathJax would typeset what lies between two `$`.
_QUOTED = re.compile("`([^`]+)`")


def escape(text: str, limit: int = 300) -> str:
    """Users' text, made safe for an element or a quoted attribute."""
    return html.escape(printable(text, limit))


def code(text: str, limit: int = 300) -> str:
    return f'<code style="{MONO};{WRAPPED}">{escape(text, limit)}</code>'


def prose(text: str, limit: int = 300) -> str:
    """A sentence, in which what stands between backticks is code."""
    return _QUOTED.sub(rf'<code style="{MONO}">\1</code>', escape(text, limit))


def muted(markup: str) -> str:
    return f'<span style="{MUTED}">{markup}</span>'


def remark(markup: str) -> str:
    return f'<div style="{MUTED};margin:4px 0">{markup}</div>'


def folded(summary: str, body: str, *, opened: bool = False) -> str:
    start = "<details open>" if opened else "<details>"
    return f'{start}<summary style="cursor:pointer">{summary}</summary>{body}</details>'


def picture(data: bytes, alt: str, width: int, style: str = "") -> str:
    """An `img` of PNG or JPEG bytes."""
    kind = "png" if data.startswith(b"\x89PNG") else "jpeg"
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    style = f"display:block;margin:0;max-width:100%;{style}"
    return f'<img alt="{escape(alt)}" width="{width}" style="{style}" src="{source}">'


def saved_size(value: object) -> int:
    """The bytes that `value` takes in a notebook's file, where each line is a string of its own."""
    text = json.dumps(value, ensure_ascii=False)
    return len(text.encode(errors="replace")) + 12 * text.count("\\n")


def within(budget: int, parts: Iterable[str]) -> list[str]:
    """As many of the first `parts` as fit into `budget` saved bytes."""
    taken = []
    for part in parts:
        budget -= saved_size(part)
        if budget < 0:
            break
        taken.append(part)
    return taken
