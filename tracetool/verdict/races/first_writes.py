"""Spares the detector the history of a memory whose bytes are written once and never read, as most outputs are."""

from dataclasses import replace

import numpy as np

from tracetool.reference import Access, Batch, any_marked, mark_runs

_BYTES_HELD_FOR_ONE = 4
"""More than the history would take."""


class FirstWrites:
    def __init__(self, size: int) -> None:
        self.accesses: list[tuple[int, Access, Batch]] = []
        """With their times, for the history to start from once it is needed."""
        self._written = np.zeros(size, bool)
        self._room = 16 << 20

    def add(self, time: int, access: Access, batch: Batch) -> bool:
        """False, unless it is a plain write that meets neither itself nor an earlier one."""
        if access.kind != "write" or access.data is None or access.site.instruction.op.startswith("OpAtomic"):
            return False
        starts = access.runs(batch)[1] + access.region.start
        self._room += _BYTES_HELD_FOR_ONE * starts.size * access.size
        self._room -= access.offsets.nbytes + access.active.nbytes + access.inside.nbytes + access.data.nbytes + 2000
        if not (starts[1:] - starts[:-1] >= access.size).all():
            starts.sort()
            if (starts[1:] - starts[:-1] < access.size).any():
                return False
        if self._room < 0 or any_marked(self._written, starts, access.size):
            return False
        mark_runs(self._written, starts, access.size)
        # A copy, without the large arrays that a batch caches.
        self.accesses.append((time, access, replace(batch)))
        return True
