"""The bound on the memory of the driver's process, which its parent enforces.

Under RLIMIT_AS, allocations fail and lavapipe dies as if by a fault of its own. A parent that watches and kills knows
why the process ended.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from tracetool.errors import TracetoolError

VARIABLE = "TRACETOOL_DRIVER_MEMORY"
BASE_MIB = 2048
"""For Python, the driver and its compiler, and the inputs that stay on the device or are read ahead."""
BUFFER_COPIES = 8
"""A buffer is in a message, in upload, device and download memory, and in an answer, some of them twice."""
_PERIOD = 0.05


def base_bound() -> int:
    text = os.environ.get(VARIABLE) or str(BASE_MIB)
    if not text.isdecimal():
        raise TracetoolError(f"{VARIABLE} is {text!r}; give a whole number of MiB, such as {BASE_MIB}")
    return int(text) << 20


class MemoryBound:
    def __init__(self, base: int) -> None:
        self._base = self.bytes = base
        self._is_over = threading.Event()
        self.is_passed = False

    def allow(self, buffer_bytes: int) -> None:
        """Makes room for work on buffers of this size in all. The process keeps its allocations, so it only grows."""
        self.bytes = max(self.bytes, self._base + BUFFER_COPIES * buffer_bytes)

    def watch(self, pid: int, kill: Callable[[], None]) -> bool:
        """False if this system does not say how much memory a process has."""
        try:
            statistics = os.open(f"/proc/{pid}/statm", os.O_RDONLY)
        except OSError:
            return False
        threading.Thread(target=self._watch, args=[statistics, kill], daemon=True).start()
        return True

    def stop(self) -> None:
        self._is_over.set()

    def _watch(self, statistics: int, kill: Callable[[], None]) -> None:
        with suppress(OSError, ValueError):  # The process has ended.
            while not self._is_over.wait(_PERIOD):
                _, resident_pages, *_ = os.pread(statistics, 256, 0).split()
                if int(resident_pages) * os.sysconf("SC_PAGE_SIZE") > self.bytes:
                    self.is_passed = True
                    kill()
                    break
        os.close(statistics)

    def __str__(self) -> str:
        return f"the driver's process passed its memory bound of {self.bytes >> 20:,} MiB, which {VARIABLE} raises"
