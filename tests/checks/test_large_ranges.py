"""A dispatch that writes a little of a large range: all of the range is judged, and only that little takes memory."""

import json
import subprocess
import sys

import numpy as np
import pytest

from checks.cases import A_GPU, checked, dispatch
from systems import linux_only
from tracetool.trace.data import InMemory
from tracetool.trace.model import Trace
from tracetool.trace.writer import write_trace

WRITTEN = 4096
# Linux hands a process's peak on to its children, so a small process starts the one that is measured.
PEAK_OF_CHILD = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def thirds(count, first, wrong=()):
    given, before = np.linspace(1, 2, WRITTEN, dtype=np.float32), np.zeros(count, np.float32)
    before[::1000] = np.arange(before[::1000].size)
    after = before.copy()
    after[first : first + WRITTEN] = given * np.float32(1 / 3)
    after[list(wrong)] = -7
    work = dispatch(f"b[{first} + I] = a[I] / 3.0;", given, before, lanes=64, groups=WRITTEN // 64)
    return work.with_recording({1: InMemory(after)}, A_GPU)


@pytest.mark.parametrize("wrong", [None, 3, 1_000_100, 1_000_000 + WRITTEN, 2_999_999])
def test_a_wrong_element_is_found_anywhere_in_the_range(wrong):
    result = checked(thirds(3_000_000, 1_000_000, [] if wrong is None else [wrong]))
    [buffer] = result.buffers
    assert (buffer.offset, buffer.compared) == (0, 3_000_000)
    if wrong is None:
        assert result.verdict == "match"
    else:
        assert (result.verdict, buffer.mismatched, buffer.first.index, buffer.first.actual) == (
            "mismatch",
            1,
            wrong,
            -7,
        )
        assert [each.offset for each in result.patterns] == [0]


@linux_only("the peak memory of ended processes")
def test_memory_follows_the_written_bytes(tmp_path):
    write_trace(Trace((thirds(64 << 20, 50_000_000),)), tmp_path / "trace")
    command = [sys.executable, "-m", "tracetool", "check", "--json", tmp_path / "trace"]
    ran = subprocess.run([sys.executable, "-c", PEAK_OF_CHILD, *command], capture_output=True, text=True, check=True)
    assert json.loads(ran.stdout)["verdict"] == "match"
    assert int(ran.stderr.split()[-1]) < 200 << 10
