// Where an image's texels lie in the plain layout, and how they are copied into it.
#include "images.h"

VkExtent3D Plane::extent_of(uint32_t level) const {
    auto at_level = [&](uint32_t length) { return std::max(length >> level, 1u); };
    return {at_level(extent.width), at_level(extent.height), at_level(extent.depth)};
}

VkDeviceSize Plane::row_size(uint32_t level) const {
    return VkDeviceSize(divide_up(extent_of(level).width, format.block.width)) * format.block_size;
}

VkDeviceSize Plane::slice_size(uint32_t level) const {
    return row_size(level) * divide_up(extent_of(level).height, format.block.height);
}

VkDeviceSize Plane::offset_of(uint32_t level, uint32_t layer) const {
    auto layer_size = [&](uint32_t each) { return slice_size(each) * extent_of(each).depth; };
    VkDeviceSize offset = layer ? layer * layer_size(level) : 0;
    for (uint32_t earlier = 0; earlier < level; earlier++) offset += layers * layer_size(earlier);
    return offset;
}

VkImageSubresourceRange Plane::resolved(VkImageSubresourceRange part) const {
    // With maintenance9, the layers of a 3D image's barrier are its slices.
    part.baseArrayLayer = std::min(part.baseArrayLayer, layers - 1);
    part.baseMipLevel = std::min(part.baseMipLevel, levels - 1);
    part.levelCount = std::min(part.levelCount, levels - part.baseMipLevel);
    part.layerCount = std::min(part.layerCount, layers - part.baseArrayLayer);
    return part;
}

void Plane::set_layout(const VkImageSubresourceRange& part, VkImageLayout layout) {
    for (uint32_t level = 0; level < part.levelCount; level++) {
        std::fill_n(&layouts[(part.baseMipLevel + level) * layers + part.baseArrayLayer], part.layerCount, layout);
    }
}

std::optional<VkImageLayout> Plane::layout_of(const VkImageSubresourceRange& part, bool after_render_passes) const {
    if (hides_layouts || (is_attachment && after_render_passes)) return {};
    const VkImageLayout first = layouts[part.baseMipLevel * layers + part.baseArrayLayer];
    for (uint32_t level = 0; level < part.levelCount; level++) {
        const VkImageLayout* row = &layouts[(part.baseMipLevel + level) * layers + part.baseArrayLayer];
        if (uint32_t(std::count(row, row + part.layerCount, first)) != part.layerCount) return VK_IMAGE_LAYOUT_MAX_ENUM;
    }
    if (is_external && first == VK_IMAGE_LAYOUT_UNDEFINED) return {};
    return first;
}

std::vector<Range> ranges_of(const std::shared_ptr<Buffer>& plane, const VkImageSubresourceRange& given) {
    const VkImageSubresourceRange part = plane->plane->resolved(given);
    std::vector<Range> ranges;
    for (uint32_t level = part.baseMipLevel; level < part.baseMipLevel + part.levelCount; level++) {
        const VkDeviceSize start = plane->plane->offset_of(level, part.baseArrayLayer);
        const VkDeviceSize size = plane->plane->offset_of(level, part.baseArrayLayer + part.layerCount) - start;
        if (!ranges.empty() && ranges.back().offset + ranges.back().size == start) {
            ranges.back().size += size;
        } else {
            ranges.push_back({plane, start, size});
        }
    }
    return ranges;
}

ImageRead::ImageRead(const Plane& plane, VkImageLayout layout, const VkBufferCopy& bytes, VkDeviceSize& buffer_size)
    : image_(plane.image), layout_(layout) {
    const bool has_own_layout =
        layout == VK_IMAGE_LAYOUT_DEPTH_READ_ONLY_OPTIMAL || layout == VK_IMAGE_LAYOUT_STENCIL_READ_ONLY_OPTIMAL ||
        layout == VK_IMAGE_LAYOUT_DEPTH_ATTACHMENT_OPTIMAL || layout == VK_IMAGE_LAYOUT_STENCIL_ATTACHMENT_OPTIMAL;
    const VkImageAspectFlags aspects = has_own_layout ? plane.format.aspect : plane.barrier_aspects;
    const bool is_readable = layout == VK_IMAGE_LAYOUT_GENERAL || layout == VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL;
    if (!is_readable) layout_ = VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL;
    const VkDeviceSize alignment = 4 * plane.format.block_size, end = bytes.srcOffset + bytes.size;

    uint32_t level = 0;
    for (VkDeviceSize at = bytes.srcOffset; at < end;) {
        while (plane.offset_of(level + 1) <= at) level++;
        const VkExtent3D extent = plane.extent_of(level);
        const VkDeviceSize row_size = plane.row_size(level), slice_size = plane.slice_size(level);
        const VkDeviceSize in_level = at - plane.offset_of(level), in_slice = in_level % slice_size;
        const uint32_t slice = uint32_t(in_level / slice_size), layer = slice / extent.depth;
        const VkDeviceSize size = std::min(end - at, slice_size - in_slice), skipped = in_slice % row_size;
        const uint32_t rows = uint32_t(divide_up(skipped + size, row_size));

        VkDeviceSize place = bytes.dstOffset + (at - bytes.srcOffset);
        if (place % alignment || rows * row_size != size) {
            const VkDeviceSize spare = divide_up(buffer_size, alignment) * alignment;
            moves_.push_back({spare + skipped, place, size});
            place = spare;
            buffer_size = spare + rows * row_size;
        }
        const uint32_t top = uint32_t(in_slice / row_size) * plane.format.block.height;
        const VkOffset3D corner{0, int32_t(top), int32_t(slice % extent.depth)};
        const VkExtent3D part{extent.width, std::min(rows * plane.format.block.height, extent.height - top), 1};
        rows_.push_back({place, 0, 0, {plane.format.aspect, level, layer, 1}, corner, part});
        if (!is_readable && (at == bytes.srcOffset || corner.z == 0)) {
            const uint32_t layers = plane.type == VK_IMAGE_TYPE_3D ? VK_REMAINING_ARRAY_LAYERS : 1;
            transitions_.push_back({VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                                    VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT, layout, layout_,
                                    VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED, image_,
                                    VkImageSubresourceRange{aspects, level, 1, layer, layers}});
        }
        at += size;
    }
}

void ImageRead::record(const Functions& next, VkCommandBuffer commands, VkBuffer target) const {
    const VkMemoryBarrier written{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_TRANSFER_WRITE_BIT,
                                  VK_ACCESS_TRANSFER_READ_BIT};
    std::vector<VkImageMemoryBarrier> transitions = transitions_;
    auto change_layouts = [&] {
        constexpr VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        next.CmdPipelineBarrier(commands, all, all, 0, 1, &written, 0, nullptr, uint32_t(transitions.size()),
                                transitions.data());
        for (VkImageMemoryBarrier& each : transitions) std::swap(each.oldLayout, each.newLayout);
    };
    if (!transitions.empty()) change_layouts();
    next.CmdCopyImageToBuffer(commands, image_, layout_, target, uint32_t(rows_.size()), rows_.data());
    if (!transitions.empty() || !moves_.empty()) change_layouts();
    if (!moves_.empty()) next.CmdCopyBuffer(commands, target, target, uint32_t(moves_.size()), moves_.data());
}
