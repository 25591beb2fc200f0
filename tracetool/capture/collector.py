"""Accepts the layer's connections, from the application and its child processes."""

import os
import threading
from collections.abc import Callable

from tracetool.capture.connection import Connection
from tracetool.capture.recording import Recording
from tracetool.capture.settings import Interruption
from tracetool.system.transport import Channel, Listener


class Collector:
    def __init__(
        self, listener: Listener, recording: Recording, ending: Callable[[Channel], Interruption | None]
    ) -> None:
        """`ending` says how a process ended, given its channel."""
        self._listener, self._recording, self._ending = listener, recording, ending
        self._served: dict[threading.Thread, Channel] = {}
        self.has_connected = threading.Event()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def stop_accepting(self) -> None:
        """Connections that are already queued are still served."""
        self._listener.stop()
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
        for channel in self._served.values():
            channel.disconnect()

    def _accept(self) -> None:
        while channel := self._listener.accept():
            self.has_connected.set()
            self._served = {thread: open for thread, open in self._served.items() if thread.is_alive()}
            thread = threading.Thread(target=self._serve, args=[channel], daemon=True)
            self._served[thread] = channel
            thread.start()

    def _serve(self, channel: Channel) -> None:
        try:
            Connection(channel, self._recording, lambda: self._ending(channel)).serve()
        except Exception as error:  # A fault of ours must cost neither the application's run nor the trace so far.
            self._recording.stop(f"tracetool met an internal error, {type(error).__name__}; please report it")
            if os.environ.get("TRACETOOL_DEBUG"):
                raise
