"""Where a run stored to its memories, kept so that a later question about that needs no second run."""

from dataclasses import replace

from tracetool.reference.lanes import Batch
from tracetool.reference.observers import Access, Observer

_MOST_BYTES = 32 << 20


class StoreLog(Observer):
    sees_repeated_accesses = False

    def __init__(self) -> None:
        self._batches: list[tuple[Batch, list[Access]]] = []
        self._bytes = 0

    def begin(self, batch: Batch) -> None:
        # A copy, without the large arrays that a batch caches.
        self._batches.append((replace(batch), []))

    def access(self, access: Access) -> None:
        if access.kind != "read" and access.region.memory is not None and self._bytes <= _MOST_BYTES:
            self._bytes += access.offsets.nbytes + access.active.nbytes + access.inside.nbytes + 1000
            self._batches[-1][1].append(replace(access, data=None))

    def show(self, observer: Observer) -> bool:
        """Reports the stores once more, without their data. False if there were too many to keep."""
        for batch, accesses in self._batches if self._bytes <= _MOST_BYTES else ():
            observer.begin(batch := replace(batch))
            for access in accesses:
                observer.access(access)
            observer.end(batch)
        return self._bytes <= _MOST_BYTES
