// The structures through which the Vulkan loader talks to a layer, which the registry does not describe.
#pragma once
#include "vulkan.h"

constexpr uint32_t LOADER_INTERFACE_VERSION = 2;

struct Negotiation {
    int32_t type;
    void* next;
    uint32_t version;
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    PFN_vkGetDeviceProcAddr get_device_proc_addr;
    PFN_vkGetInstanceProcAddr get_physical_device_proc_addr;
};

// One for each layer below this one. Instances and devices have lists that differ only in the last member.
struct LayerLink {
    LayerLink* next;
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    union {
        PFN_vkGetInstanceProcAddr get_physical_device_proc_addr;
        PFN_vkGetDeviceProcAddr get_device_proc_addr;
    };
};

// What the loader puts in the pNext chain of an instance's or a device's create info.
struct LoaderInfo {
    static constexpr int32_t LINK = 0;

    VkStructureType sType;
    const void* pNext;
    int32_t kind;
    LayerLink* link;  // if the kind is LINK
};

// A dispatchable object starts with a pointer that it shares with its instance or device.
inline void* dispatch_key(const void* object) { return *static_cast<void* const*>(object); }

// The loader never sees the command buffers that a layer allocates. Its callback for this would do the same, but under
// a global lock, which it also holds while it calls into the layer.
inline void set_dispatch_key(VkCommandBuffer commands, VkDevice device) {
    *reinterpret_cast<void**>(commands) = dispatch_key(device);
}
