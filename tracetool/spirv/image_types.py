"""What the types of images and samplers ask of their descriptors."""

import re
from collections.abc import Iterable

from tracetool.spirv import grammar, types
from tracetool.spirv.binary import Instruction
from tracetool.spirv.module import Module
from tracetool.spirv.reflection_model import DescriptorKind, ImageType

_STORAGE = 2
"""OpTypeImage's `Sampled` for an image that is used without a sampler."""
_PACKED_FORMATS = {
    "R11fG11fB10f": "B10G11R11_UFLOAT_PACK32",
    "Rgb10A2": "A2B10G10R10_UNORM_PACK32",
    "Rgb10a2ui": "A2B10G10R10_UINT_PACK32",
}
_NUMERIC = {"": "UNORM", "Snorm": "SNORM", "f": "SFLOAT", "i": "SINT", "ui": "UINT"}


def image_type(module: Module, definition: Instruction) -> ImageType | None:
    """What an OpTypeImage or an OpTypeSampledImage declares. None for any other type."""
    if definition.op == "OpTypeSampledImage":
        definition = module.definition(definition.image_type)
    if definition.op != "OpTypeImage":
        return None
    dimension = grammar.name_of("Dim", definition.dim).lower()
    return ImageType(
        f"{dimension}-array" if definition.arrayed else dimension,
        types.element_type(module.definition(definition.sampled_type)),
        _format_name(grammar.name_of("ImageFormat", definition.image_format)),
        bool(definition.ms),
    )


def handle_kind(module: Module, definition: Instruction) -> DescriptorKind:
    if image := image_type(module, definition):
        is_storage = definition.op == "OpTypeImage" and definition.sampled == _STORAGE
        if image.view_type == "buffer":
            return "storage texel buffer" if is_storage else "uniform texel buffer"
        if definition.op == "OpTypeSampledImage":
            return "combined image sampler"
        return "storage image" if is_storage else "sampled image"
    if definition.op == "OpTypeSampler":
        return "sampler"
    return "acceleration structure" if definition.op == "OpTypeAccelerationStructureKHR" else "other"


def binding_kind(kinds: Iterable[DescriptorKind]) -> DescriptorKind:
    """The kind of descriptor that serves variables of all these kinds."""
    found = set(kinds)
    if len(found) == 1:
        return found.pop()
    return "combined image sampler" if found <= {"sampled image", "sampler", "combined image sampler"} else "other"


def _format_name(image_format: str) -> str | None:
    if match := re.fullmatch(r"(Rg?b?a?)(\d+)(|Snorm|f|i|ui)", image_format):
        return f"{''.join(letter + match[2] for letter in match[1].upper())}_{_NUMERIC[match[3]]}"
    return _PACKED_FORMATS.get(image_format)
