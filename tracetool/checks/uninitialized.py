"""`uninitialized`: an undefined value that reaches an output, or decides what is written."""

from tracetool.checks.base import Check, ObservedRun, address_of
from tracetool.checks.facts import unpredictable_bytes
from tracetool.reference import Origin
from tracetool.verdict.blame import BlameRule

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
        effects = [(each.origin, f"decides {each.decides}", False) for each in run.evaluation.tainted_branches]
        effects += [(origin, "reaches an output", True) for origin in run.evaluation.reaching()]
        for origin, effect, confined in effects:
            if origin.kind in _ORIGINS and origin.site not in explained:
                address = address_of(origin.region, origin.offset or 0) if origin.region else None
                message = f"{origin.what}, and the undefined value {effect}"
                self.report(origin.site, message, origin.invocation, address, confined=confined, fix=_fix(origin))
                if self.found[origin.site].confined:
                    self.tainted[origin.site] = unpredictable_bytes(run.evaluation, origin.kind, origin.__eq__)


def _fix(origin: Origin) -> str:
    op = origin.site.instruction.op
    return next((fix for ops, fix in _FIXES.items() if origin.kind == "undefined" and op.startswith(ops)), "")
