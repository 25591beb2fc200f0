"""Descriptors that lie in heaps: VK_EXT_descriptor_heap, with mappings and with shaders that index the heaps."""

import heaps
import numpy as np
from gpu import OPERANDS, PLAIN_HEADER, PRODUCT, SHADER_USAGE, UNIFORM, product, vk
from heaps import Heaps, address_of, mapping
from pictures import GENERAL, HEADER, SAMPLED_IMAGE, STORAGE_IMAGE, STORED, filled

DIRECT = "#extension GL_EXT_descriptor_heap : require\n#extension GL_EXT_nonuniform_qualifier : require\n"
CLAMP, MIRROR = vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE, vk.VK_SAMPLER_ADDRESS_MODE_MIRRORED_REPEAT


def _job(heap, *indices):
    job = heap.gpu.job()
    for index, buffer in zip(indices, job.buffers, strict=False):
        heap.put_buffer(index, buffer)
    return job


def constant_offsets_and_pushed_indices(gpu):
    heap = Heaps(gpu)
    size, jobs = heap.buffer_size, [_job(heap, 2, 3, 4), _job(heap, 11, 13, 15), _job(heap, 21, 23, 25)]
    heap.run(heap.pipeline(PRODUCT, mapping(0, heaps.CONSTANT, 2 * size, size, count=3)), np.uint32([0]))
    pipeline = heap.pipeline(PRODUCT, mapping(0, heaps.PUSH_INDEX, size, 4, size, 2 * size, count=3))
    heap.run(pipeline, np.uint32([0, 10]), np.uint32([0, 20]))
    for job in jobs:
        gpu.check(job.output, job.expected)


def inherited_by_a_secondary_command_buffer(gpu):
    heap = Heaps(gpu)
    size, jobs = heap.buffer_size, [_job(heap, first, first + 1, first + 2) for first in (0, 3, 6, 9)]
    pipeline = heap.pipeline(PRODUCT, mapping(0, heaps.PUSH_INDEX, 0, 0, size, size, count=3))
    with heap.gpu.recording(secondary=True, inherited_chain=heap.inheritance()) as secondary:
        heap.dispatch(secondary, pipeline, np.uint32([3]), np.uint32([6]))
    with heap.gpu.running() as commands:
        heap.bind(commands)
        heap.dispatch(commands, pipeline, np.uint32([0]))
        vk.vkCmdExecuteCommands(commands, 1, [secondary])
        heap.bind(commands)
        heap.dispatch(commands, pipeline, np.uint32([9]))
    for job in jobs:
        gpu.check(job.output, job.expected)


def indices_in_memory(gpu):
    heap = Heaps(gpu)
    size, job = heap.buffer_size, _job(heap, 9, 5, 7)
    indices = heap.gpu.buffer(np.uint32([0, 6, 9, 5]))
    source = """layout(binding = 0) readonly buffer H { float16_t v[]; } halves[2];
    layout(binding = 2) buffer D { float d[]; };
    void main() MULTIPLY(halves[0].v, halves[1].v, d, 1.0)"""
    mappings = mapping(0, heaps.INDEX_ARRAY, 0, 8, 8, size), mapping(2, heaps.INDIRECT_INDEX, size, 8, 4, size, size)
    heap.run(heap.pipeline(source, *mappings), np.uint64([0, indices.address]))
    gpu.check(job.output, job.expected)


def data_and_addresses_in_the_place_of_descriptors(gpu):
    heap = Heaps(gpu)
    job = _job(heap, 0)
    source = """layout(binding = 3) uniform U { float from_heap; };
    layout(binding = 4) uniform V { float from_push; };
    layout(push_constant) uniform P { float constant; };
    void main() MULTIPLY(a, b, d, from_heap * from_push * constant)"""
    pipeline = heap.pipeline(
        OPERANDS + source,
        mapping(0, heaps.CONSTANT, 0),
        mapping(1, heaps.PUSH_ADDRESS, 8),
        mapping(2, heaps.INDIRECT_ADDRESS, 16, 8),
        mapping(3, heaps.HEAP_DATA, 1024, 4),
        mapping(4, heaps.PUSH_DATA, 32),
    )
    heap.resources.put(np.float32([3]), 1024 + 512)
    table = heap.gpu.buffer(np.uint64([0, job.output.address]))
    pushed = np.array((2, 512, job.buffers[1].address, table.address, 0, 5, 0, 0), "f4,u4,u8,u8,u8,f4,u4,u8")
    heap.run(pipeline, pushed.reshape(1).view(np.uint8))
    gpu.check(job.output, 30 * job.expected)


def _pictures(heap):
    """In the heaps: a sampled image at 20, a storage image at 21, a texel buffer at 22, and a clamping sampler at 3."""
    gpu, texels = heap.gpu, heap.gpu.rng.integers(1, 1000, (3, 1, 4, 1)).astype(np.float32)
    heap.put_image(20, filled(gpu, "R32_SFLOAT", texels[0]), SAMPLED_IMAGE)
    heap.put_image(21, filled(gpu, "R32_UINT", texels[1].astype(np.uint32), STORED, GENERAL), STORAGE_IMAGE)
    row = gpu.buffer(texels[2], usage=SHADER_USAGE | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT)
    heap.put_texels(22, row, vk.VK_FORMAT_R32_SFLOAT, vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER)
    heap.put_sampler(3, addressModeU=CLAMP)
    heap.put_buffer(1, out := gpu.buffer(np.zeros(4, np.float32)))
    return texels[:, 0, :, 0], out


def mapped_images_and_samplers(gpu):
    heap = Heaps(gpu)
    source = """layout(binding = 0) buffer D { float d[]; };
    layout(binding = 1) uniform sampler2D clamped;
    layout(binding = 2) uniform sampler2D mirrored;
    layout(binding = 3, r32ui) uniform uimage2D stored;
    layout(binding = 4) uniform textureBuffer row;
    void main() {
        d[0] = textureLod(clamped, vec2(1.375, 0.5), 0).x;
        d[1] = textureLod(mirrored, vec2(1.375, 0.5), 0).x;
        d[2] = imageLoad(stored, ivec2(2, 0)).x;
        d[3] = texelFetch(row, 1).x;
    }"""
    (texels, out), size = _pictures(heap), heap.image_size
    pipeline = heap.pipeline(
        source,
        mapping(0, heaps.CONSTANT, heap.buffer_size),
        mapping(1, heaps.PUSH_INDEX, 0, 0, size, 0, 0, True, 0, 0, heap.sampler_size),
        mapping(2, heaps.CONSTANT, 20 * size, 0, address_of(vk.VkSamplerCreateInfo(addressModeU=MIRROR))),
        mapping(3, heaps.CONSTANT, 21 * size, size, count=2),
        header=HEADER,
    )
    heap.run(pipeline, np.uint32([3 << 20 | 20]))
    gpu.check(out, texels[[0, 0, 1, 2], [3, 2, 2, 1]])


def a_shader_that_indexes_buffers(gpu):
    heap = Heaps(gpu)
    source = """layout(descriptor_heap) readonly buffer H { float16_t v[]; } halves[];
    layout(descriptor_heap) buffer F { float v[]; } floats[];
    layout(descriptor_heap) uniform U { float scale; } uniforms[];
    layout(push_constant) uniform P { uint first; };
    void main() MULTIPLY(halves[first].v, halves[first + 1].v, floats[first + 2].v, uniforms[1].scale)"""
    jobs = _job(heap, 4, 5, 6), _job(heap, 30, 31, 32)
    heap.put_buffer(1, heap.gpu.buffer(np.float32([3, 0, 0, 0])), UNIFORM)
    heap.run(heap.pipeline(DIRECT + source), np.uint32([4]), np.uint32([30]))
    for job in jobs:
        gpu.check(job.output, 3 * product(*job.values))


def another_buffer_for_each_invocation(gpu):
    heap = Heaps(gpu)
    source = """layout(descriptor_heap) readonly buffer In { uint v; } inputs[];
    layout(binding = 0) writeonly buffer Out { uint d[]; };
    void main() { d[gl_LocalInvocationIndex] = inputs[gl_LocalInvocationIndex % 3 + 1].v; }"""
    values, out = np.uint32([11, 22, 33]), heap.gpu.buffer(np.zeros(gpu.lanes, np.uint32))
    for index, buffer in enumerate([out, *map(heap.gpu.buffer, values[:, None])]):
        heap.put_buffer(index, buffer)
    heap.run(heap.pipeline(DIRECT + source, mapping(0, heaps.CONSTANT, 0), header=PLAIN_HEADER), np.uint32([0]))
    gpu.check(out, np.resize(values, gpu.lanes))


def a_shader_that_indexes_images(gpu):
    heap = Heaps(gpu)
    source = """layout(descriptor_heap) buffer D { float d[]; } buffers[];
    layout(descriptor_heap) uniform texture2D textures[];
    layout(descriptor_heap) uniform sampler samplers[];
    layout(descriptor_heap, r32ui) uniform uimage2D images[];
    layout(descriptor_heap) uniform textureBuffer rows[];
    layout(push_constant) uniform Push { uint image, wrap; };
    void main() {
        buffers[1].d[0] = textureLod(sampler2D(textures[image], samplers[wrap]), vec2(1.375, 0.5), 0).x;
        buffers[1].d[1] = imageAtomicAdd(images[image + 1], ivec2(2, 0), 7u);
        buffers[1].d[2] = imageLoad(images[21], ivec2(0, 0)).x;
        buffers[1].d[3] = texelFetch(rows[image + 2], 1).x;
    }"""
    texels, out = _pictures(heap)
    heap.put_image(19, filled(heap.gpu, "R32_UINT", np.ones((1, 1, 1), np.uint32)), SAMPLED_IMAGE)
    heap.put_image(18, gone := filled(heap.gpu, "R32_SFLOAT", np.ones((1, 1, 1), np.float32)), SAMPLED_IMAGE)
    vk.vkDestroyImage(heap.gpu.device, gone.handle, None)
    heap.run(heap.pipeline(DIRECT + source, header=HEADER), np.uint32([20, 3]))
    gpu.check(out, texels[[0, 1, 1, 2], [3, 2, 0, 1]])
