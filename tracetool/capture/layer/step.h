// A step is one of the driver's command buffers. The layer records each of the application's as a series of steps, with
// every candidate dispatch in a step of its own, so that at submission it can stop, and copy buffers, between any two.
#pragma once
#include <array>

#include "objects.h"

struct BoundSet {
    std::shared_ptr<const DescriptorSet> set;  // read at submission, since it may be updated after it is bound
    std::map<Slot, uint32_t> dynamic_offsets;
    bool is_pushed = false;
};

struct ComputeState {
    std::shared_ptr<Pipeline> pipeline;
    std::map<uint32_t, BoundSet> sets;
    std::string push_constants;
};

// One dispatch command.
struct Call {
    ComputeState state;
    std::array<uint32_t, 3> groups{};
    std::array<uint32_t, 3> base{};
    std::shared_ptr<Buffer> indirect;
    VkDeviceSize indirect_offset = 0;
    std::vector<std::string> labels;
    std::string refusal;  // why a candidate cannot be recorded
};

struct Step {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    bool is_dispatch = false;  // it holds one candidate dispatch, and no other action
    std::vector<Call> calls;
    // What the commands other than dispatches write.
    std::set<std::shared_ptr<Buffer>> written;
    bool writes_anything = false;
};

using Steps = std::vector<std::shared_ptr<const Step>>;
