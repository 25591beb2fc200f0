"""The images, views and samplers of a job. Texels are copied in from the job's memories, and back after it."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import NamedTuple, get_args

from tracetool.devices.vulkan.api import Handle, check, ffi, lib, pointer, vk
from tracetool.devices.vulkan.logical import LogicalDevice
from tracetool.devices.vulkan.memory import Allocation, allocate
from tracetool.devices.vulkan.pipelines import Range, Slot, Texels
from tracetool.devices.vulkan.table import TABLE
from tracetool.errors import UnsupportedError
from tracetool.trace import images
from tracetool.trace.images import Image, ImageView, Sampler
from tracetool.trace.model import Dispatch

_KEPT_BYTES, _KEPT_IMAGES = 256 << 20, 512
_GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL
_TRANSFER = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
_ASPECTS = {
    "color": vk.VK_IMAGE_ASPECT_COLOR_BIT,
    "depth": vk.VK_IMAGE_ASPECT_DEPTH_BIT,
    "stencil": vk.VK_IMAGE_ASPECT_STENCIL_BIT,
}
_FILTERS = {"nearest": vk.VK_FILTER_NEAREST, "linear": vk.VK_FILTER_LINEAR, "cubic": lib.VK_FILTER_CUBIC_EXT}


class _Use(NamedTuple):
    view: ImageView
    usage: int
    is_written: bool
    range: Range


class _Creation(NamedTuple):
    image: Image
    usage: int
    flags: int


class _DeviceImage:
    def __init__(self, device: LogicalDevice, creation: _Creation) -> None:
        self._device, self.image = device, creation.image
        _check_image(device, creation)
        image, usage, flags = creation
        info = vk.VkImageCreateInfo(
            flags=flags,
            imageType=image.dimensions - 1,
            format=_number(image.format.name),
            extent=vk.VkExtent3D(*image.extent),
            mipLevels=image.levels,
            arrayLayers=image.layers,
            samples=1,
            usage=usage,
        )
        with ExitStack() as cleanup:
            self.handle = device.create("Image", info)
            cleanup.callback(device.destroy, "Image", self.handle)
            requirements = ffi.new("VkMemoryRequirements*")
            lib.vkGetImageMemoryRequirements(device.handle, self.handle, requirements)
            memory = allocate(device, requirements, "shader")
            cleanup.callback(lib.vkFreeMemory, device.handle, memory, ffi.NULL)
            check(lib.vkBindImageMemory(device.handle, self.handle, memory, 0), "vkBindImageMemory")
            self._cleanup = cleanup.pop_all()
        self._aspect = _ASPECTS[image.format.aspect]
        self._views: dict[tuple[ImageView, int], Handle] = {}
        self._aligned: Allocation | None = None

    def close(self) -> None:
        self._cleanup.close()

    def view(self, view: ImageView, usage: int) -> Handle:
        if (view, usage) not in self._views:
            swizzle = (
                0 if given == own else 1 + images.SWIZZLES.index(given)
                for given, own in zip(view.swizzle, "rgba", strict=True)
            )
            own_usage = vk.VkImageViewUsageCreateInfo(usage=usage)
            part = self._aspect, view.base_level, view.levels, view.base_layer, view.layers
            info = vk.VkImageViewCreateInfo(
                pNext=own_usage,
                image=self.handle,
                viewType=images.VIEW_TYPES.index(view.type),
                format=_number(view.format.name),
                components=vk.VkComponentMapping(*swizzle),
                subresourceRange=vk.VkImageSubresourceRange(*part),
            )
            self._views[view, usage] = handle = self._device.create("ImageView", info)
            self._cleanup.callback(self._device.destroy, "ImageView", handle)
        return self._views[view, usage]

    def reset(self) -> None:
        """Forgets its content, and puts it in the layout that serves every use."""
        stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
        barrier = vk.VkImageMemoryBarrier(
            srcAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT,
            dstAccessMask=vk.VK_ACCESS_TRANSFER_WRITE_BIT,
            newLayout=_GENERAL,
            image=self.handle,
            subresourceRange=vk.VkImageSubresourceRange(self._aspect, 0, self.image.levels, 0, self.image.layers),
        )
        commands = self._device.commands
        lib.vkCmdPipelineBarrier(commands, stages, stages, 0, 0, ffi.NULL, 0, ffi.NULL, 1, pointer(barrier))

    def copy(self, use: _Use, *, to_image: bool) -> None:
        device, view = self._device, use.view
        for level in range(view.levels):
            part = view.range_of(level)
            home, size = (use.range.buffer, use.range.offset + part.start), part.stop - part.start
            # A copy starts at a multiple of the texel's size, which may be 3 or 12, and of 4 for depth [07975, 07978].
            is_aligned = not home[1] % view.format.size and not home[1] % 4
            buffer, offset = home if is_aligned else (self._aligned_buffer(), 0)
            layers = self._aspect, view.base_level + level, view.base_layer, view.layers
            region = ffi.new("VkBufferImageCopy*", (offset, 0, 0, layers, (0, 0, 0), view.extent_of(level)))
            if to_image:
                if not is_aligned:
                    device.copy(*home, buffer, 0, size)
                    device.barrier()
                lib.vkCmdCopyBufferToImage(device.commands, buffer, self.handle, _GENERAL, 1, region)
            else:
                lib.vkCmdCopyImageToBuffer(device.commands, self.handle, _GENERAL, buffer, 1, region)
                if not is_aligned:
                    device.barrier()
                    device.copy(buffer, 0, *home, size)
            device.barrier()

    def _aligned_buffer(self) -> Handle:
        if self._aligned is None:
            self._aligned = Allocation(self._device, self.image.offset_of(1), "shader")
            self._cleanup.callback(self._aligned.free)
        return self._aligned.buffer


class Images:
    """Those of one logical device. Jobs run one after another, so they take turns with the same images."""

    def __init__(self, device: LogicalDevice) -> None:
        self._device = device
        self._images: dict[_Creation, list[_DeviceImage]] = {}
        self._samplers: dict[Sampler, Handle] = {}
        self._buffer_views: list[Handle] = []
        self._written: list[tuple[_DeviceImage, _Use]] = []
        device.on_close(self.free)

    def start_batch(self) -> None:
        kept = [each.image.size for images in self._images.values() for each in images]
        if sum(kept) > _KEPT_BYTES or len(kept) + len(self._samplers) > _KEPT_IMAGES:
            self.free()
        self._free_buffer_views()

    def free(self) -> None:
        self._free_buffer_views()
        while self._images:
            for image in self._images.popitem()[1]:
                image.close()
        while self._samplers:
            self._device.destroy("Sampler", self._samplers.popitem()[1])

    def upload(self, members: Iterable[tuple[Dispatch, Mapping[Slot, Range]]]) -> list[dict[Slot, Texels]]:
        """For dispatches on the same memories, with where their descriptors' bytes lie. Gives those descriptors."""
        shared: dict[tuple[int, int, Image], list[tuple[dict[Slot, Texels], Slot, _Use]]] = {}
        descriptors: list[dict[Slot, Texels]] = []
        for dispatch, ranges in members:
            descriptors.append(own := {})
            for buffer in dispatch.buffers:
                binding, view = dispatch.resource_of(buffer), buffer.image
                if not binding or binding.is_buffer:
                    continue
                slot = buffer.set, buffer.binding, buffer.element
                own[slot] = Texels(self._sampler(buffer.sampler or Sampler()) if binding.has_sampler else ffi.NULL)
                if view and view.is_buffer:
                    own[slot] = Texels(view=self._buffer_view(view, ranges[slot]))
                elif view and binding.images:
                    is_storage = binding.kind == "storage image"
                    usage = vk.VK_IMAGE_USAGE_STORAGE_BIT if is_storage else vk.VK_IMAGE_USAGE_SAMPLED_BIT
                    use = _Use(view, usage, binding.writes, ranges[slot])
                    shared.setdefault((buffer.memory, buffer.offset - view.start, view.image), []).append(
                        (own, slot, use)
                    )

        self._written, taken = [], dict[_Creation, int]()
        for users in shared.values():
            uses = [use for _, _, use in users]
            creation = _creation(uses)
            taken[creation] = count = taken.get(creation, 0) + 1
            if len(known := self._images.setdefault(creation, [])) < count:
                known.append(_DeviceImage(self._device, creation))
            image = known[count - 1]
            image.reset()
            for use in {use.view: use for use in uses}.values():
                image.copy(use, to_image=True)
            self._written += ((image, use) for use in {use.view: use for use in uses if use.is_written}.values())
            for own, slot, use in users:
                own[slot] = own[slot]._replace(view=image.view(use.view, use.usage))
        return descriptors

    def download(self) -> None:
        """Copies back what the dispatches of the last `upload` may have written."""
        self._device.barrier()
        for image, use in self._written:
            image.copy(use, to_image=False)

    def _buffer_view(self, view: ImageView, range: Range) -> Handle:
        format = _number(view.format.name)
        info = vk.VkBufferViewCreateInfo(buffer=range.buffer, format=format, offset=range.offset, range=view.size)
        self._buffer_views.append(self._device.create("BufferView", info))
        return self._buffer_views[-1]

    def _free_buffer_views(self) -> None:
        while self._buffer_views:
            self._device.destroy("BufferView", self._buffer_views.pop())

    def _sampler(self, sampler: Sampler) -> Handle:
        if sampler not in self._samplers:
            u, v, w = map(get_args(images.AddressMode).index, sampler.address_modes)
            mode = get_args(images.Reduction).index(sampler.reduction)
            reduction = vk.VkSamplerReductionModeCreateInfo(reductionMode=mode)
            info = vk.VkSamplerCreateInfo(
                pNext=reduction if mode else None,
                magFilter=_FILTERS[sampler.mag_filter],
                minFilter=_FILTERS[sampler.min_filter],
                mipmapMode=int(sampler.mipmap_mode == "linear" and not sampler.unnormalized),
                addressModeU=u,
                addressModeV=v,
                addressModeW=w,
                mipLodBias=sampler.lod_bias,
                anisotropyEnable=bool(sampler.max_anisotropy),
                maxAnisotropy=sampler.max_anisotropy or 1,
                compareEnable=bool(sampler.compare),
                compareOp=get_args(images.CompareOp).index(sampler.compare or "never"),
                minLod=0 if sampler.unnormalized else sampler.min_lod,
                maxLod=0 if sampler.unnormalized else sampler.max_lod,
                borderColor=get_args(images.BorderColor).index(sampler.border_color),
                unnormalizedCoordinates=sampler.unnormalized,
            )
            self._samplers[sampler] = self._device.create("Sampler", info)
        return self._samplers[sampler]


def _number(format: str) -> int:
    return int(TABLE["formats"][format])


def _creation(uses: list[_Use]) -> _Creation:
    image, usage, flags = uses[0].view.image, _TRANSFER, 0
    for use in uses:
        usage |= use.usage
        if use.view.type.startswith("cube"):
            flags |= vk.VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT
        if use.view.format != image.format:
            flags |= vk.VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT | lib.VK_IMAGE_CREATE_EXTENDED_USAGE_BIT
    return _Creation(image, usage, flags)


def _check_image(device: LogicalDevice, creation: _Creation) -> None:
    image, usage, flags = creation
    name = f"a {image.dimensions}D image of {image.format}"
    if image.format.aspect != "color" and not device.queue_flags & vk.VK_QUEUE_GRAPHICS_BIT:
        raise UnsupportedError(f"{name} can be filled only on a graphics queue, and replay uses a compute queue")
    most = ffi.new("VkImageFormatProperties*")
    if image.format.name not in device.capabilities.formats or lib.vkGetPhysicalDeviceImageFormatProperties(
        device.physical, _number(image.format.name), image.dimensions - 1, 0, usage, flags, most
    ):
        raise UnsupportedError(f"the device cannot make {name} for this use")
    limits = {
        "width": (image.extent[0], most.maxExtent.width),
        "height": (image.extent[1], most.maxExtent.height),
        "depth": (image.extent[2], most.maxExtent.depth),
        "levels": (image.levels, most.maxMipLevels),
        "layers": (image.layers, most.maxArrayLayers),
    }
    for what, (wanted, limit) in limits.items():
        if wanted > limit:
            raise UnsupportedError(f"the device's limit for the {what} of {name} is {limit:,}, and it has {wanted:,}")
