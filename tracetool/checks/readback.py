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
from tracetool.trace.synchronization import Place

_WAIT = "If it reads them, it may get old bytes; wait for the fence or timeline semaphore of that submission first"


class Readback(RunCheck):
    rank = 12

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._visible: set[int] = set()
        """The allocations that the host can map."""
        self._last = -1
        self._written: list[Place] = []
        """The latest command's position, and what it writes of those."""
        self._is_available = False
        self._is_unmapped = False
        """Whether the host may have unmapped those bytes while the command was running."""
        self._notes: set[str] = set()

    def step(self, position: int, event: Event) -> None:
        run = self.run
        # An unmapping is a HostWrite, as are the mappings that a batch uses. Only the latter stand right before one.
        if self._is_unmapped and not isinstance(event, events.HostWrite):
            self._is_unmapped = False
            if not isinstance(event, events.Submit):
                self._note(f"which the host unmaps before it has waited for that. {_WAIT}")
        match event:
            case events.Allocate(allocation, host_visible=True):
                self._visible.add(allocation)
            case events.Dispatched(index) if self._visible:
                self._write(position, (each[:2] for each in run.stores(index)) if index in run.facts else ())
            case events.Copy(_, target):
                self._write(position, [run.writers.resources.locate(target)])
            case events.Unrecorded():
                self._written = []
            case events.Barrier(dependencies) if self._written:
                self._is_available |= any(map(self._is_for_host, dependencies))
            case events.HostWrite(allocation, offset, size, observed=False):
                if any(at == allocation and part & ByteSet.span(offset, offset + size) for at, part in self._written):
                    self._is_unmapped |= run.may_be_running(self._last)

    def finish(self) -> None:
        if self._written and self.run.may_be_running(self._last):
            self._note(f"and the host never waits for that. {_WAIT}")
        elif self._written and not self._is_available:
            stage, access = ("COMPUTE_SHADER", "SHADER_WRITE") if self._is_shader else ("TRANSFER", "TRANSFER_WRITE")
            self._note(
                "and no barrier makes them available to the host. A fence or an idle queue does not, even in coherent "
                "memory, so a read through a mapping may get old bytes; record a barrier after it with srcStageMask "
                f"{stage}, srcAccessMask {access}, dstStageMask HOST, dstAccessMask HOST_READ"
            )

    @property
    def _is_shader(self) -> bool:
        return isinstance(self.run.events[self._last], events.Dispatched)

    def _write(self, position: int, written: Iterable[Place]) -> None:
        self._last, self._is_available = position, False
        self._written = [each for each in written if each[0] in self._visible]

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            command = "dispatch" if self._is_shader else self.run.command_at(self._last)
            self.run.note_near(self._last + 1, f"a {command} writes host-visible bytes, {text}")

    def _is_for_host(self, each: Dependency) -> bool:
        if not (each.target_stages & Stage.HOST and each.target_access & (Access.HOST_READ | Access.MEMORY_READ)):
            return False
        return each.range is None or self.run.writers.resources.locate(each.range)[0] in dict(self._written)
