"""The Vulkan images, views and samplers that dispatches need, as plain numbers. Replay and `export` create them."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

from tracetool.devices.vulkan.table import TABLE
from tracetool.trace import images
from tracetool.trace.images import Image, ImageView, Sampler
from tracetool.trace.model import Buffer, Dispatch
from tracetool.trace.texel_formats import TexelFormat

ASPECTS = {"color": 1, "depth": 2, "stencil": 4}
_TRANSFER, _SAMPLED, _STORAGE = 0x3, 0x4, 0x8
"""Of VkImageUsageFlags."""
_MUTABLE_FORMAT, _CUBE_COMPATIBLE, _EXTENDED_USAGE = 0x8, 0x10, 0x100
"""Of VkImageCreateFlags."""
FILTERS = {"nearest": 0, "linear": 1, "cubic": 1000015000}


class Creation(NamedTuple):
    image: Image
    usage: int
    flags: int


class Use(NamedTuple):
    """A descriptor of an image."""

    dispatch: int
    buffer: Buffer
    view: ImageView
    usage: int
    is_written: bool


def images_of(dispatches: Iterable[Dispatch]) -> list[tuple[Creation, list[Use]]]:
    """Each image of dispatches that share their memories, with its descriptors."""
    shared: dict[tuple[int, int, Image], list[Use]] = {}
    for number, dispatch in enumerate(dispatches):
        for buffer in dispatch.buffers:
            binding, view = dispatch.resource_of(buffer), buffer.image
            if binding and binding.images and view and not view.is_buffer:
                use = Use(number, buffer, view, _SAMPLED if binding.is_sampled else _STORAGE, binding.writes)
                shared.setdefault((buffer.memory, buffer.offset - view.start, view.image), []).append(use)
    return [(_creation(uses), uses) for uses in shared.values()]


def distinct(uses: Iterable[Use]) -> list[Use]:
    """One for each set of levels and layers, which is copied once."""
    return [*{(use.view.start, use.view.levels, use.view.layers): use for use in uses}.values()]


def _creation(uses: list[Use]) -> Creation:
    image, usage, flags = uses[0].view.image, _TRANSFER, 0
    for use in uses:
        usage |= use.usage
        flags |= _CUBE_COMPATIBLE if use.view.type.startswith("cube") else 0
        flags |= _MUTABLE_FORMAT | _EXTENDED_USAGE if use.view.format != image.format else 0
    return Creation(image, usage, flags)


def format_number(format: TexelFormat) -> int:
    """0, which is VK_FORMAT_UNDEFINED, for a name that Vulkan does not have."""
    return int(TABLE["formats"].get(format.name, 0))


def components_of(view: ImageView) -> list[int]:
    """A VkComponentMapping."""
    pairs = zip(view.swizzle, "rgba", strict=True)
    return [0 if given == own else 1 + images.SWIZZLES.index(given) for given, own in pairs]


def subresources_of(view: ImageView) -> tuple[int, ...]:
    """A VkImageSubresourceRange."""
    return ASPECTS[view.format.aspect], view.base_level, view.levels, view.base_layer, view.layers


def layers_of(view: ImageView, level: int) -> tuple[int, ...]:
    """A VkImageSubresourceLayers."""
    return ASPECTS[view.format.aspect], view.base_level + level, view.base_layer, view.layers


def reduction_of(sampler: Sampler) -> int:
    return get_args(images.Reduction).index(sampler.reduction)


def sampler_members(sampler: Sampler) -> dict[str, float]:
    """The members of a VkSamplerCreateInfo."""
    u, v, w = map(get_args(images.AddressMode).index, sampler.address_modes)
    return {
        "magFilter": FILTERS[sampler.mag_filter],
        "minFilter": FILTERS[sampler.min_filter],
        "mipmapMode": int(sampler.mipmap_mode == "linear" and not sampler.unnormalized),
        "addressModeU": u,
        "addressModeV": v,
        "addressModeW": w,
        "mipLodBias": sampler.lod_bias,
        "anisotropyEnable": int(sampler.max_anisotropy is not None),
        "maxAnisotropy": sampler.max_anisotropy or 1,
        "compareEnable": int(sampler.compare is not None),
        "compareOp": get_args(images.CompareOp).index(sampler.compare or "never"),
        "minLod": 0 if sampler.unnormalized else sampler.min_lod,
        "maxLod": 0 if sampler.unnormalized else sampler.max_lod,
        "borderColor": get_args(images.BorderColor).index(sampler.border_color),
        "unnormalizedCoordinates": int(sampler.unnormalized),
    }
