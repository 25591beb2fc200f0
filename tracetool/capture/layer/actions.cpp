// The commands that dispatch.
#include "command_buffer.h"
#include "hooks.h"

namespace {

void CmdDispatch(VkCommandBuffer handle, uint32_t x, uint32_t y, uint32_t z) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.next.CmdDispatch(recording.dispatch({{}, {x, y, z}}), x, y, z);
}
HOOK(CmdDispatch);

void CmdDispatchBase(VkCommandBuffer handle, uint32_t base_x, uint32_t base_y, uint32_t base_z, uint32_t x, uint32_t y,
                     uint32_t z) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = recording.dispatch({{}, {x, y, z}, {base_x, base_y, base_z}});
    recording.next.CmdDispatchBase(step, base_x, base_y, base_z, x, y, z);
}
HOOK(CmdDispatchBase);

void CmdDispatchIndirect(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    Call call;
    call.indirect = recording.device.buffers.find(buffer);
    call.indirect_offset = offset;
    recording.next.CmdDispatchIndirect(recording.dispatch(std::move(call)), buffer, offset);
}
HOOK(CmdDispatchIndirect);

VkCommandBuffer refuse_dispatch(CommandBuffer& recording, const char* reason) {
    Call call;
    call.why_unsupported = reason;
    recording.dispatch(std::move(call));
    return recording.unrecorded("vkCmdDispatch");
}

void CmdDispatchIndirect2KHR(VkCommandBuffer handle, const VkDispatchIndirect2InfoKHR* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.next.CmdDispatchIndirect2KHR(refuse_dispatch(recording, "it uses vkCmdDispatchIndirect2KHR"), info);
}
HOOK(CmdDispatchIndirect2KHR);

constexpr const char* GENERATED = "it comes from device-generated commands";
constexpr const char* EXECUTE_GENERATED = "vkCmdExecuteGeneratedCommands";

void CmdExecuteGeneratedCommandsEXT(VkCommandBuffer handle, VkBool32 is_preprocessed,
                                    const VkGeneratedCommandsInfoEXT* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const bool computes = info->shaderStages & VK_SHADER_STAGE_COMPUTE_BIT;
    const VkCommandBuffer step =
        computes ? refuse_dispatch(recording, GENERATED) : recording.unrecorded(EXECUTE_GENERATED);
    recording.next.CmdExecuteGeneratedCommandsEXT(step, is_preprocessed, info);
}
HOOK(CmdExecuteGeneratedCommandsEXT);

void CmdExecuteGeneratedCommandsNV(VkCommandBuffer handle, VkBool32 is_preprocessed,
                                   const VkGeneratedCommandsInfoNV* info) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const bool computes = info->pipelineBindPoint == VK_PIPELINE_BIND_POINT_COMPUTE;
    const VkCommandBuffer step =
        computes ? refuse_dispatch(recording, GENERATED) : recording.unrecorded(EXECUTE_GENERATED);
    recording.next.CmdExecuteGeneratedCommandsNV(step, is_preprocessed, info);
}
HOOK(CmdExecuteGeneratedCommandsNV);

// This reads the state of another command buffer, which only its current step may have.
void CmdPreprocessGeneratedCommandsEXT(VkCommandBuffer handle, const VkGeneratedCommandsInfoEXT* info,
                                       VkCommandBuffer with_state) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    const VkCommandBuffer step = recording.unrecorded("vkCmdPreprocessGeneratedCommandsEXT");
    recording.next.CmdPreprocessGeneratedCommandsEXT(step, info, CommandBuffer::of(with_state).action());
}
HOOK(CmdPreprocessGeneratedCommandsEXT);

void CmdExecuteCommands(VkCommandBuffer handle, uint32_t count, const VkCommandBuffer* secondaries) {
    for (VkCommandBuffer each : Span(secondaries, count)) CommandBuffer::of(handle).execute(CommandBuffer::of(each));
}
HOOK(CmdExecuteCommands);

}  // namespace
