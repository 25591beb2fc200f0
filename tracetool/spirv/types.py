"""Types after specialization.

Each has a `size` in bytes. Offsets and strides are the module's where it states them, and otherwise as tight as the
scalars' own alignment allows. Types compare by identity; `id` is the one that declares them.
"""

from dataclasses import field
from typing import Literal

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.lazy_dataclass import dataclass
from tracetool.spirv import grammar
from tracetool.spirv.binary import Instruction
from tracetool.spirv.microscaling import Encoding, encoding_of

PHYSICAL = "PhysicalStorageBuffer"
POINTERS = ("OpTypePointer", "OpTypeUntypedPointerKHR")

ENCODINGS = {"BFloat16KHR": "bf16", "Float8E4M3EXT": "e4m3", "Float8E5M2EXT": "e5m2"}


@dataclass(frozen=True, eq=False)
class Type:
    id: int
    size: int
    alignment: int


class Bool(Type):
    """A Boolean takes 4 bytes, as Vulkan counts it in workgroup memory."""


@dataclass(frozen=True, eq=False)
class Scalar(Type):
    element: ElementType
    encoding: Encoding | None = None
    """Of a microscaling type, whose `element` is the u8 that holds its bits."""

    @property
    def bits(self) -> int:
        return self.encoding.bits if self.encoding else self.element.bits


@dataclass(frozen=True, eq=False)
class Sequential(Type):
    """`length` items, `stride` bytes apart."""

    item: Type = field(repr=False)
    length: int
    stride: int


class Vector(Sequential):
    pass


class CooperativeVector(Sequential):
    pass


class Matrix(Sequential):
    """A sequence of columns. As a struct's member it has that member's layout, which may spread a column out."""


class Array(Sequential):
    pass


class RuntimeArray(Sequential):
    """An array whose length and size are 0."""


@dataclass(frozen=True, eq=False)
class Member:
    type: Type
    offset: int


@dataclass(frozen=True, eq=False)
class Struct(Type):
    """A struct, whose size is the end of its last member, without padding."""

    members: tuple[Member, ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Pointer(Type):
    storage: str
    pointee: int
    """An id, since a struct may point to itself. 0 for an untyped pointer."""
    stride: int | None
    """The step of an OpPtrAccessChain, where the module states it."""


@dataclass(frozen=True, eq=False)
class CooperativeMatrix(Type):
    """A cooperative matrix, whose size is that of the whole matrix, over all invocations."""

    item: Scalar
    rows: int
    columns: int
    use: Literal["A", "B", "accumulator"] | None
    """None for SPV_NV_cooperative_matrix, whose types serve for all three."""
    scope: Literal["subgroup", "workgroup"]


@dataclass(frozen=True, eq=False)
class Opaque(Type):
    """Any other type: void, functions, images, tensor layouts and views, and what is newer than this code."""

    definition: Instruction


def element_type(definition: Instruction) -> ElementType | None:
    """What an OpTypeInt or OpTypeFloat declares, if it is a known element type."""
    if encoding_of(definition):
        return ELEMENT_TYPES["u8"]
    if definition.op == "OpTypeInt":
        name = f"{'s' if definition.signedness else 'u'}{definition.width}"
    elif definition.op == "OpTypeFloat":
        encoding = definition.floating_point_encoding
        name = (
            f"f{definition.width}" if encoding is None else ENCODINGS.get(grammar.name_of("FPEncoding", encoding), "")
        )
    else:
        return None
    found = ELEMENT_TYPES.get(name)
    return found if found and found.bits == definition.width else None


def is_microscaled(type: Type) -> bool:
    item = type.item if isinstance(type, Vector | CooperativeVector) else type
    return isinstance(item, Scalar) and item.encoding is not None


def with_sign(element: ElementType, signed: bool) -> ElementType:
    return element if element.kind == "float" else ELEMENT_TYPES[f"{'s' if signed else 'u'}{element.bits}"]


def align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def component_type(value: int) -> ElementType | None:
    """The element type that a cooperative vector's interpretation names. Packed bytes are bytes."""
    name = grammar.name_of("ComponentType", value).removesuffix("NV").removesuffix("Packed")
    for long, short in (("FloatE", "e"), ("Float", "f"), ("SignedInt", "s"), ("UnsignedInt", "u")):
        if name.startswith(long):
            return ELEMENT_TYPES.get(short + name.removeprefix(long).lower())
    return None
