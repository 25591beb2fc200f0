// What the layer remembers about the application's objects. Members that change are guarded by Device::state.
#pragma once
#include <map>
#include <set>
#include <string>

#include "link.h"
#include "support.h"

struct Image;
struct Plane;
struct View;

// Offsets in an allocation.
struct Extent {
    VkDeviceSize start = 0;
    VkDeviceSize end = 0;

    VkDeviceSize size() const { return end > start ? end - start : 0; }
    Extent within(Extent other) const { return {std::max(start, other.start), std::min(end, other.end)}; }
};

struct Allocation {
    const uint64_t id = new_id();
    VkDeviceSize size = 0;
    bool is_external = false;        // another API or process may write it
    bool has_unseen_writes = false;  // as through the images that lie in it, or by a render pass
    bool starts_as_zeros = false;    // VK_EXT_zero_initialize_device_memory
    Extent mapped;
    bool is_freed = false;
    uint64_t times_mapped = 0;
    std::map<VkDeviceSize, std::weak_ptr<Image>> images;  // by offset
    std::shared_ptr<Allocation> backing;                  // the real memory, if this one stands for a Plane

    // What may be written without a command that names a buffer.
    Extent volatile_bytes() const { return is_external || has_unseen_writes ? Extent{0, size} : mapped; }
    Extent extent(VkDeviceSize offset, VkDeviceSize length) const {
        return {offset, length == VK_WHOLE_SIZE ? size : offset + length};
    }
};

struct Buffer {
    const uint64_t id = new_id();
    VkBuffer handle = VK_NULL_HANDLE;
    VkDeviceSize size = 0;
    const char* why_unsupported = "";  // why it cannot be copied
    std::shared_ptr<Allocation> allocation;
    VkDeviceSize offset = 0;      // in the allocation
    VkDeviceAddress address = 0;  // once the application has asked for it
    bool is_destroyed = false;
    std::shared_ptr<Plane> plane;  // if it stands for one, and so has no handle

    Extent extent() const { return {offset, offset + size}; }
    bool is_alive() const {
        if (is_destroyed || !allocation) return !is_destroyed && *why_unsupported != 0;
        return !(allocation->backing ? allocation->backing : allocation)->is_freed;
    }
};

using Slot = std::pair<uint32_t, uint32_t>;  // a binding, and an element of it

struct SetLayout {
    struct Binding {
        VkDescriptorType type;
        uint32_t count;  // bytes, for an inline uniform block
        std::vector<std::shared_ptr<const std::string>> immutable_samplers;
        VkDeviceSize offset = 0;  // in a descriptor buffer
        size_t stride = 0;        // there; 0 if the descriptors are not of a known size, or lie in two parts

        bool operator==(const Binding& other) const { return type == other.type && count == other.count; }
    };

    std::map<uint32_t, Binding> bindings;
    bool is_for_descriptor_buffers = false;
};

struct PipelineLayout {
    std::vector<std::shared_ptr<const SetLayout>> sets;
    std::vector<VkPushConstantRange> push_ranges;
};

struct Descriptor {
    std::shared_ptr<Buffer> buffer;  // null for a null descriptor
    VkDeviceSize offset = 0;
    VkDeviceSize size = 0;
    bool is_storage = false;
    std::shared_ptr<const View> view;
    VkImageLayout layout = VK_IMAGE_LAYOUT_UNDEFINED;
    std::shared_ptr<const std::string> sampler;  // a _Sampler of tracetool/capture/images.py
};

struct DescriptorSet {
    std::shared_ptr<const SetLayout> layout;
    std::map<Slot, Descriptor> buffers;
    std::map<uint32_t, std::string> inline_blocks;  // by binding
};

struct DescriptorPool {
    std::set<VkDescriptorSet> sets;
};

struct UpdateTemplate {
    std::vector<VkDescriptorUpdateTemplateEntry> entries;
    VkPipelineBindPoint bind_point;
};

struct ShaderModule {
    std::string code;
    std::string name;
};

// What the collector says about a pipeline.
struct PipelineUse {
    bool is_candidate = false;  // its dispatches may be recorded
    bool uses_addresses = false;
    bool writes_elsewhere = true;                                  // through addresses
    std::map<std::pair<uint32_t, uint32_t>, bool> writes_binding;  // of a candidate: each (set, binding) that it uses
};

// A compute pipeline, or a compute shader object.
struct Pipeline {
    const uint64_t id = new_id();
    std::string name;
    bool has_descriptor_sets = true;  // rather than descriptor buffers or a heap
    std::once_flag asked;
    PipelineUse use;  // set under `asked`
};

// The Barrier events of a render pass's dependencies.
struct RenderPass {
    Message at_start;
    Message at_end;
};

struct Timeline {
    const uint64_t id = new_id();
    uint64_t promised = 0;  // the highest signal that the driver has been given; guarded by the scheduler
};
