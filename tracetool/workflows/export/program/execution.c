/* ---- Running it. Nothing is destroyed, since the process ends with the dispatch. ---- */

#define ALIGNMENT 256

struct buffer { VkBuffer handle; VkDeviceMemory memory; };

/* The inputs, in the order of `enum holder`. The buffer's bytes are those of the mapped staging buffer. */
struct inputs { uint8_t *bytes[3]; };

static struct buffer create_buffer(const struct context *c, uint64_t size, VkBufferUsageFlags usage,
                                   VkMemoryPropertyFlags properties) {
    struct buffer buffer;
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size,
        .usage = usage | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    CHECK(vkCreateBuffer(c->device, &info, NULL, &buffer.handle));
    VkMemoryRequirements needed;
    vkGetBufferMemoryRequirements(c->device, buffer.handle, &needed);
    buffer.memory = allocate(c, needed, properties, usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT);
    CHECK(vkBindBufferMemory(c->device, buffer.handle, buffer.memory, 0));
    return buffer;
}

static struct inputs load_inputs(const struct dispatch *d, uint8_t *staged) {
    memset(staged, 0, d->buffer_size);
    EACH(struct memory, memory, d->memories) {
        if (!memory->file) continue;
        uint64_t size = memory->size;
        void *content = read_file(memory->file, &size);
        memcpy(staged + memory->start, content, size);
        free(content);
    }
    uint32_t *pushed = zeros(d->push_constants.count, sizeof *pushed);
    uint64_t *constants = zeros(d->constants.count, sizeof *constants);
    for (uint32_t n = 0; n < d->push_constants.count; n++) pushed[n] = d->push_constants.at[n];
    for (uint32_t n = 0; n < d->constants.count; n++) constants[n] = d->constants.at[n].bits;
    struct inputs inputs;
    inputs.bytes[IN_BUFFER] = staged;
    inputs.bytes[IN_PUSH_CONSTANTS] = (uint8_t *)pushed;
    inputs.bytes[IN_CONSTANTS] = (uint8_t *)constants;
    return inputs;
}

/* Makes the pointers lead into the buffer at `base`. With `back`, gives those that are unchanged their old value. */
static void move_pointers(const struct dispatch *d, struct inputs inputs, uint64_t base, bool back) {
    EACH(struct pointer, pointer, d->pointers) {
        uint8_t *low = inputs.bytes[pointer->low.holder] + pointer->low.offset;
        uint8_t *high = inputs.bytes[pointer->high.holder] + pointer->high.offset;
        uint64_t moved = base + pointer->target;
        if (back && (memcmp(low, &moved, 4) || memcmp(high, (uint8_t *)&moved + 4, 4))) continue;
        const uint8_t *value = (const uint8_t *)(back ? &pointer->recorded : &moved);
        memcpy(low, value, 4);
        memcpy(high, value + 4, 4);
    }
}

static uint32_t set_count_of(const struct dispatch *d) {
    uint32_t count = 0;
    EACH(struct binding, binding, d->bindings) count = binding->set < count ? count : binding->set + 1;
    return count;
}

static VkDescriptorSetLayout *create_set_layouts(const struct context *c, const struct dispatch *d) {
    VkDescriptorSetLayout *layouts = zeros(set_count_of(d), sizeof *layouts);
    VkDescriptorSetLayoutBinding *bindings = zeros(d->bindings.count, sizeof *bindings);
    for (uint32_t set = 0; set < set_count_of(d); set++) {
        VkDescriptorSetLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
            .pBindings = bindings};
        EACH(struct binding, each, d->bindings)
            if (each->set == set)
                bindings[info.bindingCount++] = (VkDescriptorSetLayoutBinding){
                    each->binding, each->type, each->count, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
        CHECK(vkCreateDescriptorSetLayout(c->device, &info, NULL, &layouts[set]));
    }
    return layouts;
}

static VkDescriptorSet *create_sets(const struct context *c, const struct dispatch *d,
                                    const VkDescriptorSetLayout *layouts, struct resources r) {
    VkDescriptorPoolSize *sizes = zeros(d->bindings.count, sizeof *sizes), *size = sizes;
    EACH(struct binding, binding, d->bindings) *size++ = (VkDescriptorPoolSize){binding->type, binding->count};
    VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = set_count_of(d), .poolSizeCount = d->bindings.count, .pPoolSizes = sizes};
    VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
        .descriptorSetCount = set_count_of(d), .pSetLayouts = layouts};
    CHECK(vkCreateDescriptorPool(c->device, &pool, NULL, &info.descriptorPool));
    VkDescriptorSet *sets = zeros(set_count_of(d), sizeof *sets);
    CHECK(vkAllocateDescriptorSets(c->device, &info, sets));

    EACH(struct binding, binding, d->bindings) {
        VkDescriptorBufferInfo *ranges = zeros(binding->count, sizeof *ranges);
        /* The gaps of a partially bound array get the zeros at the buffer's start. */
        for (uint32_t n = 0; n < binding->count; n++) ranges[n] = (VkDescriptorBufferInfo){r.buffer, r.shift, ALIGNMENT};
        EACH(struct descriptor, each, d->descriptors)
            if (each->set == binding->set && each->binding == binding->binding && each->element < binding->count)
                ranges[each->element] = each->size ? (VkDescriptorBufferInfo){r.buffer, r.shift + each->start, each->size}
                                                   : (VkDescriptorBufferInfo){VK_NULL_HANDLE, 0, VK_WHOLE_SIZE};
        VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, .dstSet = sets[binding->set],
            .dstBinding = binding->binding, .descriptorCount = binding->count, .descriptorType = binding->type,
            .pBufferInfo = ranges};
        if (!is_buffer(binding)) add_texels(c, d, binding, r, &write);
        vkUpdateDescriptorSets(c->device, 1, &write, 0, NULL);
    }
    return sets;
}

static bool has_base(const struct dispatch *d) { return d->base_group[0] || d->base_group[1] || d->base_group[2]; }

static VkPipeline create_pipeline(const struct context *c, const struct dispatch *d, VkPipelineLayout layout,
                                  const void *constants) {
    uint64_t size = ANY_SIZE;
    const uint32_t *code = read_file(d->shader, &size);
    VkShaderModuleCreateInfo module = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
        .codeSize = size, .pCode = code};
    VkSpecializationMapEntry *entries = zeros(d->constants.count, sizeof *entries);
    for (uint32_t n = 0; n < d->constants.count; n++)
        entries[n] = (VkSpecializationMapEntry){d->constants.at[n].id, 8 * n, d->constants.at[n].size};
    VkSpecializationInfo specialization = {d->constants.count, entries, 8 * d->constants.count, constants};

    uint32_t lanes = choose_subgroup_size(c, d);
    bool is_full = lanes && d->asks_full_subgroups && d->workgroup_size[0] % lanes == 0;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo required = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = lanes};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = has_base(d) ? VK_PIPELINE_CREATE_DISPATCH_BASE_BIT : 0,
        .stage = {
            .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
            .pNext = lanes && can_require(c, d, lanes) ? &required : NULL,
            .flags = is_full ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
            .stage = VK_SHADER_STAGE_COMPUTE_BIT,
            .pName = d->entry,
            .pSpecializationInfo = d->constants.count ? &specialization : NULL,
        },
        .layout = layout,
    };
    CHECK(vkCreateShaderModule(c->device, &module, NULL, &info.stage.module));
    VkPipeline pipeline;
    CHECK(vkCreateComputePipelines(c->device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline));
    return pipeline;
}

static VkCommandBuffer begin_commands(const struct context *c) {
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = c->family};
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandBufferCount = 1};
    CHECK(vkCreateCommandPool(c->device, &pool, NULL, &info.commandPool));
    VkCommandBuffer commands;
    CHECK(vkAllocateCommandBuffers(c->device, &info, &commands));
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    CHECK(vkBeginCommandBuffer(commands, &begin));
    return commands;
}

static void submit_and_wait(const struct context *c, VkCommandBuffer commands) {
    CHECK(vkEndCommandBuffer(commands));
    VkQueue queue;
    vkGetDeviceQueue(c->device, c->family, 0, &queue);
    VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
        .pCommandBuffers = &commands};
    CHECK(vkQueueSubmit(queue, 1, &submit, VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(queue));
}

static void record_dispatch(const struct context *c, const struct dispatch *d, VkCommandBuffer commands,
                            struct inputs inputs, struct resources r) {
    VkPushConstantRange pushed = {VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * d->push_constants.count};
    VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = set_count_of(d), .pSetLayouts = create_set_layouts(c, d),
        .pushConstantRangeCount = pushed.size ? 1 : 0, .pPushConstantRanges = &pushed};
    VkPipelineLayout layout;
    CHECK(vkCreatePipelineLayout(c->device, &info, NULL, &layout));

    VkPipelineBindPoint compute = VK_PIPELINE_BIND_POINT_COMPUTE;
    vkCmdBindPipeline(commands, compute, create_pipeline(c, d, layout, inputs.bytes[IN_CONSTANTS]));
    if (info.setLayoutCount) {
        VkDescriptorSet *sets = create_sets(c, d, info.pSetLayouts, r);
        vkCmdBindDescriptorSets(commands, compute, layout, 0, info.setLayoutCount, sets, 0, NULL);
    }
    if (pushed.size)
        vkCmdPushConstants(commands, layout, pushed.stageFlags, 0, pushed.size, inputs.bytes[IN_PUSH_CONSTANTS]);
    const uint32_t *base = d->base_group, *groups = d->groups;
    if (!groups[0] || !groups[1] || !groups[2]) return;
    if (has_base(d))
        vkCmdDispatchBase(commands, base[0], base[1], base[2], groups[0], groups[1], groups[2]);
    else
        vkCmdDispatch(commands, groups[0], groups[1], groups[2]);
}

/* Returns the buffer's bytes after the dispatch. */
static const uint8_t *execute(const struct context *c, const struct dispatch *d) {
    VkBufferUsageFlags usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
    if (d->views.count) usage |= VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT;
    if (d->pointers.count) usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    struct buffer work = create_buffer(c, d->buffer_size + ALIGNMENT, usage, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    struct buffer staging = create_buffer(c, d->buffer_size, 0,
                                          VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    void *staged;
    CHECK(vkMapMemory(c->device, staging.memory, 0, VK_WHOLE_SIZE, 0, &staged));
    struct inputs inputs = load_inputs(d, staged);

    /* Shaders rely on the alignment of their pointers, so the content starts at an aligned address. */
    VkBufferDeviceAddressInfo query = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = work.handle};
    uint64_t address = d->pointers.count ? vkGetBufferDeviceAddress(c->device, &query) : 0;
    uint64_t shift = -address % ALIGNMENT;
    move_pointers(d, inputs, address + shift, false);

    VkCommandBuffer commands = begin_commands(c);
    vkCmdCopyBuffer(commands, staging.handle, work.handle, 1, &(VkBufferCopy){0, shift, d->buffer_size});
    barrier(commands);
    struct resources resources = {work.handle, shift, create_images(c, d, commands)};
    copy_texels(d, commands, resources, false);
    record_dispatch(c, d, commands, inputs, resources);
    barrier(commands);
    copy_texels(d, commands, resources, true);
    vkCmdCopyBuffer(commands, work.handle, staging.handle, 1, &(VkBufferCopy){shift, 0, d->buffer_size});
    barrier(commands);
    submit_and_wait(c, commands);

    move_pointers(d, inputs, address + shift, true);
    /* One pass over memory that may be uncached, rather than one for each comparison. */
    return memcpy(zeros(d->buffer_size, 1), staged, d->buffer_size);
}
