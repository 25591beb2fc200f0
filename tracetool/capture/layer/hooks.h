// The device functions that the layer takes over, by name.
#pragma once
#include <string_view>
#include <vector>

#include "vulkan.h"

template <typename Function>
PFN_vkVoidFunction erase_type(Function function) {
    return reinterpret_cast<PFN_vkVoidFunction>(function);
}

struct Hook {
    Hook(std::string_view name, PFN_vkVoidFunction function);
};

// Makes the function NAME the layer's vkNAME, under each of its aliases too. Its type must be that function's.
#define HOOK(NAME) const Hook hook_##NAME("vk" #NAME, erase_type<PFN_vk##NAME>(NAME))

constexpr uint32_t NO_VERSION = UINT32_MAX;

// A structure of feature flags, which a device knows if it has the version or one of the extensions.
struct FeatureStructure {
    VkStructureType type;
    uint32_t version;
    std::vector<const char*> extensions;
    std::vector<const char*> members;
};

// These are generated, by codegen/layer_commands.py.
PFN_vkVoidFunction forwarding_hook(std::string_view name);  // for a vkCmd function that has no HOOK
std::string_view main_name(std::string_view name);          // of a function that may be an alias
const std::vector<FeatureStructure>& feature_structures();
size_t structure_size(VkStructureType type);  // of what extends VkBufferCreateInfo; 0 if unknown
