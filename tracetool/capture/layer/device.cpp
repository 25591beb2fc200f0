#include "device.h"

namespace {

bool has_extension(const Instance& instance, VkPhysicalDevice physical, std::string_view name) {
    uint32_t count = 0;
    instance.get_extensions(physical, nullptr, &count, nullptr);
    std::vector<VkExtensionProperties> all(count);
    instance.get_extensions(physical, nullptr, &count, all.data());
    return std::any_of(all.begin(), all.end(), [&](const auto& each) { return each.extensionName == name; });
}

void describe_driver(Message& message, const Instance& instance, VkPhysicalDevice physical) {
    VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceSubgroupProperties subgroup{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    VkPhysicalDeviceSubgroupSizeControlProperties sizes{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    const VkPhysicalDeviceProperties& basic = all.properties;
    instance.get_properties(physical, &all.properties);

    auto add = [&](auto& part, uint32_t version, std::string_view extension) {
        if (basic.apiVersion < version && !has_extension(instance, physical, extension)) return;
        part.pNext = all.pNext;
        all.pNext = &part;
    };
    add(subgroup, VK_API_VERSION_1_1, "");
    add(driver, VK_API_VERSION_1_2, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME);
    add(sizes, VK_API_VERSION_1_3, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    if (instance.get_properties2) instance.get_properties2(physical, &all);

    message.bytes(basic.deviceName).bytes(driver.driverName).bytes(driver.driverInfo);
    message.number(basic.apiVersion);
    message.flag(basic.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU);
    message.number(subgroup.subgroupSize).flag(sizes.minSubgroupSize != sizes.maxSubgroupSize);
}

void describe_features(Message& message, const VkDeviceCreateInfo& info) {
    auto* features2 =
        find_in_chain<VkPhysicalDeviceFeatures2>(info.pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
    auto* robustness2 = find_in_chain<VkPhysicalDeviceRobustness2FeaturesKHR>(
        info.pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ROBUSTNESS_2_FEATURES_KHR);
    auto* matrices = find_in_chain<VkPhysicalDeviceCooperativeMatrixFeaturesKHR>(
        info.pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    const VkPhysicalDeviceFeatures* features = features2 ? &features2->features : info.pEnabledFeatures;

    message.flag(features && features->robustBufferAccess);
    message.flag(robustness2 && robustness2->robustBufferAccess2);
    message.flag(matrices && matrices->cooperativeMatrixRobustBufferAccess);
    message.list(info.enabledExtensionCount);
    for (const char* name : Span(info.ppEnabledExtensionNames, info.enabledExtensionCount)) message.bytes(name);
}

}  // namespace

void Device::introduce(const Instance& instance, VkPhysicalDevice physical, const VkDeviceCreateInfo& info) {
    instance.get_memory_properties(physical, &memory_properties);
    auto* group =
        find_in_chain<VkDeviceGroupDeviceCreateInfo>(info.pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO);
    if (group && group->physicalDeviceCount > 1) refuse("it runs on a group of several physical devices");

    Message message("device", 11);
    describe_driver(message, instance, physical);
    describe_features(message, info);
    link.tell(message);
}

VkResult Device::watch(VkResult result) {
    if (result == VK_ERROR_DEVICE_LOST && !is_lost_.exchange(true)) link.tell(Message("lost", 0));
    return result;
}

void Device::refuse(const std::string& reason) {
    Lock lock(state);
    if (refusal_.empty()) refusal_ = reason;
}

std::string Device::refusal() {
    Lock lock(state);
    return refusal_;
}
