"""Builds shaders and dispatches from source text and arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracetool.elements import BY_NUMPY_NAME
from tracetool.errors import TraceError
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.reflect import spec_constants
from tracetool.trace.data import InMemory
from tracetool.trace.images import Sampler, ViewType, view_of_shape
from tracetool.trace.model import Buffer, Dispatch, Kernel, Memory, Shader
from tracetool.trace.texel_formats import texel_format
from tracetool.trace.values import Value, constant_bits


@dataclass(frozen=True)
class Texels:
    """An image or a texel buffer for `build_dispatch`."""

    levels: NDArray[Any] | Sequence[NDArray[Any]]
    """An array of the shape [layers,] [depth,] [height,] width [, channels], or one for each mip level."""
    format: str
    type: ViewType = "2d"
    sampler: Sampler | None = None
    swizzle: str = "rgba"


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
    arrays: Sequence[NDArray[Any] | Texels | Sampler],
    expected: Mapping[int, NDArray[Any]] | None = None,
    *,
    push_constants: bytes = b"",
    name: str = "",
) -> Dispatch:
    """Binding N of set 0 starts as `arrays[N]`, and `expected[N]` is its recorded output."""
    after = {binding: InMemory(np.array(array, order="C")) for binding, array in (expected or {}).items()}
    bound = [_bind(binding, each) for binding, each in enumerate(arrays)]
    memories = tuple(Memory(InMemory(content), after.get(buffer.binding)) for buffer, content in bound)
    return Dispatch(kernel, groups, memories, tuple(buffer for buffer, _ in bound), push_constants, name=name)


def _bind(binding: int, given: NDArray[Any] | Texels | Sampler) -> tuple[Buffer, NDArray[Any]]:
    if isinstance(given, Sampler):
        return Buffer(0, binding, binding, 0, 0, sampler=given), np.zeros(0, np.uint8)
    if not isinstance(given, Texels):
        type = BY_NUMPY_NAME.get(given.dtype.name)
        return Buffer(0, binding, binding, 0, given.nbytes, type=type, shape=given.shape), np.array(given, order="C")
    levels = [given.levels] if isinstance(given.levels, np.ndarray) else given.levels
    content = np.concatenate([each.ravel() for each in levels])
    view = view_of_shape(given.type, texel_format(given.format), levels[0].shape, len(levels))
    if view is None or view.size != content.nbytes:
        shapes = ", ".join(f"{each.dtype}{list(each.shape)}" for each in levels)
        raise TraceError(f"binding {binding}: {shapes} is no {given.type} image of the format {given.format}")
    view = replace(view, swizzle=given.swizzle)
    return Buffer(0, binding, binding, 0, view.size, shape=view.shape, image=view, sampler=given.sampler), content
