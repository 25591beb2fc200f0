// Descriptors that the application keeps in its own memory: descriptor buffers and descriptor heaps. Their bytes are
// opaque, so the collector hears what each stands for as the driver makes it, and looks up what it finds at a dispatch.
#pragma once
#include <array>

#include "objects.h"

struct Device;
struct Instance;

class DescriptorMemory {
public:
    explicit DescriptorMemory(Device& device) : device_(device) {}
    void query_sizes(const Instance& instance, VkPhysicalDevice physical, const VkDeviceCreateInfo& info);

    // Gives each binding of a layout for descriptor buffers its offset and stride.
    void lay_out(SetLayout& layout, VkDescriptorSetLayout handle, const VkDescriptorSetLayoutCreateInfo& info) const;
    // Tells the collector where the bindings of a shader that uses heaps come from. `chain` is its stage's.
    void announce_mappings(const Pipeline& pipeline, const void* chain) const;
    // `meaning` has an offset in the place of a device address if it has a buffer.
    void announce(VkDescriptorType type, const void* bytes, size_t size, const Descriptor& meaning, bool is_for_heap);

    std::array<size_t, 8> heap_sizes{};  // by VkDescriptorType
    // The image views that have such a descriptor, by plane and description. Guarded by Device::state.
    std::map<std::pair<uint64_t, std::string>, std::shared_ptr<const View>> views;

private:
    Device& device_;
    std::array<size_t, 8> buffer_sizes_{};
    bool splits_combined_arrays_ = false;
    VkPhysicalDeviceDescriptorHeapPropertiesEXT heap_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DESCRIPTOR_HEAP_PROPERTIES_EXT};
};
