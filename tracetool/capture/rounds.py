"""Copies bytes out of the application, in rounds: the layer runs some steps, copies ranges between them, and answers.

A round fills one slot of shared memory, so a range of any size passes through in pieces. A region that has shadows
goes to the scratch block on the device instead, and further rounds fetch those of its chunks that have changed.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tracetool.capture import protocol
from tracetool.capture.regions import Region
from tracetool.capture.shadows import BLOCK_SIZE, GROUPS_IN_A_CHUNK, PAGES_IN_A_BLOCK, Shadows
from tracetool.capture.slots import Slots
from tracetool.capture.snapshots import Chunk, HostActivity, Snapshot
from tracetool.errors import UnsupportedError
from tracetool.system.transport import SharedMemory
from tracetool.trace.data import CHUNK_SIZE, Bytes

_COPY_ALIGNMENT = 64
_FLAG_SIZE = 4 * GROUPS_IN_A_CHUNK
_FLAGS_SIZE = 2 * PAGES_IN_A_BLOCK * _FLAG_SIZE
"""At the start of the scratch block. A region with shadows has a whole chunk for each that is less."""
_TRIAL_CHUNKS = 128

Exchange = Callable[[list[int], SharedMemory | None], protocol.Done]
"""Sends the layer an order, perhaps with the shared memory, and gives its answer."""

_Receiver = Callable[[Bytes, slice], None]
"""Is given a slot, and the place of some bytes that have arrived in it."""


class RoundError(Exception):
    """The layer could not carry out a round."""

    def __init__(self, result: int) -> None:
        super().__init__(f"the device reported {protocol.error_name(result)}")
        self.result = protocol.signed(result)


class _Delivery(NamedTuple):
    place: slice
    """In the slot."""
    gaps: list[slice]
    """What no copy fills."""
    receive: _Receiver


class _Comparison(NamedTuple):
    snapshot: Snapshot
    region: Region
    start: int
    """In the region."""
    size: int
    pages: range
    held_at: int


class Rounds:
    def __init__(self, exchange: Exchange, slots: Slots) -> None:
        self._exchange, self.slots = exchange, slots
        self._unsent: SharedMemory | None = slots.memory
        self._shadows = Shadows(self.ask, self._try_shader)
        self._copies: list[int] = []
        self._deliveries: list[_Delivery] = []
        self._arrived: list[tuple[Chunk, slice]] = []
        self._comparisons: list[_Comparison] = []
        self._used = self._held = self._flag_count = self._flags_at = 0
        """Of the slot; of the scratch block; and the place in the slot that is kept for the flags."""
        self.position = 0
        """How many steps of the batch run before the next copy."""
        self.finished = 0
        """How many are known to have run."""
        self.host_activity = HostActivity()

    def start_batch(self, most_blocks: int) -> None:
        self.position = self.finished = 0
        self._shadows.start_batch(most_blocks)

    def rest(self) -> None:
        if self._unsent is None:
            self.slots.cool_down()

    def store(self, region: Region) -> Snapshot:
        """Orders a copy of the region, as it is at `position`, into the trace."""
        snapshot = Snapshot(region.size)

        def receive(_: Bytes, place: slice) -> None:
            for start in range(place.start, place.stop, CHUNK_SIZE):
                chunk = Chunk(region.spans[0].allocation, region.start + len(snapshot.chunks) * CHUNK_SIZE)
                snapshot.chunks.append(chunk)
                self._arrived.append((chunk, slice(start, min(start + CHUNK_SIZE, place.stop))))
            snapshot.missing -= place.stop - place.start
            snapshot.host_activity = self.host_activity

        if runs := self._shadows.pages_of(region):
            self._order_comparisons(region, runs, snapshot)
        else:
            self._order(region, receive)
        return snapshot

    def read_into(self, region: Region, out: Bytes) -> None:
        """Fetches the region at once, and keeps it out of the trace."""

        def receive(slot: Bytes, place: slice) -> None:
            nonlocal out
            out[: place.stop - place.start] = slot[place]
            out = out[place.stop - place.start :]

        self._order(region, receive)
        self.run()

    def run(self) -> None:
        """Has the layer run the steps before `position`, and make the copies ordered so far."""
        if self._comparisons:
            self._run_comparisons()
        elif self._deliveries or self.finished != self.position:
            self._run_round()

    def lend(self, size: int) -> tuple[int, Bytes]:
        """Shared memory and its offset, for one order that is no round."""
        if size > self.slots.size:
            raise UnsupportedError(f"{size:,} bytes are too many to share with the application at once")
        offset, slot = self.slots.take()
        return offset, slot[:size]

    def ask(self, order: list[int]) -> int:
        done = self._exchange(order, self._unsent)
        self._unsent = None
        if done.other_threads_ran:
            runs, runs_after_mapping = self.host_activity
            self.host_activity = HostActivity(runs + 1, runs_after_mapping + done.has_mapped)
        return done.result

    def _copy(self, kind: int, source: int, target: int, size: int, first: int = 0, second: int = 0) -> None:
        self._copies += (self.position, kind, source, target, size, first, second)

    def _deliver(self, size: int, gaps: list[slice], receive: _Receiver) -> None:
        self._deliveries.append(_Delivery(slice(self._used, self._used + size), gaps, receive))
        self._used += size + -size % _COPY_ALIGNMENT

    def _run_round(self) -> Bytes:
        """Returns the slot."""
        offset, slot = self.slots.take()
        self._copy(protocol.NOTHING, 0, 0, 0)
        order = [protocol.ROUND, offset, self._used, *self._copies]
        deliveries, self._deliveries, self._copies, self._used = self._deliveries, [], [], 0
        if result := self.ask(order):
            raise RoundError(result)
        self.finished = self.position
        for place, gaps, receive in deliveries:
            for gap in gaps:
                slot[place][gap] = 0
            receive(slot, place)
        self.slots.store(self._arrived)
        self._arrived = []
        return slot

    def _order(self, region: Region, receive: _Receiver) -> None:
        start = 0
        while start < region.size:
            room = self.slots.size - self._used
            size = region.size - start if region.size - start <= room else room - room % CHUNK_SIZE
            if not size:
                self.run()
                continue
            gaps, end = [], 0
            for buffer, source, target, length, layout in region.sources(start, start + size):
                self._copy(protocol.READ, source, self._used + target, length, buffer, layout)
                if end < target:
                    gaps.append(slice(end, target))
                end = target + length
            if end < size:
                gaps.append(slice(end, size))
            self._deliver(size, gaps, receive)
            start += size

    def _order_comparisons(self, region: Region, runs: list[range], snapshot: Snapshot) -> None:
        start = 0
        for rest in runs:
            while rest:
                pages = rest[: self._make_room_to_compare()]
                rest, size = rest[len(pages) :], min(len(pages) * CHUNK_SIZE, region.size - start)
                for buffer, source, target, length, _ in region.sources(start, start + size):
                    self._copy(protocol.HOLD, source, self._held + target, length, buffer)
                block, page = divmod(pages.start, PAGES_IN_A_BLOCK)
                flags = self._flag_count * _FLAG_SIZE
                self._copy(protocol.COMPARE, self._held, page * CHUNK_SIZE, size, 1 + block, flags)
                self._comparisons.append(_Comparison(snapshot, region, start, size, pages, self._held))
                self._held += size + -size % _COPY_ALIGNMENT
                self._flag_count += len(pages)
                start += size

    def _make_room_to_compare(self) -> int:
        """Returns for how many chunks there is some."""
        if self._comparisons and BLOCK_SIZE - self._held < CHUNK_SIZE:
            self.run()
        if not self._comparisons:
            if self.slots.size - self._used < _FLAGS_SIZE:
                self.run()
            self._copy(protocol.FILL, 0, 0, _FLAGS_SIZE)
            self._flags_at, self._used = self._used, self._used + _FLAGS_SIZE
            self._held, self._flag_count = _FLAGS_SIZE, 0
        return (BLOCK_SIZE - self._held) // CHUNK_SIZE

    def _try_shader(self) -> bool:
        """Changes one word of each chunk, for each of the shader's lanes and steps in turn, and changes it back."""
        self.run()
        size, stride = _TRIAL_CHUNKS * CHUNK_SIZE, CHUNK_SIZE + CHUNK_SIZE // _TRIAL_CHUNKS + 16
        self._copy(protocol.FILL, 0, 0, _FLAGS_SIZE + size)
        self._copy(protocol.COMPARE, _FLAGS_SIZE, 0, size, 1, 0)
        for turn, is_set in ((1, True), (2, False)):
            for chunk in range(_TRIAL_CHUNKS):
                self._copy(protocol.FILL, is_set << chunk % 32, _FLAGS_SIZE + chunk * stride + chunk % 4 * 4, 4)
            self._copy(protocol.COMPARE, _FLAGS_SIZE, 0, size, 1, turn * _TRIAL_CHUNKS * _FLAG_SIZE)
        self._used = _FLAGS_SIZE
        return all(self._run_for_flags(0, 3 * _TRIAL_CHUNKS)[_TRIAL_CHUNKS:])

    def _run_for_flags(self, place: int, count: int) -> bytes:
        """For each chunk that the round compares, 1 if it has changed. They pass through this place in the slot."""
        size = count * _FLAG_SIZE
        self._copy(protocol.FETCH, 0, place, size)
        return self._run_round()[place : place + size].reshape(count, -1).any(axis=1).tobytes()

    def _run_comparisons(self) -> None:
        comparisons, self._comparisons = self._comparisons, []
        flags = self._run_for_flags(self._flags_at, self._flag_count)
        host_activity, known, first = self.host_activity, self._shadows.chunks, 0
        for each in comparisons:
            pages = slice(each.pages.start, each.pages.stop)
            changed, first = flags[first : first + len(each.pages)], first + len(each.pages)
            if not all(known[pages]):
                changed = bytes(flag or not chunk for flag, chunk in zip(changed, known[pages], strict=True))
            for run in re.finditer(b"\1+", changed):
                self._fetch(each, *run.span())
            each.snapshot.chunks += filter(None, known[pages])
        if self._deliveries:
            self._run_round()
        for each in comparisons:
            each.snapshot.missing -= each.size
            each.snapshot.host_activity = host_activity

    def _fetch(self, comparison: _Comparison, first: int, end: int) -> None:
        """Orders these of its chunks, which become the content of their pages."""
        span, base = comparison.region.spans[0], comparison.region.start + comparison.start
        while first < end:
            if self.slots.size - self._used < CHUNK_SIZE:
                self._run_round()
            numbers = range(first, min(end, first + (self.slots.size - self._used) // CHUNK_SIZE))
            chunks = [Chunk(span.allocation, base + number * CHUNK_SIZE) for number in numbers]
            self._shadows.chunks[comparison.pages[first] : comparison.pages[first] + len(chunks)] = chunks
            size = min(numbers.stop * CHUNK_SIZE, comparison.size) - first * CHUNK_SIZE
            self._copy(protocol.FETCH, comparison.held_at + first * CHUNK_SIZE, self._used, size)
            padding = span.start - chunks[0].start
            self._deliver(size, [slice(padding)] if padding > 0 else [], partial(self._receive, chunks))
            first = numbers.stop

    def _receive(self, chunks: list[Chunk], _: Bytes, place: slice) -> None:
        for chunk, start in zip(chunks, range(place.start, place.stop, CHUNK_SIZE), strict=True):
            self._arrived.append((chunk, slice(start, min(start + CHUNK_SIZE, place.stop))))
