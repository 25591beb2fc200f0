// Allocations, and the buffers that are bound to them.
#include <cstring>
#include <list>

#include "device.h"
#include "hooks.h"

namespace {

// A buffer's create info, with transfer usage added if a dispatch could read the buffer.
class CopyableBufferInfo {
public:
    explicit CopyableBufferInfo(const VkBufferCreateInfo& original) : info(original) {
        constexpr VkBufferUsageFlags readable =
            VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
            VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
        auto* wide = find_in_chain<VkBufferUsageFlags2CreateInfo>(info.pNext, WIDE_USAGE);
        const VkFlags64 usage = wide ? wide->usage : info.usage;
        if (!(usage & readable) || usage & VK_BUFFER_USAGE_TRANSFER_SRC_BIT) return;
        if (wide) {
            extend_wide_usage();
        } else {
            info.usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
        }
    }

    VkBufferCreateInfo info;
    bool is_copyable = true;

private:
    static constexpr VkStructureType WIDE_USAGE = VK_STRUCTURE_TYPE_BUFFER_USAGE_FLAGS_2_CREATE_INFO;

    // The application's chain is constant, so it is copied as far as the structure to change.
    void extend_wide_usage() {
        for (const void** link = &info.pNext;;) {
            const VkStructureType type = static_cast<const VkBaseInStructure*>(*link)->sType;
            const size_t size = structure_size(type);
            is_copyable = size != 0;
            if (!is_copyable) return;
            auto* copy = std::memcpy(nodes_.emplace_back(size).data(), *link, size);
            *link = copy;
            // Every structure starts like this one.
            auto* node = static_cast<VkBufferUsageFlags2CreateInfo*>(copy);
            if (type == WIDE_USAGE) {
                node->usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
                return;
            }
            link = &node->pNext;
        }
    }

    std::list<std::vector<char>> nodes_;
};

VkResult CreateBuffer(VkDevice handle, const VkBufferCreateInfo* info, const VkAllocationCallbacks* allocator,
                      VkBuffer* created) {
    Device& device = Device::of(handle);
    const CopyableBufferInfo changed(*info);
    const VkResult result = device.next.CreateBuffer(handle, &changed.info, allocator, created);
    if (result != VK_SUCCESS) return result;

    auto buffer = std::make_shared<Buffer>();
    buffer->handle = *created;
    buffer->size = info->size;
    if (!changed.is_copyable) buffer->refusal = "a buffer made with a structure that is newer than this tracetool";
    if (info->flags & VK_BUFFER_CREATE_SPARSE_BINDING_BIT) buffer->refusal = "a sparse buffer";
    if (info->flags & VK_BUFFER_CREATE_PROTECTED_BIT) buffer->refusal = "a protected buffer";
    device.buffers.put(*created, buffer);
    return result;
}
HOOK(CreateBuffer);

void GetDeviceBufferMemoryRequirements(VkDevice handle, const VkDeviceBufferMemoryRequirements* query,
                                       VkMemoryRequirements2* requirements) {
    const CopyableBufferInfo changed(*query->pCreateInfo);
    VkDeviceBufferMemoryRequirements asked = *query;
    asked.pCreateInfo = &changed.info;
    Device::of(handle).next.GetDeviceBufferMemoryRequirements(handle, &asked, requirements);
}
HOOK(GetDeviceBufferMemoryRequirements);

void DestroyBuffer(VkDevice handle, VkBuffer destroyed, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    if (auto buffer = device.buffers.take(destroyed)) {
        Lock copying(device.copying);
        Lock lock(device.state);
        buffer->is_destroyed = true;
    }
    device.next.DestroyBuffer(handle, destroyed, allocator);
}
HOOK(DestroyBuffer);

void note_binding(Device& device, VkBuffer bound, VkDeviceMemory memory, VkDeviceSize offset) {
    if (auto buffer = device.buffers.find(bound)) {
        Lock lock(device.state);
        buffer->allocation = device.allocations.find(memory);
        buffer->offset = offset;
    }
}

VkResult BindBufferMemory(VkDevice handle, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.BindBufferMemory(handle, buffer, memory, offset);
    if (result == VK_SUCCESS) note_binding(device, buffer, memory, offset);
    return result;
}
HOOK(BindBufferMemory);

VkResult BindBufferMemory2(VkDevice handle, uint32_t count, const VkBindBufferMemoryInfo* infos) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.BindBufferMemory2(handle, count, infos);
    for (const auto& info : Span(infos, count)) {
        auto* status = find_in_chain<VkBindMemoryStatus>(info.pNext, VK_STRUCTURE_TYPE_BIND_MEMORY_STATUS);
        const VkResult own_result = status ? *status->pResult : result;
        if (own_result == VK_SUCCESS) note_binding(device, info.buffer, info.memory, info.memoryOffset);
    }
    return result;
}
HOOK(BindBufferMemory2);

VkDeviceAddress GetBufferDeviceAddress(VkDevice handle, const VkBufferDeviceAddressInfo* info) {
    Device& device = Device::of(handle);
    const VkDeviceAddress address = device.next.GetBufferDeviceAddress(handle, info);
    if (auto buffer = device.buffers.find(info->buffer)) {
        Lock lock(device.state);
        buffer->address = address;
    }
    return address;
}
HOOK(GetBufferDeviceAddress);

// Whatever is not known to be harmless may import or export the memory.
bool may_be_external(const VkMemoryAllocateInfo& info) {
    for (auto* node = static_cast<const VkBaseInStructure*>(info.pNext); node; node = node->pNext) {
        if (node->sType != VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO &&
            node->sType != VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO &&
            node->sType != VK_STRUCTURE_TYPE_MEMORY_PRIORITY_ALLOCATE_INFO_EXT) {
            return true;
        }
    }
    return false;
}

VkResult AllocateMemory(VkDevice handle, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                        VkDeviceMemory* memory) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.AllocateMemory(handle, info, allocator, memory);
    if (result != VK_SUCCESS) return result;
    auto allocation = std::make_shared<Allocation>();
    allocation->has_unseen_writers = may_be_external(*info);
    device.allocations.put(*memory, allocation);
    return result;
}
HOOK(AllocateMemory);

void FreeMemory(VkDevice handle, VkDeviceMemory memory, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    if (auto allocation = device.allocations.take(memory)) {
        Lock copying(device.copying);
        Lock lock(device.state);
        allocation->is_freed = true;
    }
    device.next.FreeMemory(handle, memory, allocator);
}
HOOK(FreeMemory);

// Images may share memory with buffers, and the layer does not follow what writes them.
void note_image(Device& device, VkDeviceMemory memory) {
    if (auto allocation = device.allocations.find(memory)) {
        Lock lock(device.state);
        allocation->has_unseen_writers = true;
    }
}

VkResult BindImageMemory(VkDevice handle, VkImage image, VkDeviceMemory memory, VkDeviceSize offset) {
    Device& device = Device::of(handle);
    note_image(device, memory);
    return device.next.BindImageMemory(handle, image, memory, offset);
}
HOOK(BindImageMemory);

VkResult BindImageMemory2(VkDevice handle, uint32_t count, const VkBindImageMemoryInfo* infos) {
    Device& device = Device::of(handle);
    for (const auto& info : Span(infos, count)) note_image(device, info.memory);
    return device.next.BindImageMemory2(handle, count, infos);
}
HOOK(BindImageMemory2);

Device& note_mapping(VkDevice handle, VkDeviceMemory memory, bool is_mapped) {
    Device& device = Device::of(handle);
    if (auto allocation = device.allocations.find(memory)) {
        Lock lock(device.state);
        allocation->is_mapped = is_mapped;
        allocation->times_mapped += is_mapped;
    }
    return device;
}

VkResult MapMemory(VkDevice handle, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                   VkMemoryMapFlags flags, void** data) {
    return note_mapping(handle, memory, true).next.MapMemory(handle, memory, offset, size, flags, data);
}
HOOK(MapMemory);

VkResult MapMemory2(VkDevice handle, const VkMemoryMapInfo* info, void** data) {
    return note_mapping(handle, info->memory, true).next.MapMemory2(handle, info, data);
}
HOOK(MapMemory2);

void UnmapMemory(VkDevice handle, VkDeviceMemory memory) {
    note_mapping(handle, memory, false).next.UnmapMemory(handle, memory);
}
HOOK(UnmapMemory);

VkResult UnmapMemory2(VkDevice handle, const VkMemoryUnmapInfo* info) {
    return note_mapping(handle, info->memory, false).next.UnmapMemory2(handle, info);
}
HOOK(UnmapMemory2);

}  // namespace
