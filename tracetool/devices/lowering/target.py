"""The parameters of a lowering: all that a lowered module depends on, besides the original."""

from math import prod

from tracetool.lazy_dataclass import dataclass


@dataclass(frozen=True)
class Target:
    entry: str
    specialization: tuple[tuple[int, int], ...]
    workgroup_size: tuple[int, int, int]
    lanes: int
    """The subgroup size that the kernel is to see."""
    device_lanes: int
    """The one that it runs with."""
    shared_limit: int
    """The bytes of shared memory that the device has."""
    in_place: bool
    """Whether the dispatch may write bytes that it also reads."""
    rolls_loops: bool = False
    """Whether the driver is to ignore the kernel's wishes to unroll."""
    lanes_never_part: bool = False
    """Whether the device runs each instruction for a whole subgroup at once, so that its lanes need no barrier."""
    lacks_uniform_flow: bool = False
    """Whether the device lacks shaderSubgroupUniformControlFlow."""

    @property
    def invocations(self) -> int:
        return prod(self.workgroup_size)

    @property
    def emulates_subgroups(self) -> bool:
        return self.lanes != self.device_lanes
