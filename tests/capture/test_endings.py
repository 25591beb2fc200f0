"""However the application ends, what it did until then is a valid trace."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import tracetool
from apps import own
from support import tracetool as cli
from systems import INTERRUPTED, IS_WINDOWS, KILLED, kill_job, linux_only, press_ctrl_c, start_as_job

# Mesa declares the device lost when a wait takes longer than this many milliseconds.
LOSING = {"MESA_VK_MAX_TIMEOUT": "2500"}
ABORTED = 0xC0000409 if IS_WINDOWS else 128 + signal.SIGABRT


def start(path, scenario, *options, announces_on="stdout", **popen):
    """Returns once the scenario says that it waits."""
    words = [sys.executable, "-m", "tracetool", "capture", "--device", "lavapipe", "-o", path, *options, "--"]
    process = start_as_job([*words, *own.command(scenario)], stdout=subprocess.PIPE, **popen)
    assert getattr(process, announces_on).readline().strip() == b"waiting"
    return process


def limit_file_size(process):
    psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (100_000, 100_000))


@pytest.mark.parametrize(
    ("scenario", "status"), [("abort", ABORTED), ("kill", 15 if IS_WINDOWS else KILLED), ("status_7", 7)]
)
def test_a_sudden_end(tmp_path, lavapipe, scenario, status):
    run = own.run(tmp_path, f"endings.{scenario}", careful=False)
    assert run.result.exit_code % (1 << 32) == status
    run.check_outputs(scenario)
    assert tracetool.replay(run.trace, lavapipe).verdict == "identical"


@pytest.mark.parametrize(
    ("send", "status"),
    [
        (press_ctrl_c, INTERRUPTED),
        pytest.param(lambda process: process.send_signal(signal.SIGINT), 130, marks=linux_only("signals")),
        pytest.param(subprocess.Popen.terminate, 143, marks=linux_only("signals")),
    ],
)
def test_a_signal_ends_the_application_and_keeps_the_trace(tmp_path, send, status):
    with start(tmp_path / "t.zip", "endings.sleep") as process:
        send(process)
        assert process.wait(60) == status
    assert [bool(each.recording) for each in tracetool.open_trace(tmp_path / "t.zip").dispatches] == [True, True]
    assert os.listdir(tmp_path) == ["t.zip"]


def test_if_tracetool_is_killed_too_its_partial_folder_is_a_trace(tmp_path, lavapipe):
    with start(tmp_path / "t.zip", "endings.sleep") as process:
        [partial] = tmp_path.glob("t.zip.partial-*")
        while len(tracetool.open_trace(partial).dispatches) < 2:
            time.sleep(0.05)
        kill_job(process)
    assert tracetool.open_trace(partial).timeline.dispatch_count == 2
    assert [each.verdict for each in tracetool.replay(tracetool.open_trace(partial), lavapipe).dispatches] == [
        "identical"
    ] * 2


def test_ctrl_c_during_a_hang_keeps_the_dispatch_with_its_inputs(tmp_path):
    with start(tmp_path / "t", "endings.hang") as process:
        time.sleep(1)
        press_ctrl_c(process)
        assert process.wait(60) == KILLED
    trace = tracetool.open_trace(tmp_path / "t")
    finished, hung = trace.dispatches
    assert "stopped while the driver ran" in hung.failure and hung.failure_kind == "stopped" and not hung.recording
    np.testing.assert_array_equal(hung.array(2, before=True), finished.array(2))
    with tracetool.open_device("lavapipe") as device:
        assert device.run(hung, tracetool.RunOptions(timeout=1)).status == "timeout"


def test_a_lost_device_names_the_command_that_catches_the_dispatch(tmp_path):
    first = ["capture", "--no-careful", "--device", "lavapipe", "-o", tmp_path / "a trace", "--"]
    done = cli(*first, *own.command("endings.lose_the_device"), env=LOSING)
    trace = tracetool.open_trace(tmp_path / "a trace")
    assert done.returncode == 9 and len(trace.dispatches) == 1
    assert "VK_ERROR_DEVICE_LOST" in trace.notes[0]

    program, *again = (word.strip('"') for word in shlex.split(done.stderr.splitlines()[-1], posix=not IS_WINDOWS))
    assert program == "tracetool" and "--careful" in again
    cli(*again, env=LOSING)
    _, lost = tracetool.open_trace(tmp_path / "a trace").dispatches
    assert (
        "VK_ERROR_DEVICE_LOST" in lost.failure and lost.failure_kind == "device-lost" and lost.groups == (1, 60000, 1)
    )


def test_a_dispatch_that_crashes_the_driver_crashes_it_again_in_a_replay(tmp_path, lavapipe):
    run = own.run(tmp_path, "endings.plain", device="lavapipe@26.0.3", all=True)
    [dispatch] = run.trace.dispatches
    assert run.result.exit_code % (1 << 32) > 128 and "while the driver ran this dispatch" in dispatch.failure
    assert dispatch.failure_kind == "crash" and dispatch.recorder.properties.products is None
    with tracetool.open_device("lavapipe@26.0.3", shader_cache=False) as broken:
        assert tracetool.replay(run.trace, broken).verdict == "crash"
    [output] = lavapipe.run(dispatch).outputs.values()
    np.testing.assert_array_equal(output.read().view(np.float32)[:8], 2 * dispatch.array(2, before=True)[:8])


def test_a_crash_in_a_dispatch_that_is_not_cooperative_names_all(tmp_path):
    assert own.run(tmp_path, "endings.plain", device="lavapipe@26.0.3").result.retry_with == ("--all",)


def test_a_shader_that_crashed_the_compiler_is_kept(tmp_path, lavapipe):
    *finished, crashed = own.run(tmp_path, "endings.crash_while_compiling").trace.dispatches
    assert len(finished) == 2
    assert crashed.groups == (0, 0, 0) and "while the driver compiled" in crashed.failure
    assert crashed.kernel.reflection.resource(3, 20)
    assert lavapipe.run(crashed).status == "ok"  # A replay's layout comes from the shader, and so is whole.


def test_a_shader_that_the_driver_would_not_compile_is_kept(tmp_path):
    [failed] = own.run(tmp_path, "endings.fail_to_compile").trace.dispatches
    assert "VK_ERROR_UNKNOWN" in failed.failure and "CooperativeVectorNV" in failed.kernel.reflection.capabilities


@linux_only("a limit on the size of files")
def test_when_nothing_more_can_be_written_the_application_runs_on(tmp_path, lavapipe):
    """A limit on the size of files fails a write as a full disk does, and needs no root."""
    with start(
        tmp_path / "t", "endings.pause_then_new_weights", stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        limit_file_size(process)
        _, printed = process.communicate(b"\n", timeout=60)
    assert process.returncode == 0 and b"pause_then_new_weights passed" in printed and b"Traceback" not in printed
    trace = tracetool.open_trace(tmp_path / "t")
    assert len(trace.dispatches) == 2 and "could not be written" in trace.notes[0]
    assert tracetool.replay(trace, lavapipe).verdict == "identical"


@linux_only("a limit on the size of files")
def test_a_zip_that_cannot_be_written_leaves_the_capture_beside_it(tmp_path, lavapipe):
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "announces_on": "stderr"}
    with start(tmp_path / "t.zip", "endings.pause_after_new_weights", "--json", **options) as process:
        [partial] = tmp_path.glob("t.zip.partial-*")
        while len(tracetool.open_trace(partial).dispatches) < 2:
            time.sleep(0.05)
        limit_file_size(process)
        printed, messages = process.communicate(b"\n", timeout=60)
    result = json.loads(printed)
    assert process.returncode == 2 and list(tmp_path.iterdir()) == [partial] == [Path(result["output"])]
    assert "File too large" in result["write_error"] and f"stays in {partial}" in messages.decode()
    assert [each.verdict for each in tracetool.replay(tracetool.open_trace(partial), lavapipe).dispatches] == [
        "identical"
    ] * 2
