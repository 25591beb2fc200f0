"""Files, processes and limits on Windows. posix.py has the same names, and says what each is for."""

import _winapi
import ctypes
import msvcrt
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from tracetool.system import win32

assert sys.platform == "win32"

from tracetool.system.win32 import advapi32, call, kernel32  # noqa: E402

LOADER_NAME = "vulkan-1.dll"
LIBRARY_PATH = "PATH"
PROGRAM_FILE, LIBRARY_FOLDER, DRIVER_FOLDER = "Library/bin/{}.exe", "Library/bin", "Library/share/vulkan/icd.d"
CONDA_FOLDERS = ("C:/ProgramData/conda",)

COLON_IS_SPECIAL = True
ENDING_SIGNALS = (signal.SIGINT, signal.SIGBREAK)
APART_FROM_TERMINAL: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

_CONTROL_C_EXIT = 0xC000013A
_OWN_EXIT = 0xE0000E17  # in the range that is left to applications
_EXCEPTIONS = {
    0x80000003: "STATUS_BREAKPOINT",
    0xC0000005: "STATUS_ACCESS_VIOLATION",
    0xC000001D: "STATUS_ILLEGAL_INSTRUCTION",
    0xC0000094: "STATUS_INTEGER_DIVIDE_BY_ZERO",
    0xC00000FD: "STATUS_STACK_OVERFLOW",
    _CONTROL_C_EXIT: "STATUS_CONTROL_C_EXIT",
    0xC0000374: "STATUS_HEAP_CORRUPTION",
    0xC0000409: "STATUS_STACK_BUFFER_OVERRUN",  # also what abort() gives
    0xE06D7363: "STATUS_CPP_EH_EXCEPTION",
    _OWN_EXIT: "a call of exit()",
}
# Whoever terminates a process chooses its status: Task Manager and taskkill 1, PowerShell -1, os.kill a signal.
_FROM_OUTSIDE = (1, 0xFFFFFFFF, signal.SIGTERM, _CONTROL_C_EXIT, 0xC0000017, 0xC000012D)  # the last two: no memory

_TOKEN_INTEGRITY_LEVEL = 25
_MEDIUM_INTEGRITY, _HIGH_INTEGRITY = 0x2000, 0x3000
_QUERY_AND_READ = 0x0410

_READY_TO_RUN = (1, 3, 7)  # of KTHREAD_STATE: Ready, Standby and DeferredReady
_SAMPLES, _SAMPLE_PAUSE = 20, 0.01

_SIGNAL_DELAY = 0.2

_T = TypeVar("_T")
_seeking = threading.Lock()


def pread(descriptor: int, size: int, offset: int) -> bytes:
    with _seeking:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)


def pwrite(descriptor: int, content: memoryview, offset: int) -> int:
    with _seeking:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, content)


def open_for_reading(path: str) -> int:
    """Python's own ways to open a file lack FILE_SHARE_DELETE."""
    return msvcrt.open_osfhandle(_open_shared(path, _winapi.GENERIC_READ), os.O_RDONLY | os.O_NOINHERIT)


def open_for_writing(path: str) -> int:
    open_always = 4
    file = _open_shared(path, _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, open_always)
    return msvcrt.open_osfhandle(file, os.O_RDWR | os.O_NOINHERIT)


def _open_shared(path: str, access: int, creation: int = _winapi.OPEN_EXISTING) -> int:
    share_all = 0x7
    arguments = path, access, share_all, None, creation, 0, None
    file = win32.handle(kernel32.CreateFileW, *arguments)
    if file == ctypes.c_size_t(-1).value:
        raise OSError(0, ctypes.FormatError(error := ctypes.get_last_error()), path, error)
    return file


def replace(source: Path, target: Path) -> None:
    """Virus scanners and indexers hold new files open for a moment, so a refusal is final only after two seconds."""
    for pause in (0.01, 0.04, 0.15, 0.3, 0.5, 1.0):
        with suppress(PermissionError):
            return os.replace(source, target)
        with suppress(OSError):
            return _replace_open_file(source, target)
        time.sleep(pause)
    os.replace(source, target)


def _replace_open_file(source: Path, target: Path) -> None:
    """NTFS does this at once, if asked for POSIX's semantics. Elsewhere the name is missing for a moment."""
    delete, rename_info_ex, replace_as_posix = 0x10000, 22, 0x3
    name = os.path.abspath(target).encode("utf-16-le", "surrogatepass")
    request = struct.pack("IPI", replace_as_posix, 0, len(name)) + name + bytes(4)  # FILE_RENAME_INFO
    with win32.closing(_open_shared(str(source), delete)) as file, suppress(OSError):
        call(kernel32.SetFileInformationByHandle, file, rename_info_ex, request, len(request))
        return
    if not target.is_file():
        raise IsADirectoryError
    os.rename(target, aside := target.with_name(f".tracetool-{os.urandom(4).hex()}"))
    try:
        os.rename(source, target)
    except OSError:
        os.rename(aside, target)
        raise
    with suppress(OSError):
        aside.unlink()


def copy_access_rights(old: Path, new: Path) -> None:
    """The access control list, where the file system has one. What a folder holds inherits it."""
    file_object, dacl_information, protected_information = 1, 0x4, 0x80000000
    dacl_protected = 0x1000
    dacl, descriptor = ctypes.c_void_p(), ctypes.c_void_p()
    results = None, None, ctypes.byref(dacl), None, ctypes.byref(descriptor)
    if advapi32.GetNamedSecurityInfoW(str(old), file_object, dacl_information, *results) == 0:
        control, revision = ctypes.c_uint16(), ctypes.c_ulong()
        advapi32.GetSecurityDescriptorControl(descriptor, ctypes.byref(control), ctypes.byref(revision))
        information = dacl_information | (protected_information if control.value & dacl_protected else 0)
        if dacl:
            advapi32.SetNamedSecurityInfoW(str(new), file_object, ctypes.c_ulong(information), None, None, dacl, None)
        kernel32.LocalFree(descriptor)


def is_arm() -> bool:
    return "(ARM64)" in sys.version


def core_limits() -> list[int]:
    return [os.cpu_count() or 1]


def memory_limits() -> list[int]:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its size
    call(kernel32.GlobalMemoryStatusEx, status)
    return [status[1]]


def library_folder_alone(library: Path) -> Path:
    """PATH is searched last, so what lies beside the library displaces nothing of the application's or the system's."""
    return library.parent


def prefix_libraries(prefix: Path) -> list[str]:
    """The C++ runtime lies in the prefix itself."""
    return [str(prefix / LIBRARY_FOLDER), str(prefix)]


def asking_script(question: str) -> tuple[str, str, list[str]]:
    lines = ["@set answer=1", f"@echo {question}%1 1>&2", "@set /p answer=", "@exit /b %answer%", ""]
    return "ask.cmd", "\n".join(lines), [r".\ask.cmd"]


def output_encoding() -> str | None:
    """Outside a console Python would use the ANSI code page, which lacks characters that shapes are written with."""
    return None if os.environ.get("PYTHONIOENCODING") else "utf-8"


def command_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words)


def resolved_command(words: Sequence[str], path: str | None) -> list[str]:
    """CreateProcess would try only `.exe`, and look first beside this Python, outside any virtual environment."""
    import shutil

    return [shutil.which(words[0], path=path) or words[0], *words[1:]]


def is_elevated() -> bool:
    return int(win32.token_sid(_TOKEN_INTEGRITY_LEVEL).rpartition("-")[2]) >= _HIGH_INTEGRITY


def cause_of_death(code: int) -> str | None:
    return _EXCEPTIONS.get(code) or (f"STATUS_{code:X}" if code >> 16 == 0xC000 else None)


def may_be_from_outside(code: int) -> bool:
    return code in _FROM_OUTSIDE


def shell_status(code: int) -> int:
    return ctypes.c_int32(code).value


def take(queue: SimpleQueue[_T], timeout: float | None = None) -> _T:
    """Here Python notices Ctrl-C only between waits."""
    end = time.monotonic() + (float("inf") if timeout is None else timeout)
    while end - time.monotonic() > _SIGNAL_DELAY:
        with suppress(Empty):
            return queue.get(timeout=_SIGNAL_DELAY)
    return queue.get(timeout=max(end - time.monotonic(), 0))


def pass_signal(process: "subprocess.Popen[bytes]", number: int) -> None:
    """The console has sent it to every process that it has."""


def loaded_libraries(pid: int) -> Iterator[str]:
    modules, size, name = (ctypes.c_size_t * 1024)(), ctypes.c_ulong(), ctypes.create_unicode_buffer(1024)
    for member in _family(pid):
        with suppress(OSError), win32.closing(_winapi.OpenProcess(_QUERY_AND_READ, False, member)) as process:
            call(kernel32.K32EnumProcessModules, process, modules, ctypes.sizeof(modules), ctypes.byref(size))
            for module in modules[: size.value // 8]:
                call(kernel32.K32GetModuleFileNameExW, process, module, name, len(name))
                yield name.value


def _family(pid: int) -> list[int]:
    """A process and its descendants."""
    all_processes = 0x2
    entry = (ctypes.c_uint32 * 142)(568)  # PROCESSENTRY32W, which starts with its size
    parents = {}
    with suppress(OSError), win32.closing(win32.handle(kernel32.CreateToolhelp32Snapshot, all_processes, 0)) as listing:
        call(kernel32.Process32FirstW, listing, entry)
        while True:
            parents[entry[2]] = entry[8]
            call(kernel32.Process32NextW, listing, entry)
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member and child not in family]
    return family


_end_with_own_status = ctypes.CFUNCTYPE(None)(lambda: _winapi.TerminateProcess(_winapi.GetCurrentProcess(), _OWN_EXIT))


def prepare_driver_process() -> None:
    """Also gives up an administrator's integrity level, so that the loader takes the driver that it is given.

    A driver's `exit(1)`, as after a fatal error of LLVM, would look like a kill, so it gets another status.
    """
    no_error_dialogs, adjust_default, integrity_group = 0x3, 0x80, 0x20
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    kernel32.SetErrorMode(no_error_dialogs)
    ctypes.cdll.ucrtbase._crt_atexit(_end_with_own_status)
    if is_elevated():
        sid = ctypes.create_string_buffer(struct.pack("<2B5xBI", 1, 1, 16, _MEDIUM_INTEGRITY))  # S-1-16-8192
        label = struct.pack("PI0P", ctypes.addressof(sid), integrity_group)
        with suppress(OSError), win32.own_token(adjust_default) as token:
            call(advapi32.SetTokenInformation, token, _TOKEN_INTEGRITY_LEVEL, label, len(label) + len(sid))


class Job:
    """The process and its children are in a job object, and end when this process does, however that ends.

    A virtual environment's python.exe only starts the real one, so its process alone would be the wrong one.
    """

    def __init__(self, command: Sequence[str], *, allocation_limit: int | None = None, **options: Any) -> None:
        limit_job_memory, die_on_exception, kill_on_close = 0x200, 0x400, 0x2000
        extended_limits, suspended, all_access = 9, 0x4, _winapi.PROCESS_ALL_ACCESS
        limits = (ctypes.c_uint64 * 18)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        limits[2] = die_on_exception | kill_on_close | (limit_job_memory if allocation_limit else 0)
        limits[15] = allocation_limit or 0
        self._without_core, self._sampled = 0.0, time.monotonic()
        self._job = win32.handle(kernel32.CreateJobObjectW, None, None)
        call(kernel32.SetInformationJobObject, self._job, extended_limits, limits, ctypes.sizeof(limits))
        self.process: subprocess.Popen[bytes] = subprocess.Popen(command, creationflags=suspended, **options)
        with win32.closing(_winapi.OpenProcess(all_access, False, self.process.pid)) as process:
            try:
                call(kernel32.AssignProcessToJobObject, self._job, process)
            except OSError:
                self.process.kill()
                raise
            win32.ntdll.NtResumeProcess(ctypes.c_void_p(process))

    def _members(self) -> list[int]:
        process_list = 3
        members = (ctypes.c_uint64 * 65)()  # JOBOBJECT_BASIC_PROCESS_ID_LIST: two 32-bit counts, and the ids
        call(kernel32.QueryInformationJobObject, self._job, process_list, members, ctypes.sizeof(members), None)
        return list(members[1 : 1 + (members[0] >> 32)])

    def resident_bytes(self) -> int | None:
        counters = (ctypes.c_uint64 * 9)()  # PROCESS_MEMORY_COUNTERS
        try:
            members = self._members()
        except OSError:
            return None
        total = 0
        for member in members:
            with suppress(OSError), win32.closing(_winapi.OpenProcess(_QUERY_AND_READ, False, member)) as process:
                call(kernel32.K32GetProcessMemoryInfo, process, counters, ctypes.sizeof(counters))
                total += counters[2]
        return total

    def seconds_without_core(self) -> float:
        """Windows keeps no such count. A thread's share of waiting now stands for all the time since the last call."""
        elapsed, waits = time.monotonic() - self._sampled, Counter[int]()
        with suppress(OSError):
            for _ in range(_SAMPLES):
                states = win32.thread_states(self._members())
                waits.update(thread for thread, state in states.items() if state in _READY_TO_RUN)
                time.sleep(_SAMPLE_PAUSE)
        self._without_core += elapsed * max(waits.values(), default=0) / _SAMPLES
        self._sampled = time.monotonic()
        return self._without_core

    def kill(self) -> None:
        call(kernel32.TerminateJobObject, self._job, 1)

    def __del__(self, close: Any = _winapi.CloseHandle) -> None:
        close(self._job)
