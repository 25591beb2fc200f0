"""Where buffers live, and who writes them when."""

import numpy as np
from gpu import OPERANDS, STAGE, STORAGE, barrier, copy, dispatch, pointer, product, push, vk, write

LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
SOURCE, TARGET = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT, vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
STORAGE_ONLY = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
LARGE = 1 << 20


def _rebind(gpu, job, buffers):
    job.buffers = buffers
    gpu.update(write(job.bound, 0, [buffer.info() for buffer in buffers]))


def device_local(gpu):
    job = gpu.job()
    result = job.output
    _rebind(
        gpu,
        job,
        [gpu.buffer(each.nbytes, usage=STORAGE_ONLY | SOURCE | TARGET, properties=LOCAL) for each in job.values],
    )
    with gpu.running() as commands:
        for values, buffer in zip(job.values, job.buffers, strict=True):
            copy(commands, gpu.buffer(values, usage=SOURCE), buffer)
        job.dispatch(commands)
        copy(commands, job.output, result)
    gpu.check(result, job.expected)


def without_transfer_usage(gpu):
    """The first buffer states its usage in the structure that overrides the create info's."""
    job = gpu.job()
    wide = vk.VkBufferUsageFlags2CreateInfoKHR(usage=STORAGE_ONLY)
    chain = vk.VkBufferOpaqueCaptureAddressCreateInfo(pNext=wide)
    first = gpu.buffer(job.values[0], usage=0, chain=chain)
    _rebind(gpu, job, [first, *(gpu.buffer(values, usage=STORAGE_ONLY) for values in job.values[1:])])
    gpu.run(job)
    assert wide.usage == STORAGE_ONLY


def two_buffers_on_the_same_memory(gpu):
    source = """
    layout(binding = 3) coherent buffer Twin { float twin[]; };
    void main() {
        MULTIPLY(a, b, d, 1.0)
        memoryBarrierBuffer();
        barrier();
        if (gl_LocalInvocationIndex == 0) twin[0] = twin[64] + 100.0;
    }"""
    kernel = gpu.kernel(OPERANDS.replace("buffer D", "coherent buffer D") + source, [gpu.set_layout([STORAGE] * 4)])
    job, arena = gpu.job(kernel=kernel), gpu.buffer(np.zeros(1024, np.float32))
    d, twin = gpu.buffer(job.values[2], inside=arena, offset=512), gpu.buffer(512, inside=arena, offset=256)
    _rebind(gpu, job, [*job.buffers[:2], d, twin])
    with gpu.running() as commands:
        job.dispatch(commands)
    gpu.check(arena, np.float32([job.expected.flat[0] + 100, *[0] * 63, *job.expected.flat]), 256)


def overwritten_later_in_the_submit(gpu):
    job = gpu.job()
    with gpu.running() as commands:
        job.dispatch(commands)
        for buffer in job.buffers:
            vk.vkCmdFillBuffer(commands, buffer.handle, 0, buffer.size, 0)
    assert not job.output.mapped.any()
    gpu.log(job.expected)


def _with_changing_weights(gpu, weights, changes):
    """Runs before and after each change of a large input, which the capture may not take for unchanged."""
    job = gpu.job()
    gpu.update(write(job.bound, 0, [weights.info()]))
    for change in changes:
        a = gpu.operands()[0]
        with gpu.running() as commands:
            change(commands, a)
            barrier(commands)
            for _ in range(2):
                job.dispatch(commands)
                job.values = (a, job.values[1], product(a, *job.values[1:]))
                gpu.log(job.values[2])
        np.testing.assert_array_equal(job.output.get(job.values[2]), job.values[2])


def persistently_mapped(gpu):
    weights = gpu.buffer(np.zeros(LARGE, np.uint8))
    _with_changing_weights(gpu, weights, [lambda _, a: weights.put(a)] * 2)


def mapped_only_for_a_moment(gpu):
    weights = gpu.buffer(np.zeros(LARGE, np.uint8))
    vk.vkUnmapMemory(gpu.device, weights.memory)

    def change(_, a):
        weights.mapped = gpu.map(weights.memory, LARGE)
        weights.put(a)
        vk.vkUnmapMemory(gpu.device, weights.memory)

    _with_changing_weights(gpu, weights, [change] * 2)


def changed_by_the_device(gpu):
    weights = gpu.buffer(LARGE, properties=LOCAL)
    twin = vk.vkCreateBuffer(gpu.device, vk.VkBufferCreateInfo(size=LARGE, usage=TARGET), None)
    vk.vkBindBufferMemory(gpu.device, twin, weights.memory, 0)

    def plain(declaration, target):
        source = f"""layout(binding = 0) readonly buffer From {{ uint words[]; }}; {declaration}
        void main() {{
            for (uint i = gl_LocalInvocationIndex; i < words.length(); i += LANES) {target}[i] = words[i];
        }}"""
        return gpu.plain_kernel(source)

    bound = plain("layout(binding = 1) writeonly buffer To { uint to[]; };", "to")
    addressed = plain(
        "layout(buffer_reference) buffer To { uint v[]; }; layout(push_constant) uniform P { To to; };", "to.v"
    )

    def by_update(commands, a, target=weights.handle):
        vk.vkCmdUpdateBuffer(commands, target, 0, a.nbytes, pointer(a))

    def by_copy(commands, a):
        copy(commands, gpu.buffer(a, usage=SOURCE), weights)

    def by_another_submit(_, a):
        with gpu.running() as commands:
            by_copy(commands, a)

    def by_a_plain_dispatch(commands, a):
        dispatch(commands, bound, gpu.descriptor_set(bound.set_layouts[0], gpu.buffer(a).info(), weights.info()))

    def by_a_pointer(commands, a):
        push(commands, addressed, np.uint64([weights.address]))
        dispatch(commands, addressed, gpu.descriptor_set(addressed.set_layouts[0], gpu.buffer(a).info()))

    def by_another_buffer(commands, a):
        by_update(commands, a, twin)

    def by_an_extended_binding(_, a):
        sets = [gpu.descriptor_set(bound.set_layouts[0], gpu.buffer(a).info(), weights.info())]
        more = vk.VkPipelineLayoutCreateInfo(pSetLayouts=bound.set_layouts)
        info = vk.VkBindDescriptorSetsInfoKHR(pNext=more, stageFlags=STAGE, layout=bound.layout, pDescriptorSets=sets)
        with gpu.running() as commands:
            gpu.call("vkCmdBindDescriptorSets2KHR", commands, info)
            dispatch(commands, bound)

    changes = [by_update, by_copy, by_another_submit, by_a_plain_dispatch, by_a_pointer, by_another_buffer]
    _with_changing_weights(gpu, weights, [*changes, by_an_extended_binding])


def larger_than_a_round(gpu):
    """Words from the middle and the end of 20 MiB count, so each piece of the range must land in its place."""
    source = """
    layout(binding = 3) readonly buffer Large { uint words[]; };
    void main() MULTIPLY(a, b, d, float(words[words.length() - 1] - words[words.length() / 2]))"""
    job = gpu.job(kernel=gpu.kernel(OPERANDS + source, [gpu.set_layout([STORAGE] * 4)]))
    words = np.arange(5 * LARGE, dtype=np.uint32) >> 16
    gpu.update(write(job.bound, 3, [gpu.buffer(words).info()]))
    with gpu.running() as commands:
        job.dispatch(commands)
    gpu.check(job.output, job.expected * (79 - 40))
