"""The facts that `devices --verbose` prints. They are pasted in public, so they hold no paths or user names."""

import os
import platform
from importlib.metadata import version

from tracetool.capture.application import LAYER_FOLDER
from tracetool.devices import drivers
from tracetool.devices.select import list_capabilities, names_reference
from tracetool.devices.vulkan.capabilities import Capabilities, Protections
from tracetool.devices.vulkan.environment import DRIVER_PREFIXES
from tracetool.lazy_dataclass import dataclass

_LIBRARIES = ("numpy", "ml_dtypes", "vulkan")
_TOPICS = ("cooperative", "subgroup", "float16", "float8", "int8", "16bit", "8bit", "robust", "memorymodel")
_LIMITS = ("maxCompute", "maxStorageBufferRange", "minStorageBufferOffset", "vendorID", "deviceID", "cooperative")


@dataclass(frozen=True)
class Machine:
    tracetool: str
    system: str
    python: str
    capture: str
    loader: str
    variables: list[str]
    """The names of those that are set, and that steer loaders or drivers."""


@dataclass(frozen=True)
class Details:
    extensions: list[str]
    features: list[str]
    limits: dict[str, object]
    confinement: Protections


def machine() -> Machine:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return Machine(
        version("tracetool"),
        f"{platform.system()} {platform.release()}, {platform.machine()}, {os.cpu_count()} cores",
        f"{platform.python_version()}, {libraries}",
        "available" if LAYER_FOLDER.is_dir() else "not built",
        "the machine's" if drivers.machine_has_loader() else "none on the machine",
        sorted(name for name in os.environ if name.startswith(DRIVER_PREFIXES)),
    )


def details(spec: str | None) -> list[Details]:
    """What bears on matrix kernels, for each Vulkan device that `list_devices` gives."""
    return [] if names_reference(spec) else [_details(device) for device in list_capabilities(spec)]


def _details(device: Capabilities) -> Details:
    def topical(names: frozenset[str]) -> list[str]:
        return sorted(name for name in names if any(topic in name.lower().replace("_", "") for topic in _TOPICS))

    limits = {name: value for name, value in sorted(device.properties.items()) if name.startswith(_LIMITS)}
    return Details(topical(device.offers), topical(device.features), limits, device.protections)
