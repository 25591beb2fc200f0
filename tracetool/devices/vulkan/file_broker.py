"""Opens a trace's files for the confined driver process, which may open none itself.

The process sends a path over a socket. Its parent answers with an errno, and with a read-only descriptor if that is 0.
"""

import _socket  # `socket` takes ten times as long to import, and a driver's start waits for this module.
import errno
import os
import stat
import struct
import threading
from contextlib import closing, suppress

from tracetool.trace import access

_LONGEST_PATH = 4096
_DESCRIPTOR = struct.Struct("i")


def start_broker() -> int:
    """Starts the broker in the parent, and gives the child's descriptor. It ends when all copies of that close."""
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    threading.Thread(target=_serve, args=[ours], daemon=True).start()
    return theirs.detach()


def use_broker(descriptor: int) -> None:
    """Makes the child open its files through the broker."""
    connection, lock = _socket.socket(fileno=descriptor), threading.Lock()

    def ask(path: str) -> int:
        with lock:
            connection.send(os.fsencode(path))
            answer, attached, _, _ = connection.recvmsg(1, _socket.CMSG_LEN(_DESCRIPTOR.size))
        if not attached:
            number = answer[0] if any(answer) else errno.EMFILE
            raise OSError(number, os.strerror(number), path)
        [(_, _, content)] = attached
        return int(_DESCRIPTOR.unpack(content)[0])

    access.open_files_with(ask)


def _serve(connection: _socket.socket) -> None:
    with closing(connection), suppress(OSError, ValueError):  # The child is gone, or sent what is no path.
        while request := connection.recv(_LONGEST_PATH):
            _answer(connection, os.fsdecode(request))


def _answer(connection: _socket.socket, path: str) -> None:
    try:
        if not access.is_shared(path) or not stat.S_ISREG(os.lstat(path).st_mode):
            raise PermissionError(errno.EACCES, "")
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError as error:
        connection.send(bytes([error.errno or errno.EIO]))
        return
    try:
        connection.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _DESCRIPTOR.pack(file))])
    finally:
        os.close(file)
