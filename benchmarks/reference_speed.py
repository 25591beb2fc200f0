"""A GEMM on the reference, with bounds, against lavapipe: reference_speed.py [SIZE]. The target is 5 times at 1024."""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

from tracetool import CompareOptions, Kernel, build_dispatch, compare, glsl_shader, open_device
from tracetool.reference import evaluate

SOURCE = (Path(__file__).parent.parent / "shaders/gemm.comp").read_text()
RUNS = 3


def gemm(size, output):
    a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(np.float16)
    kernel = Kernel(glsl_shader(SOURCE, {"OUT": f"{output}_t"}), subgroup_size=8)
    sizes = np.full(3, size, np.uint32).tobytes()
    return build_dispatch(kernel, (size // 8, size // 8, 1), [a, b, np.zeros_like(a, output)], push_constants=sizes)


def seconds(job, *arguments):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        job(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
    with open_device("lavapipe") as lavapipe:
        for output in ("float32", "float16"):
            dispatch = gemm(size, output)
            outputs = lavapipe.run(dispatch).outputs
            theirs, ours = seconds(lavapipe.run, dispatch), seconds(evaluate, dispatch)
            verdict = seconds(compare, dispatch, outputs, CompareOptions("reference"))
            print(
                f"{size}³ into {output}: lavapipe {theirs:.2f} s, reference with bounds {ours:.2f} s "
                f"({ours / theirs:.1f} times), the whole verdict {verdict:.2f} s ({verdict / theirs:.1f} times)"
            )


if __name__ == "__main__":
    main()
