#include "batch.h"

#include "command_buffer.h"

template <typename T>
T* SparseBinds::keep(const T* items, size_t count) {
    auto copy = std::make_shared<std::vector<T>>(copy_of(items, count));
    arrays_.push_back(copy);
    return copy->data();
}

template <typename T>
T* SparseBinds::keep_with_binds(const T* resources, size_t count) {
    T* copies = keep(resources, count);
    for (T& each : Span(copies, count)) each.pBinds = keep(each.pBinds, each.bindCount);
    return copies;
}

SparseBinds::SparseBinds(const VkBindSparseInfo& given) : info(given) {
    info.pBufferBinds = keep_with_binds(given.pBufferBinds, given.bufferBindCount);
    info.pImageOpaqueBinds = keep_with_binds(given.pImageOpaqueBinds, given.imageOpaqueBindCount);
    info.pImageBinds = keep_with_binds(given.pImageBinds, given.imageBindCount);
}

template <typename Info>
void Batch::read_semaphores(const Info& info) {
    auto* timeline =
        find_in_chain<VkTimelineSemaphoreSubmitInfo>(info.pNext, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
    has_timeline_values_ = timeline != nullptr;

    constexpr VkStructureType type = VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO;
    constexpr VkPipelineStageFlags2 all = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT;
    const VkTimelineSemaphoreSubmitInfo values = timeline ? *timeline : VkTimelineSemaphoreSubmitInfo{};
    for (uint32_t i = 0; i < info.waitSemaphoreCount; i++) {
        const bool has_value = values.pWaitSemaphoreValues && i < values.waitSemaphoreValueCount;
        waits.push_back({type, nullptr, info.pWaitSemaphores[i], has_value ? values.pWaitSemaphoreValues[i] : 0, all});
    }
    for (uint32_t i = 0; i < info.signalSemaphoreCount; i++) {
        const bool has_value = values.pSignalSemaphoreValues && i < values.signalSemaphoreValueCount;
        signals.push_back(
            {type, nullptr, info.pSignalSemaphores[i], has_value ? values.pSignalSemaphoreValues[i] : 0, all});
    }
}

Batch::Batch(const VkSubmitInfo& info) {
    auto* protection = find_in_chain<VkProtectedSubmitInfo>(info.pNext, VK_STRUCTURE_TYPE_PROTECTED_SUBMIT_INFO);
    is_protected_ = protection && protection->protectedSubmit;
    read_chain(info.pNext);
    read_semaphores(info);
    for (size_t i = 0; i < waits.size(); i++) waits[i].stageMask = info.pWaitDstStageMask[i];
    for (VkCommandBuffer commands : Span(info.pCommandBuffers, info.commandBufferCount)) add(commands);
}

Batch::Batch(const VkBindSparseInfo& info) : sparse_(std::make_shared<SparseBinds>(info)) { read_semaphores(info); }

Batch::Batch(const VkSubmitInfo2& info)
    : is_second_version_(true), is_protected_(info.flags & VK_SUBMIT_PROTECTED_BIT) {
    read_chain(info.pNext);
    waits = copy_of(info.pWaitSemaphoreInfos, info.waitSemaphoreInfoCount);
    signals = copy_of(info.pSignalSemaphoreInfos, info.signalSemaphoreInfoCount);
    for (const auto& each : Span(info.pCommandBufferInfos, info.commandBufferInfoCount)) add(each.commandBuffer);
}

void Batch::add(VkCommandBuffer commands) {
    const Steps more = CommandBuffer::of(commands).steps();
    steps.insert(steps.end(), more.begin(), more.end());
    is_split |= more.size() > 1;
}

void Batch::read_chain(const void* chain) {
    auto* query =
        find_in_chain<VkPerformanceQuerySubmitInfoKHR>(chain, VK_STRUCTURE_TYPE_PERFORMANCE_QUERY_SUBMIT_INFO_KHR);
    if (query) counter_pass_ = query->counterPassIndex;
}

VkResult Batch::submit(Device& device, const Work& work) const {
    const VkPerformanceQuerySubmitInfoKHR query{VK_STRUCTURE_TYPE_PERFORMANCE_QUERY_SUBMIT_INFO_KHR, nullptr,
                                                counter_pass_.value_or(0)};
    const void* chain = counter_pass_ ? &query : nullptr;
    Lock lock(queue->mutex);
    queue->may_be_busy = true;
    return device.watch(is_second_version_ ? submit_second_version(device, work, chain)
                                           : submit_first_version(device, work, chain));
}

VkResult Batch::submit_first_version(Device& device, const Work& work, const void* chain) const {
    std::vector<VkSemaphore> semaphores;
    std::vector<uint64_t> values;
    for (const auto* list : {&work.waits, &work.signals}) {
        for (const VkSemaphoreSubmitInfo& each : *list) {
            semaphores.push_back(each.semaphore);
            values.push_back(each.value);
        }
    }
    const uint32_t wait_count = work.waits.size(), signal_count = work.signals.size();
    const std::vector<VkPipelineStageFlags> stages(wait_count, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);

    const VkProtectedSubmitInfo protection{VK_STRUCTURE_TYPE_PROTECTED_SUBMIT_INFO, chain, VK_TRUE};
    if (is_protected_) chain = &protection;
    const VkTimelineSemaphoreSubmitInfo timeline{VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                                 chain,
                                                 wait_count,
                                                 values.data(),
                                                 signal_count,
                                                 values.data() + wait_count};
    if (has_timeline_values_) chain = &timeline;
    if (sparse_) {
        VkBindSparseInfo info = sparse_->info;
        info.pNext = chain;
        info.pWaitSemaphores = semaphores.data();
        info.pSignalSemaphores = semaphores.data() + wait_count;
        return device.next.QueueBindSparse(queue->handle, 1, &info, work.fence);
    }
    const VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            chain,
                            wait_count,
                            semaphores.data(),
                            stages.data(),
                            uint32_t(work.commands.size()),
                            work.commands.data(),
                            signal_count,
                            semaphores.data() + wait_count};
    return device.next.QueueSubmit(queue->handle, 1, &info, work.fence);
}

VkResult Batch::submit_second_version(Device& device, Work work, const void* chain) const {
    // The layer's copies are transfers, which the application's own stages may not cover.
    for (auto* list : {&work.waits, &work.signals}) {
        for (VkSemaphoreSubmitInfo& each : *list) {
            each.pNext = nullptr;
            each.stageMask = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT;
        }
    }
    std::vector<VkCommandBufferSubmitInfo> commands;
    for (VkCommandBuffer each : work.commands) {
        commands.push_back({VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO, nullptr, each});
    }
    const VkSubmitInfo2 info{VK_STRUCTURE_TYPE_SUBMIT_INFO_2,
                             chain,
                             is_protected_ ? VkSubmitFlags(VK_SUBMIT_PROTECTED_BIT) : 0,
                             uint32_t(work.waits.size()),
                             work.waits.data(),
                             uint32_t(commands.size()),
                             commands.data(),
                             uint32_t(work.signals.size()),
                             work.signals.data()};
    return device.next.QueueSubmit2(queue->handle, 1, &info, work.fence);
}
