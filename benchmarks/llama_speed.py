"""llama.cpp on a model of a real size, in whole processes: `llama_speed.py [--device D] [--runs N] [WORKLOAD…]`.

A driver for the CPU gets 2 of the blocks, and a shorter prompt. Capture and replay are timed `--runs` times, with warm
shader caches, and the rest once.
"""

import argparse
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from capture_speed import ALONE, Table, chosen_device
from timing import TRACETOOL, timed

from tracetool import open_trace, toolchain
from tracetool.devices.select import driver_environment
from tracetool.trace.data import InMemory
from tracetool.trace.writer import write_trace

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from apps.real import ENVIRONMENT, LLAMA_CPP

HERE = Path(__file__).parent
WORKLOADS = {
    "default": ("1b", [], {}),
    "all": ("1b", ["--all"], {}),
    "khr": ("1b", [], {"GGML_VK_DISABLE_COOPMAT2": "1"}),
    "8b": ("8b", [], {}),
}
"""The model, the options of `capture`, and the application's variables."""
EXPLAINED = (0, 6)
"""The first product, and one of the largest."""


def with_wrong_tile(source, target):
    """A copy in which the last large product has 16×16 of its results in another place too."""
    trace = open_trace(source)
    dispatches = list(trace.dispatches)
    index = max(n for n, each in enumerate(dispatches) if each.groups[0] >= 32 and each.groups[2] == 1)
    dispatch = dispatches[index]
    [(memory, recorded)] = dispatch.recording.items()
    start, rows = dispatch.buffers[2].offset, int.from_bytes(dispatch.push_constants[:4], "little")
    content = recorded.copy()
    columns = content[start : start + 64 * rows * 4].view(np.float32).reshape(64, rows)
    columns[16:32, 64:80] = columns[32:48, 128:144]
    dispatches[index] = dispatch.with_recording({memory: InMemory(content)}, dispatch.recorder)
    shutil.rmtree(target, ignore_errors=True)
    write_trace(replace(trace, dispatches=tuple(dispatches)), target)
    return target


def time_diagnosis(table, trace, folder, device):
    wrong, report, recorded = with_wrong_tile(trace, folder / "wrong"), folder / "report", folder / "recorded"
    table.measure("record", [*TRACETOOL, "record", trace, "-o", recorded], recorded)
    table.measure("report, with one wrong tile", [*TRACETOOL, "report", wrong, "-o", report], report)
    for index in EXPLAINED:
        table.measure(f"explain {index}", [*TRACETOOL, "explain", trace, "--dispatch", index, "--device", device])
        table.measure(f"explain {index}, with a fault", [sys.executable, HERE / "explain_fault.py", trace, index])


def time_workload(name, options, folder):
    spec, info = chosen_device(options.device)
    (size, more, variables), is_gpu = WORKLOADS[name], info.kind != "cpu"
    runs = options.runs or (3 if is_gpu else 1)
    blocks, prompt, generated = ([], 512, 16) if is_gpu else ([2], 64, 2)
    model, trace = Path(options.models or folder, f"{size}.gguf"), folder / "trace"
    if not model.exists():
        timed([sys.executable, HERE / "big_llama.py", size, model, *blocks])
    program = toolchain.install(LLAMA_CPP) / "bin/llama-bench"
    application = [program, "-m", model, "-ngl", 99, "-p", prompt, "-n", generated, "-r", 1, "--no-warmup"]
    environment = {**os.environ, **ENVIRONMENT, **driver_environment(spec), **variables}
    warming, table = Table(environment), Table(environment)
    for each in [warming] + [table] * runs:
        each.measure(ALONE, application)
        each.measure("capture", [*TRACETOOL, "capture", *more, "-o", trace, "--", *application], trace)
        each.measure("replay", [*TRACETOOL, "replay", "--exact", trace])
    print(f"{name}: {info.name}, {os.cpu_count()} cores, -p {prompt} -n {generated}, medians of {runs}", flush=True)
    try:
        print(table.measure("check", [*TRACETOOL, "check", trace]).printed.splitlines()[-2])
        if name == "default":
            time_diagnosis(table, trace, folder, spec or info.name)
    finally:
        table.print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; default: the first two")
    parser.add_argument("--device", help="default: the machine's GPU, or else lavapipe")
    parser.add_argument("--models", help="a folder that keeps the models from one run to the next")
    parser.add_argument("--runs", type=int, help="default: 3 on a GPU, 1 on a CPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.workloads or ["default", "all"]:
            time_workload(name, options, Path(folder))


if __name__ == "__main__":
    main()
