// Copies from the application's buffers and images into one of the layer's, which the host can read.
#pragma once
#include <map>

#include "images.h"

struct Device;

// tracetool/capture/protocol.py describes the kinds.
struct Copy {
    enum Kind : uint64_t { NOTHING, READ, HOLD, COMPARE, FETCH, FILL } kind;
    VkBufferCopy region;
    VkBuffer source = VK_NULL_HANDLE;
    std::optional<ImageRead> image;  // in the place of both
    uint64_t block = 0;
    uint64_t flags = 0;
};

// Used under Device::copying.
class Copier {
public:
    explicit Copier(Device& device) : device_(device) {}

    // Starts a round of copies, of `size` bytes in all, on a queue of that family.
    VkResult start(uint32_t family, VkDeviceSize size);
    // A command buffer that waits for all earlier work, makes the copies, and holds later work back meanwhile.
    VkResult record(const std::vector<Copy>& copies, VkCommandBuffer& commands);
    // To be submitted with the round's work.
    VkFence fence() const { return fence_; }
    // Waits for the fence, then hands over what was copied.
    VkResult finish(uint8_t* target, VkDeviceSize size);
    void destroy();

private:
    struct Pool {
        VkCommandPool handle = VK_NULL_HANDLE;
        std::vector<VkCommandBuffer> buffers;
        size_t used = 0;
    };

    VkResult allocate_staging(VkDeviceSize size);
    void free_staging();

    Device& device_;
    std::map<uint32_t, Pool> pools_;  // by queue family
    Pool* pool_ = nullptr;
    VkFence fence_ = VK_NULL_HANDLE;
    VkBuffer staging_ = VK_NULL_HANDLE;
    VkDeviceMemory memory_ = VK_NULL_HANDLE;
    VkDeviceSize capacity_ = 0;
    void* mapped_ = nullptr;
};

// Returns from the function if a Vulkan call fails.
#define TRY(call)                                                   \
    do {                                                            \
        if (const VkResult error = (call); error < 0) return error; \
    } while (false)
