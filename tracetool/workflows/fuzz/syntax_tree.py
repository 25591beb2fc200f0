"""The syntax tree of generated programs. Every program is valid, and has a defined result."""

from typing import Literal

from tracetool.elements import ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv.reflection_model import MatrixProduct, MatrixType
from tracetool.workflows.suite.networks import Network
from tracetool.workflows.suite.tensor_layouts import Slice, Tensor

Values = Literal["small", "ordinary", "finite", "special"]
Place = Literal["buffer", "words", "vectors", "shared"]
"""A buffer of the element type, of uint or of uvec4, or shared memory."""


@dataclass(frozen=True)
class Access:
    """Where a tile lies. The offset and the padding count steps of the alignment that it needs."""

    place: Place
    column_major: bool
    offset: int
    padding: int
    repeats_one_line: bool = False
    """A stride of 0, which only a load may have."""


@dataclass(frozen=True)
class Load:
    matrix: MatrixType
    access: Access
    values: Values | Literal["divisors"] | ElementType
    """A type: values whose conversion to it is defined."""
    seed: int


@dataclass(frozen=True)
class Fill:
    matrix: MatrixType
    value: int


@dataclass(frozen=True)
class Unary:
    matrix: MatrixType
    operation: Literal["negate", "scale", "elements", "convert", "per-element", "reduce-rows", "reduce-columns"]
    operand: "Expression"


@dataclass(frozen=True)
class Binary:
    matrix: MatrixType
    operator: Literal["+", "-", "*", "/"]
    left: "Expression"
    right: "Expression"


@dataclass(frozen=True)
class MultiplyAdd:
    matrix: MatrixType
    product: MatrixProduct
    a: "Expression"
    b: "Expression"
    c: "Expression"
    turns: int
    """The iterations of a loop that adds the product again and again."""


@dataclass(frozen=True)
class Choice:
    """A branch that even and odd workgroups take differently."""

    matrix: MatrixType
    even: "Expression"
    odd: "Expression"


Expression = Load | Fill | Unary | Binary | MultiplyAdd | Choice


@dataclass(frozen=True)
class MatrixProgram:
    """Each subgroup computes the results from data of its own."""

    lanes: int
    subgroups: int
    groups: int
    results: tuple[tuple[Expression, Access], ...]
    uneven_barriers: int = 0
    """Each subgroup first passes this many more subgroup barriers than the one before it."""


@dataclass(frozen=True)
class TensorProgram:
    lanes: int
    matrix: MatrixType
    tensor: Tensor
    slices: tuple[Slice, ...]
    seed: int


@dataclass(frozen=True)
class NetworkProgram:
    network: Network
    seed: int


Program = MatrixProgram | TensorProgram | NetworkProgram
