"""The bound on the memory of the driver's process, which its parent enforces.

Under RLIMIT_AS or a job object's limit, allocations fail and lavapipe dies as if by a fault of its own. A parent that
watches and kills knows why the process ended.
"""

import os
import threading

from tracetool import system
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

    def watch(self, job: system.Job) -> bool:
        """False if this system does not say how much memory a process has."""
        if job.resident_bytes() is None:
            return False
        threading.Thread(target=self._watch, args=[job], daemon=True).start()
        return True

    def stop(self) -> None:
        self._is_over.set()

    def _watch(self, job: system.Job) -> None:
        while not self._is_over.wait(_PERIOD) and (used := job.resident_bytes()) is not None:
            if used > self.bytes:
                self.is_passed = True
                job.kill()
                break

    def __str__(self) -> str:
        return f"the driver's process passed its memory bound of {self.bytes >> 20:,} MiB, which {VARIABLE} raises"
