#include "description.h"

#include "device.h"
#include "images.h"

namespace {

// These layouts have several names.
bool is_read_only(VkImageLayout layout) {
    return layout != VK_IMAGE_LAYOUT_UNDEFINED && layout != VK_IMAGE_LAYOUT_GENERAL &&
           layout != VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL && layout != VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL;
}

Message known(std::optional<VkImageLayout> layout) {
    return layout ? Message().number(uint32_t(*layout)) : Message().nothing();
}

}  // namespace

Description::Description(Device& device, const Batch& batch) : device_(device) {
    Message submit("Submit", 4);
    submit.object(Kind::QUEUE, uint64_t(batch.queue->handle));
    submit.append(semaphore_uses(device, batch.waits)).append(semaphore_uses(device, batch.signals));
    submit.append(batch.fence ? Message().object(Kind::FENCE, uint64_t(batch.fence)) : Message().number(0));
    message.bytes(submit.encoded());
    device.host_events.note_batch();

    Lock lock(device.state);
    message.list(batch.steps.size());
    for (const auto& step : batch.steps) add_step(*step, batch);
    if (uses_addresses_) {
        for (const auto& buffer : device.buffers.all()) {
            if (buffer->address && buffer->is_alive()) mention(buffer);
        }
    }
    message.list(buffers.size());
    for (const auto& [id, buffer] : buffers) add_buffer(*buffer, batch);
    add_host_writes();
    message.number(device.shadows.most_blocks());
}

// Stores through a mapping cannot be seen, so each mapped buffer that the batch uses may have had some.
void Description::add_host_writes() {
    used_.insert(buffers.begin(), buffers.end());
    Message events;
    size_t count = 0;
    for (const auto& [id, buffer] : used_) {
        const Extent bytes =
            buffer->allocation ? buffer->extent().within(buffer->allocation->volatile_bytes()) : Extent{};
        if (!bytes.size() || !buffer->is_alive()) continue;
        events.bytes(host_write_event(*buffer->allocation, bytes).encoded());
        count++;
    }
    message.list(count).append(events);
}

uint64_t Description::mention(const std::shared_ptr<Buffer>& buffer) {
    if (!buffer) return 0;
    buffers[buffer->id] = buffer;
    return buffer->id;
}

void Description::add_buffer(const Buffer& buffer, const Batch& batch) {
    const Allocation* allocation = buffer.allocation.get();
    const bool is_volatile = !allocation || allocation->volatile_bytes().size();
    message.list(9).number(buffer.id).number(allocation ? allocation->id : 0).number(buffer.offset).number(buffer.size);
    message.number(buffer.is_alive() ? buffer.address : 0);
    message.number(is_volatile ? 0 : allocation->times_mapped + 1);
    // VUID-vkCmdCopyImageToBuffer-commandBuffer-10216
    const bool is_out_of_reach =
        buffer.plane && buffer.plane->format.aspect & (VK_IMAGE_ASPECT_DEPTH_BIT | VK_IMAGE_ASPECT_STENCIL_BIT) &&
        !(device_.families.at(batch.queue->family).queueFlags & VK_QUEUE_GRAPHICS_BIT);
    message.bytes(is_out_of_reach ? "a depth or stencil image on a queue without graphics, which cannot copy it"
                                  : buffer.why_unsupported);
    message.flag(allocation && buffer.extent().within(allocation->mapped).size());
    message.flag(allocation && allocation->is_external);
}

void Description::add_step(const Step& step, const Batch& batch) {
    has_dispatch_step |= step.is_dispatch;
    std::set<std::shared_ptr<Buffer>> written = step.written;
    bool writes_anything = step.writes_anything;
    size_t other_dispatches = 0;
    for (const LayoutChange& change : step.layout_changes) change.plane->set_layout(change.part, change.layout);
    for (const auto& buffer : step.read) used_[buffer->id] = buffer;

    message.list(4).flag(step.is_dispatch).list(step.contents.size());
    for (const auto& content : step.contents) {
        const Call* call = std::get_if<Call>(&content);
        if (!call) {
            message.bytes(std::get<Message>(content).encoded());
            continue;
        }
        const auto [reads, writes] = reach_of(*call);
        writes_anything |= !writes;
        for (const Range& range : reads.value_or(std::vector<Range>())) used_[range.buffer->id] = range.buffer;
        for (const Range& range : writes.value_or(std::vector<Range>())) written.insert(range.buffer);
        const Message event = unrecorded_event("vkCmdDispatch", reads, writes);
        if (call->state.pipeline->use.is_candidate) {
            add_call(*call, batch, event);
        } else {
            message.bytes(event.encoded());
            other_dispatches++;
        }
    }
    message.number(other_dispatches);
    if (writes_anything) {
        message.nothing();
        return;
    }
    message.list(written.size());
    for (const auto& buffer : written) message.number(mention(buffer));
}

// Only candidates are reflected, so another pipeline may read whatever is bound, and write what is bound for storage.
Description::Reach Description::reach_of(const Call& call) {
    constexpr size_t LARGE_SET = 256;
    const PipelineUse& use = call.state.pipeline->use;
    if (use.writes_elsewhere || !call.state.pipeline->has_descriptor_sets || call.has_unknown_bindings) return {};
    std::vector<Range> reads, writes;
    if (call.indirect) reads.push_back({call.indirect, call.indirect_offset, sizeof(VkDispatchIndirectCommand)});
    for (const auto& [index, bound] : call.state.sets) {
        if (!bound.set) continue;
        if (!use.is_candidate && bound.set->buffers.size() > LARGE_SET) return {};
        for (const auto& [slot, descriptor] : bound.set->buffers) {
            auto used = use.writes_binding.find({index, slot.first});
            if (use.is_candidate && used == use.writes_binding.end()) continue;
            if (!descriptor.buffer || !descriptor.buffer->is_alive()) continue;
            reads.push_back({descriptor.buffer, descriptor.offset + bound.dynamic_offset(slot), descriptor.size});
            if (descriptor.is_storage && (!use.is_candidate || used->second)) writes.push_back(reads.back());
        }
    }
    return {use.uses_addresses ? Ranges() : std::move(reads), std::move(writes)};
}

void Description::add_call(const Call& call, const Batch& batch, const Message& if_unrecorded) {
    const Pipeline& pipeline = *call.state.pipeline;
    uses_addresses_ |= pipeline.use.uses_addresses || !pipeline.has_descriptor_sets;
    message.list(12).number(pipeline.id).list(batch.labels.size() + call.labels.size() + 1);
    for (const auto* labels : {&batch.labels, &call.labels}) {
        for (const std::string& label : *labels) message.bytes(label);
    }
    message.bytes(pipeline.name);
    for (const auto* counts : {&call.groups, &call.base}) {
        message.list(3);
        for (uint32_t count : *counts) message.number(count);
    }
    message.number(mention(call.indirect)).number(call.indirect_offset);
    message.bytes(call.state.push_constants).bytes(call.state.word_states);
    message.bytes(call.why_unsupported).bytes(if_unrecorded.encoded());
    add_descriptors(call.state);
    add_descriptor_memory(call.state);
}

void Description::add_descriptor_memory(const ComputeState& state) {
    if (state.pipeline->has_descriptor_sets) {
        message.nothing();
        return;
    }
    message.list(3).list(state.heaps.size());
    for (const VkBindHeapInfoEXT& heap : state.heaps) {
        message.list(2).number(heap.heapRange.address).number(heap.heapRange.size);
    }

    Message places;
    size_t count = 0;
    for (const auto& [used, is_written] : state.pipeline->use.writes_binding) {
        auto bound = state.sets.find(used.first);
        if (bound == state.sets.end() || !bound->second.set || !bound->second.address) continue;
        const auto& bindings = bound->second.set->layout->bindings;
        auto found = bindings.find(used.second);
        if (found == bindings.end()) continue;
        const SetLayout::Binding& binding = found->second;
        const VkDeviceAddress start = *bound->second.address;
        places.list(7).number(used.first).number(used.second).number(binding.type).number(binding.count);
        places.number(start ? start + binding.offset : 0).number(binding.stride);
        places.list(binding.immutable_samplers.size());
        for (const auto& sampler : binding.immutable_samplers) places.bytes(sampler ? *sampler : "");
        count++;
    }
    message.list(count).append(places);

    auto& views = device_.descriptor_memory.views;
    for (auto each = views.begin(); each != views.end();) {
        each = each->second->range.buffer->is_alive() ? std::next(each) : views.erase(each);
    }
    message.list(views.size());
    for (const auto& [key, view] : views) {
        message.list(3).number(mention(view->range.buffer)).bytes(view->description);
        message.append(known(view->range.buffer->plane->layout_of(view->part, device_.has_render_passes)));
    }
}

void Description::add_descriptors(const ComputeState& state) {
    Message entries;
    size_t count = 0;
    auto add = [&](uint32_t set, Slot slot, const Descriptor& given, std::string_view content = "") {
        entries.list(12).number(set).number(slot.first).number(slot.second);
        entries.number(mention(given.buffer)).number(given.offset).number(given.size).bytes(content);
        entries.bytes(given.view ? given.view->description : "").bytes(given.sampler ? *given.sampler : "");
        const Plane* plane = given.buffer ? given.buffer->plane.get() : nullptr;
        const auto actual = plane ? plane->layout_of(given.view->part, device_.has_render_passes) : std::nullopt;
        const bool differs =
            actual && plane->is_plain && *actual != given.layout && *actual != VK_IMAGE_LAYOUT_MAX_ENUM;
        entries.number(plane ? uint32_t(given.layout) : 0);
        entries.flag(differs && !(is_read_only(*actual) && is_read_only(given.layout))).append(known(actual));
        count++;
    };
    for (const auto& [used, is_written] : state.pipeline->use.writes_binding) {
        const auto [index, binding] = used;
        auto found = state.sets.find(index);
        if (found == state.sets.end() || !found->second.set) continue;
        const BoundSet& bound = found->second;
        if (auto block = bound.set->inline_blocks.find(binding); block != bound.set->inline_blocks.end()) {
            add(index, {binding, 0}, {}, block->second);
        }
        auto declared = bound.set->layout->bindings.find(binding);
        if (declared == bound.set->layout->bindings.end()) continue;
        const auto& immutable = declared->second.immutable_samplers;
        if (declared->second.type == VK_DESCRIPTOR_TYPE_SAMPLER && !immutable.empty()) {
            for (uint32_t element = 0; element < immutable.size(); element++) {
                add(index, {binding, element}, {nullptr, 0, 0, false, nullptr, {}, immutable[element]});
            }
            continue;
        }
        auto end = bound.set->buffers.upper_bound({binding, UINT32_MAX});
        for (auto each = bound.set->buffers.lower_bound({binding, 0}); each != end; ++each) {
            auto [slot, descriptor] = *each;
            // A partially bound set may hold descriptors of buffers that are gone.
            if (descriptor.buffer && !descriptor.buffer->is_alive()) continue;
            descriptor.offset += bound.dynamic_offset(slot);
            if (slot.second < immutable.size()) descriptor.sampler = immutable[slot.second];
            add(index, slot, descriptor);
        }
    }
    message.list(count).append(entries);
}
