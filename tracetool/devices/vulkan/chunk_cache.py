"""Keeps the chunks of recent outputs, so that a dispatch costs what it changes rather than what is bound to it.

Applications bind an output up to the end of a large buffer. Most of that range is what earlier dispatches left there.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import call

import numpy as np

from tracetool.trace.data import CHUNK_SIZE, Bytes, Chunked, Data, chunk_slice, digest, for_each

SLOTS = (256 << 20) // CHUNK_SIZE
_PIECE = 8
"""How many chunks one call copies or compares."""
_FEWEST_CHUNKS = 3


class ChunkCache:
    def __init__(self) -> None:
        self._chunks = np.empty((SLOTS, CHUNK_SIZE), np.uint8)  # Its pages cost nothing until they are used.
        self._slots: OrderedDict[bytes, int] = OrderedDict()
        self._served: list[tuple[Chunked, Bytes]] = []
        self._was_empty = True
        self._in_use: set[bytes] = set()
        """Chunks that must keep their slots for now."""
        self._reads: list[Callable[[], object]] = []
        self._copies: list[Callable[[], object]] = []

    def clear(self) -> None:
        self._slots.clear()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Gathers the reads of a batch and makes them at its end, since one alone is too short to fill the cores."""
        self._served, self._was_empty, self._in_use = [], not self._slots, set()
        try:
            yield
            for_each(self._reads, call)
            for_each(self._copies, call)
        except BaseException:
            self.clear()
            raise
        finally:
            self._reads, self._copies = [], []

    def read_into(self, data: Data, out: Bytes, *, keep: bool) -> None:
        """For use within `reading`. With `keep`, the chunks stay for later."""
        if not isinstance(data, Chunked) or data.size < _FEWEST_CHUNKS * CHUNK_SIZE:
            return data.read_into(out)
        names = data.digests[: data.size // CHUNK_SIZE]
        if not self._was_empty and any(name in self._slots for name in names):
            self._served.append((data, out))
        for number, slot in self._admit(names, range(len(names)) if keep else ()).items():
            self._reads.append(partial(data.read_chunk_into, number, self._chunks[slot]))
        slots = [self._slots.get(name, -1) for name in names] + [-1] * (data.size % CHUNK_SIZE > 0)
        for piece in _pieces([slot >= 0 for slot in slots]):
            if slots[piece.start] < 0:
                self._reads.append(partial(data.read_chunk_into, piece.start, out[_bytes(piece)]))
            else:
                rows = out[_bytes(piece)].reshape(-1, CHUNK_SIZE)
                self._copies.append(partial(self._chunks.take, slots[piece.start : piece.stop], 0, rows, "clip"))

    def is_recorded(self, content: Bytes, after: Data, before: Data, uploaded: Bytes) -> bool | None:
        """Whether every byte of an output is that of `after`, which is not read for this. None: it has to be.

        `uploaded` holds `before`. Chunks that the recording leaves as they were are compared with it, others hashed.
        """
        if not isinstance(after, Chunked) or after.size < _FEWEST_CHUNKS * CHUNK_SIZE:
            return None
        names = after.digests
        earlier = before.digests if isinstance(before, Chunked) else [b""] * len(names)
        whole = after.size // CHUNK_SIZE
        is_unchanged = [number < whole and name == earlier[number] for number, name in enumerate(names)]
        self._in_use = set()
        new = self._admit(names[:whole], [number for number in range(whole) if not is_unchanged[number]])

        def agrees(piece: range) -> bool:
            ours = content[_bytes(piece)]
            if is_unchanged[piece.start]:
                return np.array_equal(ours.view(np.uint64), uploaded[_bytes(piece)].view(np.uint64))
            if piece.start in new:
                self._chunks[new[piece.start]] = ours
            return digest(ours) == names[piece.start]

        if all(for_each(list(_pieces(is_unchanged)), agrees)):
            return True
        self.clear()
        return False

    def served_damage(self) -> bool:
        """Whether an input of this batch came out wrong. On a driver for the CPU, a shader can write into the cache."""
        return any(
            for_each([out[chunk_slice(number)] for number in range(len(data.digests))], digest) != data.digests
            for data, out in self._served
        )

    def _admit(self, names: Sequence[bytes], wanted: Sequence[int]) -> dict[int, int]:
        """Marks `names` as used. Gives a slot, for the caller to fill, to each wanted chunk that lacks one and fits."""
        for name in filter(self._slots.__contains__, names):
            self._slots.move_to_end(name)
            self._in_use.add(name)
        new: dict[int, int] = {}
        for number in wanted:
            if names[number] not in self._slots and len(self._in_use) < SLOTS:
                slot = len(self._slots) if len(self._slots) < SLOTS else self._slots.popitem(last=False)[1]
                new[number] = self._slots[names[number]] = slot
                self._in_use.add(names[number])
        return new


def _pieces(is_joinable: Sequence[bool]) -> Iterator[range]:
    """Chunk numbers: short runs of those that are joinable, and the others one by one."""
    start = 0
    for joins, run in groupby(is_joinable):
        end, step = start + len(list(run)), _PIECE if joins else 1
        yield from (range(first, min(first + step, end)) for first in range(start, end, step))
        start = end


def _bytes(piece: range) -> slice:
    return slice(piece.start * CHUNK_SIZE, piece.stop * CHUNK_SIZE)
