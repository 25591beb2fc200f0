"""The disk cache of lowered modules. Its key covers the shader, the parameters and our own source."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from tracetool import toolchain
from tracetool.devices.lowering.target import Target
from tracetool.output import atomic_file
from tracetool.trace.data import digest
from tracetool.trace.model import Shader

_PACKAGE = Path(__file__).parents[2]
_SOURCES = ("devices/lowering/*.py", "spirv/*.py", "elements.py", "_built/spirv*")


def lowered_shader(shader: Shader, target: Target) -> Shader:
    """A file holds a module's hash, then the module. One that is damaged is made again."""
    key = digest(f"{_own_code()} {shader.key} {target}".encode()).hex()
    path = toolchain.cache_folder() / "lowered" / key
    with suppress(OSError):
        content, size = path.read_bytes(), len(key) // 2
        if digest(content[size:]) == content[:size]:
            return Shader(content[size:])

    from tracetool.devices.lowering.passes import lower

    code = lower(shader.module, target).to_bytes()
    with suppress(OSError), atomic_file(path) as staged:  # Lowering works without a cache too.
        staged.write_bytes(digest(code) + code)
    return Shader(code)


@cache
def _own_code() -> str:
    files = sorted(file for pattern in _SOURCES for file in _PACKAGE.glob(pattern))
    return digest(b"\0".join(file.read_bytes() for file in files)).hex()
