"""Which bytes a dispatch touches, and who writes a given one, as the reference executor sees it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import ELEMENT_TYPES
from tracetool.reference.evaluation import Settings, evaluate
from tracetool.reference.lanes import Batch, Triple
from tracetool.reference.observers import Access, Observer, Site
from tracetool.trace.model import Dispatch
from tracetool.verdict.results import BufferResult

Mask = NDArray[np.bool_]


class Footprint(Observer):
    """For each memory, a mask over its bytes."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.read = [np.zeros(memory.size, bool) for memory in dispatch.memories]
        self.written = [np.zeros(memory.size, bool) for memory in dispatch.memories]

    def begin(self, batch: Batch) -> None:
        self._batch = batch

    def access(self, access: Access) -> None:
        memory = access.region.memory
        if memory is None:
            return
        starts = np.unique(access.runs(self._batch)[1]) + access.region.start
        places = starts[:, None] + np.arange(access.size)
        if access.kind != "write":
            self.read[memory][places] = True
        if access.kind != "read":
            self.written[memory][places] = True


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
