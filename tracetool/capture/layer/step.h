// A step is one of the driver's command buffers. The layer records each of the application's as a series of steps, with
// every candidate dispatch in a step of its own, so that at submission it can stop, and copy buffers, between any two.
#pragma once
#include <array>
#include <optional>
#include <variant>

#include "objects.h"

struct BoundSet {
    std::shared_ptr<const DescriptorSet> set;  // read at submission, since it may be updated after it is bound
    std::map<Slot, uint32_t> dynamic_offsets;
    bool is_pushed = false;
    std::optional<VkDeviceAddress> address;  // if it lies in a descriptor buffer; 0 once that is unbound

    uint32_t dynamic_offset(Slot slot) const {
        auto found = dynamic_offsets.find(slot);
        return found == dynamic_offsets.end() ? 0 : found->second;
    }
};

enum WordState : char { NOT_PUSHED, PUSHED_EARLIER, PUSHED_SINCE_LAST_DISPATCH };

struct ComputeState {
    std::shared_ptr<Pipeline> pipeline;
    std::map<uint32_t, BoundSet> sets;
    std::string push_constants;
    std::string word_states;  // a WordState for each four bytes of those
    std::vector<VkDeviceAddress> descriptor_buffers;
    std::array<VkBindHeapInfoEXT, 2> heaps{};  // of resources and of samplers
};

// One dispatch command.
struct Call {
    ComputeState state;
    std::array<uint32_t, 3> groups{};
    std::array<uint32_t, 3> base{};
    std::shared_ptr<Buffer> indirect;
    VkDeviceSize indirect_offset = 0;
    std::vector<std::string> labels;
    std::string why_unsupported;        // why a candidate cannot be recorded
    bool has_unknown_bindings = false;  // `state` may lack buffers that are bound
};

struct LayoutChange {
    std::shared_ptr<Plane> plane;
    VkImageSubresourceRange part;
    VkImageLayout layout;
};

struct Step {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    bool is_dispatch = false;                           // it holds one candidate dispatch, and no other action
    std::vector<std::variant<Message, Call>> contents;  // events and dispatches, in order
    // What the commands other than dispatches read and write.
    std::set<std::shared_ptr<Buffer>> read;
    std::set<std::shared_ptr<Buffer>> written;
    bool writes_anything = false;
    std::vector<LayoutChange> layout_changes;
};

using Steps = std::vector<std::shared_ptr<const Step>>;
