"""Which accesses of a batch its barriers put in order.

An access is remembered as one number, a stamp: when it happened, who made it, and of what kind it was. 0 is no access.
"""

import math

import numpy as np

from tracetool.reference import LANE, SUBGROUP, Array, Barrier, Batch

ATOMIC = 1
MATRIX = 0b111110
"""These bits number the ways in which a matrix is spread over lanes, from 1."""
_LANE_SHIFT, _TIME_SHIFT = 6, 30

ORDERED, SUBGROUP_APART, WORKGROUP_APART, DISPATCH_APART = range(4)
"""The widest barrier that two accesses lack between them. No barrier spans workgroups."""


def stamps_of(time: int, lanes: Array, kind: int) -> Array:
    return np.asarray(lanes << _LANE_SHIFT | (time << _TIME_SHIFT | kind))


def lanes_of(stamps: Array) -> Array:
    return np.asarray((stamps & (1 << _TIME_SHIFT) - 1) >> _LANE_SHIFT)


def times_of(stamps: Array) -> Array:
    return np.asarray(stamps >> _TIME_SHIFT)


class Ordering:
    def __init__(self, batch: Batch, start: int) -> None:
        """`start` is the time of the batch's first access."""
        self.batch, self.start = batch, start
        self.group_lanes = math.prod(batch.shape[SUBGROUP:])
        # The time of the first access after the latest barrier.
        self._groups = np.zeros((*batch.shape[:SUBGROUP], 1, 1), np.int64)
        self._subgroups = np.zeros((*batch.shape[:LANE], 1), np.int64)
        self._arrivals: dict[bool, Array] = {}

    @property
    def settled(self) -> int:
        """Every workgroup has passed a barrier since the accesses before this time."""
        return max(int(self._groups.min()), self.start)

    def last_barrier(self, stamps: Array) -> Array:
        """When the workgroup of each of these accesses last passed a barrier."""
        return np.asarray(self._groups.ravel()[lanes_of(stamps) // self.group_lanes])

    def note(self, barrier: Barrier, now: int) -> None:
        if not barrier.execution:
            return
        is_narrow = barrier.execution == "Subgroup"
        passed = self._subgroups if is_narrow else self._groups
        where = barrier.active.any(axis=LANE if is_narrow else (SUBGROUP, LANE), keepdims=True)
        if not barrier.half:
            np.copyto(passed, now, where=where)
            return
        arrivals = self._arrivals.setdefault(is_narrow, np.zeros_like(passed))
        if barrier.half == "arrive":
            np.copyto(arrivals, now, where=where)
        else:
            np.maximum(passed, arrivals, out=passed, where=where)

    def are_own(self, earlier: Array, later: Array) -> bool:
        """Whether each lane meets nothing but its own earlier access, as in a kernel that works in place."""
        is_foreign = ((earlier ^ later) & (1 << _TIME_SHIFT) - 1 - ATOMIC != 0) | (earlier < self.start << _TIME_SHIFT)
        return not (is_foreign & (earlier != 0)).any()

    def distance(self, earlier: Array, later: Array) -> Array:
        """For pairs of stamps, of which the later one is of this batch."""
        size = self.batch.subgroup_size
        time, theirs, ours = times_of(earlier), lanes_of(earlier), lanes_of(later)
        group, subgroup = ours // self.group_lanes, ours // size
        # Nobody knows which lane accesses which part of a matrix, only that equal types and layouts agree.
        same_lane = (theirs == ours) & ((earlier ^ later) & MATRIX == 0)
        near = ~same_lane & (time >= self._subgroups.ravel()[subgroup])
        distance = np.where(theirs // size == subgroup, near.view(np.int8), np.int8(WORKGROUP_APART))
        distance *= time >= self._groups.ravel()[group]
        distance[(time < self.start) | (theirs // self.group_lanes != group)] = DISPATCH_APART
        distance *= earlier != 0
        return distance
