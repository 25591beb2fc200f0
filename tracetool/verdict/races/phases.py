"""Spares the detector the phases between workgroup barriers that it has already found free of conflicts.

A tiled kernel makes the same accesses to shared memory in each turn of its loop, and in each batch. If they touched
no byte twice the first time, they never will, whatever the data.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from tracetool.reference import LANE, SUBGROUP, Access, Array, Barrier
from tracetool.trace.data import digest

Tree = dict[Hashable, "Tree"]
"""The sequences of accesses that are known to be free of conflicts, from the start of a phase."""
Examine = Callable[[int, Access], bool]
"""Enters an access of that time into the history, and tells whether it has met an unordered one."""

_MOST_BYTES = 32 << 20
_MOST_ACCESSES = 2048


class Phases:
    """The phases between barriers, of one shared variable in one batch."""

    _place: Tree | None
    """After the accesses that have been followed. None once the rest of the phase has to be examined."""
    _has_write: bool
    _bytes: int
    _count: int

    def __init__(self, known: Tree, examine: Examine) -> None:
        self._known, self._examine = known, examine
        self._key = lru_cache(maxsize=_MOST_ACCESSES)(_key)
        self._begin(None)

    def access(self, time: int, access: Access) -> None:
        self._skipped.append((time, access))
        self._bytes += access.offsets.nbytes + (0 if access.data is None else access.data.nbytes)
        self._count += 1
        is_astray = self._groups is not None and (access.active & ~self._groups[..., None]).any()
        if is_astray or self._bytes > _MOST_BYTES or self._count > _MOST_ACCESSES:
            self._place = None
        self._has_write |= access.kind != "read"
        if self._place is None:
            self._catch_up()
        elif self._has_write:
            self._follow(self._place)

    def barrier(self, barrier: Barrier, *, is_whole: bool) -> None:
        """Comes before the barrier takes effect. A whole one orders its workgroup's shared memory by itself."""
        if is_whole:
            groups = _groups_at(barrier)
            if groups is not None and (self._groups is None or (self._groups & ~groups).any()):
                self._catch_up()
            self._begin(groups)
        elif barrier.execution:
            self._place = None
            self._catch_up()

    def _begin(self, groups: Array | None) -> None:
        """`groups` are those whose phase begins."""
        self._groups = groups
        self._place = self._known
        self._skipped: list[tuple[int, Access]] = []
        self._followed = self._bytes = self._count = 0
        self._has_write = False

    def _follow(self, place: Tree) -> None:
        keys = [
            self._key(access.first) if access.first else _key(access) for _, access in self._skipped[self._followed :]
        ]
        while keys and keys[0] in place:
            place = place[keys.pop(0)]
        self._followed = len(self._skipped)
        if keys and self._catch_up():
            self._place = None
            return
        for key in keys:
            place = place.setdefault(key, {})
        self._place = place

    def _catch_up(self) -> bool:
        conflicts = [self._examine(*each) for each in self._skipped]
        self._skipped, self._followed = [], 0
        return any(conflicts)


def _groups_at(barrier: Barrier) -> Array | None:
    """The workgroups that pass a barrier. None stands for all."""
    groups = np.asarray(barrier.active.any(axis=(SUBGROUP, LANE), keepdims=True))
    return None if groups.all() else groups


def _key(access: Access) -> Hashable:
    arrays = (access.offsets, access.active, access.inside)
    content = digest(b"".join([each.tobytes() for each in arrays]))
    return access.site.block, access.site.position, access.kind, access.size, content, *(each.shape for each in arrays)
