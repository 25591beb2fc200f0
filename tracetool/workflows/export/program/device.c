/* ---- A device that can run the case exactly as it is ---- */

struct context {
    VkInstance instance;
    VkPhysicalDevice physical;
    uint32_t vendor;
    VkPhysicalDeviceLimits limits;
    VkPhysicalDeviceSubgroupProperties subgroups;
    VkPhysicalDeviceSubgroupSizeControlProperties size_control;
    VkPhysicalDeviceFloatControlsProperties float_controls;
    VkExtensionProperties *extensions;
    uint32_t extension_count, family;
    VkDevice device;
};

/* Any struct of features or of matrix properties: a header, and then 32-bit members. */
struct generic { VkStructureType sType; void *pNext; uint32_t members[128]; };

static VkPhysicalDevice choose_device(VkInstance instance, long index) {
    static const int rank[] = {1, 3, 4, 2, 0}; /* by VkPhysicalDeviceType */
    VkPhysicalDevice devices[64], best = VK_NULL_HANDLE;
    uint32_t count = COUNT(devices);
    if (vkEnumeratePhysicalDevices(instance, &count, devices) < 0 || !count) REFUSE("there is no Vulkan device");
    if (index >= count) finish(MISUSED, "there is no device %ld; the last is %u", index, count - 1);
    if (index >= 0) return devices[index];
    for (int n = 0, best_rank = -1; n < (int)count; n++) {
        VkPhysicalDeviceProperties properties;
        vkGetPhysicalDeviceProperties(devices[n], &properties);
        int own_rank = properties.deviceType < COUNT(rank) ? rank[properties.deviceType] : 0;
        if (own_rank > best_rank) best = devices[n], best_rank = own_rank;
    }
    return best;
}

static void open_physical_device(struct context *c, long index) {
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    if (vkCreateInstance(&info, NULL, &c->instance)) REFUSE("there is no Vulkan driver");
    c->physical = choose_device(c->instance, index);

    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    vkGetPhysicalDeviceProperties(c->physical, &all.properties);
    if (all.properties.apiVersion < VK_API_VERSION_1_3) REFUSE("%s lacks Vulkan 1.3", all.properties.deviceName);
    VkPhysicalDeviceDriverProperties driver = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    c->subgroups.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES;
    c->size_control.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES;
    c->float_controls.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES;
    all.pNext = &driver;
    driver.pNext = &c->subgroups;
    c->subgroups.pNext = &c->size_control;
    c->size_control.pNext = &c->float_controls;
    vkGetPhysicalDeviceProperties2(c->physical, &all);
    c->vendor = all.properties.vendorID;
    c->limits = all.properties.limits;
    printf("  on %s, %s %s\n", all.properties.deviceName, driver.driverName, driver.driverInfo);

    CHECK(vkEnumerateDeviceExtensionProperties(c->physical, NULL, &c->extension_count, NULL));
    c->extensions = zeros(c->extension_count, sizeof *c->extensions);
    CHECK(vkEnumerateDeviceExtensionProperties(c->physical, NULL, &c->extension_count, c->extensions));
}

static bool has_extension(const struct context *c, const char *name) {
    for (uint32_t n = 0; n < c->extension_count; n++)
        if (!strcmp(c->extensions[n].extensionName, name)) return true;
    return false;
}

static bool has_feature(const struct context *c, const struct feature *feature) {
    if (feature->extension && !has_extension(c, feature->extension)) return false;
    struct generic own = {.sType = (VkStructureType)feature->structure_type};
    if (own.sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2) {
        vkGetPhysicalDeviceFeatures2(c->physical, (VkPhysicalDeviceFeatures2 *)&own);
    } else {
        VkPhysicalDeviceFeatures2 head = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &own};
        vkGetPhysicalDeviceFeatures2(c->physical, &head);
    }
    return own.members[feature->member];
}

/* With `flexible`, in VK_NV_cooperative_matrix2's list, where multiples of the sizes count too. */
static bool has_shape(const struct context *c, const struct shape *shape, uint32_t invocations, bool flexible) {
    /* The tenth member is the flexible list's workgroupInvocations, and is padding in the other. */
    struct row { VkStructureType sType; void *pNext; uint32_t members[10]; };
    _Static_assert(sizeof(void *) == 8, "the two lists have rows of one size only where pointers have 64 bits");
    if (!has_extension(c, flexible ? "VK_NV_cooperative_matrix2" : "VK_KHR_cooperative_matrix")) return false;
    const char *name = flexible ? "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV"
                                : "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR";
    typedef VkResult(VKAPI_PTR * query_type)(VkPhysicalDevice, uint32_t *, struct row *);
    query_type query = (query_type)vkGetInstanceProcAddr(c->instance, name);
    uint32_t count = 0;
    CHECK(query(c->physical, &count, NULL));
    struct row *rows = zeros(count, sizeof *rows);
    for (uint32_t n = 0; n < count; n++) rows[n].sType = (VkStructureType)(flexible ? 1000593001 : 1000506001);
    CHECK(query(c->physical, &count, rows));

    bool found = false;
    for (const struct row *row = rows; row < rows + count && !found; row++) {
        found = !flexible || !row->members[9] || row->members[9] == invocations;
        for (size_t n = 0; n < COUNT(shape->members); n++) {
            uint32_t wanted = shape->members[n], listed = row->members[n];
            found &= wanted == ANY || (flexible && n < 3 ? listed && wanted % listed == 0 : wanted == listed);
        }
    }
    free(rows);
    return found;
}

static uint32_t invocations_of(const struct dispatch *d) {
    return d->workgroup_size[0] * d->workgroup_size[1] * d->workgroup_size[2];
}

/* Whether the shapes need flexible dimensions. A driver may run a shape that it lacks, and be silently wrong. */
static bool check_shapes(const struct context *c, const struct dispatch *d) {
    bool flexible = false;
    EACH(struct shape, shape, d->shapes) {
        if (has_shape(c, shape, invocations_of(d), false)) continue;
        if (!has_shape(c, shape, invocations_of(d), true)) REFUSE("the device has no %s", shape->name);
        flexible = true;
    }
    return flexible;
}

static void check_vectors(const struct context *c, const struct dispatch *d) {
    if (!d->longest_vector) return;
    if (!has_extension(c, "VK_NV_cooperative_vector")) REFUSE("the device lacks VK_NV_cooperative_vector");
    struct row { VkStructureType sType; void *pNext; uint32_t members[6]; };
    typedef VkResult(VKAPI_PTR * query_type)(VkPhysicalDevice, uint32_t *, struct row *);
    query_type query = (query_type)vkGetInstanceProcAddr(c->instance, "vkGetPhysicalDeviceCooperativeVectorPropertiesNV");
    uint32_t count = 0;
    CHECK(query(c->physical, &count, NULL));
    struct row *rows = zeros(count, sizeof *rows);
    for (uint32_t n = 0; n < count; n++) rows[n].sType = (VkStructureType)1000491002;
    CHECK(query(c->physical, &count, rows));
    EACH(struct vector_product, product, d->vector_products) {
        bool found = false;
        for (const struct row *row = rows; row < rows + count && !found; row++) {
            found = true;
            for (size_t n = 0; n < COUNT(row->members); n++)
                found &= product->members[n] == ANY || product->members[n] == row->members[n];
        }
        if (!found) REFUSE("the device has no %s", product->name);
    }
    free(rows);

    struct { VkStructureType sType; void *pNext; uint32_t stages, adds_f16, adds_f32, longest; } own = {
        .sType = (VkStructureType)1000491001};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &own};
    vkGetPhysicalDeviceProperties2(c->physical, &all);
    if (d->longest_vector > own.longest)
        REFUSE("%u is more than the device's maxCooperativeVectorComponents", d->longest_vector);
    if (d->accumulated & ~(own.adds_f16 << F16 | own.adds_f32 << F32))
        REFUSE("the device does not accumulate vectors in the shader's type");
}

#define WITHIN(limit, value) \
    if ((value) > c->limits.limit) REFUSE("%" PRIu64 " is more than the device's " #limit, (uint64_t)(value))

static bool is_buffer(const struct binding *binding) {
    return binding->type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER || binding->type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}

static void check_limits(const struct context *c, const struct dispatch *d) {
    for (int axis = 0; axis < 3; axis++) {
        WITHIN(maxComputeWorkGroupSize[axis], d->workgroup_size[axis]);
        WITHIN(maxComputeWorkGroupCount[axis], (uint64_t)d->base_group[axis] + d->groups[axis]);
    }
    WITHIN(maxComputeWorkGroupInvocations, invocations_of(d));
    WITHIN(maxComputeSharedMemorySize, d->shared_size);
    WITHIN(maxPushConstantsSize, 4 * d->push_constants.count);
    uint64_t uniforms = 0, storages = 0;
    EACH(struct binding, binding, d->bindings) {
        bool is_uniform = binding->type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
        uint64_t alignment = is_uniform ? c->limits.minUniformBufferOffsetAlignment
                                        : c->limits.minStorageBufferOffsetAlignment;
        WITHIN(maxBoundDescriptorSets, (uint64_t)binding->set + 1);
        if (!is_buffer(binding)) continue;
        *(is_uniform ? &uniforms : &storages) += binding->count;
        EACH(struct descriptor, each, d->descriptors) {
            if (each->set != binding->set || each->binding != binding->binding || !each->size) continue;
            WITHIN(maxUniformBufferRange, is_uniform ? each->size : 0);
            WITHIN(maxStorageBufferRange, is_uniform ? 0 : each->size);
            if (each->start % alignment) REFUSE("the device cannot bind binding %u at its offset", each->binding);
        }
    }
    WITHIN(maxPerStageDescriptorUniformBuffers, uniforms);
    WITHIN(maxPerStageDescriptorStorageBuffers, storages);
    if (d->subgroup_operations & ~c->subgroups.supportedOperations)
        REFUSE("the device lacks the subgroup operations %#x",
            d->subgroup_operations & ~c->subgroups.supportedOperations);
    EACH(struct float_control, control, d->float_controls)
        if (!*(const VkBool32 *)((const char *)&c->float_controls + control->offset))
            REFUSE("the device lacks %s", control->name);
}

static bool can_require(const struct context *c, const struct dispatch *d, uint32_t size) {
    const VkPhysicalDeviceSubgroupSizeControlProperties *control = &c->size_control;
    return (control->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) && size >= control->minSubgroupSize &&
           size <= control->maxSubgroupSize &&
           invocations_of(d) <= (uint64_t)size * control->maxComputeWorkgroupSubgroups;
}

/* 0 leaves it to the driver. A shader that was written for another size would run, and be wrong. */
static uint32_t choose_subgroup_size(const struct context *c, const struct dispatch *d) {
    uint32_t size = d->subgroup_size, usual = c->subgroups.subgroupSize, width = d->workgroup_size[0];
    if (!size && d->wants_full_subgroups) {
        for (uint32_t each = 1; each <= 128; each *= 2)
            if (width % each == 0 && can_require(c, d, each)) size = each;
        if (width % usual == 0 && (!size || can_require(c, d, usual))) size = usual;
        if (!size && d->depends_on_subgroups) REFUSE("a workgroup of width %u has no full subgroups here", width);
    }
    bool is_the_only_one = size == usual && c->size_control.minSubgroupSize == c->size_control.maxSubgroupSize;
    if (!size || is_the_only_one || can_require(c, d, size)) return size;
    if (d->depends_on_subgroups) REFUSE("the shader needs subgroups of %u lanes; the device's have %u", size, usual);
    return 0;
}

static bool is_enabled(const char *name, enum need need, bool is_present, bool flexible) {
    if (need == IF_FLEXIBLE && !flexible) return false;
    if (need != IF_PRESENT && !is_present) REFUSE("the device lacks %s", name);
    return is_present;
}

static void choose_queue_family(struct context *c) {
    VkQueueFamilyProperties families[64];
    uint32_t count = COUNT(families);
    vkGetPhysicalDeviceQueueFamilyProperties(c->physical, &count, families);
    c->family = ANY;
    /* One without graphics if there is one, where a hang does not stall the desktop. */
    for (uint32_t n = 0; n < count; n++) {
        if (!(families[n].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        bool is_alone = !(families[n].queueFlags & VK_QUEUE_GRAPHICS_BIT);
        if (c->family == ANY || is_alone) c->family = n;
        if (is_alone) break;
    }
    if (c->family == ANY) REFUSE("the device has no compute queue");
}

static void create_device(struct context *c, const struct dispatch *d) {
    check_vectors(c, d);
    bool flexible = check_shapes(c, d);
    const char **names = zeros(d->extensions.count, sizeof *names);
    uint32_t name_count = 0, struct_count = 0;
    EACH(struct extension, each, d->extensions)
        if (is_enabled(each->name, each->need, has_extension(c, each->name), flexible))
            names[name_count++] = each->name;

    struct generic *structs = zeros(d->features.count, sizeof *structs);
    EACH(struct feature, each, d->features) {
        if (!is_enabled(each->name, each->need, has_feature(c, each), flexible)) continue;
        uint32_t n = 0;
        while (n < struct_count && structs[n].sType != each->structure_type) n++;
        if (n == struct_count) struct_count++;
        structs[n].sType = (VkStructureType)each->structure_type;
        structs[n].pNext = n ? &structs[n - 1] : NULL;
        structs[n].members[each->member] = VK_TRUE;
    }

    choose_queue_family(c);
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = c->family, .queueCount = 1, .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = struct_count ? &structs[struct_count - 1] : NULL, .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue, .enabledExtensionCount = name_count, .ppEnabledExtensionNames = names};
    VkResult result = vkCreateDevice(c->physical, &info, NULL, &c->device);
    if (result) REFUSE("vkCreateDevice returned %d", result);
}
