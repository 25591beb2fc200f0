#include "scheduler.h"

#include "device.h"
#include "session.h"
#include "threads.h"

namespace {

bool mentions(const std::vector<VkSemaphoreSubmitInfo>& list, VkSemaphore semaphore) {
    return std::any_of(list.begin(), list.end(), [&](const auto& each) { return each.semaphore == semaphore; });
}

}  // namespace

VkResult Scheduler::submit(VkQueue handle, std::vector<Batch> batches, VkFence fence,
                           const std::function<VkResult()>& as_given) {
    auto queue = device_.queues.find(handle);
    if (batches.empty()) batches.emplace_back();
    batches.back().fence = fence;
    for (Batch& batch : batches) {
        Lock lock(queue->mutex);
        batch.queue = queue;
        batch.labels = queue->labels;
    }

    Lock lock(mutex_);
    const bool never_waits = held_.empty() && !device_.why_unsupported().empty();
    auto is_plain = [&](const Batch& batch) {
        return !batch.is_split && (never_waits || is_ready(batch, held_.end()));
    };
    if (std::all_of(batches.begin(), batches.end(), is_plain)) {
        for (const Batch& batch : batches) {
            report_batch(device_, batch);
            note_signals(batch);
        }
        Lock using_queue(queue->mutex);
        queue->may_be_busy = true;
        return device_.watch(as_given());
    }

    if (fence) {
        Lock holding(device_.state);
        held_fences_.insert(fence);
    }
    std::move(batches.begin(), batches.end(), std::back_inserter(held_));
    const VkResult result = run_ready_batches();
    if (!held_.empty() && !watcher_.joinable()) watcher_ = std::thread(&Scheduler::watch_held_batches, this);
    changed_.notify_all();
    return result;
}

bool Scheduler::is_timeline(VkSemaphore handle) const { return device_.timelines.find(handle) != nullptr; }

bool Scheduler::is_ready(const Batch& batch, std::list<Batch>::const_iterator end_of_earlier) {
    // Order holds within a queue, and among the uses of a binary semaphore.
    for (auto earlier = held_.cbegin(); earlier != end_of_earlier; ++earlier) {
        if (earlier->queue == batch.queue) return false;
        for (const auto* list : {&batch.waits, &batch.signals}) {
            for (const VkSemaphoreSubmitInfo& use : *list) {
                const bool is_shared =
                    mentions(earlier->waits, use.semaphore) || mentions(earlier->signals, use.semaphore);
                if (is_shared && !is_timeline(use.semaphore)) return false;
            }
        }
    }
    for (const VkSemaphoreSubmitInfo& wait : batch.waits) {
        auto timeline = device_.timelines.find(wait.semaphore);
        if (!timeline || timeline->promised >= wait.value) continue;
        uint64_t value = 0;
        const VkResult result = device_.next.GetSemaphoreCounterValue(device_.handle, wait.semaphore, &value);
        if (result == VK_SUCCESS && value < wait.value) return false;
    }
    return true;
}

void Scheduler::note_signals(const Batch& batch) {
    for (const VkSemaphoreSubmitInfo& signal : batch.signals) {
        auto timeline = device_.timelines.find(signal.semaphore);
        if (timeline) timeline->promised = std::max(timeline->promised, signal.value);
    }
}

VkResult Scheduler::run_ready_batches() {
    VkResult first_error = VK_SUCCESS;
    for (auto batch = held_.begin(); batch != held_.end();) {
        if (!is_ready(*batch, batch)) {
            ++batch;
            continue;
        }
        note_signals(*batch);
        const VkResult result = run_batch(device_, *batch);
        if (first_error == VK_SUCCESS) first_error = result;
        {
            Lock holding(device_.state);
            held_fences_.erase(batch->fence);
        }
        held_.erase(batch);
        batch = held_.begin();  // its signals may have freed an earlier one
    }
    return first_error;
}

// Polls, because another process or API may be the one to signal.
void Scheduler::watch_held_batches() {
    note_helper_thread();
    std::unique_lock lock(mutex_);
    while (!is_stopping_) {
        if (held_.empty()) {
            changed_.wait(lock);
            continue;
        }
        lock.unlock();
        std::this_thread::sleep_for(std::chrono::microseconds(200));
        lock.lock();
        run_ready_batches();
        changed_.notify_all();
    }
}

void Scheduler::wait_until_submitted(VkQueue queue, Span<const VkSemaphore> semaphores) {
    auto is_in_the_way = [&](const Batch& batch) {
        auto is_signalled = [&](VkSemaphore each) { return mentions(batch.signals, each) && !is_timeline(each); };
        return !queue || batch.queue->handle == queue ||
               std::any_of(semaphores.begin(), semaphores.end(), is_signalled);
    };
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return std::none_of(held_.begin(), held_.end(), is_in_the_way); });
}

bool Scheduler::holds(VkFence fence) {
    Lock holding(device_.state);
    return held_fences_.count(fence) != 0;
}

void Scheduler::stop() {
    {
        Lock lock(mutex_);
        is_stopping_ = true;
        changed_.notify_all();
    }
    if (watcher_.joinable()) watcher_.join();
}
