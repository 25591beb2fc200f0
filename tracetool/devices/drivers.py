"""Resolves `--device` to an ICD manifest, and sets the variables that make the loader use only that driver."""

import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tracetool import system, toolchain
from tracetool.devices.versions import has_version, numbers
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass
from tracetool.system import LIBRARY_PATH, LOADER_NAME

if TYPE_CHECKING:
    from tracetool.devices.drm_shim import ShimDriver
    from tracetool.devices.registry import Registration

PINNED_LAVAPIPE = "26.2.3"
OLDEST_LAVAPIPE = "25.0.2"
LAVAPIPE_PACKAGES = ("mesalib", "mesa-lavapipe")
# conda-forge gave lavapipe a package of its own in this release. Before it, it was part of mesalib.
_OWN_PACKAGE_SINCE = (26, 1)
# Earlier builds keep device memory in a file under XDG_RUNTIME_DIR, and crash where there is none, as in a container.
_NO_RUNTIME_FOLDER_SINCE = (25, 3)

DRIVER_LISTS = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_DRIVER_CHOICES = (
    "VK_ADD_DRIVER_FILES",
    "VK_LOADER_DRIVERS_SELECT",
    "VK_LOADER_DRIVERS_DISABLE",
    "VK_LOADER_DEVICE_SELECT",
    "VK_LOADER_DEVICE_ID_FILTER",
    "VK_LOADER_VENDOR_ID_FILTER",
    "VK_LOADER_DRIVER_ID_FILTER",
    "MESA_VK_DEVICE_SELECT",
)


@dataclass(frozen=True)
class Driver:
    name: str
    """As `--device` takes it."""
    manifest: Path
    lavapipe_version: str | None = None
    """What the loaded driver must say that it is."""
    registration: "Registration | None" = field(default=None, hash=False)
    linker: Path | None = None
    """The dynamic linker that starts its process, if it needs a newer C library than the machine's."""

    def is_answered_by(self, driver: str, driver_version: str) -> bool:
        """Whether a loaded driver that says this of itself can be this one."""
        if self.lavapipe_version:
            return driver == "llvmpipe" and has_version(driver_version, self.lavapipe_version)
        version = self.registration and self.registration.version
        return not version or has_version(driver_version, version)

    def environment(self) -> dict[str, str]:
        variables = dict(self.registration.environment if self.registration else {})
        if LIBRARY_PATH in variables:
            variables |= _library_path(variables[LIBRARY_PATH], os.environ)
        variables |= dict.fromkeys(DRIVER_LISTS, _driver_list(str(self.manifest)))
        if self.lavapipe_version:
            if folders := system.prefix_libraries(toolchain.prefix_of(lavapipe_package(self.lavapipe_version))):
                variables |= _library_path(os.pathsep.join(folders), os.environ)
            # Lavapipe has matrices only with 8 lanes, and on Arm it would take the 4 of a NEON register.
            if system.is_arm() and "LP_NATIVE_VECTOR_WIDTH" not in os.environ:
                variables["LP_NATIVE_VECTOR_WIDTH"] = "256"
        is_old = self.lavapipe_version and numbers(self.lavapipe_version) < _NO_RUNTIME_FOLDER_SINCE
        if is_old and not os.access(os.environ.get("XDG_RUNTIME_DIR", ""), os.W_OK):
            import tempfile

            variables["XDG_RUNTIME_DIR"] = tempfile.gettempdir()
        return {name: "" for name in _DRIVER_CHOICES if name in os.environ} | variables


def named_driver(spec: str | None) -> Driver | None:
    """The driver that `spec` names, installed if need be. None if `spec` picks one of the machine's devices."""
    if spec is None:
        return None
    if version := lavapipe_version(spec):
        return lavapipe(version)
    # Some devices have a slash in their name, so that alone does not make a path.
    if spec.lower().endswith(".json") or Path(spec).is_absolute():
        return manifest_driver(spec, Path(spec).expanduser().absolute())
    from tracetool.devices import registry

    if registration := registry.find(spec):
        return manifest_driver(spec, Path(registration.manifest), registration)
    if shim := shim_driver(spec):
        manifest, variables, linker = shim.install()
        return Driver(spec, manifest, registration=registry.Registration(str(manifest), variables), linker=linker)
    return None


def shim_driver(spec: str) -> "ShimDriver | None":
    """The driver without a GPU that `spec` names, unless one of the user's has that name."""
    from tracetool.devices import drm_shim, registry

    return None if spec in registry.names() else drm_shim.ShimDriver.parse(spec)


def names_a_driver(spec: str) -> bool:
    """Checks `spec` as `named_driver` does, but installs nothing."""
    return bool(lavapipe_version(spec) or shim_driver(spec) or named_driver(spec))


def manifest_driver(name: str, manifest: Path, registration: "Registration | None" = None) -> Driver:
    if not manifest.is_file():
        which = f" ({manifest})" if registration else ""
        raise TracetoolError(f"--device {name}: there is no such driver manifest{which}")
    if os.pathsep in str(manifest):
        raise TracetoolError(f"--device {name}: the Vulkan loader cannot take a path with '{os.pathsep}' in it")
    return Driver(name, manifest, registration=registration)


def lavapipe_version(spec: str) -> str | None:
    """The version that `lavapipe` or `lavapipe@VERSION` names. None for any other `spec`."""
    name, at, version = spec.partition("@")
    if name.lower() != "lavapipe":
        return None
    if at and not re.fullmatch(r"\d{1,9}\.\d{1,9}\.\d{1,9}", version, re.ASCII):
        raise TracetoolError(f"lavapipe@{version}: give a whole version, as in lavapipe@{PINNED_LAVAPIPE}")
    return version or PINNED_LAVAPIPE


def lavapipe_package(version: str) -> str:
    return f"{LAVAPIPE_PACKAGES[numbers(version) >= _OWN_PACKAGE_SINCE]}={version}"


def lavapipe(version: str) -> Driver:
    if numbers(version) < numbers(OLDEST_LAVAPIPE):
        raise toolchain.NoSuchPackageError(
            f"{toolchain.CHANNEL}'s builds of Mesa have no lavapipe before {OLDEST_LAVAPIPE}"
        )
    package = lavapipe_package(version)
    folder = toolchain.install(package) / system.DRIVER_FOLDER
    manifest = next(folder.glob("lvp_icd*.json"), None)
    if manifest is None:
        raise TracetoolError(f"{toolchain.CHANNEL}'s {package} has no lavapipe in it; choose a later version")
    return Driver(f"lavapipe@{version}", manifest, version)


@cache
def machine_has_loader() -> bool:
    import ctypes

    try:
        ctypes.CDLL(LOADER_NAME)
    except OSError:
        return False
    return True


def machine_may_have_drivers() -> bool:
    """False spares a machine without Vulkan the download of a loader that would find nothing."""
    if machine_has_loader() or any(os.environ.get(name) for name in (*DRIVER_LISTS, "VK_ADD_DRIVER_FILES")):
        return True
    roots = ["/etc", "/etc/xdg", "/usr/local/etc", "/usr/local/share", "/usr/share", "~/.config", "~/.local/share"]
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME", "XDG_DATA_DIRS"):
        roots += filter(None, os.environ.get(name, "").split(os.pathsep))
    return any(any(Path(os.path.expanduser(root)).glob("vulkan/icd.d/*.json")) for root in roots)


def machine_environment() -> dict[str, str]:
    """Variables for an application on the machine's drivers. Without a loader, as in ncnn, no layer is loaded."""
    return own_loader_environment() if not machine_has_loader() and machine_may_have_drivers() else {}


def own_loader() -> Path:
    return toolchain.install(toolchain.VULKAN_LOADER) / system.LIBRARY_FOLDER / LOADER_NAME


def own_loader_environment(inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Puts our loader on an application's library path, without the C++ runtime that is installed beside it."""
    return _library_path(str(system.library_folder_alone(own_loader())), inherited)


def _library_path(first: str, inherited: Mapping[str, str]) -> dict[str, str]:
    return {LIBRARY_PATH: os.pathsep.join(filter(None, [first, inherited.get(LIBRARY_PATH)]))}


def device_filter_environment(vendor: int, device: int, driver: int | None = None) -> dict[str, str]:
    """Hides the machine's devices that have other ids. With a driver's id, a Vulkan 1.0 application sees none."""
    variables = {
        "VK_LOADER_VENDOR_ID_FILTER": hex(vendor),
        "VK_LOADER_DEVICE_ID_FILTER": hex(device),
        "VK_LOADER_DEVICE_SELECT": f"{vendor:#x}:{device:#x}",
        "MESA_VK_DEVICE_SELECT": f"{vendor:x}:{device:x}",
    }
    if driver is not None:
        variables["VK_LOADER_DRIVER_ID_FILTER"] = str(driver)
    lists = {name: os.environ[name] for name in DRIVER_LISTS if os.environ.get(name)}
    return variables | {name: _driver_list(files) for name, files in lists.items()}


def _driver_list(files: str) -> str:
    """The list with a separator at its end. Given exactly one file, ncnn loads it past the loader and every layer."""
    return files.rstrip(os.pathsep) + os.pathsep


def cache_name(name: str) -> str:
    """The folder for the compiled shaders of an installed or a registered driver."""
    return name.replace("@", "-") if lavapipe_version(name) else f"registered-{name}"


def shader_cache_environment(driver: Driver | None, shader_cache: Path | bool, *, is_confined: bool) -> dict[str, str]:
    """True is the driver's usual cache, False none, and a path a folder of the caller's.

    Each named driver has a folder of its own in either place, so that none runs what another one compiled. Nor
    does an unconfined process run what a confined one wrote, where a stranger's shader may have had a hand.
    """
    if shader_cache is False:
        return {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}
    if shader_cache is True and not driver:
        return {}
    folder = toolchain.cache_folder() / "shader-cache" if shader_cache is True else shader_cache.absolute()
    if driver and (driver.lavapipe_version or driver.registration):
        folder /= cache_name(driver.name)
    elif driver:
        folder /= f"manifest-{zlib.crc32(os.fsencode(driver.manifest)):08x}"
    if driver:
        folder /= "confined" if is_confined else "unconfined"
    with suppress(OSError):  # A driver does without a cache that it cannot write.
        folder.mkdir(parents=True, exist_ok=True)
    return {"MESA_SHADER_CACHE_DIR": str(folder), "__GL_SHADER_DISK_CACHE_PATH": str(folder)}
