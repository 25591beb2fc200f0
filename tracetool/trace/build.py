"""Builds shaders and dispatches from source text and arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import BY_NUMPY_NAME
from tracetool.errors import TraceError
from tracetool.spirv.reflect import spec_constants
from tracetool.trace.data import InMemory
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader
from tracetool.trace.values import Value, constant_bits


def is_glsl(name: str) -> bool:
    return name.lower().endswith((".comp", ".glsl"))


def load_shader(
    name: str, read: Callable[[str], bytes], defines: Mapping[str, object] | None = None, *, cache: bool = True
) -> Shader:
    """SPIR-V, or GLSL if the name says so. `read` gives the content of that file, and of those that it includes."""
    if is_glsl(name):
        from tracetool.trace.glsl import compile_glsl

        return Shader(compile_glsl(name.replace("\\", "/"), read, defines, cache=cache))
    if defines:
        raise TraceError(f"defines are for GLSL, whose name ends in .comp or .glsl, and {name} is SPIR-V")
    return Shader(read(name))


def glsl_shader(source: str, defines: Mapping[str, object] | None = None, *, cache: bool = True) -> Shader:
    def read(name: str) -> bytes:
        if name != "shader.comp":
            raise TraceError(f"a shader that is given as text cannot include {name}")
        return source.encode()

    return load_shader("shader.comp", read, defines, cache=cache)


def specialize(shader: Shader, values: Mapping[int, Value]) -> tuple[tuple[int, int], ...]:
    """`Kernel.specialization` for these values, typed by the shader."""
    constants = spec_constants(shader.module) if values else {}
    for id in values.keys() - constants.keys():
        known = ", ".join(map(str, sorted(constants))) or "none"
        raise TraceError(f"the shader has no specialization constant {id}; it has {known}")
    return tuple((id, constant_bits(values[id], constants[id].type)) for id in sorted(values))


def build_dispatch(
    kernel: Kernel,
    groups: tuple[int, int, int],
    arrays: Sequence[NDArray[Any]],
    expected: Mapping[int, NDArray[Any]] | None = None,
    *,
    push_constants: bytes = b"",
    name: str = "",
) -> Dispatch:
    """Binding N of set 0 starts as `arrays[N]`, and `expected[N]` is its recorded output."""
    after = {binding: InMemory(np.array(array, order="C")) for binding, array in (expected or {}).items()}
    memories = tuple(Memory(InMemory(np.array(array, order="C")), after.get(n)) for n, array in enumerate(arrays))
    buffers = tuple(
        Buffer(0, n, n, 0, array.nbytes, type=BY_NUMPY_NAME.get(array.dtype.name), shape=array.shape)
        for n, array in enumerate(arrays)
    )
    return Dispatch(kernel, groups, memories, buffers, push_constants, name=name)
