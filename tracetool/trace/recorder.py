"""Reads and writes `recorded_on`: the device that made a recording, with its limits and shapes."""

from functools import lru_cache

import msgspec
from msgspec import structs

from tracetool.errors import TraceError
from tracetool.spirv.reflection_model import MatrixProduct
from tracetool.trace.model import DeviceProperties, Recorder
from tracetool.trace.schema import RecorderEntry, ShapeEntry
from tracetool.trace.values import element_type


def read_recorder(entry: RecorderEntry) -> Recorder:
    for name, value in (entry.limits or {}).items():
        is_triple = name.endswith(("WorkGroupCount", "WorkGroupSize"))
        if isinstance(value, tuple) != is_triple:
            raise TraceError(f"the limit {name} takes {'a list of three numbers' if is_triple else 'one number'}")
    properties = DeviceProperties(
        entry.vendor_id,
        entry.device_id,
        entry.limits or {},
        frozenset(entry.features),
        entry.subgroup_range,
        None if entry.shapes is None else tuple(map(_product, entry.shapes)),
        tuple(map(_product, entry.flexible_shapes)),
        None if entry.enabled_features is None else frozenset(entry.enabled_features),
    )
    is_listed = entry.limits is not None or properties != DeviceProperties()
    names = (entry.device, entry.driver, entry.driver_version, entry.api_version)
    return Recorder(*names, entry.executed, properties if is_listed else None)


@lru_cache(maxsize=16)
def recorder_entry(recorder: Recorder) -> RecorderEntry:
    """Properties that no device can have, such as a shape of size 0, are left unknown, so that the trace opens."""
    entry = RecorderEntry(
        device=recorder.device,
        driver=recorder.driver,
        driver_version=recorder.driver_version,
        api_version=recorder.api_version,
        executed=recorder.executed,
    )
    if (properties := recorder.properties) is None:
        return entry
    listed = structs.replace(
        entry,
        vendor_id=properties.vendor_id,
        device_id=properties.device_id,
        limits=dict(properties.limits),
        features=tuple(sorted(properties.features)),
        enabled_features=None if properties.enabled_features is None else tuple(sorted(properties.enabled_features)),
        subgroup_range=properties.subgroup_range,
        shapes=None if properties.products is None else tuple(map(_shape, properties.products)),
        flexible_shapes=tuple(map(_shape, properties.flexible_products)),
    )
    return listed if _is_readable(listed) else entry


def _is_readable(entry: RecorderEntry) -> bool:
    try:
        read_recorder(msgspec.convert(msgspec.to_builtins(entry), RecorderEntry))
    except (msgspec.ValidationError, TraceError):
        return False
    return True


def _product(shape: ShapeEntry) -> MatrixProduct:
    a, b, c, result = map(element_type, (shape.a, shape.b, shape.c, shape.result or shape.c))
    return MatrixProduct(shape.m, shape.n, shape.k, a, b, c, result, shape.saturating, shape.scope)


def _shape(product: MatrixProduct) -> ShapeEntry:
    types = {key: getattr(product, key).name for key in ("a", "b", "c", "result")}
    return ShapeEntry(**vars(product) | types)
