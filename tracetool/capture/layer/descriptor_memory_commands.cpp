// The commands that bind descriptor buffers and descriptor heaps.
#include <utility>

#include "command_buffer.h"
#include "hooks.h"

namespace {

// A copy of a binding's chain, which has at most these two.
struct BufferBindingChain {
    VkDescriptorBufferBindingPushDescriptorBufferHandleEXT for_pushes;
    VkBufferUsageFlags2CreateInfo usage;

    bool take(VkDescriptorBufferBindingInfoEXT& info) {
        auto* node = static_cast<const VkBaseInStructure*>(std::exchange(info.pNext, nullptr));
        auto link = [&](auto& copy) {
            copy = *reinterpret_cast<const std::remove_reference_t<decltype(copy)>*>(node);
            copy.pNext = std::exchange(info.pNext, &copy);
        };
        for (; node; node = node->pNext) {
            if (node->sType == VK_STRUCTURE_TYPE_BUFFER_USAGE_FLAGS_2_CREATE_INFO) {
                link(usage);
            } else if (node->sType == VK_STRUCTURE_TYPE_DESCRIPTOR_BUFFER_BINDING_PUSH_DESCRIPTOR_BUFFER_HANDLE_EXT) {
                link(for_pushes);
            } else {
                return false;
            }
        }
        return true;
    }
};

constexpr std::string_view OFFSETS = "descriptor buffer offsets";
constexpr const char* EXTENDED = "an extended binding of descriptor buffers or heaps";

void CmdBindDescriptorBuffersEXT(VkCommandBuffer handle, uint32_t count,
                                 const VkDescriptorBufferBindingInfoEXT* given) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    auto infos = copy_of(given, count);
    auto chains = std::make_shared<std::vector<BufferBindingChain>>(count);
    std::vector<VkDeviceAddress> addresses;
    for (uint32_t i = 0; i < count; i++) {
        if (!(*chains)[i].take(infos[i])) {
            return recording.next.CmdBindDescriptorBuffersEXT(recording.set_unrepeatable_state(EXTENDED), count, given);
        }
        addresses.push_back(given[i].address);
    }
    // This ends the offsets that were set, and a later step must not set them before it has any buffers.
    recording.drop_state(OFFSETS);
    for (auto& [index, bound] : recording.compute.sets) {
        if (bound.address) bound.address = 0;
    }
    recording.compute.descriptor_buffers = addresses;
    recording.set_state({"descriptor buffers", {}}, [infos, chains](const Functions& next, VkCommandBuffer step) {
        next.CmdBindDescriptorBuffersEXT(step, infos.size(), infos.data());
    });
}
HOOK(CmdBindDescriptorBuffersEXT);

BoundSet& bind_empty_set(CommandBuffer& recording, VkPipelineLayout handle, uint32_t index) {
    auto layout = recording.device.pipeline_layouts.find(handle);
    BoundSet& bound = recording.compute.sets[index] = {};
    if (layout && index < layout->sets.size() && layout->sets[index]) {
        bound.set = std::make_shared<DescriptorSet>(DescriptorSet{layout->sets[index]});
    }
    return bound;
}

void note_offsets(CommandBuffer& recording, VkPipelineLayout layout, uint32_t first,
                  const std::vector<uint32_t>& indices, const std::vector<VkDeviceSize>& offsets) {
    const std::vector<VkDeviceAddress>& buffers = recording.compute.descriptor_buffers;
    for (uint32_t i = 0; i < indices.size(); i++) {
        const VkDeviceAddress address = indices[i] < buffers.size() ? buffers[indices[i]] + offsets[i] : 0;
        bind_empty_set(recording, layout, first + i).address = address;
    }
}

void CmdSetDescriptorBufferOffsetsEXT(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout,
                                      uint32_t first, uint32_t count, const uint32_t* given_indices,
                                      const VkDeviceSize* given_offsets) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const auto indices = copy_of(given_indices, count);
    const auto offsets = copy_of(given_offsets, count);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) note_offsets(recording, layout, first, indices, offsets);
    recording.set_state({OFFSETS, {uint64_t(point), first, count}}, [=](const Functions& next, VkCommandBuffer step) {
        next.CmdSetDescriptorBufferOffsetsEXT(step, point, layout, first, count, indices.data(), offsets.data());
    });
}
HOOK(CmdSetDescriptorBufferOffsetsEXT);

void CmdSetDescriptorBufferOffsets2EXT(VkCommandBuffer handle, const VkSetDescriptorBufferOffsetsInfoEXT* given) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    if (given->pNext) {
        return recording.next.CmdSetDescriptorBufferOffsets2EXT(recording.set_unrepeatable_state(EXTENDED), given);
    }
    const auto indices = copy_of(given->pBufferIndices, given->setCount);
    const auto offsets = copy_of(given->pOffsets, given->setCount);
    if (given->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT) {
        note_offsets(recording, given->layout, given->firstSet, indices, offsets);
    }
    // The last number tells stages from a bind point.
    recording.set_state({OFFSETS, {given->stageFlags, given->firstSet, given->setCount, 2}},
                        [=, info = *given](const Functions& next, VkCommandBuffer step) mutable {
                            info.pBufferIndices = indices.data();
                            info.pOffsets = offsets.data();
                            next.CmdSetDescriptorBufferOffsets2EXT(step, &info);
                        });
}
HOOK(CmdSetDescriptorBufferOffsets2EXT);

void CmdBindDescriptorBufferEmbeddedSamplersEXT(VkCommandBuffer handle, VkPipelineBindPoint point,
                                                VkPipelineLayout layout, uint32_t set) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) bind_empty_set(recording, layout, set);
    recording.set_state({"embedded", {uint64_t(point), set}}, [=](const Functions& next, VkCommandBuffer step) {
        next.CmdBindDescriptorBufferEmbeddedSamplersEXT(step, point, layout, set);
    });
}
HOOK(CmdBindDescriptorBufferEmbeddedSamplersEXT);

void CmdBindDescriptorBufferEmbeddedSamplers2EXT(VkCommandBuffer handle,
                                                 const VkBindDescriptorBufferEmbeddedSamplersInfoEXT* given) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    if (given->pNext) {
        const VkCommandBuffer step = recording.set_unrepeatable_state(EXTENDED);
        return recording.next.CmdBindDescriptorBufferEmbeddedSamplers2EXT(step, given);
    }
    if (given->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT) bind_empty_set(recording, given->layout, given->set);
    recording.set_state({"embedded by stage", {given->stageFlags, given->set}}, [info = *given](auto& next, auto step) {
        next.CmdBindDescriptorBufferEmbeddedSamplers2EXT(step, &info);
    });
}
HOOK(CmdBindDescriptorBufferEmbeddedSamplers2EXT);

void bind_heap(VkCommandBuffer handle, const VkBindHeapInfoEXT* given, uint32_t which,
               PFN_vkCmdBindResourceHeapEXT Functions::* bind) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    if (given->pNext) return (recording.next.*bind)(recording.set_unrepeatable_state(EXTENDED), given);
    recording.compute.heaps[which] = *given;
    recording.set_state({HEAP_STATE, {which}},
                        [bind, info = *given](auto& next, auto step) { (next.*bind)(step, &info); });
}

void CmdBindResourceHeapEXT(VkCommandBuffer handle, const VkBindHeapInfoEXT* info) {
    bind_heap(handle, info, 0, &Functions::CmdBindResourceHeapEXT);
}
HOOK(CmdBindResourceHeapEXT);

void CmdBindSamplerHeapEXT(VkCommandBuffer handle, const VkBindHeapInfoEXT* info) {
    bind_heap(handle, info, 1, &Functions::CmdBindSamplerHeapEXT);
}
HOOK(CmdBindSamplerHeapEXT);

}  // namespace
