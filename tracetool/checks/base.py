"""What the checks that watch the reference executor share."""

import numpy as np

from tracetool.checks.locations import location_of
from tracetool.reference import lanes
from tracetool.reference.lanes import Array, Batch
from tracetool.reference.observers import Observer, Region, Site
from tracetool.trace.model import Dispatch
from tracetool.verdict.findings import Address, Finding, Invocation, Kind, Location


class Check(Observer):
    """Keeps the first finding at each instruction."""

    batch: Batch

    def __init__(self, dispatch: Dispatch) -> None:
        assert dispatch.kernel
        self.dispatch, self.module = dispatch, dispatch.kernel.shader.module
        self.found: dict[Site, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self.found.values())

    def begin(self, batch: Batch) -> None:
        self.batch = batch

    def locate(self, site: Site) -> Location:
        return location_of(self.module, site)

    def finding(
        self,
        kind: Kind,
        site: Site,
        message: str,
        who: lanes.Invocation,
        address: Address | None = None,
        *,
        confined: bool = False,
    ) -> Finding:
        return Finding(kind, message, self.locate(site), Invocation(who.group, who.local), address, confined)


def address_of(region: Region, offset: int) -> Address:
    if region.storage == "PhysicalStorageBuffer" and region.memory is None:
        return Address("the device's address space", offset % 2**64)
    return Address(region.name + " in shared memory" * (region.storage == "Workgroup"), offset)


def first_of(values: Array, where: Array) -> int:
    """The value at the place that `Batch.first` picks."""
    place = np.unravel_index(int(where.argmax()), where.shape)
    return int(values[tuple(at if length > 1 else 0 for at, length in zip(place, values.shape, strict=True))])
