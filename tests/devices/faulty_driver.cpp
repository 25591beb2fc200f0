// A Vulkan driver that is lavapipe, but for its name and for the one fault that the variable FAULT names.
// LAVAPIPE is the path of the real library.
#include <fcntl.h>
#include <unistd.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

using Lookup = void* (*)(void*, const char*);
constexpr int kDeviceLost = -4;
constexpr int kDiscreteGpu = 2;
constexpr uint32_t kVectorLimits = 1000491001;

void* real(const char* name) {
#ifdef _WIN32
    static HMODULE library = LoadLibraryExA(LAVAPIPE, nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
    return reinterpret_cast<void*>(GetProcAddress(library, name));
#else
    static void* library = dlopen(LAVAPIPE, RTLD_NOW);
    return dlsym(library, name);
#endif
}

bool is_fault(const char* name) { return getenv("FAULT") && !strcmp(getenv("FAULT"), name); }

[[noreturn]] void die() {
    puts("the driver's last words");
    fflush(stdout);
    abort();
}

[[noreturn]] void give_up() { exit(1); }

[[noreturn]] void hang() {
    for (;;) sleep(1000);
}

int lose_device() { return kDeviceLost; }

// Dies at the second submit, unless the file MARKER shows that it has done so before.
int (*real_submit)(void*, uint32_t, void*, void*);
int submit(void* queue, uint32_t count, void* submits, void* fence) {
    static int calls = 0;
    if (++calls == 2 && open(getenv("MARKER"), O_WRONLY | O_CREAT | O_EXCL, 0600) >= 0) die();
    return real_submit(queue, count, submits, fence);
}

// Each of these needs the file NEEDS, whose name only the driver knows, and does not say why it dies without it.
bool has_its_file() { return open(NEEDS, O_RDONLY) >= 0; }

int (*real_enumerate)(void*, uint32_t*, void*);
int enumerate_with_file(void* instance, uint32_t* count, void* devices) {
    if (!has_its_file()) abort();
    return real_enumerate(instance, count, devices);
}

int submit_with_file(void* queue, uint32_t count, void* submits, void* fence) {
    if (!has_its_file()) abort();
    return real_submit(queue, count, submits, fence);
}

// Where these faults are tested, only tracetool's own shaders have 12 or 16 bytes of push constants.
bool is_hashing = false, is_comparing = false;
void (*real_push)(void*, uint64_t, uint32_t, uint32_t, uint32_t, const void*);
void push(void* commands, uint64_t layout, uint32_t stages, uint32_t offset, uint32_t size, const void* values) {
    is_hashing = size == 12;
    is_comparing = size == 16;
    if (is_comparing && is_fault("compare crash")) die();
    static int hashes = 0;
    if (is_hashing && (is_fault("hash crash") || (++hashes == 3 && is_fault("late hash crash")))) die();
    real_push(commands, layout, stages, offset, size, values);
}

// Skips the shader that hashes, but for its first two runs.
void (*real_dispatch)(void*, uint32_t, uint32_t, uint32_t);
void dispatch(void* commands, uint32_t x, uint32_t y, uint32_t z) {
    static int hashes = 0;
    if (!is_hashing || ++hashes <= 2) real_dispatch(commands, x, y, z);
}

void dispatch_short(void* commands, uint32_t x, uint32_t y, uint32_t z) { real_dispatch(commands, x - is_comparing, y, z); }

// The start of VkPhysicalDeviceProperties, and of its second version.
struct Properties {
    uint32_t api, driver, vendor, device, type;
    char name[256];
};
struct Properties2 {
    uint32_t type;
    void* next;
    Properties properties;
};

struct Members {
    uint32_t type;
    Members* next;
    uint32_t members[6];
};

void (*real_properties)(void*, Properties*);
void (*real_properties2)(void*, Properties2*);

void disguise(Properties* properties) {
    properties->device = 0x77;
    properties->type = kDiscreteGpu;
    strcpy(properties->name, "Faulty 100");
}

void properties(void* device, Properties* out) {
    real_properties(device, out);
    disguise(out);
}

void properties2(void* device, Properties2* out) {
    real_properties2(device, out);
    disguise(&out->properties);
    for (auto* each = static_cast<Members*>(out->next); each && is_fault("claims vectors"); each = each->next) {
        const uint32_t limits[] = {0x20, true, false, 64};  // compute shaders; sums in f16, not f32; components
        if (each->type == kVectorLimits) memcpy(each->members, limits, sizeof limits);
    }
}

// Lists VK_NV_cooperative_vector with two products, though it lacks the feature.
int (*real_extensions)(void*, const char*, uint32_t*, char (*)[260]);
int extensions_with_vectors(void* device, const char* layer, uint32_t* count, char (*out)[260]) {
    const int result = real_extensions(device, layer, count, out);
    if (out) strcpy(out[*count], "VK_NV_cooperative_vector");
    ++*count;
    return result;
}

int vector_products(void*, uint32_t* count, Members* out) {
    constexpr uint32_t f16 = 0, s8 = 3, s32 = 5, u32 = 9, packed_s8 = 1000491000;
    const uint32_t rows[2][6] = {{f16, f16, f16, f16, f16, false}, {u32, packed_s8, s8, s32, s32, false}};
    *count = 2;
    for (int n = 0; out && n < 2; n++) memcpy(out[n].members, rows[n], sizeof rows[n]);
    return 0;
}

Lookup real_device_lookup;
void* device_lookup(void* device, const char* name);

template <typename Function>
void* wrap(Function*& original, void* found, Function* replacement) {
    original = reinterpret_cast<Function*>(found);
    return reinterpret_cast<void*>(replacement);
}

void* replace(const char* name, void* found) {
    auto is = [&](const char* wanted) { return found && !strcmp(name, wanted); };
    if (is("vkGetDeviceProcAddr")) return wrap(real_device_lookup, found, device_lookup);
    if (is("vkGetPhysicalDeviceProperties")) return wrap(real_properties, found, properties);
    if (is("vkGetPhysicalDeviceProperties2")) return wrap(real_properties2, found, properties2);
    if (is_fault("claims vectors")) {
        if (is("vkEnumerateDeviceExtensionProperties")) return wrap(real_extensions, found, extensions_with_vectors);
        if (!strcmp(name, "vkGetPhysicalDeviceCooperativeVectorPropertiesNV")) return reinterpret_cast<void*>(vector_products);
    }
    if (is("vkQueueSubmit") && is_fault("once")) return wrap(real_submit, found, submit);
    if (is("vkQueueSubmit") && is_fault("file to run")) return wrap(real_submit, found, submit_with_file);
    if (is("vkEnumeratePhysicalDevices") && is_fault("file to start")) return wrap(real_enumerate, found, enumerate_with_file);
    if (is("vkCmdPushConstants")) return wrap(real_push, found, push);
    if (is("vkCmdDispatch") && is_fault("no hash")) return wrap(real_dispatch, found, dispatch);
    if (is("vkCmdDispatch") && is_fault("short compare")) return wrap(real_dispatch, found, dispatch_short);
    if (is("vkCmdFillBuffer") && is_fault("fill crash")) return reinterpret_cast<void*>(die);
    if (is("vkCreateInstance") && is_fault("start")) return reinterpret_cast<void*>(die);
    if (is("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR") && is_fault("shapes")) return reinterpret_cast<void*>(die);
    if (is("vkCreateComputePipelines") && is_fault("compiler crash")) return reinterpret_cast<void*>(die);
    if (is("vkCreateComputePipelines") && is_fault("compiler exit")) return reinterpret_cast<void*>(give_up);
    if (is("vkCreateComputePipelines") && is_fault("compiler hang")) return reinterpret_cast<void*>(hang);
    if (is("vkWaitForFences") && is_fault("lost")) return reinterpret_cast<void*>(lose_device);
    return found;
}

void* device_lookup(void* device, const char* name) { return replace(name, real_device_lookup(device, name)); }

}  // namespace

extern "C" int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
    return reinterpret_cast<int (*)(uint32_t*)>(real(__func__))(version);
}

extern "C" void* vk_icdGetInstanceProcAddr(void* instance, const char* name) {
    return replace(name, reinterpret_cast<Lookup>(real(__func__))(instance, name));
}

extern "C" void* vk_icdGetPhysicalDeviceProcAddr(void* instance, const char* name) {
    return replace(name, reinterpret_cast<Lookup>(real(__func__))(instance, name));
}
