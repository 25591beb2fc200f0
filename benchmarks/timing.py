"""Whole processes, timed."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

TRACETOOL = [sys.executable, "-m", "tracetool"]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    """Of the largest process among the command and the children that it waited for."""
    printed: str


def timed(command, environment=None, statuses=(0,)):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), env=environment, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode not in statuses:
            sys.exit(f"{command} exited with {process.returncode}:\n{errors.read()[-2000:]}{out.read()[-2000:]}")
        return Run(seconds, usage.ru_maxrss << 10, out.read())


def median_run(command, environment=None, statuses=(0,), runs=5, budget=10.0):
    """The median of up to `runs` runs: fewer once they have taken `budget` seconds."""
    done = []
    while len(done) < runs and sum(run.seconds for run in done) < budget:
        done.append(timed(command, environment, statuses))
    middle = statistics.median_low(run.seconds for run in done)
    return next(run for run in done if run.seconds == middle)
