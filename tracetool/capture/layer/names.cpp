// Debug names and labels, which name the dispatches.
#include "command_buffer.h"
#include "hooks.h"

namespace {

template <typename Handle, typename T>
void set_name(Device& device, Table<Handle, T>& table, uint64_t handle, const char* name) {
    if (auto object = table.find(Handle(handle))) {
        Lock lock(device.state);
        object->name = name ? name : "";
    }
}

VkResult SetDebugUtilsObjectNameEXT(VkDevice handle, const VkDebugUtilsObjectNameInfoEXT* info) {
    Device& device = Device::of(handle);
    auto name = [&](VkObjectType type, auto& table) {
        if (info->objectType == type) set_name(device, table, info->objectHandle, info->pObjectName);
    };
    name(VK_OBJECT_TYPE_SHADER_MODULE, device.modules);
    name(VK_OBJECT_TYPE_PIPELINE, device.pipelines);
    name(VK_OBJECT_TYPE_SHADER_EXT, device.shader_objects);
    return device.next.SetDebugUtilsObjectNameEXT(handle, info);
}
HOOK(SetDebugUtilsObjectNameEXT);

// A secondary command buffer must close each label that it opens, which its steps could not, so the driver gets none.
void CmdBeginDebugUtilsLabelEXT(VkCommandBuffer handle, const VkDebugUtilsLabelEXT* label) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    recording.labels.push_back(label->pLabelName);
    if (recording.is_primary()) recording.next.CmdBeginDebugUtilsLabelEXT(recording.plain(), label);
}
HOOK(CmdBeginDebugUtilsLabelEXT);

void CmdEndDebugUtilsLabelEXT(VkCommandBuffer handle) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    if (!recording.labels.empty()) recording.labels.pop_back();
    if (recording.is_primary()) recording.next.CmdEndDebugUtilsLabelEXT(recording.plain());
}
HOOK(CmdEndDebugUtilsLabelEXT);

void QueueBeginDebugUtilsLabelEXT(VkQueue handle, const VkDebugUtilsLabelEXT* label) {
    Device& device = Device::of(handle);
    auto queue = device.queues.find(handle);
    Lock lock(queue->mutex);
    queue->labels.push_back(label->pLabelName);
    device.next.QueueBeginDebugUtilsLabelEXT(handle, label);
}
HOOK(QueueBeginDebugUtilsLabelEXT);

void QueueEndDebugUtilsLabelEXT(VkQueue handle) {
    Device& device = Device::of(handle);
    auto queue = device.queues.find(handle);
    Lock lock(queue->mutex);
    if (!queue->labels.empty()) queue->labels.pop_back();
    device.next.QueueEndDebugUtilsLabelEXT(handle);
}
HOOK(QueueEndDebugUtilsLabelEXT);

void QueueInsertDebugUtilsLabelEXT(VkQueue handle, const VkDebugUtilsLabelEXT* label) {
    Device& device = Device::of(handle);
    Lock lock(device.queues.find(handle)->mutex);
    device.next.QueueInsertDebugUtilsLabelEXT(handle, label);
}
HOOK(QueueInsertDebugUtilsLabelEXT);

}  // namespace
