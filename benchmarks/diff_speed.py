"""`diff` and `info --values` on long traces and on large ones: `diff_speed.py [DISPATCHES ...]`."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import TRACETOOL, median_run

from tracetool import Buffer, Dispatch, Kernel, Memory, glsl_shader
from tracetool.trace.data import InMemory
from tracetool.trace.writer import TraceWriter

SOURCE = """#version 450
layout(local_size_x = 64) in;
layout(push_constant) uniform P { float step; };
layout(binding = 0) readonly buffer W { float w[]; };
layout(binding = 1) buffer X { float x[]; };
void main() { uint i = gl_GlobalInvocationID.x; x[i] += step * w[i] + %d; }
"""
KERNELS = [Kernel(glsl_shader(SOURCE % number)) for number in range(10)]


def write_run(path, count, weights, state, extra=None, changed=None):
    """Each dispatch adds to the first 64 of `state` floats. One may come twice, and one may get another step."""
    x = np.zeros(state, "f4")
    before = InMemory(x.copy())
    with TraceWriter(path) as writer:
        for index in range(count):
            w = weights[index % len(weights)]
            step = np.float32(2 if index == changed else 1)
            x[:64] += step * w.read()[:256].view("f4") + index % 10
            after = InMemory(x.copy())
            memories = Memory(w, allocation=2 + index % len(weights)), Memory(before, after, allocation=1)
            buffers = tuple(Buffer(0, n, n, 0, each.size) for n, each in enumerate(memories))
            dispatch = Dispatch(KERNELS[index % 10], (1, 1, 1), memories, buffers, step.tobytes())
            if index == extra:
                writer.add(replace(dispatch, groups=(0, 1, 1), memories=(memories[0], Memory(before, before))))
            writer.add(dispatch)
            before = after


def show(label, *arguments):
    run = median_run([*TRACETOOL, *arguments], statuses=(0, 125), runs=3, budget=3)
    print(f"{label:58} {run.seconds:6.2f} s {run.peak_bytes >> 20:6} MiB", flush=True)


def compare(folder, label, count, weights, state):
    runs = {"equal": {}, "one more near the start": {"extra": 5}, "the second half differs": {"changed": count // 2}}
    paths = [folder / f"{count}-{number}" for number in range(len(runs))]
    for path, (name, changes) in zip(paths, runs.items(), strict=True):
        write_run(path, count, weights, state, **changes)
        show(f"diff, {label}, {name}", "diff", paths[0], path)
    show(f"info --values, {label}", "info", "--values", paths[0])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        for count in map(int, sys.argv[1:] or (10_000, 100_000)):
            compare(Path(name), f"{count:,} dispatches", count, [InMemory(rng.random(64, "f4"))], 64)
        large = [InMemory(np.full(32 << 20, number + 1, "f4")) for number in range(2)]
        compare(Path(name), "5 GiB bound", 32, large, 8 << 20)
