"""`race`: two invocations access the same bytes, one of them writes, and no barrier lies between."""

import math
from functools import lru_cache

from tracetool.checks.base import Check, ObservedRun, Views, address_of
from tracetool.checks.coherence import WITHIN_WORKGROUP
from tracetool.checks.locations import first_location
from tracetool.reference import Site
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.grammar import named_operands
from tracetool.spirv.module import Module
from tracetool.spirv.moves import root_of, storage_at
from tracetool.spirv.reflect import binding_of
from tracetool.spirv.usage import LOADS, STORES
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.findings import Finding, Location
from tracetool.verdict.races import ordering
from tracetool.verdict.races.detector import Race
from tracetool.verdict.reach import MarkAccesses

_BETWEEN = {
    ordering.SUBGROUP_APART: "with no barrier between",
    ordering.WORKGROUP_APART: "with no workgroup barrier between",
    ordering.DISPATCH_APART: "and nothing orders two workgroups",
}


class Races(Check):
    """The judge needs to know of races too, so the observer is its `RaceDetector`."""

    kind, rank = "race", 60
    rule = BlameRule(
        "a data race",
        fix="Put a barrier() between the two accesses, or make both atomic. Between workgroups, only a second "
        "dispatch helps.",
    )

    def conclude(self, run: ObservedRun) -> None:
        for site, race in run.races.races.items():
            self._report(site, race, confined=True)
        # The reference marks no values for these, since every device executes the two accesses in order.
        unfenced = {site: race for site, race in run.races.unfenced.items() if site not in self.found}
        sites = {site for site, race in unfenced.items() if race.earlier.kind != "read"}
        self.follow(MarkAccesses(lambda access: access.active if access.site in sites else None))
        for site, race in unfenced.items():
            if site in sites:
                self._report(site, race, confined=False)
            elif not self.suspicions:  # A load has nearly always ended by the time of the barrier.
                self.suspicions.append(
                    f"{self.locate(site)} {self._describe(race)}; it needs {_fence_for(race)[1]} too"
                )
        if (
            math.prod(self.dispatch.groups) > 1
            and run.evaluation.status == "ok"
            and (at := _narrow_atomic(self.module))
        ):
            self.suspicions.append(f"{at} is atomic only within its workgroup, so two workgroups must not meet there")
        # SPIR-V has every lane finish its earlier instructions first. Only the memory model wants a barrier too.
        if late := next(iter(run.races.stores_after_subgroup_op.values()), None):
            self.suspicions.append(
                f"{self.locate(late.later.site)} {self._describe(late)}, only a subgroup operation; by Vulkan's "
                "memory model it needs subgroupBarrier() too"
            )
        if possible := run.races.possible_race:
            where = self.locate(possible.later.site)
            self.suspicions.append(f"{where} {self._describe(possible)}, unless the shader's atomics do")

    def reaches(self, finding: Finding, views: Views) -> bool:
        return not finding.confined and super().reaches(finding, views)

    def _report(self, site: Site, race: Race, *, confined: bool) -> None:
        message, fix = self._describe(race), self.rule.fix
        if race.is_unfenced and not race.overlaps_itself:
            fix = f"Put {_fence_for(race)[1]} before the barrier, or add that storage class to its semantics."
        if aliases := self._aliases(race):
            message += f". The application binds the same memory as {aliases}"
            fix = f"If the shader is not meant to work in place, bind separate memory. Otherwise: {fix}"
        self.report(
            site, message, race.later.invocation, address_of(race.region, race.offset), confined=confined, fix=fix
        )

    def _aliases(self, race: Race) -> str:
        """The two bindings, if the accesses go through different ones."""
        accesses = [each.site.instruction for each in (race.earlier, race.later)]
        have_pointers = all(each.op in LOADS | STORES and "pointer" in named_operands(each.op) for each in accesses)
        if not (race.region.buffer and have_pointers):
            return ""
        roots = [root_of(self.module, each.pointer) for each in accesses]
        slots = {binding_of(self.module, each.id) for each in roots if "Binding" in self.module.decorations(each.id)}
        names = dict.fromkeys(str(each) for each in self.dispatch.buffers if (each.set, each.binding) in slots)
        return " and ".join(names) if len(slots) == len(names) == 2 else ""

    def _describe(self, race: Race) -> str:
        address, earlier = address_of(race.region, race.offset), race.earlier
        if race.overlaps_itself:
            return f"writes {address} twice, with different values: parts of the matrix overlap in memory"
        does, did = ("reads" if each.kind == "read" else "writes" for each in (race.later, earlier))
        if earlier.kind == race.later.kind == "write":
            did += " with another value"
        other = earlier.invocation
        who = (
            f"the matrix access of subgroup {other.subgroup} of workgroup {other.group}" if earlier.is_matrix else other
        )
        unfenced = f"and the barrier between them does not order {_fence_for(race)[0]} memory"
        between = unfenced if race.is_unfenced else _BETWEEN[race.distance]
        return f"{does} {address}, which {who} {did} at {self.locate(earlier.site)}, {between}"


def _fence_for(race: Race) -> tuple[str, str]:
    """The kind of memory, and GLSL's memory barrier for it."""
    kind = {"Workgroup": "shared", "Image": "image"}.get(race.region.storage, "buffer")
    return kind, f"memoryBarrier{kind.title()}()"


@lru_cache(maxsize=64)
def _narrow_atomic(module: Module) -> Location | None:
    """The first on a buffer or an image whose scope is less than the dispatch. The detector takes it for a wide one."""

    def is_narrow(each: Instruction) -> bool:
        if not each.op.startswith("OpAtomic") or storage_at(module, module.definition(each.pointer)) == "Workgroup":
            return False
        scope = module.definition(each.memory)
        return scope.op == "OpConstant" and grammar.name_of("Scope", scope.value) in WITHIN_WORKGROUP

    return first_location(module, is_narrow)
