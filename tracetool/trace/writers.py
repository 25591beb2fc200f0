"""Who last wrote each byte of a run's memory, followed through copies."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from tracetool.trace import events
from tracetool.trace.byte_sets import ALL_BYTES, NO_BYTES, ByteLabels, ByteSet, united
from tracetool.trace.events import Event, Range
from tracetool.trace.model import Dispatch, Trace
from tracetool.trace.ordering import uses_of

ByMemory = Mapping[int, ByteSet]
"""Bytes of a dispatch's memories, by their index."""

WriteKind = Literal["dispatch", "host", "fill", "update", "unknown", "unwritten", "recycled"]
"""`unknown`: a command that the trace does not hold may have. `recycled`: nothing has, since their buffer's end, or
since a change of layout discarded their image's content."""


class Write(NamedTuple):
    """What put a value in memory. A copy passes it on."""

    kind: WriteKind
    event: int
    """Its position among the run's events: for `unwritten` the Allocate, and for `recycled` the ReleaseResource or
    the Barrier."""
    allocation: int
    dispatch: int | None = None
    is_exact: bool = True
    """False if the dispatch only had these bytes bound, and may have left them as they were."""
    word: int = 0
    """Of a fill."""
    shift: int = 0
    """Added to an offset where the value is now, it gives the one in `allocation`."""
    copies: tuple[int, ...] = ()
    """The positions of the first and the last Copy that carried it."""
    host_at: int | None = None
    """The position of a later HostWrite, at which the host may have replaced it. `Writers.sources_of` settles that."""


class Source(NamedTuple):
    bytes: ByteSet
    write: Write


def events_or_dispatches(trace: Trace) -> Sequence[Event]:
    return trace.timeline.events if trace.timeline else [*map(events.Dispatched, range(len(trace.dispatches)))]


def bound_for_writing(dispatch: Dispatch) -> dict[int, ByteSet]:
    return united(
        (use.memory, ByteSet.span(use.range.start, use.range.stop)) for use in uses_of(dispatch) if use.writes
    )


class Resources(dict[int, events.BindResource]):
    """Every buffer that has been bound so far, by its number."""

    def locate(self, range: Range) -> tuple[int, ByteSet]:
        """The allocation, and the bytes of it. A buffer that the trace does not know has none."""
        if (bound := self.get(range.resource)) is None:
            return 0, NO_BYTES
        end = min(range.offset + range.size, bound.size)
        return bound.allocation, ByteSet.span(bound.offset + range.offset, bound.offset + end)

    def is_image(self, range: Range) -> bool:
        return range.resource in self and self[range.resource].image

    def command_of(self, event: events.Copy | events.Update) -> str:
        if isinstance(event, events.Update):
            return "vkCmdClearColorImage" if self.is_image(event.target) else "vkCmdUpdateBuffer"
        source, target = ("Image" if self.is_image(each) else "Buffer" for each in (event.source, event.target))
        return f"vkCmdCopy{source}" if source == target else f"vkCmdCopy{source}To{target}"


class Writers:
    """Steps through a run. Between two steps it tells where any bytes come from.

    `stores` gives the bytes that a dispatch really wrote, or None if that is not known.
    """

    def __init__(self, trace: Trace, stores: Callable[[int], ByMemory | None] = lambda _: None) -> None:
        self._trace, self._stores = trace, stores
        self.dispatch: Callable[[int], Dispatch] = lru_cache(maxsize=256)(trace.dispatches.__getitem__)
        """A long trace makes a dispatch anew each time that it is asked."""
        self.resources = Resources()
        self._writes: list[Write] = []
        self._written: defaultdict[int, ByteLabels] = defaultdict(ByteLabels)
        self._host: defaultdict[int, ByteLabels] = defaultdict(ByteLabels)
        self._owners: defaultdict[int, ByteLabels] = defaultdict(ByteLabels)
        self._aliased: set[int] = set()
        self._external: set[int] = set()
        self._anything_at = -1
        """The latest command that may have written any memory."""

    def steps(self) -> Iterator[tuple[int, Event]]:
        """Each event with its position, before it takes effect."""
        for position, event in enumerate(events_or_dispatches(self._trace)):
            yield position, event
            self._apply(position, event)

    def before(self, index: int) -> "Writers":
        """Steps from the run's start to just before this dispatch."""
        for _, event in self.steps():
            if isinstance(event, events.Dispatched) and event.index == index:
                break
        return self

    def sources(self, allocation: int, chosen: ByteSet) -> Iterator[Source]:
        """Who last wrote these bytes, by the events alone, so without reading any data."""
        for label, part in self._written[allocation].split(chosen):
            # In a trace that does not say how an allocation came to be, its content is given.
            write = self._writes[label] if label >= 0 else Write("host", -1, allocation)
            at = write.copies[-1] if write.copies else write.event
            if self._anything_at > at:
                write = Write("unknown", self._anything_at, allocation)
            for host_at, piece in self._host[allocation].split(part):
                if host_at <= at or write.kind == "unknown":
                    yield Source(piece, write)
                elif write.kind in ("unwritten", "recycled") or (write.kind == "host" and not write.copies):
                    yield Source(piece, Write("host", host_at, allocation))
                else:
                    yield Source(piece, write._replace(host_at=host_at))

    def sources_of(self, dispatch: Dispatch, memory: int, chosen: ByteSet) -> Iterator[Source]:
        """Who last wrote bytes of a memory of the next dispatch. Offsets, and so `shift`, count in that memory.

        Where the host may have written over a dispatch's values or a fill, the recorded contents tell whether it did.
        """
        place = dispatch.memories[memory]
        if place.allocation is None:
            yield Source(chosen, Write("unknown" if dispatch.recorder else "host", -1, 0))
            return
        offset = place.allocation_offset
        for part, write in self.sources(place.allocation, chosen.shifted(offset)):
            part, write = part.shifted(-offset), write._replace(shift=write.shift + offset)
            may_differ = write.host_at is not None or not (self._trace.timeline or place.chained)
            if may_differ and (changed := self._changed(dispatch, memory, part, write)):
                yield Source(changed, Write("host", write.host_at or -1, place.allocation, shift=offset))
                part -= changed
            if part:
                yield Source(part, write)

    def _changed(self, dispatch: Dispatch, memory: int, part: ByteSet, write: Write) -> ByteSet:
        start, length = part.start + write.shift, part.end - part.start
        if write.kind == "fill":
            old = np.resize(np.roll(np.array([write.word % 2**32], "<u4").view(np.uint8), -start % 4), length)
        elif write.dispatch is not None:
            for each in self.dispatch(write.dispatch).memories:
                at = start - each.allocation_offset
                if each.allocation == write.allocation and each.after and 0 <= at <= each.size - length:
                    old = each.after.read_range(at, at + length)
                    break
            else:
                return NO_BYTES
        else:
            return NO_BYTES
        differs = old != dispatch.memories[memory].before.read_range(part.start, part.end)
        if not differs.any():
            return NO_BYTES
        # The host writes whole numbers, of which some bytes stay the same by chance.
        words = np.unique((np.flatnonzero(differs) + part.start) & ~3)
        return part & ByteSet.of_starts(words, 4)

    def _apply(self, position: int, event: Event) -> None:
        match event:
            case events.HostWrite(allocation, offset, size):
                self._host[allocation].assign(ByteSet.span(offset, offset + size), position)
            case events.Dispatched(index):
                dispatch, stores = self.dispatch(index), self._stores(index)
                for memory, part in (bound_for_writing(dispatch) if stores is None else stores).items():
                    if (place := dispatch.memories[memory]).allocation is not None:
                        write = Write("dispatch", position, place.allocation, index, is_exact=stores is not None)
                        self._assign(place.allocation, part.shifted(place.allocation_offset), write)
            case events.Copy(source, target):
                self._copy(position, source, target)
            case events.Fill(target, word):
                self._assign_range(target, "fill", position, word)
            case events.Update(target):
                self._assign_range(target, "update", position)
            case events.Unrecorded(writes=None):
                self._anything_at = position
            case events.Unrecorded(writes=writes):
                for each in writes or ():
                    self._assign_range(each, "unknown", position)
            case events.Barrier(dependencies):
                for discarded in filter(
                    None, (each.range for each in dependencies if each.layout_change == "discards")
                ):
                    is_external = self.resources.locate(discarded)[0] in self._external
                    self._assign_range(discarded, "unknown" if is_external else "recycled", position)
            case events.Allocate(allocation, external=external):
                self._external.update([allocation] if external else [])
                self._assign(allocation, ALL_BYTES, Write("unknown" if external else "unwritten", position, allocation))
            case events.BindResource(resource, allocation, offset, size):
                self.resources[resource] = event
                owners, part = self._owners[allocation], ByteSet.span(offset, offset + size)
                if others := [label for label, _ in owners.split(part) if label >= 0]:
                    self._aliased.update(others, [resource % 2**63])
                owners.assign(part, resource % 2**63)
            case events.ReleaseResource(resource) if resource not in self._aliased:
                # Buffers that shared bytes while they lived were meant to, so one's end leaves the content valid.
                allocation, part = self.resources.locate(Range(resource, 0, 1 << 64))
                self._owners[allocation].assign(part, -1)
                self._assign(allocation, part, Write("recycled", position, allocation))

    def _copy(self, position: int, source: Range, target: Range) -> None:
        (origin, read), (allocation, written) = self.resources.locate(source), self.resources.locate(target)
        carried = list(self.sources(origin, read)) if written else []
        self._assign(allocation, written, Write("unknown", position, allocation))
        for part, write in carried:
            distance = written.start - read.start
            write = write._replace(shift=write.shift - distance, copies=(*write.copies[:1], position))
            self._assign(allocation, part.shifted(distance) & written, write)

    def _assign_range(self, target: Range, kind: WriteKind, position: int, word: int = 0) -> None:
        allocation, part = self.resources.locate(target)
        self._assign(allocation, part, Write(kind, position, allocation, word=word))

    def _assign(self, allocation: int, part: ByteSet, write: Write) -> None:
        self._written[allocation].assign(part, len(self._writes))
        self._writes.append(write)
