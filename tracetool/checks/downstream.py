"""A NaN or an overflow that a shader makes of an earlier dispatch's wrong result is no fault of that shader."""

from tracetool.checks.base import RunCheck
from tracetool.checks.run import Run
from tracetool.trace.events import Dispatched, Event
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.footprint import loads_in

DECIDED_BY_VALUES = ("nan", "overflow")


class Downstream(RunCheck):
    kind, rank = "downstream", 0
    rule = BlameRule("inputs from a wrong result", explains=())

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._origins: dict[int, int] = {}
        """For each dispatch that is wrong, or reads from one in here: the wrong one."""

    def step(self, position: int, event: Event) -> None:
        if not isinstance(event, Dispatched) or not (facts := self.run.facts.get(event.index)):
            return
        index, origin = event.index, self._origin(event.index) if self._origins else None
        if origin is not None or facts.wrong:
            self._origins[index] = index if origin is None else origin
        charges = [each for each in facts.charges if each.finding.kind in DECIDED_BY_VALUES]
        if origin is not None and charges:
            self.run.downstream[index] = origin
            self.run.withdrawn[index].update((each.finding.kind, each.finding.instruction) for each in charges)
            for each in charges:
                self.run.note(index, f"{each.description}. Its inputs come from the wrong result of dispatch {origin}")

    def _origin(self, index: int) -> int | None:
        run = self.run
        if run.trace.timeline is None:  # Nothing says what feeds what, in a capture of format 1.
            return min(self._origins.values()) if run.dispatch(index).recorder else None
        loads, dispatch = loads_in(run.facts[index].touches or {}), run.dispatch(index)
        sources = (each for memory, part in loads.items() for each in run.writers.sources_of(dispatch, memory, part))
        writers = {each.write.dispatch for each in sources}
        return min((origin for each, origin in self._origins.items() if each in writers), default=None)
