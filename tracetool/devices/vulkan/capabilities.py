"""What a physical device can do, as plain data. It needs no NumPy, so that a child reports before that is loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Literal

from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass

Kind = Literal["discrete", "integrated", "virtual", "cpu", "other"]
KINDS_BEST_FIRST: tuple[Kind, ...] = ("discrete", "integrated", "virtual", "other", "cpu")

Row = Mapping[str, Any]
"""A Vulkan struct's members by their names."""

COMPUTE_STAGE = 0x20


@dataclass(frozen=True)
class Shapes:
    """The rows of VkCooperativeMatrixPropertiesKHR, of its flexible-dimensions sibling and of cooperative vectors."""

    fixed: tuple[Row, ...] = ()
    flexible: tuple[Row, ...] = ()
    vectors: tuple[Row, ...] = ()
    nv: tuple[Row, ...] = ()
    """Those of VK_NV_cooperative_matrix."""
    problem: str | None = None
    """Why the driver did not list them."""


@dataclass(frozen=True)
class Protections:
    """Which parts of its confinement took effect in the driver's process."""

    environment: bool = False
    """It has only the variables that loaders and drivers read."""
    privileges: bool = False
    """It can gain none, and has dropped root's."""
    network: bool = False
    files: bool = False
    memory: bool = False
    """Its memory is bounded."""


@dataclass(frozen=True, eq=False)
class Capabilities:
    name: str
    kind: Kind
    driver: str
    driver_version: str
    api_version: str
    offers: frozenset[str]
    """Every version up to the device's, as in VK_VERSION_1_2, and its extensions."""
    features: frozenset[str]
    properties: Row
    """Limits and properties."""
    shapes: Shapes = field(default_factory=Shapes)
    protections: Protections = field(default_factory=Protections)
    formats: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The format features of optimally tiled images and of texel buffers, by the name of each format that has any."""

    @property
    def identity(self) -> tuple[object, ...]:
        return self.name, self.driver, self.driver_version, self.properties.get("deviceUUID")

    @property
    def model(self) -> tuple[int, int]:
        return self.properties["vendorID"], self.properties["deviceID"]

    @property
    def subgroup_size(self) -> int:
        return int(self.properties.get("subgroupSize", 0))

    @property
    def can_require_subgroup_size(self) -> bool:
        stages = self.properties.get("requiredSubgroupSizeStages", 0)
        return "subgroupSizeControl" in self.features and bool(stages & COMPUTE_STAGE)

    @property
    def subgroup_range(self) -> tuple[int, int] | None:
        """The sizes among which the driver chooses for a pipeline that fixes none. None if it has only one."""
        least, greatest = (self.properties.get(name, 0) for name in ("minSubgroupSize", "maxSubgroupSize"))
        return (least, greatest) if least < greatest else None

    @property
    def subgroup_sizes(self) -> tuple[int, ...]:
        if not self.can_require_subgroup_size:
            return (self.subgroup_size,)
        smallest, largest = self.properties["minSubgroupSize"], self.properties["maxSubgroupSize"]
        return tuple(1 << power for power in range(8) if smallest <= 1 << power <= largest)


@dataclass(frozen=True)
class Needs:
    """What a logical device is created with."""

    extensions: frozenset[str] = frozenset()
    features: frozenset[str] = frozenset()
    """These only permit things, so a device with more of them serves as well."""
    robustness: frozenset[str] = frozenset()
    """These features change what a shader does, so a device must have exactly them."""

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(self.extensions | other.extensions, self.features | other.features, self.robustness)

    def covers(self, other: "Needs") -> bool:
        return self.extensions >= other.extensions and self.features >= other.features


def choose(devices: Sequence[Capabilities], selector: str | None) -> int:
    """The index of the device that an index or part of a name picks, or of the best one."""
    listing = ", ".join(f"{index}: {device.name}" for index, device in enumerate(devices))
    indices = list(range(len(devices)))
    if selector is None:
        return min(indices, key=lambda index: KINDS_BEST_FIRST.index(devices[index].kind))
    if selector in map(str, indices):
        return int(selector)
    # A small number is an index and nothing else: "1" must not find "H100". "4090" is a name.
    is_index = selector.isdecimal() and len(selector) < 3
    wanted = selector.casefold()
    found = [index for index in indices if wanted == devices[index].name.casefold()] or [
        index for index in indices if wanted and not is_index and wanted in devices[index].name.casefold()
    ]
    if not found:
        raise TracetoolError(f"--device {selector} is none of this machine's devices ({listing})")
    if len({(devices[index].name, devices[index].driver) for index in found}) > 1:
        raise TracetoolError(f"--device {selector} fits several devices; give an index ({listing})")
    return found[0]
