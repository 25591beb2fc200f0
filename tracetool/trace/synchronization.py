"""Whether a run orders two accesses, by the rules of Vulkan's synchronization chapter.

Where the trace leaves a doubt, as with a semaphore that was signalled outside the run, they count as ordered.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import field
from functools import reduce
from operator import or_
from typing import Literal, NamedTuple

from tracetool.lazy_dataclass import dataclass
from tracetool.trace import events
from tracetool.trace.byte_sets import ALL_BYTES, END, NO_BYTES, ByteSet
from tracetool.trace.events import Dependency, Event, Range, SemaphoreUse
from tracetool.trace.scopes import Access, Stage, accesses_of, first_scope, second_scope

Place = tuple[int, ByteSet]
"""An allocation, and bytes of it."""
Gap = Literal["nothing", "queues", "event", "stages", "range", "source access", "target access"]
"""What is amiss with the synchronization between two accesses."""

_HOST = -1
"""In the place of a queue."""
_ALL_MEMORY = Dependency(Stage.ALL, Access.MEMORY_WRITE, Stage.ALL, Access.MEMORY_READ | Access.MEMORY_WRITE)
_NEAREST_LINKS = 8


@dataclass(slots=True, eq=False)
class Operation:
    """One kind of access of one command."""

    position: int
    queue: int
    stage: int
    access: int
    allocation: int
    bytes: ByteSet = ALL_BYTES
    barrier: tuple[Dependency, ...] = ()
    """Of a layout change: its own dependency, then those of the same command that are for all memory."""
    needs_visibility: bool = False
    """Whether earlier writes must be visible to it even if it only writes, as the validation layer demands."""
    walks: "dict[tuple[int, int, int, bool], _Walk]" = field(default_factory=dict, repr=False)

    @property
    def writes(self) -> bool:
        return bool(self.access & Access.WRITES)


class Shortfall(NamedTuple):
    gap: Gap
    bytes: ByteSet
    nearest: Dependency | None
    """The barrier or semaphore wait that comes closest to ordering them."""


@dataclass(slots=True)
class _Signal:
    """A signal of what its queue was given before `position`. That is a batch's end, so it is known only later."""

    queue: int
    position: int = END
    is_sent: bool = True
    """False for the end of a batch that signals nothing."""


class _Scope(NamedTuple):
    first: int
    second: int
    accesses: Dependency
    place: Place | None
    stated: Dependency


class _Link(NamedTuple):
    """A barrier, a wait together with its signal, or a signal alone."""

    position: int
    source: _Signal | None
    """None: it may follow anything."""
    queue: int
    scopes: tuple[_Scope, ...]
    kind: Literal["barrier", "wait", "signal"] = "barrier"


class _Walk:
    """Follows the chains of dependencies from one operation, towards those of one queue, stage and access."""

    def __init__(self, earlier: Operation, later: Operation, start: int) -> None:
        self._earlier, self.next = earlier, start
        self._queue, self._stage = later.queue, later.stage
        self._reads = later.access if later.needs_visibility else later.access & Access.READS
        self._waiting = {earlier.queue: [(earlier.position, earlier.stage)]}
        """For each queue, from which position on which of its stages come after the operation."""
        self._awaited = 0
        self._available = self._visible = NO_BYTES
        self._gap: Gap = "nothing" if earlier.queue == later.queue else "queues"
        self._nearest: Dependency | None = None
        self._is_flushed = False
        """Whether a barrier had the right source masks, if perhaps for other bytes."""
        if earlier.barrier:
            self._follow_layout_change()

    def _follow_layout_change(self) -> None:
        """What it writes is available at once. Its barrier's second scopes say what waits for it and sees that."""
        earlier, self._available = self._earlier, ALL_BYTES
        stages = reduce(or_, (second_scope(each.target_stages) for each in earlier.barrier))
        self._waiting[earlier.queue] = [(earlier.position, earlier.stage | stages)]
        if earlier.queue == self._queue:
            self._awaited, self._gap, self._nearest = stages, "stages", earlier.barrier[0]
            seen = (accesses_of(self._stage, each.target_stages, each.target_access) for each in earlier.barrier)
            self._visible = NO_BYTES if self._reads & ~reduce(or_, seen) else ALL_BYTES

    def up_to_layout_change(self, later: Operation) -> "_Walk":
        """A copy that has taken the first half of its barrier. Content that is discarded need not be available."""
        walk, discards = copy(self), later.barrier[0].layout_change == "discards"
        walk._waiting = {queue: [*stages] for queue, stages in self._waiting.items()}
        scopes = tuple(
            _Scope(first_scope(each.source_stages), later.stage, _ALL_MEMORY if discards else each, None, each)
            for each in later.barrier
        )
        walk.take(_Link(later.position, _Signal(later.queue, later.position), later.queue, scopes))
        return walk

    def unordered(self, chosen: ByteSet) -> ByteSet:
        if not self._awaited & self._stage:
            return chosen
        return chosen - (self._visible if self._reads else self._available) if self._earlier.writes else NO_BYTES

    def shortfall(self, chosen: ByteSet) -> Shortfall:
        chosen, gap = self.unordered(chosen), self._gap
        if self._awaited & self._stage:
            gap = "target access" if not chosen - self._available else "range" if self._is_flushed else "source access"
        return Shortfall(gap, chosen, self._nearest)

    def take(self, link: _Link) -> None:
        self.next += 1
        chained = -1 if link.source is None else self._stages_after(link.source.queue, link.source.position)
        if link.kind == "signal":
            # A signal makes writes available, and the next submission makes them visible. The specification leaves
            # open whether a barrier orders those two operations, so they get the benefit of the doubt.
            if chained:
                self._available = self._visible = ALL_BYTES
            return
        if not chained:
            if link.queue == self._queue and (self._gap == "nothing" or link.kind == "wait") and not self._nearest:
                self._gap = "event"
            return
        if link.queue == _HOST:
            # The signal made every write available, and each later submission makes those visible.
            self._awaited, self._available, self._visible = -1, ALL_BYTES, ALL_BYTES
            return
        # The dependencies of one command form no chain with each other.
        was_available, is_here = self._available, link.queue == self._queue
        for scope in link.scopes:
            if is_here and not self._awaited & self._stage:
                self._gap, self._nearest = "stages", scope.stated
            if not scope.first & chained:
                continue
            known = self._stages_after(link.queue, END)
            if scope.second & ~known:
                self._waiting.setdefault(link.queue, []).append((link.position, known | scope.second))
            self._awaited |= scope.second if is_here else 0
            if self._earlier.writes:
                self._pass_on(scope, was_available, is_here)

    def _pass_on(self, scope: _Scope, was_available: ByteSet, is_here: bool) -> None:
        earlier, masks = self._earlier, scope.accesses
        allocation, covered = scope.place or (earlier.allocation, ALL_BYTES)
        if allocation != earlier.allocation or covered.is_apart_from(earlier.bytes):
            covered = NO_BYTES
        if accesses_of(earlier.stage, masks.source_stages, masks.source_access) & earlier.access & Access.WRITES:
            self._available |= covered
            self._is_flushed = True
        else:
            covered &= was_available
        if (
            covered
            and is_here
            and not self._reads & ~accesses_of(self._stage, masks.target_stages, masks.target_access)
        ):
            self._visible |= covered
        if is_here and scope.second & self._stage and (covered or not self._nearest):
            self._nearest = scope.stated

    def _stages_after(self, queue: int, position: int) -> int:
        return next((stages for since, stages in reversed(self._waiting.get(queue, ())) if since < position), 0)


class Synchronization:
    """Takes a run's events in order. `locate` says where a barrier's range lies."""

    def __init__(self, locate: Callable[[Range], Place] = lambda _: (0, NO_BYTES)) -> None:
        self._locate = locate
        self.queue = 0
        self._links: list[_Link] = []
        self._batches: dict[int, _Signal] = {}
        self._signals: dict[tuple[str, int], _Signal | None] = {}
        self._semaphores: defaultdict[int, list[tuple[int, int, _Signal | None]]] = defaultdict(list)
        """The value, stages and source of each signal. The host's has no source."""
        self._complete: defaultdict[int, int] = defaultdict(int)
        """The host has waited for what each queue was given before this position."""
        self._host_waits: dict[int | None, int] = {}
        """When it last waited for each queue, or for something outside the run."""

    def add(self, position: int, event: Event) -> None:
        match event:
            case events.Barrier(dependencies, after_events):
                placed = [(each, self._locate(each.range) if each.range else None) for each in dependencies]
                self.add_barrier(position, placed, after_events)
            case events.Submit(queue, waits, signals, fence):
                if previous := self._batches.get(queue):
                    previous.position = position
                    self._links += [_Link(position, previous, queue, (), "signal")] if previous.is_sent else []
                self.queue, batch = queue, _Signal(queue, is_sent=bool(signals or fence))
                self._batches[queue] = self._signals["fence", fence] = batch
                for each in waits:
                    self._wait(position, each, queue)
                for each in signals:
                    self._signal(each.semaphore, each.value, each.stages, batch)
            case events.Resume(queue):
                self.queue = queue
            case events.HostSignal(semaphore, value):
                self._signal(semaphore, value, 0, None)
            case events.SetEvent(id, on_host):
                self._signals["event", id] = None if on_host else _Signal(self.queue, position)
            case events.WriteQuery(pool):
                self._signals["query", pool] = _Signal(self.queue, position)
            case events.HostWait(fences, semaphores, queues, set_events, pools):
                for queue in queues:
                    self._host_wait(position, _Signal(queue, position))
                for kind, numbers in (("fence", fences), ("event", set_events), ("query", pools)):
                    for number in numbers:
                        self._host_wait(position, self._signals.get((kind, number)))
                for each in semaphores:
                    if each.value:
                        self._wait(position, each, _HOST)

    def add_barrier(
        self, position: int, dependencies: Iterable[tuple[Dependency, Place | None]], after_events: tuple[int, ...] = ()
    ) -> None:
        scopes = tuple(
            # A buffer that the trace does not know may be any.
            _Scope(first_scope(each.source_stages), second_scope(each.target_stages), each, _if_known(place), each)
            for each, place in dependencies
        )
        for source in [self._signals.get(("event", each)) for each in after_events] or [_Signal(self.queue, position)]:
            if source:
                self._links.append(_Link(position, source, self.queue, scopes))
            else:
                self._host_wait(position, None)

    def shortfall(self, earlier: Operation, later: Operation, chosen: ByteSet) -> Shortfall | None:
        """How the order falls short, for bytes that both touch and one writes. `later` follows all events so far."""
        if earlier.position < self._complete[earlier.queue]:
            return None
        if earlier.barrier and later.barrier and earlier.queue == later.queue:  # A queue changes layouts in order.
            return None
        key, count = (later.queue, later.stage, later.access, later.needs_visibility), len(self._links)
        if key not in earlier.walks:
            start = bisect_right(self._links, earlier.position, key=lambda link: link.position)
            earlier.walks[key] = _Walk(earlier, later, start)
        walk = earlier.walks[key]
        # More links never order less, and a buffer's barrier tends to stand just before its use.
        is_far = count - walk.next > _NEAREST_LINKS and walk.unordered(chosen)
        if is_far and self._orders(_Walk(earlier, later, count - _NEAREST_LINKS), chosen):
            return None
        if not self._orders(walk, chosen) and later.barrier:
            walk = walk.up_to_layout_change(later)
        return walk.shortfall(chosen) if walk.unordered(chosen) else None

    def is_complete(self, operation: Operation) -> bool:
        """Whether the host knows by now that it has ended."""
        if not any(at > operation.position for queue, at in self._host_waits.items() if queue != operation.queue):
            return operation.position < self._complete[operation.queue]
        return not self.shortfall(operation, Operation(END, _HOST, Stage.HOST, Access.HOST_WRITE, 0), ALL_BYTES)

    def _orders(self, walk: _Walk, chosen: ByteSet) -> bool:
        while walk.unordered(chosen):
            if walk.next == len(self._links):
                return False
            walk.take(self._links[walk.next])
        return True

    def _signal(self, semaphore: int, value: int, stages: int, source: _Signal | None) -> None:
        signals = self._semaphores[semaphore]
        # Queues may signal a timeline in another order than they were given the work.
        signals.insert(bisect_right(signals, value, key=lambda each: each[0]), (value, stages, source))

    def _wait(self, position: int, wait: SemaphoreUse, queue: int) -> None:
        signals = self._semaphores[wait.semaphore]
        at = bisect_left(signals, wait.value, key=lambda each: each[0]) if wait.value else len(signals) - 1
        if not 0 <= at < len(signals):
            self._host_wait(position, None)
            return
        value, stages, source = signals[at]
        if source is None or (value and not wait.value):
            return
        if queue == _HOST:
            self._host_wait(position, source)
            return
        stated = Dependency(stages, Access.MEMORY_WRITE, wait.stages, Access.MEMORY_READ | Access.MEMORY_WRITE)
        scope = _Scope(first_scope(stages), second_scope(wait.stages), _ALL_MEMORY, None, stated)
        self._links.append(
            _Link(position, _Signal(source.queue, min(source.position, position)), queue, (scope,), "wait")
        )

    def _host_wait(self, position: int, source: _Signal | None) -> None:
        """Notes a wait of the host. Without a source its signal is unknown, and may follow all the work so far."""
        self._host_waits[source.queue if source else None] = position
        if source is None:
            self._links.append(_Link(position, None, _HOST, ()))
        elif (end := min(source.position, position)) > self._complete[source.queue]:
            self._complete[source.queue] = end
            self._links.append(_Link(position, _Signal(source.queue, end), _HOST, ()))


def _if_known(place: Place | None) -> Place | None:
    return place if place and place[0] else None
