#include "description.h"

#include "device.h"

Description::Description(Device& device, const Batch& batch) {
    Lock lock(device.state);
    message.list(batch.steps.size());
    for (const auto& step : batch.steps) add_step(*step, batch);
    if (uses_addresses_) {
        for (const auto& buffer : device.buffers.all()) {
            if (buffer->address && buffer->is_alive()) mention(buffer);
        }
    }
    message.list(buffers.size());
    for (const auto& [id, buffer] : buffers) add_buffer(*buffer);
}

uint64_t Description::mention(const std::shared_ptr<Buffer>& buffer) {
    if (!buffer) return 0;
    buffers[buffer->id] = buffer;
    return buffer->id;
}

void Description::add_buffer(const Buffer& buffer) {
    const Allocation* allocation = buffer.allocation.get();
    const bool is_volatile = !allocation || allocation->is_mapped || allocation->has_unseen_writers;
    message.list(7).number(buffer.id).number(allocation ? allocation->id : 0).number(buffer.offset).number(buffer.size);
    message.number(buffer.is_alive() ? buffer.address : 0);
    message.number(is_volatile ? 0 : allocation->times_mapped + 1).bytes(buffer.refusal);
}

void Description::add_step(const Step& step, const Batch& batch) {
    Writes writes{step.written, step.writes_anything};
    std::vector<const Call*> candidates;
    for (const Call& call : step.calls) {
        find_writes(call.state, writes);
        if (call.state.pipeline->use.is_candidate) candidates.push_back(&call);
    }
    has_dispatch_step |= step.is_dispatch;
    is_empty &= step.calls.empty() && writes.buffers.empty() && !writes.is_anything;

    message.list(4).flag(step.is_dispatch).number(step.calls.size() - candidates.size()).list(candidates.size());
    for (const Call* call : candidates) add_call(*call, batch);
    if (writes.is_anything) {
        message.nothing();
        return;
    }
    message.list(writes.buffers.size());
    for (const auto& buffer : writes.buffers) message.number(mention(buffer));
}

// Only candidates are reflected, so another pipeline may write whatever is bound for storage.
void Description::find_writes(const ComputeState& state, Writes& writes) {
    constexpr size_t LARGE_SET = 256;
    const PipelineUse& use = state.pipeline->use;
    writes.is_anything |= use.writes_elsewhere || !state.pipeline->has_descriptor_sets;
    for (const auto& [index, bound] : state.sets) {
        if (!bound.set) continue;
        writes.is_anything |= !use.is_candidate && bound.set->buffers.size() > LARGE_SET;
        if (writes.is_anything) return;
        for (const auto& [slot, descriptor] : bound.set->buffers) {
            auto used = use.writes_binding.find({index, slot.first});
            const bool may_write = !use.is_candidate || (used != use.writes_binding.end() && used->second);
            if (may_write && descriptor.is_storage) writes.buffers.insert(descriptor.buffer);
        }
    }
}

void Description::add_call(const Call& call, const Batch& batch) {
    const Pipeline& pipeline = *call.state.pipeline;
    uses_addresses_ |= pipeline.use.uses_addresses;
    message.list(9).number(pipeline.id).list(batch.labels.size() + call.labels.size() + 1);
    for (const auto* labels : {&batch.labels, &call.labels}) {
        for (const std::string& label : *labels) message.bytes(label);
    }
    message.bytes(pipeline.name);
    for (const auto* counts : {&call.groups, &call.base}) {
        message.list(3);
        for (uint32_t count : *counts) message.number(count);
    }
    message.number(mention(call.indirect)).number(call.indirect_offset);
    message.bytes(call.state.push_constants).bytes(call.refusal);
    add_descriptors(call.state);
}

void Description::add_descriptors(const ComputeState& state) {
    Message entries;
    size_t count = 0;
    auto add = [&](uint32_t set, Slot slot, uint64_t buffer, uint64_t offset, uint64_t size, std::string_view content) {
        entries.list(7).number(set).number(slot.first).number(slot.second);
        entries.number(buffer).number(offset).number(size).bytes(content);
        count++;
    };
    for (const auto& [used, is_written] : state.pipeline->use.writes_binding) {
        const auto [index, binding] = used;
        auto found = state.sets.find(index);
        if (found == state.sets.end() || !found->second.set) continue;
        const BoundSet& bound = found->second;
        if (auto block = bound.set->inline_blocks.find(binding); block != bound.set->inline_blocks.end()) {
            add(index, {binding, 0}, 0, 0, 0, block->second);
        }
        auto end = bound.set->buffers.upper_bound({binding, UINT32_MAX});
        for (auto each = bound.set->buffers.lower_bound({binding, 0}); each != end; ++each) {
            const auto& [slot, descriptor] = *each;
            // A partially bound set may hold descriptors of buffers that are gone.
            if (descriptor.buffer && !descriptor.buffer->is_alive()) continue;
            auto dynamic = bound.dynamic_offsets.find(slot);
            const VkDeviceSize shift = dynamic == bound.dynamic_offsets.end() ? 0 : dynamic->second;
            add(index, slot, mention(descriptor.buffer), descriptor.offset + shift, descriptor.size, "");
        }
    }
    message.list(count).append(entries);
}
