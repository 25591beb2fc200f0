"""`uninitialized`: an undefined value that reaches an output, or decides what is written."""

from collections.abc import Iterator

import numpy as np

from tracetool.checks.base import Check, ObservedRun, address_of
from tracetool.reference import Array, Evaluation, Executed, Origin, Site, leaves_of
from tracetool.spirv.module import Module
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.reach import MarkResults, unpredictable_bytes

_ORIGINS = ("uninitialized", "undefined")
"""What comes from an access out of bounds is reported as that."""
_FIXES = {
    ("OpConvertFToU", "OpConvertFToS"): "Clamp the float to the integer's range first. SPIR-V does not saturate.",
    ("OpUDiv", "OpSDiv", "OpUMod", "OpSMod", "OpSRem"): "Guard the division, or give it a divisor that is valid.",
    ("OpShift",): "Keep the count below the number of bits. SPIR-V does not mask it.",
}


class Uninitialized(Check):
    """The executor carries undefined values itself, so there is nothing to watch."""

    kind, rank = "uninitialized", 70
    rule = BlameRule("an undefined value")

    def conclude(self, run: ObservedRun) -> None:
        explained = {site for check in run.checks for site in check.found}
        for origin, effect, confined in _effects(run.evaluation):
            if origin.kind in _ORIGINS and origin.site not in explained:
                address = address_of(origin.region, origin.offset or 0) if origin.region else None
                message = f"{origin.what}, and the undefined value {effect}"
                self.report(origin.site, message, origin.invocation, address, confined=confined, fix=_fix(origin))
                if self.found[origin.site].confined:
                    self.tainted[origin.site] = unpredictable_bytes(run.evaluation, origin.kind, origin.__eq__)

    def investigate(self, run: ObservedRun) -> None:
        """The executor follows whole bytes, so it cannot tell whether bit fields have replaced every undefined bit."""
        if not self.found or not (ids := _field_clearings(self.module)):
            return
        marked = self.rerun(MarkResults(ids, _clears_undefined))
        if marked.status != "ok":
            return
        direct = {origin.site for origin, _, _ in _effects(marked) if origin.kind in _ORIGINS}
        for site in [each for each in self.found if each not in direct]:
            assert isinstance(site, Site)
            self.tainted.pop(site, None)
            message = self.found.pop(site).message
            self.suspicions.append(f"{self.locate(site)} {message}, unless the bit fields that it is given fill it")


def _effects(evaluation: Evaluation) -> Iterator[tuple[Origin, str, bool]]:
    """Each origin with what it does, and whether that is confined to the outputs that it flows into."""
    yield from ((each.origin, f"decides {each.decides}", False) for each in evaluation.tainted_branches)
    yield from ((origin, "reaches an output", True) for origin in evaluation.reaching())


def _field_clearings(module: Module) -> set[int]:
    """The insertions of bit fields, and the `&` of each `x & ~mask | field`."""
    joined = (id for each in module.instructions if each.op == "OpBitwiseOr" for id in each.operands)
    inserted = {each.id for each in module.instructions if each.op == "OpBitFieldInsert"}
    return inserted | {id for id in joined if module.definition(id).op == "OpBitwiseAnd"}


def _clears_undefined(executed: Executed) -> Array:
    """The lanes in which it clears a field of an undefined value. A mask that keeps few bits reads a field instead."""
    instruction, found = executed.site.instruction, np.zeros_like(executed.active)
    first, second = ([*leaves_of(executed.operands[id])] for id in instruction.operands[:2])
    is_insertion = instruction.op == "OpBitFieldInsert"
    for values, masks in [(first, second)] if is_insertion else [(first, second), (second, first)]:
        for value, mask in zip(values, masks, strict=True):
            if value.undefined is not None:
                keeps_most = np.bitwise_count(mask.data.view(f"u{mask.data.itemsize}")) >= 4 * mask.data.itemsize
                found = found | ((value.undefined != 0) & (is_insertion or keeps_most))
    return found


def _fix(origin: Origin) -> str:
    op = origin.site.instruction.op
    return next((fix for ops, fix in _FIXES.items() if origin.kind == "undefined" and op.startswith(ops)), "")
