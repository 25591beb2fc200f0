"""The disk cache of lowered modules. Its key covers the shader, the parameters and our own source."""

from functools import cache
from pathlib import Path

from tracetool.devices.lowering.target import Target
from tracetool.disk_cache import cached
from tracetool.trace.data import digest
from tracetool.trace.model import Shader

_PACKAGE = Path(__file__).parents[2]
_SOURCES = ("devices/lowering/*.py", "spirv/*.py", "elements.py", "_built/spirv*")


def lowered_shader(shader: Shader, target: Target) -> Shader:
    def lowered() -> bytes:
        from tracetool.devices.lowering.passes import lower

        return lower(shader.module, target).to_bytes()

    return Shader(cached("lowered", f"{_own_code()} {shader.key} {target}", lowered))


@cache
def _own_code() -> str:
    files = sorted(file for pattern in _SOURCES for file in _PACKAGE.glob(pattern))
    return digest(b"\0".join(file.read_bytes() for file in files)).hex()
