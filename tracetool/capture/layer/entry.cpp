// The layer's place in the loader's chain: instances, devices, and finding functions.
#include "device.h"
#include "hooks.h"
#include "threads.h"

namespace {

Table<void*, Instance>& instances = *new Table<void*, Instance>;
Table<void*, Device>& devices = *new Table<void*, Device>;

// A function, because hooks are registered from several files in any order.
auto& written_hooks() {
    static auto& hooks = *new std::unordered_map<std::string_view, PFN_vkVoidFunction>;
    return hooks;
}

PFN_vkVoidFunction find_hook(const char* name) {
    auto found = written_hooks().find(main_name(name));
    return found == written_hooks().end() ? forwarding_hook(main_name(name)) : found->second;
}

LoaderInfo* find_link(const void* chain, VkStructureType type) {
    const LoaderInfo* info = find_in_chain<LoaderInfo>(chain, type);
    while (info && info->kind != LoaderInfo::LINK) info = find_in_chain<LoaderInfo>(info->pNext, type);
    return const_cast<LoaderInfo*>(info);  // the loader expects each layer to advance the link
}

template <typename Function>
void load(Function& function, const Instance& instance, const char* name) {
    function = reinterpret_cast<Function>(instance.find(instance.handle, name));
}

VkResult CreateInstance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator, VkInstance* handle) {
    LoaderInfo* chain = find_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    if (!chain) return VK_ERROR_INITIALIZATION_FAILED;
    auto instance = std::make_shared<Instance>();
    instance->find = chain->link->get_instance_proc_addr;
    const PFN_vkGetInstanceProcAddr find_unknown = chain->link->get_physical_device_proc_addr;
    chain->link = chain->link->next;
    const StartingHelperThreads by_the_driver;
    Link().tell(Message("instance", 0));

    PFN_vkCreateInstance create;
    load(create, *instance, "vkCreateInstance");
    const VkResult result = create(info, allocator, handle);
    if (result != VK_SUCCESS) return result;

    instance->handle = *handle;
    load(instance->destroy, *instance, "vkDestroyInstance");
    load(instance->get_properties, *instance, "vkGetPhysicalDeviceProperties");
    load(instance->get_memory_properties, *instance, "vkGetPhysicalDeviceMemoryProperties");
    load(instance->get_format_properties, *instance, "vkGetPhysicalDeviceFormatProperties");
    load(instance->get_families, *instance, "vkGetPhysicalDeviceQueueFamilyProperties");
    load(instance->get_extensions, *instance, "vkEnumerateDeviceExtensionProperties");
    load(instance->get_devices, *instance, "vkEnumeratePhysicalDevices");
    load(instance->get_features, *instance, "vkGetPhysicalDeviceFeatures");
    // An older loader finds the functions that it does not know by another route.
    auto load_newer = [&](auto& function, const char* name) {
        load(function, *instance, name);
        using Function = std::remove_reference_t<decltype(function)>;
        if (!function && find_unknown) function = reinterpret_cast<Function>(find_unknown(*handle, name));
    };
    load_newer(instance->get_descriptor_size, "vkGetPhysicalDeviceDescriptorSizeEXT");
    load_newer(instance->get_shapes, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    load_newer(instance->get_flexible_shapes, "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV");
    for (std::string_view name : Span(info->ppEnabledExtensionNames, info->enabledExtensionCount)) {
        if (name == VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME) {
            load(instance->get_properties2, *instance, "vkGetPhysicalDeviceProperties2KHR");
            load(instance->get_features2, *instance, "vkGetPhysicalDeviceFeatures2KHR");
        }
    }
    if (info->pApplicationInfo && info->pApplicationInfo->apiVersion >= VK_API_VERSION_1_1) {
        load(instance->get_properties2, *instance, "vkGetPhysicalDeviceProperties2");
        load(instance->get_features2, *instance, "vkGetPhysicalDeviceFeatures2");
    }
    instances.put(dispatch_key(*handle), instance);
    return result;
}

void DestroyInstance(VkInstance handle, const VkAllocationCallbacks* allocator) {
    if (handle) instances.take(dispatch_key(handle))->destroy(handle, allocator);
}

VkResult EnumeratePhysicalDevices(VkInstance handle, uint32_t* count, VkPhysicalDevice* found) {
    const StartingHelperThreads by_the_driver;
    return instances.find(dispatch_key(handle))->get_devices(handle, count, found);
}

VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo* info, const VkAllocationCallbacks* allocator,
                      VkDevice* handle) {
    LoaderInfo* chain = find_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    auto instance = instances.find(dispatch_key(physical));
    if (!chain || !instance) return VK_ERROR_INITIALIZATION_FAILED;
    const LayerLink below = *chain->link;
    chain->link = below.next;

    const StartingHelperThreads by_the_driver;
    auto create =
        reinterpret_cast<PFN_vkCreateDevice>(below.get_instance_proc_addr(instance->handle, "vkCreateDevice"));
    const VkResult result = create(physical, info, allocator, handle);
    if (result != VK_SUCCESS) return result;

    auto device = std::make_shared<Device>(*handle, below.get_device_proc_addr);
    device->introduce(*instance, physical, *info);
    devices.put(dispatch_key(*handle), device);
    return result;
}

void DestroyDevice(VkDevice handle, const VkAllocationCallbacks* allocator) {
    if (!handle) return;
    Device::of(handle).scheduler.stop();
    auto device = devices.take(dispatch_key(handle));
    device->copier.destroy();
    device->shadows.give_up();
    device->next.DestroyDevice(handle, allocator);
}
HOOK(DestroyDevice);

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice handle, const char* name) {
    Device& device = Device::of(handle);
    const PFN_vkVoidFunction below = device.find(handle, name);
    if (!below) return nullptr;
    if (PFN_vkVoidFunction hook = find_hook(name)) return hook;
    // Such a command would miss the step that it belongs in, so command buffers must stay whole.
    if (std::string_view(name).substr(0, 5) == "vkCmd") {
        device.refuse("its device has " + std::string(name) + ", which is newer than this build of tracetool");
    }
    return below;
}
HOOK(GetDeviceProcAddr);

PFN_vkVoidFunction GetInstanceProcAddr(VkInstance handle, const char* name) {
    const std::string_view wanted = name;
    if (wanted == "vkGetInstanceProcAddr") return erase_type(GetInstanceProcAddr);
    if (wanted == "vkCreateInstance") return erase_type(CreateInstance);
    if (wanted == "vkDestroyInstance") return erase_type(DestroyInstance);
    if (wanted == "vkEnumeratePhysicalDevices") return erase_type(EnumeratePhysicalDevices);
    if (wanted == "vkCreateDevice") return erase_type(CreateDevice);
    auto instance = handle ? instances.find(dispatch_key(handle)) : nullptr;
    const PFN_vkVoidFunction below = instance ? instance->find(handle, name) : nullptr;
    const PFN_vkVoidFunction hook = below ? find_hook(name) : nullptr;
    return hook ? hook : below;
}

}  // namespace

Hook::Hook(std::string_view name, PFN_vkVoidFunction function) { written_hooks()[name] = function; }

Device& Device::of(const void* object) { return *devices.find(dispatch_key(object)); }

LAYER_EXPORT VkResult vkNegotiateLoaderLayerInterfaceVersion(Negotiation* negotiation) {
    if (negotiation->version < LOADER_INTERFACE_VERSION) return VK_ERROR_INITIALIZATION_FAILED;
    negotiation->version = LOADER_INTERFACE_VERSION;
    negotiation->get_instance_proc_addr = GetInstanceProcAddr;
    negotiation->get_device_proc_addr = GetDeviceProcAddr;
    negotiation->get_physical_device_proc_addr = nullptr;
    return VK_SUCCESS;
}
