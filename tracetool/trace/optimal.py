"""Converts cooperative-vector matrices between a trace's plain rows and a driver's optimal layouts."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.errors import TracetoolError, UnsupportedError
from tracetool.spirv import grammar, types
from tracetool.spirv.coopvec import LAYOUTS, VECTOR_ALIGNMENT, Layout, VectorUsage
from tracetool.spirv.reflection_model import OptimalShape
from tracetool.trace.data import Bytes
from tracetool.trace.model import Kernel


@lru_cache(maxsize=1024)
def optimal_shapes(kernel: Kernel) -> frozenset[OptimalShape]:
    """The optimal matrices that the kernel uses. Empty if its instructions are invalid, which running it reports."""
    if kernel.reflection.has_vectors:
        with suppress(TracetoolError):
            return VectorUsage(kernel.shader.module, kernel.entry, dict(kernel.specialization)).optimal_shapes
    return frozenset()


class Form(NamedTuple):
    """One side of a conversion, in Vulkan's numbers."""

    type: int
    layout: int
    stride: int = 0


class Converter(ABC):
    @abstractmethod
    def convert(self, shape: OptimalShape, forms: tuple[Form, Form], source: Bytes | None, target: Bytes | None) -> int:
        """Calls vkConvertCooperativeVectorMatrixNV, and gives the target's size. Without data it does only that."""

    def size_of(self, shape: OptimalShape) -> int:
        return self.convert(shape, (_plain_form(shape), _form(shape.type, shape.layout)), None, None)

    def to_optimal(self, shape: OptimalShape, plain: Bytes, target: Bytes) -> None:
        """`target` has `size_of(shape)` bytes."""
        form, transfer_type = _plain_form(shape), _transfer_type(shape.type)
        rows = np.zeros((shape.rows, form.stride), np.uint8).view(transfer_type.dtype)
        rows[:, : shape.columns] = plain.view(shape.type.dtype).reshape(shape.rows, shape.columns)
        self.convert(shape, (form, _form(shape.type, shape.layout)), rows.view(np.uint8).ravel(), target)

    def to_plain(self, shape: OptimalShape, optimal: Bytes) -> Bytes:
        form = _plain_form(shape)
        rows = np.zeros((shape.rows, form.stride), np.uint8)
        self.convert(shape, (_form(shape.type, shape.layout), form), optimal, rows.ravel())
        with np.errstate(invalid="ignore"):
            elements = rows.view(_transfer_type(shape.type).dtype)[:, : shape.columns].astype(shape.type.dtype)
        return np.ascontiguousarray(elements).view(np.uint8).ravel()


def _transfer_type(type: ElementType) -> ElementType:
    """Drivers write 8-bit floats in optimal layouts only [10082]. Half precision holds each of them exactly."""
    return ELEMENT_TYPES["f16"] if type.kind == "float" and type.bits == 8 else type


def _plain_form(shape: OptimalShape) -> Form:
    transfer_type = _transfer_type(shape.type)
    # A stride must be greater than a row [10077].
    return _form(transfer_type, "rows", types.align(shape.columns * transfer_type.size + 1, VECTOR_ALIGNMENT))


def _form(type: ElementType, layout: Layout, stride: int = 0) -> Form:
    numbers = [number for number in grammar.enumeration("ComponentType").names if types.component_type(number) == type]
    if not numbers:
        raise UnsupportedError(f"cooperative vectors have no matrices of {type}")
    return Form(min(numbers), LAYOUTS.index(layout), stride)
