"""Finds the dispatches of a run that its barriers leave unordered, by the rules of Vulkan's synchronization chapter."""

from dataclasses import dataclass
from typing import NamedTuple

from tracetool.trace.events import Dependency
from tracetool.trace.model import Dispatch


class Stage:
    """Bits of VkPipelineStageFlags2."""

    TOP = 0x1
    INDIRECT = 0x2
    COMPUTE = 0x800
    TRANSFER = 0x1000
    BOTTOM = 0x2000
    HOST = 0x4000
    ALL = 0x10000
    TRANSFER_PARTS = 0xF << 32
    """Copy, resolve, blit and clear."""


class Access:
    """Bits of VkAccessFlags2."""

    UNIFORM_READ = 0x8
    SHADER_READ = 0x20
    SHADER_WRITE = 0x40
    MEMORY_READ = 0x8000
    MEMORY_WRITE = 0x10000
    STORAGE_READ = 1 << 33
    STORAGE_WRITE = 1 << 34


class Span(NamedTuple):
    """Bytes of an allocation."""

    allocation: int
    start: int
    end: int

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
    """Some of UNIFORM_READ, STORAGE_READ and STORAGE_WRITE."""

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


@dataclass(slots=True)
class _Pending:
    dispatch: int
    use: Use
    awaited_by: int = 0
    """The stages of later commands that wait for it."""
    is_available: bool = False
    visible_to: int = 0
    """The accesses of later compute shaders that see what it wrote."""

    def conflicts_with(self, later: Use) -> bool:
        if not (self.use.writes or later.writes) or not self.use.span.overlaps(later.span):
            return False
        if not self.awaited_by & Stage.COMPUTE:
            return True
        return self.use.writes and (not self.is_available or bool(later.reads & ~self.visible_to))


class Ordering:
    """Follows the dispatches and barriers of one queue."""

    def __init__(self) -> None:
        self._pending: list[_Pending] = []

    def add_dispatch(self, index: int, uses: list[Use]) -> list[int]:
        """Returns the earlier dispatches whose bound ranges conflict with these, with no sufficient barrier between."""
        unordered = {each.dispatch for each in self._pending if any(map(each.conflicts_with, uses))}
        self._pending += [_Pending(index, use) for use in uses]
        return sorted(unordered)

    def add_barrier(self, dependencies: list[tuple[Dependency, Span | None]]) -> None:
        """Each dependency comes with its range, or with None for all memory. They form no chain with each other."""
        scopes = [(each, span, _before(each.source_stages), _after(each.target_stages)) for each, span in dependencies]
        for pending in self._pending:
            chained, was_available = Stage.COMPUTE | pending.awaited_by, pending.is_available
            for dependency, span, before, after in scopes:
                if not before & chained:
                    continue
                pending.awaited_by |= after
                if pending.use.writes and (span is None or span.covers(pending.use.span)):
                    flushed = shader_accesses(dependency.source_stages, dependency.source_access) & Access.STORAGE_WRITE
                    if flushed or was_available:
                        pending.is_available = True
                        pending.visible_to |= shader_accesses(dependency.target_stages, dependency.target_access)
        self._pending = [each for each in self._pending if each.use.writes or not each.awaited_by & Stage.COMPUTE]

    def forget_before(self, index: int) -> None:
        self._pending = [each for each in self._pending if each.dispatch >= index]


def _before(stages: int) -> int:
    """The first synchronization scope: these stages, and the logically earlier ones."""
    if stages & (Stage.ALL | Stage.BOTTOM):
        return ~Stage.HOST
    return _with_transfer_parts(stages) | (Stage.INDIRECT if stages & Stage.COMPUTE else 0)


def _after(stages: int) -> int:
    """The second synchronization scope: these stages, and the logically later ones."""
    if stages & (Stage.ALL | Stage.TOP):
        return ~Stage.HOST
    return _with_transfer_parts(stages) | (Stage.COMPUTE if stages & Stage.INDIRECT else 0)


def _with_transfer_parts(stages: int) -> int:
    return stages | Stage.TRANSFER_PARTS if stages & Stage.TRANSFER else stages


def shader_accesses(stages: int, access: int) -> int:
    """The accesses of compute shaders in an access scope, which holds only the stages that are named."""
    if not stages & (Stage.COMPUTE | Stage.ALL):
        return 0
    if access & Access.MEMORY_READ:
        access |= Access.UNIFORM_READ | Access.STORAGE_READ
    if access & Access.SHADER_READ:
        access |= Access.STORAGE_READ
    if access & (Access.MEMORY_WRITE | Access.SHADER_WRITE):
        access |= Access.STORAGE_WRITE
    return access
