"""Just enough Vulkan for the scenarios: one device, buffers, and a kernel that adds a product of tiles to a third."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import vulkan

from tracetool.trace.glsl import compile_glsl


class KeepingStructures:
    """The `vulkan` package, but no structure is freed, since it loses track of those that are nested in arrays."""

    def __init__(self):
        self.kept = []

    def __getattr__(self, name):
        found = getattr(vulkan if hasattr(vulkan, name) else vulkan.lib, name)
        return (lambda **fields: self.keep(found(**fields))) if name.startswith("Vk") else found

    def keep(self, item):
        self.kept.append(item)
        return item


vk = KeepingStructures()
ffi = vulkan.ffi
COMPUTE, STAGE = vk.VK_PIPELINE_BIND_POINT_COMPUTE, vk.VK_SHADER_STAGE_COMPUTE_BIT
STORAGE, UNIFORM = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
WHOLE = FOREVER = 2**64 - 1
SHADER_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
HOST = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT

HEADER = """#version 460
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_nonuniform_qualifier : require
layout(local_size_x = LANES) in;
#define Tile(type, use) coopmat<type, gl_ScopeSubgroup, TILE, TILE, use>
#define ROWS gl_CooperativeMatrixLayoutRowMajor
// Each workgroup has one tile of each operand.
#define MULTIPLY(a, b, d, scale) { \\
    const uint at = gl_WorkGroupID.x * TILE * TILE; \\
    Tile(float16_t, gl_MatrixUseA) left; coopMatLoad(left, a, at, TILE, ROWS); \\
    Tile(float16_t, gl_MatrixUseB) right; coopMatLoad(right, b, at, TILE, ROWS); \\
    Tile(float, gl_MatrixUseAccumulator) sum; coopMatLoad(sum, d, at, TILE, ROWS); \\
    coopMatStore(coopMatMulAdd(left, right, sum) * (scale), d, at, TILE, ROWS); }
"""
PLAIN_HEADER = "#version 460\n#extension GL_EXT_buffer_reference : require\nlayout(local_size_x = LANES) in;\n"
OPERANDS = """
layout(binding = 0) readonly buffer A { float16_t a[]; };
layout(binding = 1) readonly buffer B { float16_t b[]; };
layout(binding = 2) buffer D { float d[]; };
"""
PRODUCT = OPERANDS + "void main() MULTIPLY(a, b, d, 1.0)"


def pointer(array):
    return ffi.from_buffer(vk.keep(np.ascontiguousarray(array)))


def number(handle):
    return int(ffi.cast("uint64_t", handle))


def product(a, b, d):
    return a.astype(np.float32) @ b.astype(np.float32) + d


@dataclass
class Buffer:
    handle: object
    memory: object
    size: int
    address: int
    mapped: np.ndarray | None

    def put(self, values, offset=0):
        self.mapped[offset : offset + values.nbytes] = np.frombuffer(values.tobytes(), np.uint8)

    def get(self, like, offset=0):
        return self.mapped[offset : offset + like.nbytes].view(like.dtype).reshape(like.shape).copy()

    def info(self, offset=0, size=WHOLE):
        return vk.VkDescriptorBufferInfo(buffer=self.handle, offset=offset, range=size)


@dataclass
class Kernel:
    pipeline: object
    layout: object
    set_layouts: list


def create_instance(version=(1, 3, 0)):
    application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(*version))
    info = vk.VkInstanceCreateInfo(pApplicationInfo=application, ppEnabledExtensionNames=["VK_EXT_debug_utils"])
    return vk.vkCreateInstance(info, None)


def all_features(physical, robust, more=()):
    """All that the device has of what the scenarios use."""
    chain = None
    for name in (
        *more,
        *("Vulkan11Features", "Vulkan12Features", "Vulkan13Features", "CooperativeMatrixFeaturesKHR"),
        *("ShaderObjectFeaturesEXT", "PipelineRobustnessFeaturesEXT", "Maintenance5FeaturesKHR"),
        *("Maintenance6FeaturesKHR", "DescriptorBufferFeaturesEXT", "Robustness2FeaturesEXT"),
    ):
        chain = getattr(vk, f"VkPhysicalDevice{name}")(pNext=chain)
    features = vk.VkPhysicalDeviceFeatures2(pNext=chain)
    vk.vkGetPhysicalDeviceFeatures2(physical, features)
    features.features.robustBufferAccess = chain.robustBufferAccess2 = robust
    return features


class Gpu:
    EXTENSIONS = (
        *("KHR_cooperative_matrix", "KHR_push_descriptor", "EXT_shader_object", "EXT_pipeline_robustness"),
        *("KHR_maintenance5", "KHR_maintenance6", "EXT_descriptor_buffer", "EXT_robustness2"),
    )
    allocation_flags = vk.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT
    family = 0

    def __init__(
        self, tile, lanes, log=lambda values: None, *, instance=None, robust=False, extensions=(), features=(), family=0
    ):
        """`log` is given each output that a scenario expects the capture to hold."""
        self.tile, self.lanes, self.log, self.family = tile, lanes, log, family
        self.instance = instance or create_instance()
        self.physical = vk.vkEnumeratePhysicalDevices(self.instance)[0]
        self.rng = np.random.default_rng(0)
        # Family 0 can do everything, on all drivers that the tests run on.
        count = min(vk.keep(vk.vkGetPhysicalDeviceQueueFamilyProperties(self.physical))[family].queueCount, 2)
        self.features = all_features(self.physical, robust, features)
        self.create_device(self.features, extensions, count)
        self.usual_kernel = cache(self.kernel)

    def create_device(self, features, extensions, count=1):
        """With these extensions beyond the usual ones, and `count` queues."""
        info = vk.VkDeviceCreateInfo(
            pNext=features,
            pQueueCreateInfos=[
                vk.VkDeviceQueueCreateInfo(
                    queueFamilyIndex=self.family, queueCount=count, pQueuePriorities=[1.0] * count
                )
            ],
            ppEnabledExtensionNames=[f"VK_{name}" for name in (*self.EXTENSIONS, *extensions)],
        )
        self.device = vk.vkCreateDevice(self.physical, info, None)
        self.queues = [vk.vkGetDeviceQueue(self.device, self.family, index) for index in range(count)]
        self.queue = self.queues[0]
        self.pool = self.command_pool()

    def another(self, **options):
        """A second device, for the same scenario."""
        other = Gpu(self.tile, self.lanes, self.log, **{"instance": self.instance, **options})
        other.rng, other.label = self.rng, self.label
        other.call("vkQueueBeginDebugUtilsLabelEXT", other.queue, self.label)
        return other

    def call(self, name, *arguments):
        """A function of an extension."""
        find = vk.vkGetInstanceProcAddr if "DebugUtils" in name else vk.vkGetDeviceProcAddr
        return find(self.instance if "DebugUtils" in name else self.device, name)(*arguments)

    def operands(self, tiles=1):
        """Small whole numbers, so that every correct device gives the same bits."""
        a, b, d = self.rng.integers(-3, 4, (3, tiles, self.tile, self.tile))
        return a.astype(np.float16), b.astype(np.float16), d.astype(np.float32)

    def check(self, buffer, expected, offset=0):
        read_back = buffer.get(expected, offset)
        np.testing.assert_array_equal(read_back, expected)
        self.log(read_back)

    def buffer(self, content, *, usage=SHADER_USAGE, properties=HOST, inside=None, offset=0, chain=None):
        """`content` is an array or a size. The buffer gets memory of its own, or a place inside another's."""
        size = getattr(content, "nbytes", content)
        handle = vk.vkCreateBuffer(self.device, vk.VkBufferCreateInfo(pNext=chain, size=size, usage=usage), None)
        if inside:
            memory, mapped = inside.memory, inside.mapped[offset : offset + size]
        else:
            memory = self.allocate(vk.vkGetBufferMemoryRequirements(self.device, handle), properties)
            mapped = self.map(memory, size) if properties & HOST else None
        vk.vkBindBufferMemory(self.device, handle, memory, offset)
        address = 0
        if usage & vk.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT:
            info = vk.VkBufferDeviceAddressInfo(buffer=handle)
            address = vk.lib.vkGetBufferDeviceAddress(self.device, ffi.addressof(info))
        buffer = Buffer(handle, memory, size, address, mapped)
        if content is not size:
            buffer.put(content)
        return buffer

    def sparse_buffer(self, size):
        """And the bind that gives it memory."""
        usage = SHADER_USAGE | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
        info = vk.VkBufferCreateInfo(flags=vk.VK_BUFFER_CREATE_SPARSE_BINDING_BIT, size=size, usage=usage)
        handle = vk.vkCreateBuffer(self.device, info, None)
        needs = vk.vkGetBufferMemoryRequirements(self.device, handle)
        memory = self.allocate(needs, 0)
        binds = [vk.VkSparseMemoryBind(size=needs.size, memory=memory)]
        return Buffer(handle, memory, size, 0, None), vk.VkSparseBufferMemoryBindInfo(buffer=handle, pBinds=binds)

    def allocate(self, needs, properties):
        types = vk.keep(vk.vkGetPhysicalDeviceMemoryProperties(self.physical)).memoryTypes
        fits = (n for n in range(32) if needs.memoryTypeBits >> n & 1 and not properties & ~types[n].propertyFlags)
        flags = vk.VkMemoryAllocateFlagsInfo(flags=self.allocation_flags)
        info = vk.VkMemoryAllocateInfo(pNext=flags, allocationSize=needs.size, memoryTypeIndex=next(fits))
        return vk.vkAllocateMemory(self.device, info, None)

    def map(self, memory, size):
        return np.frombuffer(vk.vkMapMemory(self.device, memory, 0, size, 0), np.uint8)

    def set_layout(self, types=(STORAGE,) * 3, counts=None, *, flags=0, binding_flags=0):
        bindings = [
            vk.VkDescriptorSetLayoutBinding(binding=n, descriptorType=type, descriptorCount=count, stageFlags=STAGE)
            for n, (type, count) in enumerate(zip(types, counts or [1] * len(types), strict=True))
        ]
        more = vk.VkDescriptorSetLayoutBindingFlagsCreateInfo(pBindingFlags=[binding_flags] * len(types))
        info = vk.VkDescriptorSetLayoutCreateInfo(pNext=more, flags=flags, pBindings=bindings)
        return vk.vkCreateDescriptorSetLayout(self.device, info, None)

    def descriptor_set(self, layout, *infos):
        """With these storage buffers in bindings 0, 1 and so on."""
        types = (
            STORAGE,
            UNIFORM,
            vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC,
            vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER,
        )
        types += (vk.VK_DESCRIPTOR_TYPE_INLINE_UNIFORM_BLOCK,)
        info = vk.VkDescriptorPoolCreateInfo(
            pNext=vk.VkDescriptorPoolInlineUniformBlockCreateInfo(maxInlineUniformBlockBindings=1),
            flags=vk.VK_DESCRIPTOR_POOL_CREATE_UPDATE_AFTER_BIND_BIT,
            maxSets=1,
            pPoolSizes=[vk.VkDescriptorPoolSize(type=type, descriptorCount=32) for type in types],
        )
        pool = vk.vkCreateDescriptorPool(self.device, info, None)
        allocation = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[layout])
        created = vk.keep(vk.vkAllocateDescriptorSets(self.device, allocation))[0]
        self.update(*(write(created, binding, [each]) for binding, each in enumerate(infos)))
        return created

    def update(self, *writes, copies=()):
        vk.vkUpdateDescriptorSets(self.device, len(writes), writes or None, len(copies), copies or None)

    def compile(self, source, header=HEADER):
        return compile_glsl(
            "shader.comp", lambda _: (header + source).encode(), {"TILE": self.tile, "LANES": self.lanes}
        )

    def module(self, code):
        return vk.vkCreateShaderModule(self.device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None)

    def kernel(self, source=PRODUCT, set_layouts=None, *, stage=None, cache=None, push_size=64, **more):
        """`stage` and `more` are members of the stage's and the pipeline's create infos."""
        set_layouts = [self.set_layout()] if set_layouts is None else set_layouts
        pushed = [vk.VkPushConstantRange(stageFlags=STAGE, size=push_size)] if push_size else None
        info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=set_layouts or None, pPushConstantRanges=pushed)
        layout = vk.vkCreatePipelineLayout(self.device, info, None)
        stage = {"flags": vk.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT, **(stage or {})}
        if "module" not in stage:
            stage["module"] = self.module(self.compile(source))
        stage_info = vk.VkPipelineShaderStageCreateInfo(stage=STAGE, pName="main", **stage)
        info = vk.VkComputePipelineCreateInfo(stage=stage_info, layout=layout, **more)
        pipeline = vk.keep(vk.vkCreateComputePipelines(self.device, cache or ffi.NULL, 1, [info], None))[0]
        return Kernel(pipeline, layout, set_layouts)

    def plain_kernel(self, source):
        """One without cooperative matrices."""
        return self.kernel(stage={"module": self.module(self.compile(source, PLAIN_HEADER))})

    def job(self, tiles=1, kernel=None):
        """The usual kernel, new operands in buffers, and a set that holds them."""
        kernel = kernel or self.usual_kernel()
        values = self.operands(tiles)
        buffers = [self.buffer(each) for each in values]
        bound = self.descriptor_set(kernel.set_layouts[0], *(buffer.info() for buffer in buffers))
        return Job(kernel, bound, values, buffers)

    def command_pool(self):
        info = vk.VkCommandPoolCreateInfo(
            flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queueFamilyIndex=self.family
        )
        return vk.vkCreateCommandPool(self.device, info, None)

    @contextmanager
    def recording(self, *, secondary=False, pool=None, again=None, flags=0, inherited_chain=None):
        level = vk.VK_COMMAND_BUFFER_LEVEL_SECONDARY if secondary else vk.VK_COMMAND_BUFFER_LEVEL_PRIMARY
        info = vk.VkCommandBufferAllocateInfo(commandPool=pool or self.pool, level=level, commandBufferCount=1)
        commands = again or vk.keep(vk.vkAllocateCommandBuffers(self.device, info))[0]
        inherited = vk.VkCommandBufferInheritanceInfo() if secondary else None
        if inherited_chain:
            inherited.pNext = inherited_chain
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo(flags=flags, pInheritanceInfo=inherited))
        yield commands
        barrier(commands)
        vk.vkEndCommandBuffer(commands)

    def submit(self, *commands):
        vk.vkQueueSubmit(self.queue, 1, [vk.VkSubmitInfo(pCommandBuffers=commands)], ffi.NULL)
        vk.vkQueueWaitIdle(self.queue)

    @contextmanager
    def running(self):
        with self.recording() as commands:
            yield commands
        self.submit(commands)

    def run(self, job):
        with self.running() as commands:
            job.dispatch(commands)
        self.check(job.output, job.expected)


@dataclass
class Job:
    kernel: Kernel
    bound: object
    values: tuple
    buffers: list

    @property
    def output(self):
        return self.buffers[2]

    @property
    def expected(self):
        return product(*self.values)

    def dispatch(self, commands):
        dispatch(commands, self.kernel, self.bound, groups=(len(self.values[0]), 1))


def write(target, binding, infos, type=STORAGE, element=0):
    place = {"dstSet": target, "dstBinding": binding, "dstArrayElement": element}
    return vk.VkWriteDescriptorSet(**place, descriptorCount=len(infos), descriptorType=type, pBufferInfo=infos)


def bind(commands, kernel, *sets, offsets=()):
    vk.vkCmdBindPipeline(commands, COMPUTE, kernel.pipeline)
    if sets:
        vk.vkCmdBindDescriptorSets(commands, COMPUTE, kernel.layout, 0, len(sets), sets, len(offsets), offsets or None)


def push(commands, kernel, values, offset=0):
    vk.vkCmdPushConstants(commands, kernel.layout, STAGE, offset, values.nbytes, pointer(values))


def dispatch(commands, kernel, *sets, groups=(1, 1), offsets=()):
    bind(commands, kernel, *sets, offsets=offsets)
    vk.vkCmdDispatch(commands, *groups, 1)
    barrier(commands)


def copy(commands, source, target, size=None, offset=0):
    region = vk.VkBufferCopy(dstOffset=offset, size=size or source.size)
    vk.vkCmdCopyBuffer(commands, source.handle, target.handle, 1, [region])
    barrier(commands)


def barrier(commands):
    access = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
    every = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
    memory = ffi.new("VkMemoryBarrier*", [vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, ffi.NULL, access, access])
    later = every | vk.VK_PIPELINE_STAGE_HOST_BIT
    vk.lib.vkCmdPipelineBarrier(commands, every, later, 0, 1, memory, 0, ffi.NULL, 0, ffi.NULL)
