"""What tests need of the operating system, on Linux and on Windows."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

IS_WINDOWS = sys.platform == "win32"
# How the end of a process is named, and its status as `capture` exits with it.
ABORT = "STATUS_STACK_BUFFER_OVERRUN" if IS_WINDOWS else "SIGABRT"
BAD_ACCESS = "STATUS_ACCESS_VIOLATION" if IS_WINDOWS else "SIGSEGV"
INTERRUPTED = 0xC000013A if IS_WINDOWS else 128 + signal.SIGINT
KILLED = 1 if IS_WINDOWS else 128 + signal.SIGKILL
LIBRARY_ENDING = ".dll" if IS_WINDOWS else ".so"

# Only a process of the same console can send its Ctrl-C.
_PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def linux_only(reason):
    """Marks a test of something that only Linux has."""
    return pytest.mark.skipif(sys.platform != "linux", reason=f"Linux only: {reason}")


def skip_unless_linux(reason):
    """`linux_only`, for a fixture or the rest of a test."""
    if sys.platform != "linux":
        pytest.skip(f"Linux only: {reason}")


def python(script, *arguments):
    return [sys.executable, "-c", script, *arguments]


def start_as_job(command, **options):
    """As a shell would in a terminal of its own, so that `press_ctrl_c` reaches it and its children alone."""
    if IS_WINDOWS:
        return subprocess.Popen(command, creationflags=subprocess.CREATE_NO_WINDOW, **options)

    def heed_interrupts():  # A shell has its background jobs ignore them.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    return subprocess.Popen(command, start_new_session=True, preexec_fn=heed_interrupts, **options)


def press_ctrl_c(process):
    if IS_WINDOWS:
        subprocess.run(python(_PRESS_CTRL_C, str(process.pid)), check=True)
    else:
        os.killpg(process.pid, signal.SIGINT)


def kill_job(process):
    if not IS_WINDOWS:
        return os.killpg(process.pid, signal.SIGKILL)
    parent = psutil.Process(process.pid)
    for member in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def kill(pid):
    psutil.Process(pid).kill()


def children(pid):
    return {each.pid for each in psutil.Process(pid).children() if each.name() != "conhost.exe"}


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def make_link(link, target):
    """Skips the test where this user can have no symbolic links, as by default on Windows."""
    with suppress(*[OSError] * IS_WINDOWS):
        link.symlink_to(target)
    if not link.is_symlink():
        pytest.skip("symbolic links cannot be made here")
