"""Decodes the compressed formats BC1 to BC5, by the Khronos Data Format Specification."""

import numpy as np

from tracetool.errors import UnsupportedError
from tracetool.reference.images.colors import Color, stacked
from tracetool.reference.lanes import Array
from tracetool.trace.texel_formats import TexelFormat

_NAMES = {"BC1_RGB_": "RGB", "BC1_RGBA_": "RGBA", "BC2_": "RGBA", "BC3_": "RGBA", "BC4_": "R", "BC5_": "RG"}
_WEIGHT, _ENDS = 0.03, 2 / 255
"""How far off a decoder may be: in the weight between the endpoints (Direct3D's limit), and by working in 8 bits."""


def names_of(format: TexelFormat) -> str:
    """The names of a compressed format's components."""
    for start, names in _NAMES.items():
        if format.name.startswith(start):
            return names
    raise UnsupportedError(f"the reference cannot decode the compressed format {format}")


def decode(format: TexelFormat, words: list[Array], texel: Array) -> Color:
    """The texel with this number in a block of 64-bit words. It is not yet converted from sRGB."""
    kind, halves = format.name[2], [each.view(np.int64) for each in words]
    if kind in "45":
        return stacked([_channel(each, texel, is_signed=format.numeric == "SNORM") for each in halves])
    *color, alpha = _color(halves[-1], texel, has_two_modes=kind == "1")
    if kind == "2":
        alpha = _between((halves[0] >> 4 * texel & 15) / 15, 0.0)
    elif kind == "3":
        alpha = _channel(halves[0], texel, is_signed=False)
    return stacked([*color, alpha][: len(names_of(format))])


def _color(word: Array, texel: Array, *, has_two_modes: bool) -> list[Color]:
    first, second, code = word & 0xFFFF, word >> 16 & 0xFFFF, word >> 32 + 2 * texel & 3
    has_black = (first <= second) & has_two_modes
    weight = np.where(has_black, np.take([0, 1, 1 / 2, 0], code), np.take([0, 1, 1 / 3, 2 / 3], code))
    is_shown, found = ~(has_black & (code == 3)), []
    for shift, most in ((11, 31), (5, 63), (0, 31)):
        start, end = ((each >> shift & most) / most * is_shown for each in (first, second))
        found.append(_between(start + (end - start) * weight, (end - start) * (code > 1)))
    return [*found, Color.exactly(is_shown[None].astype(np.float64))]


def _channel(word: Array, texel: Array, *, is_signed: bool) -> Color:
    first, second = ((word >> shift).astype(np.int8 if is_signed else np.uint8) for shift in (0, 8))
    start, end = (np.maximum(each / np.iinfo(each.dtype).max, -1.0) for each in (first, second))
    code, steps = word >> 16 + 3 * texel & 7, np.where(first > second, 7, 5)
    number = start + (end - start) * np.where(code < 2, code, (code - 1) / steps)
    number = np.where(code > steps, np.where(code == 7, 1.0, -1.0 * is_signed), number)
    return _between(number, (end - start) * ((code > 1) & (code <= steps)))


def _between(number: Array, distance: Array | float) -> Color:
    return Color.exactly(number[None]).widened(np.abs(distance) * _WEIGHT + _ENDS)
