"""What the driver's process may touch, and how it gives up the rest. This runs in that process, on Linux.

It confines itself once the Vulkan instance exists, and before it reads anything from a trace. By then the loader and
the dynamic linker have found the drivers, the layers and their libraries, wherever those are.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source

import tracetool
from tracetool.devices.vulkan.capabilities import Protections
from tracetool.devices.vulkan.environment import DRIVER_PREFIXES, EXTRA_VARIABLES
from tracetool.system import sandbox
from tracetool.system.sandbox import READ, READ_WRITE, WRITE, Rule

_SYSTEM_FILES = (
    *sandbox.SYSTEM_LIBRARIES,
    *("/bin", "/usr/bin", "/usr/share", "/usr/local/share", "/usr/local/nvidia", "/opt/amdgpu", "/run/opengl-driver"),
    *("/etc/localtime", "/etc/drirc", "/etc/vulkan", "/etc/glvnd", "/etc/nvidia", "/etc/amd"),
    *("/sys", "/run/udev/data", "/proc/driver", "/proc/devices", "/proc/modules", "/proc/filesystems"),
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/version", "/proc/sys/vm", "/proc/sys/dev"),
)
_DEVICES = re.compile(r"dri|nvidia.*|nvmap|nvhost.*|nvgpu|kfd|dxg|mali\d*|kgsl.*|udmabuf|dma_heap|null|zero|u?random")
_OWN_FOLDERS = ("XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "TMPDIR")

# What a variable's name says about the path in it.
_NAMES_OUTPUT = re.compile(r"CACHE|DUMP|LOG|TRACE|CAPTURE|OUTPUT|STATS")
_FOLDER_ENDINGS = ("_DIR", "_PATH", "_FOLDER")
_FILE_ENDINGS = ("FILE", "FILENAME")
_OWN_THREADS = 2


def confine_reader() -> None:
    """Confines the thread that reads the parent's messages. It starts before `confine`, and needs no file."""
    sandbox.drop_privileges()
    sandbox.restrict_files([])


def confine() -> Protections:
    _write_bytecode()
    rules = [*_system_rules(), *_python_rules(), *_variable_rules()]
    rules += _library_rules(tuple(f"{rule.path}/" for rule in rules if rule.rights & READ))
    # Before Linux 7.0, Landlock cannot reach a thread that a driver or a preloaded library has already started.
    has_other_threads = len(os.listdir("/proc/self/task")) > _OWN_THREADS if os.path.isdir("/proc/self") else False
    all_threads = has_other_threads and sandbox.can_restrict_all_threads()
    privileges = sandbox.drop_privileges()
    files = sandbox.restrict_files(rules, all_threads=all_threads) and all_threads == has_other_threads
    network = sandbox.restrict_system_calls(all_threads=True)
    return Protections(environment=True, privileges=privileges, network=network, files=files)


def _system_rules() -> Iterator[Rule]:
    yield from (Rule(path, READ) for path in _SYSTEM_FILES)
    yield from (Rule(f"/dev/{name}", READ | sandbox.WRITE_FILE) for name in _names("/dev") if _DEVICES.fullmatch(name))
    yield from (Rule(os.environ[name], READ_WRITE) for name in _OWN_FOLDERS if name in os.environ)
    yield Rule("/proc/self", READ)
    # NVIDIA's driver names its threads there, and fails if it cannot.
    yield Rule("/proc/self/task", READ | WRITE)
    if home := os.environ.get("HOME"):
        yield from (Rule(f"{home}/{name}", READ) for name in (".drirc", ".nv/nvidia-application-profiles-rc"))


def _python_rules() -> Iterator[Rule]:
    """The standard library and installed packages, but not the user's own folders on the import path."""
    yield Rule(os.path.dirname(tracetool.__file__), READ)
    libraries = [
        os.path.join(prefix, name) for prefix in {sys.prefix, sys.base_prefix} for name in {"lib", sys.platlibdir}
    ]
    yield from (Rule(folder, READ) for folder in libraries)
    for entry in sys.path:
        is_covered = entry.startswith(tuple(libraries))
        if not is_covered and not _holds_home(entry) and any(name.endswith(".dist-info") for name in _names(entry)):
            yield Rule(entry, READ)
    if sys.pycache_prefix:
        yield Rule(sys.pycache_prefix, READ)


def _variable_rules() -> Iterator[Rule]:
    """Rules for the paths that drivers' variables name, unless the whole home folder lies beneath one."""
    extra = os.environ.get(EXTRA_VARIABLES, "").split(",")
    for name, value in os.environ.items():
        if not (name.startswith(DRIVER_PREFIXES) or name in extra) or value in ("", "stdout", "stderr"):
            continue
        if _NAMES_OUTPUT.search(name) or (name in extra and not name.startswith((*DRIVER_PREFIXES, "LD_"))):
            rules = _output_rules(name, value)
        else:
            rules = [Rule(path, READ) for path in value.split(os.pathsep) if _is_path(name, path)]
        yield from (rule for rule in rules if not _holds_home(rule.path))


def _output_rules(name: str, path: str) -> list[Rule]:
    """Rules for a cache, a dump folder or a log file. A rule needs a path that exists."""
    if not _is_path(name, path):
        return []
    with suppress(OSError):
        if name.endswith(_FOLDER_ENDINGS):
            os.makedirs(path, exist_ok=True)
        elif name.endswith(_FILE_ENDINGS) and not os.path.exists(path):
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o666))
    return [Rule(path, READ_WRITE) if os.path.exists(path) else Rule(os.path.dirname(path), WRITE)]


def _is_path(name: str, value: str) -> bool:
    return os.path.isabs(value) or (bool(value) and name.endswith(_FOLDER_ENDINGS + _FILE_ENDINGS))


def _library_rules(covered: tuple[str, ...]) -> list[Rule]:
    """The shared libraries beside those that are loaded, and on the library path: drivers load some on first use."""
    folders = set(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        loaded = set(re.findall(rb" r-xp [^/\n]*(/.*)/", maps.read()))
        folders.update(map(os.fsdecode, loaded))
    rules = []
    for folder in (folder for folder in folders if not f"{folder}/".startswith(covered)):
        if os.path.basename(folder) == "lib" and os.path.isdir(f"{folder}/../conda-meta"):
            rules.append(Rule(folder, READ))  # It holds only installed packages, and hundreds of rules take time.
        else:
            libraries = (name for name in _names(folder) if name.endswith(".so") or ".so." in name)
            rules += (Rule(f"{folder}/{name}", sandbox.READ_FILE) for name in libraries)
    return rules


def _write_bytecode() -> None:
    """Caches the bytecode of modules that only this process imports. Once confined, it could not write that."""
    folder = os.path.dirname(__file__)
    for source in (f"{folder}/{name}" for name in _names(folder) if name.endswith(".py")):
        cached = cache_from_source(source)
        is_stale = not os.path.exists(cached) or os.path.getmtime(cached) < os.path.getmtime(source)
        if is_stale and not sys.dont_write_bytecode and os.access(folder, os.W_OK):
            SourceFileLoader("", source).get_code("")


def _holds_home(path: str) -> bool:
    folder = os.path.realpath(path)
    return os.path.commonpath([folder, os.path.realpath(os.path.expanduser("~"))]) == folder


def _names(folder: str) -> Iterable[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return ()
