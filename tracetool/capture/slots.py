"""The shared memory through which copies leave the application, and the jobs that store what has arrived in it.

It has a fixed number of slots. While the layer fills one, threads hash, compress and store the chunks in the others.
"""

import mmap
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait

import numpy as np

from tracetool.capture.size_limit import LimitedWriter
from tracetool.capture.snapshots import Chunk
from tracetool.system.transport import SharedMemory
from tracetool.trace.data import CHUNK_SIZE, Bytes

SLOT_SIZE = 16 << 20
_JOB_SIZE, _JOB_CHUNKS = 2 << 20, 32
"""Chunks go to a thread together, since a hand-over costs as much as storing a small one."""
_KEPT_SLOTS = 2


class Slots:
    def __init__(self, writer: LimitedWriter, threads: Executor, count: int) -> None:
        self._writer, self._threads = writer, threads
        self.size = SLOT_SIZE
        if (limit := SharedMemory.largest()) < count * SLOT_SIZE:
            count, self.size = 1, CHUNK_SIZE * max(min(limit, SLOT_SIZE) // CHUNK_SIZE, 1)
        self.memory = SharedMemory(count * self.size)
        self._slots = np.frombuffer(self.memory.buffer, np.uint8).reshape(count, -1)
        self._jobs: list[list[Future[None]]] = [[] for _ in range(count)]
        self._slot = self._warm = 0
        self._warmed: set[int] = set()
        # One thread, since the kernel empties one range of a file at a time. Its jobs do not queue behind the storing.
        self._emptier = ThreadPoolExecutor(1, "empty")

    def take(self) -> tuple[int, Bytes]:
        """A slot and its offset: the first free one, so that the later ones use memory only if the threads lag."""
        self._slot = next(filter(self._is_free, range(len(self._jobs))), (self._slot + 1) % len(self._jobs))
        if not self._is_free(self._slot):
            wait(self._jobs[self._slot])
        self._jobs[self._slot] = []
        return self._slot * self.size, self._slots[self._slot]

    def store(self, arrived: list[tuple[Chunk, Bytes]]) -> None:
        """The contents lie in the slot that was taken last."""
        first = size = 0
        for end, (_, content) in enumerate(arrived, 1):
            size += content.size
            if size >= _JOB_SIZE or end - first == _JOB_CHUNKS or end == len(arrived):
                self._jobs[self._slot].append(job := self._threads.submit(self._store, arrived[first:end]))
                for chunk, _ in arrived[first:end]:
                    chunk.job = job
                first, size = end, 0

    def warm_up(self, size: int) -> None:
        """Has the kernel find pages for `size` more bytes now, which is slow, rather than while the layer waits."""
        part = self._slots.reshape(-1)[self._warm : self._warm + size : mmap.PAGESIZE]
        self._warm += size
        if part.size:
            self._warmed.update(range(_KEPT_SLOTS, min(-(-self._warm // self.size), len(self._jobs))))
            self._threads.submit(part.max)

    def cool_down(self) -> None:
        """Frees the pages of `warm_up` after their use. Left to the end, that would delay the exit."""
        for slot in list(filter(self._is_free, self._warmed)):
            self._warmed.remove(slot)
            self._jobs[slot] = [self._emptier.submit(SharedMemory.free_pages, self._slots[slot].ctypes.data, self.size)]

    def _is_free(self, slot: int) -> bool:
        return all(job.done() for job in reversed(self._jobs[slot]))

    def _store(self, arrived: list[tuple[Chunk, Bytes]]) -> None:
        digests = self._writer.store_chunks([content for _, content in arrived])
        for (chunk, _), digest in zip(arrived, digests, strict=True):
            chunk.digest = digest
