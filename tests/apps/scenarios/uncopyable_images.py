"""Images that a capture must leave alone."""

import numpy as np
from gpu import vk
from pictures import COMBINED, READ_ONLY, SAMPLED, WRITABLE, filled, picture, sampler

from images import _fetch, _fetch_from_the_first

TEXELS = np.arange(8, dtype="f4").reshape(2, 4, 1)


def levels_in_two_layouts(gpu):
    unused = picture(gpu, "R32_SFLOAT", (4, 2), SAMPLED, levels=2)
    with gpu.running() as commands:
        unused.change(commands, WRITABLE)
        unused.change(commands, READ_ONLY, levels=(0, 1))
    _fetch_from_the_first(gpu, TEXELS, filled(gpu, "R32_SFLOAT", TEXELS), unused)


def an_attachment_of_a_render_pass(gpu):
    vk.vkCreateRenderPass(gpu.device, vk.VkRenderPassCreateInfo(pSubpasses=[vk.VkSubpassDescription()]), None)
    unused = filled(gpu, "R32_SFLOAT", TEXELS, SAMPLED | vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT)
    _fetch_from_the_first(gpu, TEXELS, filled(gpu, "R32_SFLOAT", TEXELS), unused)


def _depth_on_a_compute_queue(gpu):
    """Lavapipe has no such queue. The image has no content, since nothing there can fill it."""
    flags = [each.queueFlags & 3 for each in vk.keep(vk.vkGetPhysicalDeviceQueueFamilyProperties(gpu.physical))]
    gpu, depth = gpu.another(family=flags.index(vk.VK_QUEUE_COMPUTE_BIT)), vk.VK_IMAGE_ASPECT_DEPTH_BIT
    image = picture(gpu, "D32_SFLOAT", (4, 2), SAMPLED)
    with gpu.running() as commands:
        image.change(commands, READ_ONLY, aspect=depth)
    binding = COMBINED, image.info(sampler=sampler(gpu), aspect=depth)
    _fetch(gpu, "layout(binding = 1) uniform sampler2D t;", "textureSize(t, 0).x", [4], binding)
