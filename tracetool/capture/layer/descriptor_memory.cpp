#include "descriptor_memory.h"

#include "device.h"
#include "hooks.h"
#include "images.h"

void DescriptorMemory::query_sizes(const Instance& instance, VkPhysicalDevice physical,
                                   const VkDeviceCreateInfo& info) {
    auto query = [&](std::string_view extension, void* into) {
        const Span enabled(info.ppEnabledExtensionNames, info.enabledExtensionCount);
        if (!instance.get_properties2 || std::find(enabled.begin(), enabled.end(), extension) == enabled.end()) {
            return false;
        }
        VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, into};
        instance.get_properties2(physical, &properties);
        return true;
    };
    VkPhysicalDeviceDescriptorBufferPropertiesEXT of{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DESCRIPTOR_BUFFER_PROPERTIES_EXT};
    if (query(VK_EXT_DESCRIPTOR_BUFFER_EXTENSION_NAME, &of)) {
        auto* wide = find_in_chain<VkPhysicalDeviceFeatures2>(info.pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
        const VkPhysicalDeviceFeatures* features = wide ? &wide->features : info.pEnabledFeatures;
        const bool is_robust = features && features->robustBufferAccess;
        splits_combined_arrays_ = !of.combinedImageSamplerDescriptorSingleArray;
        buffer_sizes_ = {of.samplerDescriptorSize,
                         of.combinedImageSamplerDescriptorSize,
                         of.sampledImageDescriptorSize,
                         of.storageImageDescriptorSize,
                         is_robust ? of.robustUniformTexelBufferDescriptorSize : of.uniformTexelBufferDescriptorSize,
                         is_robust ? of.robustStorageTexelBufferDescriptorSize : of.storageTexelBufferDescriptorSize,
                         is_robust ? of.robustUniformBufferDescriptorSize : of.uniformBufferDescriptorSize,
                         is_robust ? of.robustStorageBufferDescriptorSize : of.storageBufferDescriptorSize};
    }
    if (query(VK_EXT_DESCRIPTOR_HEAP_EXTENSION_NAME, &heap_) && instance.get_descriptor_size) {
        for (uint32_t type = 0; type < heap_sizes.size(); type++) {
            if (type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER) continue;  // heaps have none
            heap_sizes[type] = instance.get_descriptor_size(physical, VkDescriptorType(type));
        }
    }
}

void DescriptorMemory::lay_out(SetLayout& layout, VkDescriptorSetLayout handle,
                               const VkDescriptorSetLayoutCreateInfo& info) const {
    if (info.flags & (VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT |
                      VK_DESCRIPTOR_SET_LAYOUT_CREATE_EMBEDDED_IMMUTABLE_SAMPLERS_BIT_EXT)) {
        return;
    }
    auto* choices = find_in_chain<VkMutableDescriptorTypeCreateInfoEXT>(
        info.pNext, VK_STRUCTURE_TYPE_MUTABLE_DESCRIPTOR_TYPE_CREATE_INFO_EXT);
    for (uint32_t i = 0; i < info.bindingCount; i++) {
        SetLayout::Binding& binding = layout.bindings[info.pBindings[i].binding];
        if (!binding.count) continue;
        device_.next.GetDescriptorSetLayoutBindingOffsetEXT(device_.handle, handle, info.pBindings[i].binding,
                                                            &binding.offset);
        Span<const VkDescriptorType> types(&binding.type, 1);
        if (binding.type == VK_DESCRIPTOR_TYPE_MUTABLE_EXT && choices && i < choices->mutableDescriptorTypeListCount) {
            const VkMutableDescriptorTypeListEXT& list = choices->pMutableDescriptorTypeLists[i];
            types = {list.pDescriptorTypes, list.descriptorTypeCount};
        }
        for (size_t type : types) {
            const bool is_split = type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER && splits_combined_arrays_;
            if (type >= buffer_sizes_.size() || (is_split && binding.count > 1)) {
                binding.stride = 0;
                break;
            }
            binding.stride = std::max(binding.stride, buffer_sizes_[type]);
        }
    }
}

void DescriptorMemory::announce_mappings(const Pipeline& pipeline, const void* chain) const {
    auto* given = find_in_chain<VkShaderDescriptorSetAndBindingMappingInfoEXT>(
        chain, VK_STRUCTURE_TYPE_SHADER_DESCRIPTOR_SET_AND_BINDING_MAPPING_INFO_EXT);
    const Span mappings(given ? given->pMappings : nullptr, given ? given->mappingCount : 0);
    Message message("mapped", 5);
    message.number(pipeline.id).number(heap_.samplerDescriptorSize).number(heap_.imageDescriptorSize);
    message.number(heap_.bufferDescriptorSize).list(mappings.count);
    for (const VkDescriptorSetAndBindingMappingEXT& each : mappings) {
        const VkDescriptorMappingSourceDataEXT& data = each.sourceData;
        const VkSamplerCreateInfo* samplers[] = {data.constantOffset.pEmbeddedSampler, data.pushIndex.pEmbeddedSampler,
                                                 data.indirectIndex.pEmbeddedSampler,
                                                 data.indirectIndexArray.pEmbeddedSampler};
        const bool may_have_sampler = each.source <= VK_DESCRIPTOR_MAPPING_SOURCE_HEAP_WITH_INDIRECT_INDEX_ARRAY_EXT &&
                                      each.resourceMask & (VK_SPIRV_RESOURCE_TYPE_SAMPLER_BIT_EXT |
                                                           VK_SPIRV_RESOURCE_TYPE_COMBINED_SAMPLED_IMAGE_BIT_EXT);
        const VkSamplerCreateInfo* sampler = may_have_sampler ? samplers[each.source] : nullptr;
        message.list(8).number(each.descriptorSet).number(each.firstBinding).number(each.bindingCount);
        message.number(each.resourceMask).number(each.source);
        message.bytes({reinterpret_cast<const char*>(&data), sizeof data});
        message.bytes(sampler ? describe_sampler(*sampler) : "").flag(each.pNext);
    }
    device_.link.tell(message);
}

void DescriptorMemory::announce(VkDescriptorType type, const void* bytes, size_t size, const Descriptor& meaning,
                                bool is_for_heap) {
    if (!device_.is_recording()) return;
    const Buffer* plane = meaning.buffer.get();
    if (plane && plane->plane) {
        Lock lock(device_.state);
        views[{plane->id, meaning.view->description}] = meaning.view;
    }
    Message message("described", 10);
    message.flag(is_for_heap).number(type).bytes({static_cast<const char*>(bytes), size});
    message.number(plane ? plane->id : 0).number(meaning.offset).number(meaning.size);
    message.bytes(meaning.view ? meaning.view->description : "").bytes(meaning.sampler ? *meaning.sampler : "");
    device_.link.tell_later(message.number(uint32_t(meaning.layout)).bytes(plane ? plane->why_unsupported : ""));
}

namespace {

Descriptor image_meaning(const std::shared_ptr<const View>& view, VkImageLayout layout) {
    if (!view) return {};
    return {view->range.buffer, view->range.offset, view->range.size, false, view, layout};
}

Descriptor texel_meaning(Device& device, VkFormat format, VkDeviceAddress address, VkDeviceSize size) {
    auto view = std::make_shared<View>(texel_view(device, format, {nullptr, address, size}));
    return image_meaning(view, VK_IMAGE_LAYOUT_UNDEFINED);
}

void GetDescriptorEXT(VkDevice handle, const VkDescriptorGetInfoEXT* info, size_t size, void* bytes) {
    Device& device = Device::of(handle);
    device.next.GetDescriptorEXT(handle, info, size, bytes);
    // Each member of the union is a pointer, which is null for a null descriptor.
    const VkDescriptorImageInfo* image = info->data.pSampledImage;
    const VkDescriptorAddressInfoEXT* range = info->data.pStorageBuffer;
    Descriptor meaning;
    switch (info->type) {
    case VK_DESCRIPTOR_TYPE_SAMPLER: meaning.sampler = device.samplers.find(*info->data.pSampler); break;
    case VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER:
    case VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE:
    case VK_DESCRIPTOR_TYPE_STORAGE_IMAGE:
        if (image) meaning = image_meaning(device.image_views.find(image->imageView), image->imageLayout);
        if (image && info->type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER) {
            meaning.sampler = device.samplers.find(image->sampler);
        }
        break;
    case VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER:
    case VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER:
        if (range && range->address) meaning = texel_meaning(device, range->format, range->address, range->range);
        break;
    case VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER:
    case VK_DESCRIPTOR_TYPE_STORAGE_BUFFER:
        if (range && range->address) meaning = {nullptr, range->address, range->range};
        break;
    default: return;
    }
    device.descriptor_memory.announce(info->type, bytes, size, meaning, false);
}
HOOK(GetDescriptorEXT);

VkResult WriteSamplerDescriptorsEXT(VkDevice handle, uint32_t count, const VkSamplerCreateInfo* infos,
                                    const VkHostAddressRangeEXT* targets) {
    Device& device = Device::of(handle);
    TRY(device.next.WriteSamplerDescriptorsEXT(handle, count, infos, targets));
    const size_t size = device.descriptor_memory.heap_sizes[VK_DESCRIPTOR_TYPE_SAMPLER];
    for (uint32_t i = 0; i < count; i++) {
        Descriptor meaning;
        meaning.sampler = std::make_shared<std::string>(describe_sampler(infos[i]));
        device.descriptor_memory.announce(VK_DESCRIPTOR_TYPE_SAMPLER, targets[i].address,
                                          std::min(size, targets[i].size), meaning, true);
    }
    return VK_SUCCESS;
}
HOOK(WriteSamplerDescriptorsEXT);

VkResult WriteResourceDescriptorsEXT(VkDevice handle, uint32_t count, const VkResourceDescriptorInfoEXT* infos,
                                     const VkHostAddressRangeEXT* targets) {
    Device& device = Device::of(handle);
    TRY(device.next.WriteResourceDescriptorsEXT(handle, count, infos, targets));
    for (uint32_t i = 0; i < count; i++) {
        const VkResourceDescriptorDataEXT& data = infos[i].data;
        Descriptor meaning;
        switch (infos[i].type) {
        case VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE:
        case VK_DESCRIPTOR_TYPE_STORAGE_IMAGE:
            if (data.pImage) meaning = image_meaning(image_view(device, *data.pImage->pView), data.pImage->layout);
            break;
        case VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER:
        case VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER:
            if (auto* texels = data.pTexelBuffer) {
                const auto [address, size] = texels->addressRange;
                meaning = texel_meaning(device, texels->format, address, size);
            }
            break;
        case VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER:
        case VK_DESCRIPTOR_TYPE_STORAGE_BUFFER:
            if (data.pAddressRange) meaning = {nullptr, data.pAddressRange->address, data.pAddressRange->size};
            break;
        default: continue;
        }
        const size_t size = std::min(device.descriptor_memory.heap_sizes[infos[i].type], targets[i].size);
        device.descriptor_memory.announce(infos[i].type, targets[i].address, size, meaning, true);
    }
    return VK_SUCCESS;
}
HOOK(WriteResourceDescriptorsEXT);

}  // namespace
