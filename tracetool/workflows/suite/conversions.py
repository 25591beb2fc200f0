"""Conversions between the element types."""

import numpy as np

from tracetool.elements import ELEMENT_TYPES, ElementType
from tracetool.spirv.reflection_model import MatrixType
from tracetool.workflows.suite.case import CaseData, Random, SuiteCase, matrix_case, source
from tracetool.workflows.suite.expected import (
    Array,
    Expected,
    as_f64,
    cast_to,
    is_subnormal,
    largest,
    neighbours,
    rounded,
    with_bounds,
)
from tracetool.workflows.suite.inputs import any_bits, edge_values, finite


def conversion_case(
    topic: str, matrix: MatrixType, targets: list[ElementType], lanes: int, *, saturate: bool = False
) -> SuiteCase:
    def make_data(matrix: MatrixType, rng: Random) -> CaseData:
        shape = matrix.rows, matrix.columns
        sources = [convertible(rng, matrix.type, to, shape[0] * shape[1], saturate).reshape(shape) for to in targets]
        results = [converted(each, matrix.type, to, saturate) for each, to in zip(sources, targets, strict=True)]
        return CaseData([np.stack(sources), *results])

    listed = " ".join(f"X({to.glsl_name}, {binding})" for binding, to in enumerate(targets, 1))
    shader = source("convert.comp", FROM=matrix.type, TARGETS=listed, SATURATE=saturate)
    return matrix_case(topic, matrix, lanes, shader, make_data)


def convertible(rng: Random, type: ElementType, to: ElementType, count: int, saturate: bool = False) -> Array:
    """Finite values whose conversion is defined: the edges of both types, ties, and numbers of every size."""
    if "float" not in (type.kind, to.kind):
        return np.concatenate([edge_values(type), any_bits(rng, type, count)])[:count]
    most = min(largest(type), largest(to) * (8 if saturate else 1))
    smallest = max(float(each.finfo.smallest_subnormal) if each.kind == "float" else 0.5 for each in (type, to))
    sizes = 2 ** rng.uniform(np.log2(smallest), np.log2(float(most)) - 1e-9, 4 * count)
    numbers = rng.choice([-1, 1], sizes.size) * sizes
    if to.kind == "float":
        numbers[::2] = sum(each / 2 for each in neighbours(numbers[::2], to))
    numbers = np.concatenate([as_f64(finite(edge_values(to))), as_f64(finite(edge_values(type))), numbers])
    if "unsigned" in (type.kind, to.kind):
        numbers = np.abs(numbers)
    values = cast_to(numbers[np.abs(numbers) <= most], type)
    return np.resize(values[np.abs(as_f64(values)) <= most], count)


def converted(values: Array, type: ElementType, to: ElementType, saturate: bool = False) -> Expected:
    is_cast = "float" not in (type.kind, to.kind) and type.bits == to.bits
    labels = (f"{'bitcast' if is_cast else 'conversion'} to {to}",)
    if to.kind != "float":
        return Expected(cast_to(np.trunc(as_f64(values)) if type.kind == "float" else values, to), labels)
    exact = np.clip(as_f64(values), -largest(to), largest(to)) if saturate else as_f64(values)
    expected = rounded(exact, to, labels)
    if type.bits == 8 and to == ELEMENT_TYPES["f16"]:
        # Vulkan says that the denormals of 8-bit floats survive this conversion.
        return with_bounds(expected, may_flush=np.array(False))
    if type.kind == "float":
        return with_bounds(expected, may_flush=is_subnormal(exact, to) | is_subnormal(values, type))
    return expected
