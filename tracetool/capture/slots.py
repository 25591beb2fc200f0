"""The shared memory through which copies leave the application, and the jobs that store what has arrived in it.

It has a fixed number of slots. While the layer fills one, threads hash, compress and store the chunks in the others.
"""

import mmap
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tracetool.capture.helpers import Helper
from tracetool.capture.size_limit import LimitedWriter
from tracetool.capture.snapshots import Chunk
from tracetool.system.transport import SharedMemory
from tracetool.trace.blobs import Cover
from tracetool.trace.data import CHUNK_SIZE, Bytes
from tracetool.trace.frames import HERE, Coder

if TYPE_CHECKING:
    from tracetool.system.forks import ForkServer

SLOT_SIZE = 16 << 20
_JOB_SIZE, _JOB_CHUNKS = 4 << 20, 64
"""Chunks go to a thread together, since a hand-over costs as much as storing a small one."""
_WORTH_HELPERS = 16 << 20
_KEPT_SLOTS = 2
_MOST_CUTS = 1 << 16


class Slots:
    def __init__(self, writer: LimitedWriter, threads: Executor, server: "ForkServer | None", count: int) -> None:
        self._writer, self._threads, self._server = writer, threads, server
        self._helpers: dict[int, Helper] = {}
        """By thread."""
        self._arrived = 0
        self.size = SLOT_SIZE
        if (limit := SharedMemory.largest()) < count * SLOT_SIZE:
            self._server = None
            count, self.size = 1, CHUNK_SIZE * max(min(limit, SLOT_SIZE) // CHUNK_SIZE, 1)
        self.memory = SharedMemory(count * self.size)
        self._slots = np.frombuffer(self.memory.buffer, np.uint8).reshape(count, -1)
        self._jobs: list[list[Future[None]]] = [[] for _ in range(count)]
        self._slot = self._warm = 0
        self._warmed: set[int] = set()
        self._cuts: dict[tuple[int, int], tuple[int, list[Future[None]]]] = {}
        """For each 256 KiB of an allocation: where the latest chunk that started in them did, and its round's jobs."""
        # One thread, since the kernel empties one range of a file at a time. Its jobs do not queue behind the storing.
        self._emptier = ThreadPoolExecutor(1, "empty")

    def take(self) -> tuple[int, Bytes]:
        """A slot and its offset: the first free one, so that the later ones use memory only if the threads lag."""
        self._slot = next(filter(self._is_free, range(len(self._jobs))), (self._slot + 1) % len(self._jobs))
        if not self._is_free(self._slot):
            wait(self._jobs[self._slot])
        self._jobs[self._slot] = []
        return self._slot * self.size, self._slots[self._slot]

    def store(self, arrived: list[tuple[Chunk, slice]]) -> None:
        """Stores the chunks that have arrived, each at its place in the slot that was taken last."""
        first = size = 0
        for end, (_, place) in enumerate(arrived, 1):
            size += place.stop - place.start
            self._arrived += place.stop - place.start
            if size >= _JOB_SIZE or end - first == _JOB_CHUNKS or end == len(arrived):
                self._submit(arrived[first:end])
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

    def close(self) -> None:
        wait([job for jobs in self._jobs for job in jobs])
        for helper in self._helpers.values():
            helper.close()
        self.memory.close()

    def _coder(self) -> Coder:
        thread = threading.get_ident()
        if thread not in self._helpers and self._server and self._arrived >= _WORTH_HELPERS:
            with suppress(OSError):
                self._helpers[thread] = Helper(self._server, self.memory, _JOB_SIZE + 2 * CHUNK_SIZE)
        return self._helpers.get(thread, HERE)

    def _is_free(self, slot: int) -> bool:
        return all(job.done() for job in reversed(self._jobs[slot]))

    def _submit(self, arrived: list[tuple[Chunk, slice]]) -> None:
        slot, earlier = self._slots[self._slot], set[Future[None]]()
        contents = [slot[place] for _, place in arrived]
        covers = [self._cover(chunk, place, earlier) for chunk, place in arrived]

        def store() -> None:
            if earlier:
                wait(earlier)
            digests = self._writer.store_chunks(contents, covers, self._coder())
            for (chunk, _), digest in zip(arrived, digests, strict=True):
                chunk.digest = digest

        self._jobs[self._slot].append(job := self._threads.submit(store))
        for chunk, _ in arrived:
            chunk.job = job

    def _cover(self, chunk: Chunk, place: slice, jobs: set[Future[None]]) -> Cover | None:
        """If these bytes of the allocation last came in a range that is cut elsewhere, they may be stored that way.

        Adds to `jobs` those that store that range.
        """
        if place.stop - place.start < CHUNK_SIZE:
            return None
        if len(self._cuts) >= _MOST_CUTS:
            self._cuts.clear()
        key = chunk.allocation, chunk.start // CHUNK_SIZE
        cut, storing = self._cuts.get(key, (chunk.start, []))
        self._cuts[key] = chunk.start, self._jobs[self._slot]
        offset = (chunk.start - cut) % CHUNK_SIZE
        if not offset or not 0 <= (start := place.start - offset) <= self.size - 2 * CHUNK_SIZE:
            return None
        jobs.update(storing)
        return Cover(self._slots[self._slot, start : start + 2 * CHUNK_SIZE], offset)
