"""Linux: an abstract socket, over which a memfd is passed. pipes.py has the same names."""

import ctypes
import mmap
import os
import resource
import select
import socket
import struct
import sys
from contextlib import suppress
from typing import BinaryIO

assert sys.platform != "win32"

_MFD_CLOEXEC = 1


def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


class SharedMemory:
    def __init__(self, size: int) -> None:
        # Builds of Python for old C libraries, such as conda-forge's, have no os.memfd_create.
        self.file: int = _libc().memfd_create(b"tracetool", _MFD_CLOEXEC)
        if self.file < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        os.ftruncate(self.file, size)
        self.buffer = mmap.mmap(self.file, 0)

    @staticmethod
    def largest() -> int:
        """A limit on the size of files holds for this one too."""
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        return limit if limit >= 0 else sys.maxsize

    @staticmethod
    def free_pages(address: int, size: int) -> None:
        """Frees pages through ctypes, since `mmap.madvise` keeps the GIL."""
        _libc().madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_REMOVE)

    def close(self) -> None:
        """Closes the file, so that the memory can no longer be sent. `buffer` stays."""
        os.close(self.file)


class Channel:
    def __init__(self, connection: socket.socket, process: int = 0) -> None:
        self.process = process
        self.stream: BinaryIO = connection.makefile("rb")
        self._socket = connection
        self._input = select.poll()
        self._input.register(connection, select.POLLIN)

    def poll(self, milliseconds: int) -> bool:
        """Whether more bytes or the end have come."""
        return bool(self._input.poll(milliseconds))

    def send(self, content: bytes, memory: SharedMemory | None = None) -> None:
        """Raises ConnectionError if the other end has closed."""
        sent = socket.send_fds(self._socket, [content], [memory.file]) if memory else 0
        self._socket.sendall(content[sent:])

    def returncode(self, seconds: float) -> int | None:
        """The status of the process at the other end, if it ends within that time. Linux tells only its parent."""
        return None

    def disconnect(self) -> None:
        """Ends the stream for the thread that reads it. Another thread calls this."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.stream.close()
        self._socket.close()


class Listener:
    """Accepts connections from this user's processes only. They can connect at once, before any `accept`."""

    def __init__(self, name: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(f"\0{name}")
        self._socket.listen(socket.SOMAXCONN)

    def poll(self, milliseconds: int) -> bool:
        connections = select.poll()
        connections.register(self._socket, select.POLLIN)
        return bool(connections.poll(milliseconds))

    def accept(self) -> Channel | None:
        """None after `stop`, once the connections that came before it have been taken."""
        while True:
            try:
                connection, _ = self._socket.accept()
            except OSError:
                return None
            process, user, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user in (os.geteuid(), 0):  # An abstract socket has no permissions of its own.
                return Channel(connection, process)
            connection.close()

    def stop(self) -> None:
        self._socket.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        self._socket.close()
