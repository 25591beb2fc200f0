"""How much slower a lowered GEMM is than a native one: python benchmarks/lowering_speed.py [DEVICE] [SIZE]

Times are the device's own timestamps for the dispatch: the fastest of several runs, native and lowered in turns.
"""

import sys
from pathlib import Path

import numpy as np

import tracetool
from tracetool.elements import ELEMENT_TYPES

SHADERS = Path(__file__).parent.parent / "shaders"
CASES = [("gemm", "f16", "f32"), ("gemm", "f16", "f16"), ("gemm", "s8", "s32"), ("tiled", "f16", "f32")]
RUNS = 7


def dispatch_of(name, inputs, output, size, tile, lanes):
    defines = {"IN": ELEMENT_TYPES[inputs].glsl_name, "OUT": ELEMENT_TYPES[output].glsl_name}
    shader = tracetool.glsl_shader((SHADERS / f"{name}.comp").read_text(), defines)
    m, n, k = tile
    constants, block = ([4 * lanes, m], (2 * m, 2 * m)) if name == "tiled" else ([lanes, m, n, k], (m, n))
    specialization = tracetool.specialize(shader, dict(enumerate(constants)))
    kernel = tracetool.Kernel(shader, specialization=specialization, subgroup_size=lanes)
    a, b = np.random.default_rng(0).integers(-1, 2, (2, size, size)).astype(ELEMENT_TYPES[inputs].dtype)
    arrays = [a, b, np.zeros((size, size), ELEMENT_TYPES[output].dtype)]
    groups, sizes = (size // block[1], size // block[0], 1), np.full(3, size, np.uint32).tobytes()
    return tracetool.build_dispatch(kernel, groups, arrays, push_constants=sizes)


def fastest(device, variants):
    """Seconds for each (dispatch, lower). All must write the same bytes."""
    seconds, outputs = [], set()
    for _ in range(RUNS):
        executions = [device.run(each, tracetool.RunOptions(lower=lower, timed=True)) for each, lower in variants]
        assert all(each.status == "ok" for each in executions), [each.reason for each in executions]
        outputs.update(each.outputs[2].key for each in executions)
        seconds.append([each.seconds for each in executions])
    assert len(outputs) == 1, "the results differ"
    return np.min(seconds, axis=0)


def main(spec="lavapipe", size="256"):
    with tracetool.open_device(spec) as device:
        lanes = device.info.subgroup_size
        foreign_tile, foreign_lanes = ((8, 8, 8), 8) if lanes == 32 else ((16, 16, 16), 32)
        print(f"{device.info.name}, {size}³; lowered as it is, and written for {foreign_tile} on {foreign_lanes} lanes")
        for name, inputs, output in CASES:
            products = (each for each in device.info.products if (each.a.name, each.result.name) == (inputs, output))
            tile = next((each.m, each.n, each.k) for each in products)
            own = dispatch_of(name, inputs, output, int(size), tile, lanes)
            foreign = dispatch_of(name, inputs, output, int(size), foreign_tile, foreign_lanes)
            native, *lowered = fastest(device, [(own, False), (own, True), (foreign, True)])
            ratios = "".join(f"  {each * 1000:9.3f} ms ({each / native:.2f}×)" for each in lowered)
            print(f"{name:5} {inputs:>3}→{output}  native {native * 1000:9.3f} ms{ratios}")


if __name__ == "__main__":
    main(*sys.argv[1:])
