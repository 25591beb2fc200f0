"""Runs that are long, or end badly. These are run one at a time."""

import os
import signal
import time

import numpy as np
import vulkan
from gpu import OPERANDS, PRODUCT, bind, pointer, push, vk, write

DOUBLE = "layout(binding = 2) buffer D { float d[]; }; void main() { d[gl_LocalInvocationIndex] *= 2.0; }"
SLOW = """layout(push_constant) uniform P { uint rounds; };
void main() { for (uint i = 0; i < rounds; i++) MULTIPLY(a, b, d, 0.5) }"""


def _twice(gpu):
    for _ in range(2):
        gpu.run(gpu.job())


def abort(gpu):
    _twice(gpu)
    os.abort()


def kill(gpu):
    _twice(gpu)
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))  # On Windows, that becomes the status.


def status_7(gpu):
    _twice(gpu)
    os._exit(7)


def sleep(gpu):
    _twice(gpu)
    print("waiting", flush=True)
    time.sleep(100)


def hang(gpu):
    """The same pipeline finishes at once the first time, and takes hours the second."""
    job = gpu.job(kernel=gpu.kernel(OPERANDS + SLOW))
    with gpu.running() as commands:
        push(commands, job.kernel, np.uint32([1]))
        job.dispatch(commands)
    print("waiting", flush=True)
    with gpu.running() as commands:
        push(commands, job.kernel, np.uint32([60000]))
        bind(commands, job.kernel, job.bound)
        vk.vkCmdDispatch(commands, 1, 60000, 1)


def plain(gpu):
    job = gpu.job(kernel=gpu.plain_kernel(DOUBLE))
    with gpu.running() as commands:
        job.dispatch(commands)
        job.dispatch(commands)


def mixed(gpu):
    """Six cooperative dispatches of two shaders in turn, labelled `turn 0` to `turn 5`, each before a plain one."""
    kernels = [gpu.usual_kernel(), gpu.kernel(OPERANDS + "void main() MULTIPLY(a, b, d, 2.0)")]
    other = gpu.job(kernel=gpu.plain_kernel(DOUBLE))
    with gpu.running() as commands:
        for turn in range(6):
            gpu.call("vkCmdBeginDebugUtilsLabelEXT", commands, vk.VkDebugUtilsLabelEXT(pLabelName=f"turn {turn}"))
            gpu.job(kernel=kernels[turn % 2]).dispatch(commands)
            gpu.call("vkCmdEndDebugUtilsLabelEXT", commands)
            other.dispatch(commands)


def _with_random_ranges(gpu, inputs, output):
    kernel = gpu.usual_kernel()
    with gpu.running() as commands:
        for each in inputs:
            job = gpu.job(kernel=kernel)
            gpu.update(write(job.bound, 0, [each.info()]), write(job.bound, 2, [(output or job.output).info()]))
            job.dispatch(commands)


def _random(gpu, size):
    """Bytes that do not compress, after one tile of zeros."""
    content = gpu.rng.integers(0, 256, size, np.uint8)
    content[: 4 * gpu.tile**2] = 0
    return gpu.buffer(content)


def shared_weights(gpu):
    """Each of 40 dispatches reads the same 16 MiB, and writes one tile of another 16."""
    _with_random_ranges(gpu, [_random(gpu, 16 << 20)] * 40, _random(gpu, 16 << 20))


def new_weights(gpu):
    """Each of 12 dispatches reads 1 MiB of its own."""
    _with_random_ranges(gpu, [_random(gpu, 1 << 20) for _ in range(12)], None)


def late_events(gpu):
    """30 dispatches, labelled by their numbers, each with 1 MiB of its own.

    12 has another pipeline of the same shader, 16 a larger input, and 20 and 22 a NaN in theirs.
    """
    source = OPERANDS + "layout(constant_id = 0) const float SCALE = 1.0; void main() MULTIPLY(a, b, d, SCALE)"
    entry, scale = vk.VkSpecializationMapEntry(constantID=0, offset=0, size=4), np.float32([2])
    values = vk.VkSpecializationInfo(pMapEntries=[entry], dataSize=4, pData=pointer(scale))
    usual, other = gpu.kernel(source), gpu.kernel(source, stage={"pSpecializationInfo": values})
    for number in range(30):
        job = gpu.job(kernel=other if number == 12 else usual)
        # Finite halves that hardly compress.
        content = gpu.rng.integers(0, 1 << 16, (1 << 19) + 64 * (number == 16), np.uint16) & 0xBFFF
        content[0] = 0x7E00 if number in (20, 22) else 0
        gpu.update(write(job.bound, 0, [gpu.buffer(content).info()]))
        with gpu.running() as commands:
            gpu.call("vkCmdBeginDebugUtilsLabelEXT", commands, vk.VkDebugUtilsLabelEXT(pLabelName=str(number)))
            job.dispatch(commands)
            gpu.call("vkCmdEndDebugUtilsLabelEXT", commands)


def crash_while_compiling(gpu):
    """Lavapipe crashes on a shader that uses a set which the layout lacks."""
    _twice(gpu)
    gpu.kernel(PRODUCT.replace("binding = 2", "set = 3, binding = 20"))


def fail_to_compile(gpu):
    """Lavapipe has no cooperative vectors."""
    source = "void main() { coopvecNV<float, 4> v; coopVecLoadNV(v, d, 0); coopVecStoreNV(v + v, d, 64); }"
    gpu.kernel("#extension GL_NV_cooperative_vector : require\n" + OPERANDS + source)


def pause_then_new_weights(gpu):
    _twice(gpu)
    input("waiting\n")
    new_weights(gpu)


def pause_after_new_weights(gpu):
    _with_random_ranges(gpu, [_random(gpu, 1 << 20) for _ in range(2)], None)
    print("waiting", flush=True)
    input()


def lose_the_device(gpu):
    try:
        hang(gpu)
    except vulkan.VkErrorDeviceLost:
        os._exit(9)


def push_constants_outside_the_layout(gpu):
    """Invalid usage, which lavapipe runs."""
    source = "layout(push_constant) uniform P { float first, last; }; void main() MULTIPLY(a, b, d, first + last)"
    job = gpu.job(kernel=gpu.kernel(OPERANDS + source, push_size=0))
    with gpu.running() as commands:
        push(commands, job.kernel, np.float32([2]))
        job.dispatch(commands)


def push_constants_past_the_block(gpu):
    """The block has 4 bytes. The host pushes 12 for the first dispatch, and 4 for the second."""
    source = "layout(push_constant) uniform P { float scale; }; void main() MULTIPLY(a, b, d, scale)"
    job = gpu.job(kernel=gpu.kernel(OPERANDS + source))
    with gpu.running() as commands:
        for values in ([2, 3, 4], [5]):
            push(commands, job.kernel, np.float32(values))
            job.dispatch(commands)
