"""Vulkan's texel formats. A format's name spells out its encoding, so the name is all that is stored."""

import re
from functools import cache
from itertools import accumulate
from typing import Literal, NamedTuple, cast

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.errors import TraceError
from tracetool.lazy_dataclass import dataclass

Numeric = Literal["UNORM", "SNORM", "USCALED", "SSCALED", "UINT", "SINT", "UFLOAT", "SFLOAT", "SRGB"]

_NUMERIC = "UNORM|SNORM|USCALED|SSCALED|UINT|SINT|UFLOAT|SFLOAT|SRGB"
_PLAIN = re.compile(rf"((?:[RGBADSEX]\d\d?_?){{1,8}})_({_NUMERIC})(?:_([234]?)PACK(8|16|32))?")
_COMPRESSED = re.compile(rf"(BC[1-7]H?|ETC2|EAC|ASTC_(\d\d?)x(\d\d?))(?:_[RGBA\d]+)?_({_NUMERIC})_BLOCK")
_HALF_BLOCKS = ("BC1_", "BC4_", "ETC2_R8G8B8_", "ETC2_R8G8B8A1_", "EAC_R11_")
"""Compressed formats whose blocks have 8 bytes. The others have 16."""


class Component(NamedTuple):
    name: str
    """R, G, B, A, D for depth, S for stencil, or E for a shared exponent."""
    shift: int
    """Its lowest bit, in the texel read as one little-endian number."""
    bits: int


@dataclass(frozen=True, slots=True)
class TexelFormat:
    name: str
    """Vulkan's, without VK_FORMAT_."""
    size: int
    """Bytes of a texel, or of a block of a compressed format."""
    numeric: Numeric
    """How the components encode numbers. The alpha of an SRGB format is UNORM."""
    components: tuple[Component, ...]
    """From the lowest bits up. A compressed format has none."""
    element: ElementType
    """The type of the numbers that are stored: a component's, or that of the word that they are packed in."""
    is_packed: bool = False
    block: tuple[int, int] = (1, 1)
    """Width and height of a block, in texels."""

    @property
    def channels(self) -> int:
        """Elements in a texel or block."""
        return self.size // self.element.size

    @property
    def is_compressed(self) -> bool:
        return not self.components

    @property
    def is_integer(self) -> bool:
        """Whether a shader sees integers, and not floats."""
        return self.numeric in ("UINT", "SINT")

    @property
    def aspect(self) -> Literal["color", "depth", "stencil"]:
        return "depth" if self.name[:2] in ("D1", "D3", "X8") else "stencil" if self.name[:2] == "S8" else "color"

    def __str__(self) -> str:
        return self.name


@cache
def texel_format(name: str) -> TexelFormat:
    """The format with this Vulkan name, such as R8G8B8A8_UNORM. None has several aspects or planes, as no image has."""
    name = re.sub(r"^(ASTC_\d+)X", r"\1x", name.upper().removeprefix("VK_FORMAT_"))
    if match := _COMPRESSED.fullmatch(name):
        block = int(match[2] or 4), int(match[3] or 4)
        if all(block):
            size = 8 if name.startswith(_HALF_BLOCKS) else 16
            return TexelFormat(name, size, cast(Numeric, match[4]), (), ELEMENT_TYPES["u8"], block=block)
    elif (match := _PLAIN.fullmatch(name)) and (found := _plain(name, match)):
        return found
    raise TraceError(
        f"{name[:60]!r} is no texel format; they have Vulkan's names, such as R8G8B8A8_UNORM or R32_SFLOAT"
    )


def _plain(name: str, match: re.Match[str]) -> TexelFormat | None:
    fields = [(letter, int(bits)) for letter, bits in re.findall(r"(\D)(\d+)", match[1].replace("_", ""))]
    numeric, word = cast(Numeric, match[2]), int(match[4] or 0)
    if word:  # A packed word is named from its highest bits down, and each of several words has two fields.
        per_word = 2 if match[3] else len(fields)
        fields = [each for at in range(0, len(fields), per_word) for each in reversed(fields[at : at + per_word])]
    widths = [bits for _, bits in fields]
    kind = "u" if word else {"SFLOAT": "f", "SINT": "s", "SNORM": "s", "SSCALED": "s"}.get(numeric, "u")
    element = ELEMENT_TYPES.get(f"{kind}{word or widths[0]}")
    if not element or not all(widths) or sum(widths) != element.bits * (int(match[3] or 1) if word else len(fields)):
        return None
    shifts = accumulate(widths, initial=0)
    found = (Component(letter, shift, bits) for (letter, bits), shift in zip(fields, shifts, strict=False))
    components = tuple(each for each in found if each.name != "X")
    return TexelFormat(name, sum(widths) // 8, numeric, components, element, bool(word)) if components else None
