"""Descriptors that lie in the application's own buffers: VK_EXT_descriptor_buffer."""

import numpy as np
from gpu import (
    COMPUTE,
    OPERANDS,
    SHADER_USAGE,
    STAGE,
    STORAGE,
    UNIFORM,
    bind,
    copy,
    dispatch,
    ffi,
    product,
    vk,
    write,
)
from pictures import COMBINED, COPYABLE, GENERAL, HEADER, SAMPLED_IMAGE, SAMPLER, STORAGE_IMAGE, STORED, filled, sampler

IN_BUFFER = vk.VK_DESCRIPTOR_SET_LAYOUT_CREATE_DESCRIPTOR_BUFFER_BIT_EXT
FLAGS = vk.VK_PIPELINE_CREATE_DESCRIPTOR_BUFFER_BIT_EXT
USAGE = SHADER_USAGE | COPYABLE | vk.VK_BUFFER_USAGE_RESOURCE_DESCRIPTOR_BUFFER_BIT_EXT
USAGE |= vk.VK_BUFFER_USAGE_SAMPLER_DESCRIPTOR_BUFFER_BIT_EXT
MUTABLE = 1000351000
"""The first number of VK_EXT_mutable_descriptor_type, which the `vulkan` package has wrong."""
TEXELS = vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER
NAMES = {STORAGE: "StorageBuffer", UNIFORM: "UniformBuffer", TEXELS: "UniformTexelBuffer", SAMPLER: "Sampler"}
NAMES |= {COMBINED: "CombinedImageSampler", SAMPLED_IMAGE: "SampledImage", STORAGE_IMAGE: "StorageImage"}


def _function(gpu, name):
    return ffi.cast(f"PFN_{name}", vk.lib.vkGetDeviceProcAddr(gpu.device, name.encode()))


def _properties(gpu):
    found = vk.VkPhysicalDeviceDescriptorBufferPropertiesEXT()
    vk.vkGetPhysicalDeviceProperties2(gpu.physical, vk.VkPhysicalDeviceProperties2(pNext=found))
    return found


def _descriptor(gpu, type, info):
    name = NAMES[type]
    made = np.zeros(getattr(_properties(gpu), f"{name[0].lower()}{name[1:]}DescriptorSize"), np.uint8)
    request = vk.VkDescriptorGetInfoEXT(type=type)
    setattr(request.data, f"p{name}", vk.keep(ffi.new("VkSampler*", info)) if type == SAMPLER else ffi.addressof(info))
    _function(gpu, "vkGetDescriptorEXT")(gpu.device, ffi.addressof(request), made.size, ffi.from_buffer(made))
    return made


def _range(buffer, offset=0, size=None, format=0):
    return vk.VkDescriptorAddressInfoEXT(address=buffer.address + offset, range=size or buffer.size, format=format)


def _offset(gpu, layout, binding):
    offset = ffi.new("VkDeviceSize*")
    _function(gpu, "vkGetDescriptorSetLayoutBindingOffsetEXT")(gpu.device, layout, binding, offset)
    return offset[0]


def _table(gpu, layout, buffers, start=0):
    """With these storage buffers in bindings 0, 1 and so on."""
    table = gpu.buffer(np.zeros(16384, np.uint8), usage=USAGE)
    for binding, buffer in enumerate(buffers):
        table.put(_descriptor(gpu, STORAGE, _range(buffer)), start + _offset(gpu, layout, binding))
    return table


def _bind_table(gpu, commands, kernel, table, offset=0, usage=USAGE, chain=None):
    info = vk.VkDescriptorBufferBindingInfoEXT(pNext=chain, address=table.address, usage=usage)
    gpu.call("vkCmdBindDescriptorBuffersEXT", commands, 1, [info])
    gpu.call("vkCmdSetDescriptorBufferOffsetsEXT", commands, COMPUTE, kernel.layout, 0, 1, [0], [offset])


def _product_kernel(gpu):
    layout = gpu.set_layout(flags=IN_BUFFER)
    return layout, gpu.kernel(set_layouts=[layout], flags=FLAGS)


def after_a_descriptor_set_and_rebound(gpu):
    (layout, kernel), jobs = _product_kernel(gpu), [gpu.job(), gpu.job()]
    wide = vk.VkBufferUsageFlags2CreateInfoKHR(usage=USAGE)
    with gpu.running() as commands:
        bind(commands, jobs[0].kernel, gpu.job().bound)
        for job, start, chain in zip(jobs, (0, 4096), (None, wide), strict=True):
            _bind_table(gpu, commands, kernel, _table(gpu, layout, job.buffers, start), start, chain=chain)
            dispatch(commands, kernel)
    for job in jobs:
        gpu.check(job.output, job.expected)


def copied_by_the_device_between_dispatches(gpu):
    (layout, kernel), jobs = _product_kernel(gpu), [gpu.job(), gpu.job()]
    table = gpu.buffer(16384, usage=USAGE, properties=0)
    with gpu.running() as commands:
        _bind_table(gpu, commands, kernel, table)
        for job in jobs:
            copy(commands, _table(gpu, layout, job.buffers), table)
            dispatch(commands, kernel)
    for job in jobs:
        gpu.check(job.output, job.expected)


def written_after_recording(gpu):
    (layout, kernel), job = _product_kernel(gpu), gpu.job()
    table = _table(gpu, layout, gpu.job().buffers)
    with gpu.running() as commands:
        _bind_table(gpu, commands, kernel, table)
        dispatch(commands, kernel)
        table.put(_table(gpu, layout, job.buffers).mapped)
    gpu.check(job.output, job.expected)


def an_array_with_gaps_and_an_inline_block(gpu):
    source = """layout(binding = 0) readonly buffer H { float16_t v[]; } halves[];
    layout(binding = 1) uniform S { float scale; uint first; };
    layout(binding = 2) buffer D { float d[]; };
    void main() MULTIPLY(halves[first].v, halves[first + 2].v, d, scale)"""
    types = STORAGE, vk.VK_DESCRIPTOR_TYPE_INLINE_UNIFORM_BLOCK, STORAGE
    layout = gpu.set_layout(types, [9, 16, 1], flags=IN_BUFFER)
    kernel, table, (a, b, d) = gpu.kernel(source, [layout], flags=FLAGS), _table(gpu, layout, []), gpu.operands()
    both, out = gpu.buffer(4096), gpu.buffer(d)
    for element, values in ((3, a), (5, b)):
        both.put(values, 512 * element)
        made = _descriptor(gpu, STORAGE, _range(both, 512 * element, values.nbytes))
        table.put(made, _offset(gpu, layout, 0) + element * made.size)
    table.put(np.full(16, 0xAB, np.uint8), _offset(gpu, layout, 0))
    table.put(np.array((2.0, 3), "f4,u4"), _offset(gpu, layout, 1))
    table.put(_descriptor(gpu, STORAGE, _range(out)), _offset(gpu, layout, 2))
    with gpu.running() as commands:
        _bind_table(gpu, commands, kernel, table)
        dispatch(commands, kernel)
    gpu.check(out, 2 * product(a, b, d))


def with_push_descriptors(gpu):
    source = OPERANDS.replace("binding = 2", "set = 1, binding = 0") + "void main() MULTIPLY(a, b, d, 1.0)"
    pushed = gpu.set_layout([STORAGE], flags=IN_BUFFER | vk.VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR)
    layout, job = gpu.set_layout([STORAGE] * 2, flags=IN_BUFFER), gpu.job()
    kernel = gpu.kernel(source, [layout, pushed], flags=FLAGS)
    is_bufferless = _properties(gpu).bufferlessPushDescriptors
    usage = USAGE if is_bufferless else USAGE | vk.VK_BUFFER_USAGE_PUSH_DESCRIPTORS_DESCRIPTOR_BUFFER_BIT_EXT
    table = gpu.buffer(_table(gpu, layout, job.buffers[:2]).mapped, usage=usage)
    chain = vk.VkDescriptorBufferBindingPushDescriptorBufferHandleEXT(buffer=table.handle)
    with gpu.running() as commands:
        _bind_table(gpu, commands, kernel, table, usage=usage, chain=None if is_bufferless else chain)
        writes = [write(ffi.NULL, 0, [job.output.info()])]
        gpu.call("vkCmdPushDescriptorSetKHR", commands, COMPUTE, kernel.layout, 1, 1, writes)
        dispatch(commands, kernel)
    gpu.check(job.output, job.expected)


def images_samplers_and_texel_buffers(gpu):
    """Each sampler wraps a coordinate beyond the image in its own way."""
    source = """layout(binding = 0) buffer D { float d[]; };
    layout(binding = 1) uniform sampler2D combined;
    layout(binding = 2) uniform texture2D alone;
    layout(binding = 3) uniform sampler clamping;
    layout(binding = 4, r32f) uniform image2D stored;
    layout(binding = 5) uniform samplerBuffer row;
    layout(set = 1, binding = 0) uniform sampler mirroring;
    void main() {
        const vec2 at = vec2(1.375, 0.5);
        d[0] = textureLod(combined, at, 0).x;
        d[1] = textureLod(sampler2D(alone, clamping), at, 0).x;
        d[2] = textureLod(sampler2D(alone, mirroring), at, 0).x;
        d[3] = imageLoad(stored, ivec2(2, 0)).x;
        d[4] = texelFetch(row, 1).x;
    }"""
    texels = gpu.rng.integers(1, 1000, (3, 1, 4, 1)).astype(np.float32)
    first, second = (filled(gpu, "R32_SFLOAT", each) for each in texels[:2])
    row = gpu.buffer(np.arange(99, dtype=np.float32), usage=SHADER_USAGE | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT)
    out = gpu.buffer(np.zeros(5, np.float32))
    bindings = [
        (STORAGE, _range(out)),
        (COMBINED, first.info(sampler=sampler(gpu))),
        (SAMPLED_IMAGE, second.info()),
        (SAMPLER, sampler(gpu, addressModeU=vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE)),
        (STORAGE_IMAGE, filled(gpu, "R32_SFLOAT", texels[2], STORED, GENERAL).info()),
        (TEXELS, _range(row, 256, 16, vk.VK_FORMAT_R32_SFLOAT)),
    ]
    layout = gpu.set_layout([type for type, _ in bindings], flags=IN_BUFFER)
    table = _table(gpu, layout, [])
    for binding, each in enumerate(bindings):
        table.put(_descriptor(gpu, *each), _offset(gpu, layout, binding))
    mirroring = [sampler(gpu, addressModeU=vk.VK_SAMPLER_ADDRESS_MODE_MIRRORED_REPEAT)]
    fixed = vk.VkDescriptorSetLayoutBinding(
        descriptorType=SAMPLER, descriptorCount=1, stageFlags=STAGE, pImmutableSamplers=mirroring
    )
    # Lavapipe crashes with embedded samplers, so there this one is only immutable.
    embeds = "llvmpipe" not in vk.keep(vk.vkGetPhysicalDeviceProperties(gpu.physical)).deviceName
    flags = IN_BUFFER | embeds * vk.VK_DESCRIPTOR_SET_LAYOUT_CREATE_EMBEDDED_IMMUTABLE_SAMPLERS_BIT_EXT
    table.put(_descriptor(gpu, SAMPLER, mirroring[0]), 8192)
    info = vk.VkDescriptorSetLayoutCreateInfo(flags=flags, pBindings=[fixed])
    layouts = [layout, vk.vkCreateDescriptorSetLayout(gpu.device, info, None)]
    stage = {"module": gpu.module(gpu.compile(source, HEADER)), "flags": 0}
    kernel = gpu.kernel(set_layouts=layouts, stage=stage, flags=FLAGS)
    with gpu.running() as commands:
        _bind_table(gpu, commands, kernel, table)
        if embeds:
            gpu.call("vkCmdBindDescriptorBufferEmbeddedSamplersEXT", commands, COMPUTE, kernel.layout, 1)
        else:
            gpu.call("vkCmdSetDescriptorBufferOffsetsEXT", commands, COMPUTE, kernel.layout, 1, 1, [0], [8192])
        dispatch(commands, kernel)
    gpu.check(out, np.float32([*texels[[0, 1, 1, 2], 0, [1, 3, 2, 2], 0], 65]))


def mutable_descriptors_of_a_shader_object(gpu):
    """Each element has the room of its largest type."""
    gpu = gpu.another()
    features = vk.VkPhysicalDeviceMutableDescriptorTypeFeaturesEXT(sType=MUTABLE, mutableDescriptorType=True)
    features.pNext, gpu.features.pNext = gpu.features.pNext, ffi.addressof(features)
    gpu.create_device(gpu.features, ["EXT_mutable_descriptor_type"])
    gpu.call("vkQueueBeginDebugUtilsLabelEXT", gpu.queue, gpu.label)
    choices = [vk.VkMutableDescriptorTypeListEXT(pDescriptorTypes=[STORAGE, SAMPLED_IMAGE])]
    binding = vk.VkDescriptorSetLayoutBinding(descriptorType=MUTABLE, descriptorCount=4, stageFlags=STAGE)
    more = vk.VkMutableDescriptorTypeCreateInfoEXT(sType=MUTABLE + 2, pMutableDescriptorTypeLists=choices)
    info = vk.VkDescriptorSetLayoutCreateInfo(pNext=more, flags=IN_BUFFER, pBindings=[binding])
    layouts = [vk.vkCreateDescriptorSetLayout(gpu.device, info, None)]
    layout = vk.vkCreatePipelineLayout(gpu.device, vk.VkPipelineLayoutCreateInfo(pSetLayouts=layouts), None)
    code = gpu.compile("""layout(binding = 0) buffer H { float16_t v[]; } halves[4];
    layout(binding = 0) buffer F { float v[]; } floats[4];
    void main() MULTIPLY(halves[1].v, halves[2].v, floats[3].v, 1.0)""")
    info = vk.VkShaderCreateInfoEXT(
        flags=vk.VK_SHADER_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT,
        stage=STAGE,
        codeType=vk.VK_SHADER_CODE_TYPE_SPIRV_EXT,
        codeSize=len(code),
        pCode=code,
        pName="main",
        pSetLayouts=layouts,
    )
    shader = ffi.new("VkShaderEXT*")
    _function(gpu, "vkCreateShadersEXT")(gpu.device, 1, ffi.addressof(info), ffi.NULL, shader)
    job, table, sizes = gpu.job(), _table(gpu, layouts[0], []), _properties(gpu)
    stride = max(sizes.storageBufferDescriptorSize, sizes.sampledImageDescriptorSize)
    for element, buffer in enumerate(job.buffers, 1):
        table.put(_descriptor(gpu, STORAGE, _range(buffer)), _offset(gpu, layouts[0], 0) + element * stride)
    with gpu.running() as commands:
        info = vk.VkDescriptorBufferBindingInfoEXT(address=table.address, usage=USAGE)
        gpu.call("vkCmdBindDescriptorBuffersEXT", commands, 1, [info])
        info = vk.VkSetDescriptorBufferOffsetsInfoEXT(
            stageFlags=STAGE, layout=layout, setCount=1, pBufferIndices=[0], pOffsets=[0]
        )
        _function(gpu, "vkCmdSetDescriptorBufferOffsets2EXT")(commands, ffi.addressof(info))
        _function(gpu, "vkCmdBindShadersEXT")(commands, 1, [STAGE], shader)
        vk.vkCmdDispatch(commands, 1, 1, 1)
    gpu.check(job.output, job.expected)
