"""Barriers, transfers and waits, which become the events of a trace."""

import numpy as np
from gpu import FOREVER, OPERANDS, SHADER_USAGE, WHOLE, barrier, bind, ffi, pointer, push, vk

COMPUTE, TRANSFER = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_PIPELINE_STAGE_TRANSFER_BIT
WRITE, READ = vk.VK_ACCESS_SHADER_WRITE_BIT, vk.VK_ACCESS_TRANSFER_READ_BIT
COPYABLE = SHADER_USAGE | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
STAGES = {"srcStageMask": COMPUTE, "dstStageMask": TRANSFER}
ACCESSES = {"srcAccessMask": WRITE, "dstAccessMask": READ}
FAMILIES = {"srcQueueFamilyIndex": 2**32 - 1, "dstQueueFamilyIndex": 2**32 - 1}


def _dispatch(commands, job):
    bind(commands, job.kernel, job.bound)
    vk.vkCmdDispatch(commands, 1, 1, 1)


def _image(gpu):
    info = vk.VkImageCreateInfo(
        imageType=vk.VK_IMAGE_TYPE_2D,
        format=vk.VK_FORMAT_R32_UINT,
        extent=vk.VkExtent3D(width=2, height=2, depth=1),
        mipLevels=1,
        arrayLayers=1,
        samples=1,
        usage=vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT,
    )
    image = vk.vkCreateImage(gpu.device, info, None)
    vk.vkBindImageMemory(gpu.device, image, gpu.allocate(vk.vkGetImageMemoryRequirements(gpu.device, image), 0), 0)
    return image


def barriers_of_both_versions(gpu):
    job = gpu.job()
    place = {"buffer": job.output.handle, "offset": 64, **FAMILIES, **ACCESSES}
    with gpu.running() as commands:
        _dispatch(commands, job)
        vk.vkCmdPipelineBarrier(commands, COMPUTE, TRANSFER, 0, 0, None, 0, None, 0, None)
        first = vk.VkBufferMemoryBarrier(size=WHOLE, **place)
        vk.vkCmdPipelineBarrier(commands, COMPUTE, TRANSFER, 0, 0, None, 1, [first], 0, None)
        second = vk.VkBufferMemoryBarrier2(size=32, **place, **STAGES)
        vk.vkCmdPipelineBarrier2(commands, vk.VkDependencyInfo(pBufferMemoryBarriers=[second]))
    gpu.check(job.output, job.expected)


def images_and_render_passes(gpu):
    job, image, texels = gpu.job(), _image(gpu), gpu.buffer(16, usage=COPYABLE)
    color, layout = vk.VK_IMAGE_ASPECT_COLOR_BIT, vk.VK_IMAGE_LAYOUT_GENERAL
    whole = vk.VkImageSubresourceRange(aspectMask=color, levelCount=1, layerCount=1)
    change = vk.VkImageMemoryBarrier2(
        image=image, subresourceRange=whole, newLayout=layout, **STAGES, **ACCESSES, **FAMILIES
    )
    size = vk.VkExtent3D(width=2, height=2, depth=1)
    layers = vk.VkImageSubresourceLayers(aspectMask=color, layerCount=1)
    vertex = {"dstStageMask": vk.VK_PIPELINE_STAGE_VERTEX_SHADER_BIT, "dstAccessMask": vk.VK_ACCESS_SHADER_READ_BIT}
    entry = vk.VkSubpassDependency(srcSubpass=2**32 - 1, srcStageMask=COMPUTE, srcAccessMask=WRITE, **vertex)
    info = vk.VkRenderPassCreateInfo(pSubpasses=[vk.VkSubpassDescription()], pDependencies=[entry])
    render_pass = vk.vkCreateRenderPass(gpu.device, info, None)
    info = vk.VkFramebufferCreateInfo(renderPass=render_pass, width=1, height=1, layers=1)
    target = {"renderPass": render_pass, "framebuffer": vk.vkCreateFramebuffer(gpu.device, info, None)}
    area = vk.VkRect2D(extent=vk.VkExtent2D(width=1, height=1))
    with gpu.running() as commands:
        _dispatch(commands, job)
        vk.vkCmdPipelineBarrier2(commands, vk.VkDependencyInfo(pImageMemoryBarriers=[change]))
        region = vk.VkBufferImageCopy(imageSubresource=layers, imageExtent=size)
        vk.vkCmdCopyImageToBuffer(commands, image, layout, texels.handle, 1, [region])
        vk.vkCmdBeginRenderPass(commands, vk.VkRenderPassBeginInfo(renderArea=area, **target), 0)
        vk.vkCmdEndRenderPass(commands)
    gpu.check(job.output, job.expected)


def transfers_in_a_secondary_buffer(gpu):
    job, source, target = gpu.job(), gpu.buffer(66, usage=COPYABLE), gpu.buffer(64)
    with gpu.recording(secondary=True) as inner:
        vk.vkCmdFillBuffer(inner, source.handle, 8, WHOLE, 7)
        vk.vkCmdUpdateBuffer(inner, source.handle, 0, 4, pointer(np.uint32([5])))
        barrier(inner)
        regions = [vk.VkBufferCopy(size=4), vk.VkBufferCopy(srcOffset=8, dstOffset=16, size=12)]
        vk.vkCmdCopyBuffer(inner, source.handle, target.handle, 2, regions)
    with gpu.running() as commands:
        _dispatch(commands, job)
        vk.vkCmdExecuteCommands(commands, 1, [inner])
    gpu.check(job.output, job.expected)


def events_queries_and_polling(gpu):
    job = gpu.job()
    event = vk.vkCreateEvent(gpu.device, vk.VkEventCreateInfo(), None)
    fence = vk.vkCreateFence(gpu.device, vk.VkFenceCreateInfo(), None)
    info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=1)
    pool = vk.vkCreateQueryPool(gpu.device, info, None)
    vk.vkResetQueryPool(gpu.device, pool, 0, 1)
    with gpu.recording() as commands:
        _dispatch(commands, job)
        vk.vkCmdSetEvent(commands, event, COMPUTE)
        vk.vkCmdWaitEvents(
            commands, 1, [event], COMPUTE, TRANSFER, 1, [vk.VkMemoryBarrier(**ACCESSES)], 0, None, 0, None
        )
        vk.vkCmdWriteTimestamp(commands, COMPUTE, pool, 0)
    vk.vkQueueSubmit(gpu.queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], fence)
    vk.vkWaitForFences(gpu.device, 1, [fence], True, FOREVER)
    for _ in range(1000):
        vk.lib.vkGetFenceStatus(gpu.device, fence)
        vk.lib.vkGetEventStatus(gpu.device, event)
        vk.lib.vkGetQueryPoolResults(gpu.device, pool, 0, 1, 4, ffi.new("uint32_t*"), 4, 0)
    gpu.check(job.output, job.expected)


def a_flush_and_a_release(gpu):
    job = gpu.job()
    gpu.run(job)
    flushed = vk.VkMappedMemoryRange(memory=job.output.memory, size=256)
    vk.vkFlushMappedMemoryRanges(gpu.device, 1, [flushed])
    vk.vkUnmapMemory(gpu.device, job.output.memory)
    vk.vkDestroyBuffer(gpu.device, job.output.handle, None)
    vk.vkFreeMemory(gpu.device, job.output.memory, None)


def a_dispatch_that_is_not_selected(gpu):
    job = gpu.job()
    plain = gpu.plain_kernel("layout(binding = 2) buffer D { float d[]; }; void main() { d[0] = d[0]; }")
    with gpu.running() as commands:
        job.dispatch(commands)
        bind(commands, plain, job.bound)
        vk.vkCmdDispatch(commands, 1, 1, 1)
    gpu.check(job.output, job.expected)


def push_constants_with_a_gap(gpu):
    source = (
        "layout(push_constant) uniform P { float first, unused, last; }; void main() MULTIPLY(a, b, d, first * last)"
    )
    job = gpu.job(kernel=gpu.kernel(OPERANDS + source))
    with gpu.running() as commands:
        push(commands, job.kernel, np.float32([2]))
        push(commands, job.kernel, np.float32([3]), offset=8)
        job.dispatch(commands)
    gpu.check(job.output, 6 * job.expected)
