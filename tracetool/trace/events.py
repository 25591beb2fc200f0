"""The events of a run: what the application did to its memory, and how it ordered that work.

Allocations, resources, queues, semaphores and fences are numbered from 1 across the whole trace, and a number is never
used again. Stage and access masks are those of synchronization2, whichever command the application called.
"""

import msgspec


class Range(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Bytes of a resource."""

    resource: int
    offset: int
    size: int


class _Event(msgspec.Struct, frozen=True, tag=True, tag_field="event", omit_defaults=True, gc=False):
    pass


class Allocate(_Event, frozen=True):
    """vkAllocateMemory. Its content is undefined until something writes it."""

    allocation: int
    size: int
    host_visible: bool = False
    host_coherent: bool = False
    external: bool = False
    """Imported or exported, so it can be written from outside the run."""


class Free(_Event, frozen=True):
    allocation: int


class BindResource(_Event, frozen=True):
    """A buffer gets its memory. Resources whose bytes overlap in one allocation alias each other."""

    resource: int
    allocation: int
    offset: int
    size: int


class ReleaseResource(_Event, frozen=True):
    resource: int


class HostWrite(_Event, frozen=True):
    """The host wrote these bytes of an allocation, or had them mapped so that it may have."""

    allocation: int
    offset: int
    size: int
    observed: bool = False
    """Whether a flush or a change of content shows that it did."""


class SemaphoreUse(msgspec.Struct, frozen=True, array_like=True, gc=False):
    semaphore: int
    value: int
    """0 for a binary semaphore."""
    stages: int


class Submit(_Event, frozen=True):
    """One batch. The commands up to the next Submit are its own."""

    queue: int
    waits: tuple[SemaphoreUse, ...] = ()
    signals: tuple[SemaphoreUse, ...] = ()
    fence: int = 0


class HostWait(_Event, frozen=True):
    """The host has learnt, by waiting or by polling, that work is complete."""

    fences: tuple[int, ...] = ()
    semaphores: tuple[SemaphoreUse, ...] = ()
    queues: tuple[int, ...] = ()
    """Those that were idle."""


class HostSignal(_Event, frozen=True):
    semaphore: int
    value: int


class Dependency(msgspec.Struct, frozen=True, array_like=True, gc=False):
    source_stages: int
    source_access: int
    target_stages: int
    target_access: int
    range: Range | None = None
    """None: all memory."""


class Barrier(_Event, frozen=True):
    """vkCmdPipelineBarrier, or vkCmdWaitEvents."""

    dependencies: tuple[Dependency, ...]
    after_events: tuple[int, ...] = ()
    """The VkEvents that it waits for. It then orders only the commands before their SetEvent."""


class SetEvent(_Event, frozen=True):
    id: int


class Copy(_Event, frozen=True):
    source: Range
    target: Range


class Fill(_Event, frozen=True):
    target: Range
    word: int


class Update(_Event, frozen=True):
    """vkCmdUpdateBuffer."""

    target: Range


class Dispatched(_Event, frozen=True):
    """One of `Trace.dispatches` ran here."""

    index: int
    indirect: Range | None = None
    """Where it read its workgroup counts."""


class Unrecorded(_Event, frozen=True):
    """A command whose effect the trace does not hold: a dispatch that was not selected, a draw, a copy from an image.

    It may have touched any byte of its ranges, and need not have touched any.
    """

    command: str
    reads: tuple[Range, ...] | None = None
    writes: tuple[Range, ...] | None = None
    """None: any memory."""


Event = (
    Allocate
    | Free
    | BindResource
    | ReleaseResource
    | HostWrite
    | Submit
    | HostWait
    | HostSignal
    | Barrier
    | SetEvent
    | Copy
    | Fill
    | Update
    | Dispatched
    | Unrecorded
)
