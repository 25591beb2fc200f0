"""`uninitialized`: buffer memory that nothing in the run wrote, when it reaches a result."""

from tracetool.checks.base import RunCheck
from tracetool.checks.consequences import reaches_a_result
from tracetool.checks.facts import united
from tracetool.checks.run import Run, address_in
from tracetool.text import plural
from tracetool.trace.events import Barrier, Dispatched, Event
from tracetool.trace.writers import Source, Write
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.footprint import loads_in

_FIX = (
    "clear the buffer first (vkCmdFillBuffer), or keep the shader to the part that is written; a weight of 0 does not "
    "mask such values, since 0 * NaN is NaN"
)
_IMAGE_FIX = "give the barrier the image's real oldLayout to keep its content, or clear the image after it"


class NeverWritten(RunCheck):
    kind, rank = "uninitialized", 20
    rule = BlameRule("left memory unwritten that is read", "application", fix=_FIX)

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._reads: list[tuple[int, int, list[Source]]] = []

    def step(self, position: int, event: Event) -> None:
        if isinstance(event, Dispatched) and self.run.trace.timeline and (facts := self.run.facts.get(event.index)):
            for memory, part in loads_in(facts.touches or {}).items():
                place = self.run.dispatch(event.index).memories[memory]
                if place.allocation is not None:
                    sources = self.run.writers.sources(place.allocation, part.shifted(place.allocation_offset))
                    if unwritten := [each for each in sources if each.write.kind in ("unwritten", "recycled")]:
                        self._reads.append((event.index, memory, unwritten))

    def finish(self) -> None:
        """A shader makes the same mistake in every step of a run, so only the first time that matters is a finding."""
        run, reported = self.run, set()
        for index, memory, sources in self._reads:
            dispatch = run.dispatch(index)
            part = united((0, each.bytes) for each in sources)[0].shifted(-dispatch.memories[memory].allocation_offset)
            address = address_in(dispatch, memory, part)
            if (place := (dispatch.kernel, address.object)) in reported:
                continue
            probed = run.probe(index, {memory: part})
            if not probed.dependent:
                continue
            write = sources[0].write
            what = (
                f"reads {plural(part.size, 'byte')} of {address.object} that nothing has written {_since(run, write)}"
            )
            output = address_in(dispatch, *min(probed.dependent.items()), written=True).object
            if reaches_a_result(run, index, probed.dependent):
                reported.add(place)
                message = f"{what}, and they reach {output}"
                fix = _IMAGE_FIX if isinstance(run.events[write.event], Barrier) else _FIX
                self.report(index, message, probed.load, address, fix, events=[write.event, *write.copies])
            else:
                run.note(index, f"{what}. They reach {output}, where no later command uses them")


def _since(run: Run, write: Write) -> str:
    copied = f" ({run.command_at(write.copies[-1])} brought them here)" if write.copies else ""
    if isinstance(run.events[write.event], Barrier):
        return f"since their image left VK_IMAGE_LAYOUT_UNDEFINED, which discards its content{copied}"
    if write.kind == "recycled":
        return f"since the buffer that had this memory before was destroyed{copied}"
    return f"since the memory was allocated{copied}"
