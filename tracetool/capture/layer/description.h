// A batch as the collector hears of it: each step's events, its dispatches with their present descriptors, and its
// writes.
#pragma once
#include "batch.h"
#include "events.h"

struct Description {
    Description(Device& device, const Batch& batch);

    Message message{"batch", 5};
    std::map<uint64_t, std::shared_ptr<Buffer>> buffers;  // all that the message mentions, by id
    bool has_dispatch_step = false;                       // if so, the collector answers with orders

private:
    // What a dispatch can touch.
    struct Reach {
        Ranges reads, writes;
    };

    void add_step(const Step& step, const Batch& batch);
    void add_call(const Call& call, const Batch& batch, const Message& if_unrecorded);
    void add_descriptors(const ComputeState& state);
    void add_descriptor_memory(const ComputeState& state);
    void add_buffer(const Buffer& buffer, const Batch& batch);
    uint64_t mention(const std::shared_ptr<Buffer>& buffer);
    void add_host_writes();
    static Reach reach_of(const Call& call);

    Device& device_;
    bool uses_addresses_ = false;
    std::map<uint64_t, std::shared_ptr<Buffer>> used_;  // by id
};
