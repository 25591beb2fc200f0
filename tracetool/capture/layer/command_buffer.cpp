#include "command_buffer.h"

#include "hooks.h"

namespace {

Table<VkCommandBuffer, CommandBuffer>& command_buffers = *new Table<VkCommandBuffer, CommandBuffer>;

// Asked on first use, since applications make many pipelines that they never run.
void ask_about(Device& device, Pipeline& pipeline) {
    std::call_once(pipeline.asked, [&] {
        Lock lock(device.link.asking);
        const std::vector<uint64_t> words = device.link.ask(Message("question", 1).number(pipeline.id));
        if (words.size() < 3) return;
        pipeline.use = {words[0] != 0, words[1] != 0, words[2] != 0};
        for (size_t i = 3; i + 3 <= words.size(); i += 3) {
            pipeline.use.writes_binding[{words[i], words[i + 1]}] = words[i + 2] != 0;
        }
    });
}

}  // namespace

CommandBuffer::CommandBuffer(Device& device, VkCommandBuffer handle, const VkCommandBufferAllocateInfo& info)
    : device(device),
      next(device.next),
      handle_(handle),
      allocation_{info.sType, nullptr, info.commandPool, info.level, 1} {
    reset();
}

CommandBuffer& CommandBuffer::of(VkCommandBuffer handle) { return *command_buffers.find(handle); }

void CommandBuffer::reset() {
    for (size_t i = 1; i < steps_.size(); i++) {
        next.FreeCommandBuffers(device.handle, allocation_.commandPool, 1, &steps_[i]->commands);
    }
    steps_ = {std::make_shared<Step>(Step{handle_})};
    forget_state();
    labels.clear();
    scopes_.clear();
    error_ = VK_SUCCESS;
}

void CommandBuffer::forget_state() {
    compute = {};
    state_.clear();
    step_has_state_ = true;
    unrepeatable_ = nullptr;
}

VkResult CommandBuffer::begin(const VkCommandBufferBeginInfo& info) {
    reset();
    usage_ = info.flags;
    if (!is_primary()) {
        inheritance_ = *info.pInheritanceInfo;
        if (inheritance_.pNext && !inherit_heaps()) unrepeatable_ = "vkBeginCommandBuffer with extended inheritance";
    }
    return next.BeginCommandBuffer(handle_, &info);
}

// Copies the chain of `inheritance_` for the later steps. False if it holds more than descriptor heaps.
bool CommandBuffer::inherit_heaps() {
    auto* given = find_in_chain<VkCommandBufferInheritanceDescriptorHeapInfoEXT>(
        inheritance_.pNext, VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_DESCRIPTOR_HEAP_INFO_EXT);
    if (given != inheritance_.pNext || given->pNext) return false;
    inherited_heaps_ = *given;
    inheritance_.pNext = &inherited_heaps_;
    auto keep = [](const VkBindHeapInfoEXT*& info, VkBindHeapInfoEXT& copy) {
        if (info) info = &(copy = *info);
        return !copy.pNext;
    };
    return keep(inherited_heaps_.pResourceHeapBindInfo, compute.heaps[0]) &&
           keep(inherited_heaps_.pSamplerHeapBindInfo, compute.heaps[1]);
}

VkResult CommandBuffer::end() {
    const VkResult result = next.EndCommandBuffer(steps_.back()->commands);
    return error_ == VK_SUCCESS ? result : error_;
}

// Steps come from the application's pool, which it must already keep other threads from while it records.
void CommandBuffer::start_step() {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr, usage_,
                                        is_primary() ? nullptr : &inheritance_};
    VkResult result = next.AllocateCommandBuffers(device.handle, &allocation_, &commands);
    if (result == VK_SUCCESS) set_dispatch_key(commands, device.handle);
    if (result == VK_SUCCESS) result = next.BeginCommandBuffer(commands, &info);
    if (result == VK_SUCCESS) {
        result = next.EndCommandBuffer(steps_.back()->commands);
        steps_.push_back(std::make_shared<Step>(Step{commands}));
        step_has_state_ = false;
    }
    // As with the driver's own lack of memory, the application learns of it when it ends the command buffer.
    if (result != VK_SUCCESS) error_ = result;
}

Step& CommandBuffer::open_step() {
    if (steps_.back()->is_dispatch) start_step();
    return *steps_.back();
}

// A command buffer inherits no state from the one before it.
Step& CommandBuffer::step_with_state() {
    Step& step = open_step();
    if (!step_has_state_) {
        for (const auto& [key, command] : state_) command(next, step.commands);
        step_has_state_ = true;
    }
    return step;
}

VkCommandBuffer CommandBuffer::plain() { return open_step().commands; }

VkCommandBuffer CommandBuffer::add_event(Message event) {
    Step& step = open_step();
    if (device.is_recording()) step.contents.emplace_back(std::move(event));
    return step.commands;
}

VkCommandBuffer CommandBuffer::action() { return step_with_state().commands; }

VkCommandBuffer CommandBuffer::unrecorded(const char* command) {
    Step& step = step_with_state();
    step.writes_anything = true;
    // Thousands of draws in a row say no more than one does.
    Message event = unrecorded_event(command);
    const Message* last = step.contents.empty() ? nullptr : std::get_if<Message>(&step.contents.back());
    return last && last->encoded() == event.encoded() ? step.commands : add_event(std::move(event));
}

VkCommandBuffer CommandBuffer::transfer(const std::shared_ptr<Buffer>& source, const std::shared_ptr<Buffer>& target) {
    Step& step = open_step();
    if (source) step.read.insert(source);
    if (target) step.written.insert(target);
    return step.commands;
}

VkCommandBuffer CommandBuffer::unrecorded_transfer(const char* command, VkBuffer source, VkBuffer target) {
    const Range read{device.buffers.find(source)}, written{device.buffers.find(target)};
    add_event(unrecorded_event(command, std::vector(source ? 1 : 0, read), std::vector(target ? 1 : 0, written)));
    return transfer(read.buffer, written.buffer);
}

VkCommandBuffer CommandBuffer::change_layout(LayoutChange change) {
    open_step().layout_changes.push_back(std::move(change));
    return plain();
}

VkCommandBuffer CommandBuffer::write_query(VkQueryPool pool) {
    return add_event(Message("WriteQuery", 1).object(Kind::QUERY_POOL, uint64_t(pool)));
}

VkCommandBuffer CommandBuffer::begin_render_pass(VkRenderPass pass) {
    render_pass_ = device.render_passes.find(pass);
    if (render_pass_) add_event(render_pass_->at_start);
    return action();
}

VkCommandBuffer CommandBuffer::end_render_pass() {
    if (render_pass_) add_event(render_pass_->at_end);
    return action();
}

VkCommandBuffer CommandBuffer::set_unrepeatable_state(const char* command) {
    unrepeatable_ = command;
    return step_with_state().commands;
}

void CommandBuffer::set_state(StateKey key, Command command) {
    if (step_has_state_ && !steps_.back()->is_dispatch) command(next, steps_.back()->commands);
    state_.remove_if([&](const auto& earlier) { return earlier.first == key; });
    state_.emplace_back(std::move(key), std::move(command));
}

void CommandBuffer::drop_state(std::string_view kind) {
    state_.remove_if([&](const auto& earlier) { return earlier.first.first == kind; });
}

void CommandBuffer::close_scope() {
    if (!scopes_.empty()) scopes_.pop_back();
}

// Why the command buffer cannot be cut here; empty if it can.
std::string CommandBuffer::why_whole() const {
    if (!scopes_.empty()) return "it is inside " + std::string(scopes_.back());
    if (unrepeatable_) return "it follows " + std::string(unrepeatable_);
    return device.why_unsupported();
}

VkCommandBuffer CommandBuffer::dispatch(Call call) {
    if (!compute.pipeline || !device.is_recording()) return unrecorded("vkCmdDispatch");
    ask_about(device, *compute.pipeline);
    call.state = compute;
    std::replace(compute.word_states.begin(), compute.word_states.end(), PUSHED_SINCE_LAST_DISPATCH, PUSHED_EARLIER);
    call.labels = labels;
    const bool is_candidate = compute.pipeline->use.is_candidate;
    if (is_candidate && call.why_unsupported.empty()) call.why_unsupported = why_whole();
    const bool gets_own_step = is_candidate && call.why_unsupported.empty();
    if (gets_own_step) start_step();
    Step& step = step_with_state();
    step.is_dispatch = gets_own_step;
    call.has_unknown_bindings = unrepeatable_ != nullptr;
    step.contents.emplace_back(std::move(call));
    return step.commands;
}

void CommandBuffer::execute(const CommandBuffer& secondary) {
    // Secondary command buffers neither see this one's state nor leave it defined, but they may inherit its heaps.
    state_.remove_if([](const auto& each) { return each.first.first != HEAP_STATE; });
    const auto heaps = compute.heaps;
    compute = {};
    compute.heaps = heaps;
    unrepeatable_ = nullptr;
    const std::string why_unsupported = why_whole();
    for (const auto& inner : secondary.steps_) {
        const bool gets_own_step = inner->is_dispatch && why_unsupported.empty();
        if (gets_own_step) start_step();
        Step& step = step_with_state();
        next.CmdExecuteCommands(step.commands, 1, &inner->commands);
        step.is_dispatch = gets_own_step;
        step.read.insert(inner->read.begin(), inner->read.end());
        step.written.insert(inner->written.begin(), inner->written.end());
        step.writes_anything |= inner->writes_anything;
        for (const LayoutChange& change : inner->layout_changes) step.layout_changes.push_back(change);
        for (const auto& content : inner->contents) {
            if (Call* call = std::get_if<Call>(&step.contents.emplace_back(content))) {
                call->labels.insert(call->labels.begin(), labels.begin(), labels.end());
                if (call->why_unsupported.empty()) call->why_unsupported = why_unsupported;
            }
        }
    }
}

namespace {

VkResult AllocateCommandBuffers(VkDevice handle, const VkCommandBufferAllocateInfo* info, VkCommandBuffer* created) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.AllocateCommandBuffers(handle, info, created);
    if (result != VK_SUCCESS) return result;
    auto pool = device.command_pools.find(info->commandPool);
    if (!pool) device.command_pools.put(info->commandPool, pool = std::make_shared<std::set<VkCommandBuffer>>());
    for (VkCommandBuffer each : Span(created, info->commandBufferCount)) {
        command_buffers.put(each, std::make_shared<CommandBuffer>(device, each, *info));
        pool->insert(each);
    }
    return result;
}
HOOK(AllocateCommandBuffers);

void FreeCommandBuffers(VkDevice handle, VkCommandPool pool, uint32_t count, const VkCommandBuffer* freed) {
    Device& device = Device::of(handle);
    for (VkCommandBuffer each : Span(freed, count)) {
        if (auto recording = command_buffers.take(each)) {
            recording->reset();
            device.command_pools.find(pool)->erase(each);
        }
    }
    device.next.FreeCommandBuffers(handle, pool, count, freed);
}
HOOK(FreeCommandBuffers);

VkResult ResetCommandPool(VkDevice handle, VkCommandPool pool, VkCommandPoolResetFlags flags) {
    Device& device = Device::of(handle);
    if (auto members = device.command_pools.find(pool)) {
        for (VkCommandBuffer each : *members) CommandBuffer::of(each).reset();
    }
    return device.next.ResetCommandPool(handle, pool, flags);
}
HOOK(ResetCommandPool);

void DestroyCommandPool(VkDevice handle, VkCommandPool pool, const VkAllocationCallbacks* allocator) {
    Device& device = Device::of(handle);
    if (auto members = device.command_pools.take(pool)) {
        for (VkCommandBuffer each : *members) command_buffers.take(each);
    }
    device.next.DestroyCommandPool(handle, pool, allocator);
}
HOOK(DestroyCommandPool);

VkResult ResetCommandBuffer(VkCommandBuffer handle, VkCommandBufferResetFlags flags) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.reset();
    return recording.next.ResetCommandBuffer(handle, flags);
}
HOOK(ResetCommandBuffer);

VkResult BeginCommandBuffer(VkCommandBuffer handle, const VkCommandBufferBeginInfo* info) {
    return CommandBuffer::of(handle).begin(*info);
}
HOOK(BeginCommandBuffer);

VkResult EndCommandBuffer(VkCommandBuffer handle) { return CommandBuffer::of(handle).end(); }
HOOK(EndCommandBuffer);

}  // namespace
