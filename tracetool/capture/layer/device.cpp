#include "device.h"

#include "properties.h"

void Device::introduce(const Instance& instance, VkPhysicalDevice physical, const VkDeviceCreateInfo& info) {
    instance.get_memory_properties(physical, &memory_properties);
    format_properties = [query = instance.get_format_properties, physical](VkFormat format) {
        VkFormatProperties properties{};
        query(physical, format, &properties);
        return properties;
    };
    descriptor_memory.query_sizes(instance, physical, info);
    auto* group =
        find_in_chain<VkDeviceGroupDeviceCreateInfo>(info.pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO);
    if (group && group->physicalDeviceCount > 1) refuse("it runs on a group of several physical devices");
    link.tell(describe_device(instance, physical, info));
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
