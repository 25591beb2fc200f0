// One of the application's command buffers, recorded as steps. Its own handle is the first step.
#pragma once
#include <functional>
#include <list>

#include "device.h"
#include "step.h"

// A state command replaces the earlier one that has the same key.
using StateKey = std::pair<std::string_view, std::vector<uint64_t>>;
constexpr std::string_view HEAP_STATE = "heap";
using Command = std::function<void(const Functions& next, VkCommandBuffer step)>;

// Like the command buffer itself, this is synchronized by the application.
class CommandBuffer {
public:
    CommandBuffer(Device& device, VkCommandBuffer handle, const VkCommandBufferAllocateInfo& info);
    static CommandBuffer& of(VkCommandBuffer handle);

    VkResult begin(const VkCommandBufferBeginInfo& info);
    VkResult end();
    // Frees every step but the first.
    void reset();

    // Each of these returns the step in which to record a command:
    VkCommandBuffer plain();                          // one that uses no state and touches no buffer
    VkCommandBuffer add_event(Message event);         // the same, with an event
    VkCommandBuffer action();                         // one that uses state, and touches only attachments
    VkCommandBuffer unrecorded(const char* command);  // one that may touch any memory
    // One that uses no state, and touches only these buffers, of which either may be null.
    VkCommandBuffer transfer(const std::shared_ptr<Buffer>& source, const std::shared_ptr<Buffer>& target);
    VkCommandBuffer unrecorded_transfer(const char* command, VkBuffer source, VkBuffer target);
    VkCommandBuffer change_layout(LayoutChange change);
    VkCommandBuffer write_query(VkQueryPool pool);
    VkCommandBuffer begin_render_pass(VkRenderPass pass);
    VkCommandBuffer end_render_pass();
    VkCommandBuffer set_unrepeatable_state(const char* command);
    VkCommandBuffer dispatch(Call call);

    // Records a command that sets state, here and again in each later step that needs state.
    void set_state(StateKey key, Command command);
    void drop_state(std::string_view kind);
    void open_scope(const char* command) { scopes_.push_back(command); }
    void close_scope();
    void execute(const CommandBuffer& secondary);

    bool is_primary() const { return allocation_.level == VK_COMMAND_BUFFER_LEVEL_PRIMARY; }
    Steps steps() const { return {steps_.begin(), steps_.end()}; }

    Device& device;
    const Functions& next;
    ComputeState compute;
    std::vector<std::string> labels;

private:
    std::string why_whole() const;
    void start_step();
    Step& open_step();
    Step& step_with_state();
    void forget_state();
    bool inherit_heaps();

    const VkCommandBuffer handle_;
    VkCommandBufferAllocateInfo allocation_;
    VkCommandBufferUsageFlags usage_ = 0;
    VkCommandBufferInheritanceInfo inheritance_{};
    VkCommandBufferInheritanceDescriptorHeapInfoEXT inherited_heaps_{};
    VkResult error_ = VK_SUCCESS;

    std::vector<std::shared_ptr<Step>> steps_;
    std::list<std::pair<StateKey, Command>> state_;
    bool step_has_state_ = true;
    const char* unrepeatable_ = nullptr;
    std::vector<const char*> scopes_;
    std::shared_ptr<RenderPass> render_pass_;
};
