"""Buffers that a shader reaches through pointers."""

import numpy as np
from gpu import OPERANDS, STORAGE, UNIFORM, barrier, dispatch, pointer, product, push, vk, write

TYPES = """
layout(buffer_reference, buffer_reference_align = 16) readonly buffer Halves { float16_t v[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Floats { float v[]; };
"""
MAIN = "void main() MULTIPLY(a.v, b.v, d.v, 1.0)"
POINTERS = "{ Halves a; Halves b; Floats d; };"


def _addresses(*buffers):
    return np.uint64([buffer.address for buffer in buffers])


def in_push_constants(gpu):
    kernel = gpu.kernel(f"{TYPES} layout(push_constant) uniform P {POINTERS} {MAIN}", [])
    job = gpu.job()
    with gpu.running() as commands:
        push(commands, kernel, _addresses(*job.buffers))
        dispatch(commands, kernel)
    gpu.check(job.output, job.expected)


def in_specialization_constants(gpu):
    constants = "".join(f"layout(constant_id = {id}) const uint64_t {name} = 0;" for id, name in enumerate("ABD"))
    main = "void main() { Halves a = Halves(A), b = Halves(B); Floats d = Floats(D); MULTIPLY(a.v, b.v, d.v, 1.0) }"
    job = gpu.job()
    entries = [vk.VkSpecializationMapEntry(constantID=id, offset=8 * id, size=8) for id in range(3)]
    values = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=24, pData=pointer(_addresses(*job.buffers)))
    kernel = gpu.kernel(TYPES + constants + main, [], stage={"pSpecializationInfo": values})
    with gpu.running() as commands:
        dispatch(commands, kernel)
    gpu.check(job.output, job.expected)


def _in_a_buffer(gpu, block, type, addresses):
    kernel = gpu.kernel(f"{TYPES} layout(binding = 0) {block} P {POINTERS} {MAIN}", [gpu.set_layout([type])])
    bound = gpu.descriptor_set(kernel.set_layouts[0])
    gpu.update(write(bound, 0, [gpu.buffer(np.append(addresses, np.uint64(0))).info()], type))
    with gpu.running() as commands:
        dispatch(commands, kernel, bound)


def in_a_uniform_buffer(gpu):
    job = gpu.job()
    _in_a_buffer(gpu, "uniform", UNIFORM, _addresses(*job.buffers))
    gpu.check(job.output, job.expected)


def in_a_storage_buffer_and_into_the_middle(gpu):
    values, offsets = gpu.operands(), [1040, 2064, 4112]
    arena = gpu.buffer(np.zeros(8192, np.uint8))
    for each, offset in zip(values, offsets, strict=True):
        arena.put(each, offset)
    _in_a_buffer(gpu, "readonly buffer", STORAGE, np.uint64(offsets) + np.uint64(arena.address))
    gpu.check(arena, product(*values), offsets[2])


def pointers_to_pointers(gpu):
    """The device itself writes the table, earlier in the same submit."""
    source = f"""{TYPES}
    layout(buffer_reference) readonly buffer Table {POINTERS}
    layout(buffer_reference) readonly buffer Root {{ Table table; }};
    layout(push_constant) uniform P {{ Root root; }};
    void main() {{ Table t = root.table; Halves a = t.a, b = t.b; Floats d = t.d; MULTIPLY(a.v, b.v, d.v, 1.0) }}"""
    kernel, job = gpu.kernel(source, []), gpu.job()
    table = gpu.buffer(np.zeros(3, np.uint64))
    with gpu.running() as commands:
        vk.vkCmdUpdateBuffer(commands, table.handle, 0, 24, pointer(_addresses(*job.buffers)))
        barrier(commands)
        push(commands, kernel, _addresses(gpu.buffer(_addresses(table))))
        dispatch(commands, kernel)
    gpu.check(job.output, job.expected)


def a_number_that_looks_like_an_address(gpu):
    """The shader writes the number out, so relocating it would show."""
    source = f"""{TYPES}{OPERANDS}
    layout(push_constant) uniform P {{ Halves pointed; uvec2 number; }};
    layout(binding = 3) writeonly buffer Out {{ uvec2 copied; }};
    void main() {{ MULTIPLY(pointed.v, b, d, 1.0) copied = number; }}"""
    job = gpu.job(kernel=gpu.kernel(source, [gpu.set_layout([STORAGE] * 4)]))
    out, bystander = gpu.buffer(8), gpu.buffer(np.arange(12345, dtype=np.uint8))
    gpu.update(write(job.bound, 3, [out.info()]))
    for looks_like in (job.buffers[0], bystander):
        with gpu.running() as commands:
            push(commands, job.kernel, _addresses(job.buffers[0], looks_like))
            job.dispatch(commands)
        gpu.check(out, _addresses(looks_like))
