"""Caches large inputs in device memory, by their content and within a budget."""

from collections.abc import Iterable
from dataclasses import field
from typing import NamedTuple

from tracetool.devices.vulkan.api import vk
from tracetool.devices.vulkan.logical import LogicalDevice
from tracetool.devices.vulkan.memory import Allocation
from tracetool.lazy_dataclass import dataclass

SMALLEST_BUDGET = 512 << 20
# Allocations are slow and limited in number, so inputs share slabs, which leave whole.
SLAB_SIZE = 64 << 20


def budget(device: LogicalDevice) -> int:
    """Half of a discrete GPU's memory. A model's weights are read in turn, so a cache that is too small never hits."""
    if device.capabilities.kind != "discrete":
        return SMALLEST_BUDGET
    heaps = device.memory_properties.memoryHeaps[0 : device.memory_properties.memoryHeapCount]
    return max(SMALLEST_BUDGET, *(heap.size // 2 for heap in heaps if heap.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT))


class Key(NamedTuple):
    device: LogicalDevice
    content: str
    size: int
    shift: int
    room: int


@dataclass(eq=False)
class Slab:
    device: LogicalDevice
    allocation: Allocation
    used: int = 0
    keys: list[Key] = field(default_factory=list)
    last_batch: int = 0


class Residents:
    def __init__(self) -> None:
        self._slabs: list[Slab] = []
        self._places: dict[Key, tuple[Slab, int]] = {}
        self._batch = 0

    def __contains__(self, key: Key) -> bool:
        return key in self._places

    def place_of(self, key: Key) -> tuple[Allocation, int]:
        """Where the room of an input starts."""
        slab, offset = self._places[key]
        return slab.allocation, offset

    def reserve(self, keys: Iterable[Key]) -> None:
        """Finds room for all the inputs of a batch. The caller must upload the new ones, or else `forget` them."""
        self._batch += 1
        missing = []
        for key in keys:
            if key in self._places:
                self._places[key][0].last_batch = self._batch
            else:
                missing.append(key)
        for key in missing:
            slab = self._slab_for(key)
            self._places[key] = slab, slab.allocation.start + slab.used
            slab.keys.append(key)
            slab.used += key.room
            slab.last_batch = self._batch

    def forget(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if key in self._places:
                self._places.pop(key)[0].keys.remove(key)

    def clear(self, device: LogicalDevice | None = None) -> None:
        for slab in [slab for slab in self._slabs if device in (None, slab.device)]:
            self._free(slab)

    def _slab_for(self, key: Key) -> Slab:
        for slab in self._slabs:
            if slab.device is key.device and slab.used + key.room <= slab.allocation.size:
                return slab
        size = max(key.room, SLAB_SIZE)
        excess = size + sum(slab.allocation.size for slab in self._slabs) - budget(key.device)
        for slab in sorted(self._slabs, key=lambda slab: slab.last_batch):
            if slab.last_batch < self._batch and excess > 0:
                excess -= slab.allocation.size
                self._free(slab)
        self._slabs.append(Slab(key.device, Allocation(key.device, size, "shader")))
        return self._slabs[-1]

    def _free(self, slab: Slab) -> None:
        for key in slab.keys:
            del self._places[key]
        self._slabs.remove(slab)
        slab.allocation.free()
