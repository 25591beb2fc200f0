"""Works out the features and extensions that a reproducer asks of a device that is not known yet.

Replay's own rules give the answer, applied to a device that has everything. What they cannot do without is required.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from tracetool.devices.vulkan.capabilities import Capabilities, Needs
from tracetool.devices.vulkan.feature_filter import check_kind, has_null_descriptor
from tracetool.devices.vulkan.image_features import image_needs
from tracetool.devices.vulkan.needs import add_robustness, shader_needs
from tracetool.devices.vulkan.table import (
    TABLE,
    add_condition,
    add_features,
    first_met,
    is_version,
    member_of,
    struct_of,
)
from tracetool.errors import UnsupportedError
from tracetool.lazy_dataclass import dataclass
from tracetool.trace.model import Dispatch, Kernel

Need = Literal["required", "if_present", "if_flexible"]
"""`if_flexible`: required where the device does not list the kernel's shapes."""

_VERSIONS = frozenset(f"VK_VERSION_1_{minor}" for minor in range(4))
_FLEXIBLE = "cooperativeMatrixFlexibleDimensions"


@dataclass(frozen=True)
class Feature:
    name: str
    need: Need
    struct: str
    structure_type: int
    member: int
    """Its place among the struct's Booleans."""
    extension: str | None


@dataclass(frozen=True)
class Requirements:
    """What a reproducer asks of a device with Vulkan 1.3."""

    features: tuple[Feature, ...]
    extensions: tuple[tuple[str, Need], ...]
    subgroup_operations: int


def requirements_of(dispatch: Dispatch, kernel: Kernel) -> Requirements:
    """Raises UnsupportedError for a kernel that no device can run."""
    for resource in kernel.reflection.resources:
        check_kind(resource)
    return _requirements(
        kernel, has_null_descriptor(dispatch, kernel), image_needs(complete_device(), dispatch, Needs())
    )


def complete_device(alignment: int = 1) -> Capabilities:
    conditions = [each["condition"] for each in TABLE["structs"].values()] + list(TABLE["extensions"].values())
    conditions += [way["condition"] for ways in TABLE["capabilities"].values() for way in ways]
    extensions = {name for condition in conditions for name in condition if not is_version(name)}
    extensions.update(name for name, options in TABLE["depends"].items() if options)
    properties = defaultdict(
        lambda: 0xFFFFFFFF,
        minStorageBufferOffsetAlignment=alignment,
        minUniformBufferOffsetAlignment=alignment,
        minTexelBufferOffsetAlignment=alignment,
    )
    properties.update(dict.fromkeys(TABLE["structs"]["VkPhysicalDeviceFloatControlsProperties"]["members"], 1))
    properties["subgroupSupportedOperations"] = 0xFFFFFFFF
    return Capabilities("", "other", "", "", "", _VERSIONS | extensions, frozenset(TABLE["features"]), properties)


@lru_cache(maxsize=64)
def _requirements(kernel: Kernel, has_null: bool, of_images: Needs) -> Requirements:
    reflection = kernel.reflection

    def needs_on(device: Capabilities) -> Needs:
        needs = shader_needs(device, kernel)
        if any(matrix.scope == "workgroup" for matrix in reflection.matrices):
            needs = add_features(device, needs, ["cooperativeMatrixWorkgroupScope"], "the kernel's matrices")
        if kernel.subgroup_size or kernel.needs_full_subgroups:
            needs = add_features(device, needs, ["subgroupSizeControl", "computeFullSubgroups"], "its subgroups")
        needs = add_features(device, needs, of_images.features, "its images")
        for extension in of_images.extensions:
            needs = add_condition(device, needs, [extension], "its images")
        return add_robustness(device, needs, ["nullDescriptor"] if has_null else [], "a null descriptor")

    complete = complete_device()
    needs = needs_on(complete)
    wanted = needs.features | needs.robustness
    # With no more than is to be enabled, so that no vendor's alternative makes a thing look optional.
    device = replace(complete, offers=_VERSIONS | needs.extensions, features=wanted)
    features = {name: _need(needs_on, replace(device, features=wanted - {name})) for name in wanted}
    extensions = {name: _need(needs_on, replace(device, offers=device.offers - {name})) for name in needs.extensions}
    if reflection.matrices:
        features[_FLEXIBLE] = "if_flexible"
        for name in add_features(complete, Needs(), [_FLEXIBLE], "the kernel's matrices").extensions:
            extensions.setdefault(name, "if_flexible")

    operations = 0
    for capability in reflection.capabilities:
        for way in TABLE["capabilities"][capability]:
            operations |= way["bits"] if way.get("property") == "subgroupSupportedOperations" else 0
    described = tuple(_feature(name, need, complete) for name, need in sorted(features.items()))
    return Requirements(described, tuple(sorted(extensions.items())), operations)


def _need(needs_on: Callable[[Capabilities], Needs], device_without: Capabilities) -> Need:
    try:
        needs_on(device_without)
    except UnsupportedError:
        return "required"
    return "if_present"


def _feature(name: str, need: Need, device: Capabilities) -> Feature:
    struct = struct_of(name, device.offers)
    assert struct
    row = TABLE["structs"][struct]
    source = first_met(row["condition"], device.offers)
    extension = None if source is None or is_version(source) else source
    return Feature(member_of(name), need, struct, row["sType"], row["members"].index(member_of(name)), extension)
