"""`uninitialized`: buffer memory that nothing in the run wrote, when it reaches a result."""

import numpy as np

from tracetool.checks.base import RunCheck
from tracetool.checks.propagation import reaches_a_result
from tracetool.checks.run import Run, address_in
from tracetool.text import plural
from tracetool.trace.byte_sets import ByteSet, united
from tracetool.trace.events import Barrier, BindResource, Dispatched, Event, ReleaseResource
from tracetool.trace.model import Dispatch
from tracetool.trace.writers import Source, Write
from tracetool.verdict.blame import BlameRule
from tracetool.verdict.views import as_numbers, views_of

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
        self._successors: dict[tuple[int, int], BindResource] = {}
        """The latest buffer at each allocation and offset."""
        self._handed_on: dict[int, bool] = {}
        """By the position of a buffer's end."""
        self._has_noted = False

    def step(self, position: int, event: Event) -> None:
        if isinstance(event, BindResource):
            self._successors[event.allocation, event.offset] = event
        if isinstance(event, Dispatched) and self.run.trace.timeline and event.index in self.run.facts:
            for allocation, part, memory, _ in self.run.loads(event.index):
                sources = self.run.writers.sources(allocation, part)
                unwritten = [each for each in sources if each.write.kind in ("unwritten", "recycled")]
                if unwritten := [each for each in unwritten if not self._is_handed_on(event.index, memory, each)]:
                    self._reads.append((event.index, memory, unwritten))

    def _is_handed_on(self, index: int, memory: int, source: Source) -> bool:
        """Memory keeps its content when a buffer is destroyed, and one that is made anew in its place may mean that.

        It looks so if the new one is read before any of the old content is overwritten, and that holds no NaN.
        """
        run, write = self.run, source.write
        if not isinstance(release := run.events[write.event], ReleaseResource) or write.kind != "recycled":
            return False
        if write.event not in self._handed_on:
            old, dispatch = run.writers.resources[release.resource], run.dispatch(index)
            new = self._successors.get((old.allocation, old.offset))
            content = run.writers.sources(old.allocation, ByteSet.span(old.offset, old.offset + old.size))
            part = source.bytes.shifted(-dispatch.memories[memory].allocation_offset)
            self._handed_on[write.event] = (
                bool(new and new is not old and new.size >= old.size and not old.image)
                and all(each.write.event == write.event for each in content)
                and not _holds_nan(dispatch, memory, part)
            )
            if self._handed_on[write.event] and not self._has_noted:
                self._has_noted = True
                text = f"reads what a destroyed buffer left in {address_in(dispatch, memory, part).object}"
                run.note(index, f"{text}. That is legal; if the new buffer is meant to start empty, clear it")
        return self._handed_on[write.event]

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


def _holds_nan(dispatch: Dispatch, memory: int, part: ByteSet) -> bool:
    """Infinities count too, since a weight of 0 makes NaN of them."""
    for view in (each for each in views_of(dispatch, memory) if each.type.kind == "float"):
        numbers = as_numbers(view.read(dispatch.memories[memory].before), view.type)
        if part & ByteSet.of_starts(view.offset + np.flatnonzero(~np.isfinite(numbers)) * view.type.size, 1):
            return True
    return False


def _since(run: Run, write: Write) -> str:
    copied = f" ({run.command_at(write.copies[-1])} brought them here)" if write.copies else ""
    if isinstance(run.events[write.event], Barrier):
        return f"since their image left VK_IMAGE_LAYOUT_UNDEFINED, which discards its content{copied}"
    if write.kind == "recycled":
        return f"since the buffer that had this memory before was destroyed{copied}"
    return f"since the memory was allocated{copied}"
