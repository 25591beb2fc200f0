"""The `layers` workload, a Vulkan application: `layers.py [TILE LANES]`, which are 16 and 32 for NVIDIA.

It uploads 32 random f16 matrices of 2048×2048 to device-local memory, then makes 8 submits, each of which passes 16 new
rows through all 32: 256 cooperative GEMMs. It prints a hash of the results.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/apps/scenarios"))

from gpu import SHADER_USAGE, Gpu, copy, dispatch, vk

WIDTH, ROWS, LAYERS, SUBMITS = 2048, 16, 32, 8
SHADER = f"""
layout(binding = 0) readonly buffer X {{ float16_t x[]; }};
layout(binding = 1) readonly buffer W {{ float16_t w[]; }};
layout(binding = 2) writeonly buffer Y {{ float16_t y[]; }};
void main() {{
    const uint row = gl_WorkGroupID.y * TILE, column = gl_WorkGroupID.x * TILE;
    Tile(float, gl_MatrixUseAccumulator) sum = Tile(float, gl_MatrixUseAccumulator)(0);
    for (uint k = 0; k < {WIDTH}; k += TILE) {{
        Tile(float16_t, gl_MatrixUseA) left;
        Tile(float16_t, gl_MatrixUseB) right;
        coopMatLoad(left, x, row * {WIDTH} + k, {WIDTH}, ROWS);
        coopMatLoad(right, w, k * {WIDTH} + column, {WIDTH}, ROWS);
        sum = coopMatMulAdd(left, right, sum);
    }}
    coopMatStore(Tile(float16_t, gl_MatrixUseAccumulator)(sum), y, row * {WIDTH} + column, {WIDTH}, ROWS);
}}"""


def main(tile=8, lanes=8):
    gpu = Gpu(tile, lanes)
    usage = SHADER_USAGE | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT

    # Picking from a table is several times quicker than drawing and converting each number.
    values = (gpu.rng.standard_normal(1 << 16) / WIDTH**0.5).astype(np.float16)

    def local(size):
        return gpu.buffer(size, usage=usage, properties=vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)

    def random(rows):
        """Normally distributed, and scaled so that a product is about as large as its input."""
        return values.take(gpu.rng.bit_generator.random_raw(rows * WIDTH // 4).view(np.uint16), mode="wrap")

    staging, weights = gpu.buffer(2 * WIDTH * WIDTH, usage=usage), []
    for _ in range(LAYERS):
        staging.put(random(WIDTH))
        weights.append(local(staging.size))
        with gpu.running() as commands:
            copy(commands, staging, weights[-1])

    kernel, rows = gpu.kernel(SHADER), [local(2 * ROWS * WIDTH) for _ in range(2)]
    sets = [
        gpu.descriptor_set(kernel.set_layouts[0], rows[n % 2].info(), matrix.info(), rows[1 - n % 2].info())
        for n, matrix in enumerate(weights)
    ]
    results = hashlib.sha256()
    for _ in range(SUBMITS):
        staging.put(random(ROWS))
        with gpu.running() as commands:
            copy(commands, staging, rows[0], rows[0].size)
            for bound in sets:
                dispatch(commands, kernel, bound, groups=(WIDTH // tile, ROWS // tile))
            copy(commands, rows[LAYERS % 2], staging)
        result = staging.mapped[: rows[0].size].view(np.float16)
        assert np.isfinite(result).all() and result.any()
        results.update(result)
    print(results.hexdigest())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
