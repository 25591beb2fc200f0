"""The ranges that a dispatch has bound, and the dispatches whose ranges a run's barriers leave unordered."""

from bisect import bisect_left
from typing import NamedTuple

from tracetool.trace.byte_sets import ByteSet
from tracetool.trace.events import Dependency
from tracetool.trace.model import Dispatch
from tracetool.trace.scopes import Access, Stage
from tracetool.trace.synchronization import Operation, Synchronization


class Span(NamedTuple):
    """Bytes of an allocation."""

    allocation: int
    start: int
    end: int

    @property
    def bytes(self) -> ByteSet:
        return ByteSet.span(self.start, self.end)

    def overlaps(self, other: "Span") -> bool:
        return self.allocation == other.allocation and self.start < other.end and other.start < self.end

    def covers(self, other: "Span") -> bool:
        return self.allocation == other.allocation and self.start <= other.start and other.end <= self.end


class Use(NamedTuple):
    """A span that a dispatch may touch."""

    span: Span
    memory: int
    range: slice
    """The same bytes, in that memory of the dispatch."""
    access: int
    """Some of UNIFORM_READ, SAMPLED_READ, STORAGE_READ and STORAGE_WRITE."""

    @property
    def reads(self) -> int:
        return self.access & ~Access.STORAGE_WRITE

    @property
    def writes(self) -> bool:
        return bool(self.access & Access.STORAGE_WRITE)


def uses_of(dispatch: Dispatch) -> list[Use]:
    """What the dispatch may touch of the run's allocations. That leaves out the padding in front of a memory."""
    reflection = dispatch.reflection
    if not reflection or not all(dispatch.groups):
        return []
    parts = []
    for buffer in dispatch.buffers:
        if buffer.size and (binding := dispatch.resource_of(buffer)):
            read = Access.UNIFORM_READ if binding.kind == "uniform" else Access.STORAGE_READ
            read = Access.SAMPLED_READ if binding.is_sampled else read
            access = (read if binding.reads else 0) | (Access.STORAGE_WRITE if binding.writes else 0)
            parts.append((buffer.memory, buffer.offset, buffer.size, access))
    if reflection.reads_addresses or reflection.writes_addresses:
        access = Access.STORAGE_READ | (Access.STORAGE_WRITE if reflection.writes_addresses else 0)
        parts += [(n, 0, each.size, access) for n, each in enumerate(dispatch.memories) if each.address is not None]
    uses = []
    for index, offset, size, access in parts:
        memory = dispatch.memories[index]
        if access and memory.allocation is not None:
            start = memory.allocation_offset + offset
            uses.append(Use(Span(memory.allocation, start, start + size), index, slice(offset, offset + size), access))
    return uses


class _Pending(NamedTuple):
    dispatch: int
    span: Span
    operation: Operation


class Ordering:
    """Follows the dispatches and barriers of one queue."""

    def __init__(self) -> None:
        self._synchronization, self._position = Synchronization(), 0
        self._pending: list[_Pending] = []
        self._unsettled: dict[int, list[_Pending]] = {}
        """For each kind of access, those that it may still conflict with. Barriers soon settle most, for good."""

    def add_dispatch(self, index: int, uses: list[Use]) -> list[int]:
        """Returns the earlier dispatches whose bound ranges conflict with these, with no sufficient barrier between."""
        self._position += 1
        added = [
            _Pending(index, each.span, Operation(self._position, 0, Stage.COMPUTE, each.access, each.span.allocation))
            for each in uses
        ]
        unordered = set()
        for _, ours, later in added:
            unsettled = []
            for each in self._unsettled.get(later.access, self._pending):
                dispatch, theirs, earlier = each
                if not (earlier.writes or later.writes):
                    continue
                if theirs.overlaps(ours):
                    if not self._synchronization.shortfall(earlier, later, theirs.bytes):
                        continue
                    if self._synchronization.shortfall(earlier, later, theirs.bytes & ours.bytes):
                        unordered.add(dispatch)
                unsettled.append(each)
            self._unsettled[later.access] = unsettled
        for pending in (self._pending, *self._unsettled.values()):
            pending += added
        return sorted(unordered)

    def add_barrier(self, dependencies: list[tuple[Dependency, Span | None]]) -> None:
        """Each dependency comes with its range, or with None for all memory."""
        self._position += 1
        placed = [(each, (span.allocation, span.bytes) if span else None) for each, span in dependencies]
        self._synchronization.add_barrier(self._position, placed)

    def forget_before(self, index: int) -> None:
        for pending in (self._pending, *self._unsettled.values()):
            del pending[: bisect_left(pending, index, key=lambda each: each.dispatch)]
