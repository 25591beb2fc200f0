"""Files, processes and limits on Linux, and as far as they go on macOS. windows.py has the same names."""

import os
import resource  # Not where it is used: a confined thread cannot load it.
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from queue import SimpleQueue
    from subprocess import Popen

_T = TypeVar("_T")

LOADER_NAME = "libvulkan.dylib" if sys.platform == "darwin" else "libvulkan.so.1"
LIBRARY_PATH = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
# Where a conda prefix has things.
PROGRAM_FILE, LIBRARY_FOLDER, DRIVER_FOLDER = "bin/{}", "lib", "share/vulkan/icd.d"
CONDA_FOLDERS = ("/etc/conda", "/var/lib/conda")
"""Those with the machine's settings."""

COLON_IS_SPECIAL = False
"""In a file's name."""
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
"""Those by which a user ends a program."""
APART_FROM_TERMINAL: dict[str, Any] = {"start_new_session": True}
"""Arguments of Popen, for a process that Ctrl-C does not reach."""

_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGPIPE", "SIGALRM", "SIGXCPU", "SIGXFSZ")
_SHORT_WRITE = 8192
_CGROUP = Path("/sys/fs/cgroup")

pread = os.pread


def pwrite(descriptor: int, content: memoryview, offset: int) -> int:
    """A short write keeps the GIL, since getting it back from other threads takes many times as long."""
    if (
        len(content) <= _SHORT_WRITE
        and (count := _pwrite_with_gil()(descriptor, bytes(content), len(content), offset)) > 0
    ):
        return int(count)
    return os.pwrite(descriptor, content, offset)


@cache
def _pwrite_with_gil() -> Any:
    import ctypes

    parameters = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int64
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *parameters)(("pwrite", ctypes.PyDLL(None)))


def open_for_reading(path: str) -> int:
    """A descriptor, which keeps nobody from replacing or removing the file."""
    return os.open(path, os.O_RDONLY)


def open_for_writing(path: str) -> int:
    """The same, for reading and writing a file that is made if it is missing."""
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def replace(source: Path, target: Path) -> None:
    """Renames a file or a folder. A file at `target` is replaced at once, even while it is being read."""
    os.replace(source, target)


def copy_access_rights(old: Path, new: Path) -> None:
    import shutil

    status = old.stat()
    # Anybody may keep a group of their own, and only root the owner.
    for owner in (-1, status.st_uid):
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
    shutil.copystat(old, new)  # With access control lists.
    os.utime(new)


def is_arm() -> bool:
    return os.uname().machine in ("aarch64", "arm64")


def core_limits() -> list[int]:
    limits = [os.cpu_count() or 1]
    if sys.platform == "linux":
        limits.append(len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):  # A container's. Where there is none, the file is missing or says "max".
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        limits.append(-(-quota // period))
    return limits


def memory_limits() -> list[int]:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        limits.append(int((_CGROUP / "memory.max").read_text()))
    return limits


def library_folder_alone(library: Path) -> Path:
    """A folder for the library path that gives `library`, without the C++ runtime that is installed beside it."""
    folder = library.parent.parent / "loader-only"
    folder.mkdir(exist_ok=True)
    for name in {library.name, library.name.removesuffix(".1")}:
        with suppress(FileExistsError):
            (folder / name).symlink_to(Path("..", library.parent.name, library.name))
    return folder


def prefix_libraries(prefix: Path) -> list[str]:
    """The folders that the library path needs for a conda prefix. Here each library names them itself."""
    return []


def asking_script(question: str) -> tuple[str, str, list[str]]:
    """The name, text and command of a script that prints `question` and its argument to stderr.

    It exits with the status that it then reads from stdin, or with 1.
    """
    return "ask.sh", f'echo "{question}$1" >&2; read answer; exit "${{answer:-1}}"\n', ["sh", "ask.sh"]


def output_encoding() -> str | None:
    """The encoding for stdout and stderr. None keeps Python's choice."""
    return None


def command_line(words: Sequence[str]) -> str:
    """The command as text that the user can paste into a shell."""
    import shlex

    return shlex.join(words)


def resolved_command(words: Sequence[str], path: str | None) -> list[str]:
    """What Popen needs in order to start what a shell would."""
    return list(words)


def is_elevated() -> bool:
    """Whether the Vulkan loader ignores the variables that name drivers and layers, here and in child processes."""
    return False


def cause_of_death(code: int) -> str | None:
    """The signal or exception that a `returncode` stands for. None if the process exited."""
    return next((each.name for each in signal.Signals if each == -code), f"signal {-code}") if code < 0 else None


def may_be_from_outside(code: int) -> bool:
    """Whether another process or the user may have ended a process, which then says nothing about its driver."""
    return cause_of_death(code) in _FROM_OUTSIDE


def shell_status(code: int) -> int:
    """A `returncode` as a shell shows it, and as `sys.exit` takes it."""
    return 128 - code if code < 0 else code


def take(queue: "SimpleQueue[_T]", timeout: float | None = None) -> _T:
    """`queue.get`, which Ctrl-C interrupts."""
    return queue.get(timeout=timeout)


def pass_signal(process: "Popen[bytes]", number: int) -> None:
    """Sends a child a signal that this process got, unless the terminal has sent it to both."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if number in (signal.SIGINT, signal.SIGQUIT) and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            return
    process.send_signal(number)


def loaded_libraries(pid: int) -> Iterator[str]:
    """Text that has the paths of the libraries in a process and its descendants."""
    processes = [str(pid)]
    for process in processes:
        with suppress(OSError):
            yield Path("/proc", process, "maps").read_text(errors="replace")
            for file in Path("/proc", process, "task").glob("*/children"):
                processes += file.read_text().split()


def prepare_driver_process() -> None:
    """A crash of this process leaves no dump, and Ctrl-C is left to its parent."""
    import resource

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Linux ignores a limit of 0 for dumps that are piped to a program, but takes 1 to mean none of either kind.
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (1 if hard and sys.platform == "linux" else 0, hard))


class Job:
    """A child process whose memory can be measured and limited. `options` are those of Popen."""

    def __init__(self, command: Sequence[str], *, allocation_limit: int | None = None, **options: Any) -> None:
        """Past `allocation_limit` bytes, its allocations fail."""
        import subprocess

        self.process: Popen[bytes] = subprocess.Popen(command, **options)
        if allocation_limit and sys.platform == "linux":
            with suppress(OSError):  # It has ended already, or has a lower limit.
                resource.prlimit(self.process.pid, resource.RLIMIT_AS, (allocation_limit, allocation_limit))

    def resident_bytes(self) -> int | None:
        """None if the system does not say."""
        try:
            with open(f"/proc/{self.process.pid}/statm", "rb", buffering=0) as statistics:
                return int(statistics.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        except (OSError, IndexError):
            return None

    def seconds_without_core(self) -> float:
        """The longest that one of its threads has waited for a core, in all. 0 if the system does not say."""
        waits = [0]
        for statistics in Path(f"/proc/{self.process.pid}/task").glob("*/schedstat"):
            with suppress(OSError, IndexError):
                waits.append(int(statistics.read_bytes().split()[1]))
        return max(waits) / 1e9

    def kill(self) -> None:
        self.process.kill()
