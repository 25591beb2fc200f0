// Matrices that the application converts to the optimal layouts of cooperative vectors, and conversions to order.
#include "conversions.h"

#include <cstring>

#include "command_buffer.h"
#include "hooks.h"

namespace {

using Conversion = VkConvertCooperativeVectorMatrixInfoNV;

void report_matrix(Device& device, const Conversion& info, VkComponentTypeKHR type,
                   VkCooperativeVectorMatrixLayoutNV layout, VkDeviceAddress address, std::string_view content) {
    const bool is_optimal = layout == VK_COOPERATIVE_VECTOR_MATRIX_LAYOUT_INFERENCING_OPTIMAL_NV ||
                            layout == VK_COOPERATIVE_VECTOR_MATRIX_LAYOUT_TRAINING_OPTIMAL_NV;
    if (!is_optimal || !device.is_recording()) return;
    Message message("converted", 6);
    message.number(info.numRows).number(info.numColumns).number(type).number(layout).number(address).bytes(content);
    device.link.tell(message);
}

// The application may copy the result anywhere, so the collector knows it again by its content.
VkResult ConvertCooperativeVectorMatrixNV(VkDevice handle, const Conversion* info) {
    Device& device = Device::of(handle);
    const VkResult result = device.next.ConvertCooperativeVectorMatrixNV(handle, info);
    if (result == VK_SUCCESS && info->dstData.hostAddress) {
        const std::string_view content(static_cast<const char*>(info->dstData.hostAddress), *info->pDstSize);
        report_matrix(device, *info, info->dstComponentType, info->dstLayout, 0, content);
    }
    return result;
}
HOOK(ConvertCooperativeVectorMatrixNV);

// A source counts too: gradients start as zeros, and are only ever converted back.
void CmdConvertCooperativeVectorMatrixNV(VkCommandBuffer handle, uint32_t count, const Conversion* infos) {
    CommandBuffer& recording = CommandBuffer::of(handle);
    for (const Conversion& info : Span(infos, count)) {
        report_matrix(recording.device, info, info.srcComponentType, info.srcLayout, info.srcData.deviceAddress, "");
        report_matrix(recording.device, info, info.dstComponentType, info.dstLayout, info.dstData.deviceAddress, "");
    }
    const VkCommandBuffer step = recording.unrecorded("vkCmdConvertCooperativeVectorMatrixNV");
    recording.next.CmdConvertCooperativeVectorMatrixNV(step, count, infos);
}
HOOK(CmdConvertCooperativeVectorMatrixNV);

}  // namespace

// The order is: CONVERT, the offset in the shared memory for the resulting size, the rows and columns, and then for
// the source and for the target an offset, a size (0: no data), a type, a layout and a stride.
VkResult convert_to_order(Device& device, const std::vector<uint64_t>& order) {
    if (order.size() != 14 || !device.next.ConvertCooperativeVectorMatrixNV) return VK_ERROR_EXTENSION_NOT_PRESENT;
    const uint64_t* source = &order[4];
    const uint64_t* target = &order[9];
    uint8_t* answer = device.link.shared(order[1], sizeof(uint64_t));
    uint8_t* source_data = device.link.shared(source[0], source[1]);
    uint8_t* target_data = device.link.shared(target[0], target[1]);
    if (!answer || !source_data || !target_data) return VK_ERROR_MEMORY_MAP_FAILED;

    size_t size = target[1];
    Conversion info{VK_STRUCTURE_TYPE_CONVERT_COOPERATIVE_VECTOR_MATRIX_INFO_NV};
    info.numRows = order[2];
    info.numColumns = order[3];
    info.srcData.hostAddress = source[1] ? source_data : nullptr;
    info.srcSize = source[1];
    info.srcComponentType = VkComponentTypeKHR(source[2]);
    info.srcLayout = VkCooperativeVectorMatrixLayoutNV(source[3]);
    info.srcStride = source[4];
    info.dstData.hostAddress = target[1] ? target_data : nullptr;
    info.pDstSize = &size;
    info.dstComponentType = VkComponentTypeKHR(target[2]);
    info.dstLayout = VkCooperativeVectorMatrixLayoutNV(target[3]);
    info.dstStride = target[4];
    const VkResult result = device.next.ConvertCooperativeVectorMatrixNV(device.handle, &info);
    const uint64_t written = size;
    std::memcpy(answer, &written, sizeof written);
    return result;
}
