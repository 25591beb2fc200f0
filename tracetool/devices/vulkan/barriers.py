"""Records an application's barriers, in the form that every compute queue accepts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tracetool.devices.vulkan.api import ffi, lib, vk
from tracetool.devices.vulkan.logical import LogicalDevice
from tracetool.devices.vulkan.pipelines import Range
from tracetool.trace.scopes import Access, Stage, accesses_of

if TYPE_CHECKING:  # The driver's process would load msgspec for it.
    from tracetool.trace.events import Dependency

_KEPT_STAGES = Stage.TOP | Stage.INDIRECT | Stage.COMPUTE | Stage.BOTTOM | Stage.ALL
_ACCESSES = {
    Access.UNIFORM_READ: vk.VK_ACCESS_UNIFORM_READ_BIT,
    Access.STORAGE_READ | Access.SAMPLED_READ: vk.VK_ACCESS_SHADER_READ_BIT,
    Access.STORAGE_WRITE: vk.VK_ACCESS_SHADER_WRITE_BIT,
}


def record_barrier(device: LogicalDevice, dependency: "Dependency", ranges: Sequence[Range] | None) -> None:
    """`ranges` is None for all memory. Only dispatches run around it, so only their accesses are kept."""
    source = _access(dependency.source_stages, dependency.source_access)
    target = _access(dependency.target_stages, dependency.target_access)
    everywhere = [(vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, ffi.NULL, source, target)] if ranges is None else []
    families = [vk.VK_QUEUE_FAMILY_IGNORED] * 2
    buffers = [
        (vk.VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER, ffi.NULL, source, target, *families, *each)
        for each in ranges or ()
    ]
    lib.vkCmdPipelineBarrier(
        device.commands,
        _stages(dependency.source_stages) or Stage.TOP,
        _stages(dependency.target_stages) or Stage.BOTTOM,
        0,
        len(everywhere),
        ffi.new("VkMemoryBarrier[]", everywhere),
        len(buffers),
        ffi.new("VkBufferMemoryBarrier[]", buffers),
        0,
        ffi.NULL,
    )


def _stages(stages: int) -> int:
    """A stage that the queue may lack can still link two barriers. The transfer stage stands in for it."""
    return stages & _KEPT_STAGES | (Stage.TRANSFER if stages & ~(_KEPT_STAGES | Stage.HOST) else 0)


def _access(stages: int, access: int) -> int:
    accesses = accesses_of(Stage.COMPUTE, stages, access)
    return sum(bit for kind, bit in _ACCESSES.items() if accesses & kind)
