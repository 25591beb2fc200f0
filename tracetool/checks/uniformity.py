"""`non-uniform`: a cooperative instruction or a barrier that only part of its scope executes, or not alike."""

from tracetool.checks.base import Check
from tracetool.reference import SCOPE_AXES, Array, Barrier, Cooperation, Scope, Site, is_all
from tracetool.verdict.blame import BlameRule


class Uniformity(Check):
    kind, rank = "non-uniform", 30
    rule = BlameRule(
        "an instruction that its invocations do not execute alike",
        can_crash=True,
        fix="Let every invocation reach the instruction: guard its loads and stores, and do not return early.",
    )

    def cooperation(self, cooperation: Cooperation) -> None:
        site, scope, differing = cooperation.site, cooperation.scope, cooperation.differing
        self._check_whole(site, scope, cooperation.active)
        if differing is not None and site not in self.found and differing.any():
            message = f"has other operands here than in the first invocation of the {scope}, and they must be the same"
            self.report(site, message, self.batch.first(differing))

    def barrier(self, barrier: Barrier) -> None:
        # A subgroup barrier waits only for the invocations that are active.
        if barrier.execution == "Workgroup":
            self._check_whole(barrier.site, "workgroup", barrier.active)

    def _check_whole(self, site: Site, scope: Scope, active: Array) -> None:
        if is_all(active) or site in self.found:
            return
        absent = active.any(axis=SCOPE_AXES[scope], keepdims=True) & ~active & self.batch.exists
        if absent.any():
            message = f"is executed by only part of a {scope}, and needs all of it; this invocation is missing"
            self.report(site, message, self.batch.first(absent))
