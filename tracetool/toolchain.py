"""Programs and libraries from conda-forge, installed into the user's cache on first use, without root."""

import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path

from tracetool.errors import TracetoolError

CHANNEL = "conda-forge"
GLSLANG = "glslang=16.6.0"
SPIRV_TOOLS = "spirv-tools=2026.4"
VULKAN_LOADER = "libvulkan-loader=1.4.357.0"
VALIDATION_LAYERS = "vulkan-validation-layers=1.4.341.0"

# Packages have their final path written into them, so they cannot be moved into place. This file marks a whole one.
_COMPLETE = ".complete"


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("TRACETOOL_CACHE") or platformdirs.user_cache_path("tracetool")).absolute()


def prefix_of(spec: str) -> Path:
    """Where the package `spec`, such as "glslang=16.6.0", is or would be installed."""
    return cache_folder() / "packages" / re.sub(r"[^\w.]+", "-", spec)


def is_installed(spec: str) -> bool:
    return (prefix_of(spec) / _COMPLETE).exists()


def install(spec: str) -> Path:
    """The prefix that holds the package `spec` and what it depends on, fetched if it is not there yet."""
    prefix = prefix_of(spec)
    if is_installed(spec):
        return prefix
    import filelock

    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{prefix}.lock"):
            if not is_installed(spec):
                print(f"Fetching {spec} from {CHANNEL}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                _fetch(spec, prefix)
                (prefix / _COMPLETE).touch()
    except OSError as error:
        raise TracetoolError(f"cannot install {spec} in the cache (TRACETOOL_CACHE moves it): {error}") from error
    return prefix


def _fetch(spec: str, prefix: Path) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import rattler
    from rattler.exceptions import SolverError

    downloads = cache_folder() / "downloads"

    async def fetch() -> None:
        records = await rattler.solve(
            [CHANNEL], [spec], gateway=rattler.Gateway(downloads), virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

    try:
        # In a thread of its own, since the caller's may already run an event loop, as a notebook's does.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, fetch()).result()
    except Exception as error:  # rattler's exceptions have no narrower common base
        shutil.rmtree(prefix, ignore_errors=True)
        if isinstance(error, SolverError):
            raise TracetoolError(f"{CHANNEL} has no {spec} for this machine: {error}") from error
        raise TracetoolError(f"cannot fetch {spec} from {CHANNEL}; is the network up? ({error})") from error


@cache
def program(name: str) -> Path:
    """`glslang`, or one of SPIRV-Tools' programs such as `spirv-val`.

    The pinned build comes first, since results depend on the version. The machine's own serves if it is current.
    """
    spec, oldest = (GLSLANG, 16) if name == "glslang" else (SPIRV_TOOLS, 2026)
    if not is_installed(spec) and (own := shutil.which(name)) and _major_version(own) >= oldest:
        return Path(own)
    return install(spec) / ("Library/bin" if os.name == "nt" else "bin") / name


def _major_version(path: str) -> int:
    import subprocess

    text = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"(\d+)\.\d+", text)
    return int(found[1]) if found else 0
