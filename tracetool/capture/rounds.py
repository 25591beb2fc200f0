"""Copies bytes out of the application, in rounds: the layer runs some steps, copies ranges between them, and answers.

A round fills one slot of a fixed amount of shared memory, so a range of any size passes through in pieces. While the
layer fills the next slot, other threads hash, compress and store the chunks in this one.
"""

import mmap
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from tracetool.capture import protocol
from tracetool.capture.regions import Region
from tracetool.capture.size_limit import LimitedWriter
from tracetool.errors import UnsupportedError
from tracetool.system.transport import SharedMemory
from tracetool.trace.data import CHUNK_SIZE, Bytes, Data, chunk_slices

SLOT_SIZE = 16 << 20
_JOB_SIZE = 2 << 20
_KEPT_SLOTS = 2
_COPY_ALIGNMENT = 64

Exchange = Callable[[list[int], SharedMemory | None], protocol.Done]
"""Sends the layer an order, perhaps with the shared memory, and gives its answer."""


class RoundError(Exception):
    """The layer could not carry out a round."""

    def __init__(self, result: int) -> None:
        super().__init__(f"the device reported {protocol.error_name(result)}")
        self.result = protocol.signed(result)


class HostActivity(NamedTuple):
    """How many of the layer's answers so far said that other threads of the application had run."""

    runs: int = 0
    runs_after_mapping: int = 0
    """Those at which memory had been mapped that the batch does not list as mapped."""


class _Job:
    """Chunks for one thread to store. Small ones go together, since a hand-over costs as much as storing one."""

    def __init__(self) -> None:
        self.chunks: list[Bytes] = []
        self.size = 0
        self.digests: Future[list[bytes]]


class Snapshot:
    """A copy of a region's content, on its way into the trace."""

    def __init__(self, size: int) -> None:
        self.size = self.missing = size
        self.chunks: list[tuple[_Job, int]] = []
        self.host_activity = HostActivity()
        """When its last byte had been copied."""
        self._data: Data | None = None

    @staticmethod
    def of(stored: Data, host_activity: HostActivity) -> "Snapshot":
        snapshot = Snapshot(stored.size)
        snapshot.missing, snapshot._data, snapshot.host_activity = 0, stored, host_activity
        return snapshot

    @property
    def is_stored(self) -> bool:
        return not self.missing and all(job.digests.done() for job, _ in self.chunks)

    def data(self, writer: LimitedWriter) -> Data:
        if self._data is None:
            self._data = writer.join([job.digests.result()[place] for job, place in self.chunks], self.size)
            self.chunks = []
        return self._data


class _Delivery(NamedTuple):
    place: slice
    """In the slot."""
    gaps: list[slice]
    """What no copy fills."""
    receive: Callable[[Bytes], None]


class Rounds:
    def __init__(self, exchange: Exchange, writer: LimitedWriter, threads: Executor, slots: int) -> None:
        self._exchange, self._writer, self._threads = exchange, writer, threads
        self._slot_size = SLOT_SIZE
        if (limit := SharedMemory.largest()) < slots * SLOT_SIZE:
            slots, self._slot_size = 1, CHUNK_SIZE * max(min(limit, SLOT_SIZE) // CHUNK_SIZE, 1)
        memory = SharedMemory(slots * self._slot_size)
        self._unsent: SharedMemory | None = memory
        self._slots = np.frombuffer(memory.buffer, np.uint8).reshape(slots, -1)
        self._jobs: list[list[_Job]] = [[] for _ in range(slots)]
        self._slot = self._used = self._warm = 0
        self._warmed: set[int] = set()
        # One thread, since the kernel empties one range of a file at a time. Its jobs do not queue behind the storing.
        self._emptier = ThreadPoolExecutor(1, "empty")
        self._copies: list[int] = []
        self._deliveries: list[_Delivery] = []
        self.position = 0
        """How many steps of the batch run before the next copy."""
        self.finished = 0
        """How many are known to have run."""
        self.host_activity = HostActivity()

    def warm_up(self, size: int) -> None:
        """Has the kernel find pages for `size` more bytes now, which is slow, rather than while the layer waits."""
        part = self._slots.reshape(-1)[self._warm : self._warm + size : mmap.PAGESIZE]
        self._warm += size
        if part.size:
            self._warmed.update(range(_KEPT_SLOTS, min(-(-self._warm // self._slot_size), len(self._jobs))))
            self._threads.submit(part.max)

    def cool_down(self) -> None:
        """Frees the pages of `warm_up` after their use. Left to the end, that would delay the exit."""
        for slot in list(filter(self._is_free, self._warmed)) if self._unsent is None else ():
            self._warmed.remove(slot)
            self._jobs[slot] = [job := _Job()]
            job.digests = self._emptier.submit(self._empty, slot)

    def start_batch(self) -> None:
        self.position = self.finished = 0

    def store(self, region: Region) -> Snapshot:
        """Orders a copy of the region, as it is at `position`, into the trace."""
        snapshot = Snapshot(region.size)

        def receive(content: Bytes) -> None:
            jobs = self._jobs[self._slot]
            for part in chunk_slices(content.size):
                if not jobs or jobs[-1].size >= _JOB_SIZE:
                    jobs.append(_Job())
                snapshot.chunks.append((jobs[-1], len(jobs[-1].chunks)))
                jobs[-1].chunks.append(content[part])
                jobs[-1].size += part.stop - part.start
            snapshot.missing -= content.size
            snapshot.host_activity = self.host_activity

        self._order(region, receive)
        return snapshot

    def read_into(self, region: Region, out: Bytes) -> None:
        """Fetches the region at once, and keeps it out of the trace."""

        def receive(content: Bytes) -> None:
            nonlocal out
            out[: content.size] = content
            out = out[content.size :]

        self._order(region, receive)
        self.run()

    def run(self) -> None:
        """Has the layer run the steps before `position`, and make the copies ordered so far."""
        if not self._deliveries and self.finished == self.position:
            return
        self._take_slot()
        order = [protocol.ROUND, self._slot * self._slot_size, self._used, *self._copies, self.position, 0, 0, 0, 0, 0]
        deliveries, self._deliveries, self._copies, self._used = self._deliveries, [], [], 0
        if result := self.ask(order):
            raise RoundError(result)
        self.finished = self.position
        for place, gaps, receive in deliveries:
            content = self._slots[self._slot, place]
            for gap in gaps:
                content[gap] = 0
            receive(content)
        for job in self._jobs[self._slot]:
            job.digests = self._threads.submit(self._store_chunks, job.chunks)

    def lend(self, size: int) -> tuple[int, Bytes]:
        """Shared memory and its offset, for one order that is no round."""
        if size > self._slot_size:
            raise UnsupportedError(f"{size:,} bytes are too many to share with the application at once")
        self._take_slot()
        return self._slot * self._slot_size, self._slots[self._slot, :size]

    def ask(self, order: list[int]) -> int:
        done = self._exchange(order, self._unsent)
        self.close()
        if done.other_threads_ran:
            runs, runs_after_mapping = self.host_activity
            self.host_activity = HostActivity(runs + 1, runs_after_mapping + done.has_mapped)
        return done.result

    def close(self) -> None:
        if self._unsent is not None:
            self._unsent.close()
            self._unsent = None

    def _is_free(self, slot: int) -> bool:
        return all(job.digests.done() for job in self._jobs[slot])

    def _take_slot(self) -> None:
        """Takes the first free slot, so that the later ones use memory only if the threads fall behind."""
        self._slot = next(filter(self._is_free, range(len(self._jobs))), (self._slot + 1) % len(self._jobs))
        wait([job.digests for job in self._jobs[self._slot]])
        self._jobs[self._slot] = []

    def _order(self, region: Region, receive: Callable[[Bytes], None]) -> None:
        start = 0
        while start < region.size:
            room = self._slot_size - self._used
            size = region.size - start if region.size - start <= room else room - room % CHUNK_SIZE
            if not size:
                self.run()
                continue
            gaps, end = [], 0
            for buffer, source, target, length, layout in region.sources(start, start + size):
                self._copies += (self.position, buffer, source, self._used + target, length, layout)
                if end < target:
                    gaps.append(slice(end, target))
                end = target + length
            if end < size:
                gaps.append(slice(end, size))
            self._deliveries.append(_Delivery(slice(self._used, self._used + size), gaps, receive))
            self._used += size + -size % _COPY_ALIGNMENT
            start += size

    def _empty(self, slot: int) -> list[bytes]:
        SharedMemory.free_pages(self._slots[slot].ctypes.data, self._slot_size)
        return []

    def _store_chunks(self, chunks: list[Bytes]) -> list[bytes]:
        return [self._writer.store_chunk(chunk) for chunk in chunks]
