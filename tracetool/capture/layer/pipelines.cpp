// Shader modules, compute pipelines and shader objects. The collector hears of each before the driver compiles it,
// so that it has the shader if the compiler crashes.
#include "device.h"
#include "hooks.h"
#include "threads.h"

namespace {

// What compute pipelines and shader objects have in common.
struct Source {
    std::string_view code;  // empty if the application gave no SPIR-V
    const char* entry = "";
    const VkSpecializationInfo* specialization = nullptr;
    const void* stage_chain = nullptr;
    const void* pipeline_chain = nullptr;
    bool allows_varying_subgroups = false;
    bool requires_full_subgroups = false;
    bool indexing_64bit = false;
    std::vector<VkPushConstantRange> push_ranges;
};

void announce(Device& device, const Pipeline& pipeline, const Source& source) {
    Message message("compiling", 12);
    message.number(pipeline.id).bytes(source.code).bytes(source.entry ? source.entry : "");

    const VkSpecializationInfo constants = source.specialization ? *source.specialization : VkSpecializationInfo{};
    message.list(constants.mapEntryCount);
    for (const VkSpecializationMapEntry& entry : Span(constants.pMapEntries, constants.mapEntryCount)) {
        const std::string_view data(static_cast<const char*>(constants.pData), constants.dataSize);
        message.list(2)
            .number(entry.constantID)
            .bytes(data.substr(std::min<size_t>(entry.offset, data.size()), entry.size));
    }

    auto* required = find_in_chain<VkPipelineShaderStageRequiredSubgroupSizeCreateInfo>(
        source.stage_chain, VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
    message.number(required ? required->requiredSubgroupSize : 0);
    message.flag(source.allows_varying_subgroups).flag(source.requires_full_subgroups);

    constexpr VkStructureType type = VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO;
    auto* robustness = find_in_chain<VkPipelineRobustnessCreateInfo>(source.stage_chain, type);
    if (!robustness) robustness = find_in_chain<VkPipelineRobustnessCreateInfo>(source.pipeline_chain, type);
    message.number(robustness ? robustness->storageBuffers : 0).number(robustness ? robustness->uniformBuffers : 0);
    message.number(robustness ? robustness->images : 0);

    // At most one range of a layout has the compute stage.
    auto computes = [](const VkPushConstantRange& range) { return range.stageFlags & VK_SHADER_STAGE_COMPUTE_BIT; };
    auto range = std::find_if(source.push_ranges.begin(), source.push_ranges.end(), computes);
    message.list(range != source.push_ranges.end());
    if (range != source.push_ranges.end()) message.list(2).number(range->offset).number(range->size);
    message.flag(source.indexing_64bit);
    device.link.tell(message);
}

void announce_end(Device& device, const Pipeline& pipeline, bool exists, VkResult result) {
    device.link.tell(Message("compiled", 3).number(pipeline.id).flag(exists).number(uint32_t(result)));
}

void announce_destruction(Device& device, const std::shared_ptr<Pipeline>& pipeline) {
    if (pipeline) device.link.tell(Message("destroyed", 1).number(pipeline->id));
}

std::string_view code_of(const VkShaderModuleCreateInfo& info) {
    return {reinterpret_cast<const char*>(info.pCode), info.codeSize};
}

VkResult CreateShaderModule(VkDevice handle, const VkShaderModuleCreateInfo* info,
                            const VkAllocationCallbacks* allocator, VkShaderModule* created) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.CreateShaderModule(handle, info, allocator, created);
    if (result != VK_SUCCESS) return result;
    device.modules.put(*created, std::make_shared<ShaderModule>(ShaderModule{std::string(code_of(*info))}));
    return result;
}
HOOK(CreateShaderModule);

void DestroyShaderModule(VkDevice handle, VkShaderModule module, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    device.modules.take(module);
    device.next.DestroyShaderModule(handle, module, allocator);
}
HOOK(DestroyShaderModule);

std::shared_ptr<Pipeline> announce_pipeline(Device& device, const VkComputePipelineCreateInfo& info) {
    const VkPipelineShaderStageCreateInfo& stage = info.stage;
    auto pipeline = std::make_shared<Pipeline>();
    auto* wide = find_in_chain<VkPipelineCreateFlags2CreateInfo>(info.pNext,
                                                                 VK_STRUCTURE_TYPE_PIPELINE_CREATE_FLAGS_2_CREATE_INFO);
    const VkFlags64 other_models =
        VK_PIPELINE_CREATE_2_DESCRIPTOR_BUFFER_BIT_EXT | VK_PIPELINE_CREATE_2_DESCRIPTOR_HEAP_BIT_EXT;
    pipeline->has_descriptor_sets = !((wide ? wide->flags : info.flags) & other_models);

    Source source{{}, stage.pName, stage.pSpecializationInfo, stage.pNext, info.pNext};
    source.allows_varying_subgroups = stage.flags & VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT;
    source.requires_full_subgroups = stage.flags & VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    source.indexing_64bit = wide && (wide->flags & VK_PIPELINE_CREATE_2_64_BIT_INDEXING_BIT_EXT);
    if (auto layout = device.pipeline_layouts.find(info.layout)) source.push_ranges = layout->push_ranges;
    auto module = device.modules.find(stage.module);
    auto* given = find_in_chain<VkShaderModuleCreateInfo>(stage.pNext, VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
    auto* name =
        find_in_chain<VkDebugUtilsObjectNameInfoEXT>(stage.pNext, VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT);
    if (module) {
        Lock lock(device.state);
        source.code = module->code;
        pipeline->name = module->name;
    } else if (given) {
        source.code = code_of(*given);
    }
    if (name && name->pObjectName) pipeline->name = name->pObjectName;
    announce(device, *pipeline, source);
    if (wide && wide->flags & VK_PIPELINE_CREATE_2_DESCRIPTOR_HEAP_BIT_EXT) {
        device.descriptor_memory.announce_mappings(*pipeline, stage.pNext);
    }
    return pipeline;
}

VkResult CreateComputePipelines(VkDevice handle, VkPipelineCache cache, uint32_t count,
                                const VkComputePipelineCreateInfo* infos, const VkAllocationCallbacks* allocator,
                                VkPipeline* created) {
    Device& device = Device::of(handle);
    std::vector<std::shared_ptr<Pipeline>> pipelines;
    for (const auto& info : Span(infos, count)) pipelines.push_back(announce_pipeline(device, info));
    const StartingHelperThreads by_the_compiler;
    const VkResult result = device.next.CreateComputePipelines(handle, cache, count, infos, allocator, created);
    for (uint32_t i = 0; i < count; i++) {
        if (created[i]) device.pipelines.put(created[i], pipelines[i]);
        announce_end(device, *pipelines[i], created[i] != VK_NULL_HANDLE, result);
    }
    return result;
}
HOOK(CreateComputePipelines);

void DestroyPipeline(VkDevice handle, VkPipeline pipeline, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    announce_destruction(device, device.pipelines.take(pipeline));
    device.next.DestroyPipeline(handle, pipeline, allocator);
}
HOOK(DestroyPipeline);

std::shared_ptr<Pipeline> announce_shader_object(Device& device, const VkShaderCreateInfoEXT& info) {
    if (info.stage != VK_SHADER_STAGE_COMPUTE_BIT) return nullptr;
    auto pipeline = std::make_shared<Pipeline>();
    pipeline->has_descriptor_sets = !(info.flags & VK_SHADER_CREATE_DESCRIPTOR_HEAP_BIT_EXT);
    for (VkDescriptorSetLayout set : Span(info.pSetLayouts, info.setLayoutCount)) {
        auto layout = device.set_layouts.find(set);
        if (layout && layout->is_for_descriptor_buffers) pipeline->has_descriptor_sets = false;
    }
    Source source{{}, info.pName, info.pSpecializationInfo, info.pNext};
    if (info.codeType == VK_SHADER_CODE_TYPE_SPIRV_EXT)
        source.code = {static_cast<const char*>(info.pCode), info.codeSize};
    source.allows_varying_subgroups = info.flags & VK_SHADER_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT_EXT;
    source.requires_full_subgroups = info.flags & VK_SHADER_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
    source.indexing_64bit = info.flags & VK_SHADER_CREATE_64_BIT_INDEXING_BIT_EXT;
    source.push_ranges = copy_of(info.pPushConstantRanges, info.pushConstantRangeCount);
    announce(device, *pipeline, source);
    if (info.flags & VK_SHADER_CREATE_DESCRIPTOR_HEAP_BIT_EXT) {
        device.descriptor_memory.announce_mappings(*pipeline, info.pNext);
    }
    return pipeline;
}

VkResult CreateShadersEXT(VkDevice handle, uint32_t count, const VkShaderCreateInfoEXT* infos,
                          const VkAllocationCallbacks* allocator, VkShaderEXT* created) {
    Device& device = Device::of(handle);
    std::vector<std::shared_ptr<Pipeline>> shaders;
    for (const auto& info : Span(infos, count)) shaders.push_back(announce_shader_object(device, info));
    const VkResult result = device.next.CreateShadersEXT(handle, count, infos, allocator, created);
    for (uint32_t i = 0; i < count; i++) {
        if (!shaders[i]) continue;
        if (created[i]) device.shader_objects.put(created[i], shaders[i]);
        announce_end(device, *shaders[i], created[i] != VK_NULL_HANDLE, result);
    }
    return result;
}
HOOK(CreateShadersEXT);

void DestroyShaderEXT(VkDevice handle, VkShaderEXT shader, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    announce_destruction(device, device.shader_objects.take(shader));
    device.next.DestroyShaderEXT(handle, shader, allocator);
}
HOOK(DestroyShaderEXT);

}  // namespace
