// Decides when batches go to the driver.
//
// Recording a batch means waiting for it, and for the other queues. That would never end if a batch waited for a
// timeline value that the application signals only later. So the driver gets a batch only once all that it waits for is
// on its way; until then it is held here, and a thread watches for its turn. A present
// therefore waits until the earlier batches of its queue have been given to the driver.
#pragma once
#include <condition_variable>
#include <functional>
#include <list>
#include <thread>

#include "batch.h"

class Scheduler {
public:
    explicit Scheduler(Device& device) : device_(device) {}

    // `as_given` makes the application's own call, which serves when no batch is split or held.
    VkResult submit(VkQueue queue, std::vector<Batch> batches, VkFence fence,
                    const std::function<VkResult()>& as_given);
    // Returns when no batch is held for this queue (null: for any), nor one that signals these binary semaphores.
    void wait_until_submitted(VkQueue queue, Span<const VkSemaphore> semaphores = {nullptr, 0});
    // Whether the driver has yet to hear of this fence.
    bool holds(VkFence fence);
    void stop();

private:
    bool is_ready(const Batch& batch, std::list<Batch>::const_iterator end_of_earlier);
    bool is_timeline(VkSemaphore handle) const;
    void note_signals(const Batch& batch);
    VkResult run_ready_batches();
    void watch_held_batches();

    Device& device_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::list<Batch> held_;
    std::set<VkFence> held_fences_;  // guarded by Device::state, which is never held for long
    std::thread watcher_;
    bool is_stopping_ = false;
};
