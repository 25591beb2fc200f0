// The events of a run, as tracetool/trace/events.py defines them: each is a Message of its name and its fields.
#pragma once
#include <optional>

#include "link.h"
#include "objects.h"

struct Device;

// Bytes of a buffer. The size may be VK_WHOLE_SIZE.
struct Range {
    std::shared_ptr<Buffer> buffer;
    VkDeviceSize offset = 0;
    VkDeviceSize size = VK_WHOLE_SIZE;

    // The layer does not follow which memory a sparse buffer has.
    bool has_known_memory() const { return buffer && buffer->allocation; }
    Message encoded() const;
};

using Ranges = std::optional<std::vector<Range>>;  // without a value: any memory

Message unrecorded_event(std::string_view command, const Ranges& reads = {}, const Ranges& writes = {});
Message host_write_event(const Allocation& allocation, Extent bytes, bool is_flushed = false);
Message semaphore_uses(Device& device, const std::vector<VkSemaphoreSubmitInfo>& uses);
Message host_signal_event(Device& device, VkSemaphore semaphore, uint64_t value);

// What the host has seen to be complete.
struct HostWait {
    std::vector<VkFence> fences;
    std::vector<VkSemaphoreSubmitInfo> semaphores;
    std::vector<VkQueue> queues;
    std::vector<VkEvent> events;
    std::vector<VkQueryPool> query_pools;
};

// Tells the collector of the events that are no commands. Safe to use from any thread.
class HostEvents {
public:
    explicit HostEvents(Device& device) : device_(device) {}

    // The event travels with the next message, since nothing depends on it before then.
    void add(const Message& event);
    // Applications poll, so a wait that is repeated before the next batch is left out.
    void add(const HostWait& wait);
    void note_batch();

private:
    Device& device_;
    std::mutex mutex_;
    std::set<std::string> waits_since_batch_;
};
