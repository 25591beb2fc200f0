"""Turns the events of a run into the steps of a chained replay."""

from collections import deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import field
from typing import NamedTuple

from tracetool.errors import TraceError
from tracetool.lazy_dataclass import dataclass
from tracetool.trace import events
from tracetool.trace.events import Dependency, Event, Range
from tracetool.trace.model import Dispatch, Trace
from tracetool.trace.ordering import Ordering, Span, Use, uses_of

WINDOW = 64
"""How many dispatches apart two may be and still run together. A GPU has far fewer in flight."""
WINDOW_BYTES = 512 << 20
"""The outputs of a group are all held at once. Two neighbours form one whatever their size."""

Barrier = list[tuple[Dependency, Span | None]]


class Copy(NamedTuple):
    source: Span
    target: Span


class Overwrite(NamedTuple):
    """Bytes that are the recording's again, whatever the device had left there."""

    target: Span


@dataclass
class Member:
    index: int
    dispatch: Dispatch
    uses: list[Use]
    skipped: int
    """Commands since the previous member that are not replayed."""
    unordered_with: list[int]
    barriers: list[Barrier] = field(default_factory=list)
    """Those that follow it."""


Group = list[Member]
"""One dispatch, or several that the application's barriers leave unordered, with all that lie between them."""

Step = Copy | Overwrite | Group


def events_of(trace: Trace) -> Iterable[Event]:
    """A hand-written trace that names its buffers is a run in which each dispatch waits for the one before it."""
    if trace.timeline:
        return trace.timeline.events
    if not any(memory.allocation is not None for dispatch in trace.dispatches for memory in dispatch.memories):
        raise TraceError(
            "the trace does not say which buffers its dispatches share, so they cannot be chained; "
            "format 1 never does: capture the application again, or name the shared buffers in trace.yaml"
        )
    indices = range(len(trace.dispatches))
    return (event for index in indices for event in (events.Dispatched(index), events.HostWait()))


def steps_of(trace: Trace, run: Iterable[Event], selected: Container[int]) -> Iterator[Step]:
    window = _Window()
    resources: dict[int, events.BindResource] = {}
    queue, skipped, expected = 0, 0, 0

    def span_of(range: Range) -> Span:
        # Allocation 0 stands for memory that the trace does not know, such as that of a sparse buffer.
        bound = resources.get(range.resource)
        start = range.offset + (bound.offset if bound else 0)
        return Span(bound.allocation if bound else 0, start, start + range.size)

    for event in run:
        match event:
            case events.Dispatched(index):
                if index != expected or index >= len(trace.dispatches):
                    raise TraceError(f"the run has dispatch {index} in the place of dispatch {expected}")
                expected += 1
                if index in selected:
                    yield from window.add(index, trace.dispatches[index], skipped)
                    skipped = 0
                else:
                    skipped += 1
                    yield from window.close()
            case events.Barrier(dependencies):
                window.add_barrier([(each, span_of(each.range) if each.range else None) for each in dependencies])
            case events.Copy(source, target):
                yield from window.close_if_touched([span_of(source), span_of(target)])
                yield Copy(span_of(source), span_of(target))
            case events.Fill(target) | events.Update(target):
                yield from window.overwrite(span_of(target))
            case events.HostWrite(allocation, offset, size, observed=True):
                yield from window.overwrite(Span(allocation, offset, offset + size))
            case events.Free(allocation):
                yield from window.overwrite(Span(allocation, 0, 1 << 64))
            case events.Unrecorded(writes=writes):
                skipped += 1
                yield from window.close() if writes is None else window.close_if_touched(list(map(span_of, writes)))
            case events.BindResource():
                resources[event.resource] = event
            case events.ReleaseResource():
                resources.pop(event.resource, None)
            case events.Submit() | events.Resume():
                # Batches of one queue may overlap, unless a semaphore lies between them.
                if event.queue != queue or (isinstance(event, events.Submit) and event.waits):
                    yield from window.close()
                queue = event.queue
            case events.HostWait():
                yield from window.close()
    yield from window.close()
    if expected != len(trace.dispatches):
        raise TraceError(f"the run ends before dispatch {expected}")


class _Window:
    """Holds back the latest dispatches, since a later one may have to run together with them.

    A transfer that touches none of their memory overtakes them. Any other makes them run first.
    """

    def __init__(self) -> None:
        self._groups: deque[Group] = deque()
        self._ordering = Ordering()
        self._written = 0

    def add(self, index: int, dispatch: Dispatch, skipped: int) -> Iterator[Group]:
        if dispatch.unsupported is not None:
            yield from self.close()
        uses = uses_of(dispatch)
        unordered = self._ordering.add_dispatch(index, uses)
        group = [Member(index, dispatch, uses, skipped, unordered)]
        while unordered and group[0].index > unordered[0]:
            group = self._groups.pop() + group
        self._groups.append(group)
        self._written += _written_bytes(group[-1:])
        while self._groups and self._is_full(index - self._groups[0][0].index):
            oldest = self._groups.popleft()
            self._written -= _written_bytes(oldest)
            self._ordering.forget_before(oldest[-1].index + 1)
            yield oldest

    def _is_full(self, distance: int) -> bool:
        return distance >= WINDOW or (distance > 0 and self._written > WINDOW_BYTES)

    def add_barrier(self, barrier: Barrier) -> None:
        if self._groups:
            self._groups[-1][-1].barriers.append(barrier)
            self._ordering.add_barrier(barrier)

    def overwrite(self, span: Span) -> Iterator[Step]:
        yield from self.close_if_touched([span])
        yield Overwrite(span)

    def close_if_touched(self, spans: list[Span]) -> Iterator[Group]:
        used = (use.span for group in self._groups for member in group for use in member.uses)
        if any(span.overlaps(each) for each in used for span in spans):
            yield from self.close()

    def close(self) -> Iterator[Group]:
        self._ordering, self._written = Ordering(), 0
        while self._groups:
            yield self._groups.popleft()


def _written_bytes(group: Group) -> int:
    return sum(use.span.end - use.span.start for member in group for use in member.uses if use.writes)
