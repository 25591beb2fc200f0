"""Finds the workgroup and the instruction that store a wrong element, on the reference executor."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from tracetool.elements import ELEMENT_TYPES
from tracetool.reference import Access, Batch, Observer, Settings, Site, Triple, evaluate
from tracetool.trace.model import Dispatch
from tracetool.verdict.results import BufferResult


@dataclass(frozen=True)
class Writer:
    group: Triple
    site: Site


class _FoundError(Exception):
    """Ends the run early."""


class _Watch(Observer):
    def __init__(self, memory: int, byte: int) -> None:
        self._memory, self._byte = memory, byte
        self.writer: Writer | None = None

    def begin(self, batch: Batch) -> None:
        self._batch = batch

    def access(self, access: Access) -> None:
        if access.kind == "read" or access.region.memory != self._memory:
            return
        lanes, offsets = access.runs(self._batch)
        distances = self._byte - access.region.start - offsets
        for lane in lanes[(distances >= 0) & (distances < access.size)][:1]:
            self.writer = Writer(self._batch.invocation(int(lane)).group, access.site)

    def end(self, batch: Batch) -> None:
        if self.writer:
            raise _FoundError


def first_wrong_writer(dispatch: Dispatch, buffers: Iterable[BufferResult], settings: Settings) -> Writer | None:
    """The last store to the first wrong element, among the first workgroups that store to it."""
    buffer = next((each for each in buffers if each.first), None)
    if not (buffer and buffer.first):
        return None
    watch = _Watch(buffer.memory, buffer.offset + buffer.first.index * ELEMENT_TYPES[buffer.type].size)
    with suppress(_FoundError):
        evaluate(dispatch, replace(settings, bounds=False, observers=(watch,)))
    return watch.writer
