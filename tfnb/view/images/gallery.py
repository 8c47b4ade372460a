"""The images of one record as HTML: a grid of them all, and the selected one beside its five crops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tfnb.record.series import Kind, Record
from tfnb.view.badges import index_text
from tfnb.view.images.layout import Layout, layout_of
from tfnb.view.images.pixels import INF_COLOUR, NAN_COLOUR, encode, fitted
from tfnb.view.markup import AMBER, BLUE, MUTED, RED, picture, plural
from tfnb.view.ranges import limits, range_text, tensorboard_warning

TILES = 64
_TILE, _WHOLE, _CROP = 56, 224, 96  # The longer side on screen, in pixels.
_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}
_ROW = "display:flex;flex-wrap:wrap;align-items:flex-start"


@dataclass(frozen=True, slots=True)
class _Crop:
    """`down` and `across` are how many halves of the margin lie above it and to its left."""

    name: str
    down: int
    across: int
    colour: str  # From Okabe and Ito's set, which colour-blind readers can tell apart.


_CROPS = (
    _Crop("top-left", 0, 0, "#e69f00"),
    _Crop("top-right", 0, 2, "#56b4e9"),
    _Crop("centre", 1, 1, "#f0e442"),
    _Crop("bottom-left", 2, 0, "#009e73"),
    _Crop("bottom-right", 2, 2, "#cc79a7"),
)


@dataclass(frozen=True, slots=True)
class _Painter:
    limits: tuple[float, float]
    density: int

    def __call__(self, image: NDArray[Any], longest: int, alt: str) -> str:
        width, height = fitted(image.shape[0], image.shape[1], longest)
        return picture(encode(image, self.limits, (width * self.density, height * self.density)), alt, width)


def default_crop(layout: Layout) -> tuple[int, int]:
    side = max(min(layout.height, layout.width) * 7 // 8, 1)
    return side, side


def images_html(
    record: Record,
    kind: Kind = "print",
    selected: int = 0,
    range: str = "auto",
    crop: tuple[int, int] | None = None,
    *,
    tiles: int = TILES,
    density: int = 2,
) -> str:
    """`range` is a key of `RANGES`. The grid shows the page of `tiles` images that holds the selected one."""
    value, layout = record.value, layout_of(record)
    if layout is None:
        return _remark("This tensor can't be read as images: that takes 2 to 4 axes of real numbers.")
    if value is None:
        return _remark(f"The values of step {record.step:,} were not kept. Raise --memory to keep more.")
    selected = min(max(selected, 0), layout.count - 1)
    paint = _Painter(limits(record, range), density)
    parts = [_caption(record, layout, range)]
    if warning := tensorboard_warning(record, kind):
        parts.append(f'<div class="tfnb-clipped"><b style="color:{AMBER}">⚠</b> {warning}</div>')
    if layout.count > 1:
        parts.append(_grid(value, layout, selected, tiles, paint))
    name = f"image {layout.label(selected)}".strip()
    parts.append(_crops(layout.image(value, selected), name, crop or default_crop(layout), paint))
    return f'<div class="tfnb-images">{"".join(parts)}</div>'


def _remark(text: str) -> str:
    return f'<div style="{MUTED};margin:4px 0">{text}</div>'


def _caption(record: Record, layout: Layout, range_key: str) -> str:
    size = f"{plural(layout.count, 'image')}, {layout.height}×{layout.width} {_COLOURS[layout.channels]}"
    facts = [size, layout.reading, f'<span class="tfnb-range">{range_text(record, range_key)}</span>']
    stats = record.stats
    for count, name, colour in (
        (stats.nan, "NaN", NAN_COLOUR),
        (stats.posinf + stats.neginf, "Inf", INF_COLOUR),
    ):
        if count:
            facts.append(f'<b><span style="color:{colour}">■</span>&nbsp;{count:,}&nbsp;{name}</b>')
    if stats.first_nonfinite:
        facts[-1] += f", first at {index_text(stats.first_nonfinite).replace(' ', '&nbsp;')}"
    return f"<div>{' · '.join(filter(None, facts))}</div>"


def _grid(value: NDArray[Any], layout: Layout, selected: int, tiles: int, paint: _Painter) -> str:
    start = selected - selected % tiles
    page = range(start, min(start + tiles, layout.count))
    cells = []
    for number in page:
        label, chosen = layout.label(number), number == selected
        cells.append(
            f'<div data-tfnb-image="{number}" title="{label}" aria-current="{str(chosen).lower()}" '
            f'style="padding:1px;border:2px solid {BLUE if chosen else "transparent"}">'
            f"{paint(layout.image(value, number), _TILE, f'image {label}')}</div>"
        )
    grid = f'<div class="tfnb-grid" style="{_ROW};margin:6px 0">{"".join(cells)}</div>'
    if len(page) < layout.count:
        grid += _remark(f"Images {page[0]:,} to {page[-1]:,} of {layout.count:,} are shown.")
    return grid


def _crops(image: NDArray[Any], name: str, size: tuple[int, int], paint: _Painter) -> str:
    (height, width, _), (rows, columns) = image.shape, size
    boxes, figures = [], []
    if rows > height or columns > width:
        title = "five crops"
        figures.append(
            f'<div class="tfnb-misfit" style="padding:6px 10px;border:1px dashed {RED}">'
            f'<b style="color:{RED}">✗</b> Crop {rows}×{columns} does not fit image {height}×{width}; '
            f"the largest is {height}×{width}.</div>"
        )
    else:
        title = f"five crops, {rows}×{columns}"
        for number, crop in enumerate(_CROPS, 1):
            top, left = (height - rows) * crop.down // 2, (width - columns) * crop.across // 2
            edges = (top / height, left / width, rows / height, columns / width)
            boxes.append(_box(crop, number, edges))
            part = paint(image[top : top + rows, left : left + columns], _CROP, f"{crop.name} crop")
            figures.append(
                f'<div class="tfnb-crop" title="[{top}:{top + rows}, {left}:{left + columns}]">'
                f'<div style="display:flex"><div style="border:2px solid {crop.colour}">{part}</div></div>'
                f'<div style="font-size:11px;margin-top:2px">{_tag(crop, number)} {crop.name}</div></div>'
            )
    boxed = paint(image, _WHOLE, name) + "".join(boxes)
    whole = f'<div style="display:flex"><div class="tfnb-whole" style="position:relative">{boxed}</div></div>'
    return (
        f'<div style="{_ROW};gap:4px 16px;margin:4px 0"><div>{_remark(name)}{whole}</div>'
        f'<div style="flex-grow:1;width:330px">{_remark(title)}'
        f'<div style="{_ROW};gap:6px">{"".join(figures)}</div></div></div>'
    )


def _box(crop: _Crop, number: int, edges: tuple[float, float, float, float]) -> str:
    """The crop's outline on the whole image, with its number in the corner that no other box shares."""
    place = "top:{:.2%};left:{:.2%};height:{:.2%};width:{:.2%}".format(*edges)
    vertical = ("top:0", "top:calc(50% - 7px)", "bottom:0")[crop.down]
    horizontal = ("left:0", "left:calc(50% - 7px)", "right:0")[crop.across]
    tag = _tag(crop, number, f"position:absolute;{vertical};{horizontal}")
    return (
        f'<div class="tfnb-box" title="{crop.name}" style="position:absolute;{place};box-sizing:border-box;'
        f'border:2px solid {crop.colour}">{tag}</div>'
    )


def _tag(crop: _Crop, number: int, style: str = "") -> str:
    look = "display:inline-block;width:14px;line-height:14px;font-size:10px;text-align:center;color:#000"
    return f'<b style="{look};background:{crop.colour};{style}">{number}</b>'
