"""Aligns a dispatch's memories so that a device can bind its buffers."""

from typing import NamedTuple

from tracetool.devices.vulkan.capabilities import Capabilities
from tracetool.errors import UnsupportedError
from tracetool.spirv.reflection_model import ShaderBinding
from tracetool.trace.model import Buffer, Dispatch, Kernel

ALIGNMENT = 256
"""No device may ask for more of a descriptor's offset."""


class Placement(NamedTuple):
    shifts: list[int]
    """For each memory, how far past a multiple of ALIGNMENT it starts."""
    copied: list[Buffer]
    """Buffers that are then misaligned, but that nothing writes to, so that a copy serves."""


def descriptor_counts(dispatch: Dispatch, kernel: Kernel) -> tuple[int, ...]:
    """The descriptors in each of the kernel's bindings. A runtime array is as long as the dispatch needs."""

    def length(set: int, binding: int) -> int:
        elements = (each.element for each in dispatch.buffers if (each.set, each.binding) == (set, binding))
        return 1 + max(elements, default=0)

    return tuple(each.count or length(each.set, each.binding) for each in kernel.reflection.resources)


def natural_shifts(dispatch: Dispatch) -> list[int]:
    """The shifts that keep each device address as aligned as it was."""
    return [(memory.address or 0) % ALIGNMENT for memory in dispatch.memories]


def check_alignment(device: Capabilities, dispatch: Dispatch) -> None:
    """Dispatches that share their memories cannot each shift them. Raises UnsupportedError if one would have to."""
    shifts = natural_shifts(dispatch)
    for buffer in dispatch.buffers:
        limit = _alignment_limit(dispatch.resource_of(buffer)) if buffer.size else None
        if limit and (shifts[buffer.memory] + buffer.offset) % device.properties[limit]:
            raise UnsupportedError(f"the offset of {buffer} is no multiple of the device's {limit}")


def place(device: Capabilities, dispatch: Dispatch, kernel: Kernel) -> Placement:
    """The recording device may have allowed finer offsets. Raises UnsupportedError if no placement makes up for it."""
    shifts = natural_shifts(dispatch)
    if not any(shifts) and not any(buffer.offset % ALIGNMENT for buffer in dispatch.buffers):
        return Placement(shifts, [])

    is_settled = [memory.address is not None for memory in dispatch.memories]
    copied = []
    for buffer in sorted(dispatch.buffers, key=lambda buffer: not _may_change(dispatch, kernel, buffer)):
        limit = _alignment_limit(kernel.reflection.resource(buffer.set, buffer.binding))
        if not limit or not buffer.size:
            continue
        alignment = device.properties[limit]
        if not is_settled[buffer.memory]:
            shifts[buffer.memory], is_settled[buffer.memory] = -buffer.offset % ALIGNMENT, True
        if (shifts[buffer.memory] + buffer.offset) % alignment:
            if _may_change(dispatch, kernel, buffer):
                raise UnsupportedError(
                    f"{buffer} starts at byte {buffer.offset} of memory that is written and reached in other ways too; "
                    f"the device's {limit} is {alignment}"
                )
            copied.append(buffer)
    return Placement(shifts, copied)


def _alignment_limit(resource: ShaderBinding | None) -> str | None:
    """Images are copies, and so have none."""
    if resource and resource.is_buffer:
        return f"min{resource.kind.capitalize()}BufferOffsetAlignment"
    return "minTexelBufferOffsetAlignment" if resource and resource.kind.endswith("texel buffer") else None


def _may_change(dispatch: Dispatch, kernel: Kernel, buffer: Buffer) -> bool:
    resource = kernel.reflection.resource(buffer.set, buffer.binding)
    if resource and resource.kind == "uniform":
        return False
    if kernel.reflection.writes_addresses and dispatch.memories[buffer.memory].address is not None:
        return True
    return any(
        other.memory == buffer.memory
        and other.offset < buffer.range.stop
        and buffer.offset < other.range.stop
        and dispatch.is_written(other)
        for other in dispatch.buffers
    )
