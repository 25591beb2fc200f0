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
            VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT |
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
    if (!changed.is_copyable)
        buffer->why_unsupported = "a buffer made with a structure that is newer than this tracetool";
    if (info->flags & VK_BUFFER_CREATE_SPARSE_BINDING_BIT) buffer->why_unsupported = "a sparse buffer";
    if (info->flags & VK_BUFFER_CREATE_PROTECTED_BIT) buffer->why_unsupported = "a protected buffer";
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
        if (buffer->allocation)
            device.host_events.add(Message("ReleaseResource", 1).object(Kind::RESOURCE, buffer->id));
    }
    device.next.DestroyBuffer(handle, destroyed, allocator);
}
HOOK(DestroyBuffer);

void note_binding(Device& device, VkBuffer bound, VkDeviceMemory memory, VkDeviceSize offset) {
    if (auto buffer = device.buffers.find(bound)) {
        Lock lock(device.state);
        buffer->allocation = device.allocations.find(memory);
        buffer->offset = offset;
        if (!buffer->allocation) return;
        Message event("BindResource", 5);
        event.object(Kind::RESOURCE, buffer->id).object(Kind::ALLOCATION, buffer->allocation->id);
        device.host_events.add(event.number(offset).number(buffer->size).flag(false));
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
            node->sType != VK_STRUCTURE_TYPE_MEMORY_OPAQUE_CAPTURE_ADDRESS_ALLOCATE_INFO &&
            node->sType != VK_STRUCTURE_TYPE_MEMORY_PRIORITY_ALLOCATE_INFO_EXT) {
            return true;
        }
    }
    return false;
}

VkResult AllocateMemory(VkDevice handle, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                        VkDeviceMemory* memory) {
    Device& device = Device::of(handle);
    VkResult result = device.next.AllocateMemory(handle, info, allocator, memory);
    const VkMemoryType& type = device.memory_properties.memoryTypes[info->memoryTypeIndex];
    const bool is_out_of_memory = result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY;
    if (is_out_of_memory && type.heapIndex == device.shadows.heap()) {
        // The application comes first.
        Lock copying(device.copying);
        if (device.shadows.give_up()) result = device.next.AllocateMemory(handle, info, allocator, memory);
    }
    if (result != VK_SUCCESS) return result;
    auto allocation = std::make_shared<Allocation>();
    allocation->size = info->allocationSize;
    allocation->is_external = may_be_external(*info);
    const VkMemoryPropertyFlags flags = type.propertyFlags;
    Message event("Allocate", 5);
    event.object(Kind::ALLOCATION, allocation->id).number(allocation->size);
    event.flag(flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT).flag(flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    device.host_events.add(event.flag(allocation->is_external));
    auto* options = find_in_chain<VkMemoryAllocateFlagsInfo>(info->pNext, VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
    allocation->starts_as_zeros = options && options->flags & VK_MEMORY_ALLOCATE_ZERO_INITIALIZE_BIT_EXT;
    if (allocation->starts_as_zeros) device.host_events.add(host_write_event(*allocation, {0, allocation->size}));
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
        device.host_events.add(Message("Free", 1).object(Kind::ALLOCATION, allocation->id));
    }
    device.next.FreeMemory(handle, memory, allocator);
}
HOOK(FreeMemory);

// A size of 0 unmaps.
Device& note_mapping(VkDevice handle, VkDeviceMemory memory, VkDeviceSize offset = 0, VkDeviceSize size = 0) {
    Device& device = Device::of(handle);
    if (auto allocation = device.allocations.find(memory)) {
        Lock lock(device.state);
        if (allocation->mapped.size()) device.host_events.add(host_write_event(*allocation, allocation->mapped));
        allocation->mapped = allocation->extent(offset, size);
        allocation->times_mapped += size != 0;
        device.times_mapped += size != 0;
    }
    return device;
}

VkResult MapMemory(VkDevice handle, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                   VkMemoryMapFlags flags, void** data) {
    return note_mapping(handle, memory, offset, size).next.MapMemory(handle, memory, offset, size, flags, data);
}
HOOK(MapMemory);

VkResult MapMemory2(VkDevice handle, const VkMemoryMapInfo* info, void** data) {
    return note_mapping(handle, info->memory, info->offset, info->size).next.MapMemory2(handle, info, data);
}
HOOK(MapMemory2);

void UnmapMemory(VkDevice handle, VkDeviceMemory memory) {
    note_mapping(handle, memory).next.UnmapMemory(handle, memory);
}
HOOK(UnmapMemory);

VkResult UnmapMemory2(VkDevice handle, const VkMemoryUnmapInfo* info) {
    return note_mapping(handle, info->memory).next.UnmapMemory2(handle, info);
}
HOOK(UnmapMemory2);

VkResult FlushMappedMemoryRanges(VkDevice handle, uint32_t count, const VkMappedMemoryRange* ranges) {
    Device& device = Device::of(handle);
    for (const VkMappedMemoryRange& range : Span(ranges, count)) {
        if (auto allocation = device.allocations.find(range.memory)) {
            Lock lock(device.state);
            const Extent flushed = allocation->extent(range.offset, range.size).within(allocation->mapped);
            device.host_events.add(host_write_event(*allocation, flushed, true));
        }
    }
    return device.next.FlushMappedMemoryRanges(handle, count, ranges);
}
HOOK(FlushMappedMemoryRanges);

}  // namespace
