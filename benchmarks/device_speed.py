"""Times a Vulkan device through whole `tracetool replay` processes: `device_speed.py [DEVICE]`.

The traces are generated GEMMs of the device's own tile, with NumPy's products as their recordings.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import gemm
from tracetool.devices.select import open_device
from tracetool.trace.data import InMemory
from tracetool.trace.model import Memory, Trace
from tracetool.trace.writer import write_trace

RUNS = 5


def products(template, rows, weights):
    """One dispatch for each pair. The values are small whole numbers, so that every device gives the same bits."""
    stored = [(Memory(InMemory(each.astype(np.float16))), each.astype(np.float32)) for each in weights]
    for index, a in enumerate(rows):
        memory, b = stored[index % len(stored)]
        output = replace(template.memories[2], after=InMemory(a.astype(np.float32) @ b))
        yield replace(template, memories=(Memory(InMemory(a.astype(np.float16))), memory, output))


def workloads(info):
    tile = next((each.m, each.n, each.k) for each in info.products if (each.a.name, each.c.name) == ("f16", "f32"))
    rng = np.random.default_rng(0)

    def make(count, layers, size):
        template = gemm(16, size, size, tile=tile, lanes=info.subgroup_size)
        rows = rng.integers(-3, 4, (count, 16, size), np.int8)
        return tuple(products(template, rows, rng.integers(-3, 4, (layers, size, size), np.int8)))

    yield "one small dispatch", make(1, 1, 16)
    yield "5,000 small dispatches", make(5000, 5000, 16)
    yield "256 dispatches over 32 matrices of 8 MiB", make(256, 32, 2048)


def main():
    spec = sys.argv[1] if len(sys.argv) > 1 else None
    with open_device(spec) as device:
        info = device.info
    print(info.name)
    for name, dispatches in workloads(info):
        with tempfile.TemporaryDirectory() as folder:
            write_trace(Trace(dispatches), Path(folder, "trace"))
            command = [
                sys.executable,
                "-m",
                "tracetool",
                "replay",
                Path(folder, "trace"),
                *["--device", spec] * bool(spec),
            ]
            times = []
            while len(times) < RUNS and sum(times) < 10:
                start = time.perf_counter()
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                times.append(time.perf_counter() - start)
        print(f"{name}: {statistics.median(times):.2f} s (median of {len(times)}, best {min(times):.2f} s)", flush=True)


if __name__ == "__main__":
    main()
