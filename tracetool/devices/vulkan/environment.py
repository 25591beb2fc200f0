"""The environment of the driver's process: the variables that loaders and drivers read, and none of the user's others.

On a CPU driver a shader can read all of that process's memory, so the others are left out before it starts.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from tracetool import toolchain

EXTRA_VARIABLES = "TRACETOOL_DRIVER_VARIABLES"

FAILS_CONFINED = (
    "the driver fails in tracetool's confinement, which is no fault of the driver's; for traces that you trust, "
    f"{toolchain.CONFINE_VARIABLE}=0 lifts it"
)

DRIVER_PREFIXES = (
    *("VK_", "VULKAN_", "MESA_", "DRI_", "DRIRC_", "DRM_", "GALLIUM_", "NIR_", "LIBGL_"),
    *("LP_", "LVP_", "GALLIVM_", "SWIFTSHADER_"),
    *("RADV_", "ACO_", "AMD_", "AMDGPU_", "AMDVLK_", "RADEON_"),
    *("ANV_", "INTEL_"),
    *("NVK_", "NAK_", "NOUVEAU_", "__GL_", "__GLX_", "__EGL_", "__NV", "__VK_"),
    *("TU_", "IR3_", "FD_", "PAN_", "PANVK_", "BIFROST_", "V3D_", "V3DV_", "HK_", "AGX_", "ASAHI_", "PVR_"),
    *("VN_", "DZN_"),
)
_RUNTIME_PREFIXES = ("LD_", "LC_", "MALLOC_", "ASAN_", "LSAN_", "TSAN_", "UBSAN_", "XDG_CONFIG_", "XDG_DATA_")
_RUNTIME_NAMES = ("HOME", "PATH", "LANG", "GLIBC_TUNABLES", "NODEVICE_SELECT", "CUDA_VISIBLE_DEVICES")
_PYTHON_NAMES = ("PYTHONHOME", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
# Vendors' prefixes also name credentials for their cloud services, such as AMD_API_KEY.
_CREDENTIAL = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_|$)")


def confined_environment(whole: Mapping[str, str], registered: Iterable[str]) -> dict[str, str]:
    """The allowed part of `whole`, with folders of the process's own. `registered` names a driver's own variables."""
    extra = sorted({*registered, *re.findall(r"[^\s,]+", whole.get(EXTRA_VARIABLES, ""))})
    names = {*extra, *_RUNTIME_NAMES, *_PYTHON_NAMES}
    allowed = {
        name: value
        for name, value in whole.items()
        if name in names or (name.startswith(DRIVER_PREFIXES + _RUNTIME_PREFIXES) and not _CREDENTIAL.search(name))
    }
    # Other programs run what they find in the usual shader caches, so a confined driver must not write those.
    cache = toolchain.cache_folder() / "shader-cache" / "machine"
    with suppress(OSError):  # A driver does without a cache that it cannot write.
        cache.mkdir(parents=True, exist_ok=True)
    temporary = _temporary_folder()
    folders = {"XDG_CACHE_HOME": str(cache), "XDG_RUNTIME_DIR": temporary, "TMPDIR": temporary}
    return allowed | folders | {EXTRA_VARIABLES: ",".join(extra)}


def _temporary_folder() -> str:
    """Lavapipe before 25.3 keeps device memory in files there, so a folder in memory comes first."""
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    # Where the variable is made up, as in containers, it often names /tmp, in which anyone could plant a link.
    is_private = os.path.isdir(runtime) and not os.stat(runtime).st_mode & 0o077
    for parent in [Path(runtime).absolute(), toolchain.cache_folder()] if is_private else [toolchain.cache_folder()]:
        with suppress(OSError):
            (folder := parent / "tracetool-driver").mkdir(0o700, exist_ok=True)
            if os.access(folder, os.W_OK):
                return str(folder)
    import tempfile

    return tempfile.mkdtemp(prefix="tracetool-driver-")
