"""What a kernel asks of a device's limits. The feature filter refuses an excess, and `check` reports it."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tracetool.spirv.reflection_model import Reflection

Limits = Mapping[str, int | tuple[int, ...]]


class Demand(NamedTuple):
    limit: str
    value: int
    what: str
    """With a place for the value."""
    axis: int | None = None

    def excess(self, limits: Limits) -> tuple[str, str] | None:
        """What is asked for and what is allowed, if that is less."""
        allowed = limits.get(self.limit)
        if allowed is None:
            return None
        bound = allowed if isinstance(allowed, int) else allowed[self.axis or 0]
        if (self.value % max(bound, 1) == 0) if self.limit.startswith("min") else self.value <= bound:
            return None
        name = self.limit if self.axis is None else f"{self.limit}[{self.axis}]"
        return self.what.format(f"{self.value:,}"), f"{name} is {bound:,}"


def workgroup_demands(reflection: Reflection) -> Iterator[Demand]:
    size = reflection.workgroup_size
    for axis, name in enumerate("xyz"):
        yield Demand("maxComputeWorkGroupSize", size[axis], f"the workgroup size in {name} is {{}}", axis)
    yield Demand("maxComputeWorkGroupInvocations", math.prod(size), "the workgroup has {} invocations")


def kernel_demands(reflection: Reflection, limits: Limits, pushed: int = 0) -> Iterator[Demand]:
    """The others. `pushed` is where the layout's push-constant ranges end."""
    shared, what = reflection.shared_size, "the kernel needs {} bytes of shared memory"
    if any(matrix.scope == "workgroup" for matrix in reflection.matrices):
        limit = "cooperativeMatrixWorkgroupScopeMaxWorkgroupSize"
        yield Demand(limit, math.prod(reflection.workgroup_size), "a workgroup that shares matrices has {} invocations")
        if isinstance(reserved := limits.get("cooperativeMatrixWorkgroupScopeReservedSharedMemory"), int):
            shared, what = shared + reserved, f"{what}, with the {reserved:,} that its matrices reserve"
    for_barriers = limits.get("splitBarrierReservedSharedMemory")
    if "SplitBarrierEXT" in reflection.capabilities and isinstance(for_barriers, int):
        shared += for_barriers
    yield Demand("maxComputeSharedMemorySize", shared, what)
    yield Demand("maxPushConstantsSize", max(reflection.push_constant_size, pushed), "the push constants have {} bytes")
    sets = max((each.set + 1 for each in reflection.resources), default=0)
    yield Demand("maxBoundDescriptorSets", sets, "the kernel needs {} descriptor sets")
