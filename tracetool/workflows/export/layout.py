"""Places a dispatch's memories in the one buffer that a reproducer has."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tracetool.devices.vulkan.placement import ALIGNMENT, Placement, place
from tracetool.errors import UnsupportedError
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.types import align
from tracetool.trace.data import InMemory
from tracetool.trace.model import Dispatch, Kernel, Memory
from tracetool.workflows.export.requirements import complete_device

# Zeros before and after each memory, so that a small overrun neither hits a neighbour nor leaves the buffer.
_GAP = 4096


@dataclass(frozen=True)
class Layout:
    dispatch: Dispatch
    """With a memory more for each read-only buffer that could be aligned only as a copy."""
    starts: list[int]
    size: int
    push_constants: NDArray[np.uint32]
    """As many words as the shader's block has."""


def lay_out(dispatch: Dispatch, kernel: Kernel) -> Layout:
    shifts, copied = _best_placement(dispatch, kernel)
    memories, buffers = list(dispatch.memories), list(dispatch.buffers)
    for buffer in copied:
        buffers[buffers.index(buffer)] = replace(buffer, memory=len(memories), offset=0)
        memories.append(Memory(InMemory(dispatch.bytes_of(buffer, before=True))))
        shifts.append(0)

    starts, end, end_address = [0] * len(memories), 0, None
    for index in sorted(range(len(memories)), key=lambda index: memories[index].address or 0):
        memory = memories[index]
        # A pointer may lead from one memory into the next where they touch.
        touches = memory.address is not None and memory.address == end_address
        starts[index] = end if touches else align(end + _GAP, ALIGNMENT) + shifts[index]
        end = starts[index] + memory.size
        end_address = None if memory.address is None else memory.address + memory.size
    size = align(kernel.reflection.push_constant_size, 4)
    pushed = np.frombuffer(dispatch.push_constants.ljust(size, b"\0")[:size], np.uint32)
    placed = replace(dispatch, memories=tuple(memories), buffers=tuple(buffers))
    return Layout(placed, starts, align(end + _GAP, ALIGNMENT), pushed)


def _best_placement(dispatch: Dispatch, kernel: Kernel) -> Placement:
    """The placement for the coarsest alignment that can be met, and so for the most devices."""
    alignment = ALIGNMENT
    while True:
        try:
            return place(complete_device(alignment), dispatch, kernel)
        except UnsupportedError:
            alignment //= 2  # Every offset is a multiple of 1.
