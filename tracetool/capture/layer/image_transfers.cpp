// The transfer commands on images, as events on the bytes of their plain layout.
#include <utility>

#include "command_buffer.h"
#include "hooks.h"
#include "images.h"

namespace {

// One side of a copy: rows of bytes in slices. It has no buffer if it is an image that the layer does not follow.
struct Box {
    std::shared_ptr<Buffer> buffer;
    VkDeviceSize start = 0, row_pitch = 0, slice_pitch = 0;
};

struct BoxSize {
    VkDeviceSize row = 0, rows = 0, slices = 0;
};

std::vector<std::shared_ptr<Buffer>> planes_in(CommandBuffer& recording, VkImage handle, VkImageAspectFlags aspects) {
    auto image = recording.device.images.find(handle);
    return image ? image->planes_with(aspects) : Image().planes;
}

Box box_in(const std::shared_ptr<Buffer>& buffer, const VkImageSubresourceLayers& part, VkOffset3D corner) {
    if (!buffer) return {};
    const Plane& plane = *buffer->plane;
    const VkDeviceSize row = plane.row_size(part.mipLevel), slice = plane.slice_size(part.mipLevel);
    const VkDeviceSize inside = corner.z * slice + corner.y / plane.format.block.height * row +
                                corner.x / plane.format.block.width * plane.format.block_size;
    return {buffer, plane.offset_of(part.mipLevel, part.baseArrayLayer) + inside, row, slice};
}

BoxSize size_in(const Plane& plane, const VkImageSubresourceLayers& part, VkExtent3D extent) {
    const uint32_t layers = std::min(part.layerCount, plane.layers - part.baseArrayLayer);
    return {VkDeviceSize(divide_up(extent.width, plane.format.block.width)) * plane.format.block_size,
            divide_up(extent.height, plane.format.block.height), std::max(layers, extent.depth)};
}

Range span_of(const Box& box, const BoxSize& size) {
    return {box.buffer, box.start, (size.slices - 1) * box.slice_pitch + (size.rows - 1) * box.row_pitch + size.row};
}

// The command may have touched any of these bytes.
void note_touched(CommandBuffer& recording, const char* command, const std::vector<Range>& reads,
                  const std::vector<Range>& writes) {
    if (!reads.empty() || !writes.empty()) recording.add_event(unrecorded_event(command, reads, writes));
    for (const Range& each : reads) recording.transfer(each.buffer, nullptr);
    for (const Range& each : writes) recording.transfer(nullptr, each.buffer);
}

// A Copy for each run of bytes that has no gap on either side.
void note_box(CommandBuffer& recording, const char* command, const Box& source, const Box& target, BoxSize size) {
    constexpr VkDeviceSize MOST_RUNS = 1200;
    if (!size.row || !size.rows || !size.slices) return;
    const Range read = span_of(source, size), written = span_of(target, size);
    if (source.row_pitch == size.row && target.row_pitch == size.row) size.row *= std::exchange(size.rows, 1);
    if (size.rows == 1 && source.slice_pitch == size.row && target.slice_pitch == size.row) {
        size.row *= std::exchange(size.slices, 1);
    }
    if (!read.has_known_memory() || !written.has_known_memory() || size.rows * size.slices > MOST_RUNS) {
        return note_touched(recording, command, std::vector(read.buffer ? 1 : 0, read),
                            std::vector(written.buffer ? 1 : 0, written));
    }
    for (VkDeviceSize slice = 0; slice < size.slices; slice++) {
        for (VkDeviceSize row = 0; row < size.rows; row++) {
            auto run = [&](const Box& box) {
                return Range{box.buffer, box.start + slice * box.slice_pitch + row * box.row_pitch, size.row}.encoded();
            };
            recording.add_event(Message("Copy", 2).append(run(source)).append(run(target)));
        }
    }
    recording.transfer(source.buffer, target.buffer);
}

template <typename Region>
VkCommandBuffer note_buffer_copies(CommandBuffer& recording, VkBuffer handle, VkImage image, bool to_image,
                                   Span<const Region> regions) {
    const char* command = to_image ? "vkCmdCopyBufferToImage" : "vkCmdCopyImageToBuffer";
    for (const Region& region : regions) {
        const auto planes = planes_in(recording, image, region.imageSubresource.aspectMask);
        if (planes.empty()) {
            return recording.unrecorded_transfer(command, to_image ? handle : VK_NULL_HANDLE,
                                                 to_image ? VK_NULL_HANDLE : handle);
        }
        const Plane& plane = *planes[0]->plane;
        const VkExtent3D extent = region.imageExtent;
        const VkExtent3D padded{std::max(region.bufferRowLength, extent.width),
                                std::max(region.bufferImageHeight, extent.height), 1};
        const BoxSize pitch = size_in(plane, region.imageSubresource, padded);
        const Box bytes{recording.device.buffers.find(handle), region.bufferOffset, pitch.row, pitch.row * pitch.rows};
        const Box texels = box_in(planes[0], region.imageSubresource, region.imageOffset);
        note_box(recording, command, to_image ? bytes : texels, to_image ? texels : bytes,
                 size_in(plane, region.imageSubresource, extent));
    }
    return recording.plain();
}

void CmdCopyBufferToImage(VkCommandBuffer handle, VkBuffer source, VkImage target, VkImageLayout layout, uint32_t count,
                          const VkBufferImageCopy* regions) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_buffer_copies(recording, source, target, true, Span(regions, count));
    recording.next.CmdCopyBufferToImage(step, source, target, layout, count, regions);
}
HOOK(CmdCopyBufferToImage);

void CmdCopyBufferToImage2(VkCommandBuffer handle, const VkCopyBufferToImageInfo2* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const Span regions(info->pRegions, info->regionCount);
    const VkCommandBuffer step = note_buffer_copies(recording, info->srcBuffer, info->dstImage, true, regions);
    recording.next.CmdCopyBufferToImage2(step, info);
}
HOOK(CmdCopyBufferToImage2);

void CmdCopyImageToBuffer(VkCommandBuffer handle, VkImage source, VkImageLayout layout, VkBuffer target, uint32_t count,
                          const VkBufferImageCopy* regions) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_buffer_copies(recording, target, source, false, Span(regions, count));
    recording.next.CmdCopyImageToBuffer(step, source, layout, target, count, regions);
}
HOOK(CmdCopyImageToBuffer);

void CmdCopyImageToBuffer2(VkCommandBuffer handle, const VkCopyImageToBufferInfo2* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const Span regions(info->pRegions, info->regionCount);
    const VkCommandBuffer step = note_buffer_copies(recording, info->dstBuffer, info->srcImage, false, regions);
    recording.next.CmdCopyImageToBuffer2(step, info);
}
HOOK(CmdCopyImageToBuffer2);

std::vector<Range> ranges_in(CommandBuffer& recording, VkImage image, const VkImageSubresourceRange& part) {
    std::vector<Range> found;
    for (const auto& plane : planes_in(recording, image, part.aspectMask)) {
        for (const Range& each : ranges_of(plane, part)) found.push_back(each);
    }
    return found;
}

// For a command that changes texels on their way, or whose two sides do not pair up plane by plane.
template <typename Region>
void note_subresources(CommandBuffer& recording, const char* command, VkImage source, VkImage target,
                       const Region& region) {
    auto ranges = [&](VkImage image, const VkImageSubresourceLayers& part) {
        return ranges_in(recording, image, {part.aspectMask, part.mipLevel, 1, part.baseArrayLayer, part.layerCount});
    };
    note_touched(recording, command, ranges(source, region.srcSubresource), ranges(target, region.dstSubresource));
}

template <typename Region>
VkCommandBuffer note_image_copies(CommandBuffer& recording, VkImage source, VkImage target,
                                  Span<const Region> regions) {
    for (const Region& region : regions) {
        const auto from = planes_in(recording, source, region.srcSubresource.aspectMask);
        const auto to = planes_in(recording, target, region.dstSubresource.aspectMask);
        if (from.size() != 1 || to.size() != 1 || *from[0]->why_unsupported) {
            note_subresources(recording, "vkCmdCopyImage", source, target, region);
            continue;
        }
        note_box(recording, "vkCmdCopyImage", box_in(from[0], region.srcSubresource, region.srcOffset),
                 box_in(to[0], region.dstSubresource, region.dstOffset),
                 size_in(*from[0]->plane, region.srcSubresource, region.extent));
    }
    return recording.plain();
}

void CmdCopyImage(VkCommandBuffer handle, VkImage source, VkImageLayout source_layout, VkImage target,
                  VkImageLayout target_layout, uint32_t count, const VkImageCopy* regions) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_image_copies(recording, source, target, Span(regions, count));
    recording.next.CmdCopyImage(step, source, source_layout, target, target_layout, count, regions);
}
HOOK(CmdCopyImage);

void CmdCopyImage2(VkCommandBuffer handle, const VkCopyImageInfo2* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const Span regions(info->pRegions, info->regionCount);
    recording.next.CmdCopyImage2(note_image_copies(recording, info->srcImage, info->dstImage, regions), info);
}
HOOK(CmdCopyImage2);

template <typename Region>
VkCommandBuffer note_conversions(CommandBuffer& recording, const char* command, VkImage source, VkImage target,
                                 const Region* regions, uint32_t count) {
    for (const Region& region : Span(regions, count)) note_subresources(recording, command, source, target, region);
    return recording.plain();
}

void CmdBlitImage(VkCommandBuffer handle, VkImage source, VkImageLayout source_layout, VkImage target,
                  VkImageLayout target_layout, uint32_t count, const VkImageBlit* regions, VkFilter filter) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_conversions(recording, "vkCmdBlitImage", source, target, regions, count);
    recording.next.CmdBlitImage(step, source, source_layout, target, target_layout, count, regions, filter);
}
HOOK(CmdBlitImage);

void CmdBlitImage2(VkCommandBuffer handle, const VkBlitImageInfo2* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_conversions(recording, "vkCmdBlitImage", info->srcImage, info->dstImage,
                                                  info->pRegions, info->regionCount);
    recording.next.CmdBlitImage2(step, info);
}
HOOK(CmdBlitImage2);

void CmdResolveImage(VkCommandBuffer handle, VkImage source, VkImageLayout source_layout, VkImage target,
                     VkImageLayout target_layout, uint32_t count, const VkImageResolve* regions) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_conversions(recording, "vkCmdResolveImage", source, target, regions, count);
    recording.next.CmdResolveImage(step, source, source_layout, target, target_layout, count, regions);
}
HOOK(CmdResolveImage);

void CmdResolveImage2(VkCommandBuffer handle, const VkResolveImageInfo2* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_conversions(recording, "vkCmdResolveImage", info->srcImage, info->dstImage,
                                                  info->pRegions, info->regionCount);
    recording.next.CmdResolveImage2(step, info);
}
HOOK(CmdResolveImage2);

VkCommandBuffer note_clears(CommandBuffer& recording, VkImage image, Span<const VkImageSubresourceRange> parts) {
    for (const VkImageSubresourceRange& part : parts) {
        for (const Range& each : ranges_in(recording, image, part)) {
            recording.add_event(Message("Update", 1).append(each.encoded()));
            recording.transfer(nullptr, each.buffer);
        }
    }
    return recording.plain();
}

void CmdClearColorImage(VkCommandBuffer handle, VkImage image, VkImageLayout layout, const VkClearColorValue* color,
                        uint32_t count, const VkImageSubresourceRange* parts) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.next.CmdClearColorImage(note_clears(recording, image, {parts, count}), image, layout, color, count,
                                      parts);
}
HOOK(CmdClearColorImage);

void CmdClearDepthStencilImage(VkCommandBuffer handle, VkImage image, VkImageLayout layout,
                               const VkClearDepthStencilValue* value, uint32_t count,
                               const VkImageSubresourceRange* parts) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_clears(recording, image, {parts, count});
    recording.next.CmdClearDepthStencilImage(step, image, layout, value, count, parts);
}
HOOK(CmdClearDepthStencilImage);

}  // namespace
