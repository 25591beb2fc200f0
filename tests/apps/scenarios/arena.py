"""Ranges of one large buffer that are bound again and again, while much else writes it.

Each dispatch logs the SHA-256 of its input range, and of its output range before and after it, as NumPy has them.
"""

import hashlib

import numpy as np
import vulkan
from gpu import STORAGE, barrier, dispatch, ffi, push, vk

SIZE, KIB = (6 << 20) + 20, 1 << 10
POKE = """
layout(binding = 0) readonly buffer From { uint source[]; };
layout(binding = 1) buffer To { uint target[]; };
layout(push_constant) uniform P { uint at, added; };
void main() { if (gl_LocalInvocationIndex == 0) target[at] = source[source.length() - 1] + added; }"""
# (offset, size) of the input and of the output: apart, on other grids, and overlapping after some padding.
RANGES = [
    ((0, 512 * KIB), (1024 * KIB, SIZE - 1024 * KIB)),
    ((0, 256 * KIB + 4), (1536 * KIB, SIZE - 1536 * KIB)),
    ((64, 300 * KIB), (520 * KIB, SIZE - 520 * KIB)),
    ((320, 2048 * KIB), (1024 * KIB, 2048 * KIB)),
]


class _Arena:
    def __init__(self, gpu, size=SIZE):
        self.gpu = gpu
        self.words = gpu.rng.integers(0, 2**32, size // 4, np.uint32)
        self.buffer = gpu.buffer(self.words)
        self.twin = gpu.buffer(SIZE - 4096, inside=self.buffer, offset=4096)
        module = gpu.module(gpu.compile(POKE, "#version 460\nlayout(local_size_x = LANES) in;\n"))
        self.kernel = gpu.kernel(set_layouts=[gpu.set_layout([STORAGE] * 2)], stage={"module": module})

    def poke(self, commands, ranges, at):
        gpu, added = self.gpu, int(self.gpu.rng.integers(2**32))
        source, target = (self.words[offset // 4 : (offset + size) // 4] for offset, size in ranges)
        hashes = [hashlib.sha256(each).digest() for each in (source, target)]
        target[at] = (int(source[-1]) + added) % 2**32
        gpu.log(np.frombuffer(b"".join([*hashes, hashlib.sha256(target).digest()]), np.uint8))
        push(commands, self.kernel, np.uint32([at % target.size, added]))
        bound = gpu.descriptor_set(self.kernel.set_layouts[0], *(self.buffer.info(*each) for each in ranges))
        dispatch(commands, self.kernel, bound)

    def fill_twin(self, commands, word, value):
        self.words[1024 + word] = value
        vk.vkCmdFillBuffer(commands, self.twin.handle, 4 * word, 4, value)
        barrier(commands)

    def submit(self):
        """Single bits change, by the host before it and by transfers within it, and one changes back."""
        rng = self.gpu.rng
        for word in (0, -1, 65535, 65536, *rng.integers(0, SIZE // 4, 3)):
            self.words[word] ^= 1 << int(rng.integers(32))
            self.buffer.mapped.view(np.uint32)[word] = self.words[word]
        with self.gpu.running() as commands:
            for ranges, at in zip(RANGES, (-1, 0, 65537, 12345), strict=True):
                word = int(rng.integers(SIZE // 4 - 1024))
                earlier = int(self.words[1024 + word])
                for value in (earlier ^ 1 << 31, earlier):
                    self.fill_twin(commands, word, value)
                    self.poke(commands, ranges, at)
        np.testing.assert_array_equal(self.buffer.mapped.view(np.uint32), self.words)


def small_changes(gpu):
    arena = _Arena(gpu)
    for _ in range(3):
        arena.submit()


def without_device_scope(gpu):
    """Cooperative matrices need the Vulkan memory model, but not this part of it."""
    gpu = gpu.another()
    each = ffi.cast("VkBaseOutStructure*", ffi.addressof(gpu.features))
    while each.sType != vk.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES:
        each = each.pNext
    ffi.cast("VkPhysicalDeviceVulkan12Features*", each).vulkanMemoryModelDeviceScope = False
    gpu.create_device(gpu.features, ())
    gpu.call("vkQueueBeginDebugUtilsLabelEXT", gpu.queue, gpu.label)
    small_changes(gpu)


def one_large_output(gpu):
    with gpu.running() as commands:
        _Arena(gpu, 20 << 20).poke(commands, ((0, 256), (256, 19 << 20)), 0)


def other_grids(gpu):
    arena = _Arena(gpu)
    for offset in (4096, 8192, 4096, 300 * KIB):
        with gpu.running() as commands:
            arena.poke(commands, ((offset, SIZE - offset), (0, 256)), 0)


def running_out_of_memory(gpu):
    """An allocation fails, which takes the capture's memory away. Lavapipe runs out only of the host's."""
    arena = _Arena(gpu)
    arena.submit()
    give_none = ffi.callback("PFN_vkAllocationFunction", lambda *_: ffi.NULL)
    callbacks = ffi.new("VkAllocationCallbacks*", {"pfnAllocation": give_none})
    on_a_cpu = vk.vkGetPhysicalDeviceProperties(gpu.physical).deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
    types = vk.keep(vk.vkGetPhysicalDeviceMemoryProperties(gpu.physical)).memoryTypes
    local = next(n for n in range(32) if types[n].propertyFlags & vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
    with np.testing.assert_raises((vulkan.VkErrorOutOfHostMemory, vulkan.VkErrorOutOfDeviceMemory)):
        info = vk.VkMemoryAllocateInfo(allocationSize=1 << 40, memoryTypeIndex=local)
        vk.vkAllocateMemory(gpu.device, info, callbacks if on_a_cpu else None)
    arena.submit()
