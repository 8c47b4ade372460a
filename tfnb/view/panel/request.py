"""What the browser wants to see. It always sends the whole of it, so only the newest request matters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from tfnb.record.options import MAX_BINS
from tfnb.view.charts.settings import ScaleKind, Span

Tab = Literal["chart", "values", "images"]
Jump = Literal["nan", "min", "max"]

PAGE_OF_SERIES = 500


@dataclass(frozen=True, slots=True)
class Request:
    """The twin of `Request` in protocol.ts. Where a field is None, the panel chooses."""

    series: str | None = None
    tick: int | None = None  # None follows the newest print.
    tab: Tab | None = None
    width: int = 640

    filter: str = ""
    rows: int = PAGE_OF_SERIES

    bins: int | None = None
    scale: ScaleKind | None = None
    zoom: Span | None = None
    steps: Span | None = None
    hide_outliers: bool = False
    overlay: str | None = None
    smoothing: float | None = None

    axes: tuple[int, int] | None = None
    origin: tuple[int, ...] = ()
    jump: Jump | None = None

    image: int = 0
    pixel_range: str = "auto"
    crop: tuple[int, int] | None = None

    search: str = ""
    log_tick: int | None = None  # Where the reader has paged the log to, away from `tick`.

    @classmethod
    def parse(cls, sent: Mapping[str, Any]) -> Request:
        """A request from its JSON, with numbers brought within their limits."""
        given = {field.name: sent[field.name] for field in fields(cls) if sent.get(field.name) is not None}
        hashable: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in given.items()}
        request = cls(**hashable)
        return replace(
            request,
            width=min(max(int(request.width), 280), 2400),
            bins=None if request.bins is None else min(max(int(request.bins), 1), MAX_BINS),
            smoothing=None if request.smoothing is None else min(max(request.smoothing, 0.0), 0.999),
        )
