// Descriptor writes in one form, whether they came as structures or through a template.
#pragma once
#include <list>

#include "objects.h"

struct Device;

// Owns all that its writes point to.
class DescriptorWrites {
public:
    DescriptorWrites(const VkWriteDescriptorSet* writes, uint32_t count);
    DescriptorWrites(const UpdateTemplate& update, const void* data);
    DescriptorWrites(const DescriptorWrites&) = delete;

    std::vector<VkWriteDescriptorSet> writes;
    bool is_whole = true;  // false if a kind of descriptor was left out

private:
    void add(VkWriteDescriptorSet write, const void* first, size_t stride);
    template <typename T>
    T* gather(const void* first, size_t stride, uint32_t count);

    std::list<std::vector<char>> storage_;
};

inline bool has_sampler(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_SAMPLER || type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
}

// The caller of these holds Device::state.
void apply_write(Device& device, DescriptorSet& set, const VkWriteDescriptorSet& write);
void apply_copy(const DescriptorSet& source, DescriptorSet& target, const VkCopyDescriptorSet& copy);
