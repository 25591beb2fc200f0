"""Ways to make a pipeline."""

import numpy as np
from gpu import COMPUTE, OPERANDS, PRODUCT, STAGE, ffi, number, pointer, vk

# With robust access, a read past the end gives zero.
OVERRUN = OPERANDS + "void main() MULTIPLY(a, b, d, 1.0 + float(a[a.length() + 64]))"


def module_destroyed_early(gpu):
    module = gpu.module(gpu.compile(PRODUCT))
    kernel = gpu.kernel(stage={"module": module})
    vk.vkDestroyShaderModule(gpu.device, module, None)
    gpu.module(gpu.compile(OVERRUN))  # This may well get the same handle.
    gpu.run(gpu.job(kernel=kernel))


def module_given_inline(gpu):
    code = gpu.compile(PRODUCT)
    inline = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
    gpu.run(gpu.job(kernel=gpu.kernel(stage={"module": None, "pNext": inline})))


def pipeline_cache(gpu):
    cache = vk.vkCreatePipelineCache(gpu.device, vk.VkPipelineCacheCreateInfo(), None)
    vk.vkDestroyPipeline(gpu.device, gpu.kernel(cache=cache).pipeline, None)
    gpu.run(gpu.job(kernel=gpu.kernel(cache=cache)))


def specialization(gpu):
    """Entries out of order, of three sizes, and one for a constant that the shader lacks."""
    source = """
    layout(constant_id = 4) const float SCALE = 1.0;
    layout(constant_id = 7) const int16_t MORE = int16_t(0);
    layout(constant_id = 9) const bool NEGATE = false;
    void main() MULTIPLY(a, b, d, (SCALE + float(MORE)) * (NEGATE ? -1.0 : 1.0))"""
    places = [(9, 8, 4), (4, 0, 4), (7, 6, 2), (30, 0, 8)]
    entries = [vk.VkSpecializationMapEntry(constantID=id, offset=offset, size=size) for id, offset, size in places]
    data = np.frombuffer(np.float32(5).tobytes() + np.int16([77, -2]).tobytes() + np.uint32(1).tobytes(), np.uint8)
    values = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=12, pData=pointer(data))
    job = gpu.job(kernel=gpu.kernel(OPERANDS + source, stage={"pSpecializationInfo": values}))
    with gpu.running() as commands:
        job.dispatch(commands)
    gpu.check(job.output, job.expected * -3)


def shader_objects(gpu):
    job, code = gpu.job(), gpu.compile(PRODUCT)
    info = vk.VkShaderCreateInfoEXT(
        flags=vk.VK_SHADER_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT,
        stage=STAGE,
        codeType=vk.VK_SHADER_CODE_TYPE_SPIRV_EXT,
        codeSize=len(code),
        pCode=code,
        pName="main",
        pSetLayouts=job.kernel.set_layouts,
        pPushConstantRanges=[vk.VkPushConstantRange(stageFlags=STAGE, size=64)],
    )
    shaders = ffi.new("VkShaderEXT[1]")
    create = ffi.cast("PFN_vkCreateShadersEXT", vk.lib.vkGetDeviceProcAddr(gpu.device, b"vkCreateShadersEXT"))
    assert create(gpu.device, 1, ffi.addressof(info), ffi.NULL, shaders) == vk.VK_SUCCESS
    with gpu.running() as commands:
        gpu.call("vkCmdBindShadersEXT", commands, 1, [STAGE], shaders)
        vk.vkCmdBindDescriptorSets(commands, COMPUTE, job.kernel.layout, 0, 1, [job.bound], 0, None)
        vk.vkCmdDispatch(commands, 1, 1, 1)
    gpu.check(job.output, job.expected)


def required_subgroup_size(gpu):
    size = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=gpu.lanes)
    gpu.run(gpu.job(kernel=gpu.kernel(stage={"pNext": size})))


def robust_pipeline(gpu):
    strict = vk.VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS_2_EXT
    gpu.run(gpu.job(kernel=gpu.kernel(OVERRUN, pNext=vk.VkPipelineRobustnessCreateInfoEXT(storageBuffers=strict))))


def robust_device(gpu):
    other = gpu.another(robust=True)
    other.run(other.job(kernel=other.kernel(OVERRUN)))


def names_and_labels(gpu):
    def name(type, handle, text):
        info = vk.VkDebugUtilsObjectNameInfoEXT(objectType=type, objectHandle=number(handle), pObjectName=text)
        gpu.call("vkSetDebugUtilsObjectNameEXT", gpu.device, info)

    module = gpu.module(gpu.compile(PRODUCT))
    name(vk.VK_OBJECT_TYPE_SHADER_MODULE, module, "/home/somebody/my shaders/product.comp")
    jobs = [gpu.job(kernel=gpu.kernel(stage={"module": module})) for _ in range(2)]
    name(vk.VK_OBJECT_TYPE_PIPELINE, jobs[0].kernel.pipeline, "attention")
    with gpu.running() as commands:
        gpu.call("vkCmdBeginDebugUtilsLabelEXT", commands, vk.VkDebugUtilsLabelEXT(pLabelName="block 3"))
        jobs[0].dispatch(commands)
        gpu.call("vkCmdEndDebugUtilsLabelEXT", commands)
        jobs[1].dispatch(commands)
    for job in jobs:
        gpu.check(job.output, job.expected)
