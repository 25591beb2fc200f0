"""A case, before and after its shader is compiled and its data is made."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from tracetool.built import BUILT
from tracetool.elements import ElementType
from tracetool.spirv.interface import MatrixProduct, MatrixType
from tracetool.trace.build import build_dispatch, load_shader, specialize
from tracetool.trace.model import Dispatch, Kernel, Shader
from tracetool.workflows.suite.expected import Array, Expected

Random = np.random.Generator

USES = ("A", "B", "accumulator")
"""In the order of their numbers in SPIR-V."""
SCOPES = {"subgroup": "gl_ScopeSubgroup", "workgroup": "gl_ScopeWorkgroup"}


@dataclass(frozen=True)
class Source:
    """A file of shaders/suite, and its defines."""

    file: str
    defines: tuple[tuple[str, object], ...]


@dataclass(frozen=True)
class Setup:
    constants: Mapping[int, int]
    buffers: Sequence[Array | Expected]
    """By binding: the inputs, and what the outputs must become."""
    groups: tuple[int, int, int] = (1, 1, 1)
    pushed: Sequence[int] = ()
    finish: Callable[[Dispatch], Dispatch] = field(default=lambda dispatch: dispatch)
    """Adds what arrays cannot say, such as addresses."""


@dataclass(frozen=True)
class Case:
    topic: str
    """What is tested, whatever the shape. A device that has no case of a topic lacks it."""
    variant: str
    source: Source
    lanes: int | None
    """The subgroup size, if the shader depends on it."""
    setup: Callable[[Random], Setup]

    @property
    def name(self) -> str:
        return f"{self.topic}.{self.variant}" if self.variant else self.topic


@dataclass(frozen=True)
class Built:
    dispatch: Dispatch
    """Its recording is NumPy's result."""
    expected: Mapping[int, Expected]
    """By binding, which is also the index of the memory."""


def source(file: str, **defines: object) -> Source:
    """An element type stands for its name in GLSL. A define that is None or False is left out."""
    given = {key: value for key, value in defines.items() if value is not None and value is not False}
    spelled = {key: value.glsl_name if isinstance(value, ElementType) else value for key, value in given.items()}
    return Source(file, tuple((key, 1 if value is True else value) for key, value in spelled.items()))


def read_shader_file(name: str) -> bytes:
    return (BUILT / "suite" / name).read_bytes()


@cache
def shader_of(source: Source) -> Shader:
    return load_shader(source.file, read_shader_file, dict(source.defines))


def build(case: Case, seed: int = 0) -> Built:
    """A case's data follows from its name and the seed alone."""
    setup = case.setup(np.random.default_rng([seed, zlib.crc32(case.name.encode())]))
    shader = shader_of(case.source)
    kernel = Kernel(shader, specialization=specialize(shader, setup.constants), subgroup_size=case.lanes)
    expected = {binding: each for binding, each in enumerate(setup.buffers) if isinstance(each, Expected)}
    arrays = [each.start if isinstance(each, Expected) else each for each in setup.buffers]
    outputs = {binding: each.values for binding, each in expected.items()}
    pushed = np.array(setup.pushed, np.uint32).tobytes()
    dispatch = build_dispatch(kernel, setup.groups, arrays, outputs, push_constants=pushed, name=case.name)
    return Built(setup.finish(dispatch), expected)


def tile_constants(matrix: MatrixType, invocations: int) -> dict[int, int]:
    """Those of common.glsl and tile.glsl."""
    return {0: invocations, 1: matrix.rows, 2: matrix.columns, 10: USES.index(matrix.use)}


def shape_name(matrix: MatrixType) -> str:
    return f"{matrix.use}-{matrix.rows}x{matrix.columns}" + "-workgroup" * (matrix.scope == "workgroup")


def kind_name(product: MatrixProduct) -> str:
    types = [product.a, product.b, product.c, *[product.result] * (product.result != product.c)]
    return "-".join(map(str, types)) + "-saturating" * product.saturating
