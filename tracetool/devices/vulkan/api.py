"""The `vulkan` package, with one way to build a struct and one to check a result. Importing it opens the loader.

Calls go straight to the package's cffi library: its Python wrappers cost more than a small dispatch does.
"""

import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import vulkan as vk
from vulkan import ffi, lib

from tracetool.devices.vulkan.table import TABLE

__all__ = ["ffi", "lib", "vk"]

Handle = Any
"""A Vulkan handle, or another cffi value."""


class VulkanError(Exception):
    """A call that the driver failed."""


class DeviceLostError(VulkanError):
    """VK_ERROR_DEVICE_LOST."""


class OutOfMemoryError(VulkanError):
    """The dispatch does not fit, which is no fault of the driver's."""


_ERRORS = {
    vk.VK_ERROR_DEVICE_LOST: DeviceLostError,
    vk.VK_ERROR_OUT_OF_HOST_MEMORY: OutOfMemoryError,
    vk.VK_ERROR_OUT_OF_DEVICE_MEMORY: OutOfMemoryError,
}


def check(result: int, call: str) -> None:
    if result < 0:
        name = next((name for name, value in vars(vk).items() if name.startswith("VK_ERROR") and value == result), None)
        raise _ERRORS.get(result, VulkanError)(f"{call} returned {name or result}")


def create(call: str, type: str, *arguments: object) -> Handle:
    """Calls a function whose last parameters are an allocator and the place for the new handle."""
    handle = ffi.new(f"{type}*")
    check(getattr(lib, call)(*arguments, ffi.NULL, handle), call)
    return handle[0]


def listed(call: str, type: str, *arguments: object) -> Handle:
    """Calls a function whose last parameters are a count and an array."""
    count = ffi.new("uint32_t*")
    check(getattr(lib, call)(*arguments, count, ffi.NULL) or 0, call)
    items = ffi.new(f"{type}[]", count[0])
    check(getattr(lib, call)(*arguments, count, items) or 0, call)
    return items if count[0] == len(items) else ffi.new(f"{type}[]", list(items[0 : count[0]]))


def pointer(value: Handle) -> Handle:
    """A pointer to a struct from one of the package's constructors. The caller keeps `value` alive."""
    return ffi.addressof(value)


class TableStruct:
    """An array of a struct that is laid out from vk.xml, so that the `vulkan` package need not know it."""

    def __init__(self, name: str, values: Mapping[str, object] | None = None, count: int = 1) -> None:
        entry = TABLE["structs"][name]
        self._members: list[str] = entry["members"]
        self._layout = struct.Struct(f"@IP{entry['format']}0P")
        self._bytes = bytearray(self._layout.size * count)
        for index in range(count):
            struct.pack_into("I", self._bytes, index * self._layout.size, entry["sType"])
        if values:
            self._layout.pack_into(self._bytes, 0, entry["sType"], 0, *(values.get(each, 0) for each in self._members))
        self._view = ffi.from_buffer(self._bytes)
        self.pointer = ffi.cast("void*", self._view)

    def rows(self) -> list[dict[str, Any]]:
        return [dict(zip(self._members, row[2:], strict=True)) for row in self._layout.iter_unpack(self._bytes)]


def chain(structs: Iterable[TableStruct]) -> Handle:
    """Links structs through pNext, and returns the first. The caller keeps them alive."""
    head = ffi.NULL
    for each in reversed(list(structs)):
        ffi.cast("VkBaseOutStructure*", each.pointer).pNext = ffi.cast("VkBaseOutStructure*", head)
        head = each.pointer
    return head


def function(address: Handle, signature: str) -> Callable[..., Any]:
    """A function that the loader does not export, from its address."""
    if address == ffi.NULL:
        raise VulkanError("the driver lacks a function of an extension that it lists")
    result: Callable[..., Any] = ffi.cast(signature, address)
    return result
