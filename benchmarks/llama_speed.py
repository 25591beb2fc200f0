"""llama.cpp on a model of 1B parameters, in whole processes: `llama_speed.py [--device D] [--model FILE] [--runs N]`.

A driver for the CPU gets 2 of the 16 blocks, and a shorter prompt.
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="default: the machine's GPU, or else lavapipe")
    parser.add_argument("--model", help="default: a new one from big_llama.py")
    parser.add_argument("--llama-bench", help="default: conda-forge's, which is fetched")
    parser.add_argument("--runs", type=int, help="default: 3 on a GPU, 1 on a CPU")
    options = parser.parse_args()
    spec, info = chosen_device(options.device)
    is_gpu = info.kind != "cpu"
    runs = options.runs or (3 if is_gpu else 1)
    blocks, prompt, generated = (16, 512, 16) if is_gpu else (2, 64, 2)
    environment = {**os.environ, **ENVIRONMENT, **driver_environment(spec)}

    table = Table(environment)
    with tempfile.TemporaryDirectory() as folder:
        model, trace = options.model or Path(folder, "1b.gguf"), Path(folder, "trace")
        report = Path(folder, "report")
        if not options.model:
            timed([sys.executable, Path(__file__).with_name("big_llama.py"), "1b", model, blocks])
        program = options.llama_bench or toolchain.install(LLAMA_CPP) / "bin/llama-bench"
        application = [program, "-m", model, "-ngl", 99, "-p", prompt, "-n", generated, "-r", 1, "--no-warmup"]
        if is_gpu:
            timed(application, environment)  # Fills the driver's shader cache.
        for _ in range(runs):
            table.measure(ALONE, application)
            for more, suffix in (([], ""), (["--all"], " of --all")):
                command = [*TRACETOOL, "capture", *more, "-o", trace, "--", *application]
                table.measure(" ".join(["capture", *more]), command, trace)
                table.measure(f"replay{suffix}", [*TRACETOOL, "replay", "--exact", trace])
                table.measure(f"check{suffix}", [*TRACETOOL, "check", trace])
                if not more:
                    wrong = with_wrong_tile(trace, Path(folder, "wrong"))
                    table.measure("report, with one wrong tile", [*TRACETOOL, "report", wrong, "-o", report], report)
    print(f"{info.name}, {os.cpu_count()} cores, {blocks} blocks, -p {prompt} -n {generated}, medians of {runs}")
    table.print()


if __name__ == "__main__":
    main()
