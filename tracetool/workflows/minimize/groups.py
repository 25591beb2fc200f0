"""Cuts a dispatch down to the workgroups that fail."""

import math
from collections.abc import Callable
from dataclasses import replace

from tracetool.reference import Triple
from tracetool.verdict.comparison import Examination
from tracetool.workflows.explain.on_device import with_axis
from tracetool.workflows.minimize.oracle import Candidate
from tracetool.workflows.minimize.search import Search


def cut_groups(search: Search, suspect: Callable[[], Triple | None]) -> None:
    """`suspect` looks for a workgroup that is known to write a wrong element."""
    dispatch = search.dispatch
    if 0 in dispatch.groups or (math.prod(dispatch.groups) == 1 and not any(dispatch.base_group)):
        return
    # The first is best, since it needs no base, and the data that it touches starts the buffers.
    if search.oracle.can_rerun and _try_box(search, (0, 0, 0), (1, 1, 1)):
        return
    if (group := suspect()) and _try_box(search, group, (1, 1, 1)):
        return
    while any(_halve(search, axis) for axis in sorted(range(3), key=lambda axis: -search.dispatch.groups[axis])):
        pass


def _halve(search: Search, axis: int) -> bool:
    base, groups = search.dispatch.base_group, search.dispatch.groups
    half = groups[axis] // 2
    if not half:
        return False
    if _try_box(search, base, with_axis(groups, axis, half)):
        return True
    return _try_box(search, with_axis(base, axis, base[axis] + half), with_axis(groups, axis, groups[axis] - half))


def _try_box(search: Search, base: Triple, groups: Triple) -> bool:
    before, original = search.best, search.oracle.examination
    if not search.attempt(replace(search.dispatch, base_group=base, groups=groups)):
        return False
    if original and base != before.dispatch.base_group and not _has_same_fault(search.best, original):
        search.best = before
    return search.best is not before


def _has_same_fault(cut: Candidate, original: Examination) -> bool:
    """A driver that mishandles the base fails too, but in elements that were right."""
    if not (cut.actual and cut.outputs == "reference" and cut.dispatch.recording):
        return True
    old = new = 0
    for each in original.views:
        if (memory := each.view.memory) in cut.actual:
            actual, right = each.view.read(cut.actual[memory]), each.view.read(cut.dispatch.recording[memory])
            is_changed = (actual != right) & (actual != each.actual)
            old += int((each.wrong & (actual != right)).sum())
            new += int((is_changed & ~each.wrong).sum())
    return old >= new
