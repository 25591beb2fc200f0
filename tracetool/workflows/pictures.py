"""Shows the texels of an image as a PNG. Layers and slices stand below each other."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.trace.data import Bytes
from tracetool.trace.images import ImageView

_NOT_FINITE = (255, 0, 255)


def can_be_shown(view: ImageView | None) -> bool:
    return view is not None and not view.is_buffer and not view.format.is_compressed


def texels_of(view: ImageView, content: NDArray[Any]) -> NDArray[Any]:
    """The first level as rows, columns and elements. `content` has an entry for each byte or element of the range."""
    part, unit = view.range_of(0), view.size // content.size
    level_content = content[part.start // unit : part.stop // unit]
    if content.dtype == np.uint8:
        level_content = level_content.view(view.format.element.raw_dtype)
    return level_content.reshape(-1, view.extent_of(0)[0], view.format.channels)


def colors_of(view: ImageView, images: Sequence[NDArray[Any]]) -> tuple[list[Bytes], tuple[float, float]]:
    """RGB pictures of these texels' bits on one scale, which is the first's, and the numbers that are black and white.

    One component is grey. Alpha is left out, since it would hide the rest.
    """
    format = view.format
    shown = sorted((each for each in format.components if each.name in "RGB"), key=lambda each: "RGB".index(each.name))
    is_normalized = format.numeric in ("UNORM", "SNORM", "SRGB")

    def numbers(bits: NDArray[Any]) -> NDArray[np.float64]:
        planes = []
        for each in shown or format.components[:1]:
            plane = bits[..., each.shift // format.element.bits]
            if format.is_packed:
                plane = plane >> each.shift % format.element.bits & (1 << each.bits) - 1
            with np.errstate(invalid="ignore"):
                plane = (plane if format.is_packed else plane.view(format.element.dtype)).astype(np.float64)
            planes.append(
                plane / (2 ** (each.bits - (format.element.kind == "signed")) - 1) if is_normalized else plane
            )
        return np.stack(planes, -1)

    values = list(map(numbers, images))
    finite = values[0][np.isfinite(values[0])]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=is_normalized))
    pictures = []
    for each in values:
        with np.errstate(all="ignore"):
            grey = np.nan_to_num(np.rint((each - low) * (255 / (high - low or 1))).clip(0, 255)).astype(np.uint8)
        colors = np.repeat(grey, 3, -1) if grey.shape[-1] == 1 else np.pad(grey, [(0, 0), (0, 0), (0, 3 - len(shown))])
        colors[~np.isfinite(each).all(-1)] = _NOT_FINITE
        pictures.append(colors)
    return pictures, (low, high)


def png(colors: Bytes) -> bytes:
    """The PNG file of an array of rows, columns and RGB."""

    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    height, width, _ = colors.shape
    rows = np.pad(colors.reshape(height, -1), [(0, 0), (1, 0)])  # Each starts with its filter, which is none.
    header = struct.pack(">4sII5B", b"IHDR", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows.tobytes())) + chunk(b"IEND")
