#include "device.h"

#include "properties.h"

void Device::introduce(const Instance& instance, VkPhysicalDevice physical, const VkDeviceCreateInfo& info) {
    instance.get_memory_properties(physical, &memory_properties);
    format_properties = [query = instance.get_format_properties, physical](VkFormat format) {
        VkFormatProperties properties{};
        query(physical, format, &properties);
        return properties;
    };
    uint32_t count = 0;
    instance.get_families(physical, &count, nullptr);
    families.resize(count);
    instance.get_families(physical, &count, families.data());
    shadows.set_up(info);
    descriptor_memory.query_sizes(instance, physical, info);
    auto* group =
        find_in_chain<VkDeviceGroupDeviceCreateInfo>(info.pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO);
    if (group && group->physicalDeviceCount > 1) refuse("it runs on a group of several physical devices");
    link.tell(describe_device(instance, physical, info));
}

uint32_t Device::memory_type(uint32_t allowed, std::initializer_list<VkMemoryPropertyFlags> wishes) const {
    std::vector<VkMemoryPropertyFlags> all = wishes;
    all.push_back(0);
    for (VkMemoryPropertyFlags wanted : all) {
        for (uint32_t type = 0; type < memory_properties.memoryTypeCount; type++) {
            const VkMemoryPropertyFlags flags = memory_properties.memoryTypes[type].propertyFlags;
            if (allowed >> type & 1 && (flags & wanted) == wanted) return type;
        }
    }
    return 0;
}

VkResult Device::create_own_buffer(const VkBufferCreateInfo& info, std::initializer_list<VkMemoryPropertyFlags> wishes,
                                   VkBuffer& buffer, VkDeviceMemory& memory) const {
    VkBuffer created;  // A failure leaves an output undefined.
    TRY(next.CreateBuffer(handle, &info, nullptr, &created));
    buffer = created;
    VkMemoryRequirements needs;
    next.GetBufferMemoryRequirements(handle, buffer, &needs);
    const VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                          memory_type(needs.memoryTypeBits, wishes)};
    VkDeviceMemory allocated;
    TRY(next.AllocateMemory(handle, &allocation, nullptr, &allocated));
    memory = allocated;
    return next.BindBufferMemory(handle, buffer, memory, 0);
}

VkResult Device::watch(VkResult result) {
    if (result == VK_ERROR_DEVICE_LOST && !is_lost_.exchange(true)) link.tell(Message("lost", 0));
    return result;
}

void Device::refuse(const std::string& reason) {
    Lock lock(state);
    if (why_unsupported_.empty()) why_unsupported_ = reason;
}

std::string Device::why_unsupported() {
    Lock lock(state);
    return why_unsupported_;
}
