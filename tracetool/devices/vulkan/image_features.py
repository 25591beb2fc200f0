"""The feature filter's part for images, samplers and texel buffers."""

from tracetool.devices.vulkan.capabilities import Capabilities, Needs
from tracetool.devices.vulkan.table import add_condition, add_features
from tracetool.errors import UnsupportedError
from tracetool.spirv.reflection_model import ShaderBinding
from tracetool.trace.images import ImageView, Sampler
from tracetool.trace.model import Buffer, Dispatch

FEATURE_BITS = {
    "SAMPLED_IMAGE": 0,
    "STORAGE_IMAGE": 1,
    "STORAGE_IMAGE_ATOMIC": 2,
    "UNIFORM_TEXEL_BUFFER": 3,
    "STORAGE_TEXEL_BUFFER": 4,
    "STORAGE_TEXEL_BUFFER_ATOMIC": 5,
    "SAMPLED_IMAGE_FILTER_LINEAR": 12,
    "SAMPLED_IMAGE_FILTER_CUBIC": 13,
    "SAMPLED_IMAGE_FILTER_MINMAX": 16,
    "STORAGE_READ_WITHOUT_FORMAT": 31,
    "STORAGE_WRITE_WITHOUT_FORMAT": 32,
}
"""Of VkFormatFeatureFlags2."""
_WITHOUT_FORMAT = {"READ": "shaderStorageImageReadWithoutFormat", "WRITE": "shaderStorageImageWriteWithoutFormat"}
_COMPRESSION = {"BC": "BC", "ET": "ETC2", "EA": "ETC2", "AS": "ASTC_LDR"}


def image_needs(device: Capabilities, dispatch: Dispatch, needs: Needs) -> Needs:
    """Adds the features of the views and samplers. Raises UnsupportedError with the first that the device lacks."""
    for buffer in dispatch.buffers:
        binding = dispatch.resource_of(buffer)
        if binding and binding.has_sampler and buffer.sampler:
            needs = _sampler_needs(device, buffer.sampler, needs, f"the sampler of {buffer}")
        if binding and binding.images and buffer.size:
            if not buffer.image:
                raise UnsupportedError(f"the shader uses {buffer} as a {binding.kind}, but it is a buffer")
            needs = _view_needs(device, buffer.image, needs, str(buffer))
    return needs


def check_formats(device: Capabilities, dispatch: Dispatch) -> None:
    for buffer in dispatch.buffers:
        binding, view = dispatch.resource_of(buffer), buffer.image
        if not (binding and binding.images and view):
            continue
        offered = device.formats.get(view.format.name, (0, 0))[view.is_buffer]
        for name in format_features(dispatch, buffer, binding, device.features):
            if not offered >> FEATURE_BITS[name] & 1:
                raise UnsupportedError(f"the device's {view.format} lacks the format feature {name}, for {buffer}")
        if view.is_buffer and (count := view.image.extent[0]) > (most := device.properties["maxTexelBufferElements"]):
            raise UnsupportedError(f"{buffer} has {count:,} texels; the device's maxTexelBufferElements is {most:,}")


def format_features(dispatch: Dispatch, buffer: Buffer, binding: ShaderBinding, features: frozenset[str]) -> list[str]:
    """What a view's format must have on a device with these features."""
    kind = "SAMPLED_IMAGE" if binding.kind == "combined image sampler" else binding.kind.upper().replace(" ", "_")
    wanted = [kind]
    if binding.has_atomics and binding.count == 1:
        wanted.append(f"{kind}_ATOMIC")
    if kind.startswith("STORAGE") and all(each.format is None for each in binding.images):
        ways = [way for way, is_used in (("READ", binding.reads), ("WRITE", binding.writes)) if is_used]
        wanted += [f"STORAGE_{way}_WITHOUT_FORMAT" for way in ways if _WITHOUT_FORMAT[way] not in features]
    if kind == "SAMPLED_IMAGE" and binding.is_filtered:
        # Of separate samplers, any may be the one that meets this image. What they all need, it needs.
        apart = [each for each in dispatch.buffers if (other := dispatch.resource_of(each)) and other.has_sampler]
        needed = [
            _filter_features(each.sampler) for each in ([buffer] if binding.has_sampler else apart) if each.sampler
        ]
        wanted += sorted(set.intersection(*needed)) if needed else []
    return wanted


def _filter_features(sampler: Sampler) -> set[str]:
    filters = {sampler.mag_filter, sampler.min_filter, sampler.mipmap_mode} - {"nearest"}
    if sampler.compare:
        return set()
    names = {"MINMAX"} if filters and sampler.reduction != "weighted-average" else map(str.upper, filters)
    return {f"SAMPLED_IMAGE_FILTER_{name}" for name in names}


def _view_needs(device: Capabilities, view: ImageView, needs: Needs, purpose: str) -> Needs:
    features = {"imageCubeArray"} if view.type == "cube-array" else set()
    if view.format.is_compressed:
        features |= device.features & {f"textureCompression{_COMPRESSION[view.format.name[:2]]}"}
    return add_features(device, needs, features, purpose)


def _sampler_needs(device: Capabilities, sampler: Sampler, needs: Needs, purpose: str) -> Needs:
    features = []
    for limit, value in (("maxSamplerAnisotropy", sampler.max_anisotropy), ("maxSamplerLodBias", sampler.lod_bias)):
        if abs(value or 0) > device.properties[limit]:
            raise UnsupportedError(
                f"{purpose} asks for {value:g}; the device's {limit} is {device.properties[limit]:g}"
            )
    if sampler.max_anisotropy:
        features.append("samplerAnisotropy")
    if "mirror-clamp-to-edge" in sampler.address_modes:
        features.append("samplerMirrorClampToEdge")
    if sampler.reduction != "weighted-average":
        features.append("samplerFilterMinmax")
    if "cubic" in (sampler.mag_filter, sampler.min_filter):
        needs = add_condition(device, needs, ["VK_EXT_filter_cubic"], purpose)
    return add_features(device, needs, features, purpose)
