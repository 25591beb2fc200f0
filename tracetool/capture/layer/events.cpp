#include "events.h"

#include "device.h"

namespace {

Message encode_ranges(const Ranges& ranges) {
    auto is_known = [](const Range& each) { return each.has_known_memory(); };
    if (!ranges || !std::all_of(ranges->begin(), ranges->end(), is_known)) return Message().nothing();
    Message message;
    message.list(ranges->size());
    for (const Range& each : *ranges) message.append(each.encoded());
    return message;
}

template <typename Handle>
void add_objects(Message& message, Kind kind, const std::vector<Handle>& handles) {
    message.list(handles.size());
    for (Handle each : handles) message.object(kind, uint64_t(each));
}

// A new timeline starts again from a low value, so it must not be known by a handle that an old one had.
uint64_t semaphore_key(Device& device, VkSemaphore semaphore) {
    constexpr uint64_t NO_HANDLE = 1ull << 63;
    auto timeline = device.timelines.find(semaphore);
    return timeline ? timeline->id | NO_HANDLE : uint64_t(semaphore);
}

}  // namespace

Message Range::encoded() const {
    const VkDeviceSize rest = buffer->size - std::min(offset, buffer->size);
    Message range;
    range.map(3).text("resource").object(Kind::RESOURCE, buffer->id);
    return range.text("offset").number(offset).text("size").number(std::min(size, rest));
}

Message unrecorded_event(std::string_view command, const Ranges& reads, const Ranges& writes) {
    return Message("Unrecorded", 3).text(command).append(encode_ranges(reads)).append(encode_ranges(writes));
}

Message host_write_event(const Allocation& allocation, Extent bytes, bool is_flushed) {
    Message event("HostWrite", 4);
    return event.object(Kind::ALLOCATION, allocation.id).number(bytes.start).number(bytes.size()).flag(is_flushed);
}

Message host_signal_event(Device& device, VkSemaphore semaphore, uint64_t value) {
    return Message("HostSignal", 2).object(Kind::SEMAPHORE, semaphore_key(device, semaphore)).number(value);
}

Message semaphore_uses(Device& device, const std::vector<VkSemaphoreSubmitInfo>& uses) {
    Message message;
    message.list(uses.size());
    for (const VkSemaphoreSubmitInfo& use : uses) {
        message.map(3).text("semaphore").object(Kind::SEMAPHORE, semaphore_key(device, use.semaphore));
        message.text("value").number(device.timelines.find(use.semaphore) ? use.value : 0);
        message.text("stages").number(use.stageMask);
    }
    return message;
}

void HostEvents::add(const Message& event) {
    if (device_.is_recording()) device_.link.tell_later(Message("host", 1).bytes(event.encoded()));
}

void HostEvents::add(const HostWait& wait) {
    if (!device_.is_recording()) return;
    Message event("HostWait", 5);
    add_objects(event, Kind::FENCE, wait.fences);
    event.append(semaphore_uses(device_, wait.semaphores));
    add_objects(event, Kind::QUEUE, wait.queues);
    add_objects(event, Kind::EVENT, wait.events);
    add_objects(event, Kind::QUERY_POOL, wait.query_pools);
    Lock lock(mutex_);
    // Sent at once, since it is often the last thing that an application does.
    if (waits_since_batch_.insert(event.encoded()).second) device_.link.tell(Message("host", 1).bytes(event.encoded()));
}

void HostEvents::note_batch() {
    Lock lock(mutex_);
    waits_since_batch_.clear();
}
