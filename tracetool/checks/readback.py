"""A note on a run's last result, where the host waits for it and no barrier makes it available to the host.

A capture does not see the host's loads, so this is no finding.
"""

from tracetool.checks.base import RunCheck
from tracetool.checks.hazards import RULE
from tracetool.checks.run import Run
from tracetool.trace import events
from tracetool.trace.events import Dependency, Event
from tracetool.trace.scopes import Access, Stage
from tracetool.trace.synchronization import Operation
from tracetool.verdict.footprint import stores_in


class Readback(RunCheck):
    kind, rank, rule = "hazard", 12, RULE

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._visible: set[int] = set()
        """The allocations that the host can map."""
        self._last: Operation | None = None
        self._written: set[int] = set()
        """Those of them that the last command writes, until a barrier hands one to the host."""

    def step(self, position: int, event: Event) -> None:
        run = self.run
        match event:
            case events.Allocate(allocation, host_visible=True):
                self._visible.add(allocation)
            case events.Dispatched(index) if self._visible:
                stores = stores_in(run.facts[index].touches or {}) if index in run.facts else {}
                self._write(position, Stage.COMPUTE, {run.dispatch(index).memories[n].allocation for n in stores})
            case events.Copy(_, target):
                self._write(position, Stage.COPY, {run.writers.resources.locate(target)[0]})
            case events.Unrecorded():
                self._written = set()
            case events.Barrier(dependencies) if self._written and any(map(self._is_for_host, dependencies)):
                self._written = set()

    def finish(self) -> None:
        if not (self._last and self._written and self.run.synchronization.is_complete(self._last)):
            return
        position, is_shader = self._last.position, self._last.stage == Stage.COMPUTE
        command = "dispatch" if is_shader else self.run.command_at(position)
        stage, access = ("COMPUTE_SHADER", "SHADER_WRITE") if is_shader else ("TRANSFER", "TRANSFER_WRITE")
        text = (
            f"the run's last {command} writes host-visible memory, and no barrier makes that available to the host. "
            "A fence or an idle queue does not, even in coherent memory, so a read through a mapping may get old "
            f"bytes; record a barrier after it with srcStageMask {stage}, srcAccessMask {access}, dstStageMask HOST, "
            "dstAccessMask HOST_READ"
        )
        self.run.note_near(position + 1, text)

    def _write(self, position: int, stage: int, allocations: set[int | None]) -> None:
        self._last = Operation(position, self.run.synchronization.queue, stage, 0, 0)
        self._written = self._visible & allocations

    def _is_for_host(self, each: Dependency) -> bool:
        if not (each.target_stages & Stage.HOST and each.target_access & (Access.HOST_READ | Access.MEMORY_READ)):
            return False
        return each.range is None or self.run.writers.resources.locate(each.range)[0] in self._written
