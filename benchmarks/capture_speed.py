"""Capture and replay of the `layers` workload, in whole processes: `capture_speed.py [--device D] [--runs N]`."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import peer
from timing import TRACETOOL, timed

from tracetool.devices.select import driver_environment, list_devices, open_device

ALONE = "application alone"


class Table:
    def __init__(self, environment):
        self._environment = environment
        self._runs = defaultdict(list)
        self._sizes = {}

    def measure(self, name, command, output=None):
        """`output` is a folder for what the command writes. It is emptied first, and its size is noted."""
        if output:
            shutil.rmtree(output, ignore_errors=True)
            output.mkdir()
        run = timed(command, self._environment)
        self._runs[name].append(run)
        if output:
            self._sizes[name] = sum(file.stat().st_size for file in output.rglob("*") if file.is_file())
            assert self._sizes[name], f"{name} wrote nothing"
        return run

    def print(self):
        medians = {name: statistics.median(run.seconds for run in runs) for name, runs in self._runs.items()}
        print(f"{'':36}{'time':>9}{'range':>18}{'added':>9}{'memory':>10}{'output':>13}")
        for name, runs in self._runs.items():
            seconds = sorted(run.seconds for run in runs)
            spread = f"{seconds[0]:.2f} to {seconds[-1]:.2f}"
            added = f"{medians[name] - medians[ALONE]:.2f} s" if "capture" in name else ""
            size = f"{self._sizes[name] / 2**20:.1f} MiB" if name in self._sizes else ""
            peak = max(run.peak_bytes for run in runs) >> 20
            print(f"{name:36}{medians[name]:7.2f} s{spread:>18}{added:>9}{peak:6} MiB{size:>13}")


def chosen_device(named):
    """The `--device` to use, and its description. By default the machine's GPU, or else lavapipe."""
    spec = named or (None if any(each.products for each in list_devices()) else "lavapipe")
    with open_device(spec) as device:
        return spec, device.info


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="default: the machine's GPU, or else lavapipe")
    parser.add_argument("--runs", type=int, help="default: 5 on a GPU, 1 on a CPU")
    options = parser.parse_args()
    spec, info = chosen_device(options.device)
    is_gpu = info.kind != "cpu"
    runs = options.runs or (5 if is_gpu else 1)
    tile = next(each.m for each in info.products if each.m == each.n == each.k and each.c.name == "f32")
    application = [sys.executable, Path(__file__).with_name("layers.py"), tile, info.subgroup_size]
    environment = {**os.environ, **driver_environment(spec)}
    if is_gpu:
        timed(application, environment)  # Fills the driver's shader cache.

    table = Table(environment)
    with tempfile.TemporaryDirectory() as folder:
        trace, peers, dump = (Path(folder, name) for name in ("trace", "peer", "dump"))
        peers_file = peers / "layers.gfxr"
        for _ in range(runs):
            expected = table.measure(ALONE, application).printed
            for more in (["--careful"], []) if is_gpu else ([],):
                command = [*TRACETOOL, "capture", *more, "-o", trace, "--", *application]
                printed = table.measure(" ".join(["capture", *more]), command, trace).printed
                assert printed == expected, "the application's result changed"
            table.measure("replay, to a verdict", [*TRACETOOL, "replay", "--exact", trace])
            if peer.is_installed():
                table.measure("GFXReconstruct: capture, no outputs", peer.capturing(application, peers_file), peers)
                table.measure("GFXReconstruct: dump, no verdict", peer.dumping(peers_file, dump), dump)
    print(f"{info.name}, {os.cpu_count()} cores, medians of {runs}")
    table.print()


if __name__ == "__main__":
    main()
