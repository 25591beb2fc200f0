"""Follows tainted values through the rest of a run, to see whether they end up in one of its results.

A result is what a command writes and no later command reads, since only the host can have a use for that. A value is
dropped if later commands do read what it was written with, and nothing that they write depends on it. Padding is so.
"""

from collections.abc import Callable

from tracetool.checks.run import Run
from tracetool.lazy_dataclass import dataclass
from tracetool.trace import events
from tracetool.trace.byte_sets import ALL_BYTES, NO_BYTES, ByteSet, united
from tracetool.trace.events import Event, Range
from tracetool.trace.ordering import uses_of
from tracetool.trace.writers import ByMemory, Resources
from tracetool.verdict.footprint import stores_in

Shortcut = Callable[[int, ByMemory], ByMemory | None]
"""For a dispatch and the tainted bytes that it reads: where it passes them on. None: wherever they flow."""

MAX_PROBES, MAX_CARRIERS = 32, 256
"""A value that is still spreading after so many runs of the reference, or dispatches, counts as reaching a result."""


class _ReachesResultError(Exception):
    pass


@dataclass
class _TaintedBytes:
    allocation: int
    tainted: ByteSet
    written: ByteSet
    """All that was written with it."""
    is_consumed: bool = False


def reaches_a_result(run: Run, index: int, tainted: ByMemory, shortcut: Shortcut = lambda *_: None) -> bool:
    """True also where the trace cannot tell. Ask once the run's events have all been seen."""
    flow = _Flow(run, shortcut)
    try:
        flow.add_outputs(index, tainted)
        for position in range(run.positions[index] + 1, len(run.events)):
            if not flow.held:
                return False
            flow.step(run.events[position])
    except _ReachesResultError:
        return True
    return any(not each.is_consumed for each in flow.held)


class _Flow:
    def __init__(self, run: Run, shortcut: Shortcut) -> None:
        self._run, self._shortcut = run, shortcut
        self._resources: Resources = run.writers.resources
        self.held: list[_TaintedBytes] = []
        self._probes = self._carriers = 0
        self._work = 0.0

    def add_outputs(self, index: int, tainted: ByMemory) -> None:
        memories, stores = self._run.dispatch(index).memories, stores_in(self._run.touches(index) or {})
        for memory, part in tainted.items():
            allocation, offset = memories[memory].allocation, memories[memory].allocation_offset
            if allocation is None:
                raise _ReachesResultError
            self.held.append(_TaintedBytes(allocation, part.shifted(offset), stores.get(memory, part).shifted(offset)))

    def step(self, event: Event) -> None:
        match event:
            case events.Dispatched(index):
                self._dispatch(index)
            case events.Copy(source, target):
                read, (allocation, written) = self._resources.locate(source), self._resources.locate(target)
                carried = self._read(*read)
                self._overwrite(allocation, written)
                if carried and not written:
                    raise _ReachesResultError
                if carried:
                    self.held.append(_TaintedBytes(allocation, carried.shifted(written.start - read[1].start), written))
            case events.Fill(target) | events.Update(target):
                self._overwrite(*self._resources.locate(target))
            case events.Free(allocation):
                self._overwrite(allocation, ALL_BYTES)
            case events.Unrecorded(reads=reads):
                if reads is None or any(self._is_tainted(each) for each in reads):
                    raise _ReachesResultError

    def _is_tainted(self, range: Range) -> bool:
        allocation, part = self._resources.locate(range)
        return any(each.allocation == allocation and each.tainted & part for each in self.held)

    def _dispatch(self, index: int) -> None:
        run, dispatch = self._run, self._run.dispatch(index)
        spans = [use.span for use in uses_of(dispatch)]
        if not any(
            span.allocation == each.allocation and span.bytes & each.written for span in spans for each in self.held
        ):
            return
        if run.touches(index) is None:
            raise _ReachesResultError
        hits = (
            (each.memory, self._read(each.allocation, each.bytes).shifted(-each.offset)) for each in run.loads(index)
        )
        read = united(hits)
        for each in run.stores(index):
            self._overwrite(each.allocation, each.bytes)
        if read:
            passed_on = self._shortcut(index, read)
            self.add_outputs(index, self._probe(index, read) if passed_on is None else passed_on)
            self._carriers += 1
        if self.held and (self._carriers > MAX_CARRIERS or self._probes > MAX_PROBES or self._work > run.timeout):
            raise _ReachesResultError

    def _probe(self, index: int, read: ByMemory) -> ByMemory:
        probed = self._run.probe(index, read)
        if probed.dependent is None:
            raise _ReachesResultError
        self._probes += probed.work > 0
        self._work += probed.work
        return probed.dependent

    def _read(self, allocation: int, part: ByteSet) -> ByteSet:
        """Returns those of the bytes that are tainted."""
        found = NO_BYTES
        for each in self.held:
            if each.allocation == allocation and each.written & part:
                each.is_consumed = True
                found |= each.tainted & part
        return found

    def _overwrite(self, allocation: int, part: ByteSet) -> None:
        for each in self.held:
            if each.allocation == allocation:
                if not each.is_consumed and each.tainted & part:
                    raise _ReachesResultError
                each.tainted, each.written = each.tainted - part, each.written - part
        self.held = [each for each in self.held if each.tainted]
