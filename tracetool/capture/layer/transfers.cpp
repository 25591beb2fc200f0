// The transfer commands whose buffers the layer can name.
#include "command_buffer.h"
#include "hooks.h"

namespace {

Range range_in(CommandBuffer& recording, VkBuffer buffer, VkDeviceSize offset = 0, VkDeviceSize size = VK_WHOLE_SIZE) {
    return {recording.device.buffers.find(buffer), offset, size};
}

template <typename Region>
VkCommandBuffer note_copies(CommandBuffer& recording, VkBuffer from, VkBuffer to, Span<const Region> regions) {
    Range source = range_in(recording, from), target = range_in(recording, to);
    if (!source.has_known_memory() || !target.has_known_memory()) return recording.unrecorded("vkCmdCopyBuffer");
    for (const Region& region : regions) {
        source.offset = region.srcOffset;
        target.offset = region.dstOffset;
        source.size = target.size = region.size;
        recording.add_event(Message("Copy", 2).append(source.encoded()).append(target.encoded()));
    }
    return recording.transfer(source.buffer, target.buffer);
}

void CmdCopyBuffer(VkCommandBuffer handle, VkBuffer source, VkBuffer target, uint32_t count,
                   const VkBufferCopy* regions) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_copies(recording, source, target, Span(regions, count));
    recording.next.CmdCopyBuffer(step, source, target, count, regions);
}
HOOK(CmdCopyBuffer);

void CmdCopyBuffer2(VkCommandBuffer handle, const VkCopyBufferInfo2* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const Span regions(info->pRegions, info->regionCount);
    recording.next.CmdCopyBuffer2(note_copies(recording, info->srcBuffer, info->dstBuffer, regions), info);
}
HOOK(CmdCopyBuffer2);

VkCommandBuffer note_fill(CommandBuffer& recording, Range target, uint32_t word) {
    if (!target.has_known_memory()) return recording.unrecorded("vkCmdFillBuffer");
    if (target.size == VK_WHOLE_SIZE) target.size = (target.buffer->size - target.offset) / sizeof word * sizeof word;
    recording.add_event(Message("Fill", 2).append(target.encoded()).number(word));
    return recording.transfer(nullptr, target.buffer);
}

void CmdFillBuffer(VkCommandBuffer handle, VkBuffer target, VkDeviceSize offset, VkDeviceSize size, uint32_t word) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_fill(recording, range_in(recording, target, offset, size), word);
    recording.next.CmdFillBuffer(step, target, offset, size, word);
}
HOOK(CmdFillBuffer);

VkCommandBuffer note_update(CommandBuffer& recording, const Range& target) {
    if (!target.has_known_memory()) return recording.unrecorded("vkCmdUpdateBuffer");
    recording.add_event(Message("Update", 1).append(target.encoded()));
    return recording.transfer(nullptr, target.buffer);
}

void CmdUpdateBuffer(VkCommandBuffer handle, VkBuffer target, VkDeviceSize offset, VkDeviceSize size,
                     const void* data) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = note_update(recording, range_in(recording, target, offset, size));
    recording.next.CmdUpdateBuffer(step, target, offset, size, data);
}
HOOK(CmdUpdateBuffer);

}  // namespace
