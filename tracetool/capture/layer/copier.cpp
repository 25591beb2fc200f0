#include "copier.h"

#include <cstring>
#include <functional>
#include <future>
#include <utility>

#include "device.h"
#include "threads.h"

namespace {

// One core alone copies more slowly than a GPU delivers, above all into pages that it has not touched yet. The threads
// start, and map those pages, while the device still works.
VkResult copy_in_parallel(uint8_t* target, const uint8_t* source, size_t size, const std::function<VkResult()>& wait) {
    constexpr size_t PART = 2 << 20;
    std::promise<VkResult> promised;
    auto copy = [=, arrival = promised.get_future().share()](size_t start) {
        const size_t length = std::min(PART, size - start);
        prefault(target + start, length);
        if (arrival.get() == VK_SUCCESS) std::memcpy(target + start, source + start, length);
    };
    std::vector<std::future<void>> parts;
    auto help = [copy, caller = std::this_thread::get_id()](size_t start) {
        if (std::this_thread::get_id() != caller) note_helper_thread();
        copy(start);
    };
    for (size_t start = PART; start < size; start += PART) parts.push_back(std::async(help, start));
    const VkResult result = wait();
    promised.set_value(result);
    copy(0);
    for (auto& part : parts) part.get();
    return result;
}

}  // namespace

VkResult Copier::start(uint32_t family, VkDeviceSize size) {
    const Functions& next = device_.next;
    // Pinned memory is slow to allocate, so a small capture gets little, and a larger one grows it in a few steps.
    VkDeviceSize capacity = 1 << 20;
    while (capacity < size) capacity *= capacity < 16 << 20 ? 4 : 2;
    if (capacity > capacity_) TRY(allocate_staging(capacity));

    const VkFenceCreateInfo fence_info{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    TRY(fence_ ? next.ResetFences(device_.handle, 1, &fence_)
               : next.CreateFence(device_.handle, &fence_info, nullptr, &fence_));

    pool_ = &pools_[family];
    pool_->used = 0;
    if (pool_->handle) return next.ResetCommandPool(device_.handle, pool_->handle, 0);
    const VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, family};
    return next.CreateCommandPool(device_.handle, &pool_info, nullptr, &pool_->handle);
}

VkResult Copier::allocate_staging(VkDeviceSize size) {
    const Functions& next = device_.next;
    free_staging();
    const VkBufferCreateInfo info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, size,
                                  VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT};
    // The host reads uncached memory many times more slowly. Vulkan promises a visible type for every buffer.
    constexpr VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
    TRY(device_.create_own_buffer(info, {visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, visible}, staging_, memory_));
    TRY(next.MapMemory(device_.handle, memory_, 0, VK_WHOLE_SIZE, 0, &mapped_));
    capacity_ = size;
    return VK_SUCCESS;
}

VkResult Copier::record(const std::vector<Copy>& copies, VkCommandBuffer& commands) {
    const Functions& next = device_.next;
    if (pool_->used == pool_->buffers.size()) {
        const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_->handle,
                                               VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
        TRY(next.AllocateCommandBuffers(device_.handle, &info, &commands));
        set_dispatch_key(commands, device_.handle);
        pool_->buffers.push_back(commands);
    }
    commands = pool_->buffers[pool_->used++];

    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                         VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    auto wait_for_all = [&] {
        constexpr VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        next.CmdPipelineBarrier(commands, all, all | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, nullptr, 0,
                                nullptr);
    };
    TRY(next.BeginCommandBuffer(commands, &begin));
    const Shadows& shadows = device_.shadows;
    Copy::Kind previous = Copy::NOTHING;
    for (const Copy& copy : copies) {
        if (std::exchange(previous, copy.kind) != copy.kind) wait_for_all();
        const VkBufferCopy& bytes = copy.region;
        switch (copy.kind) {
        case Copy::READ:
            copy.image ? copy.image->record(next, commands, staging_)
                       : next.CmdCopyBuffer(commands, copy.source, staging_, 1, &bytes);
            break;
        case Copy::HOLD: next.CmdCopyBuffer(commands, copy.source, shadows.scratch(), 1, &bytes); break;
        case Copy::COMPARE: shadows.record_comparison(commands, copy.block, bytes, copy.flags); break;
        case Copy::FETCH: next.CmdCopyBuffer(commands, shadows.scratch(), staging_, 1, &bytes); break;
        case Copy::FILL:
            next.CmdFillBuffer(commands, shadows.scratch(), bytes.dstOffset, bytes.size, uint32_t(bytes.srcOffset));
            break;
        case Copy::NOTHING: break;
        }
    }
    wait_for_all();
    return next.EndCommandBuffer(commands);
}

VkResult Copier::finish(uint8_t* target, VkDeviceSize size) {
    const Functions& next = device_.next;
    const VkMappedMemoryRange all{VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr, memory_, 0, VK_WHOLE_SIZE};
    return copy_in_parallel(target, static_cast<const uint8_t*>(mapped_), size, [&] {
        TRY(next.WaitForFences(device_.handle, 1, &fence_, VK_TRUE, UINT64_MAX));
        return next.InvalidateMappedMemoryRanges(device_.handle, 1, &all);
    });
}

void Copier::free_staging() {
    device_.next.DestroyBuffer(device_.handle, staging_, nullptr);
    device_.next.FreeMemory(device_.handle, memory_, nullptr);
    staging_ = VK_NULL_HANDLE;
    memory_ = VK_NULL_HANDLE;
    capacity_ = 0;
}

void Copier::destroy() {
    free_staging();
    device_.next.DestroyFence(device_.handle, fence_, nullptr);
    for (const auto& [family, pool] : pools_) device_.next.DestroyCommandPool(device_.handle, pool.handle, nullptr);
}
