"""Creates the instance, and queries its physical devices for properties, features and matrix shapes."""

from typing import Any

from tracetool.devices.vulkan.api import (
    Handle,
    TableStruct,
    VulkanError,
    chain,
    check,
    ffi,
    function,
    lib,
    listed,
    pointer,
    vk,
)
from tracetool.devices.vulkan.capabilities import Capabilities, Kind, Row, Shapes
from tracetool.devices.vulkan.table import TABLE, first_met, member_of, struct_of

NEWEST_MINOR = 4
_NVIDIA = 0x10DE
_FIRST_EXTENSION = 10**9
_KINDS: dict[int, Kind] = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated",
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "virtual",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "cpu",
}
_PROPERTIES = (
    "VkPhysicalDeviceIDProperties",
    "VkPhysicalDeviceDriverProperties",
    "VkPhysicalDeviceSubgroupProperties",
    "VkPhysicalDeviceSubgroupSizeControlProperties",
    "VkPhysicalDeviceFloatControlsProperties",
    "VkPhysicalDeviceMaintenance3Properties",
    "VkPhysicalDeviceMaintenance4Properties",
    "VkPhysicalDeviceCooperativeMatrixPropertiesKHR",
    "VkPhysicalDeviceShaderLongVectorPropertiesEXT",
    "VkPhysicalDeviceShaderSplitBarrierPropertiesEXT",
    "VkPhysicalDeviceCooperativeMatrix2PropertiesNV",
    "VkPhysicalDeviceCooperativeVectorPropertiesNV",
)


def create_instance() -> Handle | None:
    """None if the loader finds no driver that works."""
    application = vk.VkApplicationInfo(pApplicationName="tracetool", apiVersion=vk.VK_MAKE_VERSION(1, NEWEST_MINOR, 0))
    instance = ffi.new("VkInstance*")
    # Only with this does the loader show portability drivers, such as MoltenVK. An older one shows them unasked.
    info = vk.VkInstanceCreateInfo(
        flags=lib.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR,
        pApplicationInfo=application,
        ppEnabledExtensionNames=["VK_KHR_portability_enumeration"],
    )
    result = lib.vkCreateInstance(pointer(info), ffi.NULL, instance)
    if result == vk.VK_ERROR_EXTENSION_NOT_PRESENT:
        info.flags = info.enabledExtensionCount = 0
        result = lib.vkCreateInstance(pointer(info), ffi.NULL, instance)
    if result == vk.VK_ERROR_INCOMPATIBLE_DRIVER:
        return None
    check(result, "vkCreateInstance")
    return instance[0]


def physical_devices(instance: Handle) -> list[Handle]:
    # With drivers but no devices, the loader fails instead of counting zero.
    if lib.vkEnumeratePhysicalDevices(instance, ffi.new("uint32_t*"), ffi.NULL) == vk.VK_ERROR_INITIALIZATION_FAILED:
        return []
    return list(listed("vkEnumeratePhysicalDevices", "VkPhysicalDevice", instance))


def capabilities_of(physical: Handle) -> Capabilities:
    core = ffi.new("VkPhysicalDeviceProperties*")
    lib.vkGetPhysicalDeviceProperties(physical, core)
    minor = vk.VK_VERSION_MINOR(core.apiVersion)
    extensions = listed("vkEnumerateDeviceExtensionProperties", "VkExtensionProperties", physical, ffi.NULL)
    offers = frozenset(
        [f"VK_VERSION_1_{each}" for each in range(min(minor, NEWEST_MINOR) + 1)]
        + [ffi.string(each.extensionName).decode(errors="replace") for each in extensions]
    )
    limits = {name: getattr(core.limits, name) for name in dir(core.limits)}
    properties: dict[str, Any] = {
        name: tuple(value) if isinstance(value, ffi.CData) else value for name, value in limits.items()
    }
    properties |= {"vendorID": core.vendorID, "deviceID": core.deviceID}
    if minor:
        properties |= _properties(physical, offers)
    return Capabilities(
        name=ffi.string(core.deviceName).decode(errors="replace"),
        kind=_KINDS.get(core.deviceType, "other"),
        driver=_text(properties.get("driverName", b"")),
        driver_version=_text(properties.get("driverInfo", b"")) or _driver_version(core),
        api_version=f"1.{minor}.{vk.VK_VERSION_PATCH(core.apiVersion)}",
        offers=offers,
        features=_features(physical, offers) if minor else frozenset(),
        properties=properties,
        formats=_formats(physical, offers) if minor else {},
    )


def shapes_of(instance: Handle, physical: Handle, capabilities: Capabilities) -> Shapes:
    def rows(feature: str, name: str) -> tuple[Row, ...]:
        if feature not in capabilities.features:
            return ()
        call = f"vkGetPhysicalDevice{name.removeprefix('Vk')}"
        address = lib.vkGetInstanceProcAddr(instance, call.encode())
        query = function(address, "VkResult(*)(VkPhysicalDevice, uint32_t*, void*)")
        count = ffi.new("uint32_t*")
        check(query(physical, count, ffi.NULL), call)
        array = TableStruct(name, count=count[0])
        check(query(physical, count, array.pointer), call)
        return tuple(array.rows()[: count[0]])

    try:
        return Shapes(
            fixed=rows("cooperativeMatrix", "VkCooperativeMatrixPropertiesKHR"),
            flexible=rows("cooperativeMatrixFlexibleDimensions", "VkCooperativeMatrixFlexibleDimensionsPropertiesNV"),
            nv=rows("cooperativeMatrix.NV", "VkCooperativeMatrixPropertiesNV"),
            vectors=rows("cooperativeVector", "VkCooperativeVectorPropertiesNV"),
        )
    except VulkanError as error:
        return Shapes(problem=f"the driver failed when it was asked for its shapes: {error}")


def _properties(physical: Handle, offers: frozenset[str]) -> dict[str, Any]:
    structs = [TableStruct(name) for name in _PROPERTIES if first_met(TABLE["structs"][name]["condition"], offers)]
    head = vk.VkPhysicalDeviceProperties2(pNext=chain(structs))
    lib.vkGetPhysicalDeviceProperties2(physical, pointer(head))
    found = {name: value for each in structs for name, value in each.rows()[0].items()}
    # vk.xml asks for these two by the names that they have in Vulkan 1.2's summary.
    found["subgroupSupportedOperations"] = found.pop("supportedOperations")
    found["subgroupSupportedStages"] = found.pop("supportedStages")
    return found


def _features(physical: Handle, offers: frozenset[str]) -> frozenset[str]:
    homes = {feature: home for feature in TABLE["features"] if (home := struct_of(feature, offers))}
    structs = {name: TableStruct(name) for name in ["VkPhysicalDeviceFeatures", *homes.values()]}
    lib.vkGetPhysicalDeviceFeatures2(physical, chain(structs.values()))
    values = {name: each.rows()[0] for name, each in structs.items()}
    return frozenset(feature for feature, home in homes.items() if values[home][member_of(feature)])


def _formats(physical: Handle, offers: frozenset[str]) -> dict[str, tuple[int, int]]:
    wide = vk.VkFormatProperties3() if offers & {"VK_VERSION_1_3", "VK_KHR_format_feature_flags2"} else None
    head = vk.VkFormatProperties2(pNext=wide)
    found, features = {}, head.formatProperties if wide is None else wide
    for name, number in TABLE["formats"].items():
        if number < _FIRST_EXTENSION or not offers.isdisjoint(TABLE["newer_formats"].get(name, ())):
            lib.vkGetPhysicalDeviceFormatProperties2(physical, number, pointer(head))
            if features.optimalTilingFeatures or features.bufferFeatures:
                found[name] = features.optimalTilingFeatures, features.bufferFeatures
    return found


def _text(array: bytes) -> str:
    return array.partition(b"\0")[0].decode(errors="replace")


def _driver_version(core: Handle) -> str:
    number = core.driverVersion
    if core.vendorID == _NVIDIA:
        return f"{number >> 22}.{number >> 14 & 0xFF}.{number >> 6 & 0xFF}"
    return f"{number >> 22}.{number >> 12 & 0x3FF}.{number & 0xFFF}"
