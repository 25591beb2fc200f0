"""`misaligned`: a pointer or a stride that is less aligned than the instruction requires or promises."""

import numpy as np

from tracetool.checks.base import Check, address_of, first_of
from tracetool.checks.valid_usage import MATRIX_ALIGNMENT
from tracetool.reference import Access, Array, Region, Site
from tracetool.verdict.blame import BlameRule


def _is_plainly_aligned(access: Access) -> bool:
    """Whether every run of a load starts at a multiple of all that may be demanded, as nearly all do."""
    if access.kind != "read" or access.offsets.shape[-1] < 2 or not access.is_inside:
        return False
    return not int(np.bitwise_or.reduce(access.offsets, axis=None)) % max(MATRIX_ALIGNMENT, access.alignment)


class Alignment(Check):
    kind, rank = "misaligned", 50
    rule = BlameRule(
        "a misaligned access", can_crash=True, fix="Pad the rows to a multiple of 16 bytes, and start each tile at one."
    )

    def access(self, access: Access) -> None:
        region, matrix = access.region, None if access.matrix and access.matrix.gathered else access.matrix
        is_physical = region.storage == "PhysicalStorageBuffer"
        # Other pointers come from access chains, whose layout spirv-val checks.
        if not (is_physical or access.site.instruction.op.startswith("OpCooperative")) or access.site in self.found:
            return
        if not is_physical and _is_plainly_aligned(access):
            return
        # Where a descriptor's own offset is at fault, that is invalid usage.
        base = 0
        if is_physical and region.memory is not None and region.buffer is None:
            base = (self.dispatch.memories[region.memory].address or 0) + region.start
        pointers = access.offsets[..., :1]
        if matrix:
            line = "column" if matrix.column_major else "row"
            size = (matrix.type.rows if matrix.column_major else matrix.type.columns) * matrix.type.item.size
            needed = min(MATRIX_ALIGNMENT, size)
            rule = f"a matrix with {line}s of {size} bytes needs a multiple of {needed} [VUID 08986]"
            strides = matrix.stride.reshape(*matrix.stride.shape[:5], 1)
            self._check(access, strides, strides % needed != 0, f"the stride is {{}} bytes, and {rule}")
            if access.kind == "write":
                self._check(access, strides, strides == 0, "the stride is {}, which only a load may have")
            wrong = (pointers + base % needed) % needed != 0
            if region.buffer and region.buffer.resource_offset % needed:
                wrong &= (pointers + region.buffer.resource_offset) % needed != 0
            self._check(access, pointers, wrong, f"it starts at byte {{}}, and {rule}")
        if (promised := access.alignment) > 1 and (is_physical or not matrix):
            if not promised & promised - 1 and not (int(np.bitwise_or.reduce(pointers, axis=None)) | base) % promised:
                return
            wrong = (pointers + base % promised) % promised != 0
            self._check(access, pointers, wrong, f"the pointer to byte {{}} is not aligned to {promised} bytes")

    def misaligned(self, site: Site, region: Region, offsets: Array, where: Array, message: str) -> None:
        self.report(site, message, self.batch.first(where), address_of(region, first_of(offsets, where)))

    def _check(self, access: Access, values: Array, wrong: Array, message: str) -> None:
        if access.site in self.found or not wrong.any():
            return
        wrong = wrong & access.active.any(axis=-1, keepdims=True)
        if wrong.any():
            address = address_of(access.region, first_of(access.offsets, wrong))
            message = message.format(first_of(values, wrong))
            self.report(access.site, message, self.batch.first(wrong), address)
