"""Keeps a driver from being blamed for what its compiler may do to floats, and the reference's bounds leave out.

Both notes are quiet and stand on every shader. They cost a run only where the wrong elements look so.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from tracetool.checks.base import Check, Views
from tracetool.checks.reach import MarkResults
from tracetool.reference import Array, Executed, Value, leaves_of
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.findings import Finding
from tracetool.verdict.views import as_numbers

_ON_FLOATS = ("OpF", "OpExtInst", "OpDot", "OpVectorTimes", "OpMatrixTimes", "OpGroupNonUniformF")
_ANOTHER_ORDER = 64
"""In units of its bound, how far another order takes a sum of some thousand terms whose signs alternate."""
_FEW_SUMS = 8
_INFINITY = "an infinity, which a compiler may assume away unless the shader declares SignedZeroInfNanPreserve"
_LONG_SUM = "a long sum whose terms cancel, which a compiler may reorder unless it is `precise`"


class FastMath(Check):
    kind, rank = "fast-math", 160
    rule = BlameRule("", "undetermined", explains=("wrong",), is_quiet=True)

    def setup(self) -> None:
        self.add(Finding(self.kind, _INFINITY), Finding(self.kind, _LONG_SUM))

    def rule_for(self, finding: Finding) -> BlameRule:
        return replace(self.rule, name=finding.message)

    def reaches(self, finding: Finding, views: Views) -> bool:
        wrong = [each for each in views if each.wrong.any()]
        marker = self._infinities(wrong) if finding.message == _INFINITY else self._sums(wrong)
        return marker is not None and self.follow(marker).covers(views)

    def _infinities(self, wrong: Views) -> MarkResults | None:
        """Marks what may assume finite values, if each wrong element is infinite or NaN on one side."""
        if self.module.entry_point(self.kernel.entry).modes.keys() & {"SignedZeroInfNanPreserve", "FPFastMathDefault"}:
            return None
        for each in wrong:
            expected, actual = (as_numbers(bits[each.wrong], each.view.type) for bits in (each.expected, each.actual))
            if (np.isfinite(expected) & np.isfinite(actual)).any():
                return None
        named = (each for each in self.module.instructions if each.op.startswith(_ON_FLOATS))
        return MarkResults((each.id for each in named if not each.op.startswith("OpFunction")), self._has_infinity)

    def _has_infinity(self, executed: Executed) -> Array:
        found = np.zeros_like(executed.active)
        for each in _floats_of(executed, self.module.used_ids(executed.site.instruction)):
            found = found | np.isinf(each).any(axis=tuple(range(found.ndim, each.ndim)))
        return found

    def _sums(self, wrong: Views) -> MarkResults | None:
        """Marks sums, for near misses in f32 or f64. The bounds of f16 and of matrix products are wide enough."""
        module = self.module
        is_coarse = self.kernel.reflection.products or any(each.width < 32 for each in module.declared("OpTypeFloat"))
        if is_coarse or any(each.error[each.wrong].max() > _ANOTHER_ORDER for each in wrong):
            return None
        sums = [each.id for each in module.instructions if each.op in ("OpFAdd", "OpFSub")]
        sums = [id for id in sums if "NoContraction" not in module.decorations(id)]
        is_long = len(sums) > _FEW_SUMS or any(each.op == "OpLoopMerge" for each in module.instructions)
        return MarkResults(sums, _cancels) if is_long else None


def _floats_of(executed: Executed, ids: Sequence[int]) -> list[Array]:
    values = (each for id in ids if id in executed.operands for each in leaves_of(executed.operands[id]))
    return [each.data for each in values if isinstance(each, Value) and each.data.dtype.kind not in "uib"]


def _cancels(executed: Executed) -> Array:
    """The lanes in which a sum is less than half of an operand."""
    results = [each.data for each in leaves_of(executed.result)]
    pairs = zip(results * 2, _floats_of(executed, executed.site.instruction.operands), strict=True)
    return np.asarray(reduce(np.logical_or, (2 * np.abs(result) < np.abs(operand) for result, operand in pairs)))
