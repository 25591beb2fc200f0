"""Accepts the layer's connections, from the application and its child processes."""

import os
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from tracetool.capture.connection import Connection
from tracetool.capture.recording import Recording
from tracetool.capture.settings import Interruption


class Collector:
    def __init__(
        self, listener: socket.socket, recording: Recording, ending: Callable[[int], Interruption | None]
    ) -> None:
        """`ending` says how a process ended, given its id."""
        self._listener, self._recording, self._ending = listener, recording, ending
        self._served: dict[threading.Thread, socket.socket] = {}
        self.has_connected = threading.Event()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def stop_accepting(self) -> None:
        """Connections that are already queued are still served."""
        self._listener.shutdown(socket.SHUT_RD)
        self._accepting.join()

    def wait(self, seconds: float) -> bool:
        """Whether every connection has ended. For use after `stop_accepting`."""
        for thread in self._served:
            thread.join(seconds)
            if thread.is_alive():
                return False
        return True

    def disconnect(self) -> None:
        """Processes that still run go on without being recorded."""
        for connection in self._served.values():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            process, user, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user not in (os.geteuid(), 0):  # An abstract socket has no permissions of its own.
                connection.close()
                continue
            self.has_connected.set()
            self._served = {thread: open for thread, open in self._served.items() if thread.is_alive()}
            thread = threading.Thread(target=self._serve, args=(connection, process), daemon=True)
            self._served[thread] = connection
            thread.start()

    def _serve(self, connection: socket.socket, process: int) -> None:
        try:
            Connection(connection, self._recording, lambda: self._ending(process)).serve()
        except Exception as error:  # A fault of ours must cost neither the application's run nor the trace so far.
            self._recording.stop(f"tracetool met an internal error, {type(error).__name__}; please report it")
            if os.environ.get("TRACETOOL_DEBUG"):
                raise
