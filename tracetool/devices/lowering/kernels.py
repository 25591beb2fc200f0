"""Chooses the parameters of a lowering for one device, and gives the lowered dispatch."""

from dataclasses import replace
from functools import lru_cache
from math import prod

from tracetool.devices.lowering.cache import lowered_shader
from tracetool.devices.lowering.target import Target
from tracetool.devices.vulkan.capabilities import Capabilities
from tracetool.devices.vulkan.feature_filter import check_workgroup_size, subgroup_sizes_for
from tracetool.errors import UnsupportedError
from tracetool.spirv.reflect import spec_constants
from tracetool.spirv.understanding import not_understood
from tracetool.trace.model import Dispatch, Kernel
from tracetool.trace.optimal import optimal_shapes

MAX_LANES = 128
"""Vulkan's limit, and the bits of a ballot."""


def lowered_dispatch(device: Capabilities, dispatch: Dispatch, kernel: Kernel) -> Dispatch:
    """Raises UnsupportedError if it cannot be lowered."""
    lowered = _lowered_kernel(device, kernel, _works_in_place(dispatch, kernel))
    if isinstance(lowered, str):
        raise UnsupportedError(lowered)
    if kernel.reflection.has_vectors and all(dispatch.groups):
        _check_vectors(dispatch, kernel)
    return replace(dispatch, kernel=lowered)


def _check_vectors(dispatch: Dispatch, kernel: Kernel) -> None:
    described = {matrix.shape for memory in dispatch.memories for matrix in memory.optimal}
    for shape in sorted(optimal_shapes(kernel) - described, key=str):
        raise UnsupportedError(
            f"the shader uses a {shape}, and the trace holds it only in the recording device's own form"
        )
    if "CooperativeVectorTrainingNV" in kernel.reflection.capabilities:
        for buffer in dispatch.buffers:
            if buffer.size % 4 and dispatch.is_written(buffer):
                raise UnsupportedError(f"lowered sums add to whole words, and {buffer} ends within one")


@lru_cache(maxsize=1024)
def _lowered_kernel(device: Capabilities, kernel: Kernel, in_place: bool) -> Kernel | str:
    if unknown := not_understood(kernel.shader.module, kernel.entry, kernel.specialization):
        return str(unknown)
    try:
        target = _target(device, kernel, in_place)
        shader = lowered_shader(kernel.shader, target)
    except UnsupportedError as error:
        return str(error)
    constants = spec_constants(shader.module)
    specialization = tuple(each for each in kernel.specialization if each[0] in constants)
    is_full = target.invocations % target.device_lanes == 0 and "computeFullSubgroups" in device.features
    return Kernel(shader, kernel.entry, specialization, target.device_lanes, is_full, kernel.robust)


def _target(device: Capabilities, kernel: Kernel, in_place: bool) -> Target:
    check_workgroup_size(device, kernel)
    reflection = kernel.reflection
    size = reflection.workgroup_size
    offered = subgroup_sizes_for(device, prod(size)) or [device.subgroup_size]
    lanes = kernel.subgroup_size
    if lanes is None:
        lanes = kernel.fitted_subgroup_size(device.subgroup_size)
    if not 0 < lanes <= MAX_LANES or lanes & lanes - 1:
        raise UnsupportedError(f"the subgroup size {lanes} is no power of two up to {MAX_LANES}")
    # Part of a subgroup is cheaper to emulate than several.
    device_lanes = min((each for each in offered if each >= lanes), default=max(offered))
    shared = device.properties["maxComputeSharedMemorySize"]
    target = Target(kernel.entry, kernel.specialization, size, lanes, device_lanes, shared, in_place)
    target = replace(target, lacks_uniform_flow="shaderSubgroupUniformControlFlow" not in device.features)
    if device.driver == "llvmpipe":
        # Its compile time grows faster than the code, and lowered matrices make long code.
        return replace(target, rolls_loops=reflection.cooperative, lanes_never_part=True)
    return target


def _works_in_place(dispatch: Dispatch, kernel: Kernel) -> bool:
    if kernel.reflection.uses_addresses:
        return True
    used = [(buffer, resource) for buffer in dispatch.buffers if (resource := dispatch.resource_of(buffer))]
    read = {buffer.memory for buffer, resource in used if resource.reads}
    return any(resource.writes and buffer.memory in read for buffer, resource in used)
