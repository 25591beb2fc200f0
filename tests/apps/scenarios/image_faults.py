"""One dispatch writes an image and the next samples it. All but the first scenario get something wrong."""

import numpy as np
from gpu import STORAGE, bind, vk
from pictures import (
    COMBINED,
    GENERAL,
    READ_ONLY,
    SAMPLED,
    STORAGE_IMAGE,
    STORED,
    filled,
    kernel_and_set,
    picture,
    sampler,
)

SHADER = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
WRITES, READS = (SHADER, vk.VK_ACCESS_SHADER_WRITE_BIT), (SHADER, vk.VK_ACCESS_SHADER_READ_BIT)
START, END = (vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, 0), (vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, 0)


def _write_then_sample(gpu, between, first_target=WRITES):
    image, result = picture(gpu, "R32_SFLOAT", (4, 1), STORED | SAMPLED), gpu.buffer(np.zeros(4, "f4"))
    with gpu.running() as commands:
        image.change(commands, GENERAL, START, first_target)
        source = "layout(binding = 0, r32f) uniform writeonly image2D t; void main() { imageStore(t, P.xy, vec4(5)); }"
        bind(commands, *kernel_and_set(gpu, source, (STORAGE_IMAGE, image.info())))
        vk.vkCmdDispatch(commands, 4, 1, 1)
        between(image, commands)
        source = """layout(binding = 0) uniform sampler2D t; layout(binding = 1) buffer R { float result[]; };
        void main() { result[P.x] = texelFetch(t, P.xy, 0).r; }"""
        bindings = (COMBINED, image.info(sampler=sampler(gpu))), (STORAGE, result.info())
        bind(commands, *kernel_and_set(gpu, source, *bindings))
        vk.vkCmdDispatch(commands, 4, 1, 1)


def correct(gpu):
    _write_then_sample(gpu, lambda image, commands: image.change(commands, READ_ONLY, WRITES, READS))


def no_barrier(gpu):
    _write_then_sample(gpu, lambda image, commands: None)


def a_barrier_for_storage_reads(gpu):
    def between(image, commands):
        masks = {"srcStageMask": SHADER, "srcAccessMask": WRITES[1], "dstStageMask": SHADER, "dstAccessMask": 1 << 33}
        barrier = vk.VkImageMemoryBarrier2(
            **masks, oldLayout=GENERAL, newLayout=GENERAL, image=image.handle, subresourceRange=image.part()
        )
        vk.vkCmdPipelineBarrier2(commands, vk.VkDependencyInfo(pImageMemoryBarriers=[barrier]))

    _write_then_sample(gpu, between)


def a_layout_change_that_nothing_waits_for(gpu):
    _write_then_sample(gpu, lambda image, commands: image.change(commands, READ_ONLY, WRITES, READS), END)


def a_layout_change_that_does_not_wait(gpu):
    def between(image, commands):
        image.change(commands, READ_ONLY, START, READS)
        image.change(commands, READ_ONLY, WRITES, READS)

    _write_then_sample(gpu, between)


def a_descriptor_of_another_layout(gpu):
    def between(image, commands):
        image.change(commands, GENERAL, WRITES, READS)
        image.layout = READ_ONLY

    _write_then_sample(gpu, between)


def filtered_integers(gpu):
    """No device filters them. The first dispatch only fetches, for which that does not matter."""
    image, result = filled(gpu, "R32_UINT", np.ones((2, 2, 1), "u4")), gpu.buffer(4)
    bindings = (COMBINED, image.info(sampler=sampler(gpu, magFilter=1))), (STORAGE, result.info())
    declarations = "layout(binding = 0) uniform usampler2D t; layout(binding = 1) buffer R { uint result; };"
    for texel in ("texelFetch(t, P.xy, 0)", "textureLod(t, vec2(0.25), 0)"):
        with gpu.running() as commands:
            bind(commands, *kernel_and_set(gpu, f"{declarations} void main() {{ result = {texel}.r; }}", *bindings))
            vk.vkCmdDispatch(commands, 1, 1, 1)


def discarded_content(gpu):
    def between(image, commands):
        image.layout = vk.VK_IMAGE_LAYOUT_UNDEFINED
        image.change(commands, READ_ONLY, WRITES, READS)

    _write_then_sample(gpu, between)
