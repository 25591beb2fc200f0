"""Spares the detector the history of a memory whose bytes are either written once or only read, as in most kernels."""

import math

import numpy as np

from tracetool.reference import Access, Array, Batch, any_marked, mark_runs
from tracetool.verdict.footprint import active_offsets
from tracetool.verdict.races.ordering import Ordering

_BYTES_HELD_FOR_ONE = 4
"""More than the history would take."""


class DisjointAccesses:
    def __init__(self, size: int) -> None:
        self.accesses: list[tuple[int, Access, Ordering]] = []
        """With their times, for the history to start from once it is needed."""
        self._written = np.zeros(size, bool)
        self._hulls = {"read": (math.inf, -math.inf), "write": (math.inf, -math.inf)}
        self._room = 32 << 20

    def add(self, time: int, access: Access, batch: Batch, ordering: Ordering) -> bool:
        """False if it is atomic, if a write may meet another access, or if too many are held."""
        is_read = access.kind == "read"
        is_atomic = access.kind == "atomic" or access.site.instruction.op.startswith("OpAtomic")
        if is_atomic or not (is_read or access.data is not None):
            return False
        starts = active_offsets(access) if is_read else access.runs(batch)[1]
        if not starts.size:
            return True
        arrays = (access.offsets, access.active, access.inside, access.data)
        self._room -= 2000 + sum(each.nbytes for each in arrays if each is not None)
        first, end = (access.region.start + int(each) for each in (starts.min(), starts.max() + access.size))
        ours, theirs = (self._hulls[each] for each in (("read", "write") if is_read else ("write", "read")))
        if self._room < 0 or (first < theirs[1] and theirs[0] < end):
            return False
        if not is_read and not self._claim(starts + access.region.start, access.size):
            return False
        self._hulls[access.kind] = min(ours[0], first), max(ours[1], end)
        self.accesses.append((time, access, ordering))
        return True

    def _claim(self, starts: Array, size: int) -> bool:
        if not (starts[1:] - starts[:-1] >= size).all():
            starts.sort()
            if (starts[1:] - starts[:-1] < size).any():
                return False
        if any_marked(self._written, starts, size):
            return False
        mark_runs(self._written, starts, size)
        self._room += _BYTES_HELD_FOR_ONE * starts.size * size
        return True
