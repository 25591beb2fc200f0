"""The `image` and `sampler` of a buffer in trace.yaml. What they leave out comes from the array and the shader."""

import math
from dataclasses import asdict, replace
from functools import lru_cache

from msgspec import structs

from tracetool.elements import ElementType
from tracetool.errors import TraceError
from tracetool.spirv.reflection_model import ImageType
from tracetool.trace.images import VIEW_TYPES, ImageView, Sampler, ViewType, view_of_all, view_of_shape
from tracetool.trace.schema import ImageEntry, SamplerEntry
from tracetool.trace.texel_formats import TexelFormat, texel_format


@lru_cache(maxsize=4096)
def read_view(
    entry: ImageEntry,
    declared: ImageType | None,
    element: ElementType | None,
    shape: tuple[int, ...] | None,
    size: int | None,
) -> ImageView:
    """`element`, `shape` and `size` are those of the content, as far as it has them."""
    type = entry.type or next((each for each in VIEW_TYPES if declared and each == declared.view_type), None)
    if type is None:
        raise TraceError("the shader does not tell the type of this image; add `type` to `image`")
    name = entry.view_format or entry.format or (declared and declared.format)
    format = texel_format(name) if name else _format_of_array(type, declared, element, shape)
    if entry.extent:
        width, height, depth = (*entry.extent, 1, 1)[:3]
        layers = entry.layers or (6 if type.startswith("cube") else 1)
        whole = view_of_all(type, format, (width, height, depth), entry.levels, layers)
        _check_shape(whole, None if entry.view_layers or entry.levels > 1 else shape)
    elif type == "buffer" and size:
        whole = view_of_all(type, format, (max(size // format.size, 1), 1, 1))
    elif not shape or entry.levels > 1:
        raise TraceError("this image needs an `extent`, or a .npy file of its shape if it has one level")
    elif found := view_of_shape(type, format, shape):
        whole = found
    else:
        channels = f" with {format.channels} {format.element} in a texel" if format.channels > 1 else ""
        raise TraceError(f"the shape {list(shape)} is not that of a {type} image of {format}{channels}")
    if entry.layers not in (None, whole.layers):
        raise TraceError(f"`layers` is {entry.layers}, but the content has {whole.layers}")
    image = replace(whole.image, format=texel_format(entry.format)) if entry.format else whole.image
    levels, layers_shown = entry.view_levels or (0, image.levels), entry.view_layers or (0, image.layers)
    view = ImageView(image, type, format, *levels, *layers_shown, entry.swizzle)
    check_view(view)
    if element and element != format.element and (element.kind != "unsigned" or format.element.kind == "float"):
        raise TraceError(f"the texels are {element}, but {format} holds {format.element}; convert the array")
    return view


def _check_shape(view: ImageView, shape: tuple[int, ...] | None) -> None:
    """Refuses an array with width and height exchanged, whose bytes would fit too."""
    other = view_of_shape(view.type, view.format, shape) if shape else None
    if other and other.size == view.size and other.shape != view.shape:
        extent = list(other.image.extent[: other.image.dimensions])
        raise TraceError(f"an array of the shape {list(shape or ())} has the `extent` {extent}, with the width first")


def check_view(view: ImageView) -> None:
    """Refuses what no device could create."""
    image = view.image
    is_cube = view.type.startswith("cube")
    if any(each != 1 for each in image.extent[image.dimensions :]):
        fault = f"a {view.type} image cannot have the extent {list(image.extent)}"
    elif image.levels > (most := 1 if view.is_buffer else max(image.extent).bit_length()):
        fault = f"an image of this extent has at most {most} levels"
    elif image.layers > 1 and view.type in ("3d", "buffer"):
        fault = f"a {view.type} image has no layers"
    elif not (view.levels and view.base_level + view.levels <= image.levels):
        fault = f"`view_levels` is [first, count] within the image's {image.levels}"
    elif not (view.layers and view.base_layer + view.layers <= image.layers):
        fault = f"`view_layers` is [first, count] within the image's {image.layers}"
    elif view.layers % 6 if is_cube and view.is_arrayed else not view.is_arrayed and view.layers != 1 + 5 * is_cube:
        fault = f"a {view.type} view cannot have {view.layers} layers"
    elif is_cube and image.extent[0] != image.extent[1]:
        fault = "the faces of a cube must be square"
    elif (view.format.size, view.format.block) != (image.format.size, image.format.block):
        fault = f"the texels of {view.format} do not have the size of those of {image.format}"
    elif view.format != image.format and {view.format.aspect, image.format.aspect} != {"color"}:
        fault = "depth and stencil have no view in another format"
    else:
        return
    raise TraceError(fault)


def _format_of_array(
    type: ViewType, declared: ImageType | None, element: ElementType | None, shape: tuple[int, ...] | None
) -> TexelFormat:
    """Floats are floats. Integers are integers to a shader that asks for those, and normalized to one that does not."""
    if not (element and shape and declared and declared.sampled_type):
        raise TraceError("neither the shader nor an array tells the format of this image; add `format` to `image`")
    if element.kind == "float":
        numeric = "SFLOAT"
    else:
        numeric = element.kind[0].upper() + ("NORM" if declared.sampled_type.kind == "float" else "INT")
    axes = len(view_of_all(type, texel_format("R8_UINT"), (1, 1, 1)).shape_of())
    channels = math.prod(shape[axes:])
    if not 0 < channels <= 4 or element.name in ("bf16", "e4m3", "e5m2"):
        raise TraceError(f"{element}{list(shape)} is no {type} image of 1 to 4 channels; add `format` to `image`")
    return texel_format(f"{''.join(f'{each}{element.bits}' for each in 'RGBA'[:channels])}_{numeric}")


@lru_cache(maxsize=4096)
def image_entry(view: ImageView) -> ImageEntry:
    image = view.image
    return ImageEntry(
        type=view.type,
        format=image.format.name,
        extent=image.extent[: image.dimensions],
        levels=image.levels,
        layers=image.layers if image.layers > 1 else None,
        view_format=view.format.name if view.format != image.format else None,
        view_levels=(view.base_level, view.levels) if view.levels < image.levels else None,
        view_layers=(view.base_layer, view.layers) if view.layers < image.layers else None,
        swizzle="rgba" if view.swizzle == "rgba" else view.swizzle,  # msgspec knows a default by its identity.
    )


@lru_cache(maxsize=256)
def read_sampler(entry: SamplerEntry) -> Sampler:
    keys = structs.asdict(entry)
    filter, address = keys.pop("filter"), keys.pop("address")
    keys |= {"mag_filter": filter, "min_filter": entry.min_filter or filter}
    keys["address_modes"] = (address,) * 3 if isinstance(address, str) else address
    sampler = Sampler(**keys)
    if not all(map(math.isfinite, (sampler.lod_bias, sampler.min_lod, sampler.max_lod))):
        raise TraceError("a sampler's levels of detail must be finite")
    if sampler.min_lod > sampler.max_lod:
        raise TraceError("the sampler's `min_lod` is above its `max_lod`")
    if sampler.unnormalized and (
        sampler.min_filter != filter
        or not {*sampler.address_modes[:2]} <= {"clamp-to-edge", "clamp-to-border"}
        or sampler.compare
        or sampler.max_anisotropy
    ):
        raise TraceError("an unnormalized sampler has one filter, clamps, and has no `compare` or `max_anisotropy`")
    return sampler


@lru_cache(maxsize=256)
def sampler_entry(sampler: Sampler) -> SamplerEntry:
    keys, usual = asdict(sampler), structs.asdict(SamplerEntry())
    modes, filter = keys.pop("address_modes"), keys.pop("mag_filter")
    keys |= {"filter": filter, "address": modes if len(set(modes)) > 1 else modes[0]}
    keys["min_filter"] = None if sampler.min_filter == filter else sampler.min_filter
    return SamplerEntry(**{name: value for name, value in keys.items() if value != usual[name]})
