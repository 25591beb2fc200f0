"""Every command and the Python API on captures of real applications: `application_speed.py [--device D] [TRACE…]`.

Without traces it captures all the dispatches of ncnn and of three small models in llama.cpp. Each time is one run.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from timing import TRACETOOL, timed

from tracetool import open_trace, toolchain

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from apps.real import ENVIRONMENT, LLAMA_CPP, command

MODELS = {
    "K-quants": ("--types Q4_K,Q6_K,Q5_K,Q2_K,Q8_0", "-p 128 -n 2 -fa 1"),
    "experts": ("--types Q4_K,Q4_0,Q8_0 --experts 8", "-p 128 -n 2"),
    "long": ("", "-p 1280 -n 20"),
}
"""The options of big_llama.py, and those of llama-bench."""
API = "import sys, tracetool as t; print(t.replay(t.open_trace(sys.argv[1]), t.open_device(sys.argv[2])).verdict)"
ANY_VERDICT = (0, 1, 125)


def applications(folder):
    yield "ncnn", command("ncnn-convolution", folder)
    program = toolchain.install(LLAMA_CPP) / "bin/llama-bench"
    for name, (shape, run) in MODELS.items():
        model = folder / f"{name}.gguf"
        timed([sys.executable, Path(__file__).with_name("big_llama.py"), "small", model, *shape.split()])
        yield name, [program, "-m", model, "-ngl", 99, "-r", 1, "--no-warmup", *run.split()]


def show(label, arguments, program=TRACETOOL, environment=None):
    run = timed([*program, *arguments], environment, ANY_VERDICT)
    print(f"  {label:28} {run.seconds:7.2f} s {run.peak_bytes >> 20:6} MiB", flush=True)


def time_commands(trace, device, folder):
    dispatches = open_trace(trace).dispatches
    # The dispatch with the most input, which is a matrix product.
    index = max(range(len(dispatches)), key=lambda n: dispatches[n].buffers[0].size)
    on, recorded = ["--device", device], folder / "recorded"

    def output(name):
        return "--force", "-o", folder / name

    timed([*TRACETOOL, "replay", trace, *on], statuses=ANY_VERDICT)  # Fills the driver's shader cache.
    show("info", ["info", trace])
    show("info --values", ["info", "--values", trace])
    show("replay", ["replay", trace, *on])
    show("replay --chain", ["replay", "--chain", trace, *on])
    show("Python API: replay", [trace, device], [sys.executable, "-c", API])
    show("record", ["record", trace, *on, *output(recorded.name)])
    show("diff", ["diff", trace, recorded])
    show("check", ["check", trace])
    show("report", ["report", trace, *on, "--budget", 10, *output("report")])
    show("extract, one dispatch", ["extract", trace, "--dispatch", index, "--binding", 0, *output("x.bin")])
    show("explain, one dispatch", ["explain", trace, "--dispatch", index, *on])
    show("export, one dispatch", ["export", trace, "--dispatches", index, *output("export")])
    show("bench, one dispatch", ["bench", trace, "--dispatches", index, *on])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*")
    parser.add_argument("--device", default="lavapipe")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for trace in options.traces:
            print(trace)
            time_commands(trace, options.device, folder)
        for title, application in () if options.traces else applications(folder):
            print(title)
            capture = ["capture", "--all", "--device", options.device, "--force", "-o", folder / "trace"]
            environment = {**os.environ, **ENVIRONMENT}
            timed([*TRACETOOL, *capture, "--", *application], environment)
            show("capture --all", [*capture, "--", *application], environment=environment)
            time_commands(folder / "trace", options.device, folder)


if __name__ == "__main__":
    main()
