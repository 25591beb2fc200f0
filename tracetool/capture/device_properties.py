"""Turns the layer's description of a device into the trace's Recorder."""

from dataclasses import replace

from tracetool.capture import protocol
from tracetool.devices.vulkan.capabilities import Capabilities, Row, Shapes
from tracetool.devices.vulkan.shapes import device_info
from tracetool.trace.model import Recorder

_SHAPE_MEMBERS = ("AType", "BType", "CType", "ResultType", "saturatingAccumulation", "scope")


def recorder_of(device: protocol.Device) -> Recorder:
    name, driver, driver_version = map(protocol.text, (device.name, device.driver, device.driver_version))
    version = f"{device.api_version >> 22 & 127}.{device.api_version >> 12 & 1023}.{device.api_version & 4095}"
    values = {limit: each if len(each) > 1 else each[0] for limit, each in device.limits}
    values |= {"vendorID": device.vendor_id, "deviceID": device.device_id, "subgroupSize": device.subgroup_size}
    if device.min_subgroup_size:
        values |= {"minSubgroupSize": device.min_subgroup_size, "maxSubgroupSize": device.max_subgroup_size}
    # Without the flexible shapes, the fixed ones would pass for all that the application may use.
    uses_flexible = b"VK_NV_cooperative_matrix2" in device.extensions
    is_known = device.shapes is not None and (device.flexible_shapes is not None or not uses_flexible)
    rows = _rows(device.shapes, "Size"), _rows(device.flexible_shapes, "Granularity")
    shapes = Shapes(*rows) if is_known else Shapes(problem="the layer did not ask for them")
    offered = Capabilities(name, "other", driver, driver_version, version, frozenset(), device.features, values, shapes)
    properties = device_info(offered).properties
    properties = properties and replace(properties, enabled_features=device.enabled & properties.features)
    return Recorder(name, driver, driver_version, version, properties=properties)


def _rows(shapes: list[list[int | bool]] | None, measure: str) -> tuple[Row, ...]:
    members = (*(dimension + measure for dimension in "MNK"), *_SHAPE_MEMBERS)
    return tuple(dict(zip(members, shape, strict=True)) for shape in shapes or ())
