"""A writer that is killed, or that runs out of room, leaves a trace of all that it was given."""

import random
import subprocess
import sys

import numpy as np
import pytest

from support import tracetool_json
from systems import linux_only
from tracetool import open_trace
from tracetool.trace.events import Dispatched

WRITER = """
import os, signal, sys
import numpy as np
from tracetool import Dispatch, Memory, TracetoolError
from tracetool.trace import events, tables
from tracetool.trace.data import InMemory
from tracetool.trace.model import Recorder
from tracetool.trace.writer import TraceWriter

def write(path, count, size=64):
    with TraceWriter(path) as writer:
        for n in range(count):
            writer.add_event(events.Allocate(n + 1, size))
            writer.add_event(events.Dispatched(n))
            memory = Memory(InMemory(np.random.default_rng(n).bytes(size)))
            writer.add(Dispatch(None, (1, 1, 1), (memory,), recorder=Recorder("GPU"), unsupported="no shader"))
            os.write(1, b".")

tables.PAGE_SIZE = 400
"""

# Forks a writer for each step, which kills itself before its step-th call of a function that changes a file.
KILLED_AT_EACH_STEP = """
def kill_at(step):
    def watch(frame, event, function):
        nonlocal step
        if (event, frame.f_code.co_name) == ("call", "pwrite") or event == "c_call" and function.__name__ in (
            "write", "open", "mkdir", "rename", "replace", "unlink", "rmdir"
        ):
            step -= 1
            if step < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(watch)

write(os.path.join(sys.argv[1], "warm.zip"), 1)
for step in range(10_000):
    os.write(1, b"\\n")
    if not os.fork():
        kill_at(step)
        write(os.path.join(sys.argv[1], str(step), sys.argv[2]), 6)
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


def assert_whole(path, added, size=64):
    trace = open_trace(path)
    assert added <= len(trace.dispatches) <= added + 1
    for n, dispatch in enumerate(trace.dispatches):
        assert dispatch.memories[0].before.read().tobytes() == np.random.default_rng(n).bytes(size)
    if trace.dispatches:
        ran = [each.index for each in trace.timeline.events if isinstance(each, Dispatched)]
        assert ran == list(range(len(trace.dispatches)))


def run(script, *arguments):
    return subprocess.run([sys.executable, "-c", WRITER + script, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("name", ["t", "t.zip"])
@linux_only("fork")
def test_a_kill_at_every_step(tmp_path, name):
    killed = run(KILLED_AT_EACH_STEP, tmp_path, name)
    steps = killed.stdout.split("\n")[1:]
    assert killed.returncode == 0 and len(steps) > 50, killed.stderr
    for step, added in enumerate(steps):
        left = list(tmp_path.glob(f"{step}/t*"))
        assert left or not added
        for path in left:
            assert_whole(path, len(added))


def test_a_kill_from_outside(tmp_path):
    for attempt, wait in enumerate(random.Random(0).sample(range(1, 600), 3)):
        command = [sys.executable, "-c", WRITER + "write(sys.argv[1], 10**5)", tmp_path / f"{attempt}.zip"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            added = len(writer.stdout.read(wait))
            writer.kill()
            added += len(writer.stdout.read())
        [partial] = tmp_path.glob(f"{attempt}.zip.partial-*")
        assert_whole(partial, added)
        assert "was not finished" in open_trace(partial).notes[-1]


@linux_only("a limit on the size of files")
def test_a_zip_that_passes_a_limit_on_file_size_stays_as_a_folder(tmp_path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
try:
    write(sys.argv[1], 10, 100_000)
except TracetoolError as error:
    sys.exit(str(error))
"""
    failed = run(script, tmp_path / "t.zip")
    [partial] = tmp_path.iterdir()
    assert "File too large" in failed.stderr and f"stays in {partial}" in failed.stderr
    assert_whole(partial, 10, 100_000)
    status, document = tracetool_json("info", partial)
    assert (status, len(document["dispatches"]), document["notes"]) == (0, 10, [])
