"""Opens or lists the devices that `--device` names. Heavy modules are imported only once the driver is on its way."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tracetool import system
from tracetool.devices import drivers
from tracetool.devices.vulkan.capabilities import Capabilities, choose
from tracetool.devices.vulkan.environment import EXTRA_VARIABLES
from tracetool.devices.vulkan.process import Launch, NoDeviceError, Starting, no_device
from tracetool.errors import TracetoolError
from tracetool.toolchain import wants_confinement

if TYPE_CHECKING:
    from tracetool.devices.base import Device, DeviceInfo


def names_reference(spec: str | None) -> bool:
    """Whether `spec` names the reference, with or without an arithmetic model."""
    return spec is not None and spec.partition("@")[0] == "reference"


def open_device(
    spec: str | None = None, *, shader_cache: Path | bool = True, variables: Mapping[str, str] | None = None
) -> "Device":
    """Returns while the driver starts, so a device that is not there may only be reported on first use.

    `shader_cache` is True for the driver's usual cache of compiled shaders, False for none, or a folder for it.
    `variables` are added to the driver's environment.
    """
    if spec and names_reference(spec):
        from tracetool.devices.reference import ReferenceDevice

        return ReferenceDevice(spec)
    if variables:
        names = filter(None, [os.environ.get(EXTRA_VARIABLES), *variables])
        variables = {**variables, EXTRA_VARIABLES: ",".join(names)}
    starting = Starting(_launch(spec, shader_cache, variables))
    from tracetool.devices.lowering.device import LoweringDevice

    return LoweringDevice(starting)


def list_devices(spec: str | None = None) -> "list[DeviceInfo]":
    """The machine's devices in index order, which may be none, or those that `spec` names."""
    if names_reference(spec):
        return [open_device(spec).info]
    devices = list_capabilities(spec)
    from tracetool.devices.vulkan.shapes import device_info

    return [device_info(device) for device in devices]


def list_capabilities(spec: str | None) -> list[Capabilities]:
    try:
        launch = _launch(spec)
        devices = _survey(launch)
    except NoDeviceError:
        if spec is None:
            return []
        raise
    return devices if launch.selector is None else [devices[choose(devices, launch.selector)]]


def driver_devices(driver: drivers.Driver) -> list[Capabilities]:
    """Starts a driver that need not have a name yet."""
    return _survey(_launch_of(driver, None, shader_cache=False))


def driver_environment(spec: str | None) -> dict[str, str]:
    """The variables to add to an application's, so that it finds a loader, and the device that `spec` names."""
    if spec is None:
        return drivers.machine_environment()
    if drivers.shim_driver(spec):
        raise TracetoolError(f"{spec} has no GPU behind it and executes nothing, so no application can run on it")
    if system.is_elevated():
        raise TracetoolError(
            f"--device {spec}: in an elevated process the Vulkan loader ignores the variables that choose a driver or "
            "a device; leave out --device, or use a terminal that does not run as administrator"
        )
    driver = drivers.named_driver(spec)
    needs_loader = not drivers.machine_has_loader()
    variables = drivers.own_loader_environment() if needs_loader else {}
    if driver:
        variables = driver.environment() | drivers.shader_cache_environment(driver, True, is_confined=False)
        return variables | (drivers.own_loader_environment(os.environ | variables) if needs_loader else {})

    devices = _survey(_launch(None))
    device = devices[choose(devices, spec)]
    has_twin = any(other.model == device.model and other.driver != device.driver for other in devices)
    driver_id = device.properties.get("driverID") if has_twin else None
    variables |= drivers.device_filter_environment(*device.model, driver_id)
    if len(devices) == 1:
        return variables
    # Only recent loaders filter devices, so see what the application would.
    seen = _survey(_launch(None, extra=variables))
    if len(seen) > 1:
        variables |= drivers.own_loader_environment()
        seen = _survey(_launch(None, extra=variables))
    if seen[0].identity != device.identity:
        raise TracetoolError(
            f"the Vulkan loader cannot tell device {spec} from another {device.name}; leave out --device, "
            "and choose it with the application's own option"
        )
    return variables


def _launch(spec: str | None, shader_cache: Path | bool = True, extra: Mapping[str, str] | None = None) -> Launch:
    return _launch_of(drivers.named_driver(spec), spec, shader_cache, extra)


def _launch_of(
    driver: drivers.Driver | None, spec: str | None, shader_cache: Path | bool, extra: Mapping[str, str] | None = None
) -> Launch:
    if not driver and not drivers.machine_may_have_drivers():
        raise no_device()
    # Implicit layers reorder and hide devices, and overlays crash. Those named in VK_INSTANCE_LAYERS still load.
    disabled = ",".join(filter(None, ["~implicit~", os.environ.get("VK_LOADER_LAYERS_DISABLE")]))
    environment = {
        **os.environ,
        "VK_LOADER_LAYERS_DISABLE": disabled,
        **(driver.environment() if driver else {}),
        **drivers.shader_cache_environment(driver, shader_cache, is_confined=wants_confinement()),
        **(extra or {}),
    }
    uses_own_loader = (driver and driver.lavapipe_version) or not drivers.machine_has_loader()
    return Launch(driver, None if driver else spec, drivers.own_loader() if uses_own_loader else None, environment)


def _survey(launch: Launch) -> list[Capabilities]:
    starting = Starting(launch, survey=True)
    try:
        return starting.wait()
    finally:
        starting.child.stop()
