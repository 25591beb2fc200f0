"""Runs one of the kernels in shaders/ on random numbers, for the captures in traces/.

python tests/apps/kernels.py --tile 16 --lanes 32 NAME
"""

import argparse
import struct
from pathlib import Path

import numpy as np
from scenarios.gpu import Gpu, all_features, bind, create_instance, number, pointer, push, vk

from tracetool.elements import ELEMENT_TYPES
from tracetool.trace.glsl import compile_glsl

SHADERS = Path(__file__).parents[2] / "shaders"
KERNELS = {
    "f16-f16": ("gemm", "f16", "f16"),
    "f16-f32": ("gemm", "f16", "f32"),
    "s8": ("gemm", "s8", "s32"),
    "u8": ("gemm", "u8", "u32"),
    "bf16": ("gemm", "bf16", "f32"),
    "tiled": ("tiled", "f16", "f32"),
    "centred": ("centred", "f16", "f32"),
}
BFLOAT16_FEATURES = 1000141000


class MatrixGpu(Gpu):
    """With matrices only, and bf16 if asked."""

    def __init__(self, bf16):
        self.instance = create_instance()
        self.physical = vk.vkEnumeratePhysicalDevices(self.instance)[0]
        features = all_features(self.physical, robust=False)
        if bf16:
            # The `vulkan` package is older than this structure: sType, pNext, and type, dot product and matrix.
            newer = struct.pack("IP4I", BFLOAT16_FEATURES, number(features.pNext), True, False, True, 0)
            features.pNext = pointer(np.frombuffer(newer, np.uint64).copy())
        self.create_device(features, ["KHR_shader_bfloat16"] * bf16)


def random_matrix(rng, shape, element):
    if element.kind == "float":
        return rng.standard_normal(shape).astype(element.dtype)
    return rng.integers(0, 256, shape, np.uint8).view(element.dtype)


def expected_of(shader, product, tile):
    if shader == "tiled":
        return np.maximum(product + 0.5, 0)
    if shader == "centred":
        tiles = product.reshape(len(product), -1, tile)
        return (tiles - tiles.mean(axis=2, keepdims=True)).reshape(product.shape)
    return product


def run(name, tile, lanes):
    shader, inputs, output = KERNELS[name]
    element, result = ELEMENT_TYPES[inputs], ELEMENT_TYPES[output]
    # An odd number of tiles, so that subgroups at the edge have nothing to do.
    m, n, k = tile * 3, tile * 3, 64
    depth = 32 if element.bits == 8 and tile == 16 else tile
    constants, groups = {
        "gemm": ([lanes, tile, tile, depth], (3, 3)),
        "tiled": ([4 * lanes, tile], (2, 2)),
        "centred": ([2 * lanes, tile], (2, 3)),
    }[shader]

    gpu = MatrixGpu(inputs == "bf16")
    defines = (
        {"IN": ELEMENT_TYPES[inputs].glsl_name, "OUT": ELEMENT_TYPES[output].glsl_name} if shader == "gemm" else {}
    )
    code = compile_glsl(f"{shader}.comp", lambda file: (SHADERS / file).read_bytes(), defines)
    entries = [vk.VkSpecializationMapEntry(constantID=id, offset=4 * id, size=4) for id in range(len(constants))]
    values = np.array(constants, np.uint32)
    specialization = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=values.nbytes, pData=pointer(values))
    kernel = gpu.kernel(stage={"module": gpu.module(code), "pSpecializationInfo": specialization})

    rng = np.random.default_rng(0)
    a, b, d = random_matrix(rng, (m, k), element), random_matrix(rng, (k, n), element), np.zeros((m, n), result.dtype)
    buffers = [gpu.buffer(each) for each in (a, b, d)]
    bound = gpu.descriptor_set(kernel.set_layouts[0], *(buffer.info() for buffer in buffers))
    with gpu.running() as commands:
        gpu.call("vkCmdBeginDebugUtilsLabelEXT", commands, vk.VkDebugUtilsLabelEXT(pLabelName=name))
        push(commands, kernel, np.array([m, n, k], np.uint32))
        bind(commands, kernel, bound)
        vk.vkCmdDispatch(commands, *groups, 1)
        gpu.call("vkCmdEndDebugUtilsLabelEXT", commands)
    expected = expected_of(shader, a.astype(np.float64) @ b.astype(np.float64), tile)
    np.testing.assert_allclose(buffers[2].get(d), expected, rtol=0, atol=0.1 if output == "f16" else 1e-4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--tile", type=int, default=8)
    parser.add_argument("--lanes", type=int, default=8)
    parser.add_argument("name", choices=KERNELS)
    run(**vars(parser.parse_args()))
