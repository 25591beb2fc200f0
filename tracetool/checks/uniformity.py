"""`non-uniform`: a cooperative instruction or a barrier that only part of its scope executes, or not alike.

Also a value that differs between invocations although it is decorated as uniform, and the halves of a split barrier
out of turn.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from tracetool.checks.base import Check
from tracetool.reference import (
    LANE,
    SCOPE_AXES,
    Array,
    Barrier,
    Batch,
    Cooperation,
    Executed,
    Scope,
    Site,
    Value,
    is_all,
    leaves_of,
)
from tracetool.spirv import grammar
from tracetool.trace.model import Kernel
from tracetool.verdict.blame import BlameRule


class Uniformity(Check):
    kind, rank = "non-uniform", 30
    rule = BlameRule(
        "an instruction that its invocations do not execute alike",
        can_crash=True,
        fix="Let every invocation reach the instruction: guard its loads and stores, and do not return early.",
    )

    def setup(self) -> None:
        self._promises, unwatched = _promises(self.kernel)
        self.watched = frozenset(self._promises)
        self.unchecked += [f"whether {each} is uniform, as its decoration promises" for each in unwatched]

    def begin(self, batch: Batch) -> None:
        super().begin(batch)
        self._has_arrived: dict[str | None, Array] = {}

    def watch(self, executed: Executed) -> None:
        if executed.site in self.found:
            return
        scope = self._promises[executed.site.instruction.id]
        for value in leaves_of(executed.result):
            if not isinstance(value, Value) or value.data.ndim > LANE + 1:
                continue
            known = executed.active if value.undefined is None else executed.active & (value.undefined == 0)
            bits, known = np.broadcast_arrays(value.data.view(f"u{value.data.itemsize}"), known)
            greatest = bits.max(axis=SCOPE_AXES[scope], keepdims=True, where=known, initial=0)
            if (differing := known & (bits != greatest)).any():
                message = f"is decorated as uniform in its {scope}, and has another value here than elsewhere in it"
                fix = "Drop the decoration Uniform or UniformId, or narrow its scope."
                self.report(executed.site, message, executed.batch.first(differing), fix=fix)
                return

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
        if barrier.half:
            self._check_turns(barrier)

    def _check_turns(self, barrier: Barrier) -> None:
        """Checks that an invocation arrives at and waits for each scope's split barrier in turn [13559 to 13561]."""
        before, arrives = self._has_arrived.get(barrier.execution, np.asarray(False)), barrier.half == "arrive"
        self._has_arrived[barrier.execution] = np.where(barrier.active, arrives, before)
        if (wrong := barrier.active & self.batch.exists & (before == arrives)).any():
            message = "arrives again without having waited" if arrives else "waits without having arrived"
            fix = "Follow each arrival at a split barrier with one wait of the same scope."
            self.report(barrier.site, message, self.batch.first(wrong), fix=fix)

    def _check_whole(self, site: Site, scope: Scope, active: Array) -> None:
        if is_all(active) or site in self.found:
            return
        absent = active.any(axis=SCOPE_AXES[scope], keepdims=True) & ~active & self.batch.exists
        if absent.any():
            message = f"is executed by only part of a {scope}, and needs all of it; this invocation is missing"
            self.report(site, message, self.batch.first(absent))


@lru_cache(maxsize=256)
def _promises(kernel: Kernel) -> tuple[Mapping[int, Scope], list[str]]:
    """The scope in which each decorated result must be uniform, and the names of those that cannot be watched."""
    module = kernel.shader.module
    watched: dict[int, Scope] = {}
    unwatched = []
    for each in module.instructions:
        decorations = module.decorations(each.id)
        if not each.id or decorations.keys().isdisjoint(("Uniform", "UniformId")) or "Constant" in each.op:
            continue
        scope = "Subgroup"
        if "UniformId" in decorations:
            scope = grammar.name_of("Scope", kernel.specialized().integer(*decorations["UniformId"]))
        is_pointer = each.type and module.definition(each.type).op.endswith(("Pointer", "PointerKHR"))
        if scope in ("Subgroup", "Workgroup") and not is_pointer and each.op not in ("OpPhi", "OpFunctionParameter"):
            watched[each.id] = "subgroup" if scope == "Subgroup" else "workgroup"
        elif scope != "Invocation":
            unwatched.append(f"%{each.id} = {each.op}")
    return watched, unwatched
