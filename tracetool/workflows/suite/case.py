"""A case of the suite: its shader source, its data, and the dispatch that is prepared from them."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cache

import numpy as np

from tracetool.built import BUILT
from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.reflection_model import MatrixProduct, MatrixType
from tracetool.trace.build import build_dispatch, load_shader, specialize
from tracetool.trace.data import InMemory
from tracetool.trace.model import Dispatch, Kernel, Shader
from tracetool.workflows.suite.device_profile import WORKGROUP_INVOCATIONS
from tracetool.workflows.suite.expected import Array, Expected

Random = np.random.Generator

USES = ("A", "B", "accumulator")
"""In the order of their numbers in SPIR-V."""
SCOPES = {"subgroup": "gl_ScopeSubgroup", "workgroup": "gl_ScopeWorkgroup"}


@dataclass(frozen=True)
class ShaderSource:
    """A file of shaders/suite, and its defines."""

    file: str
    defines: tuple[tuple[str, object], ...]


@dataclass(frozen=True)
class CaseData:
    buffers: Sequence[Array | Expected]
    """By binding: the inputs, and what the outputs must become."""
    constants: Mapping[int, int] = field(default_factory=dict)
    groups: tuple[int, int, int] = (1, 1, 1)
    pushed: Sequence[int] = ()
    finish: Callable[[Dispatch], Dispatch] = field(default=lambda dispatch: dispatch)
    """Adds device addresses or optimal layouts to the dispatch."""


MakeData = Callable[[MatrixType, Random], CaseData]


@dataclass(frozen=True)
class SuiteCase:
    topic: str
    """What is tested, whatever the shape. A device that has no case of a topic lacks it."""
    variant: str
    source: ShaderSource
    lanes: int | None
    """The subgroup size, if the shader depends on it."""
    make_data: Callable[[Random], CaseData]
    why_lacking: str = "the device lists no shape or type for it"
    """What to say of a device that has no case of this topic."""

    @property
    def name(self) -> str:
        return f"{self.topic}.{self.variant}" if self.variant else self.topic


@dataclass(frozen=True)
class PreparedCase:
    dispatch: Dispatch
    """Its recording is NumPy's result."""
    expected: Mapping[int, Expected]
    """By binding, which is also the index of the memory."""


def source(file: str, **defines: object) -> ShaderSource:
    """An element type stands for its name in GLSL. A define that is None or False is left out."""
    given = {key: value for key, value in defines.items() if value is not None and value is not False}
    spelled = {key: value.glsl_name if isinstance(value, ElementType) else value for key, value in given.items()}
    return ShaderSource(file, tuple((key, 1 if value is True else value) for key, value in spelled.items()))


def read_shader_file(name: str) -> bytes:
    return (BUILT / "suite" / name).read_bytes()


@cache
def shader_of(source: ShaderSource) -> Shader:
    return load_shader(source.file, read_shader_file, dict(source.defines))


def prepare(case: SuiteCase, seed: int = 0) -> PreparedCase:
    """Compiles the shader and makes the data, which follows from the case's name and the seed alone."""
    data = case.make_data(np.random.default_rng([seed, zlib.crc32(case.name.encode())]))
    shader = shader_of(case.source)
    kernel = Kernel(shader, specialization=specialize(shader, data.constants), subgroup_size=case.lanes)
    expected = {binding: each for binding, each in enumerate(data.buffers) if isinstance(each, Expected)}
    arrays = [each.start if isinstance(each, Expected) else each for each in data.buffers]
    pushed = np.array(data.pushed, np.uint32).tobytes()
    dispatch = data.finish(build_dispatch(kernel, data.groups, arrays, push_constants=pushed, name=case.name))
    # A store through a device address could reach an input too.
    expected |= {n: Expected(arrays[n], ("an input",)) for n in dispatch.written if n not in expected}
    recording = {binding: InMemory(np.array(each.values, order="C")) for binding, each in expected.items()}
    return PreparedCase(dispatch.with_recording(recording, None), expected)


def tile_constants(matrix: MatrixType, invocations: int) -> dict[int, int]:
    """The specialization constants of common.glsl and tile.glsl."""
    return {0: invocations, 1: matrix.rows, 2: matrix.columns, 10: USES.index(matrix.use)}


def shape_name(matrix: MatrixType) -> str:
    name = f"{matrix.use}-{matrix.rows}x{matrix.columns}"
    return f"{name}-workgroup" if matrix.scope == "workgroup" else name


def type_names(product: MatrixProduct) -> str:
    result = product.result if product.result != product.c else None
    return hyphenated(product.a, product.b, product.c, result, product.saturating and "saturating")


def hyphenated(*parts: object) -> str:
    """Joins the parts of a name, without those that are None or False."""
    return "-".join(str(part) for part in parts if part is not None and part is not False)


def matrix_case(topic: str, matrix: MatrixType, lanes: int, shader: ShaderSource, make_data: MakeData) -> SuiteCase:
    """A case on matrices of one shape. Its workgroup is one subgroup, unless they have workgroup scope."""
    per_workgroup = matrix.scope == "workgroup"
    constants = tile_constants(matrix, WORKGROUP_INVOCATIONS if per_workgroup else lanes)

    def with_constants(rng: Random) -> CaseData:
        data = make_data(matrix, rng)
        return replace(data, constants={**constants, **data.constants})

    return SuiteCase(topic, shape_name(matrix), shader, None if per_workgroup else lanes, with_constants)
