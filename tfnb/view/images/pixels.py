"""From values to the bytes of a picture, in which no NaN is lost however far it is shrunk."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

NAN_COLOUR, INF_COLOUR = "#ff00ff", "#00e5ff"
_FORMATS: list[dict[str, Any]] = [
    {"format": "png"},
    {"format": "jpeg", "quality": 85, "subsampling": 0},
    {"format": "jpeg", "quality": 50},
]
_LOSSLESS_PIXELS = 48 * 48  # Up to here single pixels are looked at.
_BASE_BYTES, _PIXEL_BYTES = 2000, 0.5  # So a thumbnail is never coarse enough to wash out a NaN.
_BACKDROP = 0.5  # The grey that shows through a transparent pixel.


def fitted(height: int, width: int, longest: int) -> tuple[int, int]:
    """Width and height on screen. A thin strip is widened until it can be seen."""
    scale = longest / max(height, width)
    return max(round(width * scale), longest // 8), max(round(height * scale), longest // 8)


def encode(image: NDArray[Any], limits: tuple[float, float], size: tuple[int, int]) -> bytes:
    """PNG or JPEG of an [h, w, c] image, at `size` (width, height)."""
    height, width, _ = image.shape
    values = image if image.dtype in (np.float32, np.float64) else image.astype(np.float32)
    enlarged = size[0] >= width and size[1] >= height
    picture = Image.fromarray(_shades(values, *limits))
    picture = picture.resize(size, Image.Resampling.NEAREST if enlarged else Image.Resampling.HAMMING)
    for colour, test in ((INF_COLOUR, np.isinf), (NAN_COLOUR, np.isnan)):
        if (bad := test(values)).any():
            picture = picture.convert("RGB")
            picture.paste(colour, mask=_spots(bad, size))
    return _compressed(picture, _FORMATS if height * width <= _LOSSLESS_PIXELS else _FORMATS[1:])


def _compressed(picture: Image.Image, formats: list[dict[str, Any]]) -> bytes:
    """In the best format that is small enough."""
    files = []
    for options in formats:
        picture.save(file := io.BytesIO(), **options)
        files.append(file.getvalue())
        if file.tell() <= _BASE_BYTES + _PIXEL_BYTES * picture.width * picture.height:
            break
    return min(files, key=len)


def _shades(values: NDArray[Any], low: float, high: float) -> NDArray[np.uint8]:
    with np.errstate(all="ignore"):
        # In halves, because the span itself may overflow.
        unit = (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else np.full(values.shape, 0.5)
    unit = np.nan_to_num(unit.clip(0, 1), copy=False)
    if unit.shape[-1] == 4:
        unit = unit[..., :3] * unit[..., 3:] + _BACKDROP * (1 - unit[..., 3:])
    shades: NDArray[np.uint8] = (unit * 255 + 0.5).astype(np.uint8)
    return shades[..., 0] if shades.shape[-1] == 1 else shades


def _spots(bad: NDArray[Any], size: tuple[int, int]) -> Image.Image:
    """A mask of `size` in which each bad pixel is several pixels wide."""
    zoom = min(size[0] / bad.shape[1], size[1] / bad.shape[0])
    bad = np.logical_or.reduce(bad, axis=-1)
    for axis, side in enumerate(reversed(size)):
        starts = np.arange(side) * bad.shape[axis] // side
        bad = np.logical_or.reduceat(bad, starts, axis=axis)
    mask = Image.fromarray(bad.astype(np.uint8) * 255)
    return mask if zoom >= 4 else mask.filter(ImageFilter.MaxFilter(5 if max(size) > 64 else 3))
