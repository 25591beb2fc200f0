// Blocks of device memory in which the collector keeps copies of what it has stored, and the pipeline that compares
// with them. tracetool/capture/shadows.py decides what lies where. Block 0 holds the bytes that are to be compared.
#pragma once
#include "support.h"

struct Device;

// Used under Device::copying, but for `heap` and `most_blocks`.
class Shadows {
public:
    explicit Shadows(Device& device) : device_(device) {}

    void set_up(const VkDeviceCreateInfo& info);
    uint32_t heap() const { return heap_; }
    // 0 once they have been given up.
    uint64_t most_blocks() const { return most_blocks_; }
    // Adds a block. The order is: GROW, and the words of the shader.
    VkResult grow(const std::vector<uint64_t>& order);
    VkBuffer scratch() const { return blocks_.at(0).buffer; }
    // Copies from block 0 into another, and sets flags for each chunk that this changes.
    void record_comparison(VkCommandBuffer commands, uint64_t block, const VkBufferCopy& bytes, uint64_t flags) const;
    // For good. Returns whether that has freed any memory.
    bool give_up();

private:
    struct Block {
        VkBuffer buffer = VK_NULL_HANDLE;
        VkDeviceMemory memory = VK_NULL_HANDLE;
        VkDescriptorPool pool = VK_NULL_HANDLE;
        VkDescriptorSet set = VK_NULL_HANDLE;
    };

    VkResult create_pipeline(const std::vector<uint32_t>& code);

    Device& device_;
    uint32_t heap_ = 0;
    std::atomic<uint64_t> most_blocks_{0};
    std::vector<uint32_t> families_;
    std::vector<Block> blocks_;
    VkDescriptorSetLayout set_layout_ = VK_NULL_HANDLE;
    VkPipelineLayout layout_ = VK_NULL_HANDLE;
    VkPipeline pipeline_ = VK_NULL_HANDLE;
};
