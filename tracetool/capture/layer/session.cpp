#include "session.h"

#include <utility>

#include "conversions.h"
#include "description.h"
#include "device.h"
#include "threads.h"

namespace {

// The first word of the collector's answer.
enum Order : uint64_t { FINISH = 0, FINISH_AND_STOP = 1, ROUND = 2, CONVERT = 3, GROW = 4 };

class Session {
public:
    Session(Device& device, const Batch& batch) : device_(device), batch_(batch), waits_(batch.waits) {}

    void follow_orders() {
        Lock copying(device_.copying);
        const uint64_t times_mapped = device_.times_mapped;
        const Description description(device_, batch_);
        if (!description.has_dispatch_step) return device_.link.tell(description.message);

        Lock asking(device_.link.asking);
        std::vector<uint64_t> order = device_.link.ask(description.message);
        std::optional<ThreadTimes> threads;
        while (!order.empty() && order[0] >= ROUND) {
            if (!threads) threads.emplace();
            const VkResult result = order[0] == ROUND  ? device_.watch(run_round(order, description))
                                    : order[0] == GROW ? device_.shadows.grow(order)
                                                       : convert_to_order(device_, order);
            Message done("done", 3);
            done.number(uint32_t(result)).flag(threads->have_advanced()).flag(device_.times_mapped != times_mapped);
            order = device_.link.ask(done);
        }
        if (!order.empty() && order[0] == FINISH_AND_STOP) device_.has_stopped = true;
    }

    // Submits the steps that are left, with the application's signals and fence.
    VkResult finish() {
        if (error_ != VK_SUCCESS) return error_;
        Work work{waits_, {}, batch_.signals, batch_.fence};
        add_steps(work, steps_done_, batch_.steps.size());
        return batch_.submit(device_, work);
    }

private:
    void add_steps(Work& work, size_t first, size_t end) const {
        for (size_t i = first; i < end; i++) work.commands.push_back(batch_.steps[i]->commands);
    }

    // Otherwise another queue could write a range between its two copies, or after a copy that the collector reuses.
    VkResult wait_for_other_queues() {
        for (const auto& queue : device_.queues.all()) {
            if (queue == batch_.queue) continue;
            Lock lock(queue->mutex);
            if (queue->may_be_busy) TRY(device_.next.QueueWaitIdle(queue->handle));
            queue->may_be_busy = false;
        }
        return VK_SUCCESS;
    }

    // A round is: ROUND, the offset and size of its part of the shared memory, and then seven words for each copy.
    // Those are how many steps run before it, its kind, the source offset, target offset and size, and two more: a
    // buffer and the layout of an image, or for a comparison a block and the offset of the flags.
    VkResult run_round(const std::vector<uint64_t>& order, const Description& description) {
        const uint64_t size = order.at(2);
        uint8_t* target = device_.link.shared(order[1], size);
        if (!target) return VK_ERROR_MEMORY_MAP_FAILED;
        TRY(wait_for_other_queues());

        std::map<size_t, std::vector<Copy>> copies;  // by position
        VkDeviceSize staging_size = size;
        for (size_t i = 3; i + 7 <= order.size(); i += 7) {
            const uint64_t* words = &order[i];
            Copy& copy = copies[words[0]].emplace_back(Copy{Copy::Kind(words[1]), {words[2], words[3], words[4]}});
            if (copy.kind == Copy::READ || copy.kind == Copy::HOLD) {
                const Buffer& source = *description.buffers.at(words[5]);
                copy.source = source.handle;
                if (source.plane) copy.image.emplace(*source.plane, VkImageLayout(words[6]), copy.region, staging_size);
            } else {
                copy.block = words[5];
                copy.flags = words[6];
            }
        }
        TRY(device_.copier.start(batch_.queue->family, staging_size));

        Work work{waits_, {}, {}, device_.copier.fence()};
        size_t position = steps_done_;
        for (const auto& [next_position, here] : copies) {
            add_steps(work, std::exchange(position, next_position), next_position);
            TRY(device_.copier.record(here, work.commands.emplace_back()));
        }

        // From here on, a failure is that of the application's own work, and so its submit call returns it.
        error_ = batch_.submit(device_, work);
        waits_.clear();
        steps_done_ = position;
        if (error_ == VK_SUCCESS) error_ = device_.copier.finish(target, size);
        return error_;
    }

    Device& device_;
    const Batch& batch_;
    std::vector<VkSemaphoreSubmitInfo> waits_;  // those that the driver has not been given yet
    size_t steps_done_ = 0;
    VkResult error_ = VK_SUCCESS;
};

}  // namespace

void report_batch(Device& device, const Batch& batch) {
    if (device.is_recording()) device.link.tell(Description(device, batch).message);
}

VkResult run_batch(Device& device, const Batch& batch) {
    Session session(device, batch);
    if (device.is_recording()) session.follow_orders();
    return session.finish();
}
