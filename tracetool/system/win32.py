"""Calls into Windows's libraries that Python does not wrap."""

import _winapi
import ctypes
import struct
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

assert sys.platform == "win32"

kernel32, advapi32, ntdll = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32", "ntdll"))


def call(function: Any, *arguments: Any, returns: Any = ctypes.c_int) -> int:
    """Integers pass at a pointer's width, which suits every integer argument on 64-bit Windows. 0 raises OSError."""
    function.restype = returns
    result: int | None = function(*(ctypes.c_void_p(each) if isinstance(each, int) else each for each in arguments))
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def handle(function: Any, *arguments: Any) -> int:
    """Calls a function that returns a handle or an address."""
    return call(function, *arguments, returns=ctypes.c_void_p)


@contextmanager
def closing(opened: int) -> Iterator[int]:
    try:
        yield opened
    finally:
        _winapi.CloseHandle(opened)


@contextmanager
def own_token(access: int) -> Iterator[int]:
    token = ctypes.c_size_t()
    call(advapi32.OpenProcessToken, _winapi.GetCurrentProcess(), access, ctypes.byref(token))
    with closing(token.value):
        yield token.value


def thread_states(processes: Container[int]) -> dict[int, int]:
    """The scheduler's state of each thread of these processes, by the thread's id."""
    process_information, too_small = 5, ctypes.c_int32(0xC0000004).value
    process = struct.Struct("<II72xQ168x")  # SYSTEM_PROCESS_INFORMATION: the next one's offset, its threads, its id
    thread = struct.Struct("<48xQ12xI8x")  # SYSTEM_THREAD_INFORMATION, which follow it: the id and the state
    listing = ctypes.create_string_buffer(1 << 20)
    while (status := ntdll.NtQuerySystemInformation(process_information, listing, len(listing), None)) == too_small:
        listing = ctypes.create_string_buffer(2 * len(listing))
    states: dict[int, int] = {}
    start, step = 0, status == 0
    while step:
        step, count, pid = process.unpack_from(listing, start)
        if pid in processes:
            states.update(thread.unpack_from(listing, start + process.size + n * thread.size) for n in range(count))
        start += step
    return states


def token_sid(kind: int) -> str:
    """The text of the SID that starts this process's token information of that kind."""
    token_query = 0x8
    information, size, text = ctypes.create_string_buffer(256), ctypes.c_ulong(), ctypes.c_wchar_p()
    with own_token(token_query) as token:
        call(advapi32.GetTokenInformation, token, kind, information, len(information), ctypes.byref(size))
    call(advapi32.ConvertSidToStringSidW, struct.unpack_from("P", information)[0], ctypes.byref(text))
    sid = str(text.value)
    kernel32.LocalFree(text)
    return sid
