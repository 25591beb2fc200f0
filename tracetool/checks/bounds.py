"""`out-of-bounds`: an access outside its buffer or array that robustness does not make legal."""

from collections.abc import Collection
from dataclasses import replace

from tracetool.checks.base import Check, address_of, first_of
from tracetool.reference.observers import Access, Site
from tracetool.trace.model import Dispatch
from tracetool.verdict.findings import Finding

_VERBS = {"read": "reads", "write": "writes", "atomic": "updates"}
_ON_CHIP = ("Function", "Private", "Workgroup")


class Bounds(Check):
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__(dispatch)
        self._cannot_fault: set[Site] = set()

    def access(self, access: Access) -> None:
        if access.robust or access.inside.all() or access.site in self.found:
            return
        outside = access.active & ~access.inside
        if not outside.any():
            return
        region = access.region
        address = address_of(region, first_of(access.offsets, outside))
        what = f"{access.size} byte{'s' * (access.size > 1)}"
        if access.matrix:
            what = f"part of its {access.matrix.type.rows}×{access.matrix.type.columns} matrix"
        if region.storage == "PhysicalStorageBuffer" and region.memory is None:
            where = f"at address {address.offset:#x}, which is in no memory of the dispatch"
        elif 0 <= address.offset <= region.size - access.size:
            where = f"at {address}, with an index outside its array"
        else:
            where = f"at {address}, which has {region.size:,} bytes"
        message = f"{_VERBS[access.kind]} {what} {where}"
        if access.matrix and region.buffer and self.dispatch.kernel and self.dispatch.kernel.robust:
            message += "; robust buffer access covers matrices only with cooperativeMatrixRobustBufferAccess"
        who, reads = self.batch.first(outside), access.kind == "read"
        self.found[access.site] = self.finding("out-of-bounds", access.site, message, who, address, confined=reads)
        if reads and region.storage in _ON_CHIP:
            self._cannot_fault.add(access.site)

    def faults(self, reaching: Collection[Site], deciding: Collection[Site]) -> list[Finding]:
        """A read past an array that is no buffer only gives an undefined value, and that may never be used."""
        return [
            replace(finding, confined=False) if site in deciding else finding
            for site, finding in self.found.items()
            if site not in self._cannot_fault or site in reaching or site in deciding
        ]
