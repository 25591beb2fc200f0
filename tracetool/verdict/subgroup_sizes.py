"""The subgroup sizes that a run may have had.

A driver need not run the size that it reports unless the pipeline fixes it: ANV reports 32 and may run 8 or 16, and
RADV reports 64 and runs 32 for small workgroups. The size that ran is then the one that explains the outputs.
"""

from tracetool.trace.model import Kernel

COMMON_SUBGROUP_SIZES = (32, 8, 64, 16)


def can_have_subgroups_of(kernel: Kernel, size: int) -> bool:
    reflection = kernel.reflection
    return not (reflection.matrices or kernel.full_subgroups) or reflection.workgroup_size[0] % size == 0


def size_to_run(kernel: Kernel, given: int | None) -> int | None:
    """The kernel's own size, or else the one that a device gave it, if the kernel can have that."""
    return kernel.subgroup_size or (given if given and can_have_subgroups_of(kernel, given) else None)


def other_sizes(kernel: Kernel, tried: int, span: tuple[int, int] | None = None) -> list[int]:
    """The subgroup sizes left to try: those in a driver's range, largest first, or else the common ones."""
    powers = (1 << power for power in range(7, -1, -1))
    sizes = [size for size in powers if span[0] <= size <= span[1]] if span else COMMON_SUBGROUP_SIZES
    return [size for size in sizes if size != tried and can_have_subgroups_of(kernel, size)]
