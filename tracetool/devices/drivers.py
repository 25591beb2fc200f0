"""Vulkan drivers that are named rather than found, and the variables that make a loader use one and no other."""

import os
import re
import sys
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tracetool import toolchain
from tracetool.errors import TracetoolError

PINNED_LAVAPIPE = "26.2.3"
# conda-forge gave lavapipe a package of its own in this release. Before it, it was part of mesalib.
_OWN_PACKAGE_SINCE = (26, 1)
# Earlier builds keep device memory in a file under XDG_RUNTIME_DIR, and crash where there is none, as in a container.
_NO_RUNTIME_FOLDER_SINCE = (25, 3)

_LOADER_NAME = {"win32": "vulkan-1.dll", "darwin": "libvulkan.dylib"}.get(sys.platform, "libvulkan.so.1")
_LIBRARY_PATH = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}.get(sys.platform, "LD_LIBRARY_PATH")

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

    def environment(self) -> dict[str, str]:
        variables = dict.fromkeys(DRIVER_LISTS, _driver_list(str(self.manifest)))
        is_old = self.lavapipe_version and _numbers(self.lavapipe_version) < _NO_RUNTIME_FOLDER_SINCE
        if is_old and not os.access(os.environ.get("XDG_RUNTIME_DIR", ""), os.W_OK):
            import tempfile

            variables["XDG_RUNTIME_DIR"] = tempfile.gettempdir()
        return variables | {name: "" for name in _DRIVER_CHOICES if name in os.environ}


def named_driver(spec: str | None) -> Driver | None:
    """The driver that `spec` names, installed if need be. None if `spec` picks one of the machine's devices."""
    if spec is None:
        return None
    name, at, version = spec.partition("@")
    if name.lower() == "lavapipe":
        return lavapipe(version if at else PINNED_LAVAPIPE)
    # Some devices have a slash in their name, so that alone does not make a path.
    if spec.lower().endswith(".json") or Path(spec).is_absolute():
        manifest = Path(spec).expanduser().absolute()
        if not manifest.is_file():
            raise TracetoolError(f"--device {spec}: there is no such driver manifest")
        if os.pathsep in str(manifest):
            raise TracetoolError(f"--device {spec}: the Vulkan loader cannot take a path with '{os.pathsep}' in it")
        return Driver(spec, manifest)
    return None


def lavapipe_package(version: str) -> str:
    if not re.fullmatch(r"\d+\.\d+\.\d+", version, re.ASCII):
        raise TracetoolError(f"lavapipe@{version}: give a whole version, as in lavapipe@{PINNED_LAVAPIPE}")
    is_own = _numbers(version) >= _OWN_PACKAGE_SINCE
    return f"{'mesa-lavapipe' if is_own else 'mesalib'}={version}"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def lavapipe(version: str) -> Driver:
    package = lavapipe_package(version)
    folder = toolchain.install(package) / ("Library/bin" if os.name == "nt" else "share/vulkan/icd.d")
    manifest = next(folder.glob("lvp_icd*.json"), None)
    if manifest is None:
        raise TracetoolError(f"{toolchain.CHANNEL}'s {package} has no lavapipe in it; choose a later version")
    return Driver(f"lavapipe@{version}", manifest, version)


@cache
def machine_has_loader() -> bool:
    import ctypes

    try:
        ctypes.CDLL(_LOADER_NAME)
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


def own_loader() -> Path:
    return toolchain.install(toolchain.VULKAN_LOADER) / ("Library/bin" if os.name == "nt" else "lib") / _LOADER_NAME


def own_loader_environment() -> dict[str, str]:
    """Puts our loader on an application's library path, without the C++ runtime that is installed beside it."""
    loader = own_loader()
    folder = loader.parent
    if os.name != "nt":
        folder = loader.parent.parent / "loader-only"
        folder.mkdir(exist_ok=True)
        for name in {_LOADER_NAME, _LOADER_NAME.removesuffix(".1")}:
            with suppress(FileExistsError):
                (folder / name).symlink_to(Path("..", "lib", loader.name))
    return {_LIBRARY_PATH: os.pathsep.join(filter(None, [str(folder), os.environ.get(_LIBRARY_PATH)]))}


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
    """With exactly one file in the list, ncnn loads the driver itself, past the loader and every layer."""
    return files.rstrip(os.pathsep) + os.pathsep


def shader_cache_environment(driver: Driver | None, shader_cache: Path | bool) -> dict[str, str]:
    """True is the driver's usual cache, False none, and a path a folder of the caller's.

    Each named driver has a folder of its own in either place, so that none runs what another one compiled.
    """
    if shader_cache is False:
        return {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}
    if shader_cache is True and not driver:
        return {}
    folder = toolchain.cache_folder() / "shader-cache" if shader_cache is True else shader_cache.absolute()
    if driver and driver.lavapipe_version:
        folder /= f"lavapipe-{driver.lavapipe_version}"
    elif driver:
        folder /= f"manifest-{zlib.crc32(os.fsencode(driver.manifest)):08x}"
    with suppress(OSError):  # A driver does without a cache that it cannot write.
        folder.mkdir(parents=True, exist_ok=True)
    return {"MESA_SHADER_CACHE_DIR": str(folder), "__GL_SHADER_DISK_CACHE_PATH": str(folder)}
