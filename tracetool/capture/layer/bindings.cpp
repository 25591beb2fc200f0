// The commands that set compute state: pipelines, descriptor sets, push descriptors and push constants.
#include "command_buffer.h"
#include "descriptor_writes.h"
#include "hooks.h"

namespace {

constexpr VkPipelineBindPoint COMPUTE = VK_PIPELINE_BIND_POINT_COMPUTE;

void CmdBindPipeline(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipeline pipeline) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    if (point == COMPUTE) recording.compute.pipeline = recording.device.pipelines.find(pipeline);
    recording.set_state({"pipeline", {uint64_t(point)}}, [=](const Functions& next, VkCommandBuffer step) {
        next.CmdBindPipeline(step, point, pipeline);
    });
}
HOOK(CmdBindPipeline);

void CmdBindShadersEXT(VkCommandBuffer handle, uint32_t count, const VkShaderStageFlagBits* stages,
                       const VkShaderEXT* shaders) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    for (uint32_t i = 0; i < count; i++) {
        if (stages[i] != VK_SHADER_STAGE_COMPUTE_BIT) continue;
        recording.compute.pipeline = shaders ? recording.device.shader_objects.find(shaders[i]) : nullptr;
    }
    recording.set_state({"shaders", {stages, stages + count}},
                        [stages = copy_of(stages, count), shaders = copy_of(shaders, count)](auto& next, auto step) {
                            next.CmdBindShadersEXT(step, stages.size(), stages.data(), data_or_null(shaders));
                        });
}
HOOK(CmdBindShadersEXT);

// Dynamic offsets are taken in the order of sets, bindings and elements.
void note_sets(CommandBuffer& recording, uint32_t index, const std::vector<VkDescriptorSet>& sets,
               const std::vector<uint32_t>& offsets) {
    auto offset = offsets.begin();
    for (VkDescriptorSet handle : sets) {
        BoundSet& bound = recording.compute.sets[index++] = {recording.device.descriptor_sets.find(handle)};
        if (!bound.set) continue;
        for (const auto& [number, binding] : bound.set->layout->bindings) {
            const bool is_dynamic = binding.type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC ||
                                    binding.type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC;
            for (uint32_t element = 0; is_dynamic && element < binding.count && offset != offsets.end(); element++) {
                bound.dynamic_offsets[{number, element}] = *offset++;
            }
        }
    }
}

void CmdBindDescriptorSets(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout, uint32_t first,
                           uint32_t count, const VkDescriptorSet* given, uint32_t offset_count,
                           const uint32_t* given_offsets) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const auto sets = copy_of(given, count);
    const auto offsets = copy_of(given_offsets, offset_count);
    if (point == COMPUTE) note_sets(recording, first, sets, offsets);
    recording.set_state({"sets", {uint64_t(point), first, count}}, [=](const Functions& next, VkCommandBuffer step) {
        next.CmdBindDescriptorSets(step, point, layout, first, count, sets.data(), offset_count, offsets.data());
    });
}
HOOK(CmdBindDescriptorSets);

void CmdBindDescriptorSets2(VkCommandBuffer handle, const VkBindDescriptorSetsInfo* given) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    if (given->pNext) {
        return recording.next.CmdBindDescriptorSets2(recording.set_unrepeatable_state("an extended set binding"),
                                                     given);
    }
    const auto sets = copy_of(given->pDescriptorSets, given->descriptorSetCount);
    const auto offsets = copy_of(given->pDynamicOffsets, given->dynamicOffsetCount);
    if (given->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT) note_sets(recording, given->firstSet, sets, offsets);
    recording.set_state({"sets by stage", {given->stageFlags, given->firstSet, given->descriptorSetCount}},
                        [=, info = *given](const Functions& next, VkCommandBuffer step) mutable {
                            info.pDescriptorSets = sets.data();
                            info.pDynamicOffsets = offsets.data();
                            next.CmdBindDescriptorSets2(step, &info);
                        });
}
HOOK(CmdBindDescriptorSets2);

std::string note_constants(CommandBuffer& recording, VkShaderStageFlags stages, uint32_t offset, uint32_t size,
                           const void* values) {
    std::string pushed(static_cast<const char*>(values), size);
    std::string& all = recording.compute.push_constants;
    if (stages & VK_SHADER_STAGE_COMPUTE_BIT) {
        all.resize(std::max<size_t>(all.size(), offset + size));
        all.replace(offset, size, pushed);
        std::string& states = recording.compute.word_states;
        states.resize(all.size() / 4, NOT_PUSHED);
        states.replace(offset / 4, size / 4, size / 4, PUSHED_SINCE_LAST_DISPATCH);
    }
    return pushed;
}

void CmdPushConstants(VkCommandBuffer handle, VkPipelineLayout layout, VkShaderStageFlags stages, uint32_t offset,
                      uint32_t size, const void* values) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const std::string pushed = note_constants(recording, stages, offset, size, values);
    recording.set_state({"constants", {stages, offset, size}}, [=](const Functions& next, VkCommandBuffer step) {
        next.CmdPushConstants(step, layout, stages, offset, size, pushed.data());
    });
}
HOOK(CmdPushConstants);

void CmdPushConstants2(VkCommandBuffer handle, const VkPushConstantsInfo* info) {
    if (!info->pNext)
        return CmdPushConstants(handle, info->layout, info->stageFlags, info->offset, info->size, info->pValues);
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.next.CmdPushConstants2(recording.set_unrepeatable_state("extended push constants"), info);
}
HOOK(CmdPushConstants2);

void CmdPushDataEXT(VkCommandBuffer handle, const VkPushDataInfoEXT* given) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    if (given->pNext) {
        return recording.next.CmdPushDataEXT(recording.set_unrepeatable_state("extended push data"), given);
    }
    const std::string pushed = note_constants(recording, VK_SHADER_STAGE_COMPUTE_BIT, given->offset,
                                              uint32_t(given->data.size), given->data.address);
    recording.set_state({"data", {given->offset, pushed.size()}},
                        [pushed, info = *given](const Functions& next, VkCommandBuffer step) mutable {
                            info.data.address = pushed.data();
                            next.CmdPushDataEXT(step, &info);
                        });
}
HOOK(CmdPushDataEXT);

// Pushes add to what was pushed before with the same layout. Each makes a new set, since earlier calls hold the old
// one.
void note_push(CommandBuffer& recording, VkPipelineLayout handle, uint32_t index, const DescriptorWrites& pushed) {
    auto layout = recording.device.pipeline_layouts.find(handle);
    BoundSet& bound = recording.compute.sets[index];
    if (!layout || index >= layout->sets.size() || !layout->sets[index]) {
        bound = {};
        return;
    }
    const bool adds = bound.is_pushed && bound.set->layout->bindings == layout->sets[index]->bindings;
    auto set = std::make_shared<DescriptorSet>(adds ? *bound.set : DescriptorSet{layout->sets[index]});
    Lock lock(recording.device.state);
    for (const auto& write : pushed.writes) apply_write(recording.device, *set, write);
    bound = {set, {}, true};
}

StateKey push_key(std::string_view kind, uint64_t target, uint32_t index, const DescriptorWrites& pushed) {
    StateKey key{kind, {target, index}};
    for (const auto& write : pushed.writes) {
        key.second.insert(key.second.end(), {write.dstBinding, write.dstArrayElement, write.descriptorCount});
    }
    return key;
}

void push(CommandBuffer& recording, VkPipelineBindPoint point, VkPipelineLayout layout, uint32_t index,
          std::shared_ptr<const DescriptorWrites> pushed) {
    if (point == COMPUTE) note_push(recording, layout, index, *pushed);
    if (pushed->writes.empty()) return;
    recording.set_state(push_key("push", point, index, *pushed), [=](const Functions& next, VkCommandBuffer step) {
        next.CmdPushDescriptorSet(step, point, layout, index, pushed->writes.size(), pushed->writes.data());
    });
}

constexpr const char* UNKNOWN_PUSH = "a push of an unusual kind of descriptor";

void CmdPushDescriptorSet(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout, uint32_t index,
                          uint32_t count, const VkWriteDescriptorSet* writes) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    auto pushed = std::make_shared<DescriptorWrites>(writes, count);
    if (pushed->is_whole) return push(recording, point, layout, index, pushed);
    recording.next.CmdPushDescriptorSet(recording.set_unrepeatable_state(UNKNOWN_PUSH), point, layout, index, count,
                                        writes);
}
HOOK(CmdPushDescriptorSet);

void CmdPushDescriptorSet2(VkCommandBuffer handle, const VkPushDescriptorSetInfo* given) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    auto pushed = std::make_shared<DescriptorWrites>(given->pDescriptorWrites, given->descriptorWriteCount);
    if (given->pNext || !pushed->is_whole) {
        return recording.next.CmdPushDescriptorSet2(recording.set_unrepeatable_state(UNKNOWN_PUSH), given);
    }
    if (given->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT) note_push(recording, given->layout, given->set, *pushed);
    VkPushDescriptorSetInfo info = *given;
    info.descriptorWriteCount = pushed->writes.size();
    info.pDescriptorWrites = pushed->writes.data();
    recording.set_state(push_key("push by stage", info.stageFlags, info.set, *pushed),
                        [info, pushed](auto& next, auto step) { next.CmdPushDescriptorSet2(step, &info); });
}
HOOK(CmdPushDescriptorSet2);

// Repeated as plain writes, since the application may destroy the template while it still records.
void CmdPushDescriptorSetWithTemplate(VkCommandBuffer handle, VkDescriptorUpdateTemplate with, VkPipelineLayout layout,
                                      uint32_t index, const void* data) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    auto update = recording.device.templates.find(with);
    auto pushed = update ? std::make_shared<DescriptorWrites>(*update, data) : nullptr;
    if (pushed && pushed->is_whole) return push(recording, update->bind_point, layout, index, pushed);
    const VkCommandBuffer step = recording.set_unrepeatable_state(UNKNOWN_PUSH);
    recording.next.CmdPushDescriptorSetWithTemplate(step, with, layout, index, data);
}
HOOK(CmdPushDescriptorSetWithTemplate);

void CmdPushDescriptorSetWithTemplate2(VkCommandBuffer handle, const VkPushDescriptorSetWithTemplateInfo* info) {
    if (!info->pNext) {
        return CmdPushDescriptorSetWithTemplate(handle, info->descriptorUpdateTemplate, info->layout, info->set,
                                                info->pData);
    }
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.next.CmdPushDescriptorSetWithTemplate2(recording.set_unrepeatable_state(UNKNOWN_PUSH), info);
}
HOOK(CmdPushDescriptorSetWithTemplate2);

}  // namespace
