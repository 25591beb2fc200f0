// One batch of a submission, in one form for both submit calls.
#pragma once
#include <optional>

#include "step.h"

struct Device;

struct Queue {
    VkQueue handle = VK_NULL_HANDLE;
    uint32_t family = 0;
    std::mutex mutex;  // the layer uses a queue from other threads than the application does
    bool may_be_busy = false;
    std::vector<std::string> labels;
};

// What one call to the driver submits.
struct Work {
    std::vector<VkSemaphoreSubmitInfo> waits;
    std::vector<VkCommandBuffer> commands;
    std::vector<VkSemaphoreSubmitInfo> signals;
    VkFence fence = VK_NULL_HANDLE;
};

struct Batch {
    Batch() = default;
    explicit Batch(const VkSubmitInfo& info);
    explicit Batch(const VkSubmitInfo2& info);

    // Gives the driver work on this batch's queue, by the call that the application used.
    VkResult submit(Device& device, const Work& work) const;

    std::shared_ptr<Queue> queue;
    std::vector<VkSemaphoreSubmitInfo> waits;
    Steps steps;
    std::vector<VkSemaphoreSubmitInfo> signals;
    VkFence fence = VK_NULL_HANDLE;
    std::vector<std::string> labels;
    bool is_split = false;  // it has more steps than the application gave command buffers

private:
    void add(VkCommandBuffer commands);
    void read_chain(const void* chain);
    VkResult submit_first_version(Device& device, const Work& work, const void* chain) const;
    VkResult submit_second_version(Device& device, const Work& work, const void* chain) const;

    bool is_second_version_ = false;
    bool is_protected_ = false;
    bool has_timeline_values_ = false;
    std::optional<uint32_t> counter_pass_;
};
