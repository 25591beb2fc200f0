"""`out-of-bounds`: an access outside its buffer, array or image that robustness does not make legal."""

from dataclasses import replace

from tracetool.checks.base import Check, ObservedRun, address_of, first_of, texel_outside
from tracetool.reference import Access, Site
from tracetool.spirv.usage import CHAINS
from tracetool.text import plural
from tracetool.verdict.blame import BlameRule

_VERBS = {"read": "reads", "write": "writes", "atomic": "updates"}
_ON_CHIP = ("Function", "Private", "Workgroup")


class OutOfBounds(Check):
    kind, rank = "out-of-bounds", 40
    rule = BlameRule(
        "an access out of bounds",
        can_crash=True,
        fix="Guard the access, or make the array or the bound range as large as the index needs.",
    )

    def setup(self) -> None:
        self._cannot_fault: set[Site] = set()

    def access(self, access: Access) -> None:
        if access.robust or access.is_inside or access.site in self.found:
            return
        outside = access.active & ~access.inside
        if not outside.any():
            return
        region = access.region
        if access.texel:
            message = f"{_VERBS[access.kind]} {texel_outside(access, outside)}"
            self.report(access.site, message, self.batch.first(outside), confined=access.kind == "read")
            return
        address = address_of(region, first_of(access.offsets, outside))
        what = plural(access.size, "byte")
        if access.matrix:
            what = f"part of its {access.matrix.type.rows}×{access.matrix.type.columns} matrix"
        if region.storage == "PhysicalStorageBuffer" and region.memory is None:
            where = f"at address {address.offset:#x}, which is in no memory of the dispatch"
        elif 0 <= address.offset <= region.size - access.size:
            where = f"at {address}, with an index outside its array"
        else:
            where = f"at {address}, which has {region.size:,} bytes"
        message = f"{_VERBS[access.kind]} {what} {where}"
        if access.matrix and region.buffer and self.kernel.robust:
            message += "; robust buffer access covers matrices only with cooperativeMatrixRobustBufferAccess"
        who, reads = self.batch.first(outside), access.kind == "read"
        self.report(access.site, message, who, address, confined=reads)
        if reads and region.storage in _ON_CHIP:
            self._cannot_fault.add(access.site)

    def conclude(self, run: ObservedRun) -> None:
        """A read past an array that is no buffer only gives an undefined value, and that may never be used."""
        origins = [each for each in run.evaluation.origins.values() if each.kind == self.kind]
        if not (self.found or origins):
            return
        reaching = {each.site for each in run.evaluation.reaching()}
        deciding = {each.origin.site for each in run.evaluation.tainted_branches}
        # The executor itself notices an index that leaves an inner array and stays within the memory.
        for origin in (each for each in origins if each.site.instruction.op in CHAINS):
            address = address_of(origin.region, origin.offset or 0) if origin.region else None
            message = f"{origin.what}, so it points into what lies beside that"
            self.report(origin.site, message, origin.invocation, address, confined=True)
            self._cannot_fault.add(origin.site)
        self.found = {
            site: replace(finding, confined=False) if site in deciding else finding
            for site, finding in self.found.items()
            if site not in self._cannot_fault or site in reaching or site in deciding
        }
