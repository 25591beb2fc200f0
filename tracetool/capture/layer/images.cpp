// The creation of images, views and samplers.
#include "images.h"

#include <utility>

#include "device.h"
#include "hooks.h"

std::vector<std::shared_ptr<Buffer>> Image::planes_with(VkImageAspectFlags aspects) const {
    std::vector<std::shared_ptr<Buffer>> found;
    for (const auto& each : planes) {
        // The color aspect stands for all planes.
        if (each->allocation && aspects & (each->plane->format.aspect | VK_IMAGE_ASPECT_COLOR_BIT))
            found.push_back(each);
    }
    return found;
}

namespace {

constexpr VkImageUsageFlags SHADER_USAGE = VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_STORAGE_BIT;
constexpr VkImageUsageFlags TRANSFER_USAGE = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT;

bool extends(const void* chain, VkStructureType type) { return find_in_chain<VkBaseInStructure>(chain, type); }

// With transfer usage added if a dispatch could read the image. Others may have agreed on the usage of a shared one.
VkImageCreateInfo copyable(VkImageCreateInfo info) {
    if (info.usage & SHADER_USAGE && info.samples == VK_SAMPLE_COUNT_1_BIT &&
        info.tiling != VK_IMAGE_TILING_DRM_FORMAT_MODIFIER_EXT &&
        !extends(info.pNext, VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMAGE_CREATE_INFO) &&
        !extends(info.pNext, VK_STRUCTURE_TYPE_IMAGE_SWAPCHAIN_CREATE_INFO_KHR)) {
        info.usage |= VK_IMAGE_USAGE_TRANSFER_SRC_BIT;
    }
    return info;
}

VkFlags64 usage_of(const VkImageCreateInfo& info, VkImageAspectFlags aspect) {
    auto* wide = find_in_chain<VkImageUsageFlags2CreateInfoKHR>(info.pNext,
                                                                VK_STRUCTURE_TYPE_IMAGE_USAGE_FLAGS_2_CREATE_INFO_KHR);
    auto* stencil =
        find_in_chain<VkImageStencilUsageCreateInfo>(info.pNext, VK_STRUCTURE_TYPE_IMAGE_STENCIL_USAGE_CREATE_INFO);
    return stencil && aspect == VK_IMAGE_ASPECT_STENCIL_BIT ? stencil->stencilUsage : wide ? wide->usage : info.usage;
}

const char* why_unsupported(const VkImageCreateInfo& info, VkImageAspectFlags aspect) {
    if (info.samples != VK_SAMPLE_COUNT_1_BIT) return "a multisampled image";
    if (info.flags & VK_IMAGE_CREATE_SPARSE_BINDING_BIT) return "a sparse image";
    if (info.flags & VK_IMAGE_CREATE_PROTECTED_BIT) return "a protected image";
    if (info.flags & (VK_IMAGE_CREATE_CORNER_SAMPLED_BIT_NV | VK_IMAGE_CREATE_SUBSAMPLED_BIT_EXT)) {
        return "a corner-sampled or subsampled image";
    }
    const bool is_copyable = usage_of(info, aspect) & VK_IMAGE_USAGE_TRANSFER_SRC_BIT;
    return is_copyable ? "" : "an image to which VK_IMAGE_USAGE_TRANSFER_SRC_BIT cannot be added";
}

VkResult CreateImage(VkDevice handle, const VkImageCreateInfo* given, const VkAllocationCallbacks* allocator,
                     VkImage* created) {
    Device& device = Device::of(handle);
    const VkImageCreateInfo info = copyable(*given);
    TRY(device.next.CreateImage(handle, &info, allocator, created));

    auto image = std::make_shared<Image>();
    const VkFlags64 usage = usage_of(info, 0);
    image->tiling = info.tiling;
    image->is_host_written = usage & VK_IMAGE_USAGE_HOST_TRANSFER_BIT;
    image->is_attachment = usage & ~VkFlags64(SHADER_USAGE | TRANSFER_USAGE | VK_IMAGE_USAGE_HOST_TRANSFER_BIT);
    const std::vector<PlaneFormat> formats = planes_of(info.format);
    for (const PlaneFormat& format : formats) {
        VkImageAspectFlags together = formats.front().aspect | formats.back().aspect;
        if (together & VK_IMAGE_ASPECT_PLANE_0_BIT) {
            together = info.flags & VK_IMAGE_CREATE_DISJOINT_BIT ? format.aspect : +VK_IMAGE_ASPECT_COLOR_BIT;
        }
        const VkExtent3D extent{divide_up(info.extent.width, format.divisors.width),
                                divide_up(info.extent.height, format.divisors.height), info.extent.depth};
        auto buffer = image->planes.emplace_back(std::make_shared<Buffer>());
        buffer->plane = std::make_shared<Plane>(
            Plane{*created, format, together, info.imageType, extent, info.mipLevels, info.arrayLayers});
        Plane& plane = *buffer->plane;
        plane.layouts.resize(info.mipLevels * info.arrayLayers);
        plane.is_attachment = image->is_attachment;
        plane.hides_layouts = info.flags & VK_IMAGE_CREATE_2D_ARRAY_COMPATIBLE_BIT;
        plane.is_plain = !image->is_attachment && !image->is_host_written && !info.pNext &&
                         !(info.flags & VK_IMAGE_CREATE_ALIAS_BIT);
        buffer->size = buffer->plane->offset_of(info.mipLevels);
        buffer->why_unsupported = why_unsupported(info, format.aspect);
    }
    device.images.put(*created, image);
    return VK_SUCCESS;
}
HOOK(CreateImage);

void GetDeviceImageMemoryRequirements(VkDevice handle, const VkDeviceImageMemoryRequirements* query,
                                      VkMemoryRequirements2* requirements) {
    const VkImageCreateInfo info = copyable(*query->pCreateInfo);
    VkDeviceImageMemoryRequirements asked = *query;
    asked.pCreateInfo = &info;
    Device::of(handle).next.GetDeviceImageMemoryRequirements(handle, &asked, requirements);
}
HOOK(GetDeviceImageMemoryRequirements);

void DestroyImage(VkDevice handle, VkImage destroyed, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    if (auto image = device.images.take(destroyed)) {
        Lock copying(device.copying);
        Lock lock(device.state);
        for (const auto& plane : image->planes) {
            plane->is_destroyed = true;
            if (!plane->allocation) continue;
            device.host_events.add(Message("ReleaseResource", 1).object(Kind::RESOURCE, plane->id));
            device.host_events.add(Message("Free", 1).object(Kind::ALLOCATION, plane->allocation->id));
        }
    }
    device.next.DestroyImage(handle, destroyed, allocator);
}
HOOK(DestroyImage);

void note_image_memory(Device& device, VkImage handle, VkDeviceMemory memory, VkDeviceSize offset) {
    auto backing = device.allocations.find(memory);
    auto image = device.images.find(handle);
    Lock lock(device.state);
    if (backing) backing->has_unseen_writes = true;
    if (!backing || !image) return;
    // Images that start at the same byte may show each other's texels.
    auto alias = std::exchange(backing->images[offset], image).lock();
    if (alias == image) alias = nullptr;
    for (const auto& plane : alias ? alias->planes_with(VK_IMAGE_ASPECT_COLOR_BIT) : Image().planes) {
        plane->allocation->has_unseen_writes = true;
        plane->plane->hides_layouts |= !plane->plane->is_plain;
    }
    for (const auto& plane : image->planes) {
        if (plane->allocation) continue;  // each plane of a disjoint image is bound by itself
        Allocation& own = *(plane->allocation = std::make_shared<Allocation>());
        own.size = plane->size;
        own.backing = backing;
        own.is_external = backing->is_external || image->tiling == VK_IMAGE_TILING_LINEAR;
        plane->plane->is_external = backing->is_external;
        plane->plane->hides_layouts |= alias && !plane->plane->is_plain;
        own.has_unseen_writes = alias || image->is_attachment || image->is_host_written;
        Message allocate("Allocate", 5), bind("BindResource", 5);
        allocate.object(Kind::ALLOCATION, own.id).number(own.size).flag(false).flag(false);
        device.host_events.add(allocate.flag(own.is_external || alias || image->is_attachment));
        if (backing->starts_as_zeros) device.host_events.add(host_write_event(own, {0, own.size}));
        bind.object(Kind::RESOURCE, plane->id).object(Kind::ALLOCATION, own.id);
        device.host_events.add(bind.number(0).number(own.size).flag(true));
    }
}

VkResult BindImageMemory(VkDevice handle, VkImage image, VkDeviceMemory memory, VkDeviceSize offset) {
    Device& device = Device::of(handle);
    TRY(device.next.BindImageMemory(handle, image, memory, offset));
    note_image_memory(device, image, memory, offset);
    return VK_SUCCESS;
}
HOOK(BindImageMemory);

VkResult BindImageMemory2(VkDevice handle, uint32_t count, const VkBindImageMemoryInfo* infos) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.BindImageMemory2(handle, count, infos);
    for (const auto& info : Span(infos, count)) {
        auto* status = find_in_chain<VkBindMemoryStatus>(info.pNext, VK_STRUCTURE_TYPE_BIND_MEMORY_STATUS);
        const VkResult own_result = status ? *status->pResult : result;
        if (own_result == VK_SUCCESS) note_image_memory(device, info.image, info.memory, info.memoryOffset);
    }
    return result;
}
HOOK(BindImageMemory2);

VkResult TransitionImageLayout(VkDevice handle, uint32_t count, const VkHostImageLayoutTransitionInfo* infos) {
    Device& device = Device::of(handle);
    TRY(device.next.TransitionImageLayout(handle, count, infos));
    Lock lock(device.state);
    for (const auto& info : Span(infos, count)) {
        auto image = device.images.find(info.image);
        for (const auto& each : image ? image->planes_with(info.subresourceRange.aspectMask) : Image().planes) {
            each->plane->set_layout(each->plane->resolved(info.subresourceRange), info.newLayout);
        }
    }
    return VK_SUCCESS;
}
HOOK(TransitionImageLayout);

View refused_view(const char* why_unsupported) {
    auto buffer = std::make_shared<Buffer>();
    buffer->why_unsupported = why_unsupported;
    return {{buffer, 0, 0}};
}

std::string describe_view(const Plane& plane, uint32_t type, const char* format, const VkImageSubresourceRange& part,
                          const VkComponentMapping& swizzle, VkFormatFeatureFlags features) {
    Message view;
    view.list(11).number(type).text(format).text(plane.format.name).number(plane.type + 1);
    view.list(3).number(plane.extent.width).number(plane.extent.height).number(plane.extent.depth);
    view.number(plane.levels).number(plane.layers).list(2).number(part.baseMipLevel).number(part.levelCount);
    view.list(2).number(part.baseArrayLayer).number(part.layerCount);
    view.list(4).number(swizzle.r).number(swizzle.g).number(swizzle.b).number(swizzle.a);
    return view.number(features).encoded();
}

View view_of(Device& device, const Image* image, const VkImageViewCreateInfo& info) {
    const auto planes = image ? image->planes_with(info.subresourceRange.aspectMask) : Image().planes;
    if (image && !image->planes.empty() && *image->planes[0]->why_unsupported)
        return refused_view(image->planes[0]->why_unsupported);
    if (planes.empty()) return refused_view("a swapchain image, or one whose format is newer than this tracetool");
    if (planes.size() > 1 || extends(info.pNext, VK_STRUCTURE_TYPE_SAMPLER_YCBCR_CONVERSION_INFO)) {
        return refused_view("a YCbCr conversion");
    }
    if (auto* clamp = find_in_chain<VkImageViewMinLodCreateInfoEXT>(
            info.pNext, VK_STRUCTURE_TYPE_IMAGE_VIEW_MIN_LOD_CREATE_INFO_EXT);
        (clamp && clamp->minLod > 0) || extends(info.pNext, VK_STRUCTURE_TYPE_IMAGE_VIEW_SLICED_CREATE_INFO_EXT) ||
        extends(info.pNext, VK_STRUCTURE_TYPE_IMAGE_VIEW_ASTC_DECODE_MODE_EXT)) {
        return refused_view("a view with a least level of detail, some of the slices, or an ASTC decode mode");
    }
    const Plane& plane = *planes[0]->plane;
    if (plane.type == VK_IMAGE_TYPE_3D && info.viewType != VK_IMAGE_VIEW_TYPE_3D) {
        return refused_view("a 2D view of a 3D image");
    }
    const std::vector<PlaneFormat> formats = planes_of(info.format);
    const char* format = formats.size() == 1 ? formats[0].name : plane.format.name;
    const VkImageSubresourceRange part = plane.resolved(info.subresourceRange);
    const std::vector<Range> ranges = ranges_of(planes[0], part);
    if (ranges.empty()) return refused_view("a view of no levels");
    const Range all{planes[0], ranges[0].offset, ranges.back().offset + ranges.back().size - ranges[0].offset};
    const VkFormatProperties offered = device.format_properties(info.format);
    const VkFormatFeatureFlags features = image->tiling == VK_IMAGE_TILING_OPTIMAL  ? offered.optimalTilingFeatures
                                          : image->tiling == VK_IMAGE_TILING_LINEAR ? offered.linearTilingFeatures
                                                                                    : ~0u;
    return {all, part, describe_view(plane, info.viewType, format, part, info.components, features)};
}

VkResult CreateImageView(VkDevice handle, const VkImageViewCreateInfo* info, const VkAllocationCallbacks* allocator,
                         VkImageView* created) {
    Device& device = Device::of(handle);
    TRY(device.next.CreateImageView(handle, info, allocator, created));
    device.image_views.put(*created, image_view(device, *info));
    return VK_SUCCESS;
}
HOOK(CreateImageView);

void DestroyImageView(VkDevice handle, VkImageView view, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    device.image_views.take(view);
    device.next.DestroyImageView(handle, view, allocator);
}
HOOK(DestroyImageView);

VkResult CreateBufferView(VkDevice handle, const VkBufferViewCreateInfo* info, const VkAllocationCallbacks* allocator,
                          VkBufferView* created) {
    Device& device = Device::of(handle);
    TRY(device.next.CreateBufferView(handle, info, allocator, created));
    if (auto buffer = device.buffers.find(info->buffer)) {
        const Range range{buffer, info->offset,
                          info->range == VK_WHOLE_SIZE ? buffer->size - info->offset : info->range};
        device.buffer_views.put(*created, std::make_shared<View>(texel_view(device, info->format, range)));
    }
    return VK_SUCCESS;
}
HOOK(CreateBufferView);

void DestroyBufferView(VkDevice handle, VkBufferView view, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    device.buffer_views.take(view);
    device.next.DestroyBufferView(handle, view, allocator);
}
HOOK(DestroyBufferView);

VkResult CreateSampler(VkDevice handle, const VkSamplerCreateInfo* info, const VkAllocationCallbacks* allocator,
                       VkSampler* created) {
    Device& device = Device::of(handle);
    TRY(device.next.CreateSampler(handle, info, allocator, created));
    device.samplers.put(*created, std::make_shared<std::string>(describe_sampler(*info)));
    return VK_SUCCESS;
}
HOOK(CreateSampler);

void DestroySampler(VkDevice handle, VkSampler sampler, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    device.samplers.take(sampler);
    device.next.DestroySampler(handle, sampler, allocator);
}
HOOK(DestroySampler);

}  // namespace

std::shared_ptr<View> image_view(Device& device, const VkImageViewCreateInfo& info) {
    Lock lock(device.state);
    return std::make_shared<View>(view_of(device, device.images.find(info.image).get(), info));
}

View texel_view(Device& device, VkFormat given, Range range) {
    constexpr uint32_t TEXEL_BUFFER = VK_IMAGE_VIEW_TYPE_CUBE_ARRAY + 1;
    const std::vector<PlaneFormat> formats = planes_of(given);
    if (formats.empty()) return refused_view("a texel buffer whose format is newer than this tracetool");
    const PlaneFormat& format = formats[0];
    const uint32_t texels = uint32_t(range.size / format.block_size);
    const Plane row{VK_NULL_HANDLE, format, 0, VK_IMAGE_TYPE_1D, {texels, 1, 1}, 1, 1};
    const VkFormatFeatureFlags features = device.format_properties(given).bufferFeatures;
    range.size = VkDeviceSize(texels) * format.block_size;
    return {range, {}, describe_view(row, TEXEL_BUFFER, format.name, {0, 0, 1, 0, 1}, {}, features)};
}

std::string describe_sampler(const VkSamplerCreateInfo& info) {
    auto* reduction = find_in_chain<VkSamplerReductionModeCreateInfo>(
        info.pNext, VK_STRUCTURE_TYPE_SAMPLER_REDUCTION_MODE_CREATE_INFO);
    const float reals[] = {info.mipLodBias, info.minLod, info.maxLod, info.maxAnisotropy};
    Message sampler;
    sampler.list(11).number(info.magFilter).number(info.minFilter).number(info.mipmapMode);
    sampler.list(3).number(info.addressModeU).number(info.addressModeV).number(info.addressModeW);
    sampler.bytes({reinterpret_cast<const char*>(reals), sizeof reals}).flag(info.anisotropyEnable);
    sampler.append(info.compareEnable ? Message().number(info.compareOp) : Message().nothing());
    sampler.number(uint32_t(info.borderColor)).flag(info.unnormalizedCoordinates);
    sampler.number(reduction ? reduction->reductionMode : 0);
    sampler.flag(info.flags & ~VK_SAMPLER_CREATE_DESCRIPTOR_BUFFER_CAPTURE_REPLAY_BIT_EXT ||
                 extends(info.pNext, VK_STRUCTURE_TYPE_SAMPLER_YCBCR_CONVERSION_INFO));
    return sampler.encoded();
}
