"""Tells whether another order of a long sum can explain the elements that are outside their bounds.

Vulkan lets a compiler reorder any sum that is not `precise`. The bounds follow that only between neighbours.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tracetool.reference import Array, Executed, Settings, leaves_of
from tracetool.trace.model import Dispatch
from tracetool.verdict.comparison import ViewComparison
from tracetool.verdict.reach import MarkResults, Reach

REORDERED = "what differs depends on a long sum whose terms cancel, which a compiler may reorder unless it is `precise`"

_ANOTHER_ORDER = 64
"""In units of its bound, how far another order takes a sum of some thousand terms whose signs alternate."""
_FEW_SUMS = 8


def may_be_reordered(dispatch: Dispatch, views: Sequence[ViewComparison], settings: Settings) -> bool:
    """For near misses in f32 or f64. The bounds of f16 and of matrix products are wide enough."""
    assert dispatch.kernel
    module = dispatch.kernel.shader.module
    is_coarse = dispatch.kernel.reflection.products or any(each.width < 32 for each in module.declared("OpTypeFloat"))
    if is_coarse or not all((each.error[each.wrong] <= _ANOTHER_ORDER).all() for each in views if each.wrong.any()):
        return False
    sums = [each.id for each in module.instructions if each.op in ("OpFAdd", "OpFSub")]
    sums = [id for id in sums if "NoContraction" not in module.decorations(id)]
    is_long = len(sums) > _FEW_SUMS or any(each.op == "OpLoopMerge" for each in module.instructions)
    return bool(sums) and is_long and Reach(dispatch, settings, MarkResults(sums, _cancels)).covers(views)


def _cancels(executed: Executed) -> Array:
    """The lanes in which a sum is less than half of an operand."""
    terms = (each for id in executed.site.instruction.operands for each in leaves_of(executed.operands[id]))
    pairs = zip([*leaves_of(executed.result)] * 2, terms, strict=True)
    return np.asarray(reduce(np.logical_or, (2 * np.abs(total.data) < np.abs(term.data) for total, term in pairs)))
