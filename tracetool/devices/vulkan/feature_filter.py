"""The feature filter: whether a device can run a dispatch exactly as it is, and with what enabled.

Pure functions of a device's capabilities and a dispatch. They read no buffer's content.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from math import prod

from tracetool.devices.vulkan.capabilities import COMPUTE_STAGE, Capabilities, Needs
from tracetool.devices.vulkan.demands import Demand, kernel_demands, workgroup_demands
from tracetool.devices.vulkan.needs import add_robustness, needs_of
from tracetool.devices.vulkan.placement import descriptor_counts, place
from tracetool.devices.vulkan.table import add_features
from tracetool.errors import UnsupportedError
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.reflect import private_size, spec_constants
from tracetool.spirv.reflection_model import ShaderBinding
from tracetool.spirv.subgroups import depends_on_subgroups
from tracetool.text import dimensions
from tracetool.trace.model import Dispatch, Kernel, once_per_form

PRIVATE_SIZE = 4 << 20
"""Vulkan has no limit for this, but a compiler may take all of the machine's memory for larger arrays."""
EXECUTABLE_INFO = "pipelineExecutableInfo"
_DESCRIPTOR_LIMITS = {
    "storage": ["storage buffers"],
    "uniform": ["uniform buffers"],
    "storage image": ["storage images"],
    "storage texel buffer": ["storage images"],
    "sampled image": ["sampled images"],
    "uniform texel buffer": ["sampled images"],
    "combined image sampler": ["sampled images", "samplers"],
    "sampler": ["samplers"],
}
"""What each kind of descriptor counts as."""


@dataclass(frozen=True)
class Plan:
    """How a device is to run a dispatch."""

    needs: Needs
    subgroup_size: int | None = None
    """The size to require of the pipeline."""
    full_subgroups: bool = False
    constant_sizes: tuple[int, ...] = ()
    """The bytes of each of the kernel's specialization constants. With them, the child need not parse the shader."""
    has_base: bool = False
    compile_only: bool = False
    subgroup_range: tuple[int, int] | None = None
    """The sizes among which the driver is then free to choose, if it is."""

    def for_compiling(self, device: Capabilities) -> "Plan":
        needs = add_features(device, self.needs, device.features & {EXECUTABLE_INFO}, "the compiler's statistics")
        return replace(self, needs=needs, compile_only=True)


def why_unsupported(device: Capabilities, dispatch: Dispatch) -> str | None:
    """Why the device cannot run the dispatch natively, or None if it can."""
    plan = plan_for(device, dispatch)
    return plan if isinstance(plan, str) else None


def plan_for(device: Capabilities, dispatch: Dispatch) -> Plan | str:
    """A plan, or the reason why there is none."""
    if dispatch.unsupported or not dispatch.kernel:
        return dispatch.unsupported or "the dispatch has no shader"
    plan = _form_plan(dispatch, device)
    if isinstance(plan, str) or not all(dispatch.groups):
        return plan
    try:
        _check_groups(device, dispatch)
    except UnsupportedError as error:
        return str(error)
    return replace(plan, has_base=True) if any(dispatch.base_group) else plan


@once_per_form
def _form_plan(dispatch: Dispatch, device: Capabilities) -> Plan | str:
    assert dispatch.kernel
    plan = _kernel_plan(device, dispatch.kernel)
    if isinstance(plan, str):
        return plan
    try:
        _check_descriptors(device, dispatch, dispatch.kernel)
        if not all(dispatch.groups):
            return plan
        if dispatch.kernel.reflection.has_vectors:
            from tracetool.devices.vulkan.coopvec_features import check_optimal

            check_optimal(device, dispatch)
        _check_buffers(device, dispatch, dispatch.kernel)
        if dispatch.kernel.reflection.has_images:
            from tracetool.devices.vulkan.image_features import check_formats, image_needs

            check_formats(device, dispatch)
            plan = replace(plan, needs=image_needs(device, dispatch, plan.needs))
        if has_null_descriptor(dispatch, dispatch.kernel):
            # Lavapipe checks the bounds of every buffer once it has this feature.
            plan = replace(plan, needs=add_robustness(device, plan.needs, ["nullDescriptor"], "a null descriptor"))
    except UnsupportedError as error:
        return str(error)
    return plan


def has_null_descriptor(dispatch: Dispatch, kernel: Kernel) -> bool:
    resource = kernel.reflection.resource
    nulls = (resource(buffer.set, buffer.binding) for buffer in dispatch.buffers if not buffer.size)
    return any(each and each.kind != "sampler" for each in nulls)


@lru_cache(maxsize=1024)
def _kernel_plan(device: Capabilities, kernel: Kernel) -> Plan | str:
    try:
        needs = needs_of(device, kernel)
        size, is_full = _subgroups(device, kernel)
        _check_workgroup(device, kernel)
        if size:
            needs = add_features(device, needs, ["subgroupSizeControl"], "a fixed subgroup size")
        if is_full:
            needs = add_features(device, needs, ["computeFullSubgroups"], "full subgroups")
    except UnsupportedError as error:
        return str(error)
    constants = spec_constants(kernel.shader.module) if kernel.specialization else {}
    sizes = tuple(constants[id].size for id, _ in kernel.specialization)
    is_fixed = size or (is_full and kernel.full_means_fixed)
    return Plan(needs, size, is_full, sizes, subgroup_range=None if is_fixed else device.subgroup_range)


def subgroup_sizes_for(device: Capabilities, invocations: int) -> list[int]:
    """The sizes that a workgroup of so many invocations can be given."""
    most = device.properties.get("maxComputeWorkgroupSubgroups", 0) if device.can_require_subgroup_size else invocations
    return [size for size in device.subgroup_sizes if invocations <= size * most]


def _subgroups(device: Capabilities, kernel: Kernel) -> tuple[int | None, bool]:
    """The size to require, and whether to require full subgroups."""
    reflection = kernel.reflection
    width, invocations = reflection.workgroup_size[0], prod(reflection.workgroup_size)
    sizes = subgroup_sizes_for(device, invocations)
    varies = device.subgroup_range is not None and not (kernel.needs_full_subgroups and kernel.full_means_fixed)
    matters = depends_on_subgroups(kernel.shader.module, kernel.entry, dict(kernel.specialization))
    if matters and not device.properties["subgroupSupportedStages"] & COMPUTE_STAGE:
        raise UnsupportedError("the device has no subgroup operations in compute shaders")
    wants_full = kernel.needs_full_subgroups

    size = kernel.subgroup_size
    if size is None and wants_full:
        default = [device.subgroup_size] if device.subgroup_size in sizes or not varies else []
        whole = [each for each in default + sizes[::-1] if width % each == 0]
        if not whole and matters:
            raise UnsupportedError(
                f"the kernel needs full subgroups, but its workgroup is {width} wide and the device's subgroups have "
                f"{_either(device.subgroup_sizes)} lanes"
            )
        size = whole[0] if whole else None
    elif size is None and varies and matters and device.can_require_subgroup_size:
        size = device.subgroup_size if device.subgroup_size in sizes else max(sizes, default=None)
    if size is None:
        return None, False

    is_required = device.can_require_subgroup_size and size in sizes
    if not is_required and (size != device.subgroup_size or (varies and kernel.fixes_subgroup_size)):
        if not matters:
            return None, False
        if size in device.subgroup_sizes:
            raise UnsupportedError(f"the device cannot fix the subgroup size at {size} for {invocations} invocations")
        raise UnsupportedError(
            f"the kernel needs subgroups of {size} lanes; the device's have {_either(device.subgroup_sizes)}"
        )
    # The flag is only valid for a whole width [02757].
    return size if is_required else None, kernel.asks_full_subgroups and width % size == 0


def _either(sizes: tuple[int, ...]) -> str:
    return " or ".join(map(str, sizes))


def _within(device: Capabilities, limit: str, value: int, what: str, axis: int | None = None) -> None:
    _demand(device, [Demand(limit, value, what, axis)])


def _demand(device: Capabilities, demands: Iterable[Demand]) -> None:
    for each in demands:
        if excess := each.excess(device.properties):
            raise UnsupportedError("{}; the device's {}".format(*excess))


def check_workgroup_size(device: Capabilities, kernel: Kernel) -> None:
    size = kernel.reflection.workgroup_size
    if not all(size):
        raise UnsupportedError(f"the workgroup size is {dimensions(size)}")
    _demand(device, workgroup_demands(kernel.reflection))


def _check_workgroup(device: Capabilities, kernel: Kernel) -> None:
    check_workgroup_size(device, kernel)
    _demand(device, kernel_demands(kernel.reflection, device.properties))
    if (private := private_size(kernel.shader.module, kernel.entry, dict(kernel.specialization))) > PRIVATE_SIZE:
        raise UnsupportedError(f"each invocation has {private:,} bytes of arrays, over the limit of {PRIVATE_SIZE:,}")
    for resource in kernel.reflection.resources:
        check_kind(resource)


def check_kind(resource: ShaderBinding) -> None:
    name = f"binding {resource.binding} of set {resource.set}"
    if resource.kind not in _DESCRIPTOR_LIMITS:
        raise UnsupportedError(f"{name} is neither a buffer nor an image ({resource.kind})")
    if any(each.is_multisampled for each in resource.images):
        raise UnsupportedError(f"{name} is a multisampled image, which a trace cannot hold")


def _check_descriptors(device: Capabilities, dispatch: Dispatch, kernel: Kernel) -> None:
    totals: dict[str, int] = {}
    for resource, count in zip(kernel.reflection.resources, descriptor_counts(dispatch, kernel), strict=True):
        for name in _DESCRIPTOR_LIMITS[resource.kind]:
            totals[name] = totals.get(name, 0) + count
    for name, total in totals.items():
        _within(device, f"maxPerStageDescriptor{name.title().replace(' ', '')}", total, f"the kernel has {{}} {name}")
    resources = sum(totals.values()) - totals.get("samplers", 0)
    _within(device, "maxPerStageResources", resources, "the kernel has {} buffers and images")


def _check_groups(device: Capabilities, dispatch: Dispatch) -> None:
    for axis, most in enumerate(device.properties["maxComputeWorkGroupCount"]):
        if (end := dispatch.base_group[axis] + dispatch.groups[axis]) > most:
            _within(device, "maxComputeWorkGroupCount", end, f"the dispatch has {{}} groups in {'xyz'[axis]}", axis)


def _check_buffers(device: Capabilities, dispatch: Dispatch, kernel: Kernel) -> None:
    bound = {(buffer.set, buffer.binding) for buffer in dispatch.buffers}
    for each in kernel.reflection.resources:
        if (each.count == 1 or not each.is_buffer) and (each.set, each.binding) not in bound:
            noun = "buffer" if each.is_buffer else each.kind
            raise UnsupportedError(f"the shader uses binding {each.binding} of set {each.set}, which has no {noun}")
    for buffer in dispatch.buffers:
        if (resource := kernel.reflection.resource(buffer.set, buffer.binding)) and resource.is_buffer:
            limit = "maxUniformBufferRange" if resource.kind == "uniform" else "maxStorageBufferRange"
            is_exempt = resource.kind == "storage" and kernel.has_64bit_indexing
            if buffer.size > device.properties[limit] and not is_exempt:
                _within(device, limit, buffer.size, f"{buffer} has {{}} bytes")
    place(device, dispatch, kernel)
