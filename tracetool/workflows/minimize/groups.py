"""Cuts a dispatch down to the workgroups that fail."""

import math
from collections.abc import Callable
from dataclasses import replace

from tracetool.reference import Triple
from tracetool.spirv.unrolling import with_rolled_loops
from tracetool.workflows.explain.boxes import with_axis, wrong_in_both
from tracetool.workflows.minimize.search import Search


def roll_loops(search: Search) -> None:
    """Along with a cut to the first workgroup, so that a CPU driver need not compile the unrolled shader once more."""
    dispatch, device = search.dispatch, search.oracle.device
    if dispatch.kernel and device and device.info.kind == "cpu" and 0 not in dispatch.groups:
        module = dispatch.kernel.shader.module
        if (rolled := with_rolled_loops(module)).instructions != module.instructions:
            quicker = dispatch.with_module(rolled)
            first = replace(quicker, groups=(1, 1, 1))
            if not search.attempt(first) and dispatch.groups != first.groups:
                search.attempt(quicker)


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
    before = search.best
    if not search.attempt(replace(search.dispatch, base_group=base, groups=groups)):
        return False
    cut = search.best
    is_moved = base != before.dispatch.base_group
    if is_moved and cut.examined and cut.actual and not wrong_in_both(cut.dispatch, cut.examined, before.actual):
        search.best = before
    return search.best is not before
