"""Getting bytes out of the application, in rounds: the layer runs some steps, copies ranges between them, and answers.

A round fills one slot of a fixed amount of shared memory, so a range of any size passes through in pieces. While the
layer fills the next slot, other threads hash, compress and store the chunks in this one.
"""

import mmap
import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from typing import NamedTuple

import numpy as np

from tracetool.capture import protocol
from tracetool.capture.regions import Region
from tracetool.trace.data import CHUNK_SIZE, Bytes, Data, chunk_slices
from tracetool.trace.writer import TraceWriter

SLOT_SIZE = 16 << 20
SLOTS = 4
_CHUNKS_PER_JOB = 4
_COPY_ALIGNMENT = 64

Exchange = Callable[[list[int], int | None], int]
"""Sends the layer an order, perhaps with a file, and gives the VkResult of carrying it out."""


class RoundError(Exception):
    """The layer could not carry out a round."""


class Reading:
    """A region's content, on its way into the trace."""

    def __init__(self, size: int) -> None:
        self.size = self.missing = size
        self.jobs: list[Future[list[bytes]]] = []
        self._data: Data | None = None

    @property
    def is_stored(self) -> bool:
        return not self.missing and all(job.done() for job in self.jobs)

    def data(self, writer: TraceWriter) -> Data:
        if self._data is None:
            self._data = writer.join([digest for job in self.jobs for digest in job.result()], self.size)
            self.jobs = []
        return self._data


class _Delivery(NamedTuple):
    place: slice
    """In the slot."""
    padding: int
    receive: Callable[[Bytes], None]


class Rounds:
    def __init__(self, exchange: Exchange, writer: TraceWriter, threads: Executor) -> None:
        self._exchange, self._writer, self._threads = exchange, writer, threads
        self._file: int | None = os.memfd_create("tracetool")
        os.ftruncate(self._file, SLOTS * SLOT_SIZE)
        self._slots = np.frombuffer(mmap.mmap(self._file, 0), np.uint8).reshape(SLOTS, SLOT_SIZE)
        self._jobs: list[list[Future[list[bytes]]]] = [[] for _ in range(SLOTS)]
        self._slot = self._used = 0
        self._copies: list[int] = []
        self._deliveries: list[_Delivery] = []
        self.position = 0
        """How many steps of the batch run before the next copy."""
        self.finished = 0
        """How many are known to have run."""

    def start_batch(self) -> None:
        self.position = self.finished = 0

    def store(self, region: Region) -> Reading:
        """Orders a copy of the region, as it is at `position`, into the trace."""
        reading = Reading(region.size)

        def receive(content: Bytes) -> None:
            for start in range(0, content.size, _CHUNKS_PER_JOB * CHUNK_SIZE):
                job = self._threads.submit(self._store_chunks, content[start : start + _CHUNKS_PER_JOB * CHUNK_SIZE])
                reading.jobs.append(job)
                self._jobs[self._slot].append(job)
            reading.missing -= content.size

        self._order(region, receive)
        return reading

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
        wait(self._jobs[self._slot])
        self._jobs[self._slot] = []
        order = [protocol.ROUND, self._slot * SLOT_SIZE, self._used, *self._copies, self.position, 0, 0, 0, 0]
        deliveries, self._deliveries, self._copies, self._used = self._deliveries, [], [], 0
        result = self._exchange(order, self._file)
        self.close()
        if result:
            raise RoundError(protocol.error_name(result))
        self.finished = self.position
        for place, padding, receive in deliveries:
            content = self._slots[self._slot, place]
            content[:padding] = 0
            receive(content)
        self._slot = (self._slot + 1) % SLOTS

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _order(self, region: Region, receive: Callable[[Bytes], None]) -> None:
        start = 0
        while start < region.size:
            room = SLOT_SIZE - self._used
            size = region.size - start if region.size - start <= room else room - room % CHUNK_SIZE
            if not size:
                self.run()
                continue
            for buffer, source, target, length in region.sources(start, start + size):
                self._copies += (self.position, buffer, source, self._used + target, length)
            padding = 0 if start else region.spans[0].start - region.start
            self._deliveries.append(_Delivery(slice(self._used, self._used + size), padding, receive))
            self._used += size + -size % _COPY_ALIGNMENT
            start += size

    def _store_chunks(self, content: Bytes) -> list[bytes]:
        return [self._writer.store_chunk(content[part]) for part in chunk_slices(content.size)]
