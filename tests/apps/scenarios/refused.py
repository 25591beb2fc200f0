"""What a capture cannot record. The application's results must be right all the same."""

import numpy as np
from gpu import COMPUTE, OPERANDS, SHADER_USAGE, STORAGE, barrier, bind, ffi, vk


def _run_unrecorded(job, commands):
    job.dispatch(commands)
    return lambda: np.testing.assert_array_equal(job.output.get(job.expected), job.expected)


def image(gpu):
    size = vk.VkExtent3D(width=4, height=4, depth=1)
    kind = {"imageType": vk.VK_IMAGE_TYPE_2D, "format": vk.VK_FORMAT_R32_SFLOAT, "usage": vk.VK_IMAGE_USAGE_STORAGE_BIT}
    handle = vk.vkCreateImage(
        gpu.device, vk.VkImageCreateInfo(**kind, extent=size, mipLevels=1, arrayLayers=1, samples=1), None
    )
    vk.vkBindImageMemory(gpu.device, handle, gpu.allocate(vk.vkGetImageMemoryRequirements(gpu.device, handle), 0), 0)
    whole = vk.VkImageSubresourceRange(aspectMask=vk.VK_IMAGE_ASPECT_COLOR_BIT, levelCount=1, layerCount=1)
    info = vk.VkImageViewCreateInfo(
        image=handle, viewType=vk.VK_IMAGE_VIEW_TYPE_2D, format=kind["format"], subresourceRange=whole
    )
    general, type = vk.VK_IMAGE_LAYOUT_GENERAL, vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE
    view = vk.VkDescriptorImageInfo(imageView=vk.vkCreateImageView(gpu.device, info, None), imageLayout=general)

    source = """layout(binding = 3, r32f) uniform writeonly image2D picture;
    void main() { MULTIPLY(a, b, d, 1.0) imageStore(picture, ivec2(0), vec4(1.0)); }"""
    job = gpu.job(kernel=gpu.kernel(OPERANDS + source, [gpu.set_layout([STORAGE] * 3 + [type])]))
    gpu.update(vk.VkWriteDescriptorSet(dstSet=job.bound, dstBinding=3, descriptorType=type, pImageInfo=[view]))
    with gpu.running() as commands:
        every = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        ready = vk.VkImageMemoryBarrier(
            dstAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT, newLayout=general, image=handle, subresourceRange=whole
        )
        vk.vkCmdPipelineBarrier(commands, every, every, 0, 0, None, 0, None, 1, [ready])
        check = _run_unrecorded(job, commands)
    check()


def descriptor_buffer(gpu):
    def function(name):
        return ffi.cast(f"PFN_{name}", vk.lib.vkGetDeviceProcAddr(gpu.device, name.encode()))

    layout = gpu.set_layout(flags=vk.VK_DESCRIPTOR_SET_LAYOUT_CREATE_DESCRIPTOR_BUFFER_BIT_EXT)
    kernel = gpu.kernel(set_layouts=[layout], flags=vk.VK_PIPELINE_CREATE_DESCRIPTOR_BUFFER_BIT_EXT)
    sizes = vk.VkPhysicalDeviceDescriptorBufferPropertiesEXT()
    vk.vkGetPhysicalDeviceProperties2(gpu.physical, vk.VkPhysicalDeviceProperties2(pNext=sizes))
    usage = SHADER_USAGE | vk.VK_BUFFER_USAGE_RESOURCE_DESCRIPTOR_BUFFER_BIT_EXT
    job, table, offset = gpu.job(), gpu.buffer(4096, usage=usage), ffi.new("VkDeviceSize*")
    for binding, buffer in enumerate(job.buffers):
        function("vkGetDescriptorSetLayoutBindingOffsetEXT")(gpu.device, layout, binding, offset)
        info = vk.VkDescriptorGetInfoEXT(type=STORAGE)
        info.data.pStorageBuffer = ffi.addressof(
            vk.VkDescriptorAddressInfoEXT(address=buffer.address, range=buffer.size)
        )
        place = ffi.from_buffer(table.mapped[offset[0] :])
        function("vkGetDescriptorEXT")(gpu.device, ffi.addressof(info), sizes.storageBufferDescriptorSize, place)
    with gpu.running() as commands:
        # A set that is left over from before must not be taken for the descriptors.
        bind(commands, job.kernel, gpu.job().bound)
        bind(commands, kernel)
        gpu.call(
            "vkCmdBindDescriptorBuffersEXT",
            commands,
            1,
            [vk.VkDescriptorBufferBindingInfoEXT(address=table.address, usage=usage)],
        )
        gpu.call("vkCmdSetDescriptorBufferOffsetsEXT", commands, COMPUTE, kernel.layout, 0, 1, [0], [0])
        vk.vkCmdDispatch(commands, 1, 1, 1)
        barrier(commands)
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
