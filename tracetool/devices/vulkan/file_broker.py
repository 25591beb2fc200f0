"""Opens a trace's files for the confined driver process, which may open none itself.

The process sends a path over a socket. Its parent answers with an errno, and with a read-only descriptor if that is 0.
"""

import errno
import os
import socket
import stat
import threading

from tracetool.trace import access

_LONGEST_PATH = 4096


def start_broker() -> socket.socket:
    """In the parent. Returns the child's end. The broker ends when every copy of that is closed."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    threading.Thread(target=_serve, args=[ours], daemon=True).start()
    return theirs


def use_broker(descriptor: int) -> None:
    """In the child."""
    connection, lock = socket.socket(fileno=descriptor), threading.Lock()

    def ask(path: str) -> int:
        with lock:
            connection.send(os.fsencode(path))
            answer, files, _, _ = socket.recv_fds(connection, 1, 1)
        if not files:
            number = answer[0] if any(answer) else errno.EMFILE
            raise OSError(number, os.strerror(number), path)
        return files[0]

    access.open_files_with(ask)


def _serve(connection: socket.socket) -> None:
    with connection:
        try:
            while request := connection.recv(_LONGEST_PATH):
                _answer(connection, os.fsdecode(request))
        except (OSError, ValueError):  # The child is gone, or sent what is no path.
            return


def _answer(connection: socket.socket, path: str) -> None:
    try:
        if not access.is_shared(path) or not stat.S_ISREG(os.lstat(path).st_mode):
            raise PermissionError(errno.EACCES, "")
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError as error:
        connection.send(bytes([error.errno or errno.EIO]))
        return
    try:
        socket.send_fds(connection, [b"\0"], [file])
    finally:
        os.close(file)
