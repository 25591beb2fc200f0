"""Follows an input's byte back through a run's events, to what put it there."""

from collections.abc import Container
from typing import Literal, NamedTuple

from tracetool.trace import events
from tracetool.trace.events import Event, Range
from tracetool.trace.model import Dispatch, Trace


class Origin(NamedTuple):
    kind: Literal["host", "dispatch", "unrecorded", "unwritten"]
    """`dispatch`: one of the suspects. `unwritten`: nothing in the run, in memory that the host cannot reach."""
    dispatch: int | None = None
    command: str = ""


def origin_of(trace: Trace, index: int, memory: int, offset: int, suspects: Container[int]) -> Origin:
    """Of a byte that differs between the runs, in a memory of this dispatch as it was before.

    A dispatch that is no suspect wrote the same in both runs, so if that is the last writer, the host came after it.
    """
    held = trace.dispatches[index].memories[memory]
    if held.allocation is None:
        return Origin("host")
    allocation, place = held.allocation, held.allocation_offset + offset
    resources: dict[int, events.BindResource] = {}
    out_of_reach: set[int] = set()
    earlier: list[Event] = [] if trace.timeline else [events.Dispatched(each) for each in range(index)]
    if trace.timeline:
        for event in trace.timeline.events:
            if isinstance(event, events.Dispatched) and event.index == index:
                break
            if isinstance(event, events.BindResource):
                resources[event.resource] = event
            elif isinstance(event, events.Allocate) and not (event.host_visible or event.external):
                out_of_reach.add(event.allocation)
            elif isinstance(event, events.Dispatched | events.Copy | events.Fill | events.Update | events.Unrecorded):
                earlier.append(event)

    def within(range: Range) -> int | None:
        bound = resources.get(range.resource)
        if not bound or bound.allocation != allocation:
            return None
        inside = place - bound.offset - range.offset
        return inside if 0 <= inside < range.size else None

    for event in reversed(earlier):
        match event:
            case events.Dispatched():
                wrote = _wrote(trace.dispatches[event.index], allocation, place)
                if event.index in suspects and wrote is not False:
                    return Origin("dispatch", event.index)
                if wrote:
                    break
            case events.Copy() if (inside := within(event.target)) is not None:
                if not (source := resources.get(event.source.resource)):
                    return Origin("unrecorded", command="a copy from memory that the trace does not know")
                allocation, place = source.allocation, source.offset + event.source.offset + inside
            case events.Fill() | events.Update() if within(event.target) is not None:
                break
            case events.Unrecorded() if event.writes is None or any(within(each) is not None for each in event.writes):
                return Origin("unrecorded", command=event.command)
    else:
        return Origin("unwritten" if allocation in out_of_reach else "host")
    return Origin("host")


def _wrote(dispatch: Dispatch, allocation: int, place: int) -> bool | None:
    """Whether it changed the word that holds this byte. None: it may have."""
    for index in dispatch.written:
        memory = dispatch.memories[index]
        offset = place - memory.allocation_offset
        if memory.allocation == allocation and 0 <= offset < memory.size:
            if memory.after is None:
                return None
            word = offset - offset % 4, min(offset - offset % 4 + 4, memory.size)
            return bool((memory.before.read_range(*word) != memory.after.read_range(*word)).any())
    return False
