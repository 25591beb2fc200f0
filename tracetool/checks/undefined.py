"""`uninitialized`: an undefined value that reaches an output, or decides what is written."""

from collections.abc import Container, Iterable

from tracetool.checks.base import Check, address_of
from tracetool.reference.observers import Origin, Site, TaintedBranch
from tracetool.verdict.findings import Finding

_KINDS = ("uninitialized", "undefined")
"""What comes from an access out of bounds is reported as that."""


class Undefined(Check):
    """The executor carries undefined values itself, so there is nothing to watch."""

    def faults(
        self, doubts: Iterable[TaintedBranch], reaching: Iterable[Origin], known: Container[Site]
    ) -> list[Finding]:
        """`known` are instructions whose fault another check reports."""
        effects = [(doubt.origin, f"decides {doubt.decides}", False) for doubt in doubts]
        effects += [(origin, "reaches an output", True) for origin in reaching]
        for origin, effect, confined in effects:
            if origin.kind in _KINDS and origin.site not in self.found and origin.site not in known:
                address = address_of(origin.region, origin.offset or 0) if origin.region else None
                message = f"{origin.what}, and the undefined value {effect}"
                self.found[origin.site] = self.finding(
                    "uninitialized", origin.site, message, origin.invocation, address, confined=confined
                )
        return self.findings
