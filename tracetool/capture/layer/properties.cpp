// What the collector is told about a physical device, and about what the application enabled on it.
#include "properties.h"

#include <list>
#include <utility>

#include "hooks.h"

namespace {

bool has_enabled(const VkDeviceCreateInfo& info, std::string_view extension) {
    const Span names(info.ppEnabledExtensionNames, info.enabledExtensionCount);
    return std::find(names.begin(), names.end(), extension) != names.end();
}

using Names = std::set<std::string_view>;

// Every structure of features is a header and then flags, as VkPhysicalDeviceFeatures2 is.
void add_set_flags(Names& found, const FeatureStructure& structure, const VkPhysicalDeviceFeatures* first) {
    auto* flag = reinterpret_cast<const VkBool32*>(first);
    for (const char* name : structure.members) {
        if (*flag++) found.insert(name);
    }
}

void describe_names(Message& message, const Names& names) {
    message.list(names.size());
    for (std::string_view name : names) message.text(name);
}

class PhysicalDevice {
public:
    PhysicalDevice(const Instance& instance, VkPhysicalDevice handle) : instance_(instance), handle_(handle) {
        uint32_t count = 0;
        instance.get_extensions(handle, nullptr, &count, nullptr);
        std::vector<VkExtensionProperties> extensions(count);
        instance.get_extensions(handle, nullptr, &count, extensions.data());
        for (const auto& each : extensions) extensions_.insert(each.extensionName);

        instance.get_properties(handle, &all_.properties);
        auto chain = [&](auto& part, uint32_t version, const char* extension) {
            if (offers(version, extension)) part.pNext = std::exchange(all_.pNext, &part);
        };
        chain(subgroup_, VK_API_VERSION_1_1, "");
        chain(driver_, VK_API_VERSION_1_2, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME);
        chain(sizes_, VK_API_VERSION_1_3, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
        chain(matrices2_, NO_VERSION, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME);
        chain(vectors_, NO_VERSION, VK_NV_COOPERATIVE_VECTOR_EXTENSION_NAME);
        if (instance.get_properties2) instance.get_properties2(handle, &all_);
    }

    void describe_driver(Message& message) const {
        const VkPhysicalDeviceProperties& basic = all_.properties;
        message.bytes(basic.deviceName).bytes(driver_.driverName).bytes(driver_.driverInfo).number(basic.apiVersion);
        message.number(basic.vendorID).number(basic.deviceID).flag(basic.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU);
        message.number(subgroup_.subgroupSize).number(sizes_.minSubgroupSize).number(sizes_.maxSubgroupSize);
    }

    void describe_limits(Message& message) const {
        const VkPhysicalDeviceLimits& core = all_.properties.limits;
#define LIMIT(owner, name)    \
    {                         \
        #name, { owner.name } \
    }
#define LIMIT_XYZ(owner, name)                                 \
    {                                                          \
        #name, { owner.name[0], owner.name[1], owner.name[2] } \
    }
        using Limits = std::map<std::string_view, std::vector<uint64_t>>;
        Limits limits{
            LIMIT_XYZ(core, maxComputeWorkGroupCount),
            LIMIT_XYZ(core, maxComputeWorkGroupSize),
            LIMIT(core, maxComputeWorkGroupInvocations),
            LIMIT(core, maxComputeSharedMemorySize),
            LIMIT(core, maxStorageBufferRange),
            LIMIT(core, maxUniformBufferRange),
            LIMIT(core, maxPushConstantsSize),
            LIMIT(core, maxBoundDescriptorSets),
            LIMIT(core, maxPerStageDescriptorStorageBuffers),
            LIMIT(core, maxPerStageDescriptorUniformBuffers),
            LIMIT(core, maxPerStageResources),
            LIMIT(core, minStorageBufferOffsetAlignment),
            LIMIT(core, minUniformBufferOffsetAlignment),
        };
        if (sizes_.maxSubgroupSize) limits.merge(Limits{LIMIT(sizes_, maxComputeWorkgroupSubgroups)});
        if (extensions_.count(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME)) {
            limits.merge(Limits{LIMIT(matrices2_, cooperativeMatrixWorkgroupScopeMaxWorkgroupSize),
                                LIMIT(matrices2_, cooperativeMatrixWorkgroupScopeReservedSharedMemory),
                                LIMIT(matrices2_, cooperativeMatrixFlexibleDimensionsMaxDimension)});
        }
        if (extensions_.count(VK_NV_COOPERATIVE_VECTOR_EXTENSION_NAME)) {
            limits.merge(Limits{LIMIT(vectors_, maxCooperativeVectorComponents)});
        }
        message.list(limits.size());
        for (const auto& [name, values] : limits) {
            message.list(2).text(name).list(values.size());
            for (uint64_t value : values) message.number(value);
        }
    }

    Names features() const {
        VkPhysicalDeviceFeatures2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
        // No structure has more flags than this one.
        std::list<std::pair<const FeatureStructure*, VkPhysicalDeviceFeatures2>> parts;
        for (const FeatureStructure& each : feature_structures()) {
            auto is_offered = [&](const char* extension) { return offers(each.version, extension); };
            if (!is_offered("") && std::none_of(each.extensions.begin(), each.extensions.end(), is_offered)) continue;
            auto& part = parts.emplace_back(&each, VkPhysicalDeviceFeatures2{each.type}).second;
            if (each.type != head.sType) part.pNext = std::exchange(head.pNext, &part);
        }
        if (instance_.get_features2) instance_.get_features2(handle_, &head);
        instance_.get_features(handle_, &head.features);

        Names found;
        for (const auto& [structure, part] : parts) {
            add_set_flags(found, *structure, &(part.sType == head.sType ? head : part).features);
        }
        return found;
    }

    // The query runs only where the application might make it too: it enabled the extension, and the driver is not
    // lavapipe before 26.1, which can crash in it.
    void describe_shapes(Message& message, const VkDeviceCreateInfo& info) const {
        const bool may_crash = driver_.driverID == VK_DRIVER_ID_MESA_LLVMPIPE &&
                               all_.properties.driverVersion < VK_MAKE_API_VERSION(0, 26, 1, 0);
        auto describe = [&](const char* extension, auto query, auto row, auto dimensions) {
            uint32_t count = 0;
            if (!extensions_.count(extension)) return void(message.list(0));
            if (may_crash || !has_enabled(info, extension) || !query || query(handle_, &count, nullptr) < 0) {
                return void(message.nothing());
            }
            std::vector rows(count, row);
            if (query(handle_, &count, rows.data()) < 0) return void(message.nothing());
            message.list(count);
            for (const auto& each : Span(rows.data(), count)) {
                message.list(9);
                for (uint32_t size : dimensions(each)) message.number(size);
                message.number(each.AType).number(each.BType).number(each.CType).number(each.ResultType);
                message.flag(each.saturatingAccumulation).number(each.scope);
            }
        };
        describe(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, instance_.get_shapes,
                 VkCooperativeMatrixPropertiesKHR{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR},
                 [](const auto& row) { return std::array{row.MSize, row.NSize, row.KSize}; });
        describe(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME, instance_.get_flexible_shapes,
                 VkCooperativeMatrixFlexibleDimensionsPropertiesNV{
                     VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_FLEXIBLE_DIMENSIONS_PROPERTIES_NV},
                 [](const auto& row) { return std::array{row.MGranularity, row.NGranularity, row.KGranularity}; });
    }

private:
    bool offers(uint32_t version, const char* extension) const {
        return all_.properties.apiVersion >= version || extensions_.count(extension);
    }

    const Instance& instance_;
    const VkPhysicalDevice handle_;
    std::set<std::string> extensions_;
    VkPhysicalDeviceProperties2 all_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceSubgroupProperties subgroup_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceDriverProperties driver_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    VkPhysicalDeviceSubgroupSizeControlProperties sizes_{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    VkPhysicalDeviceCooperativeMatrix2PropertiesNV matrices2_{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_PROPERTIES_NV};
    VkPhysicalDeviceCooperativeVectorPropertiesNV vectors_{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_VECTOR_PROPERTIES_NV};
};

void describe_enabled(Message& message, const VkDeviceCreateInfo& info) {
    Names found;
    for (const FeatureStructure& each : feature_structures()) {
        if (auto* part = find_in_chain<VkPhysicalDeviceFeatures2>(info.pNext, each.type)) {
            add_set_flags(found, each, &part->features);
        } else if (each.type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2 && info.pEnabledFeatures) {
            add_set_flags(found, each, info.pEnabledFeatures);
        }
    }
    describe_names(message, found);
    message.list(info.enabledExtensionCount);
    for (const char* name : Span(info.ppEnabledExtensionNames, info.enabledExtensionCount)) message.bytes(name);
}

}  // namespace

Message describe_device(const Instance& instance, VkPhysicalDevice handle, const VkDeviceCreateInfo& info) {
    const PhysicalDevice physical(instance, handle);
    Message message("device", 16);
    physical.describe_driver(message);
    physical.describe_limits(message);
    describe_names(message, physical.features());
    physical.describe_shapes(message, info);
    describe_enabled(message, info);
    return message;
}
