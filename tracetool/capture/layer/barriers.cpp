// The commands that order other commands: barriers, VkEvents, render passes and queries.
#include "command_buffer.h"
#include "hooks.h"
#include "images.h"

namespace {

class Dependencies {
public:
    explicit Dependencies(Device& device) : device_(device) {}
    explicit Dependencies(CommandBuffer& recording) : device_(recording.device), recording_(&recording) {}

    void add(const VkMemoryBarrier2& masks, const Range& range = {}, const char* layout_change = nullptr) {
        list_.map(layout_change ? 6 : 5);
        if (layout_change) list_.text("layout_change").text(layout_change);
        list_.text("source_stages").number(masks.srcStageMask).text("source_access").number(masks.srcAccessMask);
        list_.text("target_stages").number(masks.dstStageMask).text("target_access").number(masks.dstAccessMask);
        list_.text("range").append(range.has_known_memory() ? range.encoded() : Message().nothing());
        count_++;
    }

    // In the first version the stages are the command's, and hold even if it has no barrier for memory.
    void add(VkPipelineStageFlags source, VkPipelineStageFlags target, Span<const VkMemoryBarrier> memory,
             Span<const VkBufferMemoryBarrier> buffers, Span<const VkImageMemoryBarrier> images) {
        for (const auto& each : memory) add({{}, {}, source, each.srcAccessMask, target, each.dstAccessMask});
        for (const auto& each : buffers) {
            add({{}, {}, source, each.srcAccessMask, target, each.dstAccessMask}, range_of(each));
        }
        for (const auto& each : images)
            add_image({{}, {}, source, each.srcAccessMask, target, each.dstAccessMask}, each);
        if (!count_) add({{}, {}, source, 0, target, 0});
    }

    void add(const VkDependencyInfo& info) {
        for (const auto& each : Span(info.pMemoryBarriers, info.memoryBarrierCount)) add(each);
        for (const auto& each : Span(info.pBufferMemoryBarriers, info.bufferMemoryBarrierCount)) {
            add(masks_of(each), range_of(each));
        }
        for (const auto& each : Span(info.pImageMemoryBarriers, info.imageMemoryBarrierCount)) {
            add_image(masks_of(each), each);
        }
        // A barrier for a range of device addresses counts as one for all memory.
        if (auto* ranges = find_in_chain<VkMemoryRangeBarriersInfoKHR>(
                info.pNext, VK_STRUCTURE_TYPE_MEMORY_RANGE_BARRIERS_INFO_KHR)) {
            for (const auto& each : Span(ranges->pMemoryRangeBarriers, ranges->memoryRangeBarrierCount)) {
                add(masks_of(each));
            }
        }
    }

    Message event(Span<const VkEvent> after = {nullptr, 0}) const {
        Message event("Barrier", 2);
        event.list(count_).append(list_).list(after.count);
        for (VkEvent each : after) event.object(Kind::EVENT, uint64_t(each));
        return event;
    }

    template <typename Barrier>
    static VkMemoryBarrier2 masks_of(const Barrier& given) {
        return {{}, {}, given.srcStageMask, given.srcAccessMask, given.dstStageMask, given.dstAccessMask};
    }

private:
    template <typename Barrier>
    void add_image(const VkMemoryBarrier2& masks, const Barrier& barrier) {
        auto image = device_.images.find(barrier.image);
        const auto planes = image ? image->planes_with(barrier.subresourceRange.aspectMask) : Image().planes;
        if (planes.empty()) add({{}, {}, masks.srcStageMask, 0, masks.dstStageMask, 0});
        // The two barriers of a transfer between queue families state one change, which happens between them.
        const bool changes =
            barrier.oldLayout != barrier.newLayout && barrier.srcQueueFamilyIndex == barrier.dstQueueFamilyIndex;
        const bool discards = changes && barrier.oldLayout == VK_IMAGE_LAYOUT_UNDEFINED;
        for (const auto& plane : planes) {
            for (const Range& range : ranges_of(plane, barrier.subresourceRange)) {
                add(masks, range, discards ? "discards" : changes ? "keeps" : nullptr);
            }
            // Equal layouts mean something only when the image changes hands, perhaps from another API.
            const bool stays = barrier.srcQueueFamilyIndex == barrier.dstQueueFamilyIndex ||
                               barrier.newLayout == VK_IMAGE_LAYOUT_UNDEFINED;
            if (barrier.oldLayout == barrier.newLayout && (stays || plane->plane->is_plain)) continue;
            recording_->change_layout(
                {plane->plane, plane->plane->resolved(barrier.subresourceRange), barrier.newLayout});
            if (discards) recording_->transfer(nullptr, plane);
        }
    }

    template <typename Barrier>
    Range range_of(const Barrier& barrier) const {
        return {device_.buffers.find(barrier.buffer), barrier.offset, barrier.size};
    }

    Device& device_;
    CommandBuffer* recording_ = nullptr;  // of a command, which alone can have image barriers
    Message list_;
    size_t count_ = 0;
};

void CmdPipelineBarrier(VkCommandBuffer handle, VkPipelineStageFlags source, VkPipelineStageFlags target,
                        VkDependencyFlags flags, uint32_t memory_count, const VkMemoryBarrier* memory,
                        uint32_t buffer_count, const VkBufferMemoryBarrier* buffers, uint32_t image_count,
                        const VkImageMemoryBarrier* images) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    Dependencies dependencies(recording);
    dependencies.add(source, target, {memory, memory_count}, {buffers, buffer_count}, {images, image_count});
    recording.next.CmdPipelineBarrier(recording.add_event(dependencies.event()), source, target, flags, memory_count,
                                      memory, buffer_count, buffers, image_count, images);
}
HOOK(CmdPipelineBarrier);

void CmdPipelineBarrier2(VkCommandBuffer handle, const VkDependencyInfo* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    Dependencies dependencies(recording);
    dependencies.add(*info);
    recording.next.CmdPipelineBarrier2(recording.add_event(dependencies.event()), info);
}
HOOK(CmdPipelineBarrier2);

void CmdWaitEvents(VkCommandBuffer handle, uint32_t count, const VkEvent* events, VkPipelineStageFlags source,
                   VkPipelineStageFlags target, uint32_t memory_count, const VkMemoryBarrier* memory,
                   uint32_t buffer_count, const VkBufferMemoryBarrier* buffers, uint32_t image_count,
                   const VkImageMemoryBarrier* images) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    Dependencies dependencies(recording);
    dependencies.add(source, target, {memory, memory_count}, {buffers, buffer_count}, {images, image_count});
    recording.next.CmdWaitEvents(recording.add_event(dependencies.event({events, count})), count, events, source,
                                 target, memory_count, memory, buffer_count, buffers, image_count, images);
}
HOOK(CmdWaitEvents);

void CmdWaitEvents2(VkCommandBuffer handle, uint32_t count, const VkEvent* events, const VkDependencyInfo* infos) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    for (uint32_t i = 0; i < count; i++) {
        Dependencies dependencies(recording);
        dependencies.add(infos[i]);
        recording.add_event(dependencies.event({&events[i], 1}));
    }
    recording.next.CmdWaitEvents2(recording.plain(), count, events, infos);
}
HOOK(CmdWaitEvents2);

Message set_event(VkEvent event, bool on_host) {
    return Message("SetEvent", 2).object(Kind::EVENT, uint64_t(event)).flag(on_host);
}

void CmdSetEvent(VkCommandBuffer handle, VkEvent event, VkPipelineStageFlags stages) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.next.CmdSetEvent(recording.add_event(set_event(event, false)), event, stages);
}
HOOK(CmdSetEvent);

void CmdSetEvent2(VkCommandBuffer handle, VkEvent event, const VkDependencyInfo* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.next.CmdSetEvent2(recording.add_event(set_event(event, false)), event, info);
}
HOOK(CmdSetEvent2);

VkResult SetEvent(VkDevice handle, VkEvent event) {
    Device& device = Device::of(handle);
    device.host_events.add(set_event(event, true));
    return device.next.SetEvent(handle, event);
}
HOOK(SetEvent);

VkMemoryBarrier2 subpass_masks(const VkSubpassDependency& given) { return Dependencies::masks_of(given); }

VkMemoryBarrier2 subpass_masks(const VkSubpassDependency2& given) {
    auto* wide = find_in_chain<VkMemoryBarrier2>(given.pNext, VK_STRUCTURE_TYPE_MEMORY_BARRIER_2);
    return wide ? *wide : Dependencies::masks_of(given);
}

// Dependencies between subpasses count from the start of the pass, since the trace has no details of its draws.
template <typename Info>
void note_render_pass(Device& device, VkRenderPass pass, const Info& info) {
    device.has_render_passes = true;
    Dependencies start(device), end(device);
    for (const auto& each : Span(info.pDependencies, info.dependencyCount)) {
        (each.dstSubpass == VK_SUBPASS_EXTERNAL ? end : start).add(subpass_masks(each));
    }
    if (!info.dependencyCount) return;
    device.render_passes.put(pass, std::make_shared<RenderPass>(RenderPass{start.event(), end.event()}));
}

VkResult CreateRenderPass(VkDevice handle, const VkRenderPassCreateInfo* info, const VkAllocationCallbacks* allocator,
                          VkRenderPass* created) {
    Device& device = Device::of(handle);
    TRY(device.next.CreateRenderPass(handle, info, allocator, created));
    note_render_pass(device, *created, *info);
    return VK_SUCCESS;
}
HOOK(CreateRenderPass);

VkResult CreateRenderPass2(VkDevice handle, const VkRenderPassCreateInfo2* info, const VkAllocationCallbacks* allocator,
                           VkRenderPass* created) {
    Device& device = Device::of(handle);
    TRY(device.next.CreateRenderPass2(handle, info, allocator, created));
    note_render_pass(device, *created, *info);
    return VK_SUCCESS;
}
HOOK(CreateRenderPass2);

void DestroyRenderPass(VkDevice handle, VkRenderPass pass, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    device.render_passes.take(pass);
    device.next.DestroyRenderPass(handle, pass, allocator);
}
HOOK(DestroyRenderPass);

}  // namespace
