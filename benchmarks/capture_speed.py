"""What capture adds to the `layers` workload, in whole processes: `capture_speed.py [--device D] [--runs N]`."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from timing import TRACETOOL, timed

from tracetool.devices.select import driver_environment, list_devices, open_device


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="default: the machine's GPU, or else lavapipe")
    parser.add_argument("--runs", type=int, help="default: 5 on a GPU, 1 on a CPU")
    options = parser.parse_args()
    spec = options.device or (None if any(each.products for each in list_devices()) else "lavapipe")
    with open_device(spec) as device:
        info = device.info
    runs = options.runs or (1 if info.kind == "cpu" else 5)
    tile = next(each.m for each in info.products if each.m == each.n == each.k and each.c.name == "f32")
    application = [sys.executable, Path(__file__).with_name("layers.py"), tile, info.subgroup_size]
    environment = {**os.environ, **driver_environment(spec)}

    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "layers")
        commands = {
            "application alone": application,
            "capture --careful": [*TRACETOOL, "capture", "--careful", "-o", trace, "--", *application],
            "capture": [*TRACETOOL, "capture", "-o", trace, "--", *application],
        }
        expected = timed(application, environment).printed
        results = {name: [] for name in commands}
        for _ in range(runs):
            for name, command in commands.items():
                shutil.rmtree(trace, ignore_errors=True)
                results[name].append(timed(command, environment))
                assert results[name][-1].printed == expected, "the application's result changed"
        size = sum(file.stat().st_size for file in trace.rglob("*") if file.is_file())
        replay = [*TRACETOOL, "replay", "--exact", trace]
        results["replay, to a verdict"] = [timed(replay, environment) for _ in range(runs)]

    print(f"{info.name}, {os.cpu_count()} cores, medians of {runs}; the trace has {size / 2**20:.1f} MiB")
    for name, done in results.items():
        seconds, peak = [run.seconds for run in done], max(run.peak_bytes for run in done) >> 20
        print(f"{name:22} {statistics.median(seconds):6.2f} s   ({min(seconds):.2f} to {max(seconds):.2f}), {peak} MiB")


if __name__ == "__main__":
    main()
