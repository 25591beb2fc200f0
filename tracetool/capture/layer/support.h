// Small tools for Vulkan's arrays, chains and handles.
#pragma once
#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "vulkan.h"

using Lock = std::lock_guard<std::mutex>;

// A pointer and a count, for range-based loops.
template <typename T>
struct Span {
    Span(T* first, size_t count) : first(first), count(first ? count : 0) {}
    T* begin() const { return first; }
    T* end() const { return first + count; }

    T* first;
    size_t count;
};

template <typename T>
std::vector<T> copy_of(const T* items, size_t count) {
    return items ? std::vector<T>(items, items + count) : std::vector<T>();
}

template <typename T>
const T* data_or_null(const std::vector<T>& items) {
    return items.empty() ? nullptr : items.data();
}

template <typename T>
bool is_extended(const T* items, size_t count) {
    return items && std::any_of(items, items + count, [](const T& item) { return item.pNext != nullptr; });
}

template <typename T>
const T* find_in_chain(const void* chain, VkStructureType type) {
    auto* node = static_cast<const VkBaseInStructure*>(chain);
    while (node && node->sType != type) node = node->pNext;
    return reinterpret_cast<const T*>(node);
}

template <typename T>
T divide_up(T count, T unit) {
    return (count + unit - 1) / unit;
}

// Drivers reuse handles, so the collector knows objects by these numbers. None is 0.
inline uint64_t new_id() {
    static std::atomic<uint64_t> last{0};
    return ++last;
}

// What the layer knows about each object of one kind. Safe to use from any thread.
template <typename Handle, typename T>
class Table {
public:
    void put(Handle handle, std::shared_ptr<T> item) {
        Lock lock(mutex_);
        items_[handle].swap(item);
    }

    std::shared_ptr<T> find(Handle handle) const {
        Lock lock(mutex_);
        auto found = items_.find(handle);
        return found == items_.end() ? nullptr : found->second;
    }

    // Call this before the driver destroys the object, since from then on another thread may be given its handle.
    std::shared_ptr<T> take(Handle handle) {
        Lock lock(mutex_);
        auto node = items_.extract(handle);
        return node ? std::move(node.mapped()) : nullptr;
    }

    std::vector<std::shared_ptr<T>> all() const {
        Lock lock(mutex_);
        std::vector<std::shared_ptr<T>> found;
        for (const auto& entry : items_) found.push_back(entry.second);
        return found;
    }

private:
    mutable std::mutex mutex_;
    std::unordered_map<Handle, std::shared_ptr<T>> items_;
};
