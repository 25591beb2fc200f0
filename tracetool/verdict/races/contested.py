"""The bytes over which invocations race, so that a second run can tell which accesses a race decides."""

from functools import cached_property

import numpy as np

from tracetool.reference import Array

NO_LANE = -1
"""Stands for several lanes, or an unknown one, so it races with every lane."""
_MERGE_FROM = 1 << 20
_BYTE, _FIRST_WRITER, _SINCE, _LAST_WRITER, _OVERWRITTEN, _UNTIL = range(6)


class Contested:
    """For each contested byte of a memory: who writes it, and from when until when.

    Several races over one byte merge into one that covers them all, so this may mark too much and never too little.
    """

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._unmerged = 0

    def add(self, starts: Array, size: int, writers: Array, both_write: Array, since: Array | int, until: int) -> None:
        rows = np.stack(np.broadcast_arrays(starts, writers, since, writers, both_write, until), axis=1)
        rows = rows.repeat(size, axis=0)
        rows[:, _BYTE] += np.tile(np.arange(size), starts.size)
        self._parts.append(rows)
        self._unmerged += len(rows)
        if self._unmerged > max(_MERGE_FROM, len(self._parts[0])):
            self._parts, self._unmerged = [_merged(self._parts)], 0

    def races(self, starts: Array, size: int, lanes: Array, time: int, *, reads: bool) -> Array:
        """Whether a race decides what each run reads, or else what is left in memory after it has written."""
        rows = self._rows
        wanted = starts[..., None] + np.arange(size)
        at = np.minimum(np.searchsorted(rows[:, _BYTE], wanted), len(rows) - 1)
        found = (rows[at, _BYTE] == wanted) & (rows[at, _SINCE] <= time) & (time <= rows[at, _UNTIL])
        if not reads:
            return np.asarray((found & (rows[at, _OVERWRITTEN] != 0)).any(axis=-1))
        lanes = lanes[..., None]
        is_own = (rows[at, _FIRST_WRITER] == lanes) & (rows[at, _LAST_WRITER] == lanes) & (lanes != NO_LANE)
        return np.asarray((found & ~is_own).any(axis=-1))

    @cached_property
    def _rows(self) -> Array:
        return _merged(self._parts)


def _merged(parts: list[Array]) -> Array:
    rows = np.concatenate(parts)
    rows = rows[np.argsort(rows[:, _BYTE])]
    firsts = np.flatnonzero(np.diff(rows[:, _BYTE], prepend=-1))
    least, greatest = rows[:, :_LAST_WRITER], rows[:, _LAST_WRITER:]
    return np.hstack([np.minimum.reduceat(least, firsts), np.maximum.reduceat(greatest, firsts)])
