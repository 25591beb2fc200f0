// Layouts, pools, sets and templates.
#include "descriptor_writes.h"
#include "device.h"
#include "hooks.h"

namespace {

VkResult CreateDescriptorSetLayout(VkDevice handle, const VkDescriptorSetLayoutCreateInfo* info,
                                   const VkAllocationCallbacks* allocator, VkDescriptorSetLayout* created) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.CreateDescriptorSetLayout(handle, info, allocator, created);
    if (result != VK_SUCCESS) return result;
    auto layout = std::make_shared<SetLayout>();
    layout->is_for_descriptor_buffers = info->flags & VK_DESCRIPTOR_SET_LAYOUT_CREATE_DESCRIPTOR_BUFFER_BIT_EXT;
    for (const auto& binding : Span(info->pBindings, info->bindingCount)) {
        layout->bindings[binding.binding] = {binding.descriptorType, binding.descriptorCount};
        if (!has_sampler(binding.descriptorType)) continue;
        for (VkSampler each : Span(binding.pImmutableSamplers, binding.descriptorCount)) {
            layout->bindings[binding.binding].immutable_samplers.push_back(device.samplers.find(each));
        }
    }
    if (layout->is_for_descriptor_buffers) device.descriptor_memory.lay_out(*layout, *created, *info);
    device.set_layouts.put(*created, layout);
    return result;
}
HOOK(CreateDescriptorSetLayout);

void DestroyDescriptorSetLayout(VkDevice handle, VkDescriptorSetLayout layout, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    device.set_layouts.take(layout);
    device.next.DestroyDescriptorSetLayout(handle, layout, allocator);
}
HOOK(DestroyDescriptorSetLayout);

VkResult CreatePipelineLayout(VkDevice handle, const VkPipelineLayoutCreateInfo* info,
                              const VkAllocationCallbacks* allocator, VkPipelineLayout* created) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.CreatePipelineLayout(handle, info, allocator, created);
    if (result != VK_SUCCESS) return result;
    auto layout = std::make_shared<PipelineLayout>();
    for (VkDescriptorSetLayout set : Span(info->pSetLayouts, info->setLayoutCount)) {
        layout->sets.push_back(device.set_layouts.find(set));
    }
    layout->push_ranges = copy_of(info->pPushConstantRanges, info->pushConstantRangeCount);
    device.pipeline_layouts.put(*created, layout);
    return result;
}
HOOK(CreatePipelineLayout);

void DestroyPipelineLayout(VkDevice handle, VkPipelineLayout layout, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    device.pipeline_layouts.take(layout);
    device.next.DestroyPipelineLayout(handle, layout, allocator);
}
HOOK(DestroyPipelineLayout);

VkResult AllocateDescriptorSets(VkDevice handle, const VkDescriptorSetAllocateInfo* info, VkDescriptorSet* sets) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.AllocateDescriptorSets(handle, info, sets);
    if (result != VK_SUCCESS) return result;
    auto pool = device.descriptor_pools.find(info->descriptorPool);
    if (!pool) device.descriptor_pools.put(info->descriptorPool, pool = std::make_shared<DescriptorPool>());
    for (uint32_t i = 0; i < info->descriptorSetCount; i++) {
        auto layout = device.set_layouts.find(info->pSetLayouts[i]);
        if (!layout) continue;
        device.descriptor_sets.put(sets[i], std::make_shared<DescriptorSet>(DescriptorSet{layout}));
        pool->sets.insert(sets[i]);
    }
    return result;
}
HOOK(AllocateDescriptorSets);

VkResult FreeDescriptorSets(VkDevice handle, VkDescriptorPool from, uint32_t count, const VkDescriptorSet* sets) {
    Device& device = Device::of(handle);
    if (auto pool = device.descriptor_pools.find(from)) {
        for (VkDescriptorSet set : Span(sets, count)) {
            device.descriptor_sets.take(set);
            pool->sets.erase(set);
        }
    }
    return device.next.FreeDescriptorSets(handle, from, count, sets);
}
HOOK(FreeDescriptorSets);

Device& forget_descriptor_pool(VkDevice handle, VkDescriptorPool emptied) {
    Device& device = Device::of(handle);
    if (auto pool = device.descriptor_pools.take(emptied)) {
        for (VkDescriptorSet set : pool->sets) device.descriptor_sets.take(set);
    }
    return device;
}

VkResult ResetDescriptorPool(VkDevice handle, VkDescriptorPool pool, VkDescriptorPoolResetFlags flags) {
    return forget_descriptor_pool(handle, pool).next.ResetDescriptorPool(handle, pool, flags);
}
HOOK(ResetDescriptorPool);

void DestroyDescriptorPool(VkDevice handle, VkDescriptorPool pool, const VkAllocationCallbacks* allocator) {
    forget_descriptor_pool(handle, pool).next.DestroyDescriptorPool(handle, pool, allocator);
}
HOOK(DestroyDescriptorPool);

void UpdateDescriptorSets(VkDevice handle, uint32_t write_count, const VkWriteDescriptorSet* writes,
                          uint32_t copy_count, const VkCopyDescriptorSet* copies) {
    Device& device = Device::of(handle);
    device.next.UpdateDescriptorSets(handle, write_count, writes, copy_count, copies);
    Lock lock(device.state);
    for (const auto& write : Span(writes, write_count)) {
        if (auto set = device.descriptor_sets.find(write.dstSet)) apply_write(device, *set, write);
    }
    for (const auto& copy : Span(copies, copy_count)) {
        auto source = device.descriptor_sets.find(copy.srcSet), target = device.descriptor_sets.find(copy.dstSet);
        if (source && target) apply_copy(*source, *target, copy);
    }
}
HOOK(UpdateDescriptorSets);

VkResult CreateDescriptorUpdateTemplate(VkDevice handle, const VkDescriptorUpdateTemplateCreateInfo* info,
                                        const VkAllocationCallbacks* allocator, VkDescriptorUpdateTemplate* created) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.CreateDescriptorUpdateTemplate(handle, info, allocator, created);
    if (result != VK_SUCCESS) return result;
    auto update = std::make_shared<UpdateTemplate>();
    update->entries = copy_of(info->pDescriptorUpdateEntries, info->descriptorUpdateEntryCount);
    update->bind_point = info->pipelineBindPoint;
    device.templates.put(*created, update);
    return result;
}
HOOK(CreateDescriptorUpdateTemplate);

void DestroyDescriptorUpdateTemplate(VkDevice handle, VkDescriptorUpdateTemplate update,
                                     const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    device.templates.take(update);
    device.next.DestroyDescriptorUpdateTemplate(handle, update, allocator);
}
HOOK(DestroyDescriptorUpdateTemplate);

void UpdateDescriptorSetWithTemplate(VkDevice handle, VkDescriptorSet target, VkDescriptorUpdateTemplate with,
                                     const void* data) {
    Device& device = Device::of(handle);
    device.next.UpdateDescriptorSetWithTemplate(handle, target, with, data);
    auto set = device.descriptor_sets.find(target);
    auto update = device.templates.find(with);
    if (!set || !update) return;
    const DescriptorWrites unpacked(*update, data);
    Lock lock(device.state);
    for (const auto& write : unpacked.writes) apply_write(device, *set, write);
}
HOOK(UpdateDescriptorSetWithTemplate);

}  // namespace
