"""Finds out whether a shader takes WorkgroupId.x apart into a remainder and a quotient.

A GEMM that splits K does: one selects the tile of A, and the other the part of K. With an axis of the batch for each,
the tiles of B are worked out once, and not for each tile of A.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tracetool.reference import work
from tracetool.reference.dispatch_state import DispatchState
from tracetool.reference.lanes import Batch, group_blocks
from tracetool.reference.observers import Access, Executed, Observer, StopRun

_SECONDS = 0.005
_GROUPS = range(4, 1 << 12)


class _Probe(Observer):
    period = 0

    def instruction(self, executed: Executed) -> None:
        instruction = executed.site.instruction
        if instruction.op in ("OpUMod", "OpUDiv") and not isinstance(executed.result, tuple):
            dividend, divisor = (executed.operands[id].data for id in instruction.operands)
            if divisor.size == 1 and np.array_equal(dividend, executed.batch.group_ids[0]):
                self.period = divisor.item()
                raise StopRun

    def access(self, access: Access) -> None:
        if access.region.storage not in ("PushConstant", "Uniform"):
            raise StopRun


def period_of_x(run: DispatchState, execute: Callable[[DispatchState, Batch], None]) -> int:
    """The divisor, from the first instructions of some workgroups. Without one, the number of workgroups along X."""
    dispatch, program, width = run.dispatch, run.program, run.dispatch.groups[0]
    if width not in _GROUPS or dispatch.base_group[0] or not (dispatch.reflection and dispatch.reflection.matrices):
        return width
    probe = _Probe()
    trial = DispatchState(dispatch, program, replace(run.settings, observers=(probe,), timeout=_SECONDS))
    group_ids = next(group_blocks((2, 1, 1), dispatch.base_group, 2, 2))
    with suppress(StopRun, work.OutOfWorkError):
        execute(trial, Batch(group_ids, program.workgroup_size, program.subgroup_size))
    return probe.period if probe.period > 1 and width % probe.period == 0 else width
