"""Which bytes a dispatch touches, as the reference executor sees it."""

import numpy as np

from tracetool.reference import Access, Batch, Observer
from tracetool.trace.model import Dispatch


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
