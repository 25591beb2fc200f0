"""How fast the reference runs the two NVIDIA extensions with bounds, and how fast lowered vectors run on lavapipe."""

import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from nvidia import cases
from tracetool.devices.base import RunOptions
from tracetool.devices.select import open_device
from tracetool.reference import evaluate

WIDTH, LAYERS, INVOCATIONS = 64, 3, 1 << 16
SIDE = 1024


def network():
    body = f"""V<half, {WIDTH}> x;
        coopVecLoadNV(x, a, I * {2 * WIDTH});
        for (uint layer = 0; layer < {LAYERS}; ++layer) {{
            coopVecMatMulNV(x, x, F16, b, layer * {2 * WIDTH**2}, F16, {WIDTH}, {WIDTH}, 0, false, {2 * WIDTH});
            x = max(x, V<half, {WIDTH}>(0));
        }}
        coopVecStoreNV(x, c, I * {2 * WIDTH});"""
    x, weights = cases.normal(1, INVOCATIONS, WIDTH), cases.normal(2, LAYERS, WIDTH, WIDTH) / np.float16(8)
    return cases.vectors(body, [x, weights, np.zeros_like(x)], groups=INVOCATIONS // cases.LANES)


def report(name, run):
    start = time.perf_counter()
    status = run().status
    print(f"{name}: {time.perf_counter() - start:.2f} s ({status})")


def main():
    layers, name = network(), f"{LAYERS} layers of {WIDTH}×{WIDTH} for {INVOCATIONS:,} invocations"
    report(f"reference, {name}", lambda: evaluate(layers))
    product = cases.quantized_product(SIDE, SIDE, SIDE, tile=128)
    report(f"reference, a decoded product of side {SIDE}", lambda: evaluate(product))
    with open_device("lavapipe", shader_cache=False) as device:
        for turn in ("first", "second"):
            report(f"lowered on lavapipe, {name}, {turn} run", lambda: device.run(layers, RunOptions()))


if __name__ == "__main__":
    main()
