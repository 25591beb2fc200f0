"""Spares a shader or a driver the blame for what an earlier dispatch may have caused."""

from tracetool.checks.base import RunCheck
from tracetool.checks.facts import Facts
from tracetool.checks.probe import is_steered_by
from tracetool.checks.run import Run
from tracetool.trace.byte_sets import ByteSet, united
from tracetool.trace.events import Dispatched, Event
from tracetool.trace.writers import ByMemory
from tracetool.verdict.findings import Finding
from tracetool.verdict.footprint import loads_in


class Downstream(RunCheck):
    rank = 0

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._origins: dict[int, int] = {}
        """For each dispatch that is wrong, or reads from one in here: the wrong one."""
        self._wild: int | None = None
        """The first dispatch that may write outside its buffers."""

    def step(self, position: int, event: Event) -> None:
        if not isinstance(event, Dispatched) or not (facts := self.run.facts.get(event.index)):
            return
        run, index = self.run, event.index
        self._follow_wild_stores(index, facts)
        origin, inputs = self._wrong_inputs(index) if self._origins else (index, {})
        if inputs or facts.wrong:
            self._origins[index] = origin
        charges = [each for each in facts.charges if inputs and each.finding.invocation and each.rule.party == "shader"]
        arithmetic = [each for each in charges if _is_arithmetic(each.finding)]
        if charges != arithmetic and facts.touches and not is_steered_by(run.dispatch(index), facts.settings, inputs):
            charges = arithmetic
        cause = f"Its inputs come from the wrong result of dispatch {origin}"
        if charges or (inputs and facts.evidence.loop):
            run.downstream[index] = cause
        for each in charges:
            run.withdrawn[index].add((each.finding.kind, each.finding.instruction))
            run.note(index, f"{each.description}. {cause}")

    def _follow_wild_stores(self, index: int, facts: Facts) -> None:
        """Follows stray stores, which may crash a driver only later. A replay retries a crash in a new process."""
        has_failed = facts.evidence.judgement.verdict in ("crash", "timeout") and facts.evidence.device
        if has_failed and self._wild is not None and not (facts.is_replayed or facts.evidence.loop):
            self.run.downstream[index] = f"Dispatch {self._wild} may write out of bounds, and so corrupt the driver"
        is_wild = any(each.finding.kind == "out-of-bounds" and not each.finding.confined for each in facts.charges)
        self._wild = index if is_wild and self._wild is None else self._wild

    def _wrong_inputs(self, index: int) -> tuple[int, ByMemory]:
        """The first wrong dispatch behind this one, or else itself, and the bytes that come from any such."""
        dispatch, touches = self.run.dispatch(index), self.run.facts[index].touches
        everything = {number: ByteSet.span(0, each.size) for number, each in enumerate(dispatch.memories)}
        origins, inputs = [index], []
        for memory, loaded in (everything if touches is None else loads_in(touches)).items():
            # Nothing says what feeds what, in a capture of format 1.
            is_untraced = self.run.trace.timeline is None and dispatch.recorder
            for part, write in self.run.writers.sources_of(dispatch, memory, loaded):
                writer = min(self._origins) if is_untraced else write.dispatch
                if writer in self._origins:
                    origins.append(self._origins[writer])
                    inputs.append((memory, part))
        return min(origins), united(inputs)


def _is_arithmetic(finding: Finding) -> bool:
    """Whether the values of operands decide it. The other faults depend on data only through branches and indexes."""
    return finding.kind in ("nan", "overflow") or (finding.kind == "uninitialized" and not finding.address)
