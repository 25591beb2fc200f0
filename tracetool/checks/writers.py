"""Finds the instruction and the invocation that read or write a byte, on the reference executor."""

from dataclasses import replace
from typing import NamedTuple

from tracetool.checks.base import Check
from tracetool.reference import Access, Batch, Observer, Settings, Site, StopRun, evaluate
from tracetool.trace.model import Dispatch
from tracetool.verdict.findings import Address, Finding, Invocation, Location
from tracetool.verdict.views import View


class Accessor(NamedTuple):
    site: Site
    invocation: Invocation


class _Watch(Observer):
    def __init__(self, memory: int, byte: int, *, writes: bool) -> None:
        self._memory, self._byte, self._writes = memory, byte, writes
        self.found: Accessor | None = None

    def begin(self, batch: Batch) -> None:
        if self.found:
            raise StopRun
        self._batch = batch

    def access(self, access: Access) -> None:
        if access.kind != ("read" if self._writes else "write") and access.region.memory == self._memory:
            ahead = self._byte - access.region.start - access.offsets
            if (hits := (ahead >= 0) & (ahead < access.size) & access.active & access.inside).any():
                who = self._batch.first(hits)
                self.found = Accessor(access.site, Invocation(who.group, who.local))
                if not self._writes:
                    raise StopRun

    def run(self, dispatch: Dispatch, settings: Settings) -> Accessor | None:
        evaluate(dispatch, replace(settings, bounds=False, observers=(self,)))
        return self.found


def first_reader(dispatch: Dispatch, memory: int, byte: int, settings: Settings) -> Accessor | None:
    return _Watch(memory, byte, writes=False).run(dispatch, settings)


def last_writer(dispatch: Dispatch, memory: int, byte: int, settings: Settings) -> Accessor | None:
    """The last store to the byte, among the first workgroups that store to it."""
    return _Watch(memory, byte, writes=True).run(dispatch, settings)


def finding_at(check: Check, message: str, place: Location | None, view: View, index: int) -> Finding:
    """A finding about an output's element, with the invocation that wrote it last, and that store if no `place`."""
    writer = last_writer(check.dispatch, view.memory, view.offset + index * view.type.size, check.settings)
    place = place or (check.locate(writer.site) if writer else None)
    return Finding(check.kind, message, place, writer.invocation if writer else None, element_address(view, index))


def element_address(view: View, index: int) -> Address:
    byte = view.offset + index * view.type.size
    return (
        Address(str(view.buffer), byte - view.buffer.offset) if view.buffer else Address(f"memory {view.memory}", byte)
    )
