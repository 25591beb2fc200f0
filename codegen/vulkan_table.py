"""Writes what replay needs from vk.xml as JSON: `vulkan_table.py OUTPUT`.

A *condition* is a list of versions ("VK_VERSION_1_2") and extensions, any one of which is enough.

structs       name: sType, members, their `struct` format, and the condition under which a device knows the struct
features      name: the structs that hold it, the preferred one first
capabilities  SPIR-V capability: the ways to get it, each a condition with a feature, a property's bits or neither
extensions    SPIR-V extension: condition
depends       Vulkan device extension: alternative sets of versions and extensions that it needs
components    VkComponentTypeKHR's value: name
formats       VkFormat's name: value
newer_formats the name of a format that came with a later version than 1.0: condition
"""

import json
import re
import sys
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from spirv_table import load_grammar

SCALARS = {"uint8_t": "B", "uint32_t": "I", "int32_t": "i", "VkBool32": "I", "float": "f", "size_t": "N"}
SCALARS |= {"uint64_t": "Q", "VkDeviceSize": "Q", "VkConformanceVersion": "4s"}
CORE_FEATURES = "VkPhysicalDeviceFeatures"


def for_vulkan(element: Element, attribute: str = "api") -> bool:
    return "vulkan" in element.get(attribute, "vulkan").split(",")


def public(name: str) -> str:
    """vk.xml builds each version from parts such as VK_COMPUTE_VERSION_1_2."""
    return re.sub(r"VK_\w+_VERSION_(?=\d_\d$)", "VK_VERSION_", name)


class Registry:
    def __init__(self) -> None:
        self.root = ElementTree.fromstring((files("vulkan_object") / "vk.xml").read_bytes())
        types = [each for each in self.root.iterfind("types/type") if for_vulkan(each)]
        self.types = {each.get("name") or each.findtext("name", ""): each for each in types}
        self.versions = [each for each in self.root.iterfind("feature") if for_vulkan(each)]
        extensions = self.root.iterfind("extensions/extension")
        self.extensions = [each for each in extensions if for_vulkan(each, "supported")]
        self.enums = self._enums()
        self.conditions: dict[str, list[str]] = defaultdict(list)
        for source in self.versions + self.extensions:
            for each in source.iterfind("require/type"):
                self.conditions[self.resolve(each.attrib["name"])].append(public(source.attrib["name"]))

    def resolve(self, name: str) -> str:
        alias = self.types[name].get("alias") if name in self.types else None
        return self.resolve(alias) if alias else name

    def _enums(self) -> dict[str, int]:
        found = [(each, "0") for each in self.root.iterfind("enums/enum")]
        for source in self.versions + self.extensions:
            found += [(each, source.attrib["number"]) for each in source.iterfind("require/enum")]
        values = {}
        for each, number in found:
            if "offset" in each.attrib:
                value = 10**9 + (int(each.get("extnumber", number)) - 1) * 1000 + int(each.attrib["offset"])
                values[each.attrib["name"]] = -value if each.get("dir") else value
            elif "bitpos" in each.attrib:
                values[each.attrib["name"]] = 1 << int(each.attrib["bitpos"])
            elif re.fullmatch(r"-?\d+|0x[\dA-Fa-f]+", each.get("value", "")):
                values[each.attrib["name"]] = int(each.attrib["value"], 0)
        aliases = {each.attrib["name"]: each.get("alias") for each, _ in found}
        return values | {name: values[alias] for name, alias in aliases.items() if alias in values}

    def format(self, member: Element) -> str | None:
        """One item of a `struct` format. An array is kept as bytes. None for pointers and nested structs."""
        name = self.resolve(member.findtext("type", ""))
        declaration = "".join(member.itertext()).removesuffix(member.findtext("comment", ""))
        if "*" in declaration:
            return None
        if array := re.search(r"\[(\w+)\]", declaration):
            return f"{self.enums.get(array[1], array[1])}s" if name in ("char", "uint8_t") else None
        if self.types[name].get("category") in ("enum", "bitmask"):
            return "Q" if self.types[name].findtext("type") == "VkFlags64" else "I"
        return SCALARS.get(name)


def structs(registry: Registry) -> dict[str, Any]:
    found = {}
    for name, element in registry.types.items():
        members = [each for each in element.iterfind("member") if for_vulkan(each)]
        if not members or not re.match(r"VkPhysicalDevice.*(Features|Properties)|VkCooperative", name):
            continue
        structure_type = members[0].get("values")
        members = members[2:] if structure_type else members
        formats = [registry.format(member) for member in members]
        if None in formats or name not in registry.conditions or not (structure_type or name == CORE_FEATURES):
            continue
        found[name] = {
            # The core features follow the header of VkPhysicalDeviceFeatures2, as any other struct's follow its own.
            "sType": registry.enums[structure_type or "VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2"],
            "members": [member.findtext("name") for member in members],
            "format": "".join(filter(None, formats)),
            "condition": list(dict.fromkeys(registry.conditions[name])),
        }
    return found


def vendor(struct: str) -> str:
    return re.sub(r".*[a-z\d]", "", struct)


def features(registry: Registry, all_structs: dict[str, Any]) -> dict[str, list[str]]:
    """Where unrelated structs share a member's name, all but the most standard one add their vendor to it."""

    def is_summary(struct: str) -> bool:
        return bool(re.fullmatch(r"VkPhysicalDeviceVulkan\d+Features", struct))

    def rank(struct: str) -> tuple[bool, int]:
        return not is_summary(struct), {"": 0, "KHR": 1, "EXT": 2}.get(vendor(struct), 3)

    found: dict[str, list[str]] = {}
    for struct in sorted(all_structs, key=rank):
        if struct == CORE_FEATURES or "VkPhysicalDeviceFeatures2" in registry.types[struct].get("structextends", ""):
            for member in all_structs[struct]["members"]:
                is_same = all(map(is_summary, found.get(member, []))) and (member not in found or not vendor(struct))
                found.setdefault(member if is_same else f"{member}.{vendor(struct)}", []).append(struct)
    return found


def capabilities(registry: Registry, all_features: dict[str, list[str]]) -> dict[str, Any]:
    names = {(struct, name.partition(".")[0]): name for name, structs in all_features.items() for struct in structs}
    found: dict[str, list[dict[str, Any]]] = {}
    for capability in registry.root.iterfind("spirvcapabilities/spirvcapability"):
        ways = found[capability.attrib["name"]] = []
        for enable in capability:
            get = enable.attrib.__getitem__
            way: dict[str, Any] = {"condition": condition(enable)}
            if "feature" in enable.attrib:
                way["feature"] = names.get((registry.resolve(get("struct")), get("feature")), get("feature"))
            elif "property" in enable.attrib:
                way |= {"property": get("member"), "bits": registry.enums[get("value")], "value": get("value")}
            ways.append(way)

    # The two registries may each prefer another name for one capability, or differ in its vendor after a promotion.
    [kind] = [each for each in load_grammar("spirv.core")["operand_kinds"] if each["kind"] == "Capability"]
    for each in kind["enumerants"]:
        name = each["enumerant"]
        promoted = [name.removesuffix(vendor(name)) + suffix for suffix in ("KHR", "EXT") if vendor(name)]
        if known := next((other for other in [name, *each.get("aliases", []), *promoted] if other in found), None):
            found[name] = found[known]
    return found


def condition(enable: Element) -> list[str]:
    return (enable.get("version") or enable.get("extension") or enable.attrib["requires"]).split(",")


def alternatives(tokens: list[str]) -> list[list[str]]:
    """Consumes a `depends` expression, in which + (and) and , (or) have equal precedence and group from the left."""

    def operand() -> list[list[str]]:
        token = tokens.pop(0)
        return alternatives(tokens) if token == "(" else [[public(token)]]

    result = operand()
    while tokens and (operator := tokens.pop(0)) != ")":
        right = operand()
        result = result + right if operator == "," else [first + second for first in result for second in right]
    return result


def table() -> dict[str, Any]:
    registry = Registry()
    all_structs = structs(registry)
    all_features = features(registry, all_structs)
    formats = [each.attrib["name"] for each in registry.root.iterfind("formats/format")]
    return {
        "structs": all_structs,
        "features": all_features,
        "capabilities": capabilities(registry, all_features),
        "extensions": {
            each.attrib["name"]: [name for enable in each for name in condition(enable)]
            for each in registry.root.iterfind("spirvextensions/spirvextension")
        },
        "depends": {
            each.attrib["name"]: alternatives(re.findall(r"\w+|\S", each.attrib["depends"]))
            for each in registry.extensions
            if each.get("type") == "device" and "depends" in each.attrib
        },
        "formats": {
            name.removeprefix("VK_FORMAT_"): registry.enums[name] for name in formats if name in registry.enums
        },
        "newer_formats": {
            each.attrib["name"].removeprefix("VK_FORMAT_"): [public(version.attrib["name"])]
            for version in registry.versions
            for each in version.iterfind("require/enum[@extends='VkFormat']")
        },
        "components": {
            value: name.removeprefix("VK_COMPONENT_TYPE_").rpartition("_")[0]
            for name, value in reversed(registry.enums.items())
            if name.startswith("VK_COMPONENT_TYPE_")
        },
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(table(), separators=(",", ":")))
