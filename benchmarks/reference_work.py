"""Compares the reference's counted work with its CPU time: reference_work.py [TRACE...].

A ratio above 1 means that a run gets more time than its timeout says. tracetool/reference/work.py has the costs.
"""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from reference_speed import gemm

from tracetool import Kernel, build_dispatch, glsl_shader, open_trace
from tracetool.checks.observation import observe
from tracetool.reference import Settings, evaluate

BUDGET = 0.08
HEADER = """#version 460
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 64) in;
layout(binding = 0) buffer U { uint u[]; };
layout(binding = 1) buffer F { float f[]; };
shared float tile[64];
"""
LOOPS = {
    "empty": "",
    "integers": "x = x * 3 + (x >> 2);",
    "floats": "y = exp(y * 0.1) * 0.5 + 0.1;",
    "buffers": "f[i] = f[i] * 0.5;",
    "shared": "tile[i & 63] = y; barrier(); y = tile[~i & 63]; barrier();",
    "branches": "x++; if ((x & 1) == 0) x += 2; else x ^= 4;",
    "arrays": "own[++x & 63] = x; x += own[x * 3 & 63];",
    "subgroups": "x += subgroupAdd(x);",
    "atomics": "atomicAdd(u[i & 15], 1);",
}


def endless(body, groups):
    main = "uint i = gl_GlobalInvocationID.x, x = i, own[64]; float y = f[i]; for (uint k = 0; k < 64; k++) own[k] = i;"
    main += f"while (gl_NumWorkGroups.y > 0) {{ {body} }} u[i] = x; f[i] = y;"
    arrays = [np.zeros(64 * groups, np.uint32), np.ones(64 * groups, np.float32)]
    return build_dispatch(Kernel(glsl_shader(f"{HEADER}void main() {{ {main} }}")), (groups, 1, 1), arrays)


def workloads():
    if len(sys.argv) > 1:
        for path in sys.argv[1:]:
            yield from ((f"{Path(path).name} {at}", each) for at, each in enumerate(open_trace(path).dispatches))
        return
    for name, body in LOOPS.items():
        yield from ((f"{name}, {64 * groups} lanes", endless(body, groups)) for groups in (1, 1024))
    for output in ("float32", "float16"):
        yield from ((f"GEMM of {size} into {output}", gemm(size, output)) for size in (64, 512))


def main():
    settings = Settings() if len(sys.argv) > 1 else Settings(timeout=BUDGET)
    ways = [
        lambda dispatch: evaluate(dispatch, replace(settings, bounds=False)),
        lambda dispatch: evaluate(dispatch, settings),
        lambda dispatch: observe(dispatch, settings).evaluation,
    ]
    print(f"{'CPU time / counted work':32}   plain  bounds  checks")
    for name, dispatch in workloads():
        ratios = []
        for way in ways:
            way(dispatch)  # Compiles what it needs.
            start = time.process_time()
            work = way(dispatch).work
            ratios.append((time.process_time() - start) / work)
        print(f"{name:32}" + "".join(f"{each:8.1f}" for each in ratios))


if __name__ == "__main__":
    main()
