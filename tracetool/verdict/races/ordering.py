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

_NARROW = ("Subgroup", "Invocation")


def stamps_of(time: int, lanes: Array, kind: int) -> Array:
    return np.asarray(lanes << _LANE_SHIFT | (time << _TIME_SHIFT | kind))


def lanes_of(stamps: Array) -> Array:
    return np.asarray((stamps & (1 << _TIME_SHIFT) - 1) >> _LANE_SHIFT)


def times_of(stamps: Array) -> Array:
    return np.asarray(stamps >> _TIME_SHIFT)


class _Passed:
    """For each workgroup or subgroup, the time of its first access after the latest barrier of each sort."""

    def __init__(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
        self._axes = axes
        self.ordered, self._arrived, self._waited, self._fenced = np.zeros((4, *shape), np.int64)

    def note(self, barrier: Barrier, now: int, *, waits: bool, fences: bool) -> None:
        """Notes a barrier. Ordering takes a control and a memory barrier, written as one, or as two in either order."""
        where = barrier.active.any(axis=self._axes, keepdims=True)
        if waits and fences and not barrier.half:
            np.copyto(self.ordered, now, where=where)
            return
        if fences:
            np.copyto(self._fenced, now, where=where)
        if waits and barrier.half != "wait":
            np.copyto(self._arrived, now, where=where)
        if waits and barrier.half != "arrive":
            np.copyto(self._waited, self._arrived, where=where)
        np.maximum(self.ordered, np.minimum(self._waited, self._fenced), out=self.ordered)


class Ordering:
    """The order of the accesses to one storage class, or without one, the order in which they execute."""

    def __init__(self, batch: Batch, start: int, semantics: str | None = None) -> None:
        """`start` is the time of the batch's first access. `semantics` is the flag that a memory barrier needs."""
        self.batch, self.start, self._semantics = batch, start, semantics
        self.group_lanes = math.prod(batch.shape[SUBGROUP:])
        self._by_group = _Passed((*batch.shape[:SUBGROUP], 1, 1), (SUBGROUP, LANE))
        self._by_subgroup = _Passed((*batch.shape[:LANE], 1), (LANE,))
        self._groups, self._subgroups = self._by_group.ordered, self._by_subgroup.ordered
        self._last_subgroup_op = np.zeros_like(self._subgroups)

    @property
    def settled(self) -> int:
        """Every workgroup has passed a barrier since the accesses before this time."""
        return max(int(self._groups.min()), self.start)

    def last_barrier(self, stamps: Array) -> Array:
        """When the workgroup of each of these accesses last passed a barrier."""
        return np.asarray(self._groups.ravel()[lanes_of(stamps) // self.group_lanes])

    def is_whole(self, barrier: Barrier) -> bool:
        """Whether this one instruction orders its workgroup."""
        return barrier.execution not in (None, "Subgroup") and not barrier.half and self._fences(barrier, _NARROW)

    def note(self, barrier: Barrier, now: int) -> None:
        waits = barrier.execution not in (None, *_NARROW)
        self._by_group.note(barrier, now, waits=waits, fences=self._fences(barrier, _NARROW))
        if not self.is_whole(barrier):
            self._by_subgroup.note(barrier, now, waits=bool(barrier.execution), fences=self._fences(barrier, ()))

    def note_subgroup_op(self, active: Array, now: int) -> None:
        np.copyto(self._last_subgroup_op, now, where=(active | ~self.batch.exists).all(axis=LANE, keepdims=True))

    def has_subgroup_op_between(self, earlier: Array, later: Array) -> Array:
        """The pairs of one subgroup, between which all its lanes took part in a subgroup operation."""
        time = self._last_subgroup_op.ravel()[lanes_of(later) // self.batch.subgroup_size]
        is_between = (times_of(earlier) < time) & (time <= times_of(later))
        return np.asarray(is_between & (self.distance(earlier, later) == SUBGROUP_APART))

    def _fences(self, barrier: Barrier, too_narrow: tuple[str, ...]) -> bool:
        return not self._semantics or (self._semantics in barrier.semantics and barrier.memory not in too_narrow)

    def are_own(self, earlier: Array, later: Array) -> bool:
        """Whether each lane meets nothing but its own earlier access, as in a kernel that works in place."""
        is_foreign = ((earlier ^ later) & (1 << _TIME_SHIFT) - 1 - ATOMIC != 0) | (earlier < self.start << _TIME_SHIFT)
        return not (is_foreign & (earlier != 0)).any()

    def conflicts(self, earlier: Array, later: Array, *, after_read: bool) -> Array:
        """The pairs of stamps that are unordered, and not both atomic."""
        if self.are_own(earlier, later):
            return np.zeros(earlier.size, bool)
        distance = self.distance(earlier, later)
        found: Array = (distance != 0) & (earlier & later & ATOMIC == 0)
        if after_read:
            # A matrix access brings its subgroup together, so no lane's store overtakes an earlier load.
            found &= (distance != SUBGROUP_APART) | ((earlier | later) & MATRIX == 0)
        return found

    def distance(self, earlier: Array, later: Array) -> Array:
        """How far apart the accesses of each pair of stamps are. The later one is of this batch."""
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
