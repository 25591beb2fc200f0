#include "shadows.h"

#include <utility>

#include "device.h"
#include "threads.h"

namespace {

// As in tracetool/capture/shadows.py and compare_shader.py.
constexpr uint32_t BLOCK_SIZE = 128 << 20, CHUNK_SIZE = 256 << 10, VECTOR_SIZE = 16, GROUPS_IN_A_CHUNK = 16;
// The part of the device's memory that the blocks may take.
constexpr uint64_t SHARE = 8;

}  // namespace

void Shadows::set_up(const VkDeviceCreateInfo& info) {
    std::set<uint32_t> families;
    for (const auto& each : Span(info.pQueueCreateInfos, info.queueCreateInfoCount)) {
        families.insert(each.queueFamilyIndex);
    }
    families_.assign(families.begin(), families.end());
    const VkPhysicalDeviceMemoryProperties& memory = device_.memory_properties;
    heap_ = memory.memoryTypes[device_.memory_type(~0u, {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT})].heapIndex;
    most_blocks_ = memory.memoryHeaps[heap_].size / SHARE / BLOCK_SIZE;
}

VkResult Shadows::create_pipeline(const std::vector<uint32_t>& code) {
    const Functions& next = device_.next;
    const StartingHelperThreads by_the_driver;
    const VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    const VkDescriptorSetLayoutCreateInfo set_info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, nullptr, 0, 1,
                                                   &binding};
    TRY(next.CreateDescriptorSetLayout(device_.handle, &set_info, nullptr, &set_layout_));
    const VkDescriptorSetLayout sets[] = {set_layout_, set_layout_};
    const VkPushConstantRange pushed{VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * sizeof(uint32_t)};
    const VkPipelineLayoutCreateInfo layout_info{
        VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 2, sets, 1, &pushed};
    TRY(next.CreatePipelineLayout(device_.handle, &layout_info, nullptr, &layout_));

    const VkShaderModuleCreateInfo module_info{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                               code.size() * sizeof(uint32_t), code.data()};
    VkComputePipelineCreateInfo info{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
    info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0, VK_SHADER_STAGE_COMPUTE_BIT};
    info.stage.pName = "main";
    info.layout = layout_;
    TRY(next.CreateShaderModule(device_.handle, &module_info, nullptr, &info.stage.module));
    const VkResult result = next.CreateComputePipelines(device_.handle, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline_);
    next.DestroyShaderModule(device_.handle, info.stage.module, nullptr);
    return result;
}

// After a failure the collector asks for no further block, and `give_up` frees the unfinished one.
VkResult Shadows::grow(const std::vector<uint64_t>& order) {
    const Functions& next = device_.next;
    if (blocks_.empty()) TRY(create_pipeline({order.begin() + 1, order.end()}));
    Block& block = blocks_.emplace_back();
    VkBufferCreateInfo info{
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, BLOCK_SIZE,
        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    info.sharingMode = families_.size() > 1 ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE;
    info.queueFamilyIndexCount = uint32_t(families_.size());
    info.pQueueFamilyIndices = families_.data();
    TRY(device_.create_own_buffer(info, {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT}, block.buffer, block.memory));

    const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
    const VkDescriptorPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, 1, 1, &size};
    TRY(next.CreateDescriptorPool(device_.handle, &pool_info, nullptr, &block.pool));
    const VkDescriptorSetAllocateInfo set_info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, block.pool, 1,
                                               &set_layout_};
    TRY(next.AllocateDescriptorSets(device_.handle, &set_info, &block.set));
    const VkDescriptorBufferInfo whole{block.buffer, 0, VK_WHOLE_SIZE};
    const VkWriteDescriptorSet write{
        VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, block.set, 0, 0, 1, size.type, nullptr, &whole};
    next.UpdateDescriptorSets(device_.handle, 1, &write, 0, nullptr);
    return VK_SUCCESS;
}

void Shadows::record_comparison(VkCommandBuffer commands, uint64_t block, const VkBufferCopy& bytes,
                                uint64_t flags) const {
    const Functions& next = device_.next;
    auto vectors = [](uint64_t size) { return uint32_t(divide_up<uint64_t>(size, VECTOR_SIZE)); };
    const uint32_t pushed[] = {vectors(bytes.srcOffset), vectors(bytes.dstOffset), vectors(bytes.size), vectors(flags)};
    const VkDescriptorSet sets[] = {blocks_.at(0).set, blocks_.at(block).set};
    next.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline_);
    next.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout_, 0, 2, sets, 0, nullptr);
    next.CmdPushConstants(commands, layout_, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof pushed, pushed);
    const uint32_t chunks = divide_up(uint32_t(bytes.size), CHUNK_SIZE);
    next.CmdDispatch(commands, GROUPS_IN_A_CHUNK, chunks, 1);
}

bool Shadows::give_up() {
    const Functions& next = device_.next;
    most_blocks_ = 0;
    for (const Block& block : blocks_) {
        next.DestroyDescriptorPool(device_.handle, block.pool, nullptr);
        next.DestroyBuffer(device_.handle, block.buffer, nullptr);
        next.FreeMemory(device_.handle, block.memory, nullptr);
    }
    next.DestroyPipeline(device_.handle, std::exchange(pipeline_, {}), nullptr);
    next.DestroyPipelineLayout(device_.handle, std::exchange(layout_, {}), nullptr);
    next.DestroyDescriptorSetLayout(device_.handle, std::exchange(set_layout_, {}), nullptr);
    return !std::exchange(blocks_, {}).empty();
}
