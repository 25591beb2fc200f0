"""Programs and libraries from conda-forge, installed into the user's cache on first use, without root."""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from tracetool import system
from tracetool.errors import TracetoolError

CONFINE_VARIABLE = "TRACETOOL_CONFINE"
CHANNEL = "conda-forge"
GLSLANG = "glslang=16.6.0"
SPIRV_TOOLS = "spirv-tools=2026.4"
VULKAN_LOADER = "libvulkan-loader=1.4.357.0"
VALIDATION_LAYERS = "vulkan-validation-layers=1.4.341.0"

# Packages have their final path written into them, so they cannot be moved into place. This file marks a whole one.
_COMPLETE = ".complete"
# A file with this ending lies beside a prefix while it is being made or removed.
_CHANGING = ".changing"
_LIST_LIFETIME = 24 * 3600


class NoSuchPackageError(TracetoolError):
    """The channel answered, and has nothing that fits."""


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("TRACETOOL_CACHE") or platformdirs.user_cache_path("tracetool")).absolute()


def wants_confinement() -> bool:
    """Whether drivers and tools that work on a stranger's shaders are to run confined."""
    return system.CAN_CONFINE and wants_limits()


def wants_limits() -> bool:
    return os.environ.get(CONFINE_VARIABLE) != "0"


def prefix_of(spec: str) -> Path:
    """Where the package `spec`, such as "glslang=16.6.0", is or would be installed."""
    return cache_folder() / "packages" / re.sub(r"[^\w.]+", "-", spec)


def is_installed(spec: str) -> bool:
    return (prefix_of(spec) / _COMPLETE).exists()


def installed_versions(name: str) -> list[str]:
    marks = (cache_folder() / "packages").glob(f"{name}-[0-9]*/{_COMPLETE}")
    return [mark.parent.name.removeprefix(f"{name}-") for mark in marks]


def install(spec: str, fetch: Callable[[Path], None] | None = None, source: str = CHANNEL) -> Path:
    """The prefix that holds the package `spec` and what it depends on, fetched if it is not there yet.

    `fetch` fills a prefix from another source than the channel.
    """
    prefix = prefix_of(spec)
    if is_installed(spec):
        return prefix
    with _changing(f"install {spec}"):
        if not is_installed(spec):
            print(f"Fetching {spec} from {source}", file=sys.stderr)
            _begin(prefix)
            shutil.rmtree(prefix, ignore_errors=True)
            (fetch or partial(_fetch, spec))(prefix)
            (prefix / _COMPLETE).touch()
    return prefix


def uninstall(spec: str) -> None:
    """Removes a prefix, and the downloads that no other shares, since a prefix is only hard links to those."""
    with _changing(f"remove {spec}"):
        _begin(prefix_of(spec))
        (prefix_of(spec) / _COMPLETE).unlink(missing_ok=True)
        _remove_incomplete()
        in_use = {record.stem for record in cache_folder().glob("packages/*/conda-meta/*.json")}
        for index in list(cache_folder().glob("downloads/*/info/index.json")):
            if (download := index.parents[1]).name not in in_use:
                # rattler trusts a download that has its index, so that goes first.
                index.unlink()
                shutil.rmtree(download)


def released_versions(names: Sequence[str], *, fresh: bool = False) -> list[str]:
    """The versions that the channel has of any of these packages. An answer is kept for a day."""
    kept = cache_folder() / f"versions-of-{'-'.join(names)}.txt"
    with suppress(OSError):
        if not fresh and time.time() - kept.stat().st_mtime < _LIST_LIFETIME:
            return kept.read_text().split()
    from tracetool import conda
    from tracetool.output import atomic_file

    versions = conda.versions(names)
    with suppress(OSError), atomic_file(kept) as staged:
        staged.write_text("\n".join(versions))
    return versions


@contextmanager
def _changing(purpose: str) -> Iterator[None]:
    """One process at a time, as prefixes share downloads. What it, or one that was killed, left half-made goes."""
    import filelock

    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache_folder() / "packages.lock"):
            _remove_incomplete()
            try:
                yield
            finally:
                _remove_incomplete()
    except OSError as error:
        raise TracetoolError(f"cannot {purpose} in the cache (TRACETOOL_CACHE moves it): {error}") from error


def _remove_incomplete() -> None:
    """Removes the half-made prefixes that we began. TRACETOOL_CACHE may name a folder that holds other things."""
    for mark in cache_folder().glob(f"packages/*{_CHANGING}"):
        prefix = mark.with_suffix("")
        if not (prefix / _COMPLETE).exists():
            shutil.rmtree(prefix, ignore_errors=True)
        if (prefix / _COMPLETE).exists() or not prefix.exists():
            mark.unlink()
            # rattler unpacks a download under a hidden name, which a kill leaves behind.
            for unpacking in cache_folder().glob("downloads/.*-*-*/"):
                shutil.rmtree(unpacking, ignore_errors=True)


def _begin(prefix: Path) -> None:
    prefix.parent.mkdir(exist_ok=True)
    Path(f"{prefix}{_CHANGING}").touch()


def _fetch(spec: str, prefix: Path) -> None:
    from tracetool import conda

    conda.install([spec], prefix)


@cache
def program(name: str) -> Path:
    """`glslang`, or one of SPIRV-Tools' programs such as `spirv-val`.

    The pinned build comes first, since results depend on the version. The machine's own serves if it is current.
    """
    spec, oldest = (GLSLANG, 16) if name == "glslang" else (SPIRV_TOOLS, 2026)
    if not is_installed(spec) and (own := shutil.which(name)) and _major_version(own) >= oldest:
        return Path(own)
    return install(spec) / system.PROGRAM_FILE.format(name)


def _major_version(path: str) -> int:
    import subprocess

    text = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"(\d+)\.\d+", text)
    return int(found[1]) if found else 0
