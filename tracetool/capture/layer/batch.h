// One batch of a submission, in one form for both submit calls and for sparse binding.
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

// A copy of the binds of a VkBindSparseInfo, for a batch that may be held beyond the application's call.
class SparseBinds {
public:
    explicit SparseBinds(const VkBindSparseInfo& given);
    SparseBinds(const SparseBinds&) = delete;

    VkBindSparseInfo info;  // its chain and semaphores are the batch's to fill in

private:
    template <typename T>
    T* keep(const T* items, size_t count);
    template <typename T>
    T* keep_with_binds(const T* resources, size_t count);

    std::vector<std::shared_ptr<void>> arrays_;
};

struct Batch {
    Batch() = default;
    explicit Batch(const VkSubmitInfo& info);
    explicit Batch(const VkSubmitInfo2& info);
    explicit Batch(const VkBindSparseInfo& info);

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
    template <typename Info>
    void read_semaphores(const Info& info);
    void add(VkCommandBuffer commands);
    void read_chain(const void* chain);
    VkResult submit_first_version(Device& device, const Work& work, const void* chain) const;
    VkResult submit_second_version(Device& device, Work work, const void* chain) const;

    bool is_second_version_ = false;
    bool is_protected_ = false;
    bool has_timeline_values_ = false;
    std::optional<uint32_t> counter_pass_;
    std::shared_ptr<const SparseBinds> sparse_;
};
