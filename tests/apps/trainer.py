"""Our own application of cooperative vectors: it runs a small network, and trains a layer. trainer.py [LOG.npz]

It checks what it reads back against NumPy. The log has the matrices as the driver converted them back for it.
"""

import struct
import sys

import ml_dtypes
import numpy as np
from scenarios.gpu import Gpu, all_features, barrier, copy, create_instance, dispatch, ffi, number, pointer, vk

HEADER = """#version 460
#extension GL_NV_cooperative_vector : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Inputs { float16_t inputs[]; };
layout(binding = 1) buffer Weights { float16_t weights[]; };
layout(binding = 2) buffer Outputs { float16_t outputs[]; };
#define I gl_GlobalInvocationID.x
#define Vector(length) coopvecNV<float16_t, length>
const int F16 = 0, E4M3 = 1000491002, INFERENCING = 2, TRAINING = 3;
"""
SLOT = 8192
"""Each matrix has this many bytes in the buffer of weights."""
# Each workgroup has a first layer and a second of its own.
INFER = """void main() {
    const uint own = gl_WorkGroupID.x * 8192;
    Vector(24) x; Vector(40) hidden; Vector(8) y;
    coopVecLoadNV(x, inputs, I * 48);
    coopVecMatMulAddNV(hidden, x, E4M3, weights, own + 128, E4M3, weights, 0, F16, 40, 24, INFERENCING, false, 0);
    coopVecMatMulNV(y, max(hidden, Vector(40)(0)), F16, weights, own + 16384, F16, 8, 40, INFERENCING, false, 0);
    coopVecStoreNV(y, outputs, I * 16);
}"""
# The gradient of half the squared output, for the weights and for the input.
TRAIN = """void main() {
    Vector(24) x, back; Vector(12) y;
    coopVecLoadNV(x, inputs, I * 48);
    coopVecMatMulNV(y, x, F16, weights, 0, F16, 12, 24, TRAINING, false, 0);
    coopVecOuterProductAccumulateNV(y, x, weights, 8192, 0, TRAINING, F16);
    coopVecMatMulNV(back, y, F16, weights, 0, F16, 24, 12, TRAINING, true, 0);
    coopVecStoreNV(back, outputs, I * 48);
}"""
# This layout may be treated as an array.
DESCEND = "void main() { weights[I] -= weights[4096 + I] / 256.0hf; weights[4096 + I] = 0.0hf; }"

FEATURES, CONVERSION, REPLICATED_COMPOSITES = 1000491000, 1000491004, 1000564000
F16, E4M3 = 0, 1000491002
ROWS, INFERENCING, TRAINING = 0, 2, 3


class VectorGpu(Gpu):
    def __init__(self):
        self.tile = self.lanes = 32
        self.instance = create_instance()
        self.physical = vk.vkEnumeratePhysicalDevices(self.instance)[0]
        features = all_features(self.physical, robust=False)
        for kind in (FEATURES, REPLICATED_COMPOSITES):  # The `vulkan` package is older than these structures.
            newer = struct.pack("IP2I", kind, number(features.pNext), True, True)
            features.pNext = pointer(np.frombuffer(newer, np.uint64).copy())
        self.create_device(features, ["NV_cooperative_vector", "EXT_shader_replicated_composites"])

    def convert(self, shape, source, target, commands=None):
        """Each side is an address, a type and a layout. Plain rows are 128 bytes apart. Gives the target's size."""
        size = np.array([SLOT], np.uint64)
        places = SLOT, source[0], size.ctypes.data, target[0]
        forms = source[1], target[1], *shape, source[2], 128, target[2], 128
        info = ffi.from_buffer(struct.pack("IPNQPQ5ININ", CONVERSION, 0, *places, *forms))
        if commands:
            self.function("vkCmdConvertCooperativeVectorMatrixNV", "void(*)(void*, uint32_t, void*)")(commands, 1, info)
            barrier(commands)
        else:
            assert self.function("vkConvertCooperativeVectorMatrixNV", "int(*)(void*, void*)")(self.device, info) == 0
        return int(size[0])

    def function(self, name, signature):
        return ffi.cast(signature, vk.lib.vkGetDeviceProcAddr(self.device, name.encode()))

    def job(self, source, *buffers):
        kernel = self.kernel(stage={"module": self.module(self.compile(source, HEADER))})
        return kernel, self.descriptor_set(kernel.set_layouts[0], *(each.info() for each in buffers))


def in_rows(matrix):
    rows = np.zeros((SLOT // 128, 64), np.float16)
    rows[: matrix.shape[0], : matrix.shape[1]] = matrix
    return rows


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float16)


def assert_close(actual, expected, share):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


def infer():
    """The first layers are converted on the host and copied, and the second ones by a command."""
    first, bias, second = normal(2, 40, 24).astype(ml_dtypes.float8_e4m3fn), normal(40), normal(2, 8, 40)
    staging = gpu.buffer(2 * SLOT, usage=vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT)
    staging.put(bias)
    for index, matrix in enumerate(first):
        plain, optimal = in_rows(matrix), np.zeros(SLOT, np.uint8)
        size = gpu.convert(matrix.shape, (plain.ctypes.data, F16, ROWS), (optimal.ctypes.data, E4M3, INFERENCING))
        staging.put(optimal[:size], index * SLOT + 128)
    y = np.zeros((2, 32, 8), np.float16)
    weights, outputs = gpu.buffer(np.zeros(4 * SLOT, np.uint8)), gpu.buffer(y)
    with gpu.running() as commands:
        copy(commands, staging, weights)
        for index, matrix in enumerate(second):
            source, target = gpu.buffer(in_rows(matrix)).address, weights.address + (2 + index) * SLOT
            gpu.convert(matrix.shape, (source, F16, ROWS), (target, F16, INFERENCING), commands)
        dispatch(commands, *gpu.job(INFER, inputs, weights, outputs), groups=(2, 1))
    hidden = np.maximum(x.reshape(2, 32, 24) @ first.astype(np.float64).swapaxes(1, 2) + bias, 0)
    assert_close(outputs.get(y), hidden @ second.swapaxes(1, 2), 0.06)
    log.update(first=first.view(np.uint8), second=second)


def train():
    """No conversion makes the gradient, and after the first step none has made the weights either."""
    matrix = normal(12, 24) / np.float16(4)
    weights, outputs = gpu.buffer(np.zeros(2 * SLOT, np.uint8)), gpu.buffer(np.zeros((64, 24), np.float16))
    plain = in_rows(matrix)
    gpu.convert(matrix.shape, (plain.ctypes.data, F16, ROWS), (weights.mapped.ctypes.data, F16, TRAINING))
    jobs = [gpu.job(source, inputs, weights, outputs) for source in (TRAIN, DESCEND)]
    for step in range(2):
        with gpu.running() as commands:
            dispatch(commands, *jobs[0], groups=(2, 1))
        for slot, name in enumerate(["weights", "gradient"]):
            optimal = weights.mapped[slot * SLOT :].ctypes.data
            gpu.convert(matrix.shape, (optimal, F16, TRAINING), (plain.ctypes.data, F16, ROWS))
            log[f"{name}{step}"] = plain[:12, :24].copy()
        gradient = (x @ matrix.T).T @ x
        assert_close(log[f"gradient{step}"], gradient, 0.02)
        matrix = matrix - gradient / 256
        with gpu.running() as commands:
            dispatch(commands, *jobs[1], groups=(SLOT // 64, 1))


gpu, rng, log = VectorGpu(), np.random.default_rng(0), {}
x = normal(64, 24).astype(np.float64)
inputs = gpu.buffer(x.astype(np.float16))
infer()
train()
if sys.argv[1:]:
    np.savez(sys.argv[1], **log)
