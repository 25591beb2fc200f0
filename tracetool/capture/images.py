"""Turns the layer's descriptions of views and samplers into the model's."""

import struct
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, get_args

import msgspec

from tracetool.capture.protocol import SEVERAL_LAYOUTS, Descriptor, ProtocolError, Row
from tracetool.devices.vulkan.image_features import FEATURE_BITS, format_features
from tracetool.devices.vulkan.image_plan import FILTERS
from tracetool.errors import UnsupportedError
from tracetool.trace import images
from tracetool.trace.image_entries import check_view, read_sampler, sampler_entry
from tracetool.trace.images import Image, ImageView, Sampler
from tracetool.trace.model import Buffer, Dispatch
from tracetool.trace.texel_formats import texel_format

_CUBIC = FILTERS["cubic"]
_UNDEFINED, _GENERAL = 0, 1
NOT_COPIED = -1
"""In place of a layout, for an image that has no content."""


class _View(Row, frozen=True):
    type: int
    format: str
    image_format: str
    dimensions: int
    extent: tuple[int, int, int]
    image_levels: int
    image_layers: int
    levels: tuple[int, int]
    layers: tuple[int, int]
    swizzle: tuple[int, int, int, int]
    features: int
    """Those of its format, for its image's tiling."""


class _Sampler(Row, frozen=True):
    mag_filter: int
    min_filter: int
    mipmap_mode: int
    address_modes: tuple[int, int, int]
    reals: bytes
    """mipLodBias, minLod, maxLod and maxAnisotropy."""
    is_anisotropic: bool
    compare: int | None
    border_color: int
    unnormalized: bool
    reduction: int
    is_unusual: bool


def with_texels(buffer: Buffer, descriptor: Descriptor) -> Buffer:
    """Adds the descriptor's view and sampler. Raises a TracetoolError if a trace cannot hold them."""
    if descriptor.sampler:
        buffer = replace(buffer, sampler=_sampler(descriptor.sampler))
    if descriptor.view and descriptor.size:
        view = view_of(descriptor.view)
        buffer = replace(buffer, image=view, shape=view.shape)
    return buffer


def with_layout(descriptor: Descriptor, *, is_in_array: bool) -> Descriptor:
    """Gives a descriptor the layout in which to copy its image. Raises UnsupportedError if that is a guess.

    A descriptor that the shader does not use may rightly state another layout than its image has, and a transition
    from the wrong one can destroy the application's texels. The layout GENERAL is copied without a transition.
    """
    stated, actual = descriptor.layout, descriptor.actual_layout
    if actual in (None, _UNDEFINED, SEVERAL_LAYOUTS) and stated == _GENERAL:
        return descriptor
    if actual == SEVERAL_LAYOUTS:
        raise UnsupportedError("it uses an image view whose levels or layers are in different layouts")
    if actual is None and is_in_array:
        raise UnsupportedError("it uses an array with an image whose layout a render pass or an alias may have changed")
    return msgspec.structs.replace(descriptor, layout=(stated if actual is None else actual) or NOT_COPIED)


def with_misuse(dispatch: Dispatch, descriptors: Iterable[Descriptor]) -> Dispatch:
    described = {(each.set, each.binding, each.element): each for each in descriptors}

    def checked(buffer: Buffer) -> Buffer:
        binding = dispatch.resource_of(buffer)
        if not (buffer.image and binding and binding.images):
            return buffer
        descriptor = described[buffer.set, buffer.binding, buffer.element]
        offered = _decode(descriptor.view, _View).features
        needed = format_features(dispatch, buffer, binding, frozenset())
        misuse = [
            each for each in get_args(images.FormatFeature) if each in needed and not offered >> FEATURE_BITS[each] & 1
        ]
        misuse += ["layout"] if descriptor.has_wrong_layout else []
        return replace(buffer, misuse=tuple(misuse)) if misuse else buffer

    return replace(dispatch, buffers=tuple(map(checked, dispatch.buffers)))


@lru_cache(maxsize=1024)
def view_of(encoded: bytes) -> ImageView:
    row: _View = _decode(encoded, _View)
    image = Image(texel_format(row.image_format), row.extent, row.dimensions, row.image_levels, row.image_layers)
    swizzle = "".join((own + images.SWIZZLES)[given] for given, own in zip(row.swizzle, "rgba", strict=True))
    part = (*row.levels, *row.layers)
    view = ImageView(image, images.VIEW_TYPES[row.type], texel_format(row.format), *part, swizzle)
    if view.format.block != image.format.block:
        raise UnsupportedError("it uses a view of a compressed image's blocks")
    check_view(view)
    return view


@lru_cache(maxsize=256)
def _sampler(encoded: bytes) -> Sampler:
    row: _Sampler = _decode(encoded, _Sampler)
    if row.is_unusual:
        raise UnsupportedError("it uses a sampler with a YCbCr conversion, or with flags")
    bias, least, most, anisotropy = struct.unpack("4f", row.reals)
    u, v, w = (_name(images.AddressMode, each, "address mode") for each in row.address_modes)
    # Applications leave any value in the color of a border that they do not use.
    border = row.border_color if "clamp-to-border" in (u, v, w) else 0
    sampler = Sampler(
        _name(images.Filter, 2 if row.mag_filter == _CUBIC else row.mag_filter, "filter"),
        _name(images.Filter, 2 if row.min_filter == _CUBIC else row.min_filter, "filter"),
        "linear" if row.mipmap_mode else "nearest",
        (u, v, w),
        bias,
        min(max(least, -images.NO_LOD_CLAMP), images.NO_LOD_CLAMP),
        min(max(most, -images.NO_LOD_CLAMP), images.NO_LOD_CLAMP),
        max_anisotropy=min(max(anisotropy, 1.0), 1024.0) if row.is_anisotropic else None,
        compare=None if row.compare is None else _name(images.CompareOp, row.compare, "comparison"),
        border_color=_name(images.BorderColor, border, "border color"),
        unnormalized=row.unnormalized,
        reduction=_name(images.Reduction, row.reduction, "reduction"),
    )
    return read_sampler(sampler_entry(sampler))  # Refuses one with which the trace would not open.


def _name(names: object, value: int, what: str) -> Any:
    if value >= len(get_args(names)):
        raise UnsupportedError(f"it uses a sampler whose {what} comes from an extension")
    return get_args(names)[value]


def _decode(encoded: bytes, type: type[Row]) -> Any:
    try:
        return msgspec.msgpack.decode(encoded, type=type)
    except msgspec.DecodeError as error:
        raise ProtocolError(str(error)) from None
