"""The tables of a C reproducer that describe its images, views and samplers."""

from typing import Any

from tracetool.devices.vulkan import image_plan
from tracetool.devices.vulkan.image_features import FEATURE_BITS, format_features
from tracetool.errors import UnsupportedError
from tracetool.trace.images import VIEW_TYPES, Sampler
from tracetool.workflows.export.layout import Layout


def image_tables(layout: Layout) -> dict[str, list[dict[str, Any]]]:
    dispatch, planned = layout.dispatch, image_plan.images_of([layout.dispatch])
    placed = {use.buffer: (number, use.usage) for number, (_, uses) in enumerate(planned) for use in uses}
    tables: dict[str, list[dict[str, Any]]] = {"images": [], "texel_copies": [], "views": [], "samplers": []}
    for number, ((image, usage, flags), uses) in enumerate(planned):
        format, aspect = image_plan.format_number(image.format), image_plan.ASPECTS[image.format.aspect]
        tables["images"].append({"image": image, "format": format, "aspect": aspect, "usage": usage, "flags": flags})
        for is_output, chosen in enumerate((uses, [use for use in uses if use.is_written])):
            for use in image_plan.distinct(chosen):
                tables["texel_copies"] += _copies(layout, number, use, bool(is_output))
    for buffer in dispatch.buffers:
        binding, view, slot = dispatch.resource_of(buffer), buffer.image, (buffer.set, buffer.binding, buffer.element)
        if binding and binding.has_sampler:
            sampler = buffer.sampler or Sampler()
            members = image_plan.sampler_members(sampler)
            tables["samplers"].append({"slot": slot, "members": members, "reduction": image_plan.reduction_of(sampler)})
        if binding and binding.images and view:
            number, usage = placed.get(buffer, (0, 0))
            features = format_features(dispatch, buffer, binding, frozenset())
            tables["views"].append(
                {
                    "slot": slot,
                    "view": view,
                    "image": number,
                    "usage": usage,
                    "type": VIEW_TYPES.index(view.type),
                    "format": image_plan.format_number(view.format),
                    "features": sum(1 << FEATURE_BITS[name] for name in features),
                    "components": image_plan.components_of(view),
                    "part": image_plan.subresources_of(view),
                    "start": layout.starts[buffer.memory] + buffer.offset,
                }
            )
    return tables


def _copies(layout: Layout, image: int, use: image_plan.Use, is_output: bool) -> list[dict[str, Any]]:
    view, copies = use.view, []
    for level in range(view.levels):
        start = layout.starts[use.buffer.memory] + use.buffer.offset + view.offset_of(level)
        if start % (view.format.size if view.format.aspect == "color" else 4):
            raise UnsupportedError(f"a reproducer cannot align the texels of {use.buffer} ({view}) for a copy")
        layers, extent = image_plan.layers_of(view, level), view.extent_of(level)
        copies.append({"image": image, "is_output": is_output, "start": start, "layers": layers, "extent": extent})
    return copies
