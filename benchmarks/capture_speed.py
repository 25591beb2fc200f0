"""What capture adds to the `layers` workload, in whole processes: `capture_speed.py [--device D] [--runs N]`."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tracetool.devices.select import driver_environment, open_device

TRACETOOL = [sys.executable, "-m", "tracetool"]


def timed(command, environment):
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - start, done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with open_device(options.device) as device:
        info = device.info
    tile = next(each.m for each in info.products if each.m == each.n == each.k and each.c.name == "f32")
    application = [sys.executable, Path(__file__).with_name("layers.py"), str(tile), str(info.subgroup_size)]
    environment = {**os.environ, **(driver_environment(options.device) if options.device else {})}

    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "layers")
        commands = {
            "application alone": application,
            "capture --careful": [*TRACETOOL, "capture", "--careful", "-o", trace, "--", *application],
            "capture": [*TRACETOOL, "capture", "-o", trace, "--", *application],
        }
        _, expected = timed(application, environment)
        times = {name: [] for name in commands}
        for _ in range(options.runs):
            for name, command in commands.items():
                shutil.rmtree(trace, ignore_errors=True)
                seconds, printed = timed(command, environment)
                assert printed == expected, "the application's result changed"
                times[name].append(seconds)
        size = sum(file.stat().st_size for file in trace.rglob("*") if file.is_file())
        times["replay, to a verdict"] = [
            timed([*TRACETOOL, "replay", "--exact", trace], environment)[0] for _ in range(options.runs)
        ]

    print(f"{info.name}, {os.cpu_count()} cores, medians of {options.runs}; the trace has {size / 2**20:.1f} MiB")
    for name, seconds in times.items():
        print(f"{name:22} {statistics.median(seconds):6.2f} s   ({min(seconds):.2f} to {max(seconds):.2f})")


if __name__ == "__main__":
    main()
