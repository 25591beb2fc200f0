"""What a capture cannot record. The application's results must be right all the same."""

import descriptor_buffers
import numpy as np
from gpu import COMPUTE, OPERANDS, STORAGE, barrier, dispatch, ffi, pointer, vk, write
from pictures import COMBINED, GENERAL, SAMPLED, picture, sampler


def _run_unrecorded(job, commands):
    job.dispatch(commands)
    return lambda: np.testing.assert_array_equal(job.output.get(job.expected), job.expected)


def multisampled_image(gpu):
    image = picture(gpu, "R8G8B8A8_UNORM", (4, 4), SAMPLED | vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT, samples=4)
    source = """layout(binding = 3) uniform sampler2DMS picture;
    void main() MULTIPLY(a, b, d, textureSamples(picture) / 4.0)"""
    job = gpu.job(kernel=gpu.kernel(OPERANDS + source, [gpu.set_layout([STORAGE] * 3 + [COMBINED])]))
    with gpu.running() as commands:
        image.change(commands, GENERAL)
        infos = [image.info(sampler=sampler(gpu))]
        gpu.update(vk.VkWriteDescriptorSet(dstSet=job.bound, dstBinding=3, descriptorType=COMBINED, pImageInfo=infos))
        check = _run_unrecorded(job, commands)
    check()


def bytes_that_are_no_descriptor(gpu):
    """The shader does not come to use them."""
    source = """layout(binding = 3) readonly buffer E { float e; };
    void main() MULTIPLY(a, b, d, gl_NumWorkGroups.x > 1 ? e : 1.0)"""
    layout, job = gpu.set_layout([STORAGE] * 4, flags=descriptor_buffers.IN_BUFFER), gpu.job()
    kernel = gpu.kernel(OPERANDS + source, [layout], flags=descriptor_buffers.FLAGS)
    table = descriptor_buffers._table(gpu, layout, [*job.buffers, job.output])
    table.mapped[descriptor_buffers._offset(gpu, layout, 3)] ^= 4
    with gpu.running() as commands:
        descriptor_buffers._bind_table(gpu, commands, kernel, table)
        dispatch(commands, kernel)
    np.testing.assert_array_equal(job.output.get(job.expected), job.expected)


def inside_a_query(gpu):
    """The dispatch after the query is recorded as usual."""
    counted = vk.VK_QUERY_PIPELINE_STATISTIC_COMPUTE_SHADER_INVOCATIONS_BIT
    info = vk.VkQueryPoolCreateInfo(
        queryType=vk.VK_QUERY_TYPE_PIPELINE_STATISTICS, queryCount=1, pipelineStatistics=counted
    )
    pool, later = vk.vkCreateQueryPool(gpu.device, info, None), gpu.job()
    with gpu.running() as commands:
        vk.vkCmdResetQueryPool(commands, pool, 0, 1)
        vk.vkCmdBeginQuery(commands, pool, 0, 0)
        check = _run_unrecorded(gpu.job(), commands)
        vk.vkCmdEndQuery(commands, pool, 0)
        later.dispatch(commands)
    check()
    gpu.check(later.output, later.expected)


def conditional_rendering(gpu):
    """The device skips the first dispatch and runs the second. The third is outside, and is recorded as usual."""
    gpu = gpu.another(extensions=["EXT_conditional_rendering"], features=["ConditionalRenderingFeaturesEXT"])
    conditions = gpu.buffer(np.uint32([0, 1]), usage=vk.VK_BUFFER_USAGE_CONDITIONAL_RENDERING_BIT_EXT)
    skipped, taken, later = (gpu.job() for _ in range(3))
    with gpu.running() as commands:
        for offset, job in ((0, skipped), (4, taken)):
            info = vk.VkConditionalRenderingBeginInfoEXT(buffer=conditions.handle, offset=offset)
            gpu.call("vkCmdBeginConditionalRenderingEXT", commands, info)
            check = _run_unrecorded(job, commands)
            gpu.call("vkCmdEndConditionalRenderingEXT", commands)
        later.dispatch(commands)
    np.testing.assert_array_equal(skipped.output.get(skipped.values[2]), skipped.values[2])
    check()
    gpu.check(later.output, later.expected)


def sparse_buffer(gpu):
    job = gpu.job()
    a = job.values[0]
    sparse, binding = gpu.sparse_buffer(a.nbytes)
    vk.vkQueueBindSparse(gpu.queue, 1, [vk.VkBindSparseInfo(pBufferBinds=[binding])], ffi.NULL)
    vk.vkQueueWaitIdle(gpu.queue)
    gpu.update(write(job.bound, 0, [sparse.info()]))
    with gpu.running() as commands:
        vk.vkCmdUpdateBuffer(commands, sparse.handle, 0, a.nbytes, pointer(a))
        barrier(commands)
        check = _run_unrecorded(job, commands)
    check()


def acceleration_structure(gpu):
    """A null one, which every ray misses. GPUs for data centres have no ray queries."""
    listed = vk.keep(vk.vkEnumerateDeviceExtensionProperties(gpu.physical, None))
    if "VK_KHR_ray_query" not in [each.extensionName for each in listed]:
        return
    gpu = gpu.another(
        extensions=["KHR_ray_query", "KHR_acceleration_structure", "KHR_deferred_host_operations"],
        features=["RayQueryFeaturesKHR", "AccelerationStructureFeaturesKHR"],
    )
    source = """layout(binding = 3) uniform accelerationStructureEXT scene;
    void main() {
        rayQueryEXT ray;
        rayQueryInitializeEXT(ray, scene, 0, 255, vec3(0), 0.0, vec3(1), 1.0);
        const float scale = rayQueryProceedEXT(ray) ? 0.0 : 1.0;
        MULTIPLY(a, b, d, scale)
    }"""
    type, job = vk.VK_DESCRIPTOR_TYPE_ACCELERATION_STRUCTURE_KHR, gpu.job()
    layout = gpu.set_layout([STORAGE] * 3 + [type], flags=vk.VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR)
    kernel = gpu.kernel("#extension GL_EXT_ray_query : require" + OPERANDS + source, [layout])
    scene = vk.VkWriteDescriptorSetAccelerationStructureKHR(pAccelerationStructures=[ffi.NULL])
    writes = [write(ffi.NULL, binding, [buffer.info()]) for binding, buffer in enumerate(job.buffers)]
    writes.append(vk.VkWriteDescriptorSet(pNext=scene, dstBinding=3, descriptorCount=1, descriptorType=type))
    with gpu.running() as commands:
        gpu.call("vkCmdPushDescriptorSetKHR", commands, COMPUTE, kernel.layout, 0, len(writes), writes)
        dispatch(commands, kernel)
    np.testing.assert_array_equal(job.output.get(job.expected), job.expected)
