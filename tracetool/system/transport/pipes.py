"""Windows: a named pipe, over which a handle to a file mapping is passed. sockets.py says what each name is for."""

import _winapi
import ctypes
import io
import struct
import sys
import threading
import weakref
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO, cast

from tracetool.system import win32

assert sys.platform == "win32"

from tracetool.system.win32 import advapi32, call, kernel32  # noqa: E402

_BUFFER_SIZE = 1 << 18
_TOKEN_USER = 1
_DUPLICATE_QUERY_AND_WAIT = 0x101040
_REJECT_REMOTE_CLIENTS = 0x8


class SharedMemory:
    def __init__(self, size: int) -> None:
        paging_file, access = _winapi.INVALID_HANDLE_VALUE, _winapi.PAGE_READWRITE
        self.mapping = win32.handle(kernel32.CreateFileMappingW, paging_file, None, access, size >> 32, size, None)
        view = win32.handle(kernel32.MapViewOfFile, self.mapping, _winapi.FILE_MAP_WRITE, 0, 0, 0)
        self.buffer = (ctypes.c_ubyte * size).from_address(view)
        weakref.finalize(self.buffer, kernel32.UnmapViewOfFile, ctypes.c_void_p(view)).atexit = False

    @staticmethod
    def largest() -> int:
        return sys.maxsize

    @staticmethod
    def free_pages(address: int, size: int) -> None:
        """The pages of a mapping stay committed for as long as it exists."""

    def close(self) -> None:
        _winapi.CloseHandle(self.mapping)


class _Reader(io.RawIOBase):
    """Keeps a read under way, so that its event can be waited for."""

    def __init__(self, pipe: int, is_disconnected: int) -> None:
        self._pipe, self._is_disconnected = pipe, is_disconnected
        self._reading: Any = None
        self._unread = memoryview(b"")
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def poll(self, milliseconds: int) -> bool:
        if self._unread or self._has_ended:
            return True
        try:
            self._reading = self._reading or _winapi.ReadFile(self._pipe, _BUFFER_SIZE, overlapped=True)[0]
            event = _winapi.WaitForMultipleObjects([self._is_disconnected, self._reading.event], False, milliseconds)
            if event == _winapi.WAIT_TIMEOUT:
                return False
            self._has_ended = event == _winapi.WAIT_OBJECT_0
            if not self._has_ended:
                self._reading.GetOverlappedResult(True)
                self._unread, self._reading = memoryview(self._reading.getbuffer()), None
        except OSError:  # The other end has closed, and all that it wrote has been read.
            self._has_ended = True
        return True

    def readinto(self, target: Any) -> int:
        while not self._unread and not self._has_ended:
            self.poll(_winapi.INFINITE)
        part, self._unread = self._unread[: len(target)], self._unread[len(target) :]
        target[: len(part)] = part
        return len(part)

    def close(self) -> None:
        if self._reading:
            with suppress(OSError):
                self._reading.cancel()
                self._reading.GetOverlappedResult(True)
        self._reading = None
        super().close()


class Channel:
    def __init__(self, pipe: int) -> None:
        self._pipe, self._peer = pipe, 0
        process = ctypes.c_ulong()
        with suppress(OSError):  # It may have ended already.
            call(kernel32.GetNamedPipeClientProcessId, pipe, ctypes.byref(process))
            self._peer = _winapi.OpenProcess(_DUPLICATE_QUERY_AND_WAIT, False, process.value)
            weakref.finalize(self, _winapi.CloseHandle, self._peer).atexit = False
        self.process = process.value
        self._is_disconnected = _new_event(self)
        self._reader = _Reader(pipe, self._is_disconnected)
        self.stream = cast(BinaryIO, io.BufferedReader(self._reader))

    def poll(self, milliseconds: int) -> bool:
        return self._reader.poll(milliseconds)

    def send(self, content: bytes, memory: SharedMemory | None = None) -> None:
        try:
            ours, same_access = _winapi.GetCurrentProcess(), _winapi.DUPLICATE_SAME_ACCESS
            theirs = _winapi.DuplicateHandle(ours, memory.mapping, self._peer, 0, False, same_access) if memory else 0
            writing, _ = _winapi.WriteFile(self._pipe, struct.pack("<2Q", len(content), theirs) + content, True)
            if not _finishes(writing, self._is_disconnected):
                raise ConnectionAbortedError
        except OSError as error:
            raise ConnectionError from error

    def returncode(self, seconds: float) -> int | None:
        if self._peer and _winapi.WaitForSingleObject(self._peer, int(1000 * seconds)) == _winapi.WAIT_OBJECT_0:
            return _winapi.GetExitCodeProcess(self._peer)
        return None

    def disconnect(self) -> None:
        call(kernel32.SetEvent, self._is_disconnected)

    def close(self) -> None:
        self.stream.close()
        _winapi.CloseHandle(self._pipe)


class Listener:
    """A pipe has no queue of connections, so a thread keeps one."""

    def __init__(self, name: str) -> None:
        self._path = rf"\\.\pipe\{name}"
        self._descriptor = ctypes.c_void_p()
        only_this_user = f"D:P(A;;GA;;;{win32.token_sid(_TOKEN_USER)})"
        parse = advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
        call(parse, only_this_user, 1, ctypes.byref(self._descriptor), None)
        self._is_stopping = _new_event(self)
        self._channels: SimpleQueue[Channel | None] = SimpleQueue()
        self._has_connected = threading.Event()
        first = self._new_pipe(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE)
        self._thread = threading.Thread(target=self._listen, args=[first], daemon=True)
        self._thread.start()

    def poll(self, milliseconds: int) -> bool:
        return self._has_connected.wait(milliseconds / 1000)

    def accept(self) -> Channel | None:
        return self._channels.get()

    def stop(self) -> None:
        call(kernel32.SetEvent, self._is_stopping)
        self._thread.join()

    def close(self) -> None:
        self.stop()
        while not self._channels.empty():
            if channel := self._channels.get():
                channel.close()
        self._channels.put(None)
        kernel32.LocalFree(self._descriptor)
        self._descriptor = ctypes.c_void_p()

    def _new_pipe(self, flags: int = 0) -> int:
        attributes = (ctypes.c_size_t * 3)(24, self._descriptor.value or 0)  # SECURITY_ATTRIBUTES
        flags |= _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED
        limits = _winapi.PIPE_UNLIMITED_INSTANCES, _BUFFER_SIZE, _BUFFER_SIZE, 0
        return _winapi.CreateNamedPipe(self._path, flags, _REJECT_REMOTE_CLIENTS, *limits, ctypes.addressof(attributes))

    def _listen(self, pipe: int) -> None:
        try:
            while self._is_connected(pipe):
                # The next one first, since the name would vanish with the last pipe that has it.
                connected, pipe = pipe, self._new_pipe()
                self._channels.put(Channel(connected))
                self._has_connected.set()
        finally:
            _winapi.CloseHandle(pipe)
            self._channels.put(None)

    def _is_connected(self, pipe: int) -> bool:
        try:
            return _finishes(_winapi.ConnectNamedPipe(pipe, overlapped=True), self._is_stopping)
        except OSError as error:
            if error.winerror != _winapi.ERROR_NO_DATA:  # A client came and went, and what it wrote is still there.
                raise
            return True


def _new_event(owner: object) -> int:
    event = win32.handle(kernel32.CreateEventW, None, True, False, None)
    weakref.finalize(owner, _winapi.CloseHandle, event).atexit = False
    return event


def _finishes(operation: Any, unless: int) -> bool:
    """Waits for an overlapped operation, and cancels it if the event `unless` is set first."""
    if _winapi.WaitForMultipleObjects([operation.event, unless], False, _winapi.INFINITE) != _winapi.WAIT_OBJECT_0:
        operation.cancel()
    return bool(operation.GetOverlappedResult(True)[1] != _winapi.ERROR_OPERATION_ABORTED)
