"""Every command and the Python API, on small and large traces: `command_speed.py [--huge]`.

The traces are generated GEMMs of small whole numbers, with NumPy's products as their recordings, run on lavapipe.
--huge adds traces of ten times the usual size, which take 5 GiB of disk.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from multiprocessing import Process
from pathlib import Path

import numpy as np
from timing import TRACETOOL, median_run

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

LAVAPIPE = ["--device", "lavapipe"]
API = """import sys, tracetool
trace = tracetool.open_trace(sys.argv[1])
total = sum(float(dispatch.array(2).sum()) for dispatch in trace.dispatches)
with tracetool.open_device("lavapipe") as device:
    assert tracetool.replay(trace, device).verdict == "identical"
"""


def write(path, count, m, n, k, *, is_wrong=False):
    """`count` GEMMs, each with inputs of its own. With `is_wrong`, the last recording has a wrong tile."""
    from support import gemm
    from tracetool.trace.data import InMemory, Zeros
    from tracetool.trace.model import Memory, Recorder
    from tracetool.trace.writer import TraceWriter

    template, rng = gemm(8, 8, 8), np.random.default_rng(1)
    sizes = (2 * m * k, 2 * k * n, 4 * m * n)
    buffers = tuple(
        replace(each, size=size, type=None, shape=None) for each, size in zip(template.buffers, sizes, strict=True)
    )
    pushed = np.array([m, n, k], np.uint32).tobytes()
    template = replace(template, groups=(n // 8, m // 8, 1), buffers=buffers, push_constants=pushed)
    values = np.arange(-3, 4, dtype=np.float32)
    with TraceWriter(path) as writer:
        for index in range(count):
            left, right = rng.integers(0, 7, (m, k), np.uint8), rng.integers(0, 7, (k, n), np.uint8)
            product = values[left] @ values[right]
            product[:8, -8:] += 100 * (is_wrong and index == count - 1)
            inputs = [Memory(InMemory(values.astype(np.float16)[each])) for each in (left, right)]
            memories = (*inputs, Memory(Zeros(product.nbytes), InMemory(product)))
            writer.add(replace(template, memories=memories, recorder=Recorder("NumPy")))


def write_by_script(path, count):
    """As a user's script would write it: every key spelled out, GLSL, and .npy files that the dispatches share."""
    shutil.copytree(Path(__file__).parent.parent / "traces/tile", path)
    start, dispatch = (path / "trace.yaml").read_text().split("dispatches:\n")
    dispatches = (dispatch.replace("name: tile", f"name: tile{index}") for index in range(count))
    (path / "trace.yaml").write_text(f"{start}dispatches:\n{''.join(dispatches)}")
    return path


def write_unlike(path, count):
    """No two dispatches have the same name, groups or sizes. They are not meant to run."""
    from support import gemm
    from tracetool.trace.data import Zeros
    from tracetool.trace.model import Memory
    from tracetool.trace.writer import TraceWriter

    template = gemm(8, 8, 8)
    with TraceWriter(path) as writer:
        for index in range(count):
            sized = (replace(each, size=256 + 12 * index + 4 * each.binding, shape=None) for each in template.buffers)
            buffers = tuple(sized)
            memories = tuple(Memory(Zeros(each.size)) for each in buffers)
            writer.add(
                replace(template, name=f"n{index}", groups=(index + 1, 1, 1), memories=memories, buffers=buffers)
            )


def read_blobs(trace):
    """From a cold cache, the replay would time the disk instead."""
    for file in trace.glob("blobs/*"):
        file.read_bytes()


def in_process(function, *arguments, **options):
    """Of its own, since a child's peak memory starts at its parent's."""
    process = Process(target=function, args=arguments, kwargs=options)
    process.start()
    process.join()


def made(path, *sizes, **options):
    in_process(write, path, *sizes, **options)
    return path


def show(label, *arguments, status=0, command=TRACETOOL):
    run = median_run([*command, *arguments], statuses=(status,), budget=12)
    print(f"  {label:32} {run.seconds:7.2f} s {run.peak_bytes / 2**20:6.0f} MiB", flush=True)


def reading(title, trace):
    print(title)
    show("info", "info", trace)
    in_process(read_blobs, trace)
    show("replay", "replay", trace, *LAVAPIPE)


def everything(title, folder, *sizes):
    folder.mkdir()
    good, bad = made(folder / "good", *sizes), made(folder / "bad", *sizes, is_wrong=True)

    def output(name):
        return "--force", "-o", folder / name

    reading(title, good)
    show("Python API: walk and replay", good, command=[sys.executable, "-c", API])
    show("replay, one tile wrong", "replay", bad, *LAVAPIPE, status=1)
    show("replay --lower", "replay", good, "--lower", *LAVAPIPE)
    show("replay --device reference", "replay", good, "--device", "reference")
    show("record", "record", good, *LAVAPIPE, *output("recorded.zip"))
    show("diff, one tile wrong", "diff", good, bad, status=1)
    show("extract", "extract", good, "--dispatch", 0, "--binding", 2, *output("d.npy"))
    show("check", "check", good)
    show("minimize", "minimize", bad, *LAVAPIPE, *output("small.zip"))
    show("report", "report", bad, *LAVAPIPE, *output("report"))
    show("export, one dispatch", "export", good, "--dispatches", 0, *output("export"))
    show("bench, one dispatch", "bench", good, "--dispatches", 0, *LAVAPIPE)


def main():
    print("No trace")
    show("--help", "--help")
    show("devices", "devices", *LAVAPIPE)
    with tempfile.TemporaryDirectory() as failures:  # Lavapipe has known faults.
        show("suite", "suite", *LAVAPIPE, "-o", Path(failures, "traces"), "--force", status=1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        everything("One dispatch of 16×16×16", folder / "small", 1, 16, 16, 16)
        everything("40 dispatches of 120×392×520", folder / "large", 40, 120, 392, 520)
        reading("10,000 dispatches of 8×8×8", made(folder / "many", 10_000, 8, 8, 8))
        reading("The same in a zip", made(folder / "many.zip", 10_000, 8, 8, 8))
        reading("10,000 written by a script", write_by_script(folder / "scripted", 10_000))
        if "--huge" in sys.argv:
            reading("100,000 dispatches of 8×8×8", made(folder / "more", 100_000, 8, 8, 8))
            in_process(write_unlike, folder / "unlike", 100_000)
            show("info, if they all differ", "info", folder / "unlike")
            reading("0.4 GiB in 51 dispatches", made(folder / "heavy", 51, 8, 2048, 2048))
            reading("4 GiB in 512 dispatches", made(folder / "heavier", 512, 8, 2048, 2048))


if __name__ == "__main__":
    main()
