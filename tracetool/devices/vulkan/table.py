"""Queries on the table of features, extensions and structs that codegen/vulkan_table.py makes from vk.xml."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from tracetool.built import load_table
from tracetool.devices.vulkan.capabilities import Capabilities, Needs
from tracetool.errors import UnsupportedError

TABLE: dict[str, dict[str, Any]] = load_table("vulkan")


def is_version(name: str) -> bool:
    return name.startswith("VK_VERSION_")


def first_met(condition: list[str], offers: Collection[str]) -> str | None:
    """The version that meets a condition, or else the extension."""
    return min((name for name in condition if name in offers), key=lambda name: not is_version(name), default=None)


def struct_of(feature: str, offers: Collection[str]) -> str | None:
    """The struct through which a device is asked for a feature.

    A version's summary struct comes first, and so is never chained with one of the structs that it replaces.
    """
    structs = TABLE["features"].get(feature, ())
    return next((name for name in structs if first_met(TABLE["structs"][name]["condition"], offers)), None)


def member_of(feature: str) -> str:
    return feature.partition(".")[0]


def with_dependencies(names: Collection[str], offers: Collection[str]) -> set[str]:
    """The extensions among `names`, and those that must be enabled with them."""
    found = set()
    for name in names:
        if not is_version(name):
            possible = [each for each in TABLE["depends"].get(name, ()) if all(part in offers for part in each)]
            fewest: list[str] = min(possible, key=lambda each: sum(not is_version(part) for part in each), default=[])
            found |= {name} | with_dependencies(fewest, offers)
    return found


def spelled(condition: list[str]) -> str:
    return " or ".join(
        f"Vulkan {name.removeprefix('VK_VERSION_').replace('_', '.')}" if is_version(name) else name
        for name in condition
    )


def add_features(device: Capabilities, needs: Needs, features: Iterable[str], purpose: str) -> Needs:
    for feature in sorted(features):
        struct = struct_of(feature, device.offers)
        if not struct or feature not in device.features:
            raise UnsupportedError(f"the device lacks the feature {member_of(feature)}, for {purpose}")
        needs = add_condition(device, needs, TABLE["structs"][struct]["condition"], purpose)
        needs = replace(needs, features=needs.features | {feature})
    return needs


def add_condition(device: Capabilities, needs: Needs, condition: list[str], purpose: str) -> Needs:
    met = first_met(condition, device.offers)
    if met is None:
        raise UnsupportedError(f"the device lacks {spelled(condition)}, for {purpose}")
    return replace(needs, extensions=needs.extensions | with_dependencies([met], device.offers))
