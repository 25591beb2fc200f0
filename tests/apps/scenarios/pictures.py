"""Images for the scenarios, and the commands on them."""

from dataclasses import dataclass

import numpy as np
from gpu import STAGE, ffi, vk

COLOR, GENERAL = vk.VK_IMAGE_ASPECT_COLOR_BIT, vk.VK_IMAGE_LAYOUT_GENERAL
READ_ONLY, WRITABLE = vk.VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL, vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
STORAGE_IMAGE, SAMPLED_IMAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE
COMBINED, SAMPLER = vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, vk.VK_DESCRIPTOR_TYPE_SAMPLER
SAMPLED, STORED = vk.VK_IMAGE_USAGE_SAMPLED_BIT, vk.VK_IMAGE_USAGE_STORAGE_BIT
COPYABLE = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
EVERYTHING = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
HEADER = "#version 460\n#define P ivec3(gl_GlobalInvocationID)\nlayout(local_size_x = 1) in;\n"


@dataclass
class Picture:
    gpu: object
    handle: object
    format: int
    layout: int = vk.VK_IMAGE_LAYOUT_UNDEFINED

    def part(self, levels=(0, 2**32 - 1), layers=(0, 2**32 - 1), aspect=COLOR):
        first = {"baseMipLevel": levels[0], "baseArrayLayer": layers[0]}
        return vk.VkImageSubresourceRange(aspectMask=aspect, **first, levelCount=levels[1], layerCount=layers[1])

    def view(self, type="2D", format=None, components=None, **part):
        info = vk.VkImageViewCreateInfo(
            image=self.handle,
            viewType=getattr(vk, f"VK_IMAGE_VIEW_TYPE_{type}"),
            format=getattr(vk, f"VK_FORMAT_{format}") if format else self.format,
            components=components or vk.VkComponentMapping(),
            subresourceRange=self.part(**part),
        )
        return vk.vkCreateImageView(self.gpu.device, info, None)

    def info(self, *kind, sampler=None, **part):
        """For its present layout."""
        return vk.VkDescriptorImageInfo(sampler=sampler, imageView=self.view(*kind, **part), imageLayout=self.layout)

    def change(self, commands, layout, source=EVERYTHING, target=EVERYTHING, **part):
        """`source` and `target` are stages and accesses."""
        masks = {"srcAccessMask": source[1], "dstAccessMask": target[1]}
        barrier = vk.VkImageMemoryBarrier(
            **masks, oldLayout=self.layout, newLayout=layout, image=self.handle, subresourceRange=self.part(**part)
        )
        vk.vkCmdPipelineBarrier(commands, source[0], target[0], 0, 0, None, 0, None, 1, [barrier])
        self.layout = layout

    def upload(self, commands, texels, level=0, aspect=COLOR, padding=0, is_3d=False):
        """`texels` is slices, rows, columns and channels. In the buffer, each row has `padding` texels more."""
        slices, height, width, _ = texels.shape
        padded = np.pad(texels, [(0, 0), (0, 0), (0, padding), (0, 0)], constant_values=99)
        region = vk.VkBufferImageCopy(
            bufferRowLength=width + padding,
            imageSubresource=vk.VkImageSubresourceLayers(
                aspectMask=aspect, mipLevel=level, layerCount=1 if is_3d else slices
            ),
            imageExtent=vk.VkExtent3D(width=width, height=height, depth=slices if is_3d else 1),
        )
        source = self.gpu.buffer(padded, usage=COPYABLE)
        vk.vkCmdCopyBufferToImage(commands, source.handle, self.handle, self.layout, 1, [region])


def picture(gpu, format, size, usage, *, levels=1, layers=1, **more):
    """It cannot be the source of a copy, unless `usage` says so."""
    width, height, depth = (*size, 1, 1)[:3]
    info = vk.VkImageCreateInfo(
        imageType=len(size) - 1,
        format=getattr(vk, f"VK_FORMAT_{format}"),
        extent=vk.VkExtent3D(width=width, height=height, depth=depth),
        **{"mipLevels": levels, "arrayLayers": layers, "samples": 1, **more},
        usage=usage | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT,
    )
    handle = vk.vkCreateImage(gpu.device, info, None)
    vk.vkBindImageMemory(gpu.device, handle, gpu.allocate(vk.vkGetImageMemoryRequirements(gpu.device, handle), 0), 0)
    return Picture(gpu, handle, info.format)


def filled(gpu, format, texels, usage=SAMPLED, layout=READ_ONLY, **how):
    """A 2D image of these rows, columns and channels, ready for use."""
    image = picture(gpu, format, texels.shape[1::-1], usage)
    with gpu.running() as commands:
        image.change(commands, WRITABLE)
        image.upload(commands, texels[None], **how)
        image.change(commands, layout)
    return image


def sampler(gpu, **members):
    return vk.vkCreateSampler(gpu.device, vk.VkSamplerCreateInfo(**{"maxLod": 16.0, **members}), None)


def kernel_and_set(gpu, source, *bindings, immutable=None, binding_flags=0):
    """Each binding is a type and its descriptors. All samplers are `immutable`, if that is given."""
    declared = [
        vk.VkDescriptorSetLayoutBinding(
            binding=number,
            descriptorType=type,
            descriptorCount=max(len(infos), 1),
            stageFlags=STAGE,
            pImmutableSamplers=[immutable] if immutable and type in (SAMPLER, COMBINED) else None,
        )
        for number, (type, *infos) in enumerate(bindings)
    ]
    more = vk.VkDescriptorSetLayoutBindingFlagsCreateInfo(pBindingFlags=[binding_flags] * len(declared))
    info = vk.VkDescriptorSetLayoutCreateInfo(pNext=more, pBindings=declared)
    layout = vk.vkCreateDescriptorSetLayout(gpu.device, info, None)
    sizes = [vk.VkDescriptorPoolSize(type=type, descriptorCount=8) for type, *_ in bindings]
    pool = vk.vkCreateDescriptorPool(gpu.device, vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=sizes), None)
    allocation = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[layout])
    bound = vk.keep(vk.vkAllocateDescriptorSets(gpu.device, allocation))[0]
    for number, (type, *infos) in enumerate(bindings):
        if infos:
            kind = ffi.typeof(infos[0]).cname
            member = "pImageInfo" if "Image" in kind else "pBufferInfo" if "Info" in kind else "pTexelBufferView"
            gpu.update(vk.VkWriteDescriptorSet(dstSet=bound, dstBinding=number, descriptorType=type, **{member: infos}))
    return gpu.kernel(
        set_layouts=[layout], stage={"module": gpu.module(gpu.compile(source, HEADER)), "flags": 0}
    ), bound
