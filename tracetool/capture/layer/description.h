// A batch as the collector hears of it: each step's dispatches, with their descriptors as they are now, and its writes.
#pragma once
#include "batch.h"
#include "link.h"

struct Description {
    Description(Device& device, const Batch& batch);

    Message message{"batch", 2};
    std::map<uint64_t, std::shared_ptr<Buffer>> buffers;  // all that the message mentions, by id
    bool has_dispatch_step = false;                       // if so, the collector answers with orders
    bool is_empty = true;

private:
    struct Writes {
        std::set<std::shared_ptr<Buffer>> buffers;
        bool is_anything;
    };

    void add_step(const Step& step, const Batch& batch);
    void add_call(const Call& call, const Batch& batch);
    void add_descriptors(const ComputeState& state);
    void add_buffer(const Buffer& buffer);
    uint64_t mention(const std::shared_ptr<Buffer>& buffer);
    static void find_writes(const ComputeState& state, Writes& writes);

    bool uses_addresses_ = false;
};
