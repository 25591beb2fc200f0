"""Mesa's GPU drivers without their GPUs: over a DRM shim they list their shapes and compile, but execute nothing.

The builds are Debian's. apt fetches and verifies them in a folder of ours, without root.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tracetool import toolchain
from tracetool.devices.versions import numbers
from tracetool.errors import TracetoolError
from tracetool.lazy_dataclass import dataclass

MIRROR_VARIABLE = "TRACETOOL_DEBIAN_MIRROR"
DEFAULT_SUITE = "sid"
_PACKAGES = ("mesa-vulkan-drivers", "mesa-drm-shim")
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_PREFIX = "debian-mesa-"
_SPEC = re.compile(r"(?P<family>radv|nvk)@(?P<gpu>[a-z][a-z0-9_]*)(?:\+(?P<suite>[a-z][a-z-]*))?")


@dataclass(frozen=True)
class Family:
    library: str
    shim: str
    gpu_variable: str
    gpus: Mapping[str, str]
    """Names for the variable's values. Without any, the values are names already."""

    def environment(self, shim: Path, gpu: str) -> dict[str, str]:
        if self.gpus and gpu not in self.gpus:
            raise TracetoolError(f"{gpu} is none of this driver's GPUs ({', '.join(self.gpus)})")
        if re.search(r"[\s:]", str(shim)):
            raise TracetoolError(f"the dynamic linker cannot preload a path with a space or a colon in it: {shim}")
        preloaded = filter(None, [str(shim), os.environ.get("LD_PRELOAD")])
        return {"LD_PRELOAD": ":".join(preloaded), self.gpu_variable: self.gpus.get(gpu, gpu)}


FAMILIES = {
    "radv": Family("libvulkan_radeon.so", "libamdgpu_noop_drm_shim.so", "AMDGPU_GPU_ID", {}),
    "nvk": Family(
        "libvulkan_nouveau.so",
        "libnouveau_noop_drm_shim.so",
        "NOUVEAU_CHIPSET",
        {"turing": "162", "ampere": "172", "ada": "192", "blackwell": "1b2"},
    ),
}


@dataclass(frozen=True)
class ShimDriver:
    """What `radv@navi31` or `nvk@ada+trixie-backports` names."""

    family: str
    gpu: str
    suite: str

    @staticmethod
    def parse(spec: str) -> "ShimDriver | None":
        found = _SPEC.fullmatch(spec)
        return ShimDriver(found["family"], found["gpu"], found["suite"] or DEFAULT_SUITE) if found else None

    @property
    def package(self) -> str:
        """One prefix serves every family and GPU of a suite."""
        return _PREFIX + self.suite

    def install(self) -> tuple[Path, dict[str, str], Path | None]:
        """The manifest, the variables, and the dynamic linker if the driver needs a newer C library."""
        prefix = toolchain.install(self.package, lambda folder: _unpack(self.suite, folder), "Debian")
        family, manifest = FAMILIES[self.family], prefix / f"{self.family}.json"
        shim = next(prefix.glob(f"usr/lib/*/{family.shim}"), None)
        if not (shim and manifest.exists()):
            raise TracetoolError(f"Debian's {self.suite} has no {self.family} with a DRM shim; choose a later suite")
        folders = [str(folder) for folder in (shim.parent, prefix / "lib" / shim.parent.name) if folder.is_dir()]
        variables = {"LD_LIBRARY_PATH": ":".join(folders), "DRIRC_CONFIGDIR": str(prefix / "usr/share/drirc.d")}
        linker = next((each for folder in folders for each in Path(folder).glob("ld-linux*.so.?")), None)
        return manifest, variables | family.environment(shim, self.gpu), linker


def installed_suites() -> list[str]:
    folders = (toolchain.cache_folder() / "packages").glob(f"{_PREFIX}*")
    return sorted(each.name.removeprefix(_PREFIX) for each in folders if toolchain.is_installed(each.name))


def build_environment(library: str, folder: Path, gpu: str) -> dict[str, str]:
    """The variables that give the driver `library` a GPU, with the shim from the Mesa build in `folder`."""
    family = next((each for each in FAMILIES.values() if each.library == Path(library).name), None)
    if family is None:
        raise TracetoolError(f"--gpu is for {' and '.join(FAMILIES)}, not for {Path(library).name}")
    shim = next(folder.rglob(family.shim), None)
    if shim is None:
        raise TracetoolError(f"{folder} holds no {family.shim}; build Mesa with -Dtools=drm-shim, and name its folder")
    return family.environment(shim, gpu)


def _unpack(suite: str, prefix: Path) -> None:
    state = prefix / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True)
    # Backports need the libraries of their release.
    suites, mirror = dict.fromkeys([suite, suite.removesuffix("-backports")]), _mirror()
    (state / "sources.list").write_text("".join(f"deb [signed-by={_KEYRING}] {mirror} {s} main\n" for s in suites))
    (state / "status").touch()
    settings = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::Etc::Preferences": "-",
        "Dir::State::Lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Debug::NoLocking": 1,
        "Acquire::Languages": "none",
        "APT::Update::Error-Mode": "any",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    _run([*apt, "update"], suite)
    _run([*apt, "install", "--download-only", "--no-install-recommends", "--target-release", suite, *_PACKAGES], suite)
    for archive in state.glob("archives/*.deb"):
        if not _is_older_c_library(archive):
            _run(["dpkg-deb", "--extract", str(archive), str(prefix)], suite)
    shutil.rmtree(state)
    for name, family in FAMILIES.items():
        for library in prefix.glob(f"usr/lib/*/{family.library}"):
            driver = {"library_path": str(library), "api_version": "1.4.0"}
            (prefix / f"{name}.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))


def _is_older_c_library(archive: Path) -> bool:
    """The driver shares its process with this machine's Python, which needs at least this machine's."""
    found = re.match(r"libc6_(\d+\.\d+)", archive.name)
    own = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return bool(found and numbers(found[1]) <= numbers(own))


def _mirror() -> str:
    if not (shutil.which("apt-get") and _KEYRING.exists()):
        raise TracetoolError(
            "Debian's Mesa is fetched with apt-get and debian-archive-keyring, which this machine lacks; "
            "`tracetool drivers register NAME BUILD --gpu GPU` uses a Mesa build of your own instead"
        )
    if mirror := os.environ.get(MIRROR_VARIABLE):
        return mirror
    listed = _run(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"], "list of sources")
    if mirror := next((uri for uri in listed.split() if uri.endswith("/debian/")), None):
        return mirror
    raise TracetoolError(f"none of apt's sources is a mirror of Debian; set {MIRROR_VARIABLE} to the address of one")


def _run(command: list[str], wanted: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        cause = next((line for line in done.stderr.splitlines() if line.startswith("E: ")), done.stderr.strip())
        raise TracetoolError(f"cannot fetch Debian's {wanted}: {cause.removeprefix('E: ')}")
    return done.stdout
