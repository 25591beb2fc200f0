/* ---- Images and samplers. Texels are copied from the buffer before the dispatch, and back after it. ---- */

static VkDeviceMemory allocate(const struct context *c, VkMemoryRequirements needed, VkMemoryPropertyFlags properties,
                               bool is_addressed) {
    VkPhysicalDeviceMemoryProperties all;
    vkGetPhysicalDeviceMemoryProperties(c->physical, &all);
    uint32_t type = 0;
    while (type < all.memoryTypeCount &&
           !((needed.memoryTypeBits >> type & 1) && (all.memoryTypes[type].propertyFlags & properties) == properties))
        type++;
    if (type == all.memoryTypeCount) REFUSE("the device has no memory with the properties %#x", properties);

    VkMemoryAllocateFlagsInfo addressed = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo allocation = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .pNext = is_addressed ? &addressed : NULL, .allocationSize = needed.size, .memoryTypeIndex = type};
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(c->device, &allocation, NULL, &memory));
    return memory;
}

static void check_views(const struct context *c, const struct dispatch *d) {
    EACH(struct view, view, d->views) {
        VkFormatProperties3 wide = {.sType = VK_STRUCTURE_TYPE_FORMAT_PROPERTIES_3};
        VkFormatProperties2 head = {.sType = VK_STRUCTURE_TYPE_FORMAT_PROPERTIES_2, .pNext = &wide};
        vkGetPhysicalDeviceFormatProperties2(c->physical, (VkFormat)view->format, &head);
        uint64_t lacking = view->features & ~(view->texels ? wide.bufferFeatures : wide.optimalTilingFeatures);
        if (lacking) REFUSE("the device lacks the format features %#" PRIx64 " for a %s", lacking, view->name);
        WITHIN(maxTexelBufferElements, view->texels);
        if (view->texels && view->start % c->limits.minTexelBufferOffsetAlignment)
            REFUSE("the device cannot bind binding %u at its offset", view->slot.binding);
    }
    EACH(struct sampler, sampler, d->samplers) {
        WITHIN(maxSamplerAnisotropy, sampler->info.maxAnisotropy);
        WITHIN(maxSamplerLodBias, fabsf(sampler->info.mipLodBias));
    }
}

/* Leaves them in the layout that serves every use. */
static VkImage *create_images(const struct context *c, const struct dispatch *d, VkCommandBuffer commands) {
    VkImage *handles = zeros(d->images.count, sizeof *handles), *handle = handles;
    EACH(struct image, image, d->images) {
        VkImageCreateInfo info = image->info;
        info.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO;
        info.samples = VK_SAMPLE_COUNT_1_BIT;
        VkImageFormatProperties most;
        if (vkGetPhysicalDeviceImageFormatProperties(c->physical, info.format, info.imageType, info.tiling, info.usage,
                                                     info.flags, &most) ||
            info.extent.width > most.maxExtent.width || info.extent.height > most.maxExtent.height ||
            info.extent.depth > most.maxExtent.depth || info.mipLevels > most.maxMipLevels ||
            info.arrayLayers > most.maxArrayLayers)
            REFUSE("the device cannot make an image of the format %d with this size and use", info.format);
        CHECK(vkCreateImage(c->device, &info, NULL, handle));
        VkMemoryRequirements needed;
        vkGetImageMemoryRequirements(c->device, *handle, &needed);
        VkDeviceMemory memory = allocate(c, needed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, false);
        CHECK(vkBindImageMemory(c->device, *handle, memory, 0));
        VkImageMemoryBarrier change = {.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
            .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT, .newLayout = VK_IMAGE_LAYOUT_GENERAL, .image = *handle++,
            .subresourceRange = {image->aspect, 0, info.mipLevels, 0, info.arrayLayers}};
        vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, NULL, 0,
                             NULL, 1, &change);
    }
    return handles;
}

static void barrier(VkCommandBuffer commands) {
    VkMemoryBarrier all = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT};
    VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    vkCmdPipelineBarrier(commands, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0, NULL, 0, NULL);
}

/* What descriptors point to. The case's bytes start at `shift` in the buffer. */
struct resources { VkBuffer buffer; uint64_t shift; const VkImage *images; };

static void copy_texels(const struct dispatch *d, VkCommandBuffer commands, struct resources r, bool outputs) {
    EACH(struct texel_copy, copy, d->texel_copies) {
        if (copy->is_output != outputs) continue;
        VkBufferImageCopy region = copy->region;
        region.bufferOffset += r.shift;
        if (outputs)
            vkCmdCopyImageToBuffer(commands, r.images[copy->image], VK_IMAGE_LAYOUT_GENERAL, r.buffer, 1, &region);
        else
            vkCmdCopyBufferToImage(commands, r.buffer, r.images[copy->image], VK_IMAGE_LAYOUT_GENERAL, 1, &region);
        barrier(commands);
    }
}

static bool is_in(struct slot slot, const struct binding *binding) {
    return slot.set == binding->set && slot.binding == binding->binding && slot.element < binding->count;
}

/* The gaps of a partially bound array get another of its elements. */
static void add_texels(const struct context *c, const struct dispatch *d, const struct binding *binding,
                       struct resources r, VkWriteDescriptorSet *write) {
    VkDescriptorImageInfo *images = zeros(binding->count, sizeof *images);
    VkBufferView *buffers = zeros(binding->count, sizeof *buffers);
    bool *is_bound = zeros(binding->count, sizeof *is_bound);
    uint32_t spare = 0;
    EACH(struct descriptor, each, d->descriptors)
        if (is_in((struct slot){each->set, each->binding, each->element}, binding))
            is_bound[spare = each->element] = true;
    EACH(struct view, view, d->views) {
        if (!is_in(view->slot, binding)) continue;
        if (view->texels) {
            VkBufferViewCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_VIEW_CREATE_INFO, .buffer = r.buffer,
                .format = (VkFormat)view->format, .offset = r.shift + view->start, .range = view->size};
            CHECK(vkCreateBufferView(c->device, &info, NULL, &buffers[view->slot.element]));
            continue;
        }
        VkImageViewUsageCreateInfo usage = {.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_USAGE_CREATE_INFO,
            .usage = view->usage};
        VkImageViewCreateInfo info = {.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO, .pNext = &usage,
            .image = r.images[view->image], .viewType = (VkImageViewType)view->type, .format = (VkFormat)view->format,
            .components = view->components, .subresourceRange = view->part};
        CHECK(vkCreateImageView(c->device, &info, NULL, &images[view->slot.element].imageView));
    }
    EACH(struct sampler, sampler, d->samplers) {
        if (!is_in(sampler->slot, binding)) continue;
        VkSamplerReductionModeCreateInfo reduction = {.sType = VK_STRUCTURE_TYPE_SAMPLER_REDUCTION_MODE_CREATE_INFO,
            .reductionMode = (VkSamplerReductionMode)sampler->reduction};
        VkSamplerCreateInfo info = sampler->info;
        info.sType = VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO;
        info.pNext = sampler->reduction ? &reduction : NULL;
        CHECK(vkCreateSampler(c->device, &info, NULL, &images[sampler->slot.element].sampler));
    }
    for (uint32_t n = 0; n < binding->count; n++) {
        if (!is_bound[n]) images[n] = images[spare], buffers[n] = buffers[spare];
        images[n].imageLayout = VK_IMAGE_LAYOUT_GENERAL;
    }
    write->pImageInfo = images;
    write->pTexelBufferView = buffers;
}
