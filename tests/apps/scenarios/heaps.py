"""VK_EXT_descriptor_heap for the scenarios. The `vulkan` package predates it, so its structures are packed here."""

import struct

import numpy as np
from gpu import COMPUTE, HEADER, SHADER_USAGE, STAGE, STORAGE, barrier, ffi, number, vk

from tracetool.devices.vulkan.api import TableStruct, chain

TEXELS, IMAGE, RESOURCE, BIND, PUSH, MAPPING, MAPPINGS = range(1000135000, 1000135007)
INHERITANCE = 1000135010
CONSTANT, PUSH_INDEX, INDIRECT_INDEX, INDEX_ARRAY, HEAP_DATA, PUSH_DATA, PUSH_ADDRESS, INDIRECT_ADDRESS = range(8)
ANY_RESOURCE, HEAP_USAGE, HEAP_PIPELINE = 0x7FFFFFFF, 1 << 28, 1 << 36
OWN_BYTES = 32768
"""What the driver reserves comes after these."""
_UNIONS = {CONSTANT: "2IP2I", PUSH_INDEX: "4IP5I", INDIRECT_INDEX: "5IP6I", INDEX_ARRAY: "4IP5I"}


def address_of(item):
    is_raw = isinstance(item, bytes | np.ndarray)
    return number(vk.keep(ffi.from_buffer(vk.keep(item))) if is_raw else ffi.addressof(item))


def structure(type, format, *members):
    return struct.pack(f"@IP{format}0P", type, 0, *members)


def mapping(binding, source, *members, count=1, set=0, types=ANY_RESOURCE):
    """`members` are those of the source's structure. The last ones may be left out."""
    format = _UNIONS.get(source, "2I")
    rest = len(struct.unpack(format, bytes(struct.calcsize(format)))) - len(members)
    union = struct.pack(format, *members, *[0] * rest).ljust(struct.calcsize("@5IP6I0P"), b"\0")
    return structure(MAPPING, "5I", set, binding, count, types, source) + union


class Heaps:
    """A device with a resource heap and a sampler heap."""

    def __init__(self, gpu):
        self.gpu = gpu = gpu.another()
        features = [
            TableStruct("VkPhysicalDeviceDescriptorHeapFeaturesEXT", {"descriptorHeap": 1}),
            TableStruct("VkPhysicalDeviceShaderUntypedPointersFeaturesKHR", {"shaderUntypedPointers": 1}),
        ]
        last = ffi.cast("VkBaseOutStructure*", ffi.addressof(gpu.features))
        while last.pNext:
            last = last.pNext
        last.pNext = ffi.cast("VkBaseOutStructure*", chain(vk.keep(features)))
        gpu.create_device(gpu.features, ["EXT_descriptor_heap", "KHR_shader_untyped_pointers"])
        gpu.call("vkQueueBeginDebugUtilsLabelEXT", gpu.queue, gpu.label)
        properties = TableStruct("VkPhysicalDeviceDescriptorHeapPropertiesEXT")
        query = vk.VkPhysicalDeviceProperties2()
        query.pNext = properties.pointer
        vk.vkGetPhysicalDeviceProperties2(gpu.physical, query)
        [limits] = properties.rows()
        self.buffer_size, self.image_size, self.sampler_size = (
            limits[f"{kind}DescriptorSize"] for kind in ("buffer", "image", "sampler")
        )
        self.resources, self.samplers = (
            gpu.buffer(np.zeros(OWN_BYTES + limits[name], np.uint8), usage=SHADER_USAGE | HEAP_USAGE)
            for name in ("minResourceHeapReservedRange", "minSamplerHeapReservedRangeWithEmbedded")
        )

    def _call(self, name, *arguments):
        signature = f"int (*)({', '.join(['uint64_t'] * len(arguments))})"
        ffi.cast(signature, vk.lib.vkGetDeviceProcAddr(self.gpu.device, name.encode()))(*arguments)

    def _write(self, function, info, heap, offset, size):
        made = np.zeros(size, np.uint8)
        self._call(function, number(self.gpu.device), 1, info, address_of(struct.pack("PN", address_of(made), size)))
        heap.put(made, offset)

    def _write_resource(self, type, data, offset, size):
        info = address_of(structure(RESOURCE, "IP", type, address_of(data)))
        self._write("vkWriteResourceDescriptorsEXT", info, self.resources, offset, size)

    def put_buffer(self, index, buffer, type=STORAGE):
        data = struct.pack("2Q", buffer.address, buffer.size)
        self._write_resource(type, data, index * self.buffer_size, self.buffer_size)

    def put_image(self, index, image, type):
        view = vk.VkImageViewCreateInfo(
            image=image.handle, viewType=vk.VK_IMAGE_VIEW_TYPE_2D, format=image.format, subresourceRange=image.part()
        )
        data = structure(IMAGE, "PI", address_of(view), image.layout)
        self._write_resource(type, data, index * self.image_size, self.image_size)

    def put_texels(self, index, buffer, format, type):
        data = structure(TEXELS, "I2Q", format, buffer.address, buffer.size)
        self._write_resource(type, data, index * self.image_size, self.image_size)

    def put_sampler(self, index, **members):
        info = address_of(vk.VkSamplerCreateInfo(**members))
        self._write("vkWriteSamplerDescriptorsEXT", info, self.samplers, index * self.sampler_size, self.sampler_size)

    def pipeline(self, source, *mappings, header=HEADER):
        gpu = self.gpu
        flags = vk.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT if header is HEADER else 0
        module = gpu.module(gpu.compile(source, header))
        stage = vk.VkPipelineShaderStageCreateInfo(stage=STAGE, pName="main", module=module, flags=flags)
        if mappings:
            listed = structure(MAPPINGS, "IP", len(mappings), address_of(b"".join(mappings)))
            stage.pNext = ffi.cast("void*", address_of(listed))
        info = vk.VkComputePipelineCreateInfo(
            pNext=vk.VkPipelineCreateFlags2CreateInfoKHR(flags=HEAP_PIPELINE), stage=stage
        )
        return vk.keep(vk.vkCreateComputePipelines(gpu.device, ffi.NULL, 1, [info], None))[0]

    def _bind_infos(self):
        for heap in (self.samplers, self.resources):
            yield address_of(structure(BIND, "4Q", heap.address, heap.size, OWN_BYTES, heap.size - OWN_BYTES))

    def bind(self, commands):
        for name, info in zip(("Sampler", "Resource"), self._bind_infos(), strict=True):
            self._call(f"vkCmdBind{name}HeapEXT", number(commands), info)

    def inheritance(self):
        """For a secondary command buffer."""
        return ffi.cast("void*", address_of(structure(INHERITANCE, "2P", *self._bind_infos())))

    def dispatch(self, commands, pipeline, *pushes):
        """One dispatch for each array of push data."""
        vk.vkCmdBindPipeline(commands, COMPUTE, pipeline)
        for data in pushes:
            info = structure(PUSH, "IPN", 0, address_of(data), data.nbytes)
            self._call("vkCmdPushDataEXT", number(commands), address_of(info))
            vk.vkCmdDispatch(commands, 1, 1, 1)
            barrier(commands)

    def run(self, pipeline, *pushes):
        with self.gpu.running() as commands:
            self.bind(commands)
            self.dispatch(commands, pipeline, *pushes)
