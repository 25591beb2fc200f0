"""Converts a dispatch's matrices to this driver's optimal layouts of cooperative vectors, and back."""

import struct
from dataclasses import replace

from tracetool.devices.vulkan.api import check, ffi, function, lib
from tracetool.devices.vulkan.logical import LogicalDevice
from tracetool.errors import UnsupportedError
from tracetool.spirv.reflection_model import OptimalShape
from tracetool.trace.data import Bytes, InMemory, same_bytes
from tracetool.trace.model import Dispatch, Memory
from tracetool.trace.optimal import Converter, Form

_CALL = "vkConvertCooperativeVectorMatrixNV"
# VkConvertCooperativeVectorMatrixInfoNV, which the `vulkan` package does not know.
_INFO, _INFO_TYPE = struct.Struct("@IPNQPQ5ININ"), 1000491004


class OptimalLayouts(Converter):
    def __init__(self, device: LogicalDevice, dispatch: Dispatch) -> None:
        """Raises UnsupportedError if a matrix needs more room here than the trace gives it."""
        self._device, self._plain = device.handle, dispatch
        address = lib.vkGetDeviceProcAddr(device.handle, _CALL.encode())
        self._call = function(address, "VkResult(*)(VkDevice, const void*)")
        matrices = [matrix for memory in dispatch.memories for matrix in memory.optimal]
        self._sizes = {shape: self.size_of(shape) for shape in {matrix.shape for matrix in matrices}}
        for matrix in matrices:
            if self._sizes[matrix.shape] > matrix.size:
                raise UnsupportedError(
                    f"a {matrix.shape} takes {self._sizes[matrix.shape]:,} bytes on this device, "
                    f"and the trace has room for {matrix.size:,}; try `--lower`"
                )
        self.dispatch = replace(dispatch, memories=tuple(map(self._converted, dispatch.memories)))

    def restored(self, index: int, output: Bytes) -> Bytes:
        """What the device left in a memory, in the trace's form."""
        memory = self._plain.memories[index]
        if not memory.optimal:
            return output
        content, given, before = output.copy(), self.dispatch.memories[index].before.read(), memory.before.read()
        for matrix in memory.optimal:
            own = slice(matrix.offset, matrix.offset + self._sizes[matrix.shape])
            content[own] = before[own]
            if not same_bytes(output[own], given[own]):
                content[own][: matrix.shape.plain_size] = self.to_plain(matrix.shape, output[own].copy())
        return content

    def convert(self, shape: OptimalShape, forms: tuple[Form, Form], source: Bytes | None, target: Bytes | None) -> int:
        size = ffi.new("size_t*", 0 if target is None else target.size)
        source_size, source_address = (0, 0) if source is None else (source.size, source.ctypes.data)
        target_address = 0 if target is None else target.ctypes.data
        data = source_size, source_address, int(ffi.cast("uintptr_t", size)), target_address
        old, new = forms
        layouts = old.layout, old.stride, new.layout, new.stride
        info = _INFO.pack(_INFO_TYPE, 0, *data, old.type, new.type, shape.rows, shape.columns, *layouts)
        result = self._call(self._device, ffi.from_buffer(info))
        check(result, _CALL)
        if result:
            raise UnsupportedError(f"the driver did not convert a {shape}: {_CALL} returned {result}")
        return int(size[0])

    def _converted(self, memory: Memory) -> Memory:
        if not memory.optimal:
            return memory
        content = memory.before.copy()
        for matrix in memory.optimal:
            own = content[matrix.offset : matrix.offset + self._sizes[matrix.shape]]
            plain = own[: matrix.shape.plain_size].copy()
            own[:] = 0
            self.to_optimal(matrix.shape, plain, own)
        return replace(memory, before=InMemory(content))
