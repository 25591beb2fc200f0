"""Notes on results that the host seems to read too early, or without a barrier that makes them available to it.

A capture does not see the host's loads, so these are no findings.
"""

from collections.abc import Iterable

from tracetool.checks.base import RunCheck
from tracetool.checks.run import Run
from tracetool.trace import events
from tracetool.trace.byte_sets import ByteSet
from tracetool.trace.events import Dependency, Event
from tracetool.trace.scopes import Access, Stage
from tracetool.trace.synchronization import Operation
from tracetool.verdict.footprint import stores_in

_WAIT = "If it reads them, it may get old bytes; wait for the fence or timeline semaphore of that submission first"


class Readback(RunCheck):
    rank = 12

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._visible: set[int] = set()
        """The allocations that the host can map."""
        self._last: list[Operation] = []
        """The latest command's writes to those."""
        self._is_available = False
        self._unmapped: Operation | None = None
        """One of those writes, if the host may have unmapped its bytes while it was running."""
        self._notes: set[str] = set()

    def step(self, position: int, event: Event) -> None:
        run = self.run
        # An unmapping is a HostWrite, as are the mappings that a batch uses. Only the latter stand right before one.
        if self._unmapped and not isinstance(event, events.HostWrite):
            if not isinstance(event, events.Submit):
                self._note(self._unmapped, f"which the host unmaps before it has waited for that. {_WAIT}")
            self._unmapped = None
        match event:
            case events.Allocate(allocation, host_visible=True):
                self._visible.add(allocation)
            case events.Dispatched(index) if self._visible:
                stores = stores_in(run.facts[index].touches or {}) if index in run.facts else {}
                places = [(run.dispatch(index).memories[number], part) for number, part in stores.items()]
                written = [(each.allocation, part.shifted(each.allocation_offset)) for each, part in places]
                self._write(position, Stage.COMPUTE, written)
            case events.Copy(_, target):
                self._write(position, Stage.COPY, [run.writers.resources.locate(target)])
            case events.Unrecorded():
                self._last = []
            case events.Barrier(dependencies) if self._last:
                self._is_available |= any(map(self._is_for_host, dependencies))
            case events.HostWrite(allocation, offset, size, observed=False):
                for each in self._last:
                    is_mapped = each.allocation == allocation and each.bytes & ByteSet.span(offset, offset + size)
                    if is_mapped and not run.synchronization.is_complete(each):
                        self._unmapped = each

    def finish(self) -> None:
        if not self._last:
            return
        last = self._last[0]
        if not self.run.synchronization.is_complete(last):
            self._note(last, f"and the host never waits for that. {_WAIT}")
        elif not self._is_available:
            is_shader = last.stage == Stage.COMPUTE
            stage, access = ("COMPUTE_SHADER", "SHADER_WRITE") if is_shader else ("TRANSFER", "TRANSFER_WRITE")
            text = (
                "and no barrier makes them available to the host. A fence or an idle queue does not, even in coherent "
                "memory, so a read through a mapping may get old bytes; record a barrier after it with srcStageMask "
                f"{stage}, srcAccessMask {access}, dstStageMask HOST, dstAccessMask HOST_READ"
            )
            self._note(last, text)

    def _write(self, position: int, stage: int, written: Iterable[tuple[int | None, ByteSet]]) -> None:
        queue = self.run.synchronization.queue
        self._last = [Operation(position, queue, stage, 0, at, part) for at, part in written if at in self._visible]
        self._is_available = False

    def _note(self, write: Operation, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            command = "dispatch" if write.stage == Stage.COMPUTE else self.run.command_at(write.position)
            self.run.note_near(write.position + 1, f"a {command} writes host-visible bytes, {text}")

    def _is_for_host(self, each: Dependency) -> bool:
        if not (each.target_stages & Stage.HOST and each.target_access & (Access.HOST_READ | Access.MEMORY_READ)):
            return False
        allocations = [write.allocation for write in self._last]
        return each.range is None or self.run.writers.resources.locate(each.range)[0] in allocations
