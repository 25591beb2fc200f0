"""List, install, register and remove the drivers that `--device` can name."""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from tracetool import system, toolchain
from tracetool.devices import drivers, drm_shim, registry
from tracetool.devices.select import driver_devices
from tracetool.devices.versions import VersionRange, numbers
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass

_EVERY_LAVAPIPE = VersionRange("lavapipe", numbers(drivers.OLDEST_LAVAPIPE), ())


@dataclass(frozen=True)
class DriverEntry:
    device: str
    status: Literal["installed", "available", "registered"]
    manifest: str | None = None
    environment: tuple[str, ...] = ()
    """The names only, since a listing may be pasted into a report."""


@dataclass(frozen=True)
class Listing:
    drivers: tuple[DriverEntry, ...]
    notes: tuple[str, ...]


def list_drivers(*, installed_only: bool = False) -> Listing:
    installed = installed_lavapipes()
    every, notes = (installed, []) if installed_only else _lavapipes(fresh=True)
    entries = [DriverEntry(name, "installed" if name in installed else "available") for name in every]
    entries += [DriverEntry(f"radv@GPU+{suite}", "installed") for suite in drm_shim.installed_suites()]
    for name in registry.names():
        try:
            if found := registry.find(name):
                entries.append(DriverEntry(name, "registered", found.manifest, tuple(found.environment)))
        except TracetoolError as error:
            notes.append(str(error))
    return Listing(tuple(entries), tuple(notes))


def installed_lavapipes() -> list[str]:
    return _EVERY_LAVAPIPE.pick(_installed_versions())


def expand(specs: Iterable[str], offered: Iterable[str] | None = None) -> tuple[list[str], list[str]]:
    """`specs` with each range spelled out, and what the user should know about that.

    A range picks from the names in `offered`, or else from conda-forge's lavapipes or the registered drivers.
    """
    expanded: list[str] = []
    notes: list[str] = []
    for spec in specs:
        if not (wanted := VersionRange.parse(spec)):
            expanded.append(spec)
            continue
        names = list(registry.names() if offered is None else offered)
        if offered is None and wanted.family == "lavapipe":
            names, notes = _lavapipes()
        parts = [name.rpartition("@") for name in names]
        if not (found := wanted.pick(version for family, _, version in parts if family == wanted.family)):
            known = f"there are {', '.join(names)}" if names else "list the versions one by one"
            raise TracetoolError("; ".join([f"no version lies in {spec}", known, *notes]))
        expanded += found
    return expanded, notes


def install(spec: str) -> str:
    """Returns the driver's full name, once it has started."""
    driver = drivers.named_driver(spec) if drivers.lavapipe_version(spec) or drivers.shim_driver(spec) else None
    if driver is None:
        raise TracetoolError(
            f"only lavapipe, radv@GPU and nvk@GPU can be installed, not {spec}; "
            "`drivers register` names one of your own"
        )
    driver_devices(driver)
    return driver.name


def removable(specs: Iterable[str]) -> list[str]:
    """The full names of these drivers, all of which are installed or registered."""
    present = [*installed_lavapipes(), *registry.names()]
    names = []
    for spec in expand(specs, present)[0]:
        version = drivers.lavapipe_version(spec)
        names.append(f"lavapipe@{version}" if version else spec)
        shim = drivers.shim_driver(spec.replace("@GPU", "@any"))
        if names[-1] not in present and not (shim and toolchain.is_installed(shim.package)):
            raise TracetoolError(f"{names[-1]} is not installed or registered; see `tracetool drivers list`")
    return list(dict.fromkeys(names))


def remove(name: str) -> None:
    """A registered driver's own files stay."""
    if version := drivers.lavapipe_version(name):
        toolchain.uninstall(drivers.lavapipe_package(version))
    elif shim := drivers.shim_driver(name.replace("@GPU", "@any")):
        toolchain.uninstall(shim.package)
    else:
        registry.file_of(name).unlink(missing_ok=True)
    shutil.rmtree(toolchain.cache_folder() / "shader-cache" / drivers.cache_name(name), ignore_errors=True)


def register(
    name: str,
    path: Path,
    environment: Mapping[str, str],
    *,
    version: str | None = None,
    gpu: str | None = None,
    force: bool = False,
) -> tuple[registry.Registration, str]:
    """`path` is an ICD manifest, or a folder with one in it. Also returns what the driver says that it is.

    `gpu` is one that the build's DRM shim is to stand in for.
    """
    if not registry.is_name(name):
        raise TracetoolError(
            f"{name!r} cannot name a driver: start with a letter, go on with letters, digits and . _ + @ -, "
            "and avoid `lavapipe`, `reference`, `..` and the ending `.json`"
        )
    if name in registry.names() and not force:
        raise TracetoolError(f"{name} is registered already; replace it with --force")
    if taken := set(environment) & set(drivers.DRIVER_LISTS):
        raise TracetoolError(f"{min(taken)} is set from the manifest; leave it out")
    path = Path(os.path.abspath(path))
    manifest, library = _find_driver(path) if path.is_dir() else (path, _library_beside(path))
    variables = drm_shim.build_environment(_library_name(manifest) or "", path, gpu) if gpu else {}
    variables |= environment
    folders = [os.path.abspath(each) for each in variables.get(system.LIBRARY_PATH, "").split(os.pathsep) if each]
    if library and _library_name(manifest) == library.name:
        # The system's linker looks a bare name up, and would find the system's driver first.
        folders.append(str(library.parent))
    if folders:
        variables[system.LIBRARY_PATH] = os.pathsep.join(dict.fromkeys(folders))
    registration = registry.Registration(str(manifest), variables, version)
    device = driver_devices(drivers.manifest_driver(name, manifest, registration))[0]
    registry.save(name, registration)
    return registration, f"{device.name}, {device.driver} {device.driver_version}"


def _lavapipes(*, fresh: bool = False) -> tuple[list[str], list[str]]:
    try:
        released, notes = toolchain.released_versions(drivers.LAVAPIPE_PACKAGES, fresh=fresh), []
    except TracetoolError as error:
        released, notes = [], [f"only the installed versions are known: {error}"]
    return _EVERY_LAVAPIPE.pick([*released, *_installed_versions()]), notes


def _installed_versions() -> list[str]:
    return [version for package in drivers.LAVAPIPE_PACKAGES for version in toolchain.installed_versions(package)]


def _find_driver(folder: Path) -> tuple[Path, Path]:
    """The one manifest in `folder` whose library is there too. A Mesa build has another, for the installed library."""
    found: dict[Path, Path] = {}
    for manifest in sorted(folder.rglob("*.json")):
        if manifest.is_file() and (name := _library_name(manifest)):
            places = folder.rglob(name) if Path(name).name == name else [manifest.parent / name]
            for library in places:
                if library.is_file() and library.resolve().is_relative_to(folder.resolve()):
                    found.setdefault(manifest, library)
    if not found:
        raise TracetoolError(f"{folder} holds no ICD manifest together with its library; name the manifest")
    if len({library.resolve() for library in found.values()}) > 1:
        raise TracetoolError(f"{folder} holds several drivers; name one of {', '.join(map(str, found))}")
    return next(iter(found.items()))


def _library_beside(manifest: Path) -> Path | None:
    if not (name := manifest.is_file() and _library_name(manifest)):
        raise TracetoolError(f"{manifest} is neither a folder nor a driver's ICD manifest")
    library = manifest.parent / name
    return library if library.is_file() else None


def _library_name(manifest: Path) -> str | None:
    """None if this is some other file, such as a build's large list of commands."""
    try:
        return (
            str(json.loads(manifest.read_bytes())["ICD"]["library_path"]) if manifest.stat().st_size < 65536 else None
        )
    except (OSError, ValueError, LookupError, TypeError):
        return None


def download(specs: Iterable[str], platform: str | None, folder: Path) -> list[Path]:
    """Fetches package files for a machine without a network. Without `specs`, all that tracetool fetches by default."""
    from tracetool import conda

    files = []
    for spec in specs or ("lavapipe", toolchain.GLSLANG, toolchain.SPIRV_TOOLS):
        version = drivers.lavapipe_version(spec)
        package = drivers.lavapipe_package(version) if version else spec
        is_driver = package.partition("=")[0] in drivers.LAVAPIPE_PACKAGES
        for each in (package, toolchain.VULKAN_LOADER) if is_driver else (package,):
            files += conda.download(each, platform, folder)
    return list(dict.fromkeys(files))
